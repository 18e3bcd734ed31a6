//! A cache of memory registrations that is never stale, and that keeps no key which a peer has been given.
//!
//! A transport implements [`Pinner`] and takes a [`Lease`] from its [`Cache`] for each use of some memory. A
//! registration outlives its leases only if it gives peers no right, and the [`monitor`] will tell when its memory
//! has gone. No monitor sees device memory go, so that is registered only while it is in use.

mod cache;
mod counters;
mod cuda;
pub mod fork;
pub mod monitor;
mod params;
mod pinner;
mod span;
mod table;

pub use cache::Cache;
pub use counters::Counters;
pub use params::PARAMS;
pub use pinner::{Pinner, Rights, without_registration};
pub use table::Lease;
