//! What the engine keeps for each peer, and how a peer comes and goes.

use std::collections::VecDeque;

use corewire_btl::{Error, ErrorKind, Identity, Peer, PeerMap, Result, error};
use corewire_shm::Shm;

use super::{
    Engine,
    backlog::Backlog,
    closing::Dismissal,
    credit::{Credit, quantum},
    departures::Departures,
    flights::Runway,
    gather::Contribution,
    large::Lanes,
    notices::Notice,
    pieces::Assembly,
    rma::Ledger,
    routing::Negotiation,
    transports::{Choice, Route},
};
use crate::{PeerEvent, address::Address};

#[derive(Debug)]
pub enum Health {
    Open,
    /// The engine has given up on it, and waits for its transport to let go.
    Failing(Error),
    /// Its transport has let go, and the engine waits for the last flight to land.
    Gone(Error),
    Failed(Error),
}

pub struct PeerState {
    pub route: Route,
    pub health: Health,
    /// Names the peer in its keys.
    pub mark: u64,
    /// Names its route in keys.
    pub transport_mark: u64,
    pub ledger: Ledger,
    pub contributions: VecDeque<Contribution>,
    pub backlog: Backlog,
    pub credit: Credit,
    pub departures: Departures,
    pub runway: Runway,
    /// Its address, if a network is open that is not its route.
    pub address: Box<[u8]>,
    /// The networks that are connected to it, beside its route, for what only a NIC may run.
    pub asides: Vec<Route>,
    /// Set until its route is settled. Nothing is sent or lent meanwhile.
    pub negotiation: Option<Box<Negotiation>>,
    /// The networks that its route was chosen over, and that cannot be connected to it any more.
    pub dead_ends: Vec<Route>,
    /// A parcel from it is on its way.
    pub unpacking: bool,
    pub lanes: Lanes,
    pub assembly: Option<Assembly>,
    /// Its transport is full, and owes a word when it is not.
    pub stalled: bool,
    /// It is in the list of peers to pump.
    pub active: bool,
    /// The user was told to retry, and is owed a word.
    pub wants_room: bool,
    pub dismissal: Dismissal,
}

impl PeerState {
    fn new(route: Route, health: Health, mark: u64, transport_mark: u64) -> Self {
        Self {
            route,
            health,
            mark,
            transport_mark,
            ledger: Ledger::default(),
            contributions: VecDeque::new(),
            backlog: Backlog::default(),
            credit: Credit::default(),
            departures: Departures::default(),
            runway: Runway::default(),
            address: Box::default(),
            asides: Vec::new(),
            negotiation: None,
            dead_ends: Vec::new(),
            unpacking: false,
            lanes: Lanes::default(),
            assembly: None,
            stalled: false,
            active: false,
            wants_room: false,
            dismissal: Dismissal::None,
        }
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        match &self.health {
            Health::Open => Ok(()),
            Health::Failing(error) | Health::Gone(error) | Health::Failed(error) => Err(error.clone()),
        }
    }

    /// Lets nothing more start. Returns whether it was open.
    pub fn doom(&mut self, reason: &Error) -> bool {
        let open = matches!(self.health, Health::Open);
        if open {
            self.health = Health::Failing(reason.clone());
        }
        open
    }

    /// Frees what a failed peer has no more use for.
    fn shed(&mut self) {
        (self.address, self.asides, self.dead_ends, self.stalled) = Default::default();
        self.runway.shrink();
        self.ledger.shrink();
        self.contributions.shrink_to_fit();
    }
}

/// Names a context in its keys: the half of its identity that is no secret.
pub fn mark_of(identity: Identity) -> u64 {
    u128::from_le_bytes(identity.0) as u64
}

/// A peer's state, and beside it all that the fast path reads.
struct Entry {
    /// What is left of the present quantum of [credit](super::credit).
    credit: isize,
    /// A user's message may go straight to shm while the credit is above this: 0, or else out of reach.
    floor: isize,
    /// Whether a message may go straight to shm: that is the route, and nothing is queued ahead of it.
    direct: bool,
    state: Box<PeerState>,
}

pub struct Peers {
    entries: PeerMap<Entry>,
    /// Stands for every peer that has been forgotten.
    tombstone: Box<PeerState>,
    /// The highest number that has had an entry.
    highest: Peer,
    /// How many have not failed.
    live: usize,
    /// Every operation needs the whole engine's checks.
    wary: bool,
}

impl Default for Peers {
    fn default() -> Self {
        let reason =
            error!(PeerClosed, "the peer has ended, so long ago that this context no longer knows how");
        let tombstone = Box::new(PeerState::new(Route::END, Health::Failed(reason), 0, 0));
        Self { entries: PeerMap::default(), tombstone, highest: Peer(0), live: 0, wary: false }
    }
}

impl Peers {
    /// It may say no of a peer that is direct, which then takes the general path.
    #[inline(always)]
    pub fn is_direct(&self, peer: Peer) -> bool {
        self.entries.peek(peer).is_some_and(|entry| entry.direct)
    }

    /// The credit of a peer that a user's message may go straight to, whatever its tag.
    #[inline(always)]
    pub fn direct_credit(&mut self, peer: Peer) -> Option<&mut isize> {
        self.entries.peek_mut(peer).filter(|entry| entry.credit > entry.floor).map(|entry| &mut entry.credit)
    }

    /// The credit of a peer that has not failed.
    #[inline]
    pub fn credit_left(&mut self, peer: Peer) -> &mut isize {
        &mut self.entries.get_mut(peer).expect("the peer was checked").credit
    }

    /// Brings what the fast path reads up to date.
    #[inline]
    pub fn review(&mut self, peer: Peer) {
        let Some(Entry { floor, direct, state, .. }) = self.entries.get_mut(peer) else { return };
        *direct = !self.wary
            && state.route == Route::SHM
            && state.backlog.is_empty()
            && matches!(state.health, Health::Open);
        *floor = if *direct && state.credit.held.is_empty() { 0 } else { isize::MAX };
    }

    pub fn allow_direct_sends(&mut self, allowed: bool) {
        self.wary = !allowed;
        self.numbers().into_iter().for_each(|peer| self.review(peer));
    }

    #[inline]
    pub fn find(&self, peer: Peer) -> Option<&PeerState> {
        self.entries.get(peer).map(|entry| &*entry.state)
    }

    /// The state of a peer that a user has named.
    #[inline]
    pub fn known(&self, peer: Peer) -> Result<&PeerState> {
        let state = self.find(peer).or_else(|| (peer <= self.highest).then_some(&self.tombstone));
        state.ok_or_else(|| error!(Invalid, "there is no {peer} in this context"))
    }

    /// In no particular order.
    pub fn all(&self) -> impl Iterator<Item = (Peer, &PeerState)> {
        self.entries.iter().map(|(peer, entry)| (peer, &*entry.state))
    }

    /// In order.
    pub fn numbers(&self) -> Vec<Peer> {
        self.entries.peers()
    }

    pub fn live(&self) -> usize {
        self.live
    }

    pub fn remove(&mut self, peer: Peer) -> Option<Box<PeerState>> {
        self.entries.remove(peer).map(|entry| entry.state)
    }

    fn add(&mut self, peer: Peer, state: PeerState, credit: isize) {
        self.entries.insert(peer, Entry { credit, floor: isize::MAX, direct: false, state: Box::new(state) });
        (self.highest, self.live) = (self.highest.max(peer), self.live + 1);
        self.review(peer);
    }
}

/// The number of a forgotten peer may be left in a list or an offer, and finds a peer that has failed.
impl std::ops::Index<Peer> for Peers {
    type Output = PeerState;

    #[inline]
    fn index(&self, peer: Peer) -> &PeerState {
        self.find(peer).unwrap_or(&self.tombstone)
    }
}

impl std::ops::IndexMut<Peer> for Peers {
    #[inline]
    fn index_mut(&mut self, peer: Peer) -> &mut PeerState {
        self.entries.get_mut(peer).map_or(&mut self.tombstone, |entry| &mut entry.state)
    }
}

impl Engine {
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
        if self.transports.added_routes().any(|route| route != self.peers[peer].route) {
            self.peers[peer].address = bytes.into();
        }
        Ok(peer)
    }

    fn connect_anew(&mut self, address: &Address<'_>, bytes: &[u8]) -> Result<Peer> {
        let choice = self.transports.choose(address, &[]);
        // A peer that has connected by shm and then ended is out of its reach, but what it sent is there, and its
        // end must come after that. This look follows the choice, so that no hello can fall between the two.
        if !matches!(choice, Ok(Choice { route: Route::SHM | Route::SELF, .. }))
            && let Some(peer) = self.transports.shm.as_mut().and_then(|shm| shm.find_caller(address.identity))
        {
            self.add_peer(peer, Route::SHM);
            log::info!("{peer} is on shm, by which it has connected");
            return Ok(peer);
        }
        let Choice { mut route, mut part, mut passed_over } = choice?;
        let (peer, mut refused) = (self.directory.number(address.identity), Vec::new());
        while let Err(refusal) = self.transports.get(route).connect(peer, address.identity, part) {
            refused.push((route, refusal.clone()));
            // A peer that shm reaches takes shm without asking, so only a network can stand in for a network.
            let next = self.transports.choose(address, &refused).ok();
            let Some(next) = next.filter(|next| route.min(next.route) >= Route::FIRST_ADDED) else {
                self.note_departure(peer);
                return Err(refusal);
            };
            Choice { route, part, passed_over } = next;
        }
        self.add_peer(peer, route);
        if self.transports.added_routes().any(|other| other != route) {
            self.peers[peer].address = bytes.into();
            self.begin_negotiation(peer, refused);
        }
        let name = self.transports.attributes(route).name;
        passed_over.iter().for_each(|why| log::info!("{peer} is not on {why}"));
        log::info!("{peer} is on {name}, the best that reaches it");
        Ok(peer)
    }

    /// Connects the network on `route` to `peer`, if it is not.
    pub(super) fn connect_aside(&mut self, peer: Peer, route: Route) -> Result<()> {
        if self.peers[peer].route != route && !self.peers[peer].asides.contains(&route) {
            let (identity, part) = self.reach_aside(peer, route)?;
            self.transports.get(route).connect(peer, identity, &part)?;
            self.peers[peer].asides.push(route);
            log::info!(
                "{peer} is also on {}, for what only a NIC may run",
                self.transports.attributes(route).name
            );
            self.vigil.note_peer(route);
        }
        Ok(())
    }

    /// What the network on `route` needs to connect to a peer whose route it is not, if it reaches it.
    pub(super) fn reach_aside(&mut self, peer: Peer, route: Route) -> Result<(Identity, Vec<u8>)> {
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
    pub(super) fn route_of(&self, peer: Peer) -> Result<Route> {
        match self.peers.known(peer)? {
            PeerState { route: Route::END, health: Health::Failed(reason), .. } => Err(reason.clone()),
            state => Ok(state.route),
        }
    }

    /// Succeeds if an operation to `peer` may start.
    #[inline]
    pub(super) fn check_destination(&self, peer: Peer) -> Result<()> {
        self.check_running()?;
        self.peers.known(peer)?.check()
    }

    fn add_peer(&mut self, peer: Peer, route: Route) {
        self.vigil.note_peer(route);
        let (mark, transport_mark) =
            (self.directory.identity(peer).map_or(0, mark_of), self.transports.mark(route));
        self.peers.add(
            peer,
            PeerState::new(route, Health::Open, mark, transport_mark),
            quantum(self.backlog_limit),
        );
    }

    pub(super) fn hear_connected(&mut self, peer: Peer, route: Route) {
        // A known peer may have connected beside its route, to use the NIC.
        self.vigil.note_peer(route);
        if self.peers.find(peer).is_none() {
            // Such a peer may also outrun its own hello on shm.
            let is_local = |shm: &mut Shm| route >= Route::FIRST_ADDED && shm.has_heard_from(peer);
            let route = if self.transports.shm.as_mut().is_some_and(is_local) { Route::SHM } else { route };
            self.add_peer(peer, route);
            log::info!("{peer} is on {}, by which it has connected", self.transports.attributes(route).name);
            self.notices.push(Notice::Peer(peer, PeerEvent::Connected));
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

    #[cold]
    pub(super) fn hear_failed(&mut self, peer: Peer, route: Route, reason: Error) {
        let Some(reason) = self.fall_back(peer, route, reason) else { return };
        match self.peers.find(peer) {
            None | Some(PeerState { health: Health::Gone(_) | Health::Failed(_), .. }) => {}
            // The end has to come from the route, after the last message. It sees a close or a death for itself.
            Some(state) if state.route != route => {
                if !matches!(reason.kind(), ErrorKind::PeerClosed | ErrorKind::PeerDied) {
                    self.give_up_on(peer, reason);
                }
            }
            Some(state) => {
                let aborted = self.halt.clone().filter(|halt| matches!(halt.kind(), ErrorKind::Aborted(_)));
                let reason = state.check().err().or(aborted).unwrap_or_else(|| match reason.kind() {
                    _ if state.dismissal == Dismissal::Sent => {
                        error!(PeerClosed, "{peer} has hung up, as this context is closing")
                    }
                    // On a network, a close that has run out of time may have found no room to say so.
                    ErrorKind::PeerDied if route >= Route::FIRST_ADDED => {
                        error!(PeerDied, "{reason}; messages from it may have been lost")
                    }
                    _ => reason,
                });
                for &aside in &state.asides {
                    self.transports.get(aside).disconnect(peer, reason.clone());
                }
                self.peers[peer].health = Health::Gone(reason);
                self.peers.review(peer);
                self.end_network_rest();
                self.bury(peer);
            }
        }
    }

    /// Reports the end of a peer that has gone, once no flight to it holds any memory.
    #[inline]
    pub(super) fn bury(&mut self, peer: Peer) {
        if let PeerState { health: Health::Gone(reason), runway, .. } = &self.peers[peer]
            && runway.is_clear()
        {
            let reason = reason.clone();
            self.fail(peer, &reason);
            self.peers[peer].shed();
            self.bequeath_unclaimed(peer);
            match reason.kind() {
                // It is this context that has ended.
                ErrorKind::Cancelled if self.halt.is_some() => return,
                ErrorKind::PeerClosed => log::debug!("{peer} has closed"),
                _ => {
                    log::warn!("{peer} has failed: {reason}");
                    self.lose_rank(peer, &reason);
                }
            }
            self.notices.push(Notice::Peer(peer, PeerEvent::Failed(reason)));
        }
    }

    /// Ends every operation with a peer that can no longer touch this process's memory.
    pub(super) fn fail(&mut self, peer: Peer, reason: &Error) {
        self.peers[peer].health = Health::Failed(reason.clone());
        self.peers.live -= 1;
        self.fail_departures(peer, reason);
        // A parcel's transfer goes before the backlog that holds its data.
        self.fail_transfers(peer, reason);
        self.fail_backlog(peer, reason);
        self.fail_operations(peer, reason);
        if let Some(assembly) = self.peers[peer].assembly.take() {
            self.buffers.give(assembly.into_buffer());
        }
        self.peers.review(peer);
    }

    /// Tells the user, if they are waiting to retry, that something has left.
    #[inline]
    pub(super) fn announce_room(&mut self, peer: Peer) {
        if std::mem::take(&mut self.peers[peer].wants_room) {
            self.notices.push(Notice::Peer(peer, PeerEvent::Room));
        }
    }

    /// Has `peer` pumped at the end of this pass, or of the next.
    #[inline]
    pub(super) fn activate(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.peers[peer].active, true) {
            self.active.push_back(peer);
        }
    }
}
