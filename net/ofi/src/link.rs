//! What is known of one peer, and the table of them all. No I/O.

use std::{
    mem,
    ops::{Index, IndexMut},
    time::Duration,
};

use corewire_btl::{Error, Outgoing, Peer, PeerMap};
use corewire_fabric::sys::fi_addr_t;
use corewire_wire::record;

use crate::{
    buffer::Buffer,
    packet::Route,
    pulse,
    window::{Inflow, Outflow},
};

#[derive(Debug)]
pub enum State {
    /// It carries traffic, or will once the peer's route is known.
    Open,
    /// It has failed, but what the peer sent may still be arriving: perhaps even a goodbye.
    Doomed(Error),
    /// It is over, but the provider may still hold operations.
    Ended(Error),
    /// The provider has forgotten the peer too.
    Forgotten(Error),
}

bitflags::bitflags! {
    /// Packets other than data that are to be sent. A flag cannot be refused for want of room.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Signals: u8 {
        const HELLO = 1;
        const WELCOME = 2;
        const CREDIT = 4;
        const GOODBYE = 8;
        const FAREWELL = 16;
    }
}

/// A data packet that has not gone to the provider, and that later messages may join.
#[derive(Debug)]
pub struct Held {
    pub buffer: Buffer,
    /// How many of its bytes are used, with the prefix and the header.
    pub len: usize,
    pub messages: u32,
}

impl Held {
    /// Adds `message`, if it fits.
    #[inline(always)]
    pub fn append(&mut self, message: &Outgoing<'_>) -> bool {
        let Some(size) = record::pack(&mut self.buffer.bytes()[self.len..], message) else { return false };
        self.len += size;
        self.messages += 1;
        true
    }
}

/// The records of a packet that came before its turn, copied so that they hold up no receive buffer.
#[derive(Debug)]
pub struct Early(pub Vec<u64>);

#[derive(Debug)]
pub struct Link {
    pub state: State,
    pub destination: fi_addr_t,
    /// What packets from the peer must show.
    pub own_route: Route,
    /// What packets to it must show.
    pub route: Option<Route>,
    pub outflow: Outflow,
    pub inflow: Inflow<Early>,
    pub held: Option<Held>,
    pub owed: Signals,
    pub sent: Signals,
    /// The body of the hello, until the peer's route is known.
    pub hello: Vec<u8>,
    /// How many times it has been repeated.
    pub repeats: u32,
    /// How many packets the provider has.
    pub packets: u32,
    /// How many requests have yet to end.
    pub requests: u32,
    /// How many have been ended, though the provider still has their buffers.
    pub abandoned: u32,
    /// A send was answered "full".
    pub wants_room: bool,
    /// It broke the protocol, so even what it sent before is not delivered.
    pub is_muted: bool,
    /// The peer has said that it is closing, or has answered this side's goodbye or failure.
    pub has_parted: bool,
    /// The peer has been told which of its TCP connections is this side's, if it could not know.
    pub has_told_port: bool,
    /// Set if the peer is on this host.
    pub pulse: Option<pulse::Name>,
    /// The pulse was missing at the last tick.
    pub was_gone: bool,
    /// Since the last sign of life or change of state, counting only time in which this side polled.
    pub quiet: Duration,
    /// Since when the provider has refused every packet for want of memory.
    pub short_since: Option<Duration>,
    is_listed: bool,
}

impl Link {
    pub fn new(destination: fi_addr_t, own_route: Route, pulse: Option<pulse::Name>) -> Self {
        Self {
            state: State::Open,
            destination,
            own_route,
            route: None,
            outflow: Outflow::new(),
            inflow: Inflow::new(),
            held: None,
            owed: Signals::empty(),
            sent: Signals::empty(),
            hello: Vec::new(),
            repeats: 0,
            packets: 0,
            requests: 0,
            abandoned: 0,
            was_gone: false,
            wants_room: false,
            is_muted: false,
            has_parted: false,
            has_told_port: false,
            pulse,
            quiet: Duration::ZERO,
            short_since: None,
            is_listed: false,
        }
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Why it is over, if it is.
    #[inline(always)]
    pub fn ending(&self) -> Option<&Error> {
        match &self.state {
            State::Open | State::Doomed(_) => None,
            State::Ended(reason) | State::Forgotten(reason) => Some(reason),
        }
    }

    /// Whether the provider has any put, get or atomic of this side's.
    pub fn has_requests(&self) -> bool {
        self.requests + self.abandoned > 0
    }

    /// Whether a data packet may go to the provider now.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.is_open() && self.route.is_some() && self.outflow.has_room()
    }

    /// Takes the route from the peer's hello or welcome. Either makes this side's hello needless.
    pub fn learn_route(&mut self, route: Route) {
        self.route.get_or_insert(route);
        self.owed.remove(Signals::HELLO);
        self.hello = Vec::new();
    }

    /// Notes that the peer, or its kernel or NIC, has answered. A hello's completion does not count: whoever took
    /// it may be a stranger.
    #[inline(always)]
    pub fn note_answer(&mut self) {
        if self.is_open() && self.route.is_some() {
            self.quiet = Duration::ZERO;
        }
    }
}

/// The links by peer, and a list of those that have something to send or report.
#[derive(Debug, Default)]
pub struct Links {
    all: PeerMap<Box<Link>>,
    listed: Vec<Peer>,
}

impl Links {
    #[inline(always)]
    pub fn get(&mut self, peer: Peer) -> Option<&mut Link> {
        self.all.get_mut(peer).map(Box::as_mut)
    }

    pub fn insert(&mut self, peer: Peer, link: Link) {
        self.all.insert(peer, Box::new(link));
    }

    pub fn remove(&mut self, peer: Peer) {
        self.listed.retain(|&listed| listed != peer);
        self.all.remove(peer);
    }

    /// Every peer that has a link.
    pub fn peers(&self) -> impl Iterator<Item = Peer> + use<> {
        self.all.peers().into_iter()
    }

    /// Puts a link on the list.
    #[inline(always)]
    pub fn list(&mut self, peer: Peer) {
        if !mem::replace(&mut self[peer].is_listed, true) {
            self.listed.push(peer);
        }
    }

    #[inline(always)]
    pub fn any_listed(&self) -> bool {
        !self.listed.is_empty()
    }

    /// Moves the list into `peers`, which is empty.
    pub fn take_listed(&mut self, peers: &mut Vec<Peer>) {
        mem::swap(&mut self.listed, peers);
        peers.iter().for_each(|&peer| self[peer].is_listed = false);
    }
}

impl Index<Peer> for Links {
    type Output = Link;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &Link {
        self.all.get(peer).expect("a link outlasts its operations")
    }
}

impl IndexMut<Peer> for Links {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut Link {
        self.get(peer).expect("a link outlasts its operations")
    }
}
