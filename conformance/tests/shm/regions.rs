//! Regions at an owner that sleeps, and in great numbers.

use std::sync::atomic::Ordering::Acquire;

use corewire::{AtomicOp, Counts, Key};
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
