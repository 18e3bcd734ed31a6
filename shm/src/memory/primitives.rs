//! The machine's own atomics and copies.

pub use std::sync::atomic::fence;
use std::{ptr::NonNull, sync::atomic::AtomicU64};

/// # Safety
///
/// `word` is mapped and aligned for `'a`.
#[inline(always)]
pub unsafe fn atomic<'a>(word: NonNull<u64>) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(word.as_ptr()) }
}

/// Copies `bytes`. Up to 32 take two overlapping moves, which is much cheaper than calling `memcpy`.
///
/// # Safety
///
/// `to` is writable for as many bytes, and does not overlap them.
#[inline(always)]
pub unsafe fn write(to: NonNull<u8>, bytes: &[u8]) {
    let (to, from, len) = (to.as_ptr(), bytes.as_ptr(), bytes.len());
    // SAFETY: the caller's promise, and each arm's width is at most `len`.
    let both_ends = |width: usize| unsafe {
        to.copy_from_nonoverlapping(from, width);
        to.add(len - width).copy_from_nonoverlapping(from.add(len - width), width);
    };
    if (8..=16).contains(&len) {
        both_ends(8);
    } else if len == 0 {
    } else if (17..=32).contains(&len) {
        both_ends(16);
    } else if len > 32 {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from, len) }
    } else if len >= 4 {
        both_ends(4);
    } else if len >= 2 {
        both_ends(2);
    } else {
        both_ends(1);
    }
}

/// Marks the start of a plain read. Only the model has anything to record.
#[inline(always)]
pub fn lend(bytes: NonNull<u8>, _len: usize) -> NonNull<u8> {
    bytes
}
