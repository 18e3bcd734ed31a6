//! A context's card, which is in its address and in its handshake messages.

use corewire_wire::params::EAGER_BUFFER;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U32};

use super::packet::{LARGEST, SMALL};

/// No context sends a longer message: it is the top of the range of [`EAGER_BUFFER`].
const LONGEST_MESSAGE: usize = match EAGER_BUFFER.kind {
    corewire_btl::params::Kind::Size { max, .. } => max as usize,
    _ => unreachable!(),
};

/// Where a context's endpoints are. Only the [`Network`](super::Network) gives it a meaning.
pub type Place = [u8; 160];

/// What a peer must know to send to a context, and to receive from it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Card {
    packet: U32,
    message: U32,
    pub place: Place,
}

impl Card {
    pub fn new(packet: usize, message: usize, place: Place) -> Self {
        Self { packet: U32::new(packet as u32), message: U32::new(message as u32), place }
    }

    /// The longest packet that the context takes.
    pub fn packet(&self) -> usize {
        self.packet.get() as usize
    }

    /// The longest message that it sends.
    pub fn message(&self) -> usize {
        self.message.get() as usize
    }
}

impl corewire_wire::Card for Card {
    const PROTOCOL: &str = "datagram";
    const VERSION: u8 = 2;

    fn encode(&self) -> Vec<u8> {
        self.as_bytes().to_vec()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let card = Self::read_from_bytes(bytes).ok().filter(|card| card.message() <= LONGEST_MESSAGE)?;
        ((SMALL..=LARGEST).contains(&card.packet()) && card.packet().is_multiple_of(8)).then_some(card)
    }
}
