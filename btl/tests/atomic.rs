//! The CPU's atomics, at the values where signs, widths and NaNs matter.

use std::{ptr::NonNull, sync::atomic::AtomicU64, thread};

use corewire_btl::{
    Atomic,
    AtomicOp::{self, Add, CompareSwap, Max, Min, Swap},
    Scalar::{self, F32, F64, I32, I64, U32, U64},
};

/// What a word that holds `old` holds after the operation, which must return `old` and spare its neighbour.
fn after(scalar: Scalar, old: u64, op: AtomicOp, operand: u64, expected: u64) -> u64 {
    let atomic = Atomic { op, scalar, operand, expected };
    let (mut narrow, mut wide) = ([old as u32, 7], [old, 7]);
    let word =
        if scalar.width() == 4 { NonNull::from(&mut narrow).cast() } else { NonNull::from(&mut wide).cast() };
    // SAFETY: the word is this function's own, and has the scalar's width.
    assert_eq!(unsafe { atomic.apply(word) }, old);
    assert_eq!((narrow[1], wide[1]), (7, 7));
    if scalar.width() == 4 { narrow[0].into() } else { wide[0] }
}

#[test]
fn integers_wrap_and_compare_by_their_own_sign() {
    for (unsigned, signed, ones) in [(U32, I32, u32::MAX.into()), (U64, I64, u64::MAX)] {
        assert_eq!([unsigned, signed].map(|scalar| after(scalar, ones, Add, 2, 0)), [1, 1]);
        assert_eq!([unsigned, signed].map(|scalar| after(scalar, 1, Min, ones, 0)), [1, ones]);
        assert_eq!([unsigned, signed].map(|scalar| after(scalar, 1, Max, ones, 0)), [ones, 1]);
    }
}

#[test]
fn a_compare_and_swap_looks_at_the_whole_width() {
    assert_eq!(after(U64, 5, CompareSwap, 9, 5), 9);
    assert_eq!(after(U64, 5, CompareSwap, 9, 5 | 1 << 32), 5);
    assert_eq!(after(U32, 5, CompareSwap, 9, 5 | 1 << 31), 5);
}

#[test]
fn a_nan_loses_to_a_number_on_either_side() {
    let narrow = (F32, f32::NAN.to_bits().into(), (-1.5f32).to_bits().into());
    for (scalar, nan, number) in [narrow, (F64, f64::NAN.to_bits(), (-1.5f64).to_bits())] {
        for op in [Min, Max] {
            assert_eq!([after(scalar, nan, op, number, 0), after(scalar, number, op, nan, 0)], [number; 2]);
        }
    }
}

#[test]
fn integers_have_every_operation_and_floats_have_four() {
    for &scalar in Scalar::ALL {
        let allowed = |&&op: &&AtomicOp| Atomic { op, scalar, operand: 0, expected: 0 }.check().is_ok();
        let expected = if matches!(scalar, F32 | F64) { &[Add, Swap, Min, Max] } else { AtomicOp::ALL };
        assert!(AtomicOp::ALL.iter().filter(allowed).eq(expected), "{scalar:?}");
    }
}

#[test]
fn threads_that_add_floats_lose_nothing() {
    let (word, half) =
        (AtomicU64::new(0), Atomic { op: Add, scalar: F64, operand: 0.5f64.to_bits(), expected: 0 });
    // SAFETY: the word is aligned, and is only ever accessed atomically.
    let add = || (0..50_000).for_each(|_| _ = unsafe { half.apply(NonNull::from(&word).cast()) });
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(add)));
    assert_eq!(f64::from_bits(word.into_inner()), 100_000.0);
}
