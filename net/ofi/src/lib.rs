//! The `ofi` transport: messages, puts, gets and atomics on libfabric's reliable datagram endpoints.
//!
//! It decides everything by a provider's capabilities and mode bits. `docs/ofi.md` has the design.

#![cfg_attr(fuzzing, allow(missing_docs))]

mod address;
mod atomics;
mod connection;
mod defects;
#[cfg(fuzzing)]
pub mod fuzzing;
mod grants;
mod liveness;
mod memory;
mod packet;
mod params;
mod provider;
mod sockets;
mod task;
mod transport;
mod window;

pub use params::PARAMS;
pub use provider::{is_favoured, survey};
pub use transport::Ofi;
