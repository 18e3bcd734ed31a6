//! What a packet looks like. Numbers are little-endian.
//!
//! | After the [`Header`] of | Comes |
//! |---|---|
//! | `Data` | the next bytes of a stream of records, a multiple of 8 |
//! | `Ack`, `Answer` | [`Sack`] |
//! | the others | nothing |
//!
//! A `Handshake` packet has no header: after its kind comes a [handshake](corewire_wire::handshake) message.

use corewire_wire::{handshake::Token, params::CONTROL_BUFFER};
use zerocopy::{
    Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned,
    little_endian::{U16, U32},
};

/// The bytes in a [`Header`].
pub const HEADER: usize = size_of::<Header>();
/// The longest packet on the priority channel.
pub const SMALL: usize = CONTROL_BUFFER;
/// The longest packet on any network.
pub const LARGEST: usize = 1 << 15;
/// How far a sender may run ahead of its oldest packet that is not acknowledged.
pub const SPAN: usize = 256;

/// One of a context's two endpoints. Each keeps its packets roughly in order, but one overtakes the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// For acknowledgements and small messages, which bulk data must neither delay nor crowd out.
    Priority,
    /// For the rest.
    Data,
}

impl Channel {
    /// In the order of their numbers.
    pub const BOTH: [Self; 2] = [Self::Priority, Self::Data];
}

/// What a packet is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(u8)]
pub enum Kind {
    /// A request, a reply, or the close of a caller that has had no reply.
    Handshake = 1,
    /// Carries messages. `seq` is its place in the stream.
    Data,
    /// As `Data`, and wants its acknowledgement at once.
    Urgent,
    /// Says what has arrived.
    Ack,
    /// Asks what has arrived. `seq` is its place among all that was sent on its channel.
    Probe,
    /// As `Ack`, at the moment when the probe with this `seq` and `channel` arrived.
    Answer,
    /// The sender has closed. `seq` is the end of its stream.
    Close,
    /// The close has arrived.
    CloseAck,
    /// The sender has given up on the connection.
    Reset,
}

/// The front of every packet.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    pub kind: Kind,
    /// How many packets the receiver may have in flight to the sender.
    pub share: u8,
    /// In data, how many of its bytes lead up to the end of a record. In a probe or an answer, the channel.
    pub detail: U16,
    /// The one that the receiver has chosen.
    pub token: Token,
    pub seq: U32,
    /// The first packet that the sender still lacks.
    pub ack: U32,
}

/// A selective acknowledgement: which packets have arrived early, as a bit for each from [`Header::ack`] on.
#[derive(Clone, Copy, Debug, Default, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Sack([u8; SPAN / 8]);

impl Sack {
    pub fn insert(&mut self, offset: usize) {
        self.0[offset / 8] |= 1 << (offset % 8);
    }

    pub fn contains(&self, offset: usize) -> bool {
        self.0.get(offset / 8).is_some_and(|byte| byte >> (offset % 8) & 1 == 1)
    }
}

/// An `Ack` or an `Answer`.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Report {
    pub header: Header,
    pub sack: Sack,
}
