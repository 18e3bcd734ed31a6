//! Steadies the bytes of a region that are to be sent in a message.
//!
//! A transport takes a payload as a slice, which must not change. Safe code may write a region at any moment, so
//! the transport is given a copy.

use std::ptr::NonNull;

use corewire_btl::racy;

pub struct Staging {
    /// The user answers for races on regions, as in C, so no copy is needed.
    is_race_free: bool,
    copy: Vec<u8>,
}

impl Staging {
    pub fn new(is_race_free: bool) -> Self {
        Self { is_race_free, copy: Vec::new() }
    }

    /// The `bytes`, or a copy if they are `in_region`. They are no more than a message's worth.
    ///
    /// # Safety
    ///
    /// They stay valid while the slice is used, and unless they are in a region, nothing writes them.
    #[inline(always)]
    pub unsafe fn steady(&mut self, bytes: NonNull<[u8]>, in_region: bool) -> &[u8] {
        if !in_region || self.is_race_free {
            // SAFETY: the caller's promise, or the user's.
            return unsafe { bytes.as_ref() };
        }
        self.copy.resize(self.copy.len().max(bytes.len()), 0);
        // SAFETY: the caller's promise, and the copy is long enough.
        unsafe { racy::copy(bytes.cast(), NonNull::from(&mut self.copy[..]).cast(), bytes.len()) };
        &self.copy[..bytes.len()]
    }
}
