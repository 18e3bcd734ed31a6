//! An endpoint: one corewire context, and what libfabric adds to it.
//!
//! [`tagged`] messages are the context's matched messages. Untagged [`messages`], [`rma`] and [`atomic`]s are its active
//! messages, in the formats of [`wire`]. Handlers and callbacks run only inside a call that holds the domain's
//! serializer, so all state is in plain cells. None is borrowed while the context makes progress.

mod answers;
mod atomic;
mod buffer;
mod control;
mod holding;
mod inbox;
mod messages;
mod peers;
mod progress;
mod report;
mod rma;
mod tagged;
mod target;
mod wire;

use std::{
    cell::{Cell, OnceCell, RefCell},
    os::fd::BorrowedFd,
    ptr::{self, NonNull},
    sync::Arc,
};

use corewire::{
    Peer, PeerEvent, Tag,
    raw::{Arrived, Foreign},
};
use corewire_libfabric_sys::fid_ep;

pub use self::control::open;
use self::{
    answers::Answers,
    holding::Holding,
    inbox::Inbox,
    peers::Peers,
    progress::{Polls, ProgressThread},
    report::Reports,
    tagged::Receives,
    target::Served,
};
use crate::{
    domain::Domain,
    eq::Eq,
    errno::{Errno, Result},
    object::Head,
    serializer::Serializer,
};

pub type Context = corewire::Context<Foreign>;

#[repr(C)]
pub struct Endpoint {
    head: Head<fid_ep>,
    serializer: Serializer,
    /// It is closed and freed by `fi_close`.
    context: std::mem::ManuallyDrop<Context>,
    polls: Polls,
    peers: Peers,
    reports: Reports,
    receives: Receives,
    caps: u64,
    is_enabled: Cell<bool>,
    /// How many queued sends have the user's own buffer.
    lent: Cell<usize>,
    /// How many have been copied instead. A close waits for those.
    copied: Cell<usize>,
    holding: Holding,
    inbox: RefCell<Inbox>,
    answers: Answers,
    served: Served,
    /// Where an atomic's operands are gathered, or its results.
    scratch: RefCell<Vec<u8>>,
    /// It has one from its enabling on, if its progress is automatic.
    thread: Cell<Option<ProgressThread>>,
    is_automatic: bool,
    eq: OnceCell<Arc<Eq>>,
    pub domain: Arc<Domain>,
}

// SAFETY: its state is used only inside its serializer.
unsafe impl Send for Endpoint {}
// SAFETY: as above.
unsafe impl Sync for Endpoint {}

impl Endpoint {
    /// Makes a callback for the context.
    #[inline(always)]
    fn callback<F>(&self, then: F) -> Option<impl FnOnce(&Context, corewire::Result<()>) + use<F>>
    where
        F: FnOnce(&Self, corewire::Result<()>) + 'static,
    {
        let this = NonNull::from(self);
        // SAFETY: an endpoint does not move, and outlives its context.
        Some(move |_: &Context, result| then(unsafe { this.as_ref() }, result))
    }

    fn handle(&self, tag: Tag, handler: impl Fn(&Self, Arrived) + 'static) -> corewire::Result<()> {
        let this = NonNull::from(self);
        // SAFETY: as in `callback`.
        self.context.on_raw(tag, move |_, message| handler(unsafe { this.as_ref() }, message))
    }

    fn listen(&self) -> corewire::Result<()> {
        self.handle(wire::MESSAGE, Self::hear_message)?;
        self.handle(wire::PROBE, Self::hear_probe)?;
        self.handle(wire::ANSWER, Self::hear_answer)?;
        self.handle(wire::RANGES, Self::hear_ranges)?;
        self.handle(wire::WRITE, Self::hear_write)?;
        self.handle(wire::READ, Self::hear_read)?;
        self.handle(wire::ATOMIC, Self::hear_atomic)?;
        let this = NonNull::from(self);
        // SAFETY: as in `callback`.
        self.context.on_peer(move |_, peer, event| unsafe { this.as_ref() }.hear_of(peer, event))
    }

    fn hear_of(&self, peer: Peer, event: PeerEvent) {
        match event {
            PeerEvent::Room => self.send_deferred(peer),
            PeerEvent::Failed(reason) => {
                self.fail_awaited(peer, &reason);
                self.fail_posted(peer, &reason);
                self.served.forget(peer);
            }
            _ => {}
        }
    }
}

/// The endpoints on which a queue, a counter or a domain makes progress. Each leaves before it is freed.
#[derive(Default)]
pub struct Endpoints(RefCell<Vec<NonNull<Endpoint>>>);

impl Endpoints {
    fn add(&self, endpoint: &Endpoint) {
        self.remove(endpoint);
        self.0.borrow_mut().push(endpoint.into());
    }

    pub fn remove(&self, endpoint: &Endpoint) {
        self.0.borrow_mut().retain(|other| !ptr::eq(other.as_ptr(), endpoint));
    }

    /// Arms each one's descriptor, which it gives to `watch`. It answers `AGAIN` if one has work to do.
    pub fn arm(&self, mut watch: impl FnMut(BorrowedFd<'_>) -> Result<()>) -> Result<()> {
        self.try_for_each(|Endpoint { context, .. }| {
            watch(context.descriptor()?)?;
            Errno::AGAIN.unless(context.arm()?)
        })
    }

    #[inline(always)]
    pub fn progress(&self) -> Result<()> {
        self.try_for_each(
            #[inline(always)]
            |endpoint| {
                endpoint.polls.count();
                Ok(endpoint.context.progress().map(drop)?)
            },
        )
    }

    #[inline(always)]
    fn try_for_each(&self, mut visit: impl FnMut(&Endpoint) -> Result<()>) -> Result<()> {
        for endpoint in self.0.borrow().iter() {
            // SAFETY: see the struct.
            visit(unsafe { endpoint.as_ref() })?;
        }
        Ok(())
    }
}
