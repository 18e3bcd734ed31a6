//! Sends and accepts in every pair of layouts.

use std::{cell::RefCell, ops::Range, rc::Rc};

use corewire::{Body, Context, Offer, Peer, Result, limits};

use super::{Buffer, Kind, buffer::unwrapped, draw_length};
use crate::{
    dice::Dice,
    letters::{Receipts, TAG, noise},
};

const SEED: u64 = 17;
const ROUNDS: usize = 100;

/// What both sides know of a message.
struct Plan {
    dice: Dice,
    round: usize,
    payload: Vec<u8>,
}

impl Plan {
    fn new(sender: Peer, round: usize, longest: usize) -> Self {
        let mut dice = Dice::new(&[SEED, sender.0.into(), round as u64]);
        // The first 25 may be small. Then every pair has an offer that is taken whole, and two of which any part may be.
        let least = if round < 25 { 0 } else { limits::SMALL + 48 };
        let len = least + draw_length(&mut dice, longest - least);
        Self { payload: noise(dice.roll(), len), dice, round }
    }

    fn draw_part(&mut self) -> Option<Range<usize>> {
        let (dice, len) = (&mut self.dice, self.payload.len());
        let part = (self.round >= 50).then(|| draw_length(dice, len))?;
        let anywhere = dice.below(len - part + 1);
        let start = dice.pick(&[0, anywhere, anywhere, len - part]);
        Some(start..start + part)
    }

    fn accept(
        mut self,
        context: &Context,
        offer: Offer,
        done: impl FnOnce(Result<()>) + 'static,
    ) -> Result<()> {
        let part = self.draw_part();
        let mut expected = self.payload[part.clone().unwrap_or(0..self.payload.len())].to_vec();
        // Room to spare leaves a last block short, and those behind it alone.
        expected.resize(expected.len() + if part.is_none() { self.dice.pick(&[0, 5, 4800]) } else { 0 }, 0);
        let (round, kinds) = (self.round, Kind::pair(self.round));
        let sink = Buffer::draw(context, &mut self.dice, kinds.1, &vec![0; expected.len()])?;
        unwrapped!(sink, |sink, wrap| {
            let check = move |context: &Context, sink, result: Result<()>| {
                assert!(
                    result.is_err() || wrap(sink).into_bytes(context) == expected,
                    "round {round}, {kinds:?}"
                );
                done(result)
            };
            match part {
                Some(part) => context.accept_part(offer, part.start, sink, check),
                None => context.accept(offer, sink, check),
            }
        });
        Ok(())
    }
}

/// Collective: sends to the `peers` in turn. Over all ranks, each must be named in each turn once.
pub fn run(context: &Context, peers: &[Peer], longest: usize) -> Result<()> {
    let (sent, received, later) =
        (Receipts::default(), Receipts::default(), Rc::new(RefCell::new(Vec::new())));
    let (receipts, kept) = (received.clone(), later.clone());
    context.on(TAG, move |context, message| {
        let (round, receipts) = (usize::from(message.header[0]), receipts.clone());
        let (mut plan, done) =
            (Plan::new(message.peer, round, longest), move |result| receipts.record(round, result));
        match message.body {
            Body::Data(data) => {
                assert!(data == plan.payload, "round {round}, {:?}", Kind::pair(round).0);
                done(Ok(()));
            }
            Body::Offer(offer) if plan.dice.one_in(4) => kept.borrow_mut().push((plan, offer, done)),
            Body::Offer(offer) => plan.accept(context, offer, done).expect("a region is registered"),
        }
    })?;
    let wait_until = |is_done: &dyn Fn() -> bool| -> Result<()> {
        while !is_done() {
            context.wait_until(|| is_done() || !later.borrow().is_empty())?;
            later.take().into_iter().try_for_each(|(plan, offer, done)| plan.accept(context, offer, done))?;
        }
        Ok(())
    };
    for round in 0..ROUNDS {
        let Plan { mut dice, payload, .. } = Plan::new(context.rank(), round, longest);
        let mut dice = Dice::new(&[dice.roll()]);
        let source = Buffer::draw(context, &mut dice, Kind::pair(round).0, &payload)?;
        let (peer, mut unsent) = (peers[(context.rank().index() + round) % peers.len()], Some(source));
        while let Some(source) = unsent.take() {
            let (sent, payload) = (sent.clone(), payload.clone());
            unwrapped!(source, |source, wrap| {
                let done = move |context: &Context, source, result| {
                    assert!(
                        wrap(source).into_bytes(context) == payload,
                        "the source of round {round} has changed"
                    );
                    sent.record(round, result)
                };
                unsent =
                    context.post(peer, TAG, &[round as u8], source, done).err().map(|retry| wrap(retry.0));
            });
            if unsent.is_some() {
                context.progress()?;
            }
        }
        // Only a message that goes alone may have its first bytes sent unasked.
        if !dice.one_in(3) {
            wait_until(&|| sent.outcomes().len() > round)?;
        }
    }
    wait_until(&|| sent.outcomes().len() == ROUNDS && received.outcomes().len() == ROUNDS)?;
    sent.expect_success(context, ROUNDS)?;
    received.expect_success(context, ROUNDS)?;
    context.barrier()
}
