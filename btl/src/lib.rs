//! What a corewire transport owes its context: the [`Btl`] trait and its vocabulary.
//!
//! Only the author of a transport needs this crate, which `corewire` exports as `corewire::btl`.
//!
//! It does no I/O. It also holds what every transport needs: [parameter declarations](params), descriptors
//! that a [forked](fork) child does not keep, and a [guard](StdioGuard) for the numbers of the standard streams.

mod access;
mod atomic;
mod device;
mod error;
pub mod fork;
#[doc(hidden)]
pub mod free_list;
mod mapped;
mod message;
pub mod params;
mod peer;
mod peer_map;
#[doc(hidden)]
pub mod racy;
mod sleep;
mod stdio;
#[doc(hidden)]
pub mod thread;
mod transport;

pub use access::{Access, Block, Exposure, Posted, Registration, Request};
pub use atomic::{Atomic, AtomicOp, Scalar};
pub use device::{Device, Gpu};
pub use error::{Error, ErrorKind, Result};
pub use mapped::Mapped;
pub use message::{Bulk, Envelope, Event, Incoming, MAX_HEADER, Outgoing, Sent, Slot};
pub use peer::{Directory, Identity, Peer};
#[doc(hidden)]
pub use peer_map::PeerMap;
pub use sleep::Sleep;
pub use stdio::StdioGuard;
pub use transport::{Attributes, Btl, Setup, SingleCopy};
