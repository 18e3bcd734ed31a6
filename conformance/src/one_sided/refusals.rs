//! Accesses that must not happen, and the end of a region.

use std::{cell::Cell, rc::Rc, time::Duration};

use corewire::{
    AtomicOp, Context, Counts, ErrorKind, Flags, Key, Peer, RegionFlags, RemoteLayout, Result, Signal,
    Status, Target,
};

use super::{Arena, Regions, check_bytes, layouts, order::share_each_kind, start};
use crate::{
    Outcome, Seat,
    letters::{Receipts, noise},
};

#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("the access was allowed");
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

pub fn a_forbidden_access_fails_at_the_origin_and_changes_nothing(seat: &Seat<'_>) -> Outcome {
    const LEN: usize = 60;
    let arena: Arena = Arena::join(seat)?;
    let (open, local) = (arena.share(&[0; LEN])?, arena.holding(&[1; LEN + 1])?);
    let denied = |result: Result<Status>, cause| refused(result, ErrorKind::Access, cause);
    for (offset, len) in
        [(0, LEN + 1), (LEN, 1), (LEN + 1, 0), (usize::MAX, 1), (usize::MAX - 7, 16), (1 << 32, 1)]
    {
        denied(arena.put(local.slice(..len), open.at(offset)), "outside");
        denied(arena.get(local.slice(..len), open.at(offset)), "outside");
    }
    denied(arena.atomic(open.at(56), AtomicOp::Add, 1u64), "outside");
    denied(arena.atomic(open.at(4), AtomicOp::Add, 1u64), "misaligned");
    denied(arena.atomic(open.at(2), AtomicOp::Add, 1u32), "misaligned");
    for (offset, cause) in [(64, "outside"), (12, "misaligned")] {
        let bad = Signal::bump(open.at(0).key, offset);
        denied(arena.put_signal(local.slice(..8), open.at(0), bad), cause);
        let targets = [(open.at(0), Signal::bump(open.at(0).key, 8)), (open.at(0), bad)];
        denied(arena.broadcast(local.slice(..8), &targets, |_, _| panic!("it was refused")), cause);
    }
    for byte in 0..Key::SIZE {
        let mut bytes: [u8; Key::SIZE] = open.at(0).key.as_bytes().try_into()?;
        bytes[byte] ^= 0x10;
        let corrupt = Target { key: Key::unchecked(&bytes), ..open.at(0) };
        refused(arena.put(local.slice(..8), corrupt), ErrorKind::Address, "corrupt");
    }

    let lacking = |right| {
        Regions::share(&arena, seat.subject.memory.region(&arena, LEN, RegionFlags::ALL_RIGHTS - right)?)
    };
    let guarded = [lacking(RegionFlags::READ)?, lacking(RegionFlags::WRITE)?, lacking(RegionFlags::ATOMIC)?];
    let [unreadable, unwritable, inert] = guarded.each_ref().map(|regions| regions.at(0));
    denied(arena.get(local.slice(..8), unreadable), "READ");
    denied(arena.put(local.slice(..8), unwritable), "WRITE");
    denied(arena.atomic(inert, AtomicOp::Add, 1u64), "ATOMIC");
    denied(arena.put_signal(local.slice(..8), inert, Signal::bump(inert.key, 8)), "ATOMIC");

    arena.sync()?;
    guarded.iter().chain([&open]).for_each(|regions| check_bytes(&regions.own, 0, &[0; LEN]));
    check_bytes(&local, 0, &[1; LEN + 1]);
    assert_eq!(arena.counts(None)?, Counts::default());
    arena.finish()
}

pub fn a_key_is_refused_for_any_peer_but_its_owner(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&[0; 8])?;
    for target in [regions.own.key().at(seat.partner(), 0), Target { peer: arena.rank(), ..regions.at(0) }] {
        refused(arena.put_and_wait(&[1], target), ErrorKind::Address, "not for a region of");
    }
    refused(
        arena.put_and_wait(&[1], Target { peer: Peer(9), ..regions.at(0) }),
        ErrorKind::Invalid,
        "peer 9",
    );
    arena.sync()?;
    check_bytes(&regions.own, 0, &[0; 8]);
    arena.finish()
}

pub fn a_stale_key_fails_and_spares_the_region_s_successor(seat: &Seat<'_>) -> Outcome {
    let (arena, zeroes): (Arena, _) = (Arena::join(seat)?, vec![0; 8 + seat.longest()]);
    let (old, local) = (arena.share(&zeroes)?, arena.holding(&vec![1; seat.longest()])?);
    let key = *old.at(0).key;
    arena.deregister_and_wait(&old.own)?;
    refused(arena.deregister_and_wait(&old.own), ErrorKind::Invalid, "not registered");
    drop(old);
    let (successor, target) = (arena.share(&zeroes)?, key.at(seat.partner(), 8));
    // The call reports it, or else the next flush does, and only that one.
    let stale = |started: Result<Status>| {
        refused(started.and_then(|_| arena.flush(None)), ErrorKind::Access, "stale");
        arena.flush(None)
    };
    for size in seat.sizes() {
        stale(arena.put(local.slice(..size), target))?;
        stale(arena.get(local.slice(..size), target))?;
        stale(arena.put_signal(local.slice(..size), target, Signal::bump(&key, 0)))?;
    }
    stale(arena.atomic(target, AtomicOp::Add, 1u64))?;
    refused(arena.fetch_and_wait(target, AtomicOp::Add, 1u64), ErrorKind::Access, "stale");

    // A flush that fails has still run the callbacks.
    let (started, ran) = (arena.atomic(target, AtomicOp::Add, 1u64), Rc::new(Cell::new(false)));
    arena.fetch_and_wait(successor.at(0), AtomicOp::Add, 0u64)?;
    let (own, run) = (successor.on(arena.rank(), 0), ran.clone());
    start(&arena, || {
        arena.fetch_then(own, AtomicOp::Add, 0u64, {
            let run = run.clone();
            move |_, _| run.set(true)
        })
    })?;
    refused(started.and(arena.flush(None)), ErrorKind::Access, "stale");
    assert!(ran.get());
    arena.sync()?;
    check_bytes(&successor.own, 0, &zeroes);
    check_bytes(&local, 0, &vec![1; seat.longest()]);
    assert_eq!(arena.counts(Some(&successor.own))?, Counts::default());
    arena.finish()
}

pub fn a_stale_key_fails_a_layout_and_a_signal_in_another_region(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let (old, flags) = (arena.share(&vec![0; 2 * seat.longest() + 8])?, share_each_kind(&arena)?);
    let (local, layout) =
        (arena.holding(&vec![1; seat.longest()])?, RemoteLayout::Strided { block: 4, stride: 8 });
    arena.deregister_and_wait(&old.own)?;
    arena.barrier()?;
    for size in seat.sizes() {
        refused(layouts::put(&arena, vec![1; size], old.at(0), layout), ErrorKind::Access, "stale");
        refused(layouts::get(&arena, size, old.at(0), layout), ErrorKind::Access, "stale");
        for key in flags.iter().map(|flag| flag.at(0).key) {
            let started = arena.put_signal_in(local.slice(..size), old.at(0), key, Signal::bump(key, 0));
            refused(started.and_then(|_| arena.flush(None)), ErrorKind::Access, "stale");
            // That failure does not outlast its own signal.
            let (target, nothing) = (key.at(seat.partner(), 0), local.slice(..0));
            start(&arena, || arena.put_signal(nothing, target, Signal { value: 2, ..Signal::bump(key, 0) }))?;
            arena.flush(None)?;
        }
    }
    arena.sync()?;
    assert!(flags.iter().all(|flag| flag.own.load::<u64>(0) == 2 * seat.sizes().len() as u64));
    check_bytes(&old.own, 0, &vec![0; old.own.size()]);
    arena.finish()
}

/// Rank 0 streams puts. The last rank wipes its region as soon as it has it back.
pub fn no_put_lands_after_a_deregistration(seat: &Seat<'_>) -> Outcome {
    const IN_FLIGHT: usize = 4;
    let arena: Arena = Arena::join(seat)?;
    for size in seat.sizes().repeat(3) {
        let (regions, source) = (arena.share(&vec![0; size])?, arena.holding(&vec![1; size])?);
        let (receipts, wiped, mut puts) = (Receipts::default(), Rc::new(Cell::new(false)), 0);
        let (streams, owns) = (seat.index == 0, seat.index == seat.size - 1);
        let (mut stale, mut withdrawn) = (false, false);
        while (streams && !stale) || (owns && !wiped.get()) {
            let outcomes = receipts.outcomes();
            stale = outcomes.contains(&Err(ErrorKind::Access));
            if streams && !stale && puts < outcomes.len() + IN_FLIGHT {
                let receipt = receipts.clone();
                let done = move |_: &Context, result| receipt.record(puts, result);
                match arena.put_then(source.slice(..), regions.at(0), Flags::REMOTE, done) {
                    Ok(Status::Queued) => {}
                    ended => receipts.record(puts, ended.map(drop)),
                }
                puts += 1;
            } else {
                arena.wait(Some(Duration::from_micros(200)))?;
            }
            if owns && !withdrawn && arena.counts(Some(&regions.own))?.received >= 3 {
                let (region, wiped) = (regions.own.clone(), wiped.clone());
                arena.deregister(&regions.own, move |_, result| {
                    region.write(0, &vec![0; size]);
                    assert!(result.is_ok() && !wiped.replace(true));
                });
                withdrawn = true;
            }
        }
        let outcomes = receipts.wait(&arena, puts)?;
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(()) | Err(ErrorKind::Access))));
        arena.sync()?;
        check_bytes(&regions.own, 0, &vec![0; size]);
    }
    arena.finish()
}

pub fn a_deregistration_waits_for_the_operations_that_use_the_region(seat: &Seat<'_>) -> Outcome {
    let (arena, data): (Arena, _) = (Arena::join(seat)?, noise(3, seat.longest()));
    let (regions, source) = (arena.share(&vec![0; data.len()])?, arena.holding(&data)?);
    start(&arena, || arena.put(source.slice(..), regions.at(0)))?;
    arena.deregister_and_wait(&source)?;
    source.write(0, &vec![0; data.len()]);
    refused(arena.put(source.slice(..), regions.at(0)), ErrorKind::Invalid, "not registered");
    arena.sync()?;
    check_bytes(&regions.own, 0, &data);
    arena.finish()
}
