//! An endpoint: one corewire context, and what libfabric adds to it.
//!
//! [`tagged`] messages are the context's matched messages. Untagged [`messages`], [`rma`] and [`atomic`]s are its active
//! messages, in the formats of [`wire`]. Handlers and callbacks run only inside a call that holds the domain's
//! serializer, or in the [close](closing), so all state is in plain cells. None is borrowed while the context makes progress.

mod answers;
mod atomic;
mod buffer;
mod closing;
mod control;
mod credit;
mod holding;
mod inbox;
mod list;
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
    ptr::NonNull,
    sync::Arc,
    time::Duration,
};

use corewire::{
    Peer, PeerEvent, Tag,
    btl::{PeerMap, fork::Origin},
    raw::{Arrived, Foreign},
};
use corewire_libfabric_sys::fid_ep;

use self::{
    answers::Answers,
    credit::Credit,
    holding::Holding,
    inbox::Inbox,
    peers::Peers,
    progress::{Polls, ProgressThread},
    report::Reports,
    tagged::Receives,
    target::Served,
};
pub use self::{control::open, list::Endpoints};
use crate::{domain::Domain, eq::Eq, object::Head, serializer::Serializer};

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
    /// How many queued sends to each peer have the user's own buffer.
    lent: RefCell<PeerMap<usize>>,
    /// How many have been copied instead. A close waits for those.
    copied: Cell<usize>,
    /// For so long with no progress.
    patience: Duration,
    origin: Origin,
    credit: Credit,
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
        self.handle(wire::MARKED_MESSAGE, Self::hear_message)?;
        self.handle(wire::GRANT, |this, message| {
            this.refuse(&message);
            this.credit.hear_grant(message.peer);
        })?;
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
                self.credit.forget(peer);
                self.lent.borrow_mut().remove(peer);
            }
            _ => {}
        }
    }
}
