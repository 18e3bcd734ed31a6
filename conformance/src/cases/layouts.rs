//! Payloads that are not one run of bytes, and parts of offers.

use std::{cell::RefCell, rc::Rc, thread, time::Duration};

use corewire::{Blocks, Body, Context, ErrorKind, Offer, Packed, Peer, Result, Strided};

use crate::{
    Outcome, Seat,
    layouts::{Buffer, Tape, run_messages},
    letters::{Receipts, TAG, noise},
};

/// A receiver that has a callback asks for it in several windows.
const LEN: usize = 1_600_000;
const WORDS: Blocks = Blocks { offset: 0, block: 8, stride: 16, count: LEN / 8 };

pub fn every_pair_and_every_part_agrees_with_the_model(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    run_messages(&context, &[seat.partner()], seat.subject.longest_transfer.min(400_000))?;
    seat.finish(context)
}

fn await_offers<const N: usize>(context: &Context) -> Result<[Offer; N]> {
    let offers = Rc::new(RefCell::new(Vec::new()));
    let kept = offers.clone();
    context.on(TAG, move |_, message| match message.body {
        Body::Offer(offer) => kept.borrow_mut().push(offer),
        Body::Data(_) => panic!("the payload is large"),
    })?;
    context.wait_until(|| offers.borrow().len() == N)?;
    Ok(offers.take().try_into().expect("there are so many"))
}

pub fn a_part_beyond_the_offer_is_refused(seat: &Seat<'_>) -> Outcome {
    const LEN: usize = 40_000;
    let (context, sent, received) = (seat.join()?, Receipts::default(), Receipts::default());
    for number in 0..3 {
        let sent = sent.clone();
        let done = move |_: &Context, _, result| sent.record(number, result);
        context.post(seat.partner(), TAG, &[], vec![1; LEN], done).expect("there is room");
    }
    let parts = [(1, LEN), (LEN + 1, 0), (usize::MAX, 2)];
    for (number, (offer, (offset, len))) in await_offers::<3>(&context)?.into_iter().zip(parts).enumerate() {
        let received = received.clone();
        context.accept_part(offer, offset, vec![0; len], move |_, buffer, result| {
            assert_eq!(buffer, vec![0; len]);
            received.record(number, result)
        });
    }
    assert_eq!(received.wait(&context, 3)?, [Err(ErrorKind::Invalid); 3]);
    assert_eq!(sent.wait(&context, 3)?, [Err(ErrorKind::Declined); 3]);
    seat.finish(context)
}

/// Rank 0 sends a payload that has a callback and then a strided one, and rank 1 accepts them likewise. The rank that
/// `computes` makes no call until the other has seen the second complete, and its helper has had time for the first.
fn pass_a_callback(seat: &Seat<'_>, computes: u32) -> Outcome {
    let (context, ended, data) = (seat.join()?, [Receipts::default(), Receipts::default()], noise(1, LEN));
    let (tape, [first, second]) =
        (Tape::new(if seat.index == 0 { data.clone() } else { vec![0; LEN] }), ended.clone());
    let reached = tape.reached.clone();
    if seat.index == 0 {
        let spaced = data.chunks(8).flat_map(|word| [word, &[0; 8]]).flatten().copied().collect::<Vec<_>>();
        let posted = (
            context.post(Peer(1), TAG, &[], Packed(tape), move |_, _, result| first.record(0, result)),
            context.post(Peer(1), TAG, &[], Strided(spaced, WORDS), move |_, _, result| {
                second.record(0, result)
            }),
        );
        assert!(posted.0.is_ok() && posted.1.is_ok());
    } else {
        let ([packed, strided], expected) = (await_offers(&context)?, data.clone());
        context.accept(packed, Packed(tape), move |context, tape, result| {
            assert!(Buffer::Packed(tape).into_bytes(context) == expected);
            first.record(0, result)
        });
        context.accept(strided, Strided(vec![0; 2 * LEN], WORDS), move |_, Strided(spaced, _), result| {
            assert!(spaced.chunks(8).step_by(2).flatten().eq(&data));
            second.record(0, result)
        });
    }
    if seat.index == computes {
        seat.fetch("passed")?;
        thread::sleep(Duration::from_millis(20));
        assert_eq!(reached.get(), 0, "a callback has run outside a call");
    } else {
        ended[1].expect_success(&context, 1)?;
        assert_eq!(ended[0].outcomes(), []);
        seat.publish("passed", [])?;
    }
    ended.iter().try_for_each(|receipts| receipts.expect_success(&context, 1))?;
    seat.finish(context)
}

pub fn only_a_callback_waits_for_a_sender_that_computes(seat: &Seat<'_>) -> Outcome {
    pass_a_callback(seat, 0)
}

pub fn only_a_callback_waits_for_a_receiver_that_computes(seat: &Seat<'_>) -> Outcome {
    pass_a_callback(seat, 1)
}
