//! What a receive asks for, and what it is told.

use corewire_btl::Peer;

use crate::OperationId;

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
    /// Whether it takes messages of more than one peer and bits.
    #[inline(always)]
    pub fn is_wild(&self) -> bool {
        self.ignore != 0 || self.peer == Match::ANY_PEER
    }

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
