//! One-sided operations, with one meaning on every path.
//!
//! An operation is run at once if its target is this context, or if the transport can. A network may take it as a
//! flight. Otherwise it is emulated: a small one is a message that the target answers in order, and a large one is
//! a transfer. Either way a put ends only once it is complete at the target. A region's atomics all end on the
//! owner's CPUs, or all on its NIC, so they are atomic against each other.

mod counts;
mod emulation;
mod memory;
mod nic;
mod order;
mod origin;
mod primary;
mod regions;
mod staging;
mod target;

use std::ptr::NonNull;

use corewire_btl::{Access, Error, Peer, error};
use slotmap::new_key_type;

use self::regions::Region;
pub use self::{
    memory::Memory,
    order::Ledger,
    origin::{Operation, Path, Place},
    regions::Registered,
};
use super::{notices::Completion, table::Table, wire};
use crate::{Counts, RegionFlags};

new_key_type! {
    pub struct RegionKey;
}

/// The one-sided state of a context.
#[derive(Default)]
pub struct Rma {
    /// Whether every operation goes by messages.
    pub emulate: bool,
    /// Whether the user answers for races on regions, as in C. Their bytes are then sent in place.
    race_free: bool,
    /// Otherwise they are copied here first.
    stage: Vec<u8>,
    /// This context's own mark, as its keys have it.
    mark: u64,
    /// Numbers the operations that outlast their call.
    next_serial: u64,
    /// The peers whose ledgers hold an operation or an error.
    indebted: Vec<Peer>,
    regions: Table<RegionKey, Region>,
    /// Deregistered regions that only a transport may still be using.
    retiring: Vec<RegionKey>,
    /// The regions that are device memory.
    on_devices: Vec<RegionKey>,
    /// How many regions a network has registered.
    on_networks: usize,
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

    /// Whether a region may change with no event to show for it.
    pub fn is_open_to_nic(&self) -> bool {
        self.on_networks > 0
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
    /// Whether it may end out of turn.
    unordered: bool,
    /// Whether it is a put with a signal behind it, which fails if it does, and reports for both.
    signalled: bool,
    completion: Option<Completion>,
}

impl Pending {
    #[inline(always)]
    fn new(&Operation { access, fetch, remote, .. }: &Operation<'_>, local: Option<RegionKey>) -> Self {
        Self {
            serial: 0,
            access,
            fetch,
            local,
            locally_done: false,
            remote,
            unordered: false,
            signalled: false,
            completion: None,
        }
    }

    /// Whether its local bytes are in a region.
    #[inline(always)]
    pub fn has_local_region(&self) -> bool {
        self.local.is_some()
    }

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
