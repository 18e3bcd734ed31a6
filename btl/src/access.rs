//! What crosses the [`Btl`](crate::Btl) boundary for one-sided operations.

use std::{any::Any, ptr::NonNull};

use crate::{Atomic, Device, Peer, racy};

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
    /// The memory. No peer may reach a byte outside it, whatever it makes of the [`Registration`].
    pub bytes: NonNull<[u8]>,
    /// Its [`Block::place`], if this transport allocated it.
    pub place: Option<u64>,
    /// Each put must be [counted](crate::Btl::landed) once its data is visible. A transport that cannot count
    /// them declines the puts, and may still run the gets.
    pub counted: bool,
    /// Peers may get from it.
    pub readable: bool,
    /// Peers may put to it.
    pub writable: bool,
    /// Peers may run atomics on it.
    pub atomics: bool,
    /// Where it is, if the CPU must not touch it. Only a transport that reaches such memory may register it.
    pub device: Option<Device>,
    /// It outlives the registration and may be registered again, so a cache may keep it pinned, though
    /// not its key.
    pub reusable: bool,
    /// It is the payload of one message, which this peer will get.
    pub lent_to: Option<Peer>,
}

impl Exposure {
    /// Host memory that the transport did not allocate, with every right and no special wishes.
    #[doc(hidden)]
    pub const fn new(bytes: NonNull<[u8]>) -> Self {
        Self {
            bytes,
            place: None,
            counted: false,
            readable: true,
            writable: true,
            atomics: true,
            device: None,
            reusable: false,
            lent_to: None,
        }
    }
}

/// A transport's part of a key: plain words that mean something to the same transport at a peer. Safe code can
/// alter them on the way, so they prove nothing: the bounds and the rights are the owner's to say.
pub type Registration = [u64; 4];

/// A one-sided operation. Other threads may be using the bytes on either side, so make no reference to them.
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
    #[doc(hidden)]
    pub unsafe fn apply(&self, target: NonNull<u8>) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                Self::Put(local) => racy::copy(local.cast(), target, local.len()),
                Self::Get(local) => racy::copy(target, local.cast(), local.len()),
                Self::Atomic(atomic) => return atomic.apply(target),
            }
        }
        0
    }
}

/// A one-sided operation on a peer's registration.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Names it in [`Event::Completed`](crate::Event::Completed) or [`Event::Faulted`](crate::Event::Faulted).
    pub token: u64,
    /// The peer's registration. Its words are the peer's input.
    pub registration: Registration,
    /// Where in the registered memory it goes.
    pub offset: u64,
    /// What it does. A put or a get may be empty.
    pub access: Access,
    /// Where the local bytes are, if the CPU must not touch them.
    pub device: Option<Device>,
    /// It is a put that the target counts.
    pub counted: bool,
    /// It gets the payload of a message, which is [lent](Exposure::lent_to) until it has ended. Its registration has
    /// come from the owner's context, and not from a key.
    pub lent: bool,
}

impl Request {
    /// A request whose local bytes are host memory, and that is not counted.
    #[doc(hidden)]
    pub const fn new(token: u64, registration: Registration, offset: u64, access: Access) -> Self {
        Self { token, registration, offset, access, device: None, counted: false, lent: false }
    }
}

/// How a transport answers a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Posted {
    /// It is complete at the target already, and no event follows. An atomic found this value there.
    Done(u64),
    /// It is under way, and an event will end it.
    Started,
    /// Nothing happened. The context asks again after each pass, so the transport's sleep must end when there
    /// may be room.
    Full,
    /// The transport cannot do this one, so the context emulates it with messages if it can.
    Declined,
}
