//! A cache of memory registrations that is never stale.
//!
//! A transport implements [`Pinner`] and takes a [`Lease`] from its [`Cache`] for each use of some memory. A
//! registration outlives its leases only if the cache will learn that its memory has gone: from the
//! [`monitor`] for host memory, and from the allocation's id for device memory.

mod cache;
mod counters;
mod device;
pub mod monitor;
mod params;
mod pinner;
mod span;
mod stairs;
mod table;

pub use cache::Cache;
pub use counters::Counters;
pub use params::PARAMS;
pub use pinner::{Pinner, Refusal, Rights};
pub use table::Lease;
