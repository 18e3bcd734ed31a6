//! A context's card, which is in its address and in its handshake messages.

use corewire_btl::{Result, error};
use corewire_wire::params::check_buffer_sizes;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U32};

use crate::liveness;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Front {
    confined: u8,
    provider_len: u8,
    packet_size: U32,
    name_len: U32,
    liveness: liveness::Name,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// Only its own host can reach it.
    pub confined: bool,
    /// The size of its receive buffers.
    pub packet_size: u32,
    pub liveness: liveness::Name,
    pub provider: String,
    /// Its endpoint's.
    pub name: Vec<u8>,
}

impl corewire_wire::Card for Card {
    const PROTOCOL: &str = "ofi";
    const VERSION: u8 = 2;

    fn encode(&self) -> Vec<u8> {
        let front = Front {
            confined: self.confined.into(),
            provider_len: self.provider.len() as u8,
            packet_size: self.packet_size.into(),
            name_len: (self.name.len() as u32).into(),
            liveness: self.liveness,
        };
        [front.as_bytes(), self.provider.as_bytes(), &self.name].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (front, rest) = Front::ref_from_prefix(bytes).ok()?;
        let (provider, name) = rest.split_at_checked(front.provider_len.into())?;
        (name.len() == front.name_len.get() as usize).then_some(Self {
            confined: front.confined != 0,
            packet_size: front.packet_size.get(),
            liveness: front.liveness,
            provider: str::from_utf8(provider).ok()?.to_owned(),
            name: name.to_vec(),
        })
    }
}

impl Card {
    /// Fails unless the context with this card can talk to the one with `theirs`.
    pub fn check_match(&self, theirs: &Self) -> Result<()> {
        if self.provider != theirs.provider {
            let (ours, theirs) = (&self.provider, &theirs.provider);
            return Err(error!(Unreachable, "the peer uses the provider {theirs}, and this context {ours}"));
        }
        check_buffer_sizes(self.packet_size as usize, theirs.packet_size as usize)
    }
}

#[cfg(test)]
mod tests {
    use corewire_wire::Card as _;

    use super::*;

    fn card() -> Card {
        Card {
            confined: true,
            packet_size: 512,
            liveness: [7; 16],
            provider: "efa".into(),
            name: vec![1, 2, 3],
        }
    }

    #[test]
    fn a_card_is_read_back_whole_or_not_at_all() {
        let bytes = card().encode();
        assert_eq!(Card::decode(&bytes), Some(card()));
        assert!((0..bytes.len()).all(|len| Card::decode(&bytes[..len]).is_none()));
    }

    #[test]
    fn a_mismatch_is_refused_with_its_cause() {
        let refusal = |theirs| card().check_match(&theirs).unwrap_err().to_string();
        assert!(refusal(Card { provider: "cxi".into(), ..card() }).contains("cxi"));
        assert!(refusal(Card { packet_size: 1024, ..card() }).contains("COREWIRE_EAGER_BUFFER"));
    }
}
