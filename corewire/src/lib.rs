//! corewire moves bytes between the processes of a parallel job.
//!
//! A [`Context`] sends messages of any size to handlers that are chosen by [`Tag`]. Run this under
//! `corewire run -n 4`, and each rank greets the next:
//!
//! ```
//! use std::{cell::Cell, rc::Rc};
//!
//! use corewire::{Context, Peer, Tag};
//!
//! const GREETING: Tag = Tag(0);
//!
//! let context = Context::join()?;
//! let greeted = Rc::new(Cell::new(false));
//! let seen = greeted.clone();
//! context.on(GREETING, move |_, message| seen.set(message.data() == Some(b"hello")))?;
//!
//! let next = Peer((context.rank().0 + 1) % context.size());
//! context.send_and_wait(next, GREETING, &[], b"hello")?;
//! context.wait_until(|| greeted.get())?;
//! context.close()?;
//! # Ok::<(), corewire::Error>(())
//! ```
//!
//! It also [puts](Context::put) to, [gets](Context::get) from and runs [atomics](Context::atomic) on its peers'
//! [`Region`]s.
//!
//! [`aio`] has the same as futures, for servers and their clients.
//!
//! To add a transport, implement [`btl::Btl`] and give it to [`Options::transport`].

#![cfg_attr(fuzzing, allow(missing_docs))]

mod address;
pub mod aio;
mod cm;
mod completion;
mod context;
mod endpoint;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod limits;
mod logging;
mod memory;
mod operation;
mod params;
mod progress;
mod proto;
mod short_address;
mod start;
mod table;

pub use completion::{PeerEvent, Status};
#[doc(hidden)]
pub use context::raw;
pub use context::{
    Context,
    channel::{Channel, ChannelShape},
    collective::{Collective, Element, Group, Parts, Reduction},
    layout::{Blocks, Pack, Packed, Sink, Source, Strided, Typed, Unpack, Vector},
    matching::ReceiveError,
    mode::{Fits, Mode, Shared, Single},
    one_sided::{Signal, Word},
    options::Options,
    receive::{Body, Message, Offer},
    region::{Region, Slice},
    remote::Remote,
    reserve::Reservation,
    send::{Retry, Tag},
    thread::ProgressThread,
    window::Window,
};
pub use corewire_btl as btl;
pub use corewire_btl::{AtomicOp, Device, Error, ErrorKind, Gpu, Peer, Result, Scalar};
pub use corewire_rcache::monitor::forget as memory_released;
pub use endpoint::Flags;
pub use half::{bf16, f16};
pub use memory::{
    key::{Key, RegionFlags, Target},
    regions::Counts,
};
pub use operation::OperationId;
pub use proto::coll::{reducer::ReduceOp, request::Extent};
pub use proto::matching::{Match, Receipt};
pub use proto::rma::RemoteLayout;
pub use short_address::ShortAddress;
