//! corewire's transport for InfiniBand and RoCE, on libibverbs' reliable connections.
//!
//! A connection is two queue pairs: one for messages, and one for puts, gets and atomics, so that a peer
//! that takes no messages can still be read and written. The peers find each other's by datagrams.

#![cfg_attr(fuzzing, allow(missing_docs))]

mod address;
mod budget;
mod connection;
#[cfg(fuzzing)]
pub mod fuzzing;
mod listener;
mod nic;
mod params;
mod port;
mod receiver;
mod regions;
mod requests;
mod sender;
mod slab;
mod transport;
mod windows;

pub use params::PARAMS;
pub use port::{is_favoured, survey};
pub use transport::Verbs;
