//! The arithmetic of reductions.
//!
//! Every built-in operation gives the same bits whichever operand comes first, and on any CPU: a result that is not a number
//! is the one quiet NaN, and the lesser zero is the negative one.

use std::{
    ffi::c_void,
    ptr::NonNull,
    sync::atomic::{Ordering::SeqCst, compiler_fence},
};

use corewire_btl::{Result, error};
use half::{bf16, f16, slice::HalfFloatSliceExt};
use multiversion::multiversion;

use super::plan::Scratch;
use crate::limits;

/// How a reduction combines two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Integers wrap.
    Sum,
    /// Integers wrap.
    Product,
    /// A NaN loses to a number.
    Min,
    /// A NaN loses to a number.
    Max,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// 1 if neither is 0, and otherwise 0.
    LogicalAnd,
    /// 0 if both are 0, and otherwise 1.
    LogicalOr,
    /// 1 if just one is 0, and otherwise 0.
    LogicalXor,
}

/// The types that have built-in operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are Rust's names")]
pub enum Number {
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
    U8,
    I8,
    U16,
    I16,
    F16,
    Bf16,
}

/// A user's own operation: sets each of `count` elements of `right` to the result for `left`'s and itself.
pub type Function =
    unsafe extern "C-unwind" fn(left: *const c_void, right: *mut c_void, count: usize, argument: *mut c_void);

/// Sets `len` bytes at `to` from those at `left` and `right`. They need not be aligned, and `to` may be either.
type Kernel = unsafe fn(to: *mut u8, left: *const u8, right: *const u8, len: usize);

#[derive(Clone, Copy, Debug)]
enum Code {
    BuiltIn(Kernel),
    Users(Function, *mut c_void),
}

/// An operation on elements of one type.
#[derive(Clone, Copy, Debug)]
pub struct Reducer {
    code: Code,
    /// The bytes in an element.
    pub(super) element: usize,
    /// Tells it from other reducers, alike in every process.
    pub(super) name: u32,
}

/// The kernel for a `$type`, in which `$result` is that of two elements.
macro_rules! kernel {
    ($type:ty, |$left:ident, $right:ident| $result:expr) => {{
        const WIDTH: usize = 128 / size_of::<$type>();
        let kernel: Kernel = |to, left, right, len| {
            // SAFETY: the caller of a kernel answers for the memory.
            unsafe { each::<$type, WIDTH>(to, left, right, len, |$left: $type, $right: $type| $result) }
        };
        (size_of::<$type>(), Some(kernel))
    }};
}

/// The size of an integer, and the kernel of an `$operation`. Only the comparisons look at the sign.
macro_rules! integer {
    ($operation:expr, $unsigned:ty, $signed:ty, $is_signed:expr) => {
        match $operation {
            ReduceOp::Sum => kernel!($unsigned, |left, right| left.wrapping_add(right)),
            ReduceOp::Product => kernel!($unsigned, |left, right| left.wrapping_mul(right)),
            ReduceOp::Min if $is_signed => kernel!($signed, |left, right| left.min(right)),
            ReduceOp::Max if $is_signed => kernel!($signed, |left, right| left.max(right)),
            ReduceOp::Min => kernel!($unsigned, |left, right| left.min(right)),
            ReduceOp::Max => kernel!($unsigned, |left, right| left.max(right)),
            ReduceOp::And => kernel!($unsigned, |left, right| left & right),
            ReduceOp::Or => kernel!($unsigned, |left, right| left | right),
            ReduceOp::Xor => kernel!($unsigned, |left, right| left ^ right),
            ReduceOp::LogicalAnd => kernel!($unsigned, |left, right| ((left != 0) & (right != 0)).into()),
            ReduceOp::LogicalOr => kernel!($unsigned, |left, right| (left | right != 0).into()),
            ReduceOp::LogicalXor => kernel!($unsigned, |left, right| ((left != 0) ^ (right != 0)).into()),
        }
    };
}

macro_rules! float {
    ($operation:expr, $type:ty) => {
        match $operation {
            ReduceOp::Sum => kernel!($type, |left, right| (left + right).canonical()),
            ReduceOp::Product => kernel!($type, |left, right| (left * right).canonical()),
            ReduceOp::Min => kernel!($type, |left, right| left.lesser(right)),
            ReduceOp::Max => kernel!($type, |left, right| left.greater(right)),
            _ => (size_of::<$type>(), None),
        }
    };
}

/// These are widened to `f32`, and each result is rounded back.
macro_rules! narrow_float {
    ($operation:expr, $type:ty) => {
        narrow_float!($operation, $type, Sum => |left, right| (left + right).canonical(), Min => f32::lesser, Max => f32::greater)
    };
    ($operation:expr, $type:ty, $($name:ident => $combine:expr),*) => {
        match $operation {
            // SAFETY: the caller of a kernel answers for the memory.
            $(ReduceOp::$name => (2, Some::<Kernel>(|to, left, right, len| unsafe { widened::<$type>(to, left, right, len, $combine) })),)*
            _ => (2, None),
        }
    };
}

impl Reducer {
    /// A built-in one.
    #[inline(always)]
    pub fn new(number: Number, operation: ReduceOp) -> Result<Self> {
        let (element, kernel) = match number {
            Number::U8 | Number::I8 => integer!(operation, u8, i8, number == Number::I8),
            Number::U16 | Number::I16 => integer!(operation, u16, i16, number == Number::I16),
            Number::U32 | Number::I32 => integer!(operation, u32, i32, number == Number::I32),
            Number::U64 | Number::I64 => integer!(operation, u64, i64, number == Number::I64),
            Number::F32 => float!(operation, f32),
            Number::F64 => float!(operation, f64),
            Number::F16 => narrow_float!(operation, f16),
            Number::Bf16 => narrow_float!(operation, bf16),
        };
        let kernel = kernel.ok_or_else(|| {
            error!(Invalid, "`operation` is {operation:?}, which the `type` {number:?} lacks")
        })?;
        Ok(Self {
            code: Code::BuiltIn(kernel),
            element,
            name: 1 << 8 | (number as u32) << 4 | operation as u32,
        })
    }

    /// The user's own, for elements of so many bytes.
    pub fn users(function: Function, argument: *mut c_void, element: usize) -> Result<Self> {
        match element {
            1..=limits::ELEMENT => {
                Ok(Self { code: Code::Users(function, argument), element, name: (element as u32) << 9 })
            }
            _ => {
                Err(error!(Invalid, "`element_size` is {element}: it must be from 1 to {}", limits::ELEMENT))
            }
        }
    }

    /// Those of the user's function and of its argument, or else 0. Inlined, its test would also be made on a reducer that is
    /// absent, which valgrind reports.
    #[inline(never)]
    pub(super) fn users_addresses(&self) -> [usize; 2] {
        match self.code {
            Code::BuiltIn(_) => [0; 2],
            Code::Users(function, argument) => [function as usize, argument.addr()],
        }
    }

    /// Whether it runs the user's code, which the helper thread must not.
    #[inline(always)]
    pub(super) fn needs_owner(&self) -> bool {
        matches!(self.code, Code::Users(..))
    }

    /// Sets the bytes at `to` from this member's `own` and from `theirs`, which come in that order if `is_own_first`.
    ///
    /// # Safety
    ///
    /// Both have as many bytes as `theirs`, which has whole elements and at most [`limits::SMALL`] bytes. They are the same,
    /// or do not overlap. If it [needs the owner](Self::needs_owner), this is that, and the `spare` has twice that limit.
    #[inline(always)]
    pub(super) unsafe fn combine(
        &self,
        to: *mut u8,
        (own, is_own_first): (*const u8, bool),
        theirs: NonNull<[u8]>,
        spare: &mut Scratch,
    ) {
        let (len, theirs) = (theirs.len(), theirs.as_ptr().cast::<u8>().cast_const());
        // SAFETY: the caller's promise.
        unsafe {
            match self.code {
                Code::BuiltIn(kernel) => kernel(to, own, theirs, len),
                // The user's function gets aligned memory that no peer can write.
                Code::Users(function, argument) if len > 0 => {
                    let (left, right) = (spare.start(), spare.start().add(limits::SMALL));
                    left.copy_from_nonoverlapping(if is_own_first { own } else { theirs }, len);
                    right.copy_from_nonoverlapping(if is_own_first { theirs } else { own }, len);
                    function(left.cast(), right.cast(), len / self.element, argument);
                    to.copy_from_nonoverlapping(right, len);
                }
                Code::Users(..) => {}
            }
        }
    }
}

trait Float: Copy {
    fn canonical(self) -> Self;
    fn lesser(self, other: Self) -> Self;
    fn greater(self, other: Self) -> Self;
}

macro_rules! impl_float {
    ($($type:ty),*) => {$(
        impl Float for $type {
            #[inline(always)]
            fn canonical(self) -> Self {
                if self.is_nan() { Self::NAN } else { self }
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let least = if (self < other) | other.is_nan() { self } else { other };
                if self == other { Self::from_bits(self.to_bits() | other.to_bits()) } else { least.canonical() }
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                let most = if (self > other) | other.is_nan() { self } else { other };
                if self == other { Self::from_bits(self.to_bits() & other.to_bits()) } else { most.canonical() }
            }
        }
    )*};
}
impl_float!(f32, f64);

/// A [`Kernel`]. Each block is read whole before it is written, so it is vectorised although the three may be the same.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
unsafe fn each<T: Copy, const WIDTH: usize>(
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    len: usize,
    combine: impl Fn(T, T) -> T,
) {
    let (to, left, right, count) =
        (to.cast::<T>(), left.cast::<T>(), right.cast::<T>(), len / size_of::<T>());
    // SAFETY: the caller's promise.
    unsafe {
        for at in (0..count / WIDTH).map(|block| block * WIDTH) {
            let mut block = left.add(at).cast::<[T; WIDTH]>().read_unaligned();
            let other = right.add(at).cast::<[T; WIDTH]>().read_unaligned();
            for lane in 0..WIDTH {
                block[lane] = combine(block[lane], other[lane]);
            }
            to.add(at).cast::<[T; WIDTH]>().write_unaligned(block);
            // Otherwise the compiler vectorises across blocks, with gathers.
            compiler_fence(SeqCst);
        }
        for at in count / WIDTH * WIDTH..count {
            to.add(at)
                .write_unaligned(combine(left.add(at).read_unaligned(), right.add(at).read_unaligned()));
        }
    }
}

/// A [`Kernel`] for floats of 16 bits.
unsafe fn widened<T: Copy + Default>(
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    len: usize,
    combine: impl Fn(f32, f32) -> f32,
) where
    [T]: HalfFloatSliceExt,
{
    const BLOCK: usize = 256;
    let (mut narrow, mut wide) = ([T::default(); BLOCK], [[0.0; BLOCK]; 2]);
    for at in (0..len).step_by(size_of_val(&narrow)) {
        let narrow = &mut narrow[..BLOCK.min((len - at) / size_of::<T>())];
        let (count, bytes) = (narrow.len(), size_of_val(narrow));
        for (from, wide) in [left, right].into_iter().zip(&mut wide) {
            // SAFETY: the caller's promise.
            unsafe { narrow.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from.add(at), bytes) };
            narrow.convert_to_f32_slice(&mut wide[..count]);
        }
        let [results, others] = &mut wide;
        results[..count]
            .iter_mut()
            .zip(others)
            .for_each(|(result, other)| *result = combine(*result, *other));
        narrow.convert_from_f32_slice(&results[..count]);
        // SAFETY: as above.
        unsafe { to.add(at).copy_from_nonoverlapping(narrow.as_ptr().cast(), bytes) };
    }
}
