//! Numbers that wrap.

use std::ops::{Add, AddAssign};

/// A packet's place in a count that wraps. Only numbers within 2³¹ of each other compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seq(pub u32);

impl Seq {
    /// Every count starts just short of the wrap, so that wrapping is never the rare case.
    pub const FIRST: Self = Self(u32::MAX - 40);

    /// How far this is past `earlier`, unless it comes before.
    #[inline(always)]
    pub fn since(self, earlier: Self) -> Option<usize> {
        usize::try_from(self.0.wrapping_sub(earlier.0).cast_signed()).ok()
    }
}

impl Add<usize> for Seq {
    type Output = Self;

    #[inline(always)]
    fn add(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count as u32))
    }
}

impl AddAssign<usize> for Seq {
    #[inline(always)]
    fn add_assign(&mut self, count: usize) {
        *self = *self + count;
    }
}
