//! corewire's TCP transport: the fallback that works wherever there are sockets. `docs/tcp.md` has the design.
//!
//! A pair of contexts has one `connection`. A `connector` makes it at the first send, through the peer's `listener`,
//! with a `handshake`. From then on it carries `frame`s, from one side's `writer` to the other's `reader`.

#![cfg_attr(fuzzing, allow(missing_docs))]

mod address;
mod connection;
mod connector;
mod frame;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handshake;
mod keepalive;
mod listener;
mod loans;
mod poller;
mod reader;
mod short;
mod socket;
mod transport;
mod writer;

use corewire_btl::params::{Config, Param};
pub use corewire_wire::interfaces::survey;
pub use short::Short;
pub use transport::Tcp;

/// It has no parameters beyond those of every network transport.
pub const PARAMS: &[Param] = &[];

/// Every machine has what it needs.
pub fn is_favoured(_: &Config) -> bool {
    true
}
