//! Peers that die, stop, compute, or have other parameters.

use corewire::{Context, ErrorKind, Peer};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape},
};
use rustix::process::Signal;

const COUNT: usize = 50;

fn plan(number: usize) -> Shape {
    (number % 9, [8, 470, 1500, 20_000, 100_000][number % 5])
}

fn post_all(context: &Context, peer: Peer) -> Outcome<Receipts> {
    let receipts = Receipts::default();
    for number in 0..COUNT {
        Letter::new(context.rank(), number, plan(number)).post(context, peer, &receipts)?;
    }
    Ok(receipts)
}

/// Sends letters of every kind to `peer`, and takes as many from it. `meanwhile` runs while they are in flight.
pub fn exchange(context: &Context, peer: Peer, meanwhile: impl FnOnce() -> Outcome) -> Outcome {
    let (inbox, sent) = (Inbox::open(context, plan)?, post_all(context, peer)?);
    meanwhile()?;
    inbox.wait(context, COUNT)?;
    Ok(sent.expect_success(context, COUNT)?)
}

/// Rank 0 has letters in flight to the victim. Rank 1 has none, so only a probe can tell it.
pub fn a_killed_one_is_found_by_its_silence_and_the_rest_go_on(seat: &Seat<'_>) -> Outcome {
    const VICTIM: Peer = Peer(2);
    let context: Context = seat.options()?.set("SILENCE", "3 s")?.join()?;
    let events = Events::listen(&context)?;
    seat.meet("idle")?;
    if seat.index == VICTIM.0 {
        return seat.kill(VICTIM.0);
    } else if seat.index == 0 {
        // Until then its helper thread would acknowledge them.
        seat.await_state(VICTIM.0, 'Z')?;
        assert_eq!(post_all(&context, VICTIM)?.wait(&context, COUNT)?, [Err(ErrorKind::PeerDied); COUNT]);
    }
    events.await_failure(&context, VICTIM)?;
    assert_eq!(events.failures(), [(VICTIM, ErrorKind::PeerDied)]);
    exchange(&context, Peer(1 - seat.index), || Ok(()))?;
    Ok(context.close()?)
}

pub fn a_stopped_one_is_not_dead_and_is_sent_nothing_twice(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        seat.signal(1, Signal::STOP)?;
        seat.await_state(1, 'T')?;
        let before = seat.counter(&context, "probes")?;
        exchange(&context, Peer(1), || {
            context
                .wait_until(|| seat.counter(&context, "probes").is_ok_and(|probes| probes > before + 12))?;
            seat.signal(1, Signal::CONT)
        })?;
    } else {
        exchange(&context, Peer(0), || Ok(()))?;
    }
    assert_eq!(seat.counter(&context, "resends")?, 0);
    seat.finish(context)
}

pub fn one_that_is_not_polling_does_not_hold_up_a_close(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let events = Events::listen(&context)?;
    seat.meet("idle")?;
    if seat.index == 0 {
        context.close()?;
        return seat.publish("closed", []);
    }
    seat.await_state(0, 'Z')?;
    assert!(seat.has_note("closed"));
    assert_eq!(events.await_failure(&context, Peer(0))?, ErrorKind::PeerClosed);
    Ok(context.close()?)
}

pub fn they_may_disagree_on_the_eager_limit(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("EAGER_MAX", ["-1", "33k"][seat.index as usize])?.join()?;
    exchange(&context, seat.partner(), || Ok(()))?;
    assert!(context.describe(seat.partner())?.contains("packets of up to 512 bytes"));
    seat.finish(context)
}
