//! What a corewire transport owes its context: the [`Btl`] trait and its vocabulary.
//!
//! This crate does no I/O. It also holds the two things that every transport needs:
//! [parameter declarations](params) and a [free list](free_list).

mod access;
mod atomic;
mod error;
pub mod free_list;
mod message;
pub mod params;
mod peer;
mod sleep;
mod transport;

pub use access::{Access, Accessed, Block, Exposure, Registration};
pub use atomic::{Atomic, AtomicOp, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use message::{Envelope, Event, Incoming, MAX_HEADER, Outgoing, Sent, Slot};
pub use peer::{Directory, Identity, Peer};
pub use sleep::Sleep;
pub use transport::{Attributes, Btl, Setup, SingleCopy};
