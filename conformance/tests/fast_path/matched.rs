//! The same counts for a matched message that finds its receive. It makes the calls that the C interface does, which own no buffer.

use std::{cell::Cell, ptr::NonNull, thread, time::Duration};

use corewire::{
    Context, Flags, Match, Options, Peer, Result, Status,
    raw::{Foreign, ReceiveTarget},
};
use corewire_conformance::{Outcome, Rank};

use super::{Cost, Count, ROUNDS, SIZES, clock, uncounted};

thread_local! {
    static RECEIVED: Cell<usize> = const { Cell::new(0) };
}

/// Rank 1 sends back each message of rank 0, and rank 0 counts.
pub fn is_absent(rank: &Rank, cost: Cost) -> Outcome {
    // SAFETY: there are no regions.
    let context = unsafe { Context::start_foreign(Options::new()?, false, true) }?;
    if rank.index == 1 {
        let mut buffer = [0; 4096];
        for _ in 0..(ROUNDS + cost.rounds) * SIZES.len() {
            let receipt =
                context.match_receive_and_wait(Match::new(Peer(0), 0).ignoring(!0), &mut buffer, None)?;
            context.match_send_and_wait(Peer(0), receipt.bits, 0, &buffer[..receipt.len], Flags::empty())?;
        }
        // Its word of the barrier would be counted.
        rank.fetch("counted")?;
        return Ok(context.barrier()?);
    }
    (cost.prepare)();
    clock::stop();
    exchange(&context, ROUNDS, uncounted)?;
    let total = exchange(&context, cost.rounds, cost.count)?;
    clock::resume();
    rank.publish("counted", [])?;
    assert_eq!(total, 0, "the fast path has a cost: {}", cost.name);
    Ok(context.barrier()?)
}

/// In each round, posts a receive for each size, and then sends them all.
fn exchange(context: &Context<Foreign>, rounds: usize, count: Count) -> Result<u64> {
    let (payload, mut echo, mut total) = ([7; 4096], [0; 4096], 0);
    let echo = NonNull::from(&mut echo[..]);
    for _ in 0..rounds {
        let (due, mut status) = (RECEIVED.get() + SIZES.len(), Ok(Status::Retry));
        for size in SIZES {
            let done = |_: &_, result: Result<()>| RECEIVED.set(RECEIVED.get() + usize::from(result.is_ok()));
            total += count(&mut || {
                let target = ReceiveTarget { view: echo.into(), receipt: None };
                // SAFETY: the buffer outlasts the round.
                status = unsafe {
                    context.match_receive_raw(Match::new(Peer(1), size as u64), target, || Some(done), drop)
                };
            });
            assert_eq!(status.clone()?, Status::Queued);
        }
        for size in SIZES {
            total += count(&mut || {
                status = context.try_match_send(Peer(1), size as u64, 0, &payload[..size], Flags::empty())
            });
            assert_eq!(status.clone()?, Status::Done);
        }
        while RECEIVED.get() < due {
            let mut events = Ok(0);
            total += count(&mut || events = context.progress());
            if events? == 0 {
                thread::sleep(Duration::from_micros(20));
            }
        }
    }
    Ok(total)
}
