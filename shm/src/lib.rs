//! The shared-memory transport of corewire.
//!
//! Each directed pair of contexts has one single-producer, single-consumer stream in the sender's
//! segment. No queue has two producers, so a send needs no atomic read-modify-write, and a sender that is
//! killed at any instruction harms only its own stream. A peer's memory is input: each length and offset
//! in it is read once, and then checked.

#![cfg_attr(fuzzing, allow(missing_docs))]

mod cells;
mod cma;
mod doorbell;
mod fastbox;
mod fragment;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handover;
mod heap;
mod helper;
mod imports;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod launcher;
mod layout;
mod link;
mod mailbox;
mod memory;
mod mpool;
mod names;
mod note;
mod outbox;
mod params;
mod ranges;
mod record;
mod segment;
mod socket;
mod stream;
#[cfg(test)]
mod tests;
mod transport;
mod trial;

pub use helper::{HelperSocket, HelperState};
pub use params::PARAMS;
pub use transport::{Pushed, Sender, Shm};
