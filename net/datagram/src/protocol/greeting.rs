//! How contexts introduce themselves: in an address, and in the packets that make a connection.

use corewire_btl::{Identity, Result, error};
use corewire_wire::{Proof, Secret, check_version, params::EAGER_BUFFER};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned, little_endian::U32};

use super::packet::{Header, LARGEST, SMALL};

/// The version of the address and of every packet.
const VERSION: u8 = 1;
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

    fn is_sound(&self) -> bool {
        (SMALL..=LARGEST).contains(&self.packet())
            && self.packet().is_multiple_of(8)
            && self.message() <= LONGEST_MESSAGE
    }
}

/// The transport's address.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Address {
    version: u8,
    pub secret: Secret,
    pub card: Card,
}

impl Address {
    pub fn new(secret: Secret, card: Card) -> Self {
        Self { version: VERSION, secret, card }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        check_version(bytes, "datagram", VERSION)?;
        let address = Self::read_from_bytes(bytes).ok().filter(|address| address.card.is_sound());
        address.ok_or_else(|| error!(Address, "its datagram address is malformed"))
    }
}

/// A `Hello`, `Welcome` or `Withdrawal`. It is proved with the secret of the side that was called.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Greeting {
    pub header: Header,
    from: [u8; 16],
    pub card: Card,
    proof: Proof,
}

impl Greeting {
    pub fn new(header: Header, from: Identity, card: Card, to: Identity, secret: &Secret) -> Self {
        let unproved = Self { header, from: from.0, card, proof: Proof([0; 16]) };
        Self { proof: secret.prove(&unproved.claims(&to)), ..unproved }
    }

    /// Who it claims to be from.
    pub fn sender(&self) -> Identity {
        Identity(self.from)
    }

    /// Whether it was made for `receiver`, by someone who knows `secret`.
    pub fn is_proved(&self, receiver: Identity, secret: &Secret) -> bool {
        secret.accepts(&self.proof, &self.claims(&receiver)) && self.card.is_sound()
    }

    fn claims<'a>(&'a self, to: &'a Identity) -> [&'a [u8]; 6] {
        [b"datagram", &[VERSION], self.header.as_bytes(), &self.from, &to.0, self.card.as_bytes()]
    }
}
