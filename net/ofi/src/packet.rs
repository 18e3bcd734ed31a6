//! What goes in one libfabric message: a [`Header`], then records or a [`Hello`]. No I/O.

use corewire_btl::Identity;
use corewire_wire::{Proof, Secret};
use zerocopy::{
    FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned,
    little_endian::{U16, U32, U64},
};

use crate::address::Card;

/// The size of a [`Header`]. It keeps the records aligned.
pub const HEADER: usize = size_of::<Header>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(u8)]
pub enum Kind {
    /// Holds records. Only this kind is numbered, and costs credit.
    Data = 1,
    /// Holds a [`Hello`]. Only this kind has no route.
    Hello,
    /// Answers a hello, and holds its sender's [`Route`].
    Welcome,
    /// Returns credit, if any. As a probe, it is sent to see whether the provider can complete it.
    Credit,
    /// Its sender is closing, and its last data came just before this sequence number.
    Goodbye,
    /// Its sender has ended the link: after a goodbye, with all the data.
    Farewell,
    /// Holds a [`Note`](crate::grants::Note).
    Note,
}

/// Ties a packet to its link at the receiver, who chose it. Providers need not say who sent a message.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Route {
    /// Random, and told only to the other end.
    pub ticket: U64,
    /// The receiver's number for the sender.
    pub peer: U32,
}

#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    pub route: Route,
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

/// Opens a link. It has all that the receiver needs to answer.
#[derive(Debug, PartialEq, Eq)]
pub struct Hello {
    pub identity: Identity,
    pub route: Route,
    pub card: Card,
}

impl Hello {
    /// The body of a packet for the context that has `secret`.
    pub fn seal(&self, secret: &Secret, to: Identity) -> Vec<u8> {
        let claims = [&self.identity.0, self.route.as_bytes(), &self.card.encode()].concat();
        [secret.prove(&[b"ofi hello", &to.0, &claims]).as_bytes(), &claims].concat()
    }

    /// Reads `body`, if its author knew `secret` and meant it for `to`.
    pub fn unseal(body: &[u8], secret: &Secret, to: Identity) -> Option<Self> {
        let (proof, claims) = Proof::ref_from_prefix(body).ok()?;
        secret.accepts(proof, &[b"ofi hello", &to.0, claims]).then_some(())?;
        let (identity, rest) = claims.split_first_chunk()?;
        let (route, card) = Route::read_from_prefix(rest).ok()?;
        Some(Self { identity: Identity(*identity), route, card: Card::decode(card).ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::tests::card;

    #[test]
    fn a_hello_opens_only_unchanged_and_for_its_own_secret_and_receiver() {
        let (secret, to) = (Secret::draw().unwrap(), Identity([2; 16]));
        let route = Route { ticket: 5.into(), peer: 6.into() };
        let hello = Hello { identity: Identity([1; 16]), route, card: card() };
        let body = hello.seal(&secret, to);
        assert_eq!(Hello::unseal(&body, &secret, to), Some(hello));
        assert_eq!(Hello::unseal(&body, &Secret::draw().unwrap(), to), None);
        assert_eq!(Hello::unseal(&body, &secret, Identity([3; 16])), None);
        for at in 0..body.len() {
            let mut changed = body.clone();
            changed[at] ^= 1;
            assert_eq!(Hello::unseal(&changed, &secret, to), None);
            assert_eq!(Hello::unseal(&body[..at], &secret, to), None);
        }
    }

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
