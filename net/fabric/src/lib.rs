//! libfabric's objects as owning Rust types, for the transports that run on it.
//!
//! A [`Query`] lists what providers offer, each as an [`Info`]. An [`Endpoint`] opens one of those, with a
//! fabric, domain, address vector and completion queue of its own. Its [`Registrar`] makes [`Region`]s.
//! A [`Port`] is an endpoint with packet buffers.

mod code;
mod completion;
mod endpoint;
mod exec;
mod handle;
mod info;
mod library;
mod monitor;
mod port;
mod region;
mod transfer;

pub use code::Code;
pub use completion::{Completion, Failure};
pub use corewire_libfabric_sys as sys;
pub use endpoint::{Endpoint, Options};
pub use exec::sockets;
pub use info::{Info, Query};
pub use library::{LIBRARY, load};
pub use monitor::Monitor;
pub use port::{Buffer, Port};
pub use region::{Descriptor, Region, Registrar};
pub use transfer::{Context, Local, Remote};
