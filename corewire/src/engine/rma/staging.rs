//! Sends the bytes of a region in messages.
//!
//! A transport takes a payload as a slice, which must not change. Safe code may write a region at any moment, so
//! the transport is given a copy.

use std::{mem, ptr::NonNull};

use corewire_btl::racy;

use crate::engine::Engine;

impl Engine {
    /// Notes that the user answers for races on regions, so that no copy is needed.
    pub fn rule_out_races(&mut self) {
        self.rma.race_free = true;
    }

    /// Gives `send` the `bytes`, or a copy if they are `in_region`. They are no more than a message's worth.
    ///
    /// # Safety
    ///
    /// They are valid, and unless they are in a region, nothing writes them.
    #[inline(always)]
    pub(in crate::engine) unsafe fn with_steady<T>(
        &mut self,
        bytes: NonNull<[u8]>,
        in_region: bool,
        send: impl FnOnce(&mut Self, &[u8]) -> T,
    ) -> T {
        if !in_region || self.rma.race_free {
            // SAFETY: the caller's promise, or the user's.
            return send(self, unsafe { bytes.as_ref() });
        }
        let (mut stage, len) = (mem::take(&mut self.rma.stage), bytes.len());
        stage.resize(stage.len().max(len), 0);
        // SAFETY: the caller's promise, and the stage is long enough.
        unsafe { racy::copy(bytes.cast(), NonNull::from(&mut stage[..]).cast(), len) };
        let sent = send(self, &stage[..len]);
        self.rma.stage = stage;
        sent
    }
}
