//! Keys that were altered on their way, with their checksums put right.

use corewire::{AtomicOp, ErrorKind, Key, RegionFlags, RemoteLayout, Result, Target};

use super::{Arena, Regions, check_bytes, layouts};
use crate::{Outcome, Seat};

/// Less than a cache line, so that the bytes after a region lie in its page.
const LEN: usize = 56;

// The words of a key that the cases aim at.
const FLAGS: usize = 1;
const BASE: usize = 4;
const LENGTH: usize = 5;
const REGISTRATIONS: std::ops::Range<usize> = 7..15;

type Words = [u64; Key::SIZE / 8];

fn altered(key: &Key, change: impl FnOnce(&mut Words)) -> Result<Key> {
    let mut words: Words =
        std::array::from_fn(|index| u64::from_le_bytes(key.as_bytes().as_chunks().0[index]));
    assert_eq!((words[BASE], words[LENGTH]), (key.base(), key.region_size()), "keys have a new layout");
    change(&mut words);
    let [fields @ .., checksum] = &mut words;
    *checksum = fields.iter().fold(0, |sum, word| word.wrapping_add(sum));
    Key::from_bytes(words.map(u64::to_le_bytes).as_flattened())
}

/// It claims every right, and all of memory.
fn widened(key: &Key) -> Result<Key> {
    altered(key, |words| {
        words[FLAGS] |= u64::from(RegionFlags::ALL_RIGHTS.bits());
        words[LENGTH] = u64::MAX;
    })
}

/// Runs the operation that needs `right` on the word at `target`, to its end there.
fn attempt(arena: &Arena, right: RegionFlags, target: Target<'_>) -> Result<()> {
    if right == RegionFlags::READ {
        arena.get_and_wait(&mut [0; 8], target)
    } else if right == RegionFlags::WRITE {
        arena.put_and_wait(&[1; 8], target).and_then(|()| arena.flush(None))
    } else {
        arena.fetch_and_wait(target, AtomicOp::Add, 1u64).map(drop)
    }
}

/// A NIC may end the connection over an access that it refuses, so each has a job of its own.
pub fn the_bounds_and_the_rights_are_the_owner_s(seat: &Seat<'_>) -> Outcome {
    use RegionFlags as Rights;
    let attempts = [
        (Rights::ALL_RIGHTS, Rights::WRITE, LEN),
        (Rights::ALL_RIGHTS, Rights::WRITE, LEN - 7),
        (Rights::ALL_RIGHTS, Rights::READ, LEN),
        (Rights::ALL_RIGHTS, Rights::ATOMIC, LEN),
        (Rights::ALL_RIGHTS, Rights::WRITE, 1 << 40),
        (Rights::READ, Rights::WRITE, 0),
        (Rights::READ, Rights::ATOMIC, 0),
        (Rights::WRITE, Rights::READ, 0),
    ];
    for (round, (granted, needed, offset)) in attempts.into_iter().enumerate() {
        let what = format!("{needed:?} at {offset}, with {granted:?}");
        refuse(seat, round, granted, |arena, key| {
            assert!(attempt(arena, needed, widened(key)?.at(seat.partner(), offset)).is_err(), "{what}");
            Ok(())
        })?;
    }
    // The offset goes so far round that the end of the access wraps, and so seems to lie below the region's.
    refuse(seat, attempts.len(), Rights::ALL_RIGHTS, |arena, key| {
        let (key, offset) = (widened(key)?, (key.base() as usize + 4).wrapping_neg());
        assert!(attempt(arena, Rights::WRITE, key.at(seat.partner(), offset)).is_err());
        Ok(())
    })
}

pub fn the_owner_checks_the_whole_of_a_layout(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    for len in [64, 40_000] {
        let open = arena.share(&vec![0; 2 * len])?;
        let closed =
            Regions::share(&arena, seat.subject.memory.region(&arena, 2 * len, RegionFlags::empty())?)?;
        let refuse = |regions: &Regions, offset, layout: RemoteLayout<'_>| {
            let key = widened(regions.at(0).key).expect("its checksum is right");
            let target = key.at(seat.partner(), offset);
            let results = [
                layouts::put(&arena, vec![1; len], target, layout),
                layouts::get(&arena, len, target, layout).map(drop),
            ];
            assert_eq!(
                results.map(|result| result.map_err(|error| error.kind())),
                [Err(ErrorKind::Access); 2],
                "{layout:?}"
            );
        };
        layouts::try_overhangs(len, |offset, layout| refuse(&open, offset, layout));
        refuse(&closed, 0, RemoteLayout::Strided { block: 8, stride: 16 });
        arena.sync()?;
        [open.own, closed.own].iter().for_each(|region| check_bytes(region, 0, &vec![0; 2 * len]));
    }
    arena.finish()
}

/// Rank 0 runs `trial` on the key of its partner's region, which must stay as it is.
fn refuse(
    seat: &Seat<'_>,
    round: usize,
    mut rights: RegionFlags,
    trial: impl FnOnce(&Arena, &Key) -> Outcome,
) -> Outcome {
    // A side whose connection has ended may take as long to find that out as it does for a death.
    let context = seat.options()?.set("CLOSE_TIMEOUT", "200 ms")?.join()?;
    let (arena, note): (Arena, _) = (Arena { context, seat }, format!("tried-{round}"));
    arena.on_peer(|_, _, _| {})?;
    rights.set(RegionFlags::NIC_ATOMICS, seat.subject.atomic_nic().is_some());
    let regions = Regions::share(&arena, seat.subject.memory.region(&arena, LEN, rights)?)?;
    if seat.index == 0 {
        trial(&arena, regions.at(0).key)?;
        seat.publish(&note, [])?;
    }
    arena.serve_until(&note)?;
    check_bytes(&regions.own, 0, &[0; LEN]);
    Ok(())
}

/// Whatever an altered key leads to, it is not the regions on either side, which grant nothing.
pub fn no_word_of_a_key_leads_to_other_memory(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let closed = || seat.subject.memory.region(&arena, LEN, RegionFlags::empty());
    let (before, open, after) = (closed()?, arena.share(&[0; LEN])?, closed()?);
    let key = widened(open.at(0).key)?;
    let distances = [1, 2, 4, 7, 8, 16, 32, 64, 4096, 1 << 32].map(|by: u64| [by, by.wrapping_neg()]);
    for word in [BASE - 1, BASE].into_iter().chain(REGISTRATIONS) {
        let moved = |&by: &u64| altered(&key, |words| words[word] = words[word].wrapping_add(by));
        for key in distances.as_flattened().iter().map(moved).chain([altered(&key, |words| words[word] = 0)])
        {
            let key = key?;
            for right in RegionFlags::ALL_RIGHTS {
                let _ = attempt(&arena, right, key.at(seat.partner(), 0));
                assert!(
                    attempt(&arena, right, key.at(seat.partner(), LEN)).is_err(),
                    "word {word}, {right:?}"
                );
            }
        }
    }
    let skewed = altered(&key, |words| words[BASE] -= 4)?;
    assert!(attempt(&arena, RegionFlags::ATOMIC, skewed.at(seat.partner(), 4)).is_err(), "it is misaligned");
    arena.sync()?;
    [before, after].iter().for_each(|region| check_bytes(region, 0, &[0; LEN]));
    arena.finish()
}
