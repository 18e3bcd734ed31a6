//! How an endpoint comes to be: by this side's connect, or by the peer's.

use corewire_btl::{ErrorKind, Identity, Peer, Result, error};
use corewire_shm::Shm;

use super::{
    Endpoint, Endpoints,
    credit::quantum,
    mark_of,
    table::{Health, NO_TRANSPORT},
    transports::{Choice, Route},
};
use crate::{
    address::{self, Address},
    completion::{Notice, PeerEvent},
};

impl Endpoints {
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

    /// The number of the peer at `address`, if it has one.
    pub fn find(&self, address: &[u8]) -> Result<Option<Peer>> {
        let peer = self.directory.find(Address::parse(address)?.identity);
        Ok(peer.filter(|&peer| self.peers.find(peer).is_some()))
    }

    /// Connects to every rank of a job, so that each one's number is its rank. No peer is known yet.
    pub fn form_job(&mut self, rank: u32, addresses: &[Vec<u8>]) -> Result<()> {
        (self.own, self.job_size) = (Peer(rank), addresses.len() as u32);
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

    /// Connects to `address`, unless it is a known peer's.
    pub fn connect(&mut self, bytes: &[u8]) -> Result<Peer> {
        self.check_running()?;
        let address = Address::parse(bytes)?;
        let peer = match self.directory.find(address.identity).filter(|&peer| self.peers.find(peer).is_some())
        {
            Some(peer) => self.peers[peer].check().map(|()| peer)?,
            None => {
                let peer = self.connect_anew(&address, bytes)?;
                // A thread that sleeps on this context has to arm again, since the connection may need it.
                self.activate(peer);
                peer
            }
        };
        let is_news = self.peers[peer].address.is_empty() || !address::is_partial(bytes);
        if is_news && self.transports.networks().any(|route| route != self.peers[peer].route) {
            self.peers[peer].address = bytes.into();
        }
        Ok(peer)
    }

    fn connect_anew(&mut self, address: &Address<'_>, bytes: &[u8]) -> Result<Peer> {
        let choice = self.transports.choose(address, &[]);
        // A peer that has connected by shm and then ended is out of its reach, but what it sent is there, and its
        // end must come after that. This look follows the choice, so that no hello can fall between the two.
        if !matches!(choice, Ok(Choice { route: Route::LOCAL | Route::SELF, .. }))
            && let Some(peer) = self.transports.shm.as_mut().and_then(|shm| shm.find_caller(address.identity))
        {
            self.add_peer(peer, Route::LOCAL);
            log::info!("{peer} is on shm, by which it has connected");
            return Ok(peer);
        }
        let Choice { mut route, mut part, mut passed_over } = choice?;
        let (peer, mut refused) = (self.directory.number(address.identity), Vec::new());
        while let Err(refusal) = self.transports.get(route).connect(peer, address.identity, part) {
            refused.push((route, refusal.clone()));
            // A peer that shm reaches takes shm without asking, so only a network can stand in for a network.
            let next = self.transports.choose(address, &refused).ok();
            let Some(next) = next.filter(|next| route.is_network() && next.route.is_network()) else {
                self.note_departure(peer);
                return Err(refusal);
            };
            Choice { route, part, passed_over } = next;
        }
        self.add_peer(peer, route);
        if self.transports.networks().any(|other| other != route) {
            self.peers[peer].address = bytes.into();
            self.begin_negotiation(peer, refused);
        }
        let name = self.transports.attributes(route).name;
        passed_over.iter().for_each(|why| log::info!("{peer} is not on {why}"));
        log::info!("{peer} is on {name}, the best that reaches it");
        Ok(peer)
    }

    /// Connects the network on `route` to `peer`, if it is not.
    pub fn connect_aside(&mut self, peer: Peer, route: Route) -> Result<()> {
        if self.peers[peer].route != route && !self.peers[peer].asides.contains(&route) {
            let (identity, part) = self.reach_aside(peer, route)?;
            self.transports.get(route).connect(peer, identity, &part)?;
            self.peers[peer].asides.push(route);
            log::info!(
                "{peer} is also on {}, for what only a NIC may run",
                self.transports.attributes(route).name
            );
            self.note_connection(route);
        }
        Ok(())
    }

    /// What the network on `route` needs to connect to a peer whose route it is not, if it reaches it.
    pub fn reach_aside(&mut self, peer: Peer, route: Route) -> Result<(Identity, Vec<u8>)> {
        if self.peers[peer].dead_ends.contains(&route) {
            return Err(error!(Unreachable, "it did not connect when the route was chosen"));
        }
        let address = Address::parse(&self.peers.known(peer)?.address).map_err(|_| {
            error!(Unreachable, "it connected first, and this side has not been given its address")
        })?;
        let part = self.transports.reaches(route, &address)?;
        Ok((address.identity, part.to_vec()))
    }

    /// The transport that reaches `peer`, and why.
    pub fn describe(&mut self, peer: Peer) -> Result<String> {
        let route = self.route_of(peer)?;
        let (name, why) = (self.transports.attributes(route).name, self.transports.get(route).describe(peer));
        let path = if why.is_empty() { name.to_owned() } else { format!("{name}: {why}") };
        Ok(path + &self.describe_fallback(peer))
    }

    /// The name of the transport that reaches `peer`.
    pub fn transport_name(&self, peer: Peer) -> Result<&'static str> {
        Ok(self.transports.attributes(self.route_of(peer)?).name)
    }

    /// It fails for a peer that has been forgotten.
    fn route_of(&self, peer: Peer) -> Result<Route> {
        match self.peers.known(peer)? {
            Endpoint { route: Route::NONE, health: Health::Failed(reason), .. } => Err(reason.clone()),
            state => Ok(state.route),
        }
    }

    fn add_peer(&mut self, peer: Peer, route: Route) {
        self.note_connection(route);
        let sender =
            self.transports.shm.as_ref().filter(|_| route.is_local()).and_then(|shm| shm.sender(peer));
        let (mark, transport_mark) =
            (self.directory.identity(peer).map_or(0, mark_of), self.transports.mark(route));
        self.peers.add(
            peer,
            Endpoint { route, sender, mark, transport_mark, ..Endpoint::default() },
            quantum(self.backlog_limit),
        );
    }

    pub(super) fn transport_mark(&self, route: Route, is_named: bool) -> u64 {
        if is_named && !self.transports.attributes(route).lets_go {
            NO_TRANSPORT
        } else {
            self.transports.mark(route)
        }
    }

    /// Whether `peer` is on a network, and nothing has passed between the two yet.
    pub fn is_idle(&mut self, peer: Peer) -> bool {
        let networks = Vec::from_iter(self.transports.networks());
        self.peers[peer].route.is_network()
            && self.peers[peer].backlog.is_empty()
            && networks.into_iter().all(|route| self.transports.get(route).is_idle(peer))
    }

    /// Has `peer` fail with this `kind` of error, if it turns out that no connection to it can be made.
    pub fn presume(&mut self, peer: Peer, kind: ErrorKind) {
        self.peers[peer].presumed = Some(kind);
    }

    pub(super) fn hear_connected(&mut self, peer: Peer, route: Route) {
        // A known peer may have connected beside its route, to use the NIC.
        self.note_connection(route);
        if self.peers.find(peer).is_none() {
            // Such a peer may also outrun its own hello on shm.
            let is_local = |shm: &mut Shm| route.is_network() && shm.has_heard_from(peer);
            let route = if self.transports.shm.as_mut().is_some_and(is_local) { Route::LOCAL } else { route };
            self.add_peer(peer, route);
            // A client has this context's address, and may have kept it.
            if self.has_manager {
                self.mark_named(peer);
            }
            log::info!("{peer} is on {}, by which it has connected", self.transports.attributes(route).name);
            self.notify(Notice::Peer(peer, PeerEvent::Connected));
            self.begin_negotiation(peer, Vec::new());
        }
        match self.peers[peer].check() {
            Ok(()) => self.note_candidate(peer, route),
            // It has fallen back too late. Left unanswered, it would wait for ever.
            Err(reason) if route != self.peers[peer].route => {
                self.transports.get(route).disconnect(peer, reason)
            }
            Err(_) => {}
        }
    }
}
