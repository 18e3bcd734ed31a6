//! The TCP connections of a provider that runs on them.
//!
//! It opens them as peers come, lets every child inherit them, and completes a send once the local kernel has it.
//! So a dead rank's child would answer for it, and a cut link would go unnoticed until TCP gave up. The provider does
//! not say which sockets are its own: they are those at this endpoint's address, or connected to a peer's.

use std::{
    collections::{BTreeMap, HashMap, HashSet, btree_map::Entry},
    net::SocketAddr,
    os::fd::{BorrowedFd, RawFd},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use corewire_btl::{
    Peer,
    fork::{Origin, Withheld},
};
use corewire_wire::{TcpInfo, Watchdog};
use rustix::net::{SocketAddrAny, SocketType, getpeername, getsockname, sockopt};

/// A search looks at every socket of the process. With more than these, it waits for a tick and serves many peers.
const FEW: usize = 128;
/// How long the provider may take to close connections that have been cut.
const NOTICE: Duration = Duration::from_secs(2);

/// How many of the process's endpoints have a peer at each address.
static LISTED: Mutex<BTreeMap<SocketAddr, usize>> = Mutex::new(BTreeMap::new());

fn listed() -> MutexGuard<'static, BTreeMap<SocketAddr, usize>> {
    LISTED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unlist(address: &SocketAddr) {
    if let Entry::Occupied(mut endpoints) = listed().entry(*address) {
        *endpoints.get_mut() -= 1;
        if *endpoints.get() == 0 {
            endpoints.remove();
        }
    }
}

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
    local_port: u16,
    watchdog: Watchdog,
}

impl Connection {
    /// Another endpoint of this process may have dialled the same peer.
    fn is_surely_own(&self) -> bool {
        self.role != Role::Dialled
            || self.remote.is_some_and(|remote| listed().get(&remote).is_none_or(|&count| count == 1))
    }
}

#[derive(Debug)]
pub struct Sockets {
    own: SocketAddr,
    peers: HashMap<SocketAddr, Peer>,
    /// Where peers have said that their connections to this endpoint come from.
    callers: HashMap<Peer, SocketAddr>,
    found: HashMap<RawFd, Connection>,
    /// How many sockets the last search looked at.
    searched: usize,
    owes_search: bool,
    last_watch: Instant,
    origin: Origin,
}

impl Sockets {
    /// For the endpoint at `own`.
    pub fn new(own: SocketAddr) -> Self {
        let (peers, callers, found) = Default::default();
        let (last_watch, origin) = (Instant::now(), Origin::here());
        let mut sockets =
            Self { own, peers, callers, found, searched: 0, owes_search: false, last_watch, origin };
        sockets.search();
        sockets
    }

    pub fn add_peer(&mut self, peer: Peer, address: SocketAddr) {
        if self.peers.insert(address, peer).is_none() {
            *listed().entry(address).or_default() += 1;
        }
    }

    pub fn remove_peer(&mut self, peer: Peer) {
        self.peers.extract_if(|_, other| *other == peer).for_each(|(address, _)| unlist(&address));
        self.callers.remove(&peer);
    }

    /// The port from which this side has connected to `peer`, if it has.
    pub fn port_towards(&mut self, peer: Peer) -> Option<u16> {
        let address = Some(self.address_of(peer)?);
        if self.owes_search {
            self.search();
        }
        let is_its = |connection: &&Connection| {
            connection.remote == address && connection.is_surely_own() && connection.socket.is_open()
        };
        self.found.values().find(is_its).map(|connection| connection.local_port)
    }

    /// Notes that `peer` has connected from `port`.
    pub fn add_caller(&mut self, peer: Peer, port: u16) {
        self.callers.extend(self.address_of(peer).map(|address| (peer, SocketAddr::new(address.ip(), port))));
    }

    fn address_of(&self, peer: Peer) -> Option<SocketAddr> {
        self.peers.iter().find(|&(_, &other)| other == peer).map(|(&address, _)| address)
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
        for (&descriptor, Connection { remote, watchdog, .. }) in &mut self.found {
            let info = TcpInfo::of(descriptor);
            if !info.is_overdue() {
                *watchdog = Watchdog::default();
            } else if watchdog.has_expired(now, info, silence) {
                silent.extend(remote.map(|remote| remote.ip()));
            }
        }
        let is_silent =
            |connection: &&Connection| connection.remote.is_some_and(|remote| silent.contains(&remote.ip()));
        self.found.values().filter(is_silent).for_each(|connection| connection.socket.shut_down());
        self.peers
            .iter()
            .filter_map(|(address, &peer)| silent.contains(&address.ip()).then_some(peer))
            .collect()
    }

    /// Breaks the connections to `peer`. Returns false if one is spared that may be that peer's or another's: an
    /// accepted connection shows only its host, unless its peer has told its port.
    pub fn cut(&mut self, peer: Peer, is_open: impl Fn(Peer) -> bool) -> bool {
        let Some(address) = self.address_of(peer) else { return true };
        if self.owes_search {
            self.search();
        }
        let has_neighbour = self.peers.iter().any(|(at, &other)| at.ip() == address.ip() && is_open(other));
        let mut is_cut = true;
        for connection in self.found.values().filter(|connection| connection.socket.is_open()) {
            let is_its = match (connection.role, connection.remote) {
                (Role::Dialled, Some(remote)) if remote == address => connection.is_surely_own(),
                (Role::Accepted, Some(remote)) if self.callers.get(&peer) == Some(&remote) => true,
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
        Some(Connection { socket, role, remote, local_port: local.port(), watchdog: Watchdog::default() })
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        // A forked child may have inherited the lock.
        if self.origin.is_here() {
            self.peers.keys().for_each(unlist);
        }
    }
}
