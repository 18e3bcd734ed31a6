//! Put and get: their path, and their data.

use std::ops::Range;

use corewire::{AtomicOp, ErrorKind, Result, Scalar, limits};

use super::{Arena, Native, check_bytes, start};
use crate::{Outcome, Seat, letters::noise};

impl Seat<'_> {
    /// One size for each way that data can go.
    pub(super) fn sizes(&self) -> [usize; 5] {
        [8, 3000, limits::SMALL, limits::SMALL + 1, self.longest()]
    }

    pub(super) fn longest(&self) -> usize {
        self.subject.longest_transfer
    }
}

/// Every short length, and each threshold with its neighbours. Gaps of uneven length lie between them.
fn pieces(longest: usize) -> (Vec<Range<usize>>, usize) {
    let thresholds = [256, 512, 984, 1024, 4096, 16 << 10, limits::SMALL, 64 << 10, 256 << 10, 1 << 20];
    let mut end = 0;
    let place = |len: usize| {
        let start = end + 1 + len % 5;
        end = start + len;
        start..end
    };
    let pieces = (0..=130)
        .chain(thresholds.into_iter().filter(|&len| len < longest).flat_map(|len| len - 1..=len + 1))
        .map(place)
        .collect();
    (pieces, end + 8)
}

/// `bytes`, with zeroes outside `pieces`.
fn only(pieces: &[Range<usize>], bytes: &[u8]) -> Vec<u8> {
    let mut kept = vec![0; bytes.len()];
    pieces.iter().for_each(|piece| kept[piece.clone()].copy_from_slice(&bytes[piece.clone()]));
    kept
}

pub fn each_operation_takes_the_intended_path(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&vec![0; seat.longest()])?;
    let (target, native) = (regions.at(0), seat.subject.native);
    let (transfers, atomics) = (native != Native::Nothing, native == Native::Everything);
    assert_eq!(arena.is_native(target.peer, target.key, None)?, transfers);
    assert_eq!(arena.is_native(target.peer, target.key, Some((AtomicOp::Add, Scalar::U64)))?, atomics);

    let traffic =
        || Ok::<_, corewire::Error>((seat.counter(&arena, "accessed")?, seat.counter(&arena, "sent")?));
    let check = |native: bool, operation: &dyn Fn() -> Result<()>| -> Outcome {
        let (accessed, sent) = traffic()?;
        operation()?;
        // A context reaches its own regions without any transport.
        assert_eq!(traffic()?.0 - accessed, u64::from(native && !seat.subject.alone));
        assert_eq!(traffic()?.1 == sent, native, "only an emulated operation sends messages");
        Ok(())
    };
    if seat.index == 0 {
        for size in seat.sizes() {
            check(transfers, &|| arena.put_and_wait(&vec![1; size], target).and(arena.flush(None)))?;
            check(transfers, &|| arena.get_and_wait(&mut vec![0; size], target))?;
        }
        check(atomics, &|| arena.fetch_and_wait(target, AtomicOp::Add, 1u64).map(drop))?;
    }
    arena.finish()
}

pub fn each_threshold_is_put_intact_at_any_alignment(seat: &Seat<'_>) -> Outcome {
    const SKEW: usize = 3;
    let (arena, (pieces, len)): (Arena, _) = (Arena::join(seat)?, pieces(seat.longest()));
    let (regions, source) =
        (arena.share(&vec![0; len + SKEW])?, arena.holding(&noise(seat.index.into(), len))?);
    for piece in &pieces {
        start(&arena, || arena.put(source.slice(piece.clone()), regions.at(piece.start + SKEW)))?;
    }
    arena.sync()?;
    check_bytes(&regions.own, SKEW, &only(&pieces, &noise(seat.partner().0.into(), len)));
    arena.finish()
}

pub fn each_threshold_is_got_intact_at_any_alignment(seat: &Seat<'_>) -> Outcome {
    const SKEW: usize = 5;
    let (arena, (pieces, len)): (Arena, _) = (Arena::join(seat)?, pieces(seat.longest()));
    let (regions, home) =
        (arena.share(&noise(seat.index.into(), len))?, arena.holding(&vec![0; len + SKEW])?);
    for piece in &pieces {
        start(&arena, || {
            arena.get(home.slice(piece.start + SKEW..piece.end + SKEW), regions.at(piece.start))
        })?;
    }
    arena.flush(Some(seat.partner()))?;
    check_bytes(&home, SKEW, &only(&pieces, &noise(seat.partner().0.into(), len)));
    arena.finish()
}

pub fn an_empty_region_takes_only_empty_transfers(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&[])?;
    arena.put_and_wait(&[], regions.at(0))?;
    arena.get_and_wait(&mut [], regions.at(0))?;
    assert_eq!(arena.put_and_wait(&[1], regions.at(0)).unwrap_err().kind(), ErrorKind::Access);
    assert_eq!(arena.get_and_wait(&mut [], regions.at(1)).unwrap_err().kind(), ErrorKind::Access);
    arena.sync()?;
    assert_eq!(arena.counts(Some(&regions.own))?.received, 1);
    arena.deregister_and_wait(&regions.own)?;
    arena.finish()
}
