//! A reliable transport over libfabric's unreliable datagram endpoints: usNIC, or UDP.
//!
//! `protocol` has all of the logic, and does no I/O. The other modules put it on a provider.

#![cfg_attr(fuzzing, allow(missing_docs))]

#[cfg(fuzzing)]
pub mod fuzzing;
mod location;
mod nic;
mod offer;
mod params;
mod port;
mod protocol;
mod transport;
mod udp;

pub use offer::{is_favoured, survey};
pub use params::PARAMS;
pub use transport::Datagram;
