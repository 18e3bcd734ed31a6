//! Which atomics a provider has, and what it calls them.

use corewire_btl::{Atomic, AtomicOp, Scalar};
use corewire_fabric::{Endpoint, sys::*};

/// A set of operations on types, a bit for each pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Atomics(pub u64);

impl Atomics {
    /// Asks about each one: a provider may have the capability and none of them.
    pub fn of(endpoint: &Endpoint) -> Self {
        let has = |op, scalar| {
            translate(op, scalar).is_some_and(|(op, datatype)| endpoint.has_atomic(op, datatype))
        };
        let mut bits = 0;
        for &scalar in Scalar::ALL {
            // What a width lacks is built on its compare-and-swap, so without that it has nothing.
            if has(AtomicOp::CompareSwap, if scalar.width() == 4 { Scalar::U32 } else { Scalar::U64 }) {
                bits |= AtomicOp::ALL
                    .iter()
                    .filter(|&&op| has(op, scalar))
                    .map(|&op| bit(op, scalar))
                    .sum::<u64>();
            }
        }
        Self(bits)
    }

    pub fn has(self, atomic: &Atomic) -> bool {
        self.0 & bit(atomic.op, atomic.scalar) != 0
    }
}

fn bit(op: AtomicOp, scalar: Scalar) -> u64 {
    1 << (8 * scalar as u32 + op as u32)
}

/// libfabric's names, where its operation means the same.
pub fn translate(op: AtomicOp, scalar: Scalar) -> Option<(fi_op, fi_datatype)> {
    let (unsigned, exact) = match scalar {
        Scalar::U32 => (FI_UINT32, FI_UINT32),
        Scalar::I32 => (FI_UINT32, FI_INT32),
        Scalar::U64 => (FI_UINT64, FI_UINT64),
        Scalar::I64 => (FI_UINT64, FI_INT64),
        // A swap only moves bits.
        Scalar::F32 if op == AtomicOp::Swap => (FI_UINT32, FI_UINT32),
        Scalar::F64 if op == AtomicOp::Swap => (FI_UINT64, FI_UINT64),
        // In its minimum and maximum a NaN in the word wins, and in ours it loses.
        Scalar::F32 => return (op == AtomicOp::Add).then_some((FI_SUM, FI_FLOAT)),
        Scalar::F64 => return (op == AtomicOp::Add).then_some((FI_SUM, FI_DOUBLE)),
        _ => return None,
    };
    // Only a comparison needs the sign. More NICs have the unsigned types, and in C only they wrap.
    Some(match op {
        AtomicOp::Add => (FI_SUM, unsigned),
        AtomicOp::And => (FI_BAND, unsigned),
        AtomicOp::Or => (FI_BOR, unsigned),
        AtomicOp::Xor => (FI_BXOR, unsigned),
        AtomicOp::Swap => (FI_ATOMIC_WRITE, unsigned),
        AtomicOp::CompareSwap => (FI_CSWAP, unsigned),
        AtomicOp::Min => (FI_MIN, exact),
        AtomicOp::Max => (FI_MAX, exact),
        _ => return None,
    })
}

/// A cell whose first `width` bytes are `value`.
pub fn to_cell(value: u64, width: usize) -> u64 {
    if cfg!(target_endian = "big") { value << (64 - 8 * width) } else { value }
}

/// The value in the first `width` bytes of `cell`, whose other bytes are 0.
pub fn from_cell(cell: u64, width: usize) -> u64 {
    if cfg!(target_endian = "big") { cell >> (64 - 8 * width) } else { cell }
}
