//! What contexts tell each other outside shared memory: an address, and the notes on the socket.

use corewire_btl::{Identity, Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{layout::VERSION, names::Home};

/// The longest note.
pub const MAX_NOTE: usize = 512;

const HELLO: u32 = u32::from_be_bytes(*b"helo");
const REFUSAL: u32 = u32::from_be_bytes(*b"nope");

/// The address of a context at `home`.
pub fn address(home: Home) -> Vec<u8> {
    [VERSION.as_bytes(), home.as_bytes()].concat()
}

/// The home in an address.
pub fn parse_address(address: &[u8]) -> Result<Home> {
    let corrupt = || error!(Address, "the shm part of the address is corrupt");
    let (version, rest) = u32::read_from_prefix(address).map_err(|_| corrupt())?;
    if version != VERSION {
        return Err(error!(
            Address,
            "the peer has version {version} of the shared-memory layout, and this library has {VERSION}"
        ));
    }
    Home::read_from_bytes(rest).map_err(|_| corrupt())
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Cover {
    kind: u32,
    version: u32,
    from: [u8; 16],
    /// Half of it is not in the socket's name, so it shows that the sender was given the address.
    to: [u8; 16],
}

/// Introduces the sender's side of a link. The sender's segment comes with it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Hello {
    /// The size of that segment. Its file may be longer.
    pub size: u64,
    /// Where, in that segment, the channel to the receiver is.
    pub channel: u64,
    /// Where, in its private memory, the sender keeps its identity.
    pub cookie: u64,
    /// The sender's user namespace, or 0 if it cannot tell.
    pub user_namespace: u64,
    /// The receiver's button on the sender's doorbell.
    pub button: u32,
    /// The sender's [`Backing`](crate::segment::Backing).
    pub backing: u32,
}

/// A note. Any other datagram is a wake-up.
#[derive(Debug)]
pub enum Note {
    /// Starts a link, or answers a hello.
    Hello(Hello),
    /// Says why a hello was turned down.
    Refusal(String),
}

impl Note {
    /// The note as a datagram.
    pub fn encode(&self, from: Identity, to: Identity) -> Vec<u8> {
        let (kind, body) = match self {
            Self::Hello(hello) => (HELLO, hello.as_bytes()),
            Self::Refusal(reason) => (REFUSAL, reason.as_bytes()),
        };
        [Cover { kind, version: VERSION, from: from.0, to: to.0 }.as_bytes(), body].concat()
    }

    /// The note in a datagram, and its sender, if it is for `own`.
    pub fn decode(datagram: &[u8], own: Identity) -> Option<(Identity, Self)> {
        let (cover, body) = Cover::read_from_prefix(datagram).ok()?;
        let note = match cover.kind {
            _ if cover.version != VERSION || cover.to != own.0 => return None,
            HELLO => Self::Hello(Hello::read_from_bytes(body).ok()?),
            REFUSAL => Self::Refusal(String::from_utf8_lossy(body).into_owned()),
            _ => return None,
        };
        Some((Identity(cover.from), note))
    }
}
