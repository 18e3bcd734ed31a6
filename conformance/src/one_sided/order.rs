//! What a signal, a count and a fence say about the data before them.

use std::sync::atomic::Ordering::Acquire;

use corewire::{AtomicOp, Counts, RegionFlags, Result, Signal};

use super::{Arena, Memory, Regions, check_bytes, start};
use crate::{Outcome, Seat, letters::noise};

const ROUNDS: u64 = 15;

/// The data of each round, which is numbered from 1.
fn rounds(seat: &Seat<'_>) -> impl Iterator<Item = (u64, Vec<u8>)> {
    (1..=ROUNDS).zip(seat.sizes().into_iter().cycle()).map(|(round, size)| (round, noise(round << 32, size)))
}

pub fn a_signal_implies_all_the_data(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&vec![0; 8 + seat.longest()])?;
    for (round, data) in rounds(seat) {
        let (source, bump) = (arena.holding(&data)?, Signal::bump(regions.at(0).key, 0));
        let signal = if round % 2 == 0 { bump } else { Signal { op: AtomicOp::Swap, value: round, ..bump } };
        start(&arena, || arena.put_signal(source.slice(..), regions.at(8), signal))?;
        arena.wait_until(|| regions.own.word(0).load(Acquire) == round)?;
        check_bytes(&regions.own, 8, &data);
        arena.barrier()?;
    }
    arena.finish()
}

/// The data and the signal may each be native or emulated.
pub fn a_signal_in_any_other_region_implies_all_the_data(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let (regions, flags) = (arena.share(&vec![0; seat.longest()])?, share_each_kind(&arena)?);
    for ((round, data), flag) in rounds(seat).zip(flags.iter().cycle()) {
        let (source, key) = (arena.holding(&data)?, flag.at(0).key);
        let signal = Signal { op: AtomicOp::Swap, value: round, ..Signal::bump(key, 0) };
        start(&arena, || arena.put_signal_in(source.slice(..), regions.at(0), key, signal))?;
        arena.wait_until(|| flag.own.load::<u64>(0) == round)?;
        check_bytes(&regions.own, 0, &data);
        arena.barrier()?;
    }
    arena.finish()
}

/// Collective: shares a word of each kind of memory.
pub(super) fn share_each_kind(arena: &Arena) -> Result<Vec<Regions>> {
    let share = |memory: Memory| Regions::share(arena, memory.region(arena, 8, RegionFlags::ALL_RIGHTS)?);
    [Memory::Allocated, Memory::Registered].into_iter().map(share).collect()
}

pub fn a_count_implies_all_the_data(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&vec![0; seat.longest()])?;
    for (round, data) in rounds(seat) {
        let source = arena.holding(&data)?;
        start(&arena, || arena.put(source.slice(..), regions.at(0)))?;
        arena.wait_counts(Some(&regions.own), Counts { sent: 0, received: round }, None)?;
        check_bytes(&regions.own, 0, &data);
        arena.barrier()?;
    }
    arena.finish()
}

/// Both sizes end at the same byte, which a large transfer reaches last.
pub fn a_fence_orders_every_pair_of_sizes(seat: &Seat<'_>) -> Outcome {
    let end = seat.longest();
    let arena: Arena = Arena::join(seat)?;
    let (regions, mut model) = (arena.share(&vec![0; end])?, vec![0; end]);
    let pairs = seat.sizes().into_iter().flat_map(|first| seat.sizes().map(|second| [first, second]));
    for (sizes, round) in pairs.zip(0..) {
        let fence = || arena.fence((round % 2 == 0).then_some(seat.partner()));
        let mut snapshots = Vec::new();
        for (size, step) in sizes.into_iter().zip(1..) {
            let data = vec![2 * round + step; size];
            let source = arena.holding(&data)?;
            model[end - size..].copy_from_slice(&data);
            start(&arena, || arena.put(source.slice(..), regions.at(end - size)))?;
            fence()?;
            // A get sees the puts before it, and not the one after it.
            let (seen, home) = (sizes[0], arena.holding(&vec![0; sizes[0]])?);
            if step == 2 || round % 3 == 0 {
                start(&arena, || arena.get(home.slice(..), regions.at(end - seen)))?;
                fence()?;
                snapshots.push((home.clone(), model[end - seen..].to_vec()));
            }
            [source, home].iter().for_each(|region| arena.deregister(region, |_, result| result.unwrap()));
        }
        arena.flush(None)?;
        snapshots.iter().for_each(|(home, expected)| check_bytes(home, 0, expected));
    }
    arena.barrier()?;
    check_bytes(&regions.own, 0, &model);
    arena.finish()
}

/// The data and the flag behind it may each be native or emulated.
pub fn a_fence_orders_across_kinds_of_memory(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&vec![0; seat.longest()])?;
    let flags = share_each_kind(&arena)?;
    for ((round, data), flag) in rounds(seat).zip(flags.iter().cycle()) {
        let source = arena.holding(&data)?;
        start(&arena, || arena.put(source.slice(..), regions.at(0)))?;
        arena.fence(Some(seat.partner()))?;
        start(&arena, || arena.atomic(flag.at(0), AtomicOp::Swap, round))?;
        arena.wait_until(|| flag.own.word(0).load(Acquire) == round)?;
        check_bytes(&regions.own, 0, &data);
        arena.barrier()?;
    }
    arena.finish()
}
