//! What goes in one libfabric message: a [`Header`], and then a body. No I/O.

use corewire_wire::handshake::Token;
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned, little_endian::U16};

/// The size of a [`Header`]. It keeps the records aligned.
pub const HEADER: usize = size_of::<Header>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(u8)]
pub enum Kind {
    /// Holds records. Only this kind is numbered, and costs credit.
    Data = 1,
    /// Holds a [handshake](corewire_wire::handshake) message. Only this kind needs no token.
    Handshake,
    /// Returns credit, if any. It is also sent to see whether the provider can complete it.
    Probe,
    /// Its sender is closing, and its last data came just before this sequence number.
    Close,
    /// Its sender has ended the connection. After a close it is the acknowledgement, and otherwise a reset.
    End,
    /// Holds a [`GrantMessage`](crate::grants::GrantMessage).
    Grant,
}

#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    pub token: Token,
    pub sequence: U16,
    /// How many more data packets the receiver may send.
    pub credit: u8,
    pub kind: Kind,
}

impl Header {
    /// The header and the body of `packet`, if it has them.
    #[inline(always)]
    pub fn parse(packet: &[u8]) -> Option<(Self, &[u8])> {
        Self::try_read_from_prefix(packet).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_that_is_short_or_of_no_kind_is_refused() {
        assert_eq!(
            Header::parse(&[1; HEADER + 3]).map(|(header, body)| (header.kind, body.len())),
            Some((Kind::Data, 3))
        );
        assert!(Header::parse(&[1; HEADER - 1]).is_none());
        assert!(Header::parse(&[0; HEADER]).is_none() && Header::parse(&[u8::MAX; HEADER]).is_none());
    }
}
