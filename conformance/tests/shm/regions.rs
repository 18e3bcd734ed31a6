//! Regions at an owner that sleeps, through imports, and in great numbers.

use std::{collections::BTreeSet, sync::atomic::Ordering::Acquire};

use corewire::{AtomicOp, Counts, ErrorKind, Key, RegionFlags, Status};
use corewire_conformance::{
    Outcome, Seat,
    one_sided::{Arena, check_bytes, start},
};

/// Rank 0 sends nothing after its operation until rank 1 has seen it, so nothing else can end the sleep.
pub fn a_sleeping_owner_misses_no_change(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&[0; 8])?;
    for round in 1..=90u64 {
        let (waiting, seen) = (format!("waiting-{round}"), format!("seen-{round}"));
        if seat.index == 0 {
            seat.fetch(&waiting)?;
            seat.await_state(1, 'S')?;
            match round % 3 {
                0 => arena.fetch_and_wait(regions.at(0), AtomicOp::Swap, round).map(drop),
                _ => arena.put_and_wait(&round.to_ne_bytes(), regions.at(0)),
            }?;
            arena.flush(None)?;
            seat.fetch(&seen)?;
        } else {
            seat.publish(&waiting, [])?;
            match round % 3 {
                1 => arena.wait_counts(None, Counts { sent: 0, received: round - round / 3 }, None),
                _ => arena.wait_until(|| regions.own.word(0).load(Acquire) == round),
            }?;
            seat.publish(&seen, [])?;
        }
    }
    arena.finish()
}

/// The same through an import, whose writes have no fence behind them.
pub fn a_sleeping_owner_misses_no_change_through_an_import(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let (regions, local) = (arena.share(&[0; 8])?, arena.allocate(8, RegionFlags::empty())?);
    let remote = arena.import(seat.partner(), regions.at(0).key)?;
    for round in 1..=40u64 {
        if seat.index == 0 {
            seat.fetch(&format!("waiting-{round}"))?;
            seat.await_state(1, 'S')?;
            local.write(0, &round.to_ne_bytes());
            let status = if round % 2 == 0 {
                remote.put(local.slice(..), 0)
            } else {
                remote.atomic(0, AtomicOp::Add, 1u64)
            };
            assert_eq!(status?, Status::Done);
        } else {
            seat.publish(&format!("waiting-{round}"), [])?;
            arena.wait_until(|| regions.own.word(0).load(Acquire) == round)?;
        }
    }
    drop(remote);
    arena.finish()
}

/// Each round leaves a region that only the import holds.
pub fn imported_memory_is_used_again_once_it_is_released(seat: &Seat<'_>) -> Outcome {
    let (arena, mut bases): (Arena, _) = (Arena::join(seat)?, BTreeSet::new());
    for _ in 0..64 {
        let regions = arena.share(&[0; 4096])?;
        let remote = arena.import(seat.partner(), regions.at(0).key)?;
        assert!(remote.as_ptr().is_some());
        bases.insert(regions.own.key().base());
        arena.barrier()?;
        arena.deregister_and_wait(&regions.own)?;
        arena.barrier()?;
    }
    assert!(bases.len() <= 2, "{} places were used", bases.len());
    arena.finish()
}

pub fn an_import_outlives_its_owner_and_then_fails(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&[0; 8])?;
    let remote = arena.import(seat.partner(), regions.at(0).key)?;
    arena.barrier()?;
    if seat.index == 0 {
        arena.wait_until(|| arena.check_peer(seat.partner()).is_err())?;
        assert_eq!(remote.atomic(0, AtomicOp::Add, 1u64).unwrap_err().kind(), ErrorKind::PeerClosed);
        // SAFETY: it stays mapped until the import is dropped.
        assert_eq!(unsafe { remote.as_ptr().unwrap().cast::<u64>().read_volatile() }, 0);
    }
    drop(remote);
    Ok(arena.context.close()?)
}

pub fn a_hundred_thousand_keep_separate_counts(seat: &Seat<'_>) -> Outcome {
    const REGIONS: usize = 100_000;
    let arena: Arena = Arena::join(seat)?;
    let filled = |index: usize| arena.holding(&[index.to_ne_bytes(), [0; 8]].concat());
    let regions = (0..REGIONS).map(filled).collect::<Result<Vec<_>, _>>()?;
    let own: Vec<u8> = regions.iter().map(|region| region.key().as_bytes()).collect::<Vec<_>>().concat();
    let mut all = vec![0; 2 * own.len()];
    arena.allgatherv(&arena.job(), &own, &[own.len(); 2], &mut all)?;

    // Each region sends to its mirror image, so that its two counts differ.
    let (puts, mirror) = (|index: usize| 1 + index as u64 % 3, |index: usize| REGIONS - 1 - index);
    let keys = &all[seat.partner().index() * own.len()..];
    for (index, region) in regions.iter().enumerate() {
        let key = Key::from_bytes(&keys[mirror(index) * Key::SIZE..][..Key::SIZE])?;
        for _ in 0..puts(index) {
            start(&arena, || arena.put(region.slice(..8), key.at(seat.partner(), 8)))?;
        }
    }
    arena.sync()?;
    for (index, region) in regions.iter().enumerate() {
        assert_eq!(arena.counts(Some(region))?, Counts { sent: puts(index), received: puts(mirror(index)) });
        check_bytes(region, 8, &mirror(index).to_ne_bytes());
        arena.deregister_and_wait(region)?;
    }
    let total = (0..REGIONS).map(puts).sum();
    assert_eq!(arena.counts(None)?, Counts { sent: total, received: total });
    arena.finish()
}
