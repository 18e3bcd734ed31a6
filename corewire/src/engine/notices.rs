//! What the engine owes to user code. The engine never runs or drops such code: it queues it here, and
//! progress runs it with no lock held.

use std::{any::Any, collections::VecDeque, sync::Arc};

use corewire_btl::{Peer, Result};
use crossbeam_queue::SegQueue;
use smallbox::{SmallBox, smallbox, space::S8};

use crate::{PeerEvent, cell::Core};

type Callback = dyn FnMut(&Core, Result<()>);

/// A callback for the end of an operation. One of up to eight words needs no allocation.
pub struct Completion(SmallBox<Callback, S8>);

impl Completion {
    #[inline]
    pub fn new(callback: impl FnOnce(&Core, Result<()>) + 'static) -> Self {
        let mut callback = Some(callback);
        let once = move |core: &Core, result: Result<()>| {
            callback.take().map_or((), |callback| callback(core, result))
        };
        Self(smallbox!(once))
    }

    pub fn run(mut self, core: &Core, result: Result<()>) {
        (self.0)(core, result);
    }
}

pub enum Notice {
    Complete(Completion, Result<()>),
    Peer(Peer, PeerEvent),
    /// A callback that was replaced, perhaps while it was running.
    Discard(#[expect(dead_code, reason = "it is only dropped")] Box<dyn Any>),
}

pub enum Notices {
    Local(VecDeque<Notice>),
    /// Any thread adds under the engine's lock, and the one in progress takes without it.
    Shared {
        queue: Arc<SegQueue<Notice>>,
        pushed: u64,
    },
}

impl Notices {
    pub fn push(&mut self, notice: Notice) {
        match self {
            Self::Local(queue) => queue.push_back(notice),
            Self::Shared { queue, pushed } => {
                *pushed += 1;
                queue.push(notice);
            }
        }
    }

    pub fn complete(&mut self, completion: Option<Completion>, result: Result<()>) {
        if let Some(completion) = completion {
            self.push(Notice::Complete(completion, result));
        }
    }

    pub fn pop(&mut self) -> Option<Notice> {
        match self {
            Self::Local(queue) => queue.pop_front(),
            Self::Shared { queue, .. } => queue.pop(),
        }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        match self {
            Self::Local(queue) => queue.len(),
            Self::Shared { queue, .. } => queue.len(),
        }
    }

    /// Whether it is certain that every one has been run.
    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Local(queue) if queue.is_empty())
    }

    /// How many there have ever been, if threads share them.
    pub fn pushed(&self) -> u64 {
        match self {
            Self::Local(_) => 0,
            Self::Shared { pushed, .. } => *pushed,
        }
    }
}
