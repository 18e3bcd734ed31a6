//! A context's address: the secret, then a [`Card`]. A hello carries its sender's card too.

use corewire_btl::{Result, error};
use corewire_wire::{Secret, check_version};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U32};

use crate::pulse;

/// Of addresses and packets alike.
const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Front {
    version: u8,
    confined: u8,
    provider_len: u8,
    packet_size: U32,
    name_len: U32,
    pulse: pulse::Name,
}

/// What may be told to anyone about a context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// Only its own host can reach it.
    pub confined: bool,
    /// The size of its receive buffers.
    pub packet_size: u32,
    pub pulse: pulse::Name,
    pub provider: String,
    /// Its endpoint's.
    pub name: Vec<u8>,
}

impl Card {
    pub fn encode(&self) -> Vec<u8> {
        let front = Front {
            version: VERSION,
            confined: self.confined.into(),
            provider_len: self.provider.len() as u8,
            packet_size: self.packet_size.into(),
            name_len: (self.name.len() as u32).into(),
            pulse: self.pulse,
        };
        [front.as_bytes(), self.provider.as_bytes(), &self.name].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        check_version(bytes, "ofi", VERSION)?;
        let decode = || {
            let (front, rest) = Front::ref_from_prefix(bytes).ok()?;
            let (provider, name) = rest.split_at_checked(front.provider_len.into())?;
            (name.len() == front.name_len.get() as usize).then_some(Self {
                confined: front.confined != 0,
                packet_size: front.packet_size.get(),
                pulse: front.pulse,
                provider: str::from_utf8(provider).ok()?.to_owned(),
                name: name.to_vec(),
            })
        };
        decode().ok_or_else(|| error!(Address, "an ofi address is cut short or corrupt"))
    }

    /// Fails unless the context with this card can talk to the one with `theirs`.
    pub fn check_match(&self, theirs: &Self) -> Result<()> {
        if self.provider != theirs.provider {
            let (ours, theirs) = (&self.provider, &theirs.provider);
            return Err(error!(Unreachable, "the peer uses the provider {theirs}, and this context {ours}"));
        }
        if self.packet_size != theirs.packet_size {
            return Err(error!(
                Unreachable,
                "the peer's buffers have {} bytes, and this context's {}: give every rank the same \
                 COREWIRE_EAGER_BUFFER, and COREWIRE_EAGER_MAX=-1 to all or none",
                theirs.packet_size,
                self.packet_size
            ));
        }
        Ok(())
    }
}

pub fn encode(secret: &Secret, card: &Card) -> Vec<u8> {
    [secret.as_bytes(), &card.encode()].concat()
}

pub fn decode(address: &[u8]) -> Result<(Secret, Card)> {
    let (secret, card) =
        Secret::read_from_prefix(address).map_err(|_| error!(Address, "an ofi address is cut short"))?;
    Ok((secret, Card::decode(card)?))
}

#[cfg(test)]
pub mod tests {
    use corewire_btl::ErrorKind;

    use super::*;

    pub fn card() -> Card {
        Card { confined: true, packet_size: 512, pulse: [7; 16], provider: "efa".into(), name: vec![1, 2, 3] }
    }

    #[test]
    fn an_address_is_read_back_whole_or_not_at_all() {
        let address = encode(&Secret::draw().unwrap(), &card());
        assert_eq!(decode(&address).unwrap().1, card());
        for len in 0..address.len() {
            assert_eq!(decode(&address[..len]).unwrap_err().kind(), ErrorKind::Address);
        }
    }

    #[test]
    fn a_mismatch_is_refused_with_its_cause() {
        let mut later = card().encode();
        later[0] += 1;
        assert!(Card::decode(&later).unwrap_err().to_string().contains("version 2"));
        let refusal = |theirs| card().check_match(&theirs).unwrap_err().to_string();
        assert!(refusal(Card { provider: "cxi".into(), ..card() }).contains("cxi"));
        assert!(refusal(Card { packet_size: 1024, ..card() }).contains("COREWIRE_EAGER_BUFFER"));
    }
}
