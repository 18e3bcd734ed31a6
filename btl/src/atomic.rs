//! Atomic operations, and how the CPU runs them. Every path ends in [`Atomic::apply`], so they agree.

use std::{
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use crate::{Result, error, racy};

/// What an atomic does to a word. Floats have only [`Add`](Self::Add), [`Swap`](Self::Swap), [`Min`](Self::Min) and [`Max`](Self::Max).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AtomicOp {
    /// Adds the operand. Integers wrap.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Stores the operand.
    Swap,
    /// Keeps the lesser. A NaN loses to a number.
    Min,
    /// Keeps the greater. A NaN loses to a number.
    Max,
    /// Stores the operand if the word holds the expected value.
    CompareSwap,
}

/// The type of the word that an atomic works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scalar {
    /// [`u32`].
    U32,
    /// [`i32`].
    I32,
    /// [`u64`].
    U64,
    /// [`i64`].
    I64,
    /// [`f32`].
    F32,
    /// [`f64`].
    F64,
}

impl AtomicOp {
    /// Every operation, in the order of their numbers.
    #[doc(hidden)]
    pub const ALL: &[Self] =
        &[Self::Add, Self::And, Self::Or, Self::Xor, Self::Swap, Self::Min, Self::Max, Self::CompareSwap];
}

impl Scalar {
    /// Every type, in the order of their numbers.
    #[doc(hidden)]
    pub const ALL: &[Self] = &[Self::U32, Self::I32, Self::U64, Self::I64, Self::F32, Self::F64];

    /// Its size, which is also the alignment that it needs.
    #[inline(always)]
    pub const fn width(self) -> usize {
        if matches!(self, Self::U32 | Self::I32 | Self::F32) { 4 } else { 8 }
    }
}

/// An atomic operation. Values are bit patterns, and those of 32 bits lie in the low half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// What it does.
    pub op: AtomicOp,
    /// The type of the word.
    pub scalar: Scalar,
    /// The value that it adds, stores and so on.
    pub operand: u64,
    /// What a [`AtomicOp::CompareSwap`] expects.
    pub expected: u64,
}

impl Atomic {
    /// Whether the type has this operation.
    #[inline(always)]
    #[doc(hidden)]
    pub fn exists(&self) -> bool {
        !matches!(self.scalar, Scalar::F32 | Scalar::F64)
            || matches!(self.op, AtomicOp::Add | AtomicOp::Swap | AtomicOp::Min | AtomicOp::Max)
    }

    /// Fails unless it [exists](Self::exists).
    #[inline(always)]
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        let Self { op, scalar, .. } = *self;
        self.exists().then_some(()).ok_or_else(|| {
            error!(Invalid, "{scalar:?} has no atomic {op:?}: floats have Add, Swap, Min and Max")
        })
    }

    /// Runs the operation on `word`, sequentially consistent, and returns what the word held before.
    ///
    /// # Safety
    ///
    /// `word` is valid and aligned for the type, and whatever else uses it meanwhile is atomic.
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn apply(&self, word: NonNull<u8>) -> u64 {
        if self.scalar.width() == 4 {
            // SAFETY: the caller's promise.
            return u64::from(unsafe {
                match self.op {
                    AtomicOp::Add if self.scalar != Scalar::F32 => {
                        racy::add_u32(word.cast(), self.operand as u32)
                    }
                    _ => racy::update_u32(word.cast(), |old| self.combine(old.into()) as u32),
                }
            });
        }
        // SAFETY: the caller's promise.
        let (word, operand) = (unsafe { AtomicU64::from_ptr(word.as_ptr().cast()) }, self.operand);
        match self.op {
            AtomicOp::Add if self.scalar != Scalar::F64 => word.fetch_add(operand, SeqCst),
            AtomicOp::And => word.fetch_and(operand, SeqCst),
            AtomicOp::Or => word.fetch_or(operand, SeqCst),
            AtomicOp::Xor => word.fetch_xor(operand, SeqCst),
            AtomicOp::Swap => word.swap(operand, SeqCst),
            AtomicOp::CompareSwap => {
                word.compare_exchange(self.expected, operand, SeqCst, SeqCst).unwrap_or_else(|old| old)
            }
            _ => word.update(SeqCst, SeqCst, |old| self.arithmetic(old)),
        }
    }

    /// The new value of a 32-bit word, in the low half.
    #[inline(always)]
    fn combine(&self, old: u64) -> u64 {
        match self.op {
            AtomicOp::And => old & self.operand,
            AtomicOp::Or => old | self.operand,
            AtomicOp::Xor => old ^ self.operand,
            AtomicOp::CompareSwap if old as u32 != self.expected as u32 => old,
            AtomicOp::Swap | AtomicOp::CompareSwap => self.operand,
            AtomicOp::Add | AtomicOp::Min | AtomicOp::Max => self.arithmetic(old),
        }
    }

    /// The new value after an addition, a minimum or a maximum.
    fn arithmetic(&self, old: u64) -> u64 {
        macro_rules! pick {
            ($from_bits:expr, $add:expr) => {{
                let (a, b) = ($from_bits(old), $from_bits(self.operand));
                match self.op {
                    AtomicOp::Min => a.min(b),
                    AtomicOp::Max => a.max(b),
                    _ => $add(a, b),
                }
            }};
        }
        match self.scalar {
            Scalar::U32 => pick!(|bits| bits as u32, u32::wrapping_add).into(),
            Scalar::I32 => pick!(|bits| bits as i32, i32::wrapping_add) as u64,
            Scalar::U64 => pick!(|bits: u64| bits, u64::wrapping_add),
            Scalar::I64 => pick!(|bits| bits as i64, i64::wrapping_add) as u64,
            Scalar::F32 => {
                apart(|| pick!(|bits| f32::from_bits(bits as u32), std::ops::Add::add).to_bits().into())
            }
            Scalar::F64 => apart(|| pick!(f64::from_bits, std::ops::Add::add).to_bits()),
        }
    }
}

/// Keeps floating-point work out of line. The compiler holds it to be free of effects, and could otherwise do it ahead
/// of the branch, on an integer's bits, which may trap.
#[inline(never)]
fn apart(work: impl FnOnce() -> u64) -> u64 {
    work()
}
