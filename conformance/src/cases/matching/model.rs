//! Random sends, receives, probes and cancels in every layout, against two plain lists.
//!
//! In each round every rank hears from one sender, whose script it can work out. With one sender, the pairs do not depend on
//! whether a message or a receive comes first, so the two race. Probes and cancels wait until the round's last message is in.

use std::cell::Cell;

use corewire::{
    Blocks, Context, ErrorKind, Flags, Match, Pack, Packed, Peer, Receipt, Result, Source, Strided, Unpack,
    Vector,
};

use super::Posted;
use crate::{
    dice::Dice,
    letters::{Receipts, noise},
};

/// The bits of the message that ends a round. No other has this bit, or ignores it.
const FENCE: u64 = 1 << 40;
const LONGEST: usize = 300_000;
/// What a buffer has where nothing may be written.
const UNTOUCHED: u8 = 0xee;

#[derive(Clone, Copy, Debug)]
struct Message {
    peer: Peer,
    bits: u64,
    word: u64,
    len: usize,
}

#[derive(Clone, Copy, Debug)]
struct Wish {
    peer: Option<Peer>,
    bits: u64,
    ignore: u64,
}

impl Wish {
    const ANYTHING: Self = Self { peer: None, bits: 0, ignore: !FENCE };

    fn roll(dice: &mut Dice, ranks: u32) -> Self {
        let peer = (!dice.one_in(3)).then(|| Peer(dice.below(ranks as usize) as u32));
        Self { peer, bits: bits(dice), ignore: if dice.one_in(4) { dice.roll() & !FENCE } else { 0 } }
    }

    fn takes(&self, message: &Message) -> bool {
        self.peer.is_none_or(|peer| peer == message.peer)
            && self.bits | self.ignore == message.bits | self.ignore
    }

    fn to_match(self) -> Match {
        self.peer.map_or(Match::any_peer(self.bits), |peer| Match::new(peer, self.bits)).ignoring(self.ignore)
    }
}

impl Message {
    fn is_described_by(&self, receipt: Receipt) -> bool {
        (receipt.peer, receipt.bits, receipt.word, receipt.len) == (self.peer, self.bits, self.word, self.len)
    }
}

fn bits(dice: &mut Dice) -> u64 {
    dice.pick(&[0, 1, 2, 1 << 63, !FENCE])
}

fn size(dice: &mut Dice) -> usize {
    if dice.one_in(2) { dice.below(64) } else { dice.size().min(LONGEST) }
}

/// What `peer` sends in a `round`.
fn script(round: u64, peer: Peer) -> Vec<Message> {
    let mut dice = Dice::new(&[round, peer.0.into()]);
    let count = dice.below(if round % 4 < 2 { 24 } else { 6 });
    (0..count)
        .map(|_| Message { peer, bits: bits(&mut dice), word: dice.roll(), len: size(&mut dice) })
        .collect()
}

/// Bytes that are kept in the opposite order.
struct Backwards(Vec<u8>);

impl Pack for Backwards {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn pack(&self, offset: usize, bytes: &mut [u8]) {
        bytes.iter_mut().zip(self.0.iter().rev().skip(offset)).for_each(|(to, from)| *to = *from);
    }
}

impl Unpack for Backwards {
    fn capacity(&self) -> usize {
        self.0.len()
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        self.0.iter_mut().rev().skip(offset).zip(bytes).for_each(|(to, from)| *to = *from);
    }
}

fn reversed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.reverse();
    bytes
}

fn spread(bytes: &[u8], dice: &mut Dice) -> Strided<Vec<u8>> {
    let sizes =
        Vec::from_iter([1, 3, 8, 16, 500].into_iter().filter(|&block| bytes.len().is_multiple_of(block)));
    let (block, gap) = (dice.pick(&sizes), 1 + dice.below(3));
    let mut memory = vec![UNTOUCHED; bytes.len() / block * (block + gap)];
    memory
        .chunks_mut(block + gap)
        .zip(bytes.chunks(block))
        .for_each(|(to, from)| to[..block].copy_from_slice(from));
    Strided(memory, Blocks { offset: 0, block, stride: (block + gap) as isize, count: bytes.len() / block })
}

fn gather(Strided(memory, Blocks { block, stride, .. }): Strided<Vec<u8>>) -> Vec<u8> {
    let parts = memory.chunks(stride as usize).map(|part| part.split_at(block));
    assert!(parts.clone().flat_map(|(_, gap)| gap).all(|&byte| byte == UNTOUCHED), "a gap has been written");
    parts.flat_map(|(bytes, _)| bytes).copied().collect()
}

fn split(mut bytes: &[u8], dice: &mut Dice) -> Vector<Vec<u8>> {
    let mut parts = Vec::from_iter(
        (0..dice.below(5))
            .map(|_| bytes.split_off(..dice.below(bytes.len() + 1)).expect("it is within them").to_vec()),
    );
    parts.push(bytes.to_vec());
    Vector(parts)
}

#[derive(Default)]
struct Sent {
    started: Cell<usize>,
    ended: Receipts,
}

fn send(context: &Context, peer: Peer, message: Message, dice: &mut Dice, sent: &Sent) {
    fn start(to: (&Context, Peer, Message, Flags, &Sent), payload: impl Source + 'static) {
        let (context, peer, Message { bits, word, .. }, flags, sent) = to;
        let number = sent.started.replace(sent.started.get() + 1);
        let ended = sent.ended.clone();
        context
            .match_send(peer, bits, word, payload, flags, move |_, _, result| ended.record(number, result));
    }
    let flags = dice.pick(&[Flags::empty(), Flags::empty(), Flags::MORE, Flags::SYNCHRONOUS]);
    let (to, bytes) = ((context, peer, message, flags, sent), noise(message.word, message.len));
    match dice.below(5) {
        0 => start(to, spread(&bytes, dice)),
        1 => start(to, split(&bytes, dice)),
        2 => start(to, Packed(Backwards(reversed(bytes)))),
        _ => start(to, bytes),
    }
}

/// A receive, and its capacity.
fn post(context: &Context, wanted: Match, dice: &mut Dice) -> (Posted, usize) {
    let capacity = if dice.one_in(3) { size(dice) } else { dice.pick(&[40_000, 40_000, LONGEST]) };
    let blank = vec![UNTOUCHED; capacity];
    let posted = match dice.below(5) {
        0 => Posted::with(context, wanted, spread(&blank, dice), gather),
        1 => Posted::with(context, wanted, split(&blank, dice), |parts| parts.0.concat()),
        2 => Posted::with(context, wanted, Packed(Backwards(blank)), |packed| reversed(packed.0.0)),
        _ => Posted::with(context, wanted, blank, |bytes| bytes),
    };
    (posted, capacity)
}

/// What one rank's queues should hold, oldest first.
#[derive(Default)]
struct Model {
    posted: Vec<(Wish, (Posted, usize))>,
    unexpected: Vec<Message>,
    /// Each receive that should have ended, and its message unless it was cancelled.
    due: Vec<((Posted, usize), Option<Message>)>,
}

impl Model {
    fn find(&self, wish: Wish) -> Option<usize> {
        self.unexpected.iter().position(|message| wish.takes(message))
    }

    fn receive(&mut self, context: &Context, wish: Wish, dice: &mut Dice) {
        let receive = post(context, wish.to_match(), dice);
        match self.find(wish) {
            Some(place) => self.due.push((receive, Some(self.unexpected.remove(place)))),
            None => self.posted.push((wish, receive)),
        }
    }

    fn arrive(&mut self, message: Message) {
        match self.posted.iter().position(|(wish, _)| wish.takes(&message)) {
            Some(place) => self.due.push((self.posted.remove(place).1, Some(message))),
            None => self.unexpected.push(message),
        }
    }

    fn probe(&mut self, context: &Context, wish: Wish, dice: &mut Dice) -> Result<()> {
        let (place, found) = (self.find(wish), context.match_probe(wish.to_match())?);
        assert_eq!(place.is_some(), found.is_some(), "{wish:?} has found {found:?}");
        let Some((place, found)) = place.zip(found) else { return Ok(()) };
        assert!(self.unexpected[place].is_described_by(found), "{wish:?} has found {found:?}");
        if dice.one_in(2) {
            let (receipt, claim) = context.match_claim(wish.to_match())?.expect("it has just been found");
            assert_eq!(receipt, found);
            let message = self.unexpected.remove(place);
            match dice.one_in(3) {
                true => assert!(context.cancel(claim)?),
                false => self.due.push((post(context, Match::claimed(claim), dice), Some(message))),
            }
        }
        Ok(())
    }

    fn cancel(&mut self, context: &Context, place: usize) -> Result<()> {
        let (_, receive) = self.posted.remove(place);
        assert!(context.cancel(receive.0.id)?, "a receive that should be waiting has a message");
        self.due.push((receive, None));
        Ok(())
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        for ((posted, capacity), message) in self.due.drain(..) {
            assert!(!context.cancel(posted.id)?, "a receive that should have {message:?} is waiting");
            let ((result, receipt, bytes), mut expected) = (posted.wait(context)?, Vec::new());
            match message.zip(receipt) {
                None => {
                    assert!(result == Err(ErrorKind::Cancelled) && message.is_none() && receipt.is_none())
                }
                Some((message, receipt)) => {
                    assert!(message.is_described_by(receipt), "{receipt:?} has come in place of {message:?}");
                    assert_eq!(
                        result,
                        if message.len > capacity { Err(ErrorKind::Truncated) } else { Ok(()) }
                    );
                    expected = noise(message.word, message.len);
                }
            }
            expected.resize(capacity, UNTOUCHED);
            assert!(bytes == expected, "{capacity} bytes for {message:?} are wrong");
        }
        let counts = [context.counter("matching.posted")?, context.counter("matching.unexpected")?];
        assert_eq!(counts, [self.posted.len() as u64, self.unexpected.len() as u64]);
        Ok(())
    }
}

/// Every rank of the job calls it.
pub fn holds(context: &Context, rounds: u64) -> Result<()> {
    let (own, ranks, sent) = (context.rank(), context.size(), Sent::default());
    let (mut dice, mut model) = (Dice::new(&[ranks.into(), own.0.into()]), Model::default());
    for round in 0..rounds {
        // On a pair, each rank keeps to the other, so that only the transport between them is used.
        let shift = if ranks == 2 { 1 } else { round as u32 % ranks };
        let (to, from) = (Peer((own.0 + shift) % ranks), Peer((own.0 + ranks - shift) % ranks));
        let mut outgoing = script(round, own).into_iter();
        let mut receives = dice.below(if round % 4 < 2 { 6 } else { 32 });
        while outgoing.len() + receives > 0 {
            match dice.below(3) {
                0 => outgoing
                    .next()
                    .into_iter()
                    .for_each(|message| send(context, to, message, &mut dice, &sent)),
                1 if receives > 0 => {
                    receives -= 1;
                    model.receive(context, Wish::roll(&mut dice, ranks), &mut dice);
                }
                _ => _ = context.progress()?,
            }
        }
        send(context, to, Message { peer: own, bits: FENCE, word: dice.roll(), len: 0 }, &mut dice, &sent);
        context
            .match_receive_and_wait(Match::new(from, FENCE), &mut [0; 0], None)
            .map_err(|failure| failure.error)?;
        script(round, from).into_iter().for_each(|message| model.arrive(message));
        for _ in 0..dice.below(6) {
            model.probe(context, Wish::roll(&mut dice, ranks), &mut dice)?;
            if !model.posted.is_empty() {
                model.cancel(context, dice.below(model.posted.len()))?;
            }
        }
        model.check(context)?;
        context.barrier()?;
    }
    (0..model.posted.len()).try_for_each(|_| model.cancel(context, 0))?;
    (0..model.unexpected.len()).for_each(|_| model.receive(context, Wish::ANYTHING, &mut dice));
    model.check(context)?;
    sent.ended.expect_success(context, sent.started.get())
}
