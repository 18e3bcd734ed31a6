//! Endpoints: each peer's life cycle, its transport, its send queue and its credit.
//!
//! This layer owns the transports. It gives the protocols reliable, ordered messages of up to 32 KiB that are
//! never refused for want of room, and one-sided requests. It never calls them: see [`crate::completion`].

mod backlog;
mod connect;
pub mod credit;
mod disconnect;
mod helper;
mod in_transit;
mod introduction;
mod leave;
mod loopback;
mod naming;
pub mod network;
mod packing;
mod polling;
mod reassembly;
mod reminders;
mod requests;
mod routing;
mod send;
pub mod swaps;
mod table;
pub mod transports;
pub mod wire;

use std::{
    collections::{BTreeSet, VecDeque},
    time::Instant,
};

use corewire_btl::{Directory, Error, Identity, Peer, Result, Setup, params::Config};
use slotmap::DefaultKey;

pub use self::{
    backlog::Storage,
    disconnect::REMEMBERED,
    in_transit::Ticket,
    leave::disconnected_by,
    loopback::Loopback,
    packing::Unpacked,
    polling::Polled,
    send::{Flags, Pushed, Sender},
    table::{Endpoint, mark_of},
};
use self::{
    helper::Pinned,
    polling::NetworkRest,
    requests::Requests,
    routing::Routing,
    table::Table,
    transports::{Opener, Transports},
};
use crate::{
    completion::{Completion, Completions, Finished, Notice, Outcome, PeerEvent, Token},
    memory::buffers::{Buffer, Buffers},
    params,
};

bitflags::bitflags! {
    /// The work that a pass has beside reading shm's streams. A pass tests the whole word once.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Pending: u32 {
        /// Some peers are [active](Endpoints::activate).
        const PEERS = 1;
        /// Callbacks are due.
        const NOTICES = 2;
        /// Some protocols have operations that have finished.
        const FINISHED = 4;
        /// A protocol has work of its own, and sets this again in each pass while it has.
        const PROTOCOL = 8;
        /// This context has sent something to itself.
        const LOOPBACK = 16;
        /// A network has been given work since it was last polled.
        const NETWORK_WORK = 32;
        /// The networks are polled in every pass just now. This alone is no reason not to sleep.
        const NETWORK_AWAKE = 64;
        /// The helper thread has made a pass since the owner last did.
        const HELPED = 128;
    }
}

/// How far the context is in closing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Open,
    /// No operation may start. Peers are served, since they may need that to answer this context's own.
    Serving,
    /// Nothing of this context's own awaits an answer. A peer that asks for more is dismissed: one that always had
    /// another request would hold up the close.
    Refusing,
    /// The networks are closing their connections, so nothing more is sent on them.
    Lingering,
}

/// Every endpoint of a context, and what they share. The fields of the fast path come first.
#[repr(C)]
pub struct Endpoints {
    peers: Table,
    pub pending: Pending,
    pub stage: Stage,
    /// Numbers the passes.
    pub pass: u64,
    pub transports: Transports,
    pub completions: Completions,
    pub buffers: Buffers,
    /// How many things this pass has done that ran no user code.
    pub work_done: usize,
    /// Whether the helper thread is making this pass.
    pub is_helper: bool,
    /// Why no operation may start any more.
    halt: Option<Error>,
    /// By this rank or by another.
    pub is_aborted: bool,
    /// This context's own number.
    pub own: Peer,
    /// Peers with a lower number are ranks of its job.
    pub job_size: u32,
    active: VecDeque<Peer>,
    /// The peers whose transports have let go, and whose end has yet to be reported.
    gone: Vec<Peer>,
    /// The peers outside the job that have ended and are not forgotten yet, oldest first.
    departed: VecDeque<Peer>,
    /// The peers for which the helper thread has left work that runs the user's code.
    left_to_owner: Vec<Peer>,
    /// The peers that either side is disconnecting in order.
    leavers: Vec<Peer>,
    reminders: BTreeSet<(Peer, Instant)>,
    /// Whether the context listens, or has connected by name.
    pub has_manager: bool,
    /// Whether local peers that are no ranks may write to this process.
    admits_writes: bool,
    /// The peers of the queued messages that can be cancelled.
    cancellable: crate::table::Table<DefaultKey, Peer>,
    requests: Requests,
    routing: Routing,
    rest: NetworkRest,
    /// Holds the last message that was delivered from this context's own memory.
    lent: Option<Buffer>,
    /// What is kept for a handler that has outlasted a pass by the helper.
    pinned: Option<Pinned>,
    backlog_limit: usize,
    pub identity: Identity,
    directory: Directory,
    pub config: Config,
}

impl Endpoints {
    pub fn open(identity: Identity, config: &Config, openers: Vec<Opener>) -> Result<Self> {
        let directory = Directory::default();
        let mut endpoints = Self {
            peers: Table::default(),
            pending: Pending::empty(),
            stage: Stage::Open,
            pass: 0,
            transports: Transports::open(&Setup::new(identity, &directory, config), openers)?,
            completions: Completions::default(),
            buffers: Buffers::new()?,
            work_done: 0,
            is_helper: false,
            halt: None,
            is_aborted: false,
            own: Peer(0),
            job_size: 0,
            active: VecDeque::new(),
            gone: Vec::new(),
            departed: VecDeque::new(),
            left_to_owner: Vec::new(),
            leavers: Vec::new(),
            reminders: BTreeSet::new(),
            has_manager: false,
            admits_writes: config.has(&params::PEER_WRITES, "all"),
            cancellable: Default::default(),
            requests: Requests::default(),
            routing: Routing::new(config),
            rest: NetworkRest::default(),
            lent: None,
            pinned: None,
            backlog_limit: config.number(&params::BACKLOG),
            identity,
            directory,
            config: config.clone(),
        };
        endpoints.wake_network();
        Ok(endpoints)
    }

    /// Opens the network transports, unless they are open. Only peers that are given the address afterwards can use them.
    pub fn open_network(&mut self) -> Result<()> {
        self.transports.open_network(&Setup::new(self.identity, &self.directory, &self.config))?;
        self.wake_network();
        Ok(())
    }

    /// The endpoint of a peer that a user has named.
    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Result<&Endpoint> {
        self.peers.known(peer)
    }

    /// Every endpoint that is not forgotten, in no particular order.
    pub fn all(&self) -> impl Iterator<Item = (Peer, &Endpoint)> {
        self.peers.all()
    }

    /// Their numbers, in order.
    pub fn numbers(&self) -> Vec<Peer> {
        self.peers.numbers()
    }

    /// How many have not failed, this context's own included.
    pub fn live(&self) -> usize {
        self.peers.live
    }

    pub fn is_rank(&self, peer: Peer) -> bool {
        peer.0 < self.job_size
    }

    /// Whether a local `peer` may write straight to this process. The kernel cannot cut such a write short.
    pub fn admits_writes_by(&self, peer: Peer) -> bool {
        self.is_rank(peer) || (self.admits_writes && !self.peers[peer].is_named)
    }

    /// Succeeds if operations may start.
    #[inline(always)]
    pub fn check_running(&self) -> Result<()> {
        self.halt.as_ref().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// The endpoint of `peer`, if an operation to it may start.
    #[inline(always)]
    pub fn check_destination(&self, peer: Peer) -> Result<&Endpoint> {
        self.check_running()?;
        let endpoint = self.peers.known(peer)?;
        endpoint.check_welcome().map(|()| endpoint)
    }

    /// Has every later operation fail for `reason`.
    pub fn halt(&mut self, reason: Error) {
        self.halt.get_or_insert(reason);
        self.peers.close_fast_path();
    }

    /// Has `peer` pumped at the end of this pass, or of the next.
    #[inline]
    pub fn activate(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.peers[peer].is_active, true) {
            self.active.push_back(peer);
            self.pending |= Pending::PEERS;
        }
    }

    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    /// The peer that has been active longest. It no longer is.
    pub fn take_active(&mut self) -> Option<Peer> {
        let peer = self.active.pop_front()?;
        self.peers[peer].is_active = false;
        self.pending.set(Pending::PEERS, !self.active.is_empty());
        Some(peer)
    }

    pub fn notify(&mut self, notice: Notice) {
        self.completions.notices.push_back(notice);
        self.completions.notified += 1;
        self.pending |= Pending::NOTICES;
    }

    #[inline]
    pub fn complete(&mut self, completion: Option<Completion>, result: Result<()>) {
        if let Some(completion) = completion {
            self.notify(Notice::Complete(completion, result));
        }
    }

    /// Has the protocol that made `token` told of its `outcome`.
    pub fn finish(&mut self, peer: Peer, token: Token, outcome: Outcome) {
        self.completions.finished.push_back(Finished { peer, token, outcome });
        self.pending |= Pending::FINISHED;
    }

    /// Notes that the user is being told to retry, and so is owed word of room.
    pub fn owe_room(&mut self, peer: Peer) {
        self.peers[peer].wants_room = true;
    }

    /// Has `peer` [activated](Self::activate) once, when the next message to it leaves the backlog or departs.
    pub fn watch(&mut self, peer: Peer) {
        self.peers[peer].is_watched = true;
    }

    /// Tells the user, if they are waiting to retry, that something has left.
    #[inline]
    pub fn announce_room(&mut self, peer: Peer) {
        if self.peers[peer].credit.postponed > 0 || std::mem::take(&mut self.peers[peer].is_watched) {
            self.activate(peer);
        }
        if std::mem::take(&mut self.peers[peer].wants_room) {
            self.notify(Notice::Peer(peer, PeerEvent::Room));
        }
    }

    /// Keeps `buffer` while a handler reads it, which is until the next one is lent.
    pub fn lend(&mut self, buffer: Buffer) {
        if let Some(last) = self.lent.replace(buffer) {
            self.buffers.give(last);
        }
    }
}

/// The number of a forgotten peer may be left in a list or an offer, and finds an endpoint that has failed.
impl std::ops::Index<Peer> for Endpoints {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &Endpoint {
        &self.peers[peer]
    }
}
