//! Rank 1 is killed, or only stopped. Rank 0 watches, and rank 2 is a bystander.

use std::{
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use corewire::{Body, Context, ErrorKind, Peer, Tag};
use corewire_conformance::{
    Events, Outcome, Rank, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG},
};

pub const VICTIM: Peer = Peer(1);
const BYSTANDER: Peer = Peer(2);
const LETTERS: usize = 40;

fn plan(number: usize) -> Shape {
    (8, [8, 5000, 200_000][number % 3])
}

/// Runs from the end of the victim's process. That may be long after the kill, since it needs a CPU to die on.
pub struct Stopwatch(JoinHandle<Instant>);

impl Stopwatch {
    pub fn start_at_death(seat: &Seat<'_>) -> Self {
        let rank = Rank::clone(seat);
        Self(thread::spawn(move || {
            rank.await_state(VICTIM.0, 'Z').expect("the victim can be watched");
            Instant::now()
        }))
    }

    pub fn check_reported_in_time(self) {
        let (reported, died) = (Instant::now(), self.0.join().expect("the watch has not panicked"));
        let delay = reported.saturating_duration_since(died);
        assert!(delay < Duration::from_secs(1), "the death was reported after {delay:?}");
    }
}

fn post_letters(context: &Context, peer: Peer) -> Outcome<Receipts> {
    let sent = Receipts::default();
    (0..LETTERS).try_for_each(|number| {
        Letter::new(context.rank(), number, plan(number)).post(context, peer, &sent)
    })?;
    Ok(sent)
}

/// With no listener, the death is the wait's own error.
pub fn is_reported_within_a_second_to_a_sleeper(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    seat.meet("joined")?;
    if context.rank() == BYSTANDER {
        seat.fetch("waiting")?;
        [0, VICTIM.0].into_iter().try_for_each(|rank| seat.await_state(rank, 'S'))?;
        return seat.kill(VICTIM.0);
    } else if context.rank() == VICTIM {
        return Ok(context.wait_until(|| false)?);
    }
    let stopwatch = Stopwatch::start_at_death(seat);
    seat.publish("waiting", [])?;
    let error = context.wait_until(|| false).unwrap_err();
    stopwatch.check_reported_in_time();
    assert_eq!(error.kind(), ErrorKind::PeerDied);
    assert!(error.to_string().contains("peer 1"), "{error}");
    assert_eq!(context.send(VICTIM, TAG, &[], &[]).unwrap_err().kind(), ErrorKind::PeerDied);
    Ok(())
}

pub fn in_mid_transfer_fails_only_that_peer_s_operations(seat: &Seat<'_>) -> Outcome {
    const HUGE: usize = 24 << 20;
    const TRANSFER: Tag = Tag(0);
    let (context, doomed) = (seat.join()?, Receipts::default());
    let events = Events::listen(&context)?;
    if context.rank() == BYSTANDER {
        // It takes nothing before the death, so rank 0's sends to it are pending all through that.
        seat.fetch("mourned")?;
        Inbox::open(&context, plan)?.wait(&context, LETTERS)?;
        return Ok(context.close()?);
    }
    let (other, sending, receiving) = (Peer(1 - seat.index), doomed.clone(), doomed.clone());
    let record = move |_: &Context, _, result| sending.record(0, result);
    context.post(other, TRANSFER, &[], vec![1; HUGE], record).map_err(|_| "an idle peer has no room")?;
    context.on(TRANSFER, move |context, message| {
        let Body::Offer(offer) = message.body else { panic!("the payload is large") };
        let receiving = receiving.clone();
        context.accept(offer, vec![0; HUGE], move |_, _, result| receiving.record(1, result));
    })?;
    let moved = || context.counter("shm.bytes").expect("shm is open") as usize;
    if context.rank() == VICTIM {
        while moved() <= 2 << 20 && !seat.has_note("paused") {
            context.wait(Some(Duration::from_millis(1)))?;
        }
        return seat.kill(VICTIM.0);
    }
    let (stopwatch, spared) = (Stopwatch::start_at_death(seat), post_letters(&context, BYSTANDER)?);
    // With CMA this side could read all of a slow victim's payload by itself, so it goes only part of the way.
    context.wait_until(|| moved() > HUGE / 2 || !events.failures().is_empty())?;
    seat.publish("paused", [])?;
    seat.await_state(VICTIM.0, 'Z')?;
    assert_eq!(events.await_failure(&context, VICTIM)?, ErrorKind::PeerDied);
    stopwatch.check_reported_in_time();
    assert_eq!(doomed.outcomes(), [Err(ErrorKind::PeerDied); 2]);
    assert_eq!(events.failures().len(), 1);
    seat.publish("mourned", [])?;
    spared.expect_success(&context, LETTERS)?;
    Ok(context.close()?)
}

pub fn is_not_declared_of_a_stopped_peer(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("SHM_TICK", "5 ms")?.join()?;
    if context.rank() == VICTIM {
        Inbox::open(&context, plan)?.wait(&context, LETTERS)?;
        return seat.finish(context);
    }
    seat.stop(VICTIM.0)?;
    let sent = post_letters(&context, VICTIM)?;
    // Longer than any death takes to be seen, and 300 ticks.
    let error = context.wait_for(Duration::from_millis(1500), || false).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
    seat.resume(VICTIM.0)?;
    sent.expect_success(&context, LETTERS)?;
    seat.finish(context)
}

/// shm no longer reaches the victim by then, and a network that seems to must not become its route.
pub fn before_a_connect_loses_nothing_that_the_dead_peer_sent(seat: &Seat<'_>) -> Outcome {
    const SHAPE: Shape = (8, 8);
    let context: Context = seat.options()?.open()?;
    seat.publish(&format!("address-{}", seat.index), context.address())?;
    let address = seat.fetch(&format!("address-{}", seat.partner().0))?;
    if seat.index == VICTIM.0 {
        Letter::new(VICTIM, 0, SHAPE).send(&context, context.connect(&address)?)?;
        return seat.kill(VICTIM.0);
    }
    let (inbox, events) = (Inbox::open(&context, |_| SHAPE)?, Events::listen(&context)?);
    seat.await_state(VICTIM.0, 'Z')?;
    let peer = context.connect(&address)?;
    assert!(context.describe(peer)?.starts_with("shm"), "{}", context.describe(peer)?);
    assert_eq!(events.await_failure(&context, peer)?, ErrorKind::PeerDied);
    assert_eq!(inbox.count(), 1);
    Ok(())
}
