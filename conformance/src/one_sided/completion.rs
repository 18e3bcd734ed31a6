//! When an operation is complete: callbacks, flushes, and the limit on those that are not.

use std::time::Duration;

use corewire::{Context, Flags, Peer, Result, Status, limits};

use super::{Arena, Native, check_bytes, start};
use crate::{
    Events, Outcome, Seat,
    letters::{Receipts, noise},
};

pub fn a_callback_runs_once_if_queued_and_frees_the_buffer(seat: &Seat<'_>) -> Outcome {
    let (arena, receipts): (Arena, _) = (Arena::join(seat)?, Receipts::default());
    let cases = seat.sizes().into_iter().flat_map(|size| [(size, Flags::empty()), (size, Flags::REMOTE)]);
    let mut count = 0;
    for (size, flags) in cases {
        let data = noise(count as u64, size);
        let (regions, local) = (arena.share(&vec![0; size])?, arena.holding(&data)?);
        // Each callback uses its buffer at once, which shows if it comes early.
        let (freed, receipt) = (local.clone(), receipts.clone());
        let spoil = move |_: &Context, result| {
            freed.write(0, &vec![0xff; size]);
            receipt.record(count, result);
        };
        if arena.put_then(local.slice(..), regions.at(0), flags, spoil.clone())? == Status::Done {
            spoil(&arena, Ok(()));
        }
        receipts.expect_success(&arena, count + 1)?;
        arena.sync()?;
        check_bytes(&regions.own, 0, &data);

        let (filled, receipt) = (local.clone(), receipts.clone());
        let check = move |_: &Context, result| {
            check_bytes(&filled, 0, &data);
            receipt.record(count + 1, result);
        };
        if arena.get_then(local.slice(..), regions.at(0), check.clone())? == Status::Done {
            check(&arena, Ok(()));
        }
        count += 2;
        receipts.expect_success(&arena, count)?;
    }
    arena.finish()
}

pub fn a_remote_one_waits_for_the_data_to_be_visible(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    for size in seat.sizes() {
        let (data, receipts) = (noise(size as u64, size), Receipts::default());
        let (regions, source) = (arena.share(&vec![0; size])?, arena.holding(&data)?);
        let (tried, complete) = (format!("tried-{size}"), format!("complete-{size}"));
        seat.meet(&format!("idle-{size}"))?;
        if seat.index == 0 {
            seat.stop(1)?;
            let receipt = receipts.clone();
            let done = move |_: &Context, result| receipt.record(0, result);
            if arena.put_then(source.slice(..), regions.at(0), Flags::REMOTE, done)? == Status::Done {
                receipts.record(0, Ok(()));
            }
            let early = arena.wait_for(Duration::from_millis(10), || !receipts.outcomes().is_empty()).is_ok();
            assert!(!early || seat.subject.native != Native::Nothing, "the target has yet to serve it");
            seat.resume(1)?;
            seat.publish(&tried, [])?;
            receipts.expect_success(&arena, 1)?;
            seat.publish(&complete, [])?;
        } else {
            seat.fetch(&tried)?;
            arena.serve_until(&complete)?;
            check_bytes(&regions.own, 0, &data);
        }
    }
    arena.finish()
}

pub fn flush_sent_and_flush_region_free_the_source(seat: &Seat<'_>) -> Outcome {
    const PUTS: usize = 5;
    let arena: Arena = Arena::join(seat)?;
    for (size, by_region) in seat.sizes().into_iter().flat_map(|size| [(size, false), (size, true)]) {
        let data = noise(size as u64, PUTS * size);
        let (regions, source) = (arena.share(&vec![0; data.len()])?, arena.holding(&data)?);
        for offset in (0..data.len()).step_by(size) {
            start(&arena, || arena.put(source.slice(offset..offset + size), regions.at(offset)))?;
        }
        if by_region {
            arena.flush_region(&source)?
        } else {
            arena.flush_sent()?
        }
        assert_eq!(arena.counts(Some(&source))?.sent, PUTS as u64);
        source.write(0, &vec![0; data.len()]);
        // Only the wait for a region promises that the data has arrived.
        if by_region {
            arena.barrier()?
        } else {
            arena.sync()?
        }
        check_bytes(&regions.own, 0, &data);
    }
    arena.finish()
}

pub fn nothing_is_lost_at_the_limit_and_room_follows_retry(seat: &Seat<'_>) -> Outcome {
    const PUTS: usize = 5 * limits::OPERATIONS;
    let (arena, data): (Arena, _) = (Arena::join(seat)?, noise(1, PUTS * 8));
    let (regions, source) = (arena.share(&vec![0; data.len()])?, arena.holding(&data)?);
    let (events, mut retries) = (Events::listen(&arena)?, 0);
    for offset in (0..data.len()).step_by(8) {
        while arena.put(source.slice(offset..offset + 8), regions.at(offset))? == Status::Retry {
            assert!(offset / 8 >= limits::OPERATIONS, "put {} is within the limit", offset / 8);
            let rooms = events.rooms(seat.partner());
            arena.wait_until(|| events.rooms(seat.partner()) > rooms)?;
            retries += 1;
        }
    }
    assert_eq!(retries > 0, seat.subject.queues_transfers());
    arena.sync()?;
    check_bytes(&regions.own, 0, &data);
    let (sent, received) = (arena.counts(Some(&source))?.sent, arena.counts(Some(&regions.own))?.received);
    assert_eq!([sent, received], [PUTS as u64; 2]);
    arena.finish()
}

/// Rank 2 is stopped until the flush to rank 1 has returned.
pub fn a_flush_waits_for_its_own_peers_and_no_other(seat: &Seat<'_>) -> Outcome {
    let (arena, data): (Arena, _) = (Arena::join(seat)?, noise(2, seat.longest()));
    let (regions, source) = (arena.share(&vec![0; data.len()])?, arena.holding(&data)?);
    seat.meet("idle")?;
    if seat.index == 0 {
        let put = |peer| -> Result<()> {
            start(&arena, || arena.put(source.slice(8..), regions.on(peer, 8)))?;
            start(&arena, || arena.put(source.slice(..8), regions.on(peer, 0)))
        };
        seat.stop(2)?;
        [Peer(2), Peer(1)].into_iter().try_for_each(put)?;
        arena.flush(Some(Peer(1)))?;
        seat.publish("flushed-1", [])?;
        seat.resume(2)?;
        arena.flush(None)?;
        seat.publish("flushed-2", [])?;
    } else {
        if seat.index == 2 {
            seat.fetch("flushed-1")?;
        }
        arena.serve_until(&format!("flushed-{}", seat.index))?;
        check_bytes(&regions.own, 0, &data);
    }
    // Rank 0 is silent, so no check above can have passed on data that it sent after its flush.
    seat.meet("checked")?;
    arena.finish()
}
