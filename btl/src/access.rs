//! What crosses the [`Btl`](crate::Btl) boundary for one-sided operations.

use std::{any::Any, ptr::NonNull};

use crate::Atomic;

/// Zeroed memory that a transport has allocated so that peers can map it. Dropping it frees it, and it
/// may outlive the transport.
#[derive(Debug)]
pub struct Block {
    /// The memory, aligned to 64.
    pub bytes: NonNull<[u8]>,
    /// The transport's own name for it.
    pub place: u64,
    /// Frees the memory when it is dropped.
    pub owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the bytes belong to no thread, and are reached only through raw pointers.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

/// Memory that a transport is asked to let peers reach without the owner's help.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Exposure {
    /// The memory.
    pub bytes: NonNull<[u8]>,
    /// Its [`Block::place`], if this transport allocated it.
    pub place: Option<u64>,
    /// The owner wants puts and gets to need no help from it, even where that is slower.
    pub unattended: bool,
    /// Each put must be [counted](crate::Btl::landed) once its data is visible.
    pub counted: bool,
}

impl Exposure {
    /// Memory that the transport did not allocate, with no special wishes.
    pub const fn new(bytes: NonNull<[u8]>) -> Self {
        Self { bytes, place: None, unattended: false, counted: false }
    }
}

/// A transport's part of a key: plain words that mean something to the same transport at a peer.
pub type Registration = [u64; 4];

/// A one-sided operation.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    /// Writes these local bytes.
    Put(NonNull<[u8]>),
    /// Reads into these local bytes.
    Get(NonNull<[u8]>),
    /// Changes one word.
    Atomic(Atomic),
}

impl Access {
    /// How many remote bytes it touches.
    #[inline(always)]
    pub fn size(&self) -> usize {
        match self {
            Self::Put(local) | Self::Get(local) => local.len(),
            Self::Atomic(atomic) => atomic.scalar.width(),
        }
    }

    /// Does it to memory that this process can address. Returns an atomic's old value, or else 0.
    ///
    /// # Safety
    ///
    /// The local bytes are valid, and so are [`size`](Self::size) bytes at `target`, aligned if it is an atomic.
    #[inline(always)]
    pub unsafe fn apply(&self, target: NonNull<u8>) -> u64 {
        // SAFETY: the caller's promise. A single word is by far the commonest size, and is spared a call.
        let copy = |from: NonNull<u8>, to: NonNull<u8>, len| unsafe {
            if len == 8 { from.copy_to(to, 8) } else { from.copy_to(to, len) }
        };
        match *self {
            Self::Put(local) => copy(local.cast(), target, local.len()),
            Self::Get(local) => copy(target, local.cast(), local.len()),
            // SAFETY: the caller's promise.
            Self::Atomic(atomic) => return unsafe { atomic.apply(target) },
        }
        0
    }
}

/// How a transport answers an [`Access`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Accessed {
    /// It is complete at the target. An atomic found this value there.
    Done(u64),
    /// The region has been deregistered. Nothing happened.
    Stale,
    /// The transport cannot do this one itself, so the context emulates it with messages.
    Declined,
}
