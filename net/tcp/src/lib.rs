//! corewire's TCP transport: the fallback that works wherever there are sockets. `docs/tcp.md` has the design.
//!
//! A pair of contexts has one connection. A `dial` makes it at the first send, through the peer's `door`, with a
//! `handshake`. From then on it carries `frame`s, from one side's `outflow` to the other's `inflow`.

#![cfg_attr(fuzzing, allow(missing_docs))]

mod address;
mod dial;
mod door;
mod frame;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handshake;
mod inflow;
mod link;
mod loans;
mod outflow;
mod parley;
mod poller;
mod pool;
mod silence;
mod socket;
mod transport;

use corewire_btl::params::{Config, Param};
pub use corewire_wire::interfaces::survey;
pub use transport::Tcp;

/// It has no parameters beyond those of every network transport.
pub const PARAMS: &[Param] = &[];

/// Every machine has what it needs.
pub fn is_favoured(_: &Config) -> bool {
    true
}
