//! The datagrams by which two contexts pair their queues, or break with each other. No I/O.
//!
//! Each is proved with the secret of the context that was called, since only that one is known to both.

use corewire_btl::Identity;
use corewire_wire::{Proof, Secret};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U32};

use crate::endpoint::{Endpoint, VERSION};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Here are my queue pairs.
    Call = 1,
    /// Here are mine, and they are paired with yours.
    Answer = 2,
    /// I have given up on you, and my queue pairs will answer no more.
    HangUp = 3,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct End {
    pub endpoint: Endpoint,
    /// The numbers of its queue pairs.
    pub messages: U32,
    pub requests: U32,
    /// The number of the first packet that each will send.
    pub sequence: U32,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Greeting {
    version: u8,
    kind: u8,
    from: [u8; 16],
    end: End,
    proof: Proof,
}

impl Greeting {
    pub fn new(kind: Kind, from: Identity, to: Identity, end: End, secret: &Secret) -> Self {
        let unproved = Self { version: VERSION, kind: kind as u8, from: from.0, end, proof: Proof([0; 16]) };
        Self { proof: secret.prove(&unproved.claims(&to)), ..unproved }
    }

    /// The greeting in a datagram, with its kind and the sender that it claims.
    pub fn parse(bytes: &[u8]) -> Option<(Self, Kind, Identity)> {
        let greeting = Self::read_from_bytes(bytes).ok().filter(|greeting| greeting.version == VERSION)?;
        let kind =
            [Kind::Call, Kind::Answer, Kind::HangUp].into_iter().find(|&kind| kind as u8 == greeting.kind)?;
        Some((greeting, kind, Identity(greeting.from)))
    }

    /// The sender's end, if the greeting is for `own` and its sender knows `secret`.
    pub fn open(&self, own: Identity, secret: &Secret) -> Option<End> {
        (secret.accepts(&self.proof, &self.claims(&own)) && self.end.endpoint.check().is_ok())
            .then_some(self.end)
    }

    fn claims<'a>(&'a self, to: &'a Identity) -> [&'a [u8]; 3] {
        [b"verbs", &self.as_bytes()[..size_of::<Self>() - size_of::<Proof>()], &to.0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endpoint::tests::endpoint;

    const CALLER: Identity = Identity([1; 16]);
    const CALLED: Identity = Identity([2; 16]);

    fn call(secret: &Secret) -> Vec<u8> {
        let end = End { endpoint: endpoint(), messages: 5.into(), requests: 6.into(), sequence: 7.into() };
        Greeting::new(Kind::Call, CALLER, CALLED, end, secret).as_bytes().to_vec()
    }

    fn open(bytes: &[u8], own: Identity, secret: &Secret) -> Option<(Kind, Identity, u32)> {
        let (greeting, kind, from) = Greeting::parse(bytes)?;
        Some((kind, from, greeting.open(own, secret)?.requests.get()))
    }

    #[test]
    fn it_opens_only_for_its_addressee_and_with_the_secret() {
        let secret = Secret::draw().unwrap();
        assert_eq!(open(&call(&secret), CALLED, &secret), Some((Kind::Call, CALLER, 6)));
        assert_eq!(open(&call(&secret), CALLER, &secret), None);
        assert_eq!(open(&call(&Secret::draw().unwrap()), CALLED, &secret), None);
    }

    #[test]
    fn it_does_not_survive_a_change_to_any_byte_or_to_its_length() {
        let secret = Secret::draw().unwrap();
        let bytes = call(&secret);
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 3;
            assert_eq!([open(&changed, CALLED, &secret), open(&bytes[..at], CALLED, &secret)], [None; 2]);
        }
    }
}
