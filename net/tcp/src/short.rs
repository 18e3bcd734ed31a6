//! This transport's address in a few bytes, for a context's short address. It keeps only the best endpoints.

use std::net::{IpAddr, SocketAddr};

use corewire_btl::Result;
use corewire_wire::{Address, Secret, interfaces::Site};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::address::Card;

/// An address with up to three endpoints on IPv4, or else one on IPv6.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Short {
    secret: Secret,
    /// A hash. If two sites share it, their loopback endpoints are tried in vain.
    site: [u8; 3],
    buffer: [u8; 3],
    is_ipv6: u8,
    /// Each is an IP address and a port, which is never 0.
    endpoints: [u8; 21],
}

impl Short {
    /// Shortens what [`Btl::address`](corewire_btl::Btl::address) gave.
    pub fn of(address: &[u8]) -> Result<Self> {
        let Address { secret, card: Card { site, buffer, mut endpoints } } = Address::parse(address)?;
        endpoints.sort_by_key(|endpoint| (endpoint.ip().is_loopback(), endpoint.is_ipv6()));
        let (is_ipv6, [buffer @ .., _]) = (endpoints[0].is_ipv6(), (buffer as u32).to_le_bytes());
        let mut short = Self { secret, site: hash(site), buffer, is_ipv6: is_ipv6.into(), endpoints: [0; _] };
        let (width, kept) =
            (short.width(), endpoints.iter().filter(|endpoint| endpoint.is_ipv6() == is_ipv6));
        for (place, endpoint) in short.endpoints.chunks_exact_mut(width).zip(kept) {
            let (ip, port) = place.split_at_mut(width - 2);
            match endpoint.ip() {
                IpAddr::V4(v4) => ip.copy_from_slice(&v4.octets()),
                IpAddr::V6(v6) => ip.copy_from_slice(&v6.octets()),
            }
            port.copy_from_slice(&endpoint.port().to_le_bytes());
        }
        Ok(short)
    }

    /// The address to connect to.
    pub fn expand(&self) -> Vec<u8> {
        let endpoint = |bytes: &[u8]| {
            let (ip, &port) = bytes.split_last_chunk().filter(|(_, port)| **port != [0; 2])?;
            let ip = <[u8; 4]>::try_from(ip).map(IpAddr::from).or(<[u8; 16]>::try_from(ip).map(IpAddr::from));
            Some(SocketAddr::new(ip.ok()?, u16::from_le_bytes(port)))
        };
        let (here, [low, middle, high]) = (Site::here(), self.buffer);
        let card = Card {
            site: if hash(here) == self.site { here } else { Site(here.0.map(|byte| !byte)) },
            buffer: u32::from_le_bytes([low, middle, high, 0]) as usize,
            endpoints: self.endpoints.chunks_exact(self.width()).map_while(endpoint).collect(),
        };
        Address { secret: self.secret, card }.encode()
    }

    fn width(&self) -> usize {
        if self.is_ipv6 == 0 { 4 + 2 } else { 16 + 2 }
    }
}

fn hash(Site(bytes): Site) -> [u8; 3] {
    std::array::from_fn(|first| bytes.iter().skip(first).step_by(3).fold(0, |sum, byte| sum ^ byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(site: Site, endpoints: &[&str]) -> (bool, Vec<String>) {
        let endpoints = endpoints.iter().map(|text| text.parse().unwrap()).collect();
        let full =
            Address { secret: Secret::draw().unwrap(), card: Card { site, buffer: 1 << 20, endpoints } };
        let back = Address::<Card>::parse(&Short::of(&full.encode()).unwrap().expand()).unwrap();
        assert_eq!((back.secret.as_bytes(), back.card.buffer), (full.secret.as_bytes(), 1 << 20));
        (back.card.site == Site::here(), back.card.endpoints.iter().map(SocketAddr::to_string).collect())
    }

    #[test]
    fn it_keeps_the_best_endpoints_that_fit_and_tells_this_site_from_another() {
        let many = ["127.0.0.1:1", "[fd00::9]:2", "10.0.0.3:3", "10.0.0.4:4", "10.0.0.5:5", "10.0.0.6:6"];
        assert_eq!(round_trip(Site::here(), &many).1, many[2..5]);
        assert_eq!(round_trip(Site::here(), &many[..3]).1, [many[2], many[0]]);
        assert_eq!(round_trip(Site::here(), &many[..2]), (true, vec![many[1].to_owned()]));
        let mut elsewhere = Site::here();
        elsewhere.0[0] ^= 1;
        assert!(!round_trip(elsewhere, &many).0);
    }
}
