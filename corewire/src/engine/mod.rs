//! The engine: all of a context's state, and the protocols above its transports.
//!
//! It takes no lock, never blocks, and never runs or drops user code. [`Core`](crate::cell::Core) gives it
//! to one caller at a time.

mod backlog;
pub mod closing;
mod credit;
mod cutoff;
mod departed;
mod departures;
mod dump;
mod flights;
mod gather;
mod glance;
pub mod handlers;
mod job;
mod large;
pub mod notices;
mod pace;
mod parcels;
mod peers;
mod pieces;
pub mod receiving;
mod replies;
pub mod reservations;
pub mod rma;
mod routing;
mod sending;
mod swaps;
mod table;
mod transports;
mod unclaimed;
mod vigil;
pub mod wire;

use std::{collections::VecDeque, ptr::NonNull, time::Duration};

use corewire_btl::{Directory, Error, Identity, Incoming, Peer, Result, Setup, Sleep, error, params::Config};
use corewire_shm::Shm;

pub use self::large::DroppedOffers;
use self::{
    gather::Gather,
    handlers::Handlers,
    job::Job,
    large::Large,
    notices::Notices,
    peers::Peers,
    reservations::Reservations,
    rma::Rma,
    transports::{Route, Transports},
};
use crate::{
    address::Address,
    buffers::{Buffer, Buffers},
    options::Opener,
    params,
};

#[repr(C)]
pub struct Engine {
    peers: Peers,
    /// The transport that the pass has reached.
    polling: Route,
    pace: pace::Pace,
    /// Why no operation may start any more.
    halt: Option<Error>,
    /// How many things this pass has done that ran no user code.
    busy: usize,
    /// The peers that have work which waits for nothing.
    active: VecDeque<Peer>,
    pub notices: Notices,
    vigil: vigil::Vigil,
    transports: Transports,
    large: Large,
    rma: Rma,
    flights: flights::Flights,
    gather: Option<Gather>,
    pub handlers: Handlers,
    reservations: Reservations,
    job: Job,
    routing: routing::Routing,
    close: closing::Close,
    /// The peers outside the job that have ended and are not forgotten yet, oldest first.
    departed: VecDeque<Peer>,
    /// Holds the last message that was delivered from the engine's own memory.
    lent: Option<Buffer>,
    /// A parcel that has just arrived.
    unpacked: Option<Incoming>,
    buffers: Buffers,
    backlog_limit: usize,
    identity: Identity,
    directory: Directory,
    config: Config,
    /// Deaths that no listener has heard of.
    pub unheard: VecDeque<Error>,
}

impl Engine {
    pub fn open(identity: Identity, config: &Config, openers: Vec<Opener>, notices: Notices) -> Result<Self> {
        crate::logging::start(config);
        let directory = Directory::default();
        Ok(Self {
            peers: Peers::default(),
            polling: Route::SHM,
            pace: pace::Pace::default(),
            halt: None,
            gather: None,
            rma: Rma::new(peers::mark_of(identity), config.is_on(&params::EMULATE)),
            busy: 0,
            active: VecDeque::new(),
            notices,
            transports: Transports::open(&Setup::new(identity, &directory, config), openers)?,
            large: Large::default(),
            handlers: Handlers::new(config.number(&params::UNCLAIMED_MAX)),
            reservations: Reservations::default(),
            job: Job::default(),
            routing: routing::Routing::new(config),
            close: closing::Close::default(),
            departed: VecDeque::new(),
            lent: None,
            unpacked: None,
            vigil: vigil::Vigil::new(),
            flights: flights::Flights::default(),
            buffers: Buffers::new()?,
            backlog_limit: config.number(&params::BACKLOG),
            identity,
            directory,
            config: config.clone(),
            unheard: VecDeque::new(),
        })
    }

    /// Opens the network transports, unless they are open. It changes the address, so it comes before any peer.
    pub fn open_network(&mut self) -> Result<()> {
        self.transports.open_network(&Setup::new(self.identity, &self.directory, &self.config))
    }

    pub fn address(&mut self) -> Vec<u8> {
        self.transports.address(self.identity)
    }

    /// Succeeds if a transport reaches `address`. It connects to nothing.
    pub fn reaches(&mut self, address: &[u8]) -> Result<()> {
        self.transports.choose(&Address::parse(address)?, &[]).map(drop)
    }

    /// See [`Shm::reach_for`].
    pub fn reach_for(&mut self, address: &[u8]) -> Result<bool> {
        let address = Address::parse(address)?;
        match (&mut self.transports.shm, address.part(Shm::NAME)) {
            (Some(shm), Some(part)) => shm.reach_for(address.identity, part),
            _ => Ok(false),
        }
    }

    /// Connects to every rank of a job, so that each one's number is its rank. No peer is known yet.
    pub fn form_job(&mut self, rank: u32, addresses: &[Vec<u8>]) -> Result<()> {
        self.job = Job::new(rank, addresses.len() as u32);
        for (other, address) in addresses.iter().enumerate() {
            if self.directory.number(Address::parse(address)?.identity).index() != other {
                return Err(error!(Address, "rank {other} has the address of an earlier rank"));
            }
        }
        // Each starts above itself, so that they do not all knock at rank 0 first.
        for other in (0..addresses.len()).map(|step| (rank as usize + step) % addresses.len()) {
            self.connect(&addresses[other]).map_err(|error| error.within(format_args!("rank {other}")))?;
        }
        Ok(())
    }

    /// The number of the peer at `address`, if it has one.
    pub fn find(&self, address: &[u8]) -> Result<Option<Peer>> {
        Ok(self
            .directory
            .find(Address::parse(address)?.identity)
            .filter(|&peer| self.peers.find(peer).is_some()))
    }

    /// The error that `peer` has failed with, if it has.
    #[inline(always)]
    pub fn check_peer(&self, peer: Peer) -> Result<()> {
        self.peers.known(peer)?.check()
    }

    /// A peer to which a send has not completed, if there is one.
    pub fn awaited_peer(&self) -> Option<Peer> {
        self.peers
            .all()
            .find(|(_, state)| {
                !state.backlog.is_empty()
                    || !state.departures.is_empty()
                    || state.lanes.is_sending()
                    || state.ledger.is_holding()
            })
            .map(|(peer, _)| peer)
    }

    /// Whether a pass is due even if no transport has an event.
    pub fn needs_pass(&self) -> bool {
        self.has_work() || self.notices.count() > 0
    }

    pub fn arm(&mut self) -> Sleep {
        let mut sleep = Sleep::default();
        if self.needs_pass() {
            sleep.wake_after(Duration::ZERO);
        }
        for route in self.transports.routes() {
            self.transports.get(route).arm(&mut sleep);
        }
        if self.rma.is_open_to_nic() && self.vigil.peopled {
            self.vigil.limit_blind(&mut sleep);
        }
        self.routing.limit(&mut sleep);
        self.end_network_rest();
        sleep
    }

    /// Each transport's name and counters, and then the engine's own.
    pub fn counters(&mut self) -> Vec<(&'static str, Vec<(&'static str, u64)>)> {
        let backlog = vec![("bytes", self.peers.all().map(|(_, state)| state.backlog.charged as u64).sum())];
        let transports = &mut self.transports;
        let groups = transports
            .routes()
            .into_iter()
            .map(|route| (transports.attributes(route).name, transports.counters(route)));
        let (large, unclaimed) = (self.large.counters(), self.handlers.unclaimed.counters());
        groups.chain([("backlog", backlog), ("large", large), ("unclaimed", unclaimed)]).collect()
    }

    pub fn has_closed_transports(&self) -> bool {
        self.transports.closed
    }

    /// Whether this is a rank of a job of several, and every peer but itself has ended.
    pub fn is_alone(&self) -> bool {
        self.job.has_others() && self.peers.live() <= 1
    }

    /// Whether it is also without a listener, and has nothing under way.
    pub fn is_deserted(&self) -> bool {
        self.is_alone()
            && !self.handlers.has_listener()
            && !self.needs_pass()
            && self.awaited_peer().is_none()
            && !self.peers[self.job.own()].ledger.is_open()
    }

    #[inline]
    fn check_running(&self) -> Result<()> {
        self.halt.as_ref().map_or(Ok(()), |error| Err(error.clone()))
    }

    fn halt(&mut self, reason: Error) {
        self.halt.get_or_insert(reason);
        self.peers.allow_direct_sends(false);
    }

    /// Keeps `buffer` while a handler reads it.
    fn lend(&mut self, buffer: Buffer) -> NonNull<u8> {
        let data = buffer.data();
        if let Some(last) = self.lent.replace(buffer) {
            self.buffers.give(last);
        }
        data
    }
}

/// The table key that a user or a peer calls `name`. A name that was never given out finds nothing.
#[inline(always)]
fn key_named<K: slotmap::Key>(name: u64) -> K {
    // `from_ffi` sets a bit of the version, so without the check two names would find each entry.
    Some(slotmap::KeyData::from_ffi(name)).filter(|key| key.as_ffi() == name).map_or_else(K::null, K::from)
}
