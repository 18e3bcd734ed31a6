//! Memory for payloads. The library, or a peer through the kernel, may be using a buffer at any time,
//! so it is never freed and never lent as a reference.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
};

const PAGE: usize = 4096;

/// A run of bytes that starts at a word.
#[derive(Clone, Copy)]
pub struct Buffer {
    start: NonNull<u64>,
    size: usize,
}

impl Buffer {
    /// A page-aligned heap buffer of `size` bytes, with every page touched.
    pub fn new(size: usize) -> Self {
        assert!(size > 0);
        let layout = Layout::from_size_align(size, PAGE).expect("a payload is not huge");
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        // SAFETY: it was just allocated.
        unsafe { start.write_bytes(1, size) };
        Self { start: start.cast(), size }
    }

    /// # Safety
    ///
    /// The `size` bytes at `start` must be valid for as long as the buffer is used.
    pub unsafe fn from_raw(start: NonNull<u64>, size: usize) -> Self {
        Self { start, size }
    }

    /// The first `size` bytes.
    pub fn prefix(self, size: usize) -> Self {
        assert!(size <= self.size());
        Self { size, ..self }
    }

    /// The `size` bytes from `offset` on, which is that of a word.
    #[inline(always)]
    pub fn part(self, offset: usize, size: usize) -> Self {
        assert!(offset.is_multiple_of(8) && offset + size <= self.size);
        // SAFETY: it is in bounds.
        Self { start: unsafe { self.start.byte_add(offset) }, size }
    }

    pub fn start(self) -> *mut u64 {
        self.start.as_ptr()
    }

    pub fn size(self) -> usize {
        self.size
    }

    pub fn words(self) -> usize {
        self.size / 8
    }

    #[inline(always)]
    pub fn get(self, word: usize) -> u64 {
        assert!(word < self.words());
        // SAFETY: it is in bounds.
        unsafe { self.start.add(word).read_volatile() }
    }

    #[inline(always)]
    pub fn set(self, word: usize, value: u64) {
        assert!(word < self.words());
        // SAFETY: it is in bounds.
        unsafe { self.start.add(word).write_volatile(value) }
    }

    /// Writes `stamp` to one word in each `stride`, and its low byte to the last byte if that is in no whole word.
    #[inline(always)]
    pub fn stamp(self, stride: usize, stamp: u64) {
        (0..self.words()).step_by(stride).for_each(|word| self.set(word, stamp));
        if let Some(byte) = self.odd_end() {
            // SAFETY: it is in bounds.
            unsafe { byte.write_volatile(stamp as u8) }
        }
    }

    /// Whether it holds all that [`stamp`](Self::stamp) writes.
    #[inline(always)]
    pub fn bears(self, stride: usize, stamp: u64) -> bool {
        let wrong = (0..self.words()).step_by(stride).fold(0, |wrong, word| wrong | (self.get(word) ^ stamp));
        // SAFETY: it is in bounds.
        wrong == 0 && self.odd_end().is_none_or(|byte| unsafe { byte.read_volatile() } == stamp as u8)
    }

    #[inline(always)]
    fn odd_end(self) -> Option<*mut u8> {
        (!self.size.is_multiple_of(8)).then(|| self.start().cast::<u8>().wrapping_add(self.size - 1))
    }

    /// Overwrites the whole buffer with `bytes`.
    #[inline]
    pub fn copy_from(self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.size());
        // SAFETY: the sizes match, and no reference points into a buffer.
        unsafe { self.start().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}
