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
//! # corewire::Result::Ok(())
//! ```
//!
//! To add a transport, implement [`btl::Btl`] and give it to [`Options::transport`].

mod address;
mod alarm;
mod buffers;
mod cell;
mod context;
mod engine;
pub mod limits;
mod loopback;
mod options;
mod params;
mod progress;
mod rendezvous;
mod wait;

#[doc(hidden)]
pub use context::raw;
pub use context::{
    Context, PeerEvent,
    mode::{Fits, Mode, Shared, Single},
    receive::{Body, Message, Offer},
    reserve::Reservation,
    send::{Flags, Retry, Status, Tag},
};
pub use corewire_btl as btl;
pub use corewire_btl::{Error, ErrorKind, Peer, Result};
pub use options::Options;
