//! The counts of regions.

use std::time::Duration;

use corewire::{AtomicOp, Counts, ErrorKind, RegionFlags, Signal, Status};

use super::{Arena, Native, Regions, check_bytes, start};
use crate::{Outcome, Seat, letters::noise};

const fn counts(sent: u64, received: u64) -> Counts {
    Counts { sent, received }
}

pub fn each_operation_counts_once_and_only_where_it_should(seat: &Seat<'_>) -> Outcome {
    let n = seat.sizes().len() as u64;
    let (arena, zeroes): (Arena, _) = (Arena::join(seat)?, vec![0; 8 + seat.longest()]);
    let (regions, local) = (arena.share(&zeroes)?, arena.holding(&zeroes)?);
    let plain =
        Regions::share(&arena, seat.subject.memory.region(&arena, zeroes.len(), RegionFlags::ALL_RIGHTS)?)?;
    let step =
        |operation: &dyn Fn(usize) -> corewire::Result<_>, at_home: Counts, at_target: u64| -> Outcome {
            seat.sizes().into_iter().try_for_each(|size| start(&arena, || operation(size)))?;
            arena.sync()?;
            assert_eq!(arena.counts(Some(&local))?, at_home);
            assert_eq!(arena.counts(Some(&regions.own))?, counts(0, at_target));
            assert_eq!(arena.counts(None)?, counts(at_home.sent, at_home.received + at_target));
            Ok(arena.barrier()?)
        };
    let (target, signal) = (regions.at(8), Signal::bump(regions.at(0).key, 0));
    step(&|size| arena.put(local.slice(..size), target), counts(n, 0), n)?;
    step(&|size| arena.get(local.slice(..size), target), counts(n, n), n)?;
    step(&|size| arena.atomic(target, AtomicOp::Add, size as u64), counts(n, n), n)?;
    step(&|size| arena.put_signal(local.slice(..size), target, signal), counts(2 * n, n), 2 * n)?;
    step(&|size| arena.put(local.slice(..size), plain.at(0)), counts(3 * n, n), 2 * n)?;
    step(&|size| arena.put(plain.own.slice(..size), target), counts(3 * n, n), 3 * n)?;
    assert_eq!(arena.counts(Some(&plain.own)).unwrap_err().kind(), ErrorKind::Invalid);

    arena.wait_counts(Some(&local), counts(3 * n, n), None)?;
    for beyond in [counts(3 * n + 1, 0), counts(0, n + 1)] {
        let error = arena.wait_counts(Some(&local), beyond, Some(Duration::from_millis(2))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }
    [&local, &regions.own].into_iter().try_for_each(|region| arena.deregister_and_wait(region))?;
    assert_eq!(arena.counts(None)?, counts(3 * n, 4 * n), "the total outlasts its regions");
    assert_eq!(arena.counts(Some(&local)).unwrap_err().kind(), ErrorKind::Invalid);
    arena.finish()
}

/// Rank 0 puts for as long as its puts leave at once, and makes no other call until rank 1 has counted them.
pub fn a_put_starts_at_once_and_only_waiting_makes_progress(seat: &Seat<'_>) -> Outcome {
    const MOST: u64 = 4000;
    let arena: Arena = Arena::join(seat)?;
    let (regions, source) = (arena.share(&[0; 8])?, arena.holding(&[7; 8])?);
    arena.sync()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        let mut puts = 0;
        while puts < MOST && arena.put(source.slice(..), regions.at(0))? == Status::Done {
            puts += 1;
        }
        assert!(puts > 0 && arena.counts(Some(&source))? == counts(puts, 0));
        seat.publish("puts", puts.to_string())?;
        seat.fetch("counted")?;
    } else {
        let puts = String::from_utf8(seat.fetch("puts")?)?.parse()?;
        let landed = if seat.subject.native == Native::Nothing { 0 } else { puts };
        for _ in 0..100 {
            assert_eq!(arena.counts(Some(&regions.own))?, counts(0, landed));
        }
        arena.flush_received()?;
        assert_eq!(arena.counts(Some(&regions.own))?, counts(0, puts));
        check_bytes(&regions.own, 0, &[7; 8]);
        seat.publish("counted", [])?;
    }
    arena.finish()
}

/// As above, on a network, where any put may need progress to leave. Only an autonomous NIC's does not.
pub fn puts_that_have_started_are_counted_with_no_call_from_their_origin(seat: &Seat<'_>) -> Outcome {
    const PUTS: u64 = 8;
    let arena: Arena = Arena::join(seat)?;
    let (regions, source) = (arena.share(&[0; 8])?, arena.holding(&[7; 8])?);
    arena.sync()?;
    if seat.index == 0 {
        let statuses = (0..PUTS).map(|_| arena.put(source.slice(..), regions.at(0)));
        let is_done = statuses.collect::<Result<Vec<_>, _>>()? == [Status::Done; PUTS as usize];
        if !is_done && !seat.subject.active_nic().is_some_and(|nic| nic.autonomous) {
            arena.flush_sent()?;
        }
        seat.fetch("counted")?;
    } else {
        arena.wait_counts(Some(&regions.own), counts(0, PUTS), None)?;
        check_bytes(&regions.own, 0, &[7; 8]);
        seat.publish("counted", [])?;
    }
    arena.finish()
}

/// The keys travel by put, so no call is collective. Each new region takes its predecessor's place.
pub fn regions_come_and_go_while_others_are_in_use(seat: &Seat<'_>) -> Outcome {
    const KEY: usize = corewire::Key::SIZE;
    let arena: Arena = Arena::join(seat)?;
    let board = arena.share(&[0; 2 * KEY])?;
    for (round, size) in (1..=40).zip(seat.sizes()[..4].iter().cycle()) {
        let (data, slot) = (noise(round, *size), round as usize % 2 * KEY);
        let fresh = seat.subject.memory.region(&arena, *size, RegionFlags::WRITE | RegionFlags::COUNTED)?;
        check_bytes(&fresh, 0, &vec![0; *size]);
        assert_eq!(arena.counts(Some(&fresh))?, counts(0, 0));
        arena.put_and_wait(fresh.key().as_bytes(), board.at(slot))?;
        arena.wait_counts(Some(&board.own), counts(0, round), None)?;
        let mut key = [0; KEY];
        board.own.read(slot, &mut key);
        arena.put_and_wait(&data, corewire::Key::from_bytes(&key)?.at(seat.partner(), 0))?;
        arena.wait_counts(Some(&fresh), counts(0, 1), None)?;
        check_bytes(&fresh, 0, &data);
        arena.deregister_and_wait(&fresh)?;
    }
    assert_eq!(arena.counts(None)?, counts(0, 80));
    arena.finish()
}
