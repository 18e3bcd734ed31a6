//! The TCP connections of a provider that runs on them.
//!
//! It opens them as peers come, lets every child inherit them, and completes a send once the local kernel has it.
//! So a dead rank's child would answer for it, and a cut link would go unnoticed until TCP gave up. The provider does
//! not say which sockets are its own: they are those at this endpoint's address, or connected to a peer's.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    os::fd::{BorrowedFd, RawFd},
    time::{Duration, Instant},
};

use corewire_btl::{Peer, fork::Withheld};
use corewire_wire::{Reading, Vigil};
use rustix::net::{SocketAddrAny, SocketType, getpeername, getsockname, sockopt};

/// A search looks at every socket of the process. With more than these, it waits for a tick and serves many peers.
const FEW: usize = 128;

#[derive(Debug)]
struct Connection {
    socket: Withheld,
    /// The listener has none.
    host: Option<IpAddr>,
    vigil: Vigil,
}

#[derive(Debug)]
pub struct Sockets {
    own: SocketAddr,
    peers: HashMap<SocketAddr, Peer>,
    found: HashMap<RawFd, Connection>,
    /// How many sockets the last search looked at.
    searched: usize,
    owes_search: bool,
    last_watch: Instant,
}

impl Sockets {
    /// For the endpoint at `own`.
    pub fn new(own: SocketAddr) -> Self {
        let (peers, found) = (HashMap::new(), HashMap::new());
        let mut sockets =
            Self { own, peers, found, searched: 0, owes_search: false, last_watch: Instant::now() };
        sockets.search();
        sockets
    }

    pub fn add_peer(&mut self, peer: Peer, address: SocketAddr) {
        self.peers.insert(address, peer);
    }

    pub fn remove_peer(&mut self, peer: Peer) {
        self.peers.retain(|_, other| *other != peer);
    }

    /// Follows whatever may have had the provider make a connection.
    pub fn expect_new(&mut self) {
        self.owes_search = true;
        if self.searched <= FEW {
            self.search();
        }
    }

    /// Returns the peers on the hosts whose kernels have left a connection unanswered for `silence`. It breaks the
    /// connections to those hosts, or the provider would keep the buffers of their puts and gets.
    pub fn tick(&mut self, silence: Duration) -> Vec<Peer> {
        let now = Instant::now();
        let watches = !self.peers.is_empty() && now - self.last_watch >= silence / 8;
        if self.owes_search || watches {
            self.search();
        }
        if !watches {
            return Vec::new();
        }
        self.last_watch = now;
        let mut silent = HashSet::new();
        for (&descriptor, Connection { host, vigil, .. }) in &mut self.found {
            let reading = Reading::of(descriptor);
            if !reading.is_overdue() {
                *vigil = Vigil::default();
            } else if vigil.is_over(now, reading, silence) {
                silent.extend(*host);
            }
        }
        let is_silent = |connection: &&Connection| connection.host.is_some_and(|host| silent.contains(&host));
        self.found.values().filter(is_silent).for_each(|connection| connection.socket.shut_down());
        self.peers
            .iter()
            .filter(|(address, _)| silent.contains(&address.ip()))
            .map(|(_, &peer)| peer)
            .collect()
    }

    fn search(&mut self) {
        let all = corewire_fabric::sockets();
        (self.searched, self.owes_search) = (all.len(), false);
        self.found.retain(|_, connection| connection.socket.is_open());
        for descriptor in all {
            if !self.found.contains_key(&descriptor)
                && let Some(connection) = self.recognise(descriptor)
            {
                self.found.insert(descriptor, connection);
            }
        }
    }

    fn recognise(&self, descriptor: RawFd) -> Option<Connection> {
        // SAFETY: it is only asked about, so nothing is harmed if another thread has closed it since.
        let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
        // A name has no flow or scope, so neither may what it is compared with.
        let plain = |address: SocketAddrAny| {
            SocketAddr::try_from(address).ok().map(|address| SocketAddr::new(address.ip(), address.port()))
        };
        let local = getsockname(socket).ok().and_then(plain)?;
        let remote = getpeername(socket).ok().flatten().and_then(plain);
        let is_its = local == self.own || remote.is_some_and(|remote| self.peers.contains_key(&remote));
        if !is_its || sockopt::socket_type(socket) != Ok(SocketType::STREAM) {
            return None;
        }
        // SAFETY: a child makes no call on the endpoint, not even to close it.
        let socket = unsafe { Withheld::new(descriptor) }?;
        Some(Connection { socket, host: remote.map(|remote| remote.ip()), vigil: Vigil::default() })
    }
}
