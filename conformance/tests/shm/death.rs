//! Rank 1 is killed, or only stopped. Rank 0 watches, and rank 2 is a bystander.

use std::time::Duration;

use corewire::{Body, Context, ErrorKind, Peer, Tag};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG, persist},
};
use rustix::time::{ClockId, clock_gettime};

pub const VICTIM: Peer = Peer(1);
const BYSTANDER: Peer = Peer(2);
const LETTERS: usize = 40;

fn plan(number: usize) -> Shape {
    (8, [8, 5000, 200_000][number % 3])
}

/// The time on a clock that all ranks share.
fn now() -> Outcome<Duration> {
    Ok(clock_gettime(ClockId::Monotonic).try_into()?)
}

pub fn kill_victim(seat: &Seat<'_>) -> Outcome {
    seat.publish("time-of-death", now()?.as_nanos().to_string())?;
    seat.kill(VICTIM.0)
}

pub fn check_reported_in_time(seat: &Seat<'_>) -> Outcome {
    let delay = now()? - Duration::from_nanos(String::from_utf8(seat.fetch("time-of-death")?)?.parse()?);
    assert!(delay < Duration::from_secs(1), "the death was reported after {delay:?}");
    Ok(())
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
        return kill_victim(seat);
    } else if seat.index == 0 {
        seat.publish("waiting", [])?;
    }
    let error = context.wait_until(|| false).unwrap_err();
    check_reported_in_time(seat)?;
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
    if context.rank() == VICTIM {
        persist(&context, || Ok((context.counter("shm.bytes")? > 2 << 20).then_some(())))?;
        return kill_victim(seat);
    }
    let spared = post_letters(&context, BYSTANDER)?;
    assert_eq!(events.await_failure(&context, VICTIM)?, ErrorKind::PeerDied);
    check_reported_in_time(seat)?;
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
        return kill_victim(seat);
    }
    let (inbox, events) = (Inbox::open(&context, |_| SHAPE)?, Events::listen(&context)?);
    seat.await_state(VICTIM.0, 'Z')?;
    let peer = context.connect(&address)?;
    assert!(context.describe(peer)?.starts_with("shm"), "{}", context.describe(peer)?);
    assert_eq!(events.await_failure(&context, peer)?, ErrorKind::PeerDied);
    assert_eq!(inbox.count(), 1);
    Ok(())
}
