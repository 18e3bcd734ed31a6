//! Memory for payloads. The library, or a peer through the kernel, may be using a buffer at any time,
//! so it is never freed and never lent as a reference.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
};

const PAGE: usize = 4096;

/// A run of words.
#[derive(Clone, Copy)]
pub struct Buffer {
    start: NonNull<u64>,
    words: usize,
}

impl Buffer {
    /// A page-aligned heap buffer of `size` bytes, with every page touched.
    pub fn new(size: usize) -> Self {
        assert!(size > 0 && size.is_multiple_of(8));
        let layout = Layout::from_size_align(size, PAGE).expect("a payload is not huge");
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        // SAFETY: it was just allocated.
        unsafe { start.write_bytes(1, size) };
        Self { start: start.cast(), words: size / 8 }
    }

    /// # Safety
    ///
    /// The `size` bytes at `start` must be valid for as long as the buffer is used.
    pub unsafe fn from_raw(start: NonNull<u64>, size: usize) -> Self {
        Self { start, words: size / 8 }
    }

    /// The first `size` bytes.
    pub fn prefix(self, size: usize) -> Self {
        assert!(size <= self.size());
        Self { words: size / 8, ..self }
    }

    pub fn start(self) -> *mut u64 {
        self.start.as_ptr()
    }

    pub fn size(self) -> usize {
        self.words * 8
    }

    pub fn words(self) -> usize {
        self.words
    }

    #[inline(always)]
    pub fn get(self, word: usize) -> u64 {
        assert!(word < self.words);
        // SAFETY: it is in bounds.
        unsafe { self.start.add(word).read_volatile() }
    }

    #[inline(always)]
    pub fn set(self, word: usize, value: u64) {
        assert!(word < self.words);
        // SAFETY: it is in bounds.
        unsafe { self.start.add(word).write_volatile(value) }
    }

    /// Overwrites the whole buffer with `bytes`.
    #[inline]
    pub fn copy_from(self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.size());
        // SAFETY: the sizes match, and no reference points into a buffer.
        unsafe { self.start().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}
