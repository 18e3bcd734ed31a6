//! The machine's own atomics and copies.

pub use std::sync::atomic::fence;
use std::{ptr::NonNull, sync::atomic::AtomicU64};

use super::SHORT;

/// Above this the C library uses `rep movsb`, which on some CPUs is many times slower for a target that is a few bytes
/// further into its page than the source. A small fragment may lie so, and is used again and again.
const PIECE: usize = 2048;

/// # Safety
///
/// `word` is mapped and aligned for `'a`.
#[inline(always)]
pub unsafe fn atomic<'a>(word: NonNull<u64>) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(word.as_ptr()) }
}

/// Copies `bytes`. Up to [`SHORT`] take a few overlapping moves, which is much cheaper than a call.
///
/// # Safety
///
/// `to` is writable for as many bytes, and does not overlap them.
#[inline(always)]
pub unsafe fn write(to: NonNull<u8>, bytes: &[u8]) {
    let (to, from, len) = (to.as_ptr(), bytes.as_ptr(), bytes.len());
    // SAFETY: the caller's promise, and each use lies within `len`.
    let copy = |at: usize, width: usize| unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), width) };
    let both_ends = |width| (copy(0, width), copy(len - width, width));
    if len <= 16 {
        match len {
            8.. => _ = both_ends(8),
            0 => {}
            4.. => _ = both_ends(4),
            _ => [0, len / 2, len - 1].into_iter().for_each(|at| copy(at, 1)),
        }
    } else if len <= 32 {
        both_ends(16);
    } else if len <= 64 {
        both_ends(32);
    } else if len <= SHORT {
        [0, 64, 128].into_iter().take_while(|at| at + 64 < len).for_each(|at| copy(at, 64));
        copy(len - 64, 64);
    } else if len <= 4 * PIECE {
        (0..len).step_by(PIECE).for_each(|at| copy(at, PIECE.min(len - at)));
    } else {
        copy(0, len);
    }
}

/// As [`write`], with non-temporal stores. They are complete on return.
///
/// # Safety
///
/// As that.
pub unsafe fn stream(to: NonNull<u8>, bytes: &[u8]) {
    let mut done = (to.addr().get().wrapping_neg() % super::LINE).min(bytes.len());
    // SAFETY: the caller's promise.
    unsafe { write(to, &bytes[..done]) };
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        for line in bytes[done..].as_chunks::<{ super::LINE }>().0 {
            // SAFETY: the caller's promise, the target is aligned, and every x86-64 CPU has these instructions.
            unsafe {
                let (from, to) = (line.as_ptr().cast::<__m128i>(), to.add(done).as_ptr().cast::<__m128i>());
                (0..4).for_each(|part| _mm_stream_si128(to.add(part), _mm_loadu_si128(from.add(part))));
            }
            done += line.len();
        }
        // SAFETY: as above.
        unsafe { _mm_sfence() };
    }
    // SAFETY: the caller's promise.
    unsafe { write(to.add(done), &bytes[done..]) }
}

/// Marks the start of a plain read. Only the model has anything to record.
#[inline(always)]
pub fn lend(bytes: NonNull<u8>, _len: usize) -> NonNull<u8> {
    bytes
}
