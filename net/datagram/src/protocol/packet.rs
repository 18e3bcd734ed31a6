//! What a packet looks like. Numbers are little-endian.
//!
//! | After the [`Header`] of | Comes |
//! |---|---|
//! | `Data` | the next bytes of a stream of records, a multiple of 8 |
//! | `Ack`, `Answer` | [`Held`] |
//! | `Hello`, `Welcome`, `Withdrawal` | the rest of a [`Greeting`](super::greeting::Greeting) |
//! | the others | nothing |

use corewire_wire::params::CONTROL_BUFFER;
use zerocopy::{
    Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned,
    little_endian::{U16, U32, U64},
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
    /// Asks for a connection.
    Hello = 1,
    /// Grants one.
    Welcome,
    /// Takes a hello back: the sender has closed.
    Withdrawal,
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
    Farewell,
    /// The farewell has arrived.
    Goodbye,
    /// The sender has given up on the connection.
    Reset,
}

/// The number and the unguessable word that one side has given to a connection.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Ticket {
    pub word: U64,
    pub number: U32,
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
    /// The receiver's ticket, or in a greeting the sender's.
    pub ticket: Ticket,
    pub seq: U32,
    /// The first packet that the sender still lacks.
    pub ack: U32,
}

/// Which packets have arrived early, as a bit for each from [`Header::ack`] on.
#[derive(Clone, Copy, Debug, Default, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Held([u8; SPAN / 8]);

impl Held {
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
    pub held: Held,
}
