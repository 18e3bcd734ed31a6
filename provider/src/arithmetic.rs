//! The arithmetic of atomics. A target's domain runs one at a time, which is all the atomicity that libfabric promises.

use std::ptr::NonNull;

use corewire_libfabric_sys::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::errno::{Errno, Result};

/// The three families of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    Fetch,
    Compare,
}

type Apply = unsafe fn(fi_op, NonNull<[u8]>, &[u8], &[u8]);

/// An operation on a type, which exists.
#[derive(Clone, Copy)]
pub struct Atomic {
    op: fi_op,
    /// Of an element.
    pub size: usize,
    apply: Apply,
}

impl Atomic {
    /// Fails for `long double`, which Rust lacks, and for what has no meaning, such as the least of complex numbers.
    pub fn new(form: Form, datatype: fi_datatype, op: fi_op) -> Result<Self> {
        let forms: &[Form] = match op {
            FI_ATOMIC_READ => &[Form::Fetch],
            FI_MIN..=FI_ATOMIC_WRITE => &[Form::Plain, Form::Fetch],
            FI_CSWAP..=FI_MSWAP => &[Form::Compare],
            _ => &[],
        };
        let atomic = match datatype {
            FI_INT8 => Self::on::<i8>(op),
            FI_UINT8 => Self::on::<u8>(op),
            FI_INT16 => Self::on::<i16>(op),
            FI_UINT16 => Self::on::<u16>(op),
            FI_INT32 => Self::on::<i32>(op),
            FI_UINT32 => Self::on::<u32>(op),
            FI_INT64 => Self::on::<i64>(op),
            FI_UINT64 => Self::on::<u64>(op),
            FI_INT128 => Self::on::<i128>(op),
            FI_UINT128 => Self::on::<u128>(op),
            FI_FLOAT => Self::on::<f32>(op),
            FI_DOUBLE => Self::on::<f64>(op),
            FI_FLOAT_COMPLEX => Self::on::<[f32; 2]>(op),
            FI_DOUBLE_COMPLEX => Self::on::<[f64; 2]>(op),
            _ => None,
        };
        atomic.filter(|_| forms.contains(&form)).ok_or(Errno::NOT_SUPPORTED)
    }

    fn on<T: Element>(op: fi_op) -> Option<Self> {
        T::has(op).then_some(Self { op, size: size_of::<T>(), apply: apply::<T> })
    }

    /// Updates each element of `target` that has an operand. Only the compare form reads `compares`.
    ///
    /// # Safety
    ///
    /// `target` is valid. It need not be aligned.
    pub unsafe fn apply(&self, target: NonNull<[u8]>, operands: &[u8], compares: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { (self.apply)(self.op, target, operands, compares) }
    }
}

trait Element: Copy + Default + PartialOrd + FromBytes + IntoBytes + Immutable {
    const ONE: Self;

    fn has(op: fi_op) -> bool;
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Element for $type {
            const ONE: Self = 1;

            fn has(_: fi_op) -> bool {
                true
            }

            fn sum(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn product(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Element for $type {
            const ONE: Self = 1.0;

            fn has(op: fi_op) -> bool {
                !matches!(op, FI_BOR | FI_BAND | FI_BXOR | FI_MSWAP)
            }

            fn sum(self, other: Self) -> Self {
                self + other
            }

            fn product(self, other: Self) -> Self {
                self * other
            }
        }

        /// A complex number.
        impl Element for [$type; 2] {
            const ONE: Self = [1.0, 0.0];

            fn has(op: fi_op) -> bool {
                <$type>::has(op) && !matches!(op, FI_MIN | FI_MAX | FI_CSWAP_LE..=FI_CSWAP_GT)
            }

            fn sum(self, other: Self) -> Self {
                [self[0] + other[0], self[1] + other[1]]
            }

            fn product(self, other: Self) -> Self {
                [self[0] * other[0] - self[1] * other[1], self[0] * other[1] + self[1] * other[0]]
            }
        }
    )*};
}

integers!(i8 u8 i16 u16 i32 u32 i64 u64 i128 u128);
floats!(f32 f64);

/// # Safety
///
/// As [`Atomic::apply`].
unsafe fn apply<T: Element>(op: fi_op, target: NonNull<[u8]>, operands: &[u8], compares: &[u8]) {
    let read =
        |bytes: &[u8], index| T::read_from_prefix(&bytes[index * size_of::<T>()..]).expect("it is there").0;
    let truth = |holds| Some(if holds { T::ONE } else { T::default() });
    let is_set = |value: T| value != T::default();
    // Each operation has a loop of its own, so that the compiler can use vector instructions.
    macro_rules! each {
        (|$old:pat_param, $operand:pat_param $(, $compare:ident)?| $new:expr) => {
            for index in 0..target.len().min(operands.len()) / size_of::<T>() {
                // SAFETY: the caller's promise.
                unsafe {
                    let place = target.cast::<T>().add(index);
                    let ($old, $operand) = (place.read_unaligned(), read(operands, index));
                    $(let $compare = read(compares, index);)?
                    if let Some(new) = $new {
                        place.write_unaligned(new);
                    }
                }
            }
        };
    }
    match op {
        FI_MIN => each!(|old, operand| (operand < old).then_some(operand)),
        FI_MAX => each!(|old, operand| (operand > old).then_some(operand)),
        FI_SUM => each!(|old, operand| Some(old.sum(operand))),
        FI_PROD => each!(|old, operand| Some(old.product(operand))),
        FI_LOR => each!(|old, operand| truth(is_set(old) || is_set(operand))),
        FI_LAND => each!(|old, operand| truth(is_set(old) && is_set(operand))),
        FI_LXOR => each!(|old, operand| truth(is_set(old) != is_set(operand))),
        FI_BOR => each!(|old, operand| Some(bitwise(old, operand, |one, other| one | other))),
        FI_BAND => each!(|old, operand| Some(bitwise(old, operand, |one, other| one & other))),
        FI_BXOR => each!(|old, operand| Some(bitwise(old, operand, |one, other| one ^ other))),
        FI_ATOMIC_WRITE => each!(|_, operand| Some(operand)),
        FI_CSWAP => each!(|old, operand, compare| (compare == old).then_some(operand)),
        FI_CSWAP_NE => each!(|old, operand, compare| (compare != old).then_some(operand)),
        FI_CSWAP_LE => each!(|old, operand, compare| (compare <= old).then_some(operand)),
        FI_CSWAP_LT => each!(|old, operand, compare| (compare < old).then_some(operand)),
        FI_CSWAP_GE => each!(|old, operand, compare| (compare >= old).then_some(operand)),
        FI_CSWAP_GT => each!(|old, operand, compare| (compare > old).then_some(operand)),
        FI_MSWAP => each!(|old, operand, mask| {
            let (kept, set) =
                (bitwise(old, mask, |old, mask| old & !mask), bitwise(operand, mask, |new, mask| new & mask));
            Some(bitwise(kept, set, |one, other| one | other))
        }),
        _ => {}
    }
}

#[inline(always)]
fn bitwise<T: Element>(mut one: T, other: T, combine: impl Fn(u8, u8) -> u8) -> T {
    one.as_mut_bytes().iter_mut().zip(other.as_bytes()).for_each(|(one, &other)| *one = combine(*one, other));
    one
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run<T: Element>(datatype: fi_datatype, op: fi_op, mut target: T, operand: T, compare: T) -> T {
        let atomic =
            Atomic::new(if op >= FI_CSWAP { Form::Compare } else { Form::Fetch }, datatype, op).unwrap();
        // SAFETY: the target is borrowed.
        unsafe { atomic.apply(target.as_mut_bytes().into(), operand.as_bytes(), compare.as_bytes()) };
        target
    }

    #[test]
    fn each_operation_does_what_the_manual_says() {
        // The target is 12, the operand is -6, and the compare buffer has 10.
        let results: [i16; 19] = [-6, 12, 6, -72, 1, 1, -2, 8, 0, -10, 12, -6, 12, -6, -6, -6, 12, 12, 14];
        assert_eq!(std::array::from_fn(|op| run(FI_INT16, op as fi_op, 12, -6, 10)), results);
        let on_equal = [FI_CSWAP, FI_CSWAP_NE, FI_CSWAP_LE, FI_CSWAP_LT, FI_CSWAP_GE, FI_CSWAP_GT];
        assert_eq!(on_equal.map(|op| run(FI_UINT64, op, 5u64, 9, 5)), [9, 5, 9, 5, 9, 5]);
        assert_eq!([FI_LOR, FI_LAND, FI_LXOR].map(|op| run(FI_FLOAT, op, 0f32, 2.5, 0.0)), [1.0, 0.0, 1.0]);
    }

    #[test]
    fn integers_wrap_and_complex_numbers_multiply() {
        assert_eq!(run(FI_UINT8, FI_SUM, 200u8, 100, 0), 44);
        assert_eq!(run(FI_INT128, FI_PROD, i128::MAX, 2, 0), -2);
        assert_eq!(run(FI_DOUBLE_COMPLEX, FI_PROD, [1f64, 2.0], [3.0, 4.0], [0.0; 2]), [-5.0, 10.0]);
    }

    #[test]
    fn an_operation_exists_only_in_its_own_forms_and_on_types_that_have_it() {
        let absent = [
            (Form::Plain, FI_INT32, FI_ATOMIC_READ),
            (Form::Fetch, FI_INT32, FI_CSWAP),
            (Form::Compare, FI_INT32, FI_SUM),
            (Form::Plain, FI_DOUBLE, FI_BOR),
            (Form::Plain, FI_FLOAT_COMPLEX, FI_MAX),
            (Form::Plain, FI_LONG_DOUBLE, FI_SUM),
            (Form::Compare, FI_INT32, FI_MSWAP + 1),
        ];
        assert!(absent.into_iter().all(|(form, datatype, op)| Atomic::new(form, datatype, op).is_err()));
    }
}
