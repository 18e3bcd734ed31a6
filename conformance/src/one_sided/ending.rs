//! Deaths, closes and aborts, with operations in flight.

use std::{thread, time::Duration};

use corewire::{AtomicOp, Context, Counts, ErrorKind, Flags, Peer, Region, Result, Status, Target};

use super::{Arena, check_bytes, start};
use crate::{
    Events, Outcome, Seat,
    letters::{Receipts, TAG, noise},
};

const VICTIM: Peer = Peer(1);
/// More than a few passes move.
const HUGE: usize = 16 << 20;

/// Starts a put and a get of each size, each behind a fence, and makes no progress. Returns how many are queued.
fn launch(
    seat: &Seat<'_>,
    context: &Context,
    local: &Region,
    target: Target<'_>,
    receipts: &Receipts,
) -> Result<usize> {
    let mut queued = 0;
    for (size, put) in
        [local.size()].into_iter().chain(seat.sizes()).flat_map(|size| [(size, true), (size, false)])
    {
        let (receipt, bytes) = (receipts.clone(), local.slice(..size));
        let done = move |_: &Context, result| receipt.record(queued, result);
        let status = match put {
            true => context.put_then(bytes, target, Flags::REMOTE, done)?,
            false => context.get_then(bytes, target, done)?,
        };
        queued += usize::from(status == Status::Queued);
        context.fence(Some(target.peer))?;
    }
    Ok(queued)
}

/// Checks that so many operations have ended with their target's death. Only a NIC can have completed the first
/// of them before it. Returns how many it has.
fn check_deaths(seat: &Seat<'_>, receipts: &Receipts, count: usize) -> usize {
    let outcomes = receipts.outcomes();
    let is_success =
        |outcome: &&Result<(), ErrorKind>| outcome.is_ok() && seat.subject.active_nic().is_some();
    let succeeded = outcomes.iter().take_while(is_success).count();
    assert_eq!(outcomes[succeeded..], vec![Err(ErrorKind::PeerDied); count - succeeded]);
    succeeded
}

pub fn a_target_s_death_fails_each_pending_operation_once(seat: &Seat<'_>) -> Outcome {
    let (arena, receipts): (Arena, _) = (Arena::join(seat)?, Receipts::default());
    let (regions, local) = (arena.share(&vec![0; HUGE])?, arena.holding(&vec![1; HUGE])?);
    let events = Events::listen(&arena)?;
    seat.meet("idle")?;
    let queued = launch(seat, &arena, &local, regions.at(0), &receipts)?;
    assert_eq!(queued > 0, seat.subject.queues_transfers());
    // Each side takes up the other's first transfer, and neither gets far.
    for place in ["launched", "begun"] {
        seat.meet(place)?;
        arena.progress()?;
    }
    if arena.rank() == VICTIM {
        return seat.kill(VICTIM.0);
    }
    seat.await_state(VICTIM.0, 'Z')?;
    assert_eq!(events.await_failure(&arena, VICTIM)?, ErrorKind::PeerDied);
    let succeeded = check_deaths(seat, &receipts, queued);
    assert_eq!(arena.put(local.slice(..8), regions.at(0)).unwrap_err().kind(), ErrorKind::PeerDied);
    assert_eq!(
        arena.fetch_and_wait(regions.at(0), AtomicOp::Add, 1u64).unwrap_err().kind(),
        ErrorKind::PeerDied
    );
    assert_eq!(arena.flush(Some(VICTIM)).unwrap_err().kind(), ErrorKind::PeerDied);
    if queued > 0 && succeeded == 0 {
        assert_eq!(arena.counts(None)?, Counts::default(), "what failed does not count");
    }
    [&local, &regions.own].into_iter().try_for_each(|region| arena.deregister_and_wait(region))?;
    Ok(arena.context.close()?)
}

/// The victim is stopped, and then killed. Each of the three survivors makes a different call, and has no listener.
pub fn no_flush_or_close_waits_for_a_dead_target(seat: &Seat<'_>) -> Outcome {
    let (arena, receipts): (Arena, _) = (Arena::join(seat)?, Receipts::default());
    let (regions, local) = (arena.share(&vec![0; seat.longest()])?, arena.holding(&vec![1; seat.longest()])?);
    seat.meet("idle")?;
    if arena.rank() == VICTIM {
        loop {
            thread::park();
        }
    }
    seat.stop(VICTIM.0)?;
    let queued = launch(seat, &arena, &local, regions.on(VICTIM, 0), &receipts)?;
    let receipt = receipts.clone();
    let done = move |_: &Context, _, result| receipt.record(queued, result);
    arena.post(VICTIM, TAG, &[], vec![1; seat.longest()], done).map_err(|_| "an idle peer has no room")?;
    seat.publish(&format!("launched-{}", seat.index), [])?;
    match seat.index {
        0 => arena.flush_region(&local)?,
        2 => arena.flush_sent()?,
        _ => seat.fetch("launched-0").and(seat.fetch("launched-2")).and_then(|_| seat.kill(VICTIM.0))?,
    }
    arena.context.close()?;
    assert!(check_deaths(seat, &receipts, queued + 1) <= queued, "a message that nobody took has succeeded");
    Ok(())
}

pub fn an_origin_s_death_in_mid_put_does_not_block_deregistration(seat: &Seat<'_>) -> Outcome {
    let (arena, data): (Arena, _) = (Arena::join(seat)?, vec![1; seat.longest()]);
    let (regions, events) = (arena.share(&data)?, Events::listen(&arena)?);
    while arena.rank() == VICTIM {
        arena.put_and_wait(&data, regions.at(0))?;
    }
    arena.wait_counts(Some(&regions.own), Counts { sent: 0, received: 3 }, None)?;
    seat.kill(VICTIM.0)?;
    arena.deregister_and_wait(&regions.own)?;
    assert_eq!(events.await_failure(&arena, VICTIM)?, ErrorKind::PeerDied);
    Ok(arena.context.close()?)
}

pub fn a_death_fails_a_gather(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    seat.meet("joined")?;
    if context.rank() == VICTIM {
        // It has been offered the other's part by the time that it dies.
        let before = seat.counter(&context, "received")?;
        seat.publish("listening", [])?;
        context.wait_until(|| seat.counter(&context, "received").is_ok_and(|count| count > before))?;
        return seat.kill(VICTIM.0);
    }
    seat.fetch("listening")?;
    for size in [seat.longest(), 8] {
        let gathered = context.allgatherv(&context.job(), &vec![1; size], &[size; 2], &mut vec![0; 2 * size]);
        assert_eq!(gathered.unwrap_err().kind(), ErrorKind::PeerDied);
    }
    Ok(context.close()?)
}

pub fn each_operation_in_flight_completes_once_when_all_close(seat: &Seat<'_>) -> Outcome {
    let (arena, receipts): (Arena, _) = (Arena::join(seat)?, Receipts::default());
    let (regions, local) = (arena.share(&vec![0; seat.longest()])?, arena.holding(&vec![1; seat.longest()])?);
    seat.meet("idle")?;
    let queued = launch(seat, &arena, &local, regions.at(0), &receipts)?;
    seat.meet("launched")?;
    arena.context.close()?;
    let outcomes = receipts.outcomes();
    assert_eq!(outcomes.len(), queued);
    assert!(
        outcomes.iter().all(|outcome| matches!(outcome, Ok(()) | Err(ErrorKind::PeerClosed))),
        "{outcomes:?}"
    );
    Ok(())
}

pub fn a_close_completes_the_puts_in_flight(seat: &Seat<'_>) -> Outcome {
    let (arena, data): (Arena, _) = (Arena::join(seat)?, noise(4, seat.sizes().iter().sum()));
    // Native puts need nothing of this side, so rank 0 may close before the keys have all been traded.
    let (events, regions) = (Events::listen(&arena)?, arena.share(&vec![0; data.len()])?);
    if seat.index == 0 {
        let (source, mut offset) = (arena.holding(&data)?, 0);
        for size in seat.sizes().into_iter().rev() {
            start(&arena, || arena.put(source.slice(offset..offset + size), regions.at(offset)))?;
            arena.fence(None)?;
            offset += size;
        }
    } else {
        assert_eq!(events.await_failure(&arena, Peer(0))?, ErrorKind::PeerClosed);
        check_bytes(&regions.own, 0, &data);
    }
    Ok(arena.context.close()?)
}

pub fn nothing_lands_after_the_owner_has_closed(seat: &Seat<'_>) -> Outcome {
    let (arena, zeroes): (Arena, _) = (Arena::join(seat)?, vec![0; seat.longest()]);
    let regions = arena.share(&zeroes)?;
    if seat.index == 0 {
        let data = vec![1; zeroes.len()];
        let error = std::iter::repeat_with(|| arena.put_and_wait(&data, regions.at(0))).find_map(Result::err);
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::PeerClosed));
        return seat.publish("refused", []);
    }
    arena.wait_counts(Some(&regions.own), Counts { sent: 0, received: 3 }, None)?;
    arena.context.close()?;
    regions.own.write(0, &zeroes);
    seat.fetch("refused")?;
    check_bytes(&regions.own, 0, &zeroes);
    Ok(())
}

/// Rank 0 always has more puts and gets waiting, so rank 1 is never without one to serve.
pub fn a_peer_s_endless_operations_do_not_hold_up_a_close(seat: &Seat<'_>) -> Outcome {
    let (arena, data): (Arena, _) = (Arena::join(seat)?, vec![1; seat.longest()]);
    let (events, regions, local) = (Events::listen(&arena)?, arena.share(&data)?, arena.holding(&data)?);
    if seat.index == 0 {
        let (bytes, target) = (|| local.slice(..), regions.at(0));
        let pair =
            || start(&arena, || arena.put(bytes(), target)).and(start(&arena, || arena.get(bytes(), target)));
        let error = std::iter::repeat_with(pair).find_map(Result::err);
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::PeerClosed));
        assert_eq!(events.await_failure(&arena, Peer(1))?, ErrorKind::PeerClosed);
    } else {
        arena.wait_counts(Some(&regions.own), Counts { sent: 0, received: 3 }, None)?;
    }
    Ok(arena.context.close()?)
}

/// Rank 0 is in a barrier when rank 1 aborts, and rank 2 waits for a count.
pub fn an_abort_gives_every_peer_its_code(seat: &Seat<'_>) -> Outcome {
    const ABORTED: ErrorKind = ErrorKind::Aborted(-42);
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&[0; 8])?;
    seat.meet("idle")?;
    let ended = match seat.index {
        0 => arena.barrier(),
        1 => arena.abort_job(-42).and_then(|()| arena.sync()),
        _ => arena.wait_counts(None, Counts { sent: 0, received: 1 }, Some(Duration::from_secs(50))),
    };
    assert_eq!(ended.unwrap_err().kind(), ABORTED);
    assert_eq!(arena.put_and_wait(&[1], regions.on(VICTIM, 0)).unwrap_err().kind(), ABORTED);
    assert_eq!(arena.barrier().unwrap_err().kind(), ABORTED);
    // A network may need the aborting rank's progress to get the word out.
    seat.publish(&format!("told-{}", seat.index), [])?;
    while !(0..seat.size).all(|other| seat.has_note(&format!("told-{other}"))) {
        // With no listener, progress reports the abort once more.
        assert!(arena.progress().err().is_none_or(|error| error.kind() == ABORTED));
    }
    Ok(arena.context.close()?)
}
