//! Payloads that stay with the sender until the receiver answers.

use std::{cell::RefCell, rc::Rc};

use corewire::{Context, ErrorKind, Offer, Result, limits};

use crate::{
    LargeData, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG},
};

const OFFERS: usize = 20;

pub fn data_moves_by_the_intended_method(seat: &Seat<'_>) -> Outcome {
    const COUNT: usize = 8;
    const SHAPE: Shape = (0, 2 << 20);
    const LONGEST_PART: usize = 64 << 10;
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    // The ranks take turns: transfers that go both ways at once all take the pipeline.
    inbox.wait(&context, if seat.index == 1 { COUNT } else { 0 })?;
    for number in 0..COUNT {
        context.send_and_wait(
            seat.partner(),
            TAG,
            &[],
            &Letter::new(context.rank(), number, SHAPE).payload,
        )?;
    }
    inbox.wait(&context, COUNT)?;

    let piped = context.counter("large.pipeline")?
        + context.counter("large.tight")?
        + context.counter("large.stream")?;
    let copied = context.counter("large.split")? + context.counter("large.read")?;
    let fetched = context.counter("large.fetch")?;
    assert_eq!(piped + copied + fetched, COUNT as u64);
    // A direct copy that fails is made good in messages, which only their number gives away.
    let (messages, fewest_piped) = (seat.counter(&context, "received")?, (SHAPE.1 / LONGEST_PART) as u64);
    let as_intended = match seat.subject.large_data {
        LargeData::Pipeline => copied + fetched == 0 && messages >= piped * fewest_piped,
        LargeData::SingleCopy => piped + fetched == 0 && messages < copied * fewest_piped / 4,
        LargeData::Fetch => piped + copied == 0 && messages < fetched * fewest_piped / 4,
        LargeData::Both => piped > 0 && copied > 0,
    };
    assert!(as_intended, "{}; {:?}", context.describe(seat.partner())?, context.counters()?);
    seat.finish(context)
}

/// Posts [`OFFERS`] large letters and then a small one. Returns the partner's, unanswered, once its small
/// one has come.
fn exchange_offers(seat: &Seat<'_>, context: &Context, sent: &Receipts) -> Result<Vec<(Letter, Offer)>> {
    let plan = |number| (number, if number < OFFERS { limits::SMALL + 1 + number * 20_011 } else { 8 });
    let opened = Rc::new(RefCell::new(Vec::new()));
    let record = opened.clone();
    context.on(TAG, move |_, message| {
        let number = record.borrow().len();
        let letter = Letter::new(message.peer, number, plan(number));
        record.borrow_mut().push(letter.open(message).map(|offer| (letter, offer)));
    })?;
    for number in 0..OFFERS {
        Letter::new(context.rank(), number, plan(number)).post(context, seat.partner(), sent)?;
    }
    Letter::new(context.rank(), OFFERS, plan(OFFERS)).send(context, seat.partner())?;
    context.wait_until(|| opened.borrow().len() > OFFERS)?;
    Ok(opened.take().into_iter().flatten().collect())
}

pub fn offers_accepted_late_and_in_reverse_hold_nothing_back(seat: &Seat<'_>) -> Outcome {
    let (context, sent) = (seat.join()?, Receipts::default());
    let offers = exchange_offers(seat, &context, &sent)?;
    context.barrier()?;
    assert_eq!(sent.outcomes(), [], "a send has completed before its offer was answered");
    context.barrier()?;

    let received = Receipts::default();
    for (number, (letter, offer)) in offers.into_iter().enumerate().rev() {
        let received = received.clone();
        letter.accept(&context, offer, move |result| received.record(number, result));
    }
    received.expect_success(&context, OFFERS)?;
    sent.expect_success(&context, OFFERS)?;
    seat.finish(context)
}

pub fn declined_and_dropped_offers_fail_only_their_own_sends(seat: &Seat<'_>) -> Outcome {
    let (context, sent, received) = (seat.join()?, Receipts::default(), Receipts::default());
    for (number, (letter, offer)) in exchange_offers(seat, &context, &sent)?.into_iter().enumerate() {
        let received = received.clone();
        let record = move |result| received.record(number, result);
        match number % 4 {
            0 => context.decline(offer)?,
            1 => drop(offer),
            2 => context.accept(offer, vec![0; letter.payload.len() - 1], move |_, _, result| record(result)),
            _ => letter.accept(&context, offer, record),
        }
    }
    let declined = Err(ErrorKind::Declined);
    assert_eq!(sent.wait(&context, OFFERS)?, [declined, declined, declined, Ok(())].repeat(OFFERS / 4));
    assert_eq!(received.wait(&context, OFFERS / 2)?, [Err(ErrorKind::Invalid), Ok(())].repeat(OFFERS / 4));
    seat.finish(context)
}
