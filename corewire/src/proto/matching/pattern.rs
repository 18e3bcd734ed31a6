//! What a receive asks for, and what it is told.

use corewire_btl::{Peer, Result, error};
use slotmap::DefaultKey;

use crate::table::{id_of, key_of};

/// Which messages a receive or a probe takes: those from one peer or from any, with certain bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    pub(super) peer: Peer,
    pub(super) bits: u64,
    pub(super) ignore: u64,
    pub(super) claim: Option<OperationId>,
}

impl Match {
    /// No peer has this number.
    pub(super) const ANY_PEER: Peer = Peer(u32::MAX);

    /// The messages from `peer` that have these `bits`.
    #[inline(always)]
    pub const fn new(peer: Peer, bits: u64) -> Self {
        Self { peer, bits, ignore: 0, claim: None }
    }

    /// The messages from any peer that have these `bits`.
    #[inline(always)]
    pub const fn any_peer(bits: u64) -> Self {
        Self::new(Self::ANY_PEER, bits)
    }

    /// The one message that [`match_claim`](crate::Context::match_claim) has named so.
    #[inline(always)]
    pub const fn claimed(claim: OperationId) -> Self {
        Self { claim: Some(claim), ..Self::any_peer(0) }
    }

    /// The same, whatever a message has in the bits that are set in `ignore`.
    #[inline(always)]
    #[must_use]
    pub const fn ignoring(self, ignore: u64) -> Self {
        Self { ignore, ..self }
    }

    /// The peer that it names, if it names one.
    #[inline(always)]
    pub fn peer(&self) -> Option<Peer> {
        Some(self.peer).filter(|&peer| peer != Self::ANY_PEER)
    }

    #[inline(always)]
    pub(super) fn pattern(&self) -> Pattern {
        Pattern { peer: self.peer, bits: self.bits, ignore: self.ignore }
    }
}

/// A [`Match`] that is no claim.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pattern {
    pub peer: Peer,
    pub bits: u64,
    pub ignore: u64,
}

impl Pattern {
    #[inline(always)]
    pub fn takes(&self, peer: Peer, bits: u64) -> bool {
        (self.bits ^ bits) & !self.ignore == 0 && (self.peer == peer || self.peer == Match::ANY_PEER)
    }
}

/// Describes a matched message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(C)]
pub struct Receipt {
    /// Its sender.
    pub peer: Peer,
    /// As it was sent.
    pub bits: u64,
    /// As it was sent.
    pub word: u64,
    /// The length of its whole payload, however much of that was received.
    pub len: usize,
}

impl Receipt {
    /// Stands in for one that has yet to be filled.
    pub(crate) const BLANK: Self = Self { peer: Match::ANY_PEER, bits: 0, word: 0, len: 0 };
}

/// Names a posted receive or a claimed message to its context. No name is given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperationId(#[doc(hidden)] pub u64);

/// What an [`OperationId`] names. It stands in the top bits of the table's index, where an offer's id has 0.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Receive = 1,
    Claim = 2,
}

impl OperationId {
    /// Names a receive that had its message at once.
    pub(crate) const NONE: Self = Self(0);
    const KIND_SHIFT: u32 = 29;
    const KIND_MASK: u64 = 7 << Self::KIND_SHIFT;

    #[inline(always)]
    pub(super) fn new(kind: Kind, key: DefaultKey) -> Self {
        assert!(id_of(key) & Self::KIND_MASK == 0, "a table has outgrown its ids");
        Self(id_of(key) | (kind as u64) << Self::KIND_SHIFT)
    }

    /// Fails if it cannot be one that a context has given out.
    pub(crate) fn check(self) -> Result<()> {
        match self == Self::NONE || self.key(Kind::Receive).or(self.key(Kind::Claim)).is_some() {
            true => Ok(()),
            false => {
                Err(error!(Invalid, "`operation` {:#x} is not the number of a receive or a claim", self.0))
            }
        }
    }

    pub(super) fn key(self, kind: Kind) -> Option<DefaultKey> {
        (self.0 & Self::KIND_MASK == (kind as u64) << Self::KIND_SHIFT)
            .then(|| key_of(self.0 & !Self::KIND_MASK))
    }
}
