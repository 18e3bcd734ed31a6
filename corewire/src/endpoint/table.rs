//! [`Endpoint`], and the table of them.

use std::ops::{Index, IndexMut};

use corewire_btl::{Error, ErrorKind, Identity, Peer, PeerMap, Result, error};
use corewire_shm::Sender;

use super::{
    backlog::Backlog, credit::Credit, disconnect::Dismissal, in_transit::InTransit, leave::Leaving,
    reassembly::Assembly, requests::Outstanding, routing::Negotiation, transports::Route,
};

/// The mark of no transport. It keeps a peer from loans and native operations.
pub(super) const NO_TRANSPORT: u64 = u64::MAX;

/// Where a peer is in its life.
#[derive(Debug, Default)]
pub(super) enum Health {
    #[default]
    Open,
    /// This side has given up on it, and waits for its transport to let go.
    Failing(Error),
    /// Its transport has let go, and this side waits for the last request to end.
    Gone(Error),
    Failed(Error),
}

/// All that this layer keeps for one peer.
#[derive(Default)]
pub struct Endpoint {
    pub(super) health: Health,
    pub route: Route,
    /// Names the peer in its keys.
    pub mark: u64,
    /// Names its route in keys, or is [`NO_TRANSPORT`].
    pub transport_mark: u64,
    /// It has been connected to by name, or has connected to a context that uses names.
    pub(super) is_named: bool,
    /// Its transport has seen it close.
    pub has_closed: bool,
    /// What has become of it, if it turns out that no connection can be made.
    pub(super) presumed: Option<ErrorKind>,
    /// Set once either side has begun to disconnect.
    pub(super) leave: Option<Box<Leaving>>,
    /// Is there if its route is shm.
    pub(super) sender: Option<Sender>,
    pub(super) backlog: Backlog,
    pub(super) credit: Credit,
    pub(super) in_transit: InTransit,
    pub(super) requests: Outstanding,
    pub(super) assembly: Option<Assembly>,
    /// Its address, if a network is open that is not its route.
    pub(super) address: Box<[u8]>,
    /// The networks that are connected to it, beside its route, for what only a NIC may run.
    pub(super) asides: Vec<Route>,
    /// Set until its route is settled. Nothing is sent or lent meanwhile.
    pub(super) negotiation: Option<Box<Negotiation>>,
    /// The networks that its route was chosen over, and that cannot be connected to it any more.
    pub(super) dead_ends: Vec<Route>,
    /// Its transport is full, and owes word when it is not.
    pub is_stalled: bool,
    /// It is in the list of peers to pump.
    pub(super) is_active: bool,
    /// A protocol waits for a message to it to move on.
    pub(super) is_watched: bool,
    /// The user was told to retry, and is owed word.
    pub(super) wants_room: bool,
    pub(super) dismissal: Dismissal,
    /// Its backlog went first in the last pump.
    pub(super) went_first: bool,
}

impl Endpoint {
    /// The error that the peer has failed with, if it has.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        match &self.health {
            Health::Open => Ok(()),
            Health::Failing(error) | Health::Gone(error) | Health::Failed(error) => Err(error.clone()),
        }
    }

    /// The same, or why no new operation may start with it.
    #[inline(always)]
    pub fn check_welcome(&self) -> Result<()> {
        self.check().and_then(|()| self.leave.as_ref().map_or(Ok(()), |leaving| Err(leaving.reason.clone())))
    }

    /// Whether either side has begun to disconnect it.
    pub fn is_leaving(&self) -> bool {
        self.leave.is_some()
    }

    /// Whether this side's user has.
    pub fn is_dismissed(&self) -> bool {
        self.leave.as_ref().is_some_and(|leaving| leaving.is_own())
    }

    /// Whether its network may lend it memory.
    pub fn takes_loans(&self) -> bool {
        self.route.is_network() && self.transport_mark != NO_TRANSPORT
    }

    /// A transport's `error`, with what is presumed of a peer that it could not connect to.
    #[cold]
    pub(super) fn explain(&self, peer: Peer, error: Error) -> Error {
        match self.presumed.filter(|_| error.kind() == ErrorKind::Unreachable) {
            None => error,
            Some(ErrorKind::PeerClosed) => error!(PeerClosed, "{peer} has closed its context"),
            Some(kind @ ErrorKind::Aborted(code)) => {
                Error::new(kind, format_args!("the job was aborted with code {code}"))
            }
            Some(kind) => Error::new(kind, format_args!("{peer} has died, or is out of reach: {error}")),
        }
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        matches!(self.health, Health::Open)
    }

    /// Whether its end has been reported to the protocols.
    pub fn has_failed(&self) -> bool {
        matches!(self.health, Health::Failed(_))
    }

    /// Whether its route is agreed on.
    pub fn is_settled(&self) -> bool {
        self.negotiation.is_none()
    }

    /// Whether a message waits in its backlog, or its peer for the route.
    pub fn has_queued(&self) -> bool {
        !self.backlog.is_empty()
            || self.negotiation.as_ref().is_some_and(|negotiation| negotiation.has_heard())
    }

    /// Whether a message to it needs progress to arrive.
    pub fn is_sending(&self) -> bool {
        !self.backlog.is_empty() || self.in_transit.count() + self.credit.postponed > 0
    }

    /// The memory that its queued messages and open reservations take.
    pub fn backlog_bytes(&self) -> usize {
        self.backlog.charged
    }

    /// Changes whenever something to it moves on.
    pub fn signs_of_progress(&self) -> [u64; 3] {
        [self.backlog.gone(), self.in_transit.departed(), self.requests.count() as u64]
    }

    /// For people: where it is in its life, given its `path`, and then what it is waiting for.
    pub fn dump(&self, path: &str) -> (String, [Option<String>; 6]) {
        let health = match &self.health {
            Health::Open => format!("open, on {path}"),
            Health::Failing(reason) | Health::Gone(reason) => format!("failing, on {path}: {reason}"),
            Health::Failed(reason) => format!("failed: {reason}"),
        };
        let count = |count: usize, what| (count > 0).then(|| format!("{count} {what}"));
        let waits = [
            self.backlog.dump(),
            (self.is_open() && self.is_leaving()).then(|| "it is being disconnected in order".to_owned()),
            self.credit.dump(),
            self.is_stalled.then(|| "its transport is full".to_owned()),
            count(self.in_transit.count(), "messages need progress to arrive"),
            count(self.requests.count(), "requests are with the network"),
        ];
        (health, waits)
    }

    /// Lets nothing more start. Returns whether it was open.
    pub(super) fn doom(&mut self, reason: &Error) -> bool {
        let was_open = self.is_open();
        if was_open {
            self.health = Health::Failing(reason.clone());
        }
        was_open
    }
}

/// Names a context in its keys: the half of its identity that is no secret.
pub fn mark_of(identity: Identity) -> u64 {
    u128::from_le_bytes(identity.0) as u64
}

/// An endpoint, and beside it all that the fast path reads.
struct Entry {
    /// What is left of the present quantum of [credit](super::credit).
    credit: isize,
    /// A user's message may take the fast path while the credit is above this: 0, or else out of reach.
    floor: isize,
    /// The way into shm's stream, while that is the route, nothing is queued ahead, and the peer has not failed.
    sender: Option<Sender>,
    endpoint: Box<Endpoint>,
}

pub(super) struct Table {
    entries: PeerMap<Entry>,
    /// Stands for every peer that has been forgotten.
    tombstone: Box<Endpoint>,
    /// The highest number that has had an entry.
    highest: Peer,
    /// How many have not failed.
    pub live: usize,
    is_halted: bool,
}

impl Default for Table {
    fn default() -> Self {
        let reason =
            error!(PeerClosed, "the peer has ended, so long ago that this context no longer knows how");
        let tombstone = Box::new(Endpoint { health: Health::Failed(reason), ..Endpoint::default() });
        Self { entries: PeerMap::default(), tombstone, highest: Peer(0), live: 0, is_halted: false }
    }
}

impl Table {
    /// The fast path to `peer`, if it is open. It may miss one, which then takes the general path.
    #[inline(always)]
    pub fn sender(&self, peer: Peer) -> Option<Sender> {
        self.entries.peek(peer)?.sender
    }

    /// The same for a user's message, whatever its tag, and the credit that it must take from.
    #[inline(always)]
    pub fn sender_with_credit(&mut self, peer: Peer) -> Option<(Sender, &mut isize)> {
        let entry = self.entries.peek_mut(peer).filter(|entry| entry.credit > entry.floor)?;
        // SAFETY: the floor is out of reach while there is none.
        Some((unsafe { entry.sender.unwrap_unchecked() }, &mut entry.credit))
    }

    /// The credit of a peer that has not failed.
    #[inline]
    pub fn credit_left(&mut self, peer: Peer) -> &mut isize {
        &mut self.entries.get_mut(peer).expect("the peer was checked").credit
    }

    /// Brings what the fast path reads up to date.
    #[inline]
    pub fn review(&mut self, peer: Peer) {
        let Some(Entry { floor, sender, endpoint, .. }) = self.entries.get_mut(peer) else { return };
        let is_usable = !self.is_halted && endpoint.is_open() && endpoint.leave.is_none();
        *sender = endpoint.sender.filter(|_| is_usable && endpoint.backlog.is_empty());
        let is_clear = endpoint.credit.held.is_empty() && endpoint.credit.postponed == 0;
        *floor = if sender.is_some() && is_clear { 0 } else { isize::MAX };
    }

    pub fn close_fast_path(&mut self) {
        self.is_halted = true;
        self.numbers().into_iter().for_each(|peer| self.review(peer));
    }

    #[inline(always)]
    pub fn find(&self, peer: Peer) -> Option<&Endpoint> {
        self.entries.get(peer).map(|entry| &*entry.endpoint)
    }

    #[inline(always)]
    pub fn known(&self, peer: Peer) -> Result<&Endpoint> {
        let endpoint = self.find(peer).or_else(|| (peer <= self.highest).then_some(&self.tombstone));
        endpoint.ok_or_else(move || error!(Invalid, "there is no {peer} in this context"))
    }

    pub fn all(&self) -> impl Iterator<Item = (Peer, &Endpoint)> {
        self.entries.iter().map(|(peer, entry)| (peer, &*entry.endpoint))
    }

    pub fn numbers(&self) -> Vec<Peer> {
        self.entries.peers()
    }

    pub fn add(&mut self, peer: Peer, endpoint: Endpoint, credit: isize) {
        let entry = Entry { credit, floor: isize::MAX, sender: None, endpoint: Box::new(endpoint) };
        self.entries.insert(peer, entry);
        (self.highest, self.live) = (self.highest.max(peer), self.live + 1);
        self.review(peer);
    }

    pub fn remove(&mut self, peer: Peer) {
        self.entries.remove(peer);
    }
}

impl Index<Peer> for Table {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &Endpoint {
        self.find(peer).unwrap_or(&self.tombstone)
    }
}

impl IndexMut<Peer> for Table {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut Endpoint {
        self.entries.get_mut(peer).map_or(&mut self.tombstone, |entry| &mut entry.endpoint)
    }
}
