//! A context's address on a network: the protocol's version, the secret, and the transport's [`Card`].

use corewire_btl::{Result, error};
use zerocopy::{FromBytes, IntoBytes};

use crate::Secret;

/// A context's business card: where it is, and what a peer must know to talk to it. It may be told to anyone.
pub trait Card: Sized {
    /// The transport's name.
    const PROTOCOL: &str;
    /// The version of the address, the handshake and all that follows them.
    const VERSION: u8;

    /// Its bytes.
    fn encode(&self) -> Vec<u8>;

    /// Reads all of `bytes`, unless they are malformed.
    fn decode(bytes: &[u8]) -> Option<Self>;
}

/// What a peer needs in order to connect.
#[derive(Clone, Copy, Debug)]
pub struct Address<C> {
    /// What the peer must prove that it knows.
    pub secret: Secret,
    /// The transport's part.
    pub card: C,
}

impl Secret {
    /// The one in an address on any network.
    pub fn in_address(bytes: &[u8]) -> Option<Self> {
        Some(Self::read_from_prefix(bytes.get(1..)?).ok()?.0)
    }
}

impl<C: Card> Address<C> {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        [&[C::VERSION], self.secret.as_bytes(), &self.card.encode()].concat()
    }

    /// Reads a peer's. The version comes first, since it says how to read the rest.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (protocol, ours) = (C::PROTOCOL, C::VERSION);
        if let Some(theirs) = bytes.first().filter(|&&theirs| theirs != ours) {
            return Err(error!(
                Address,
                "the peer has version {theirs} of the {protocol} protocol, and this is {ours}"
            ));
        }
        let decode = || {
            let (secret, card) = Secret::read_from_prefix(bytes.get(1..)?).ok()?;
            Some(Self { secret, card: C::decode(card)? })
        };
        decode().ok_or_else(|| error!(Address, "its {protocol} address is cut short or corrupt"))
    }
}

#[cfg(test)]
mod tests {
    use corewire_btl::ErrorKind;

    use super::*;

    impl Card for [u8; 3] {
        const PROTOCOL: &str = "test";
        const VERSION: u8 = 1;

        fn encode(&self) -> Vec<u8> {
            self.to_vec()
        }

        fn decode(bytes: &[u8]) -> Option<Self> {
            bytes.try_into().ok()
        }
    }

    #[test]
    fn an_address_is_read_back_unless_it_is_cut_short_or_of_another_version() {
        let (parse, secret) = (Address::<[u8; 3]>::parse, Secret::draw().unwrap());
        let mut bytes = Address { secret, card: [7; 3] }.encode();
        assert_eq!(parse(&bytes).unwrap().encode(), bytes);
        assert!((0..bytes.len()).all(|len| parse(&bytes[..len]).unwrap_err().kind() == ErrorKind::Address));
        bytes[0] = 9;
        assert!(parse(&bytes).unwrap_err().to_string().contains("version 9"));
    }
}
