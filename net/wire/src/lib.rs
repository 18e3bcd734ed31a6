//! What the network transports share. `docs/networks.md` has the design.
//!
//! A transport keeps its connections in a [`Table`]. Each has a [`Lifecycle`], which runs the [handshake] and the
//! close protocol, and a [`SendQueue`], which packs messages as [records](record) into buffers from a [`Pool`].
//! What has arrived waits for the context in an [`EventQueue`]. None of these does I/O.

mod address;
mod events;
pub mod handshake;
pub mod interfaces;
mod lifecycle;
pub mod params;
mod poll_interval;
mod pool;
pub mod record;
mod retry;
mod secret;
mod send_queue;
mod survey;
mod table;
mod watchdog;

pub use address::{Address, Card};
pub use events::{EventQueue, Next};
pub use lifecycle::{Control, Lifecycle, State};
pub use poll_interval::PollInterval;
pub use pool::{Buffer, Pool};
pub use retry::{Limits, RetryTimer};
pub use secret::{Proof, Secret, random};
pub use send_queue::{Packet, SendQueue};
pub use survey::Sighting;
pub use table::Table;
pub use watchdog::{TcpInfo, Watchdog};
