//! The `ofi` transport: messages, puts, gets and atomics on libfabric's reliable datagram endpoints.
//!
//! It decides everything by a provider's capabilities and mode bits. `docs/ofi.md` has the design.

#![cfg_attr(fuzzing, allow(missing_docs))]

mod address;
mod atomics;
mod buffer;
mod defects;
#[cfg(fuzzing)]
pub mod fuzzing;
mod grants;
mod link;
mod memory;
mod packet;
mod params;
mod port;
mod provider;
mod pulse;
mod sockets;
mod transport;
mod window;

pub use params::PARAMS;
pub use provider::{is_favoured, survey};
pub use transport::Ofi;
