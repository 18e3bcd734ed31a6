//! What every protocol's messages have in common, and the endpoints' own.
//!
//! The high byte of a tag is its *family*, which chooses the protocol. Users' tags lie below all families. The header
//! of one of the library's own messages is a [`Record`].

use std::slice;

use corewire_btl::{Envelope, Error, Incoming, MAX_HEADER, Outgoing, Peer, Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::limits;

#[inline(always)]
pub const fn family_of(tag: u16) -> u8 {
    (tag >> 8) as u8
}

#[inline(always)]
pub const fn is_users(tag: u16) -> bool {
    (tag as usize) < limits::TAGS
}

/// The header of one of the library's own messages.
pub trait Record: FromBytes + IntoBytes + Immutable {
    const TAG: u16;

    /// The message that has this header.
    #[inline(always)]
    fn with<'a>(&'a self, payload: &'a [u8]) -> Outgoing<'a> {
        Outgoing::new(Self::TAG, self.as_bytes(), payload)
    }
}

/// Declares a protocol's `FAMILY`, and a [`Record`] for each of its tags.
macro_rules! records {
    (
        family $family:literal;
        $($(#[$doc:meta])* $name:ident = $number:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*
    ) => {
        pub const FAMILY: u8 = $family;
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
            #[repr(C)]
            pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

            impl $crate::endpoint::wire::Record for $name {
                const TAG: u16 = u16::from_be_bytes([FAMILY, $number]);
            }
        )*
    };
}
pub(crate) use records;

/// A message that has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Received<'a> {
    pub peer: Peer,
    pub tag: u16,
    pub header: &'a [u8],
    pub payload: &'a [u8],
}

impl Received<'_> {
    /// # Safety
    ///
    /// The bytes are lent for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(
        Incoming { peer, envelope: Envelope { tag, header_len, len }, data }: Incoming,
    ) -> Self {
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts(data.as_ptr(), len as usize) };
        let (header, payload) = bytes.split_at(header_len.into());
        Self { peer, tag, header, payload }
    }
}

/// The header of a message with the tag of `R`.
#[inline(always)]
pub fn parse<R: Record>(header: &[u8]) -> Result<R> {
    R::read_from_bytes(header)
        .map_err(|_| error!(Protocol, "a message with tag {} has a malformed header", R::TAG))
}

#[cold]
pub fn unknown(tag: u16) -> Error {
    error!(Protocol, "a message has the unknown tag {tag}")
}

/// The envelope of a message that travels inside others.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Label {
    tag: u16,
    header_len: u16,
    len: u32,
}

impl From<Envelope> for Label {
    fn from(Envelope { tag, header_len, len }: Envelope) -> Self {
        Self { tag, header_len: header_len.into(), len }
    }
}

impl Label {
    pub fn envelope(self) -> Result<Envelope> {
        let Self { tag, header_len, len } = self;
        if tag == Piece::TAG || usize::from(header_len) > MAX_HEADER.min(len as usize) {
            return Err(error!(Protocol, "a message that is sent in parts has a malformed label"));
        }
        Ok(Envelope { tag, header_len: header_len as u8, len })
    }
}

records! {
    family 0xf0;
    /// The payload is the next part of a message that its transport could not take whole.
    Piece = 0 {
        label: Label,
    }
    /// The sender has used up a quantum of credit.
    Ask = 1 {}
    /// The sender has read as far as the last ask.
    Grant = 2 {}
    /// The sender wants no messages with these tags, until its next hold says otherwise.
    Hold = 3 {
        tags: [u64; limits::TAGS / 64],
    }
    /// The sender ends the connection. The payload is its reason in words, if any.
    Cutoff = 4 {
        cause: u64,
    }
    /// The sender could take the network that this came by for its route. The payload, if any, is its whole address, encrypted.
    Call = 5 {}
    /// Means nothing itself. It settles a route, as any message does, and takes along what a network holds for packing.
    Nop = 6 {}
    /// The sender disconnects in order, and has finished all that it had started. The payload is its reason in words.
    Leave = 7 {}
}
