//! A context's card: where it listens, and what both ends must agree on.

use std::net::{Ipv6Addr, SocketAddr};

use corewire_wire::interfaces::Site;
use zerocopy::{
    FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned,
    little_endian::{U16, U32},
};

/// A host with many addresses listens only at its best ones.
pub const MOST_ENDPOINTS: usize = 16;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Front {
    endpoints: u8,
    buffer: U32,
    site: Site,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Endpoint {
    /// IPv4 is mapped.
    ip: [u8; 16],
    port: U16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub site: Site,
    /// The size of its buffers, and so of the longest frame that it sends or takes.
    pub buffer: usize,
    /// Best first.
    pub endpoints: Vec<SocketAddr>,
}

impl corewire_wire::Card for Card {
    const PROTOCOL: &str = "tcp";
    const VERSION: u8 = 3;

    fn encode(&self) -> Vec<u8> {
        let (endpoints, buffer) = (self.endpoints.len() as u8, U32::new(self.buffer as u32));
        let front = Front { endpoints, buffer, site: self.site };
        let encode = |endpoint: &SocketAddr| Endpoint {
            ip: match endpoint {
                SocketAddr::V4(v4) => v4.ip().to_ipv6_mapped().octets(),
                SocketAddr::V6(v6) => v6.ip().octets(),
            },
            port: endpoint.port().into(),
        };
        [front.as_bytes(), self.endpoints.iter().map(encode).collect::<Vec<_>>().as_bytes()].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (front, rest) = Front::ref_from_prefix(bytes).ok()?;
        let count = Some(front.endpoints.into()).filter(|count| (1..=MOST_ENDPOINTS).contains(count))?;
        let endpoints = <[Endpoint]>::ref_from_bytes_with_elems(rest, count).ok()?;
        let decode =
            |Endpoint { ip, port }: &_| SocketAddr::new(Ipv6Addr::from(*ip).to_canonical(), port.get());
        let endpoints = endpoints.iter().map(decode).collect();
        Some(Self { site: front.site, buffer: front.buffer.get() as usize, endpoints })
    }
}

#[cfg(test)]
mod tests {
    use corewire_wire::Card as _;

    use super::*;

    #[test]
    fn a_card_of_both_families_is_read_back_whole_or_not_at_all() {
        let endpoints = ["10.1.2.3:4567", "[fd00::9]:89"].map(|text| text.parse().unwrap()).into();
        let card = Card { site: Site([7; 16]), buffer: 512, endpoints };
        let bytes = card.encode();
        assert_eq!(Card::decode(&bytes), Some(card));
        assert!((0..bytes.len()).all(|len| Card::decode(&bytes[..len]).is_none()));
    }
}
