//! Reliable, ordered messages over packets that may be lost, duplicated and reordered.
//!
//! Nothing here does I/O or reads a clock: a [`Station`] gets both from its [`Network`], which in the tests
//! is a simulation.

mod congestion;
mod delivery;
pub mod greeting;
mod inbox;
mod link;
mod outbox;
pub mod packet;
mod patience;
mod pool;
mod seq;
mod share;
mod station;
#[cfg(test)]
mod tests;

use std::time::Duration;

use corewire_btl::{Identity, Peer, Result};
use corewire_wire::Secret;

pub use self::{
    greeting::{Address, Card, Place},
    packet::{Channel, HEADER, LARGEST, SMALL},
    patience::Limits,
    station::Station,
};

/// The world outside a [`Station`].
pub trait Network {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    /// Prepares to transmit to `peer`. It is called once for each.
    fn learn(&mut self, peer: Peer, place: &Place) -> Result<()>;

    /// Undoes [`learn`](Self::learn).
    fn forget(&mut self, _: Peer) {}

    /// Sends a packet, which may be lost. Returns false if there is no room for it just now.
    fn transmit(&mut self, peer: Peer, channel: Channel, packet: &[u8]) -> bool;
}

/// What a [`Station`] is, and how it behaves.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub identity: Identity,
    pub address: Address,
    /// The words in tickets are derived from this, which no peer knows.
    pub key: Secret,
    /// Whether messages share packets.
    pub packing: bool,
    /// How many packets all peers together may have in flight to this station.
    pub window: u8,
    /// How many passes an acknowledgement waits for a packet to ride on.
    pub ack_ticks: usize,
    /// The most packets that one pass sends again.
    pub resends: usize,
    pub limits: Limits,
}

/// What a [`Station`] has counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Data packets that were sent for the first time.
    pub packets: u64,
    /// Data packets that were sent again.
    pub resends: u64,
    /// Acknowledgements that went alone.
    pub acks: u64,
    /// Questions to peers that were late or quiet.
    pub probes: u64,
    /// Data packets that had arrived before.
    pub duplicates: u64,
    /// Packets that belonged to no connection.
    pub strays: u64,
}
