//! [`OperationId`]: one kind of name for all that can be cancelled.

use corewire_btl::{Result, error};

/// Names an operation that can be [cancelled](crate::Context::cancel), or a claimed message, to its context. No name is
/// given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperationId(#[doc(hidden)] pub u64);

/// What an [`OperationId`] names. It stands in bits that a table's ids leave free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An offer's own id is that of its accept.
    Accept,
    Receive,
    Claim,
    /// A send whose payload waits here.
    Offer,
    /// A send whose copy waits in a backlog.
    Queued,
    Connect,
}

impl OperationId {
    /// Names an operation that it was too late to cancel from the start.
    pub(crate) const NONE: Self = Self(0);
    /// A table has fewer entries than this.
    pub(crate) const ENTRIES: u32 = 1 << 29;
    const KIND_SHIFT: u32 = Self::ENTRIES.ilog2();
    const KIND_MASK: u64 = 7 << Self::KIND_SHIFT;

    #[inline(always)]
    pub(crate) fn new(kind: Kind, id: u64) -> Self {
        Self(id | (kind as u64) << Self::KIND_SHIFT)
    }

    /// Its kind, and its id in the table for that. It fails if no context could have given it out.
    pub(crate) fn parts(self) -> Result<(Kind, u64)> {
        let kinds = [Kind::Accept, Kind::Receive, Kind::Claim, Kind::Offer, Kind::Queued, Kind::Connect];
        let parts = kinds.into_iter().find_map(|kind| Some((kind, self.of(kind)?)));
        // An offer's id has an odd version in its high half.
        parts
            .filter(|&(kind, id)| kind != Kind::Accept || id == 0 || id >> 32 & 1 == 1)
            .ok_or_else(|| error!(Invalid, "`operation` {:#x} is not the number of any operation", self.0))
    }

    /// Its id in the table for that `kind`, if it is of that kind.
    pub(crate) fn of(self, kind: Kind) -> Option<u64> {
        (self.0 & Self::KIND_MASK == (kind as u64) << Self::KIND_SHIFT).then_some(self.0 & !Self::KIND_MASK)
    }
}
