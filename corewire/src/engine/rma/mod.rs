//! One-sided operations, with one meaning on every path.
//!
//! An operation is run at once if its target is this context, or if the transport takes it. Otherwise it is
//! emulated: a small one is a message that the target answers in order, and a large one is a transfer. A
//! put is never built on a get, so it always has remote completion. Atomics end on the owner's CPUs on
//! every path, so they are atomic against each other.

mod emulation;
mod order;
mod origin;
mod regions;
mod target;

use std::ptr::NonNull;

use corewire_btl::{Access, Error, Peer, error};
use slotmap::{SlotMap, new_key_type};

use self::regions::Region;
pub use self::{
    order::Ledger,
    origin::Operation,
    regions::{Memory, Registered},
};
use super::{notices::Completion, wire};
use crate::{Counts, RegionFlags};

new_key_type! {
    pub struct RegionKey;
}

/// The one-sided state of a context.
#[derive(Default)]
pub struct Rma {
    /// Whether every operation goes by messages.
    pub emulate: bool,
    /// This context's own mark, as its keys have it.
    mark: u64,
    /// Numbers the operations that outlast their call.
    next_serial: u64,
    /// The peers whose ledgers hold an operation or an error.
    indebted: Vec<Peer>,
    regions: SlotMap<RegionKey, Region>,
    /// Deregistered regions that only a transport may still be using.
    retiring: Vec<RegionKey>,
    total: Counts,
}

impl Rma {
    pub fn new(mark: u64, emulate: bool) -> Self {
        Self { mark, emulate, ..Self::default() }
    }

    #[inline(always)]
    pub fn has_retiring(&self) -> bool {
        !self.retiring.is_empty()
    }
}

/// An operation that has outlasted its call.
pub struct Pending {
    serial: u64,
    access: Access,
    /// Where an atomic's old value goes.
    fetch: Option<NonNull<u8>>,
    local: Option<RegionKey>,
    /// Whether its buffer is the user's again.
    locally_done: bool,
    /// Whether its completion waits for the target's answer.
    remote: bool,
    completion: Option<Completion>,
}

impl Pending {
    /// Whether its answer brings data.
    #[inline(always)]
    fn awaits_data(&self) -> bool {
        self.fetch.is_some() || matches!(self.access, Access::Get(_))
    }
}

/// The right that `access` needs.
#[inline(always)]
fn right_for(access: &Access) -> RegionFlags {
    match access {
        Access::Put(_) => RegionFlags::WRITE,
        Access::Get(_) => RegionFlags::READ,
        Access::Atomic(_) => RegionFlags::ATOMIC,
    }
}

/// The error for an outcome other than 0.
#[cold]
pub fn refusal(peer: Peer, outcome: u64) -> Error {
    match outcome {
        wire::DECLINED => error!(Declined, "{peer} has declined the message"),
        wire::STALE => error!(Access, "the key is stale: {peer} has deregistered the region"),
        _ => error!(
            Access,
            "{peer} has refused the access: it is outside the region, misaligned or not permitted"
        ),
    }
}
