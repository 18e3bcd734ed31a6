//! Where a context is on the fabric, and the card that says so. No I/O.

use std::{fmt, net::Ipv6Addr};

use corewire_btl::{Result, error};
use corewire_ibverbs_sys::*;
use corewire_wire::params::CONTROL_BUFFER;
use zerocopy::{
    FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned,
    little_endian::{U16, U32},
};

/// The name of a port.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Place {
    pub gid: [u8; 16],
    /// Only InfiniBand has one.
    pub lid: U16,
    /// An `ibv_gid_type`.
    pub kind: u8,
}

impl Place {
    /// RoCE's GID is an IP address.
    pub fn ip(&self) -> std::net::IpAddr {
        Ipv6Addr::from(self.gid).to_canonical()
    }

    pub fn is_infiniband(&self) -> bool {
        u32::from(self.kind) == IBV_GID_TYPE_IB
    }

    /// Fails if no packet could go from here to `other`.
    pub fn check_route(&self, other: &Self) -> Result<()> {
        let why = if self.kind != other.kind {
            "they are different kinds of fabric"
        } else if self.is_infiniband() && self.gid[..8] != other.gid[..8] {
            "they are on different subnets"
        } else if self.ip().is_ipv4() != other.ip().is_ipv4() {
            "they have different versions of IP"
        } else {
            return Ok(());
        };
        Err(error!(Unreachable, "{self} does not lead to {other}: {why}"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind.into() {
            IBV_GID_TYPE_IB => write!(f, "InfiniBand LID {}", self.lid),
            IBV_GID_TYPE_ROCE_V1 => write!(f, "RoCE v1 {}", self.ip()),
            _ => write!(f, "RoCE v2 {}", self.ip()),
        }
    }
}

/// What a peer must know of a context to call it and to pair with it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Card {
    pub place: Place,
    /// An `ibv_mtu`.
    pub mtu: u8,
    /// The reads and atomics that its device can have in flight on one queue pair.
    pub reads: u8,
    /// The number of the queue pair that takes its handshake messages.
    pub listener: U32,
    /// The length of its receive buffers.
    pub buffer: U32,
    /// The longest put or get that its port takes.
    pub max_post: U32,
}

impl corewire_wire::Card for Card {
    const PROTOCOL: &str = "verbs";
    const VERSION: u8 = 2;

    fn encode(&self) -> Vec<u8> {
        self.as_bytes().to_vec()
    }

    /// Its figures must be those that a port could have.
    fn decode(bytes: &[u8]) -> Option<Self> {
        Self::read_from_bytes(bytes).ok().filter(|card| {
            u32::from(card.place.kind) <= IBV_GID_TYPE_ROCE_V2
                && (IBV_MTU_256..=IBV_MTU_4096).contains(&card.mtu.into())
                && card.reads > 0
                && card.listener < 1 << 24
                && card.buffer >= CONTROL_BUFFER as u32
        })
    }
}

#[cfg(test)]
mod tests {
    use corewire_wire::Card as _;

    use super::*;

    fn place(kind: ibv_gid_type, gid: &str) -> Place {
        Place { gid: gid.parse::<Ipv6Addr>().unwrap().octets(), lid: 3.into(), kind: kind as u8 }
    }

    #[test]
    fn a_card_that_is_cut_short_or_corrupt_is_refused() {
        let place = place(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1");
        let card =
            Card { place, mtu: 3, reads: 16, listener: 17.into(), buffer: 512.into(), max_post: 4096.into() };
        let bytes = card.encode();
        assert_eq!(Card::decode(&bytes).unwrap().encode(), bytes);
        assert!((0..bytes.len()).all(|len| Card::decode(&bytes[..len]).is_none()));
        assert!(Card::decode(&Card { buffer: 8.into(), ..card }.encode()).is_none());
    }

    #[test]
    fn a_route_needs_one_kind_of_fabric_one_subnet_and_one_version_of_ip() {
        let places = [
            place(IBV_GID_TYPE_IB, "fe80::1"),
            place(IBV_GID_TYPE_IB, "fec0::1"),
            place(IBV_GID_TYPE_ROCE_V1, "fe80::1"),
            place(IBV_GID_TYPE_ROCE_V2, "fd00::1"),
            place(IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1"),
        ];
        for (a, from) in places.iter().enumerate() {
            for (b, mut to) in places.into_iter().enumerate() {
                to.gid[15] = 2;
                assert_eq!(from.check_route(&to).is_ok(), a == b, "{from} to {to}");
            }
        }
    }
}
