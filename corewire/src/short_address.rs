//! [`ShortAddress`]: a context's address in a fixed number of bytes.

use std::fmt;

use corewire_btl::{Identity, Result, error};
use corewire_shm::Shm;
#[cfg(feature = "tcp")]
use corewire_tcp::{Short, Tcp};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U16};

use crate::{
    address::{self, Address},
    endpoint::{Loopback, mark_of},
};

const HAS_SHM: u8 = 1;
#[cfg(feature = "tcp")]
const HAS_TCP: u8 = 2;
const HAS_OTHERS: u8 = 4;

/// A build without `tcp` keeps its place, so that it can meet any other on `shm`.
#[cfg(not(feature = "tcp"))]
type Short = [u8; 44];

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Fields {
    version: u8,
    transports: u8,
    identity: [u8; 16],
    tcp: Short,
    checksum: U16,
}

/// A context's address in [`SIZE`](Self::SIZE) bytes, for an interface that has no room for more. Whoever has it is
/// trusted.
///
/// It has what `shm` needs, and `tcp`'s best three endpoints on IPv4, or else its best on IPv6. Two contexts that have a
/// better network meet on `tcp`, send each other their whole addresses there, encrypted, and go on to that network.
/// So open the context with [`Options::for_short_address`](crate::Options::for_short_address).
#[derive(Clone, Copy)]
pub struct ShortAddress(Fields);

const _: () = assert!(size_of::<Fields>() == ShortAddress::SIZE);

impl ShortAddress {
    /// The bytes in one.
    pub const SIZE: usize = 64;

    /// Shortens a context's [address](crate::Context::address).
    pub fn of(address: &[u8]) -> Result<Self> {
        let Address { identity: Identity(identity), parts } = Address::parse(address)?;
        let mut fields = Fields { version: address::VERSION as u8, identity, ..Fields::new_zeroed() };
        for (name, part) in parts {
            fields.transports |= match (str::from_utf8(name), part) {
                (Ok(Loopback::NAME), _) => 0,
                (Ok(Shm::NAME), _) => HAS_SHM,
                #[cfg(feature = "tcp")]
                (Ok(Tcp::NAME), part) => Short::of(part).map(|short| fields.tcp = short).map(|()| HAS_TCP)?,
                _ => HAS_OTHERS,
            };
        }
        fields.checksum.set(Self(fields).checksum());
        Ok(Self(fields))
    }

    /// The one that [`as_bytes`](Self::as_bytes) gave. Bytes that are cut short or corrupt are an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let short = Fields::read_from_bytes(bytes).ok().map(Self);
        match short.filter(|short| short.0.checksum == short.checksum()) {
            Some(short) if short.0.version == address::VERSION as u8 => Ok(short),
            Some(Self(Fields { version, .. })) => Err(error!(
                Address,
                "the address has protocol version {version}, and this library has {}",
                address::VERSION
            )),
            None => Err(error!(Address, "these {} bytes are not a short corewire address", bytes.len())),
        }
    }

    /// It as plain bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// What [`Context::mark`](crate::Context::mark) gives for its context.
    pub fn mark(&self) -> u64 {
        mark_of(Identity(self.0.identity))
    }

    /// An address for [`connect`](crate::Context::connect). It is good only on this host.
    pub fn expand(&self) -> Vec<u8> {
        let has = |transport| self.0.transports & transport != 0;
        let parts = [
            Some((Loopback::NAME, Vec::new())),
            has(HAS_SHM).then(|| (Shm::NAME, Shm::bare_address())),
            #[cfg(feature = "tcp")]
            has(HAS_TCP).then(|| (Tcp::NAME, self.0.tcp.expand())),
            has(HAS_OTHERS).then(|| (address::OTHERS, Vec::new())),
        ];
        let parts = parts.iter().flatten().map(|(name, part)| (name.as_bytes(), &part[..])).collect();
        Address { identity: Identity(self.0.identity), parts }.encode()
    }

    fn checksum(&self) -> u16 {
        crc32fast::hash(&self.as_bytes()[..Self::SIZE - 2]) as u16
    }
}

impl fmt::Debug for ShortAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShortAddress({:016x})", self.mark())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shorten(parts: &[(&str, &[u8])]) -> ShortAddress {
        let parts = parts.iter().map(|&(name, part)| (name.as_bytes(), part)).collect();
        ShortAddress::of(&Address { identity: Identity([7; 16]), parts }.encode()).unwrap()
    }

    #[test]
    fn it_survives_the_round_trip_and_every_flipped_bit_is_refused() {
        let short = shorten(&[("self", b""), ("shm", b"")]);
        assert_eq!(ShortAddress::from_bytes(short.as_bytes()).unwrap().expand(), short.expand());
        assert!(ShortAddress::from_bytes(&short.as_bytes()[1..]).is_err());
        assert!(ShortAddress::from_bytes(&[0; ShortAddress::SIZE]).is_err());
        for bit in 0..ShortAddress::SIZE * 8 {
            let mut bytes = short.as_bytes().to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(ShortAddress::from_bytes(&bytes).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn it_says_whether_it_has_left_a_network_out() {
        assert!(!address::is_partial(&shorten(&[("shm", b"")]).expand()));
        assert!(address::is_partial(&shorten(&[("shm", b""), ("verbs", b"1234")]).expand()));
    }
}
