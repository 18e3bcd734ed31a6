//! Finished operations, and what else is owed to the user's callbacks.
//!
//! No layer runs or drops user code, or calls the layer above it. It queues a [`Notice`] for the user, or a
//! [`Finished`] for a protocol, and progress hands each one on.

use std::{any::Any, collections::VecDeque, mem::MaybeUninit, ptr::NonNull};

use corewire_btl::{Error, Peer, Result};
use smallbox::{SmallBox, smallbox};

/// How a send, or a one-sided operation, has fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a send that is answered with retry has not happened"]
pub enum Status {
    /// It is locally complete: it needs no further call to leave, and any result is there.
    Done,
    /// It has started, and goes on during progress.
    Queued,
    /// Nothing has happened. [`PeerEvent::Room`] says when to try again.
    Retry,
}

/// What has happened to a peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PeerEvent {
    /// A context that this one did not know has connected to it. This comes before any of its messages.
    Connected,
    /// A call that was answered with retry is worth making again.
    Room,
    /// It has closed, died or broken the protocol. All that it sent has been delivered or is kept for a
    /// handler, every operation with it has completed, and later ones fail with this error.
    Failed(Error),
}

/// The address of the context that is running a callback. Only that context can make anything of it.
#[derive(Clone, Copy, Debug)]
pub struct Caller(pub usize);

/// A callback for the end of an operation. One of up to seven words, as C's is, needs no allocation.
pub struct Completion(SmallBox<dyn FnMut(Caller, Result<()>), [usize; 7]>);

impl Completion {
    #[inline]
    pub fn new(callback: impl FnOnce(Caller, Result<()>) + 'static) -> Self {
        let mut callback = Some(callback);
        Self(smallbox!(move |caller, result| callback.take().map_or((), |callback| callback(caller, result))))
    }

    pub fn run(mut self, caller: Caller, result: Result<()>) {
        (self.0)(caller, result);
    }

    /// The same, without moving it.
    ///
    /// # Safety
    ///
    /// `place` holds one, which is gone afterwards.
    #[inline(always)]
    pub unsafe fn run_in_place(place: &mut MaybeUninit<Self>, caller: Caller, result: Result<()>) {
        // SAFETY: the caller's promise.
        unsafe {
            (place.assume_init_mut().0)(caller, result);
            place.assume_init_drop();
        }
    }
}

/// Owns a handler or a listener through a raw pointer, so that it can run while its owner is borrowed again.
pub struct Installed<F: ?Sized>(NonNull<F>);

impl<F: ?Sized + 'static> Installed<F> {
    /// Puts `callback` in `slot`. The one that was there may be running, so progress must drop it later.
    #[must_use]
    pub fn replace(slot: &mut Option<Self>, callback: Option<Box<F>>) -> Option<Notice> {
        let new = callback.map(|callback| Self(NonNull::from(Box::leak(callback))));
        std::mem::replace(slot, new).map(|old| Notice::Discard(Box::new(old)))
    }

    pub fn get(&self) -> NonNull<F> {
        self.0
    }
}

impl<F: ?Sized> Drop for Installed<F> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and a callback is dropped only when none is running.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

pub type Unpacking = dyn FnOnce() -> (Option<Completion>, Result<()>);

pub enum Notice {
    Complete(Completion, Result<()>),
    Peer(Peer, PeerEvent),
    /// A callback that was replaced, perhaps while it was running.
    Discard(Box<dyn Any>),
    /// Runs a user's unpack callback, under the lock as always, and gives the end of its operation.
    Unpack(Box<Unpacking>),
}

/// Names an operation that a protocol has given to a layer below it.
#[derive(Clone, Copy, Debug)]
pub struct Token {
    /// The protocol's [family](crate::endpoint::wire::family_of) of tags.
    pub family: u8,
    /// The protocol's own name for the operation.
    pub id: u64,
}

/// The end of such an operation.
#[derive(Debug)]
pub struct Finished {
    pub peer: Peer,
    pub token: Token,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    /// With an atomic's old value, or else 0.
    Done(u64),
    /// The transport cannot run it, and nothing has happened.
    Unsupported,
    Failed(Error),
}

impl From<Result<()>> for Outcome {
    fn from(result: Result<()>) -> Self {
        result.map_or_else(Self::Failed, |()| Self::Done(0))
    }
}

impl Outcome {
    /// Why it failed, if it did.
    pub fn check(self) -> Result<()> {
        match self {
            Self::Failed(error) => Err(error),
            Self::Done(_) | Self::Unsupported => Ok(()),
        }
    }
}

/// The two queues.
#[derive(Default)]
pub struct Completions {
    pub notices: VecDeque<Notice>,
    /// How many notices there have ever been.
    pub notified: u64,
    pub finished: VecDeque<Finished>,
}
