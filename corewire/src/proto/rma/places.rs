//! [`Places`]: where in a region the bytes of a scattered put or get lie. Origin and target make them alike, and
//! check their hull, so the whole is known to be within the region before any byte moves.

use std::{ops::Range, ptr::NonNull};

use corewire_btl::{Result, error};

use super::wire::{Run, ScatteredPut};
use crate::{limits, memory::view::View};

/// Where the remote bytes of a put or a get lie. All counts are in bytes, and the local side says how many there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemoteLayout<'a> {
    /// In one run, from the target's address.
    Contiguous,
    /// In blocks, of which the first is at the target's address, and the last may be short.
    Strided {
        /// The size of each.
        block: usize,
        /// From the start of one to the start of the next.
        stride: isize,
    },
    /// In up to [`limits::REMOTE_RUNS`] ranges, one after another, each counted from the target's address.
    Vector(&'a [Range<usize>]),
}

#[derive(Debug)]
enum Pattern {
    Strided { first: u64, block: u64, stride: i64 },
    Vector(Vec<Run>),
}

#[derive(Debug)]
pub(super) struct Places {
    /// The offset of the lowest byte.
    pub offset: u64,
    /// From there to the end of the highest.
    pub extent: usize,
    len: usize,
    pattern: Pattern,
}

impl Places {
    /// The places of `len` bytes, counted from `address` in a region at `base`. There are none if they have no byte, or no region could hold them.
    pub fn of_layout(
        (address, base): (u64, u64),
        len: usize,
        layout: RemoteLayout<'_>,
    ) -> Result<Option<Self>> {
        let offset = address.wrapping_sub(base);
        let pattern = match layout {
            RemoteLayout::Contiguous => Pattern::Strided { first: offset, block: len as u64, stride: 0 },
            RemoteLayout::Strided { block: 0, .. } => {
                return Err(error!(Invalid, "the remote `block` is 0: a block needs at least one byte"));
            }
            RemoteLayout::Strided { block, stride } => {
                Pattern::Strided { first: offset, block: block as u64, stride: stride as i64 }
            }
            RemoteLayout::Vector(ranges) if ranges.len() > limits::REMOTE_RUNS => {
                let (count, limit) = (ranges.len(), limits::REMOTE_RUNS);
                return Err(error!(Limit, "the remote vector has {count} runs: the limit is {limit}"));
            }
            RemoteLayout::Vector(ranges) => {
                let run = |range: &Range<usize>| Run {
                    offset: address
                        .checked_add(range.start as u64)
                        .map_or(u64::MAX, |start| start.wrapping_sub(base)),
                    len: range.len() as u64,
                };
                let runs = Vec::from_iter(ranges.iter().map(run).filter(|run| run.len > 0));
                match sum(&runs) {
                    sum if sum == len as u64 => Pattern::Vector(runs),
                    sum => {
                        return Err(error!(
                            Invalid,
                            "the remote vector has {sum} bytes, and the local side {len}"
                        ));
                    }
                }
            }
        };
        Ok(Self::new(len as u64, pattern))
    }

    /// The same, as a peer has stated them.
    pub fn of_record(shape: &ScatteredPut, len: u64, runs: Vec<Run>) -> Result<Option<Self>> {
        let pattern = match *shape {
            ScatteredPut { block: 0, .. } if sum(&runs) == len => Pattern::Vector(runs),
            ScatteredPut { offset: first, block: block @ 1.., stride, .. } if runs.is_empty() => {
                Pattern::Strided { first, block, stride }
            }
            _ => return Err(error!(Protocol, "a scattered put or get does not fit its runs")),
        };
        Ok(Self::new(len, pattern))
    }

    fn new(len: u64, pattern: Pattern) -> Option<Self> {
        let len = isize::try_from(len).ok().filter(|&len| len > 0)? as i128;
        let join = |one: Range<i128>, other: Range<i128>| one.start.min(other.start)..one.end.max(other.end);
        let hull = match pattern {
            Pattern::Strided { first, block, stride } => {
                let (block, last) = (i128::from(block), i128::from((len as u64 - 1) / block));
                let bytes = |index: i128| {
                    let start = i128::from(first) + index * i128::from(stride);
                    start..start + block.min(len - index * block)
                };
                // A last block that is short may end before the one ahead of it does.
                [0, (last - 1).max(0), last].map(bytes).into_iter().reduce(join)
            }
            Pattern::Vector(ref runs) => {
                let bytes = |run: &Run| i128::from(run.offset)..i128::from(run.offset) + i128::from(run.len);
                runs.iter().map(bytes).reduce(join)
            }
        };
        let hull = hull.filter(|hull| hull.start >= 0 && hull.end <= isize::MAX as i128)?;
        Some(Self {
            offset: hull.start as u64,
            extent: (hull.end - hull.start) as usize,
            len: len as usize,
            pattern,
        })
    }

    /// Whether they are one run.
    pub fn are_contiguous(&self) -> bool {
        match self.pattern {
            Pattern::Strided { block, stride, .. } => self.len as u64 <= block || stride == block as i64,
            Pattern::Vector(ref runs) => runs.len() == 1,
        }
    }

    /// The mean length of their runs.
    pub fn mean_run(&self) -> usize {
        match self.pattern {
            _ if self.are_contiguous() => self.len,
            Pattern::Strided { block, .. } => block as usize,
            Pattern::Vector(ref runs) => self.len / runs.len(),
        }
    }

    /// The record that names them in `region`, behind their [`runs`](Self::runs).
    pub fn record(&self, region: u64) -> ScatteredPut {
        match self.pattern {
            Pattern::Strided { first, block, stride } => {
                ScatteredPut { region, offset: first, block, stride }
            }
            Pattern::Vector(_) => ScatteredPut { region, offset: 0, block: 0, stride: 0 },
        }
    }

    /// The runs, if they are a vector.
    pub fn runs(&self) -> &[Run] {
        match &self.pattern {
            Pattern::Strided { .. } => &[],
            Pattern::Vector(runs) => runs,
        }
    }

    /// Their view, in memory where the lowest of them is at `lowest`.
    pub fn view(&self, lowest: NonNull<u8>) -> View {
        let at = |offset: u64| lowest.as_ptr().wrapping_add((offset - self.offset) as usize);
        let view = match &self.pattern {
            &Pattern::Strided { first, block, stride } => {
                View::strided(at(first), self.len, block as usize, stride as isize)
            }
            Pattern::Vector(runs) => {
                let bytes = |run: &Run| {
                    Some(NonNull::slice_from_raw_parts(NonNull::new(at(run.offset))?, run.len as usize))
                };
                View::vector(runs.iter().filter_map(bytes))
            }
        };
        view.expect("they lie within their hull")
    }
}

fn sum(runs: &[Run]) -> u64 {
    runs.iter().fold(0, |sum, run| run.len.saturating_add(sum))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hull(offset: u64, len: usize, block: usize, stride: isize) -> Option<(u64, usize)> {
        let places = Places::of_layout((offset, 0), len, RemoteLayout::Strided { block, stride }).unwrap();
        places.map(|places| (places.offset, places.extent))
    }

    #[test]
    fn the_hull_is_that_of_the_bytes() {
        for (len, block, stride) in (1..20)
            .flat_map(|len| (1..7).flat_map(move |block| (-9..9).map(move |stride| (len, block, stride))))
        {
            let bytes = (0..len).map(|byte| 500 + (byte / block) as isize * stride + (byte % block) as isize);
            let (low, high) = (bytes.clone().min().unwrap(), bytes.max().unwrap());
            assert_eq!(hull(500, len, block, stride), Some((low as u64, (high + 1 - low) as usize)));
        }
    }

    #[test]
    fn places_that_wrap_or_lie_below_the_region_are_none() {
        for (offset, stride) in
            [(8, -9), (8, isize::MIN), (8, isize::MAX), (u64::MAX - 7, 8), (u64::MAX - 7, -8)]
        {
            assert_eq!(hull(offset, 16, 8, stride), None);
        }
    }

    #[test]
    fn a_run_that_wraps_round_the_address_space_is_in_no_region() {
        let runs = [usize::MAX - 7..usize::MAX - 3, 0..4];
        assert!(Places::of_layout((4096 + 16, 4096), 8, RemoteLayout::Vector(&runs)).unwrap().is_none());
    }
}
