//! Ranges of addresses.

use std::ptr::{self, NonNull};

/// The addresses from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub const EVERYTHING: Self = Self { start: 0, end: usize::MAX };

    /// `len` bytes from `start`, cut short at the end of the address space.
    pub fn at(start: usize, len: usize) -> Self {
        Self { start, end: start.saturating_add(len) }
    }

    pub fn len(self) -> usize {
        self.end - self.start
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The least span that contains both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// Widened to multiples of `unit`, a power of two.
    pub fn rounded(self, unit: usize) -> Self {
        let mask = unit - 1;
        Self {
            start: self.start & !mask,
            end: self.end.checked_add(mask).map_or(usize::MAX, |end| end & !mask),
        }
    }

    /// A pointer for a NIC's driver, unless it would be null.
    pub fn bytes(self) -> Option<NonNull<[u8]>> {
        NonNull::new(ptr::slice_from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.start), self.len()))
    }
}
