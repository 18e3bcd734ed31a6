//! Access to memory that another process can write. Every queue is built on these two types, so a
//! build with `--cfg loom` checks the real queues by replacing only the primitives underneath.
//!
//! A [`Span`] or a [`Word`] does not keep its mapping alive: whoever holds one also holds the mapping.

use std::{iter, ptr::NonNull, sync::atomic::Ordering};

#[cfg_attr(loom, path = "memory/model.rs")]
mod primitives;

/// The bytes in a cache line.
pub const LINE: usize = 64;

/// The longest copy that calls nothing.
pub const SHORT: usize = 256;

/// An aligned 64-bit atomic in a segment.
#[derive(Clone, Copy, Debug)]
pub struct Word(NonNull<u64>);

// SAFETY: it is only ever accessed atomically.
unsafe impl Send for Word {}

macro_rules! atomic {
    ($($name:ident($($argument:ident)?) -> $output:ty;)*) => {$(
        #[doc = concat!("As `AtomicU64::", stringify!($name), "`.")]
        #[inline(always)]
        pub fn $name(self, $($argument: u64,)? order: Ordering) -> $output {
            // SAFETY: a word comes from a span, so it is mapped and aligned.
            unsafe { primitives::atomic(self.0) }.$name($($argument,)? order)
        }
    )*};
}

impl Word {
    /// Where it is.
    pub fn address(self) -> NonNull<u64> {
        self.0
    }

    atomic! {
        load() -> u64;
        store(value) -> ();
        swap(value) -> u64;
        fetch_add(value) -> u64;
        fetch_or(bits) -> u64;
        fetch_and(bits) -> u64;
    }
}

pub use primitives::fence;

/// A range of a segment, aligned to 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: shared memory belongs to no thread.
unsafe impl Send for Span {}

impl Span {
    /// # Safety
    ///
    /// The range is aligned to 8, and stays mapped and free of references while this span, or anything
    /// made from it, is in use.
    pub unsafe fn new(base: NonNull<u8>, len: usize) -> Self {
        Self { base, len }
    }

    /// The first byte.
    #[inline(always)]
    pub fn base(self) -> NonNull<u8> {
        self.base
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn size(self) -> usize {
        self.len
    }

    /// A part, if it is aligned and in bounds. This is the check for offsets that a peer supplies.
    #[inline(always)]
    pub fn get(self, offset: usize, len: usize) -> Option<Self> {
        let fits = offset.is_multiple_of(8) && offset <= self.len && len <= self.len - offset;
        // SAFETY: the offset is within this span.
        fits.then(|| Self { base: unsafe { self.base.add(offset) }, len })
    }

    /// A part that is known to be aligned and in bounds.
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        self.get(offset, len).expect("the part is aligned and lies within its span")
    }

    /// As [`part`](Self::part), for the paths where the check is a measurable cost.
    ///
    /// # Safety
    ///
    /// The part is aligned and in bounds.
    #[inline(always)]
    pub unsafe fn part_unchecked(self, offset: usize, len: usize) -> Self {
        debug_assert!(self.get(offset, len).is_some());
        // SAFETY: the caller's promise.
        Self { base: unsafe { self.base.add(offset) }, len }
    }

    /// Whether the byte at `address` is in it.
    pub fn contains(self, address: usize) -> bool {
        address.wrapping_sub(self.base.addr().get()) < self.len
    }

    /// How far into this span `inner` lies.
    #[inline(always)]
    pub fn offset_of(self, inner: NonNull<u8>) -> usize {
        inner.addr().get() - self.base.addr().get()
    }

    /// The word at `offset`.
    #[inline(always)]
    pub fn word(self, offset: usize) -> Word {
        Word(self.part(offset, 8).base.cast())
    }

    /// Copies `header`, then `payload`, to the start of this span.
    #[inline(always)]
    pub fn fill(self, header: &[u8], payload: &[u8]) {
        assert!(header.len() + payload.len() <= self.len);
        // SAFETY: both fit, and a span overlaps no reference.
        unsafe {
            primitives::write(self.base, header);
            primitives::write(self.base.add(header.len()), payload);
        }
    }

    /// As [`fill`](Self::fill), but the payload goes past the caches where the CPU can do that. The reader then gets it
    /// from memory, which between far cores is faster than from this core's cache.
    pub fn fill_past_caches(self, header: &[u8], payload: &[u8]) {
        assert!(header.len() + payload.len() <= self.len);
        // SAFETY: as in `fill`.
        unsafe {
            primitives::write(self.base, header);
            primitives::stream(self.base.add(header.len()), payload);
        }
    }

    /// Zeroes a span that no peer is using.
    pub fn clear(self) {
        (0..self.len).step_by(8).for_each(|offset| self.word(offset).store(0, Ordering::Relaxed));
    }

    /// A copy of the first `N` bytes.
    #[inline(always)]
    pub fn read<const N: usize>(self) -> [u8; N] {
        // SAFETY: `part` checks the bounds.
        unsafe { self.part(0, N).lend().cast().read() }
    }

    /// The bytes, for a reader that the protocol has given them to.
    #[inline(always)]
    pub fn lend(self) -> NonNull<u8> {
        primitives::lend(self.base, self.len)
    }
}

/// Addresses a line apart, from `start` bytes after `base` to before `end`. There is at least one.
#[inline(always)]
pub fn lines(base: NonNull<u8>, start: usize, end: usize) -> impl Iterator<Item = *const u8> {
    iter::successors(Some(start), move |at| Some(at + LINE).filter(|&next| next < end))
        .map(move |at| base.as_ptr().cast_const().wrapping_add(at))
}

/// Asks the CPU to start taking the line at `address` for writing. It is only a hint: any address will do.
#[inline(always)]
pub fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch changes nothing, and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

/// As [`prefetch_for_write`], for reading.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch changes nothing, and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}
