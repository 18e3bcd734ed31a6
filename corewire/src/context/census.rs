//! Counts the contexts of this process, for a close: another context may be the next that its thread closes, and
//! until then makes no progress.

use std::{
    process,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// The contexts that have not begun to close.
pub static CONTEXTS: Census = Census(AtomicU64::new(0));
/// Those among them that are ranks of a job with other ranks.
pub static RANKS: Census = Census(AtomicU64::new(0));

/// A count in the low half, and in the high half the process that it is of, so that a forked child starts from 0.
pub struct Census(AtomicU64);

impl Census {
    pub fn enter(&self) {
        self.0.update(Relaxed, Relaxed, |word| Self::word(Self::count(word) + 1));
    }

    pub fn leave(&self) {
        self.0.update(Relaxed, Relaxed, |word| Self::word(Self::count(word).saturating_sub(1)));
    }

    pub fn is_empty(&self) -> bool {
        Self::count(self.0.load(Relaxed)) == 0
    }

    fn word(count: u32) -> u64 {
        u64::from(process::id()) << 32 | u64::from(count)
    }

    fn count(word: u64) -> u32 {
        if (word >> 32) as u32 == process::id() { word as u32 } else { 0 }
    }
}
