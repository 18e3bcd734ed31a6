//! Owners that compute, and contexts that threads share.

use std::{
    sync::{Arc, atomic::Ordering::Acquire},
    thread,
    time::Duration,
};

use corewire::{AtomicOp, Context, Counts, Mode, ProgressThread, Result, Shared, Signal, Target};

use super::{Arena, Native, Regions, check_bytes, start};
use crate::{Outcome, Seat, letters::noise};

/// Puts each size to `target`, and gets it back. The largest stays there.
fn round_trips<M: Mode>(seat: &Seat<'_>, context: &Context<M>, target: Target<'_>, seed: u64) -> Result<()> {
    for size in seat.sizes() {
        let (data, mut echo) = (noise(seed, size), vec![0; size]);
        context.put_and_wait(&data, target)?;
        context.flush(Some(target.peer))?;
        context.get_and_wait(&mut echo, target)?;
        assert!(echo == data, "{size} bytes have come back changed");
    }
    Ok(())
}

/// Rank 1 makes no call on its context until rank 0 has finished.
fn work_on_a_busy_owner<M: Mode>(
    seat: &Seat<'_>,
    context: &Context<M>,
    regions: &Regions,
    atomics: bool,
) -> Outcome {
    seat.meet("idle")?;
    if seat.index == 0 {
        round_trips(seat, context, regions.at(8), 1)?;
        if atomics {
            assert_eq!(context.fetch_and_wait(regions.at(0), AtomicOp::Add, 1u64)?, 0);
        }
        return seat.publish("finished", []);
    }
    seat.fetch("finished")?;
    check_bytes(&regions.own, 8, &noise(1, seat.longest()));
    assert_eq!(regions.own.word(0).load(Acquire), u64::from(atomics));
    let received = seat.sizes().len() as u64;
    // A NIC's counts come as events.
    if seat.subject.active_nic().is_some() {
        context.wait_counts(Some(&regions.own), Counts { sent: 0, received }, None)?;
    }
    assert_eq!(context.counts(Some(&regions.own))?.received, received);
    Ok(())
}

pub fn native_operations_need_nothing_of_an_owner_that_computes(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&vec![0; 8 + seat.longest()])?;
    work_on_a_busy_owner(seat, &arena, &regions, seat.subject.native == Native::Everything)?;
    arena.finish()
}

pub fn no_operation_waits_for_an_owner_that_computes(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&vec![0; 8 + seat.longest()])?;
    work_on_a_busy_owner(seat, &arena, &regions, true)?;
    arena.finish()
}

/// Each rank starts a get, and a put with a signal. It then only watches its own memory, until both ranks have it all.
pub fn operations_complete_while_both_sides_compute(seat: &Seat<'_>) -> Outcome {
    let (arena, len): (Arena, _) = (Arena::join(seat)?, seat.longest());
    let [own, other] = [arena.rank(), seat.partner()].map(|rank| noise(rank.0.into(), len));
    let (sources, sinks, fetched) =
        (arena.share(&own)?, arena.share(&vec![0; 8 + len])?, arena.holding(&own)?);
    seat.meet("idle")?;
    start(&arena, || arena.get(fetched.slice(..), sources.at(0)))?;
    start(&arena, || arena.put_signal(sources.own.slice(..), sinks.at(8), Signal::bump(sinks.at(0).key, 0)))?;
    let mut found = own;
    while found != other || sinks.own.word(0).load(Acquire) == 0 {
        thread::sleep(Duration::from_millis(1));
        fetched.read(0, &mut found);
    }
    check_bytes(&sinks.own, 8, &other);
    seat.meet("arrived")?;
    arena.finish()
}

pub fn a_progress_thread_serves_for_an_owner_that_computes(seat: &Seat<'_>) -> Outcome {
    let arena = Arena::<Shared>::join(seat)?;
    let regions = arena.share(&vec![0; 8 + seat.longest()])?;
    let context = Arc::new(arena.context);
    let thread = ProgressThread::start(context.clone())?;
    work_on_a_busy_owner(seat, &context, &regions, true)?;
    context.sync()?;
    drop(thread);
    Ok(Arc::into_inner(context).ok_or("the thread has kept the context")?.close()?)
}

pub fn four_share_one_context(seat: &Seat<'_>) -> Outcome {
    const THREADS: usize = 4;
    const ADDITIONS: u64 = 100;
    let arena = Arena::<Shared>::join(seat)?;
    let (regions, context) = (arena.share(&vec![0; 8 + THREADS * seat.longest()])?, &arena.context);
    let work = |index: usize| {
        round_trips(seat, context, regions.at(8 + index * seat.longest()), index as u64)?;
        (0..ADDITIONS)
            .try_for_each(|_| context.fetch_and_wait(regions.at(0), AtomicOp::Add, 1u64).map(drop))?;
        // The last addition wakes whichever threads are asleep here.
        context.wait_until(|| regions.own.word(0).load(Acquire) == THREADS as u64 * ADDITIONS)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread has panicked"))
    })?;
    (0..THREADS).for_each(|index| {
        check_bytes(&regions.own, 8 + index * seat.longest(), &noise(index as u64, seat.longest()))
    });
    assert_eq!(arena.counts(None)?.received, (THREADS * seat.sizes().len()) as u64);
    arena.finish()
}
