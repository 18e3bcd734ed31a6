//! Credit: what bounds the messages that a receiver keeps, while its stream is always read.
//!
//! A sender counts what it sends, and puts an [`Ask`] into the stream after each quantum. It may send one more
//! quantum before the [`Grant`] comes back, which is once no earlier message waits for a handler that exists. A receiver
//! that keeps too much for which none exists answers with a [`Hold`], which names those tags, and which precedes any
//! later grant. So a receiver counts nothing while its handlers keep up, and a sender that never polls still stops.

use corewire_btl::Peer;

use super::{
    Endpoints, Stage,
    wire::{Ask, Grant, Hold},
};
use crate::limits;

/// About what a receiver spends on keeping a message, beside its bytes.
const OVERHEAD: usize = 256;
/// A quantum is the backlog's limit and this much, so that credit outlasts the buffers on the way.
const IN_FLIGHT: usize = 2 << 20;
/// No more of that limit counts. With a larger backlog, messages wait for credit at their sender.
const COVERED_BACKLOG: usize = 4 << 20;

/// A set of users' tags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tags(pub [u64; limits::TAGS / 64]);

impl Tags {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    #[inline]
    pub fn contains(&self, tag: u16) -> bool {
        self.0[usize::from(tag / 64)] >> (tag % 64) & 1 != 0
    }
}

impl FromIterator<u16> for Tags {
    fn from_iter<I: IntoIterator<Item = u16>>(tags: I) -> Self {
        let mut set = Self::default();
        tags.into_iter().for_each(|tag| set.0[usize::from(tag / 64)] |= 1 << (tag % 64));
        set
    }
}

/// The sender's side, but for the count, which the [table](super::table) keeps for the fast path.
#[derive(Debug, Default)]
pub struct Credit {
    /// The last ask has had no grant.
    is_asking: bool,
    /// The tags that the peer wants no more of for now.
    pub held: Tags,
    /// A commit, which cannot be refused, has had a held tag.
    is_overdrawn: bool,
    /// How many accepted messages wait for credit.
    pub postponed: usize,
    /// On the receiver's side: while the peer's grants are withheld, whether it has asked for one.
    withheld: Option<bool>,
}

impl Credit {
    pub fn dump(&self) -> Option<String> {
        let held =
            (!self.held.is_empty()).then(|| "it keeps too many messages whose tag has no handler".to_owned());
        held.or_else(|| (self.postponed > 0).then(|| format!("{} messages wait for credit", self.postponed)))
    }
}

/// What a user's message takes from the credit.
#[inline(always)]
pub fn cost(len: usize) -> isize {
    (OVERHEAD + len) as isize
}

pub fn quantum(backlog_limit: usize) -> isize {
    (backlog_limit.min(COVERED_BACKLOG) + IN_FLIGHT) as isize
}

impl Endpoints {
    /// Whether a user's message to `peer` is accepted. If not, the user is owed word of room.
    #[inline]
    pub fn admits(&mut self, peer: Peer, tag: u16) -> bool {
        let admitted =
            !self.peers[peer].credit.held.contains(tag) && (self.may_postpone() || self.has_credit(peer));
        self.peers[peer].wants_room |= !admitted;
        admitted
    }

    /// As [`admits`](Self::admits), for a reservation, which has no tag yet.
    #[inline]
    pub fn admits_reservation(&mut self, peer: Peer) -> bool {
        let admitted =
            !self.peers[peer].credit.is_overdrawn && (self.may_postpone() || self.has_credit(peer));
        self.peers[peer].wants_room |= !admitted;
        admitted
    }

    /// Takes the credit for a user's message of which the receiver might keep `len` bytes.
    #[inline]
    pub fn spend_credit(&mut self, peer: Peer, tag: u16, len: usize) {
        let credit = &mut self.peers[peer].credit;
        credit.is_overdrawn |= credit.held.contains(tag);
        *self.peers.credit_left(peer) -= cost(len);
    }

    /// Whether a message that has been admitted must wait for credit, or behind others that do.
    #[inline]
    pub fn must_postpone(&mut self, peer: Peer) -> bool {
        self.may_postpone() && (self.peers[peer].credit.postponed > 0 || !self.has_credit(peer))
    }

    /// Notes how many messages to `peer` wait so.
    pub fn set_postponed(&mut self, peer: Peer, count: usize) {
        self.peers[peer].credit.postponed = count;
        self.peers.review(peer);
    }

    #[inline]
    fn may_postpone(&self) -> bool {
        self.backlog_limit > COVERED_BACKLOG
    }

    #[inline]
    pub fn has_credit(&mut self, peer: Peer) -> bool {
        *self.peers.credit_left(peer) > 0 || self.ask(peer)
    }

    /// Starts the next quantum, unless the one before the last has yet to be granted.
    #[cold]
    fn ask(&mut self, peer: Peer) -> bool {
        if std::mem::replace(&mut self.peers[peer].credit.is_asking, true) {
            return false;
        }
        self.send_record(peer, &Ask {});
        *self.peers.credit_left(peer) = quantum(self.backlog_limit);
        true
    }

    /// Tells `peer` to send no messages with these `tags` for now.
    pub fn hold(&mut self, peer: Peer, tags: Tags) {
        self.send_record(peer, &Hold { tags: tags.0 });
    }

    pub(super) fn hear_ask(&mut self, peer: Peer) {
        match self.stage >= Stage::Refusing {
            true => self.refuse_service(peer),
            false if let Some(has_asked) = &mut self.peers[peer].credit.withheld => *has_asked = true,
            false => self.send_record(peer, &Grant {}),
        }
    }

    /// Grants `peer` nothing for as long as `is_withheld`, for a receiver that keeps messages outside the context.
    pub fn withhold_credit(&mut self, peer: Peer, is_withheld: bool) {
        if self.peers.find(peer).is_some_and(|endpoint| endpoint.is_open()) {
            let withheld = &mut self.peers[peer].credit.withheld;
            if is_withheld {
                withheld.get_or_insert(false);
            } else if withheld.take() == Some(true) {
                self.hear_ask(peer);
            }
        }
    }

    pub(super) fn hear_grant(&mut self, peer: Peer) {
        self.peers[peer].credit.is_asking = false;
        self.announce_room(peer);
    }

    pub(super) fn hear_hold(&mut self, peer: Peer, hold: Hold) {
        let credit = &mut self.peers[peer].credit;
        (credit.held, credit.is_overdrawn) = (Tags(hold.tags), false);
        self.peers.review(peer);
        self.announce_room(peer);
    }
}
