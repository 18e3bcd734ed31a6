//! [`Mapped`]: a peer's region that this process reaches with plain loads and stores.

use std::{
    any::Any,
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Relaxed, Release, SeqCst},
            compiler_fence,
        },
    },
};

use crate::Access;

/// What [`Btl::map`](crate::Btl::map) gives. The bounds and the rights are the owner's own.
#[doc(hidden)]
#[derive(Debug)]
pub struct Mapped {
    /// The region. Its owner uses that memory for nothing else until this is unmapped.
    pub bytes: NonNull<[u8]>,
    pub readable: bool,
    pub writable: bool,
    pub atomics: bool,
    /// A word, and what it holds until the region is deregistered.
    pub serial: (NonNull<u64>, u64),
    /// Is not 0 if the owner may be asleep. Whoever clears it must [wake](crate::Btl::wake) the owner.
    pub dozing: NonNull<u64>,
    /// The words that count each put, if the region is counted.
    pub counts: Option<[NonNull<u64>; 2]>,
    /// The transport's own name for it.
    pub token: u64,
    /// Keeps all that memory mapped.
    pub keeper: Arc<dyn Any + Send + Sync>,
}

impl Mapped {
    /// Runs `access` at `offset`, with no fence, unless the region has gone or does not allow it. Returns an atomic's
    /// old value or else 0, and whether the owner must be woken.
    ///
    /// # Safety
    ///
    /// The local bytes are valid, and the fields are as a transport gave them.
    #[inline(always)]
    pub unsafe fn access(&self, offset: usize, access: &Access) -> Option<(u64, bool)> {
        // SAFETY: the keeper keeps each word mapped.
        let word = |word: NonNull<u64>| unsafe { AtomicU64::from_ptr(word.as_ptr()) };
        let is_allowed = match access {
            Access::Put(_) => self.writable,
            Access::Get(_) => self.readable,
            Access::Atomic(atomic) => {
                self.atomics
                    && atomic.exists()
                    && self.bytes.addr().get().wrapping_add(offset).is_multiple_of(access.size())
            }
        };
        let is_within = self.bytes.len().checked_sub(offset).is_some_and(|room| access.size() <= room);
        if !is_allowed || !is_within || word(self.serial.0).load(Relaxed) != self.serial.1 {
            return None;
        }
        // SAFETY: the caller's promise, and the access is within the region and aligned.
        let old = unsafe { access.apply(self.bytes.cast().add(offset)) };
        match (access, self.counts) {
            (Access::Get(_), _) => return Some((old, false)),
            (Access::Put(_), Some(counts)) => {
                counts.into_iter().for_each(|count| _ = word(count).fetch_add(1, Release))
            }
            _ => {}
        }
        compiler_fence(SeqCst);
        Some((old, word(self.dozing).load(Relaxed) != 0 && word(self.dozing).swap(0, SeqCst) != 0))
    }
}
