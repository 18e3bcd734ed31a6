//! The records of groups and their collectives.

use corewire_btl::{Error, ErrorKind, Peer, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::endpoint::{Endpoints, wire::records};

records! {
    family 0xf5;
    /// The payload is the next part of what the sender owes the receiver in its present collective.
    Chunk = 0 {
        /// The receiver's name for the group.
        group: u64,
        /// The sender's index in it.
        member: u32,
        /// Stands for the collective's number and arguments, and the transfer's length.
        check: u32,
    }
    /// The sender has used chunks that cost so much.
    Refund = 1 {
        group: u64,
        member: u32,
        cost: u32,
    }
    /// The sender's group is broken, so no more chunks come from it.
    Breach = 2 {
        group: u64,
        member: u32,
        fault: Fault,
    }
    /// A round of a group's [opening](super::opening). The payload is some [`Card`]s.
    Greeting = 3 {
        label: u64,
        /// The first that the sender has heard of.
        fault: Fault,
        unused: u32,
    }
}

/// What a member tells the others as a group opens.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Card {
    /// Its name for the group.
    pub group: u64,
    /// The first member that it shares memory with, which may be itself.
    pub leader: u32,
    /// Stands for whatever else the members must agree on.
    pub terms: u32,
}

/// Why a group is broken: a [`Cause`] in the top byte, and below it the member at fault. 0 means that it is not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Fault(pub u32);

#[derive(Clone, Copy, Debug)]
pub enum Cause {
    Died = 1,
    Left,
    Invalid,
    Other,
}

impl Fault {
    pub const NONE: Self = Self(0);
    /// A group has fewer members.
    pub const MEMBERS: usize = 1 << 24;

    pub fn new(cause: Cause, member: u32) -> Self {
        Self((cause as u32) << 24 | member)
    }

    /// That of a `member` whose part has ended with `error`.
    pub fn of(member: u32, error: &Error) -> Self {
        let cause = match error.kind() {
            ErrorKind::PeerDied => Cause::Died,
            ErrorKind::PeerClosed | ErrorKind::Cancelled | ErrorKind::Aborted(_) => Cause::Left,
            ErrorKind::Invalid => Cause::Invalid,
            _ => Cause::Other,
        };
        Self::new(cause, member)
    }

    /// This one, or else the `next`.
    pub fn or(self, next: Self) -> Self {
        if self == Self::NONE { next } else { self }
    }

    /// Words for it. What this context has seen for itself says more than another member's report.
    #[cold]
    pub fn explain(self, endpoints: &Endpoints, peer_of: impl Fn(usize) -> Option<Peer>) -> Error {
        let Some(peer) = peer_of(self.0 as usize % Self::MEMBERS) else {
            return error!(Protocol, "a member of the group blames one that does not exist");
        };
        let is = |cause: Cause| self.0 >> 24 == cause as u32;
        match endpoints[peer].check() {
            _ if is(Cause::Invalid) => {
                error!(
                    Invalid,
                    "{peer} has passed a collective call arguments that are wrong, or unlike another member's"
                )
            }
            Err(known) if !is(Cause::Died) || known.kind() == ErrorKind::PeerDied => known,
            _ if is(Cause::Died) => error!(PeerDied, "{peer} has died, or another member has lost it"),
            _ if is(Cause::Left) => error!(PeerClosed, "{peer} has left the group"),
            _ => error!(System, "{peer} cannot go on with the group's collectives"),
        }
    }
}

/// Stands for some `words`, alike in every process.
#[inline]
pub fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0x243f_6a88_85a3_08d3, absorb)
}

/// The [`digest`] of one more `word`, given the `state` that the others have.
#[inline(always)]
pub fn absorb(state: u64, word: u64) -> u64 {
    let mixed = (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 32
}
