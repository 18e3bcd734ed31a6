//! Reliable, ordered messages over packets that may be lost, duplicated and reordered.
//!
//! Nothing here does I/O or reads a clock: a [`Node`] gets both from its [`Network`], which in the tests
//! is a simulation.

mod card;
mod congestion;
mod connection;
mod node;
pub mod packet;
mod receiver;
mod sender;
mod seq;
mod share;
#[cfg(test)]
mod tests;

use std::time::Duration;

use corewire_btl::{Identity, Peer, Result};
use corewire_wire::{Address, Limits, Secret};

pub use self::{
    card::{Card, Place},
    node::Node,
    packet::{Channel, HEADER, LARGEST, SMALL},
};

/// The world outside a [`Node`].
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

/// What a [`Node`] is, and how it behaves.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub identity: Identity,
    pub address: Address<Card>,
    /// Tokens are derived from this, which no peer knows.
    pub key: Secret,
    /// Whether messages share packets.
    pub packing: bool,
    /// How many packets all peers together may have in flight to this node.
    pub window: u8,
    /// How many passes an acknowledgement waits for a packet to ride on.
    pub ack_ticks: usize,
    /// The most packets that one pass sends again.
    pub resends: usize,
    pub limits: Limits,
}

/// What a [`Node`] has counted.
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
