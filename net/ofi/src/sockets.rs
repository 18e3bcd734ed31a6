//! The TCP connections of a provider that runs on them.
//!
//! It opens them as peers come, lets every child inherit them, and completes a send once the local kernel has it.
//! So a dead rank's child would answer for it, and a cut link would go unnoticed until TCP gave up. The provider does
//! not say which sockets are its own: they are those at this endpoint's address, or connected to a peer's.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    os::fd::{BorrowedFd, RawFd},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use corewire_btl::{Peer, fork::Withheld};
use corewire_wire::{Reading, Vigil};
use rustix::net::{SocketAddrAny, SocketType, getpeername, getsockname, sockopt};

/// A search looks at every socket of the process. With more than these, it waits for a tick and serves many peers.
const FEW: usize = 128;
/// How long the provider may take to close connections that have been cut.
const NOTICE: Duration = Duration::from_secs(2);

/// How many [`Sockets`] the process has.
static ENDPOINTS: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Listener,
    Accepted,
    Dialled,
}

#[derive(Debug)]
struct Connection {
    socket: Withheld,
    role: Role,
    remote: Option<SocketAddr>,
    vigil: Vigil,
}

impl Connection {
    /// Another endpoint of this process may have dialled the same peer.
    fn is_surely_own(&self) -> bool {
        self.role != Role::Dialled || ENDPOINTS.load(Relaxed) == 1
    }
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
        ENDPOINTS.fetch_add(1, Relaxed);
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
        for (&descriptor, Connection { remote, vigil, .. }) in &mut self.found {
            let reading = Reading::of(descriptor);
            if !reading.is_overdue() {
                *vigil = Vigil::default();
            } else if vigil.is_over(now, reading, silence) {
                silent.extend(remote.map(|remote| remote.ip()));
            }
        }
        let is_silent =
            |connection: &&Connection| connection.remote.is_some_and(|remote| silent.contains(&remote.ip()));
        self.found.values().filter(is_silent).for_each(|connection| connection.socket.shut_down());
        self.peers
            .iter()
            .filter(|(address, _)| silent.contains(&address.ip()))
            .map(|(_, &peer)| peer)
            .collect()
    }

    /// Breaks the connections to `peer`. Returns false if one is spared that may be that peer's or another's: an
    /// accepted connection shows only its host.
    pub fn cut(&self, peer: Peer, is_open: impl Fn(Peer) -> bool) -> bool {
        let Some((&address, _)) = self.peers.iter().find(|&(_, &other)| other == peer) else { return true };
        let has_neighbour = self.peers.iter().any(|(at, &other)| at.ip() == address.ip() && is_open(other));
        let mut is_cut = true;
        for connection in self.found.values().filter(|connection| connection.socket.is_open()) {
            let is_its = match (connection.role, connection.remote) {
                (Role::Dialled, Some(remote)) if remote == address => connection.is_surely_own(),
                (Role::Accepted, Some(remote)) if remote.ip() == address.ip() => !has_neighbour,
                _ => continue,
            };
            if is_its {
                connection.socket.shut_down();
            }
            is_cut &= is_its;
        }
        is_cut
    }

    /// Breaks every connection, and calls `poll` until the provider has closed them. Returns whether it has.
    pub fn cut_all(&mut self, mut poll: impl FnMut()) -> bool {
        let started = Instant::now();
        while started.elapsed() < NOTICE {
            poll();
            self.search();
            let (listeners, connections): (Vec<_>, Vec<_>) =
                self.found.values().partition(|connection| connection.role == Role::Listener);
            // A search that misses the listener, as with no /proc, has missed the rest.
            if listeners.is_empty() || !connections.iter().all(|connection| connection.is_surely_own()) {
                return false;
            }
            if connections.is_empty() {
                return true;
            }
            connections.iter().for_each(|connection| connection.socket.shut_down());
        }
        false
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
        let role = match sockopt::socket_acceptconn(socket).ok()? {
            true => Role::Listener,
            false if local == self.own => Role::Accepted,
            false => Role::Dialled,
        };
        // SAFETY: a child makes no call on the endpoint, not even to close it.
        let socket = unsafe { Withheld::new(descriptor) }?;
        Some(Connection { socket, role, remote, vigil: Vigil::default() })
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        ENDPOINTS.fetch_sub(1, Relaxed);
    }
}
