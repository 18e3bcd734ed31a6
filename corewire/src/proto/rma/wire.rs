//! The records of emulated operations.

use corewire_btl::{Atomic, AtomicOp, Scalar};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::endpoint::wire::records;

records! {
    family 0xf3;
    /// The payload goes into a region.
    Put = 0 {
        region: u64,
        offset: u64,
    }
    /// Asks for part of a region.
    Get = 1 {
        region: u64,
        offset: u64,
        len: u64,
        /// Not 0 if it is in a [lane](crate::proto::lane). The answer then has only the bytes that the origin has not
        /// read by itself, and there is none if it has read them all.
        is_shared: u64,
    }
    /// Asks for an atomic. It fits a mailbox, but for the payload: the value that a compare-and-swap expects.
    Modify = 2 {
        region: u64,
        /// From the top: the offset in 56 bits, whether to fetch in 1, the type in 3 and the operation in 4.
        request: u64,
        operand: u64,
    }
    /// Answers the oldest requests. The payload is what the last of them asked for.
    Answer = 3 {
        /// How many requests before that one have succeeded.
        passed: u32,
        /// 0, or why that one was refused.
        outcome: u32,
    }
    /// An atomic that is refused if the put just before it was.
    Signal = 4 {
        modify: Modify,
    }
    /// The payload is the next [`Run`]s of the vector that the next scattered put or get has.
    Runs = 5 {}
    /// The payload goes into blocks of a region, each `stride` after the start of the one before.
    ScatteredPut = 6 {
        region: u64,
        /// Where the first block starts.
        offset: u64,
        /// 0 if it goes into the [`Runs`] instead.
        block: u64,
        stride: i64,
    }
    /// Asks for the `len` bytes that such a put would write.
    ScatteredGet = 7 {
        shape: ScatteredPut,
        len: u64,
        /// Not 0 if the answer is to be a transfer, however short.
        wants_transfer: u64,
    }
}

/// Some bytes of a region.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Run {
    pub offset: u64,
    pub len: u64,
}

impl Modify {
    #[inline(always)]
    pub fn new(region: u64, offset: u64, atomic: &Atomic, fetch: bool) -> Self {
        let request = offset << 8 | u64::from(fetch) << 7 | (atomic.scalar as u64) << 4 | atomic.op as u64;
        Self { region, request, operand: atomic.operand }
    }

    /// The offset, the atomic, and whether to fetch.
    #[inline(always)]
    pub fn parts(&self, payload: &[u8]) -> Option<(u64, Atomic, bool)> {
        let (op, scalar) = (
            *AtomicOp::ALL.get(self.request as usize & 15)?,
            *Scalar::ALL.get(self.request as usize >> 4 & 7)?,
        );
        let expected = if op == AtomicOp::CompareSwap { u64::read_from_bytes(payload).ok()? } else { 0 };
        let atomic = Atomic { op, scalar, operand: self.operand, expected };
        atomic.exists().then_some((self.request >> 8, atomic, self.request & 1 << 7 != 0))
    }
}
