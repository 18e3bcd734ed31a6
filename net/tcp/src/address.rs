//! A context's address: where it listens, its secret, and what both ends must agree on.

use std::net::{Ipv6Addr, SocketAddr};

use corewire_btl::{Result, error};
use corewire_wire::{Secret, check_version, interfaces::Site};
use zerocopy::{
    FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned,
    little_endian::{U16, U32},
};

/// Of the address, the handshake and the frames.
pub const VERSION: u8 = 1;
/// A host with many addresses listens only at its best ones.
pub const MOST_ENDPOINTS: usize = 16;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Front {
    version: u8,
    endpoints: u8,
    buffer: U32,
    secret: Secret,
    site: Site,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Endpoint {
    /// IPv4 is mapped.
    ip: [u8; 16],
    port: U16,
}

#[derive(Clone, Debug)]
pub struct Address {
    pub secret: Secret,
    pub site: Site,
    /// The size of its buffers, and so of the longest frame that it sends or takes.
    pub buffer: usize,
    /// Best first.
    pub endpoints: Vec<SocketAddr>,
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        let front = Front {
            version: VERSION,
            endpoints: self.endpoints.len() as u8,
            buffer: U32::new(self.buffer as u32),
            secret: self.secret,
            site: self.site,
        };
        let encode = |endpoint: &SocketAddr| Endpoint {
            ip: match endpoint {
                SocketAddr::V4(v4) => v4.ip().to_ipv6_mapped().octets(),
                SocketAddr::V6(v6) => v6.ip().octets(),
            },
            port: endpoint.port().into(),
        };
        [front.as_bytes(), self.endpoints.iter().map(encode).collect::<Vec<_>>().as_bytes()].concat()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        check_version(bytes, "tcp", VERSION)?;
        let malformed = || error!(Address, "the address is malformed");
        let (front, rest) = Front::ref_from_prefix(bytes).map_err(|_| malformed())?;
        let count = Some(front.endpoints.into()).filter(|count| (1..=MOST_ENDPOINTS).contains(count));
        let endpoints = count.and_then(|count| <[Endpoint]>::ref_from_bytes_with_elems(rest, count).ok());
        let decode =
            |Endpoint { ip, port }: &_| SocketAddr::new(Ipv6Addr::from(*ip).to_canonical(), port.get());
        Ok(Self {
            secret: front.secret,
            site: front.site,
            buffer: front.buffer.get() as usize,
            endpoints: endpoints.ok_or_else(malformed)?.iter().map(decode).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Address {
        let endpoints = ["10.1.2.3:4567", "[fd00::9]:89"].map(|text| text.parse().unwrap()).into();
        Address { secret: Secret::draw().unwrap(), site: Site([7; 16]), buffer: 512, endpoints }
    }

    #[test]
    fn an_address_of_both_families_survives_encoding() {
        let address = sample();
        let parsed = Address::parse(&address.encode()).unwrap();
        assert_eq!((&parsed.endpoints, parsed.buffer, parsed.site), (&address.endpoints, 512, address.site));
        assert_eq!(parsed.secret.as_bytes(), address.secret.as_bytes());
    }

    #[test]
    fn one_that_is_cut_short_or_of_another_version_is_refused() {
        let mut bytes = sample().encode();
        assert!((0..bytes.len()).all(|len| Address::parse(&bytes[..len]).is_err()));
        bytes[0] = 9;
        assert!(Address::parse(&bytes).unwrap_err().to_string().contains("version 9"));
    }
}
