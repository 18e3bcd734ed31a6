//! An atomic that a NIC lacks is built on its compare-and-swap, which is repeated until it finds the value that it
//! was worked out from.
//!
//! Those for one word take turns, and each starts from what the last one left. If they were all posted at once, one
//! would win each round, and n of them would take n²/2 requests.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    ptr::NonNull,
};

use corewire_btl::{Atomic, AtomicOp, Registration, Request, Scalar};

use super::requests::RequestKey;

/// For each of a peer's words that has such an atomic in flight, those that wait behind it.
#[derive(Default)]
pub struct Turns(HashMap<Word, VecDeque<RequestKey>>);

/// The width is part of it, since a value is no guess at a word of another width.
#[derive(PartialEq, Eq, Hash)]
struct Word(Registration, u64, usize);

impl Word {
    fn of(request: &Request) -> Self {
        Self(request.registration, request.offset, request.access.size())
    }
}

impl Turns {
    /// Returns whether `request`, which is called `key`, may go at once.
    pub fn join(&mut self, request: &Request, key: RequestKey) -> bool {
        let line = self.0.entry(Word::of(request));
        let first = matches!(line, Entry::Vacant(_));
        line.and_modify(|line| line.push_back(key)).or_default();
        first
    }

    /// Ends the turn of `request`, and returns the request that has the next.
    pub fn pass_on(&mut self, request: &Request) -> Option<RequestKey> {
        let word = Word::of(request);
        let next = self.0.get_mut(&word)?.pop_front();
        if next.is_none() {
            self.0.remove(&word);
        }
        next
    }
}

/// The compare-and-swap that does what `atomic` would do to a word that holds `old`.
pub fn as_compare_swap(atomic: &Atomic, old: u64) -> Atomic {
    let (mut narrow, mut wide) = (old as u32, old);
    // SAFETY: each word is a local of the atomic's width.
    let (scalar, operand) = unsafe {
        if atomic.scalar.width() == 4 {
            atomic.apply(NonNull::from(&mut narrow).cast());
            (Scalar::U32, narrow.into())
        } else {
            atomic.apply(NonNull::from(&mut wide).cast());
            (Scalar::U64, wide)
        }
    };
    Atomic { op: AtomicOp::CompareSwap, scalar, operand, expected: old }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compare_and_swap_leaves_what_the_atomic_would() {
        for (&op, &scalar) in AtomicOp::ALL.iter().flat_map(|op| Scalar::ALL.iter().map(move |s| (op, s))) {
            let atomic = Atomic { op, scalar, operand: 0xc040_0001, expected: 0x4100_0007 };
            let (mut direct, mut built) = (0x4100_0007u64, 0x4100_0007u64);
            // SAFETY: both words are locals, and wide enough.
            unsafe {
                atomic.apply(NonNull::from(&mut direct).cast());
                as_compare_swap(&atomic, built).apply(NonNull::from(&mut built).cast());
            }
            assert_eq!(built, direct, "{atomic:?}");
        }
    }
}
