//! With CMA, either side of a large transfer copies in the place of one that does not answer. No helper thread runs.

use std::{
    cell::Cell,
    hint,
    rc::Rc,
    time::{Duration, Instant},
};

use corewire::{Context, Offer, Peer, RegionFlags, Result, limits};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG, noise, persist, scatter},
    one_sided::{Regions, check_bytes, start},
};

const LONGEST: usize = 3 << 20;
/// Enough for each method to have its turn.
const LETTERS: usize = 60;

/// Odd lengths, in each class that chooses its own method.
fn plan(number: usize) -> Shape {
    let span = (LONGEST - limits::SMALL - 1) >> (number % 4 * 2);
    (8, limits::SMALL + 1 + scatter(number as u64) as usize % span)
}

/// Rank 0 posts letters one at a time, and calls `compute` with the number of each before it waits for it.
fn send(context: &Context, count: usize, compute: impl Fn(usize) -> Outcome) -> Outcome {
    let sent = Receipts::default();
    (0..count).try_for_each(|number| {
        Letter::new(Peer(0), number, plan(number)).post(context, Peer(1), &sent)?;
        compute(number)?;
        Ok(sent.expect_success(context, number + 1)?)
    })
}

/// Rank 1 gives `accept` each letter and its offer, with the callback for it, and then waits for it.
fn receive(
    context: &Context,
    count: usize,
    accept: impl Fn(Letter, Offer, Box<dyn FnOnce(Result<()>)>) -> Outcome,
) -> Outcome {
    let (received, offered) = (Receipts::default(), Rc::new(Cell::new(None)));
    let (kept, mut numbers) = (offered.clone(), 0..);
    context.on(TAG, move |_, message| {
        let letter = numbers.next().map(|number| Letter::new(Peer(0), number, plan(number))).unwrap();
        kept.set(letter.open(message).map(|offer| (letter, offer)));
    })?;
    (0..count).try_for_each(|number| {
        let ((letter, offer), receipts) = (persist(context, || Ok(offered.take()))?, received.clone());
        accept(letter, offer, Box::new(move |result| receipts.record(number, result)))?;
        Ok(received.expect_success(context, number + 1)?)
    })
}

#[track_caller]
fn check_taken_over(context: &Context) -> Outcome {
    assert!(context.counter("large.taken_over")? > 0, "{:?}", context.counters()?);
    Ok(())
}

pub fn a_receiver_copies_for_a_sender_that_computes(seat: &Seat<'_>) -> Outcome {
    let (context, note) = (seat.join()?, |number| format!("arrived-{number}"));
    if seat.index == 0 {
        send(&context, LETTERS, |number| seat.fetch(&note(number)).map(drop))?;
    } else {
        let inbox = Inbox::open(&context, plan)?;
        for number in 0..LETTERS {
            inbox.wait(&context, number + 1)?;
            seat.publish(&note(number), [])?;
        }
        check_taken_over(&context)?;
    }
    seat.finish(context)
}

pub fn a_sender_copies_for_a_receiver_that_computes(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    if seat.index == 0 {
        send(&context, LETTERS, |_| Ok(()))?;
        check_taken_over(&context)?;
    } else {
        receive(
            &context,
            LETTERS,
            |letter, offer, done| Ok(letter.accept_watched(&context, offer, done)()?),
        )?;
    }
    seat.finish(context)
}

/// Computes for up to a millisecond, which is about the longest transfer's time. Each octave is as likely as the next.
fn dawdle(seed: u64) {
    let (started, draw) = (Instant::now(), scatter(seed));
    while started.elapsed() < Duration::from_nanos((draw % 1_000_000) >> ((draw >> 32) % 8)) {
        hint::spin_loop();
    }
}

pub fn data_is_right_whenever_the_other_side_returns(seat: &Seat<'_>) -> Outcome {
    const ROUNDS: usize = 400;
    let context = seat.join()?;
    let seed = |number| u64::from(seat.index) << 32 | number as u64;
    if seat.index == 0 {
        send(&context, ROUNDS, |number| {
            dawdle(seed(number));
            Ok(())
        })?;
    } else {
        receive(&context, ROUNDS, |letter, offer, done| {
            let number = letter.number;
            letter.accept(&context, offer, done);
            dawdle(seed(number));
            Ok(())
        })?;
    }

    let regions = Regions::share(&context, context.register(vec![0; LONGEST], RegionFlags::ALL_RIGHTS)?)?;
    if seat.index == 0 {
        (0..ROUNDS / 2).try_for_each(|number| put_and_get(&context, &regions, number))?;
        seat.publish("accessed", [])?;
    } else {
        for number in (ROUNDS..).take_while(|_| !seat.has_note("accessed")) {
            context.progress()?;
            dawdle(seed(number));
        }
    }
    seat.finish(context)
}

fn put_and_get(context: &Context, regions: &Regions, number: usize) -> Result<()> {
    let (data, own) = (noise(number as u64, plan(number).1), &regions.own);
    own.write(0, &data);
    start(context, || context.put(own.slice(..data.len()), regions.at(0)))?;
    dawdle(2 * number as u64);
    context.flush(None)?;
    own.write(0, &vec![0; data.len()]);
    start(context, || context.get(own.slice(..data.len()), regions.at(0)))?;
    dawdle(2 * number as u64 + 1);
    context.flush(None).map(|()| check_bytes(own, 0, &data))
}
