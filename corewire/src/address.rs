//! A context's address as plain bytes.
//!
//! ```text
//! "cw" | version: u16 | identity: 16 B | parts | CRC-32 of all before: u32
//! part: name length: u8 | name | length: u16 | the transport's bytes
//! ```

use corewire_btl::{Identity, Result, error};

const MAGIC: &[u8] = b"cw";
/// The version of this format and of the protocol between contexts.
pub const VERSION: u16 = 3;
/// Names an empty part, which stands for the networks that a [short address](crate::ShortAddress) has no room for.
pub const OTHERS: &str = "";

/// Whether `address` leaves out some of its context's networks.
pub fn is_partial(address: &[u8]) -> bool {
    Address::parse(address).is_ok_and(|address| address.part(OTHERS).is_some())
}

/// A context's identity, and its address on each of its transports.
#[derive(Debug, PartialEq, Eq)]
pub struct Address<'a> {
    pub identity: Identity,
    pub parts: Vec<(&'a [u8], &'a [u8])>,
}

impl<'a> Address<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [MAGIC, &VERSION.to_le_bytes(), &self.identity.0].concat();
        for &(name, part) in &self.parts {
            bytes.extend([&[name.len() as u8], name, &(part.len() as u16).to_le_bytes(), part].concat());
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let len = bytes.len();
        let corrupt = || error!(Address, "the address of {len} bytes is truncated or corrupt");
        let rest = bytes
            .strip_prefix(MAGIC)
            .ok_or_else(|| error!(Address, "these {len} bytes are not a corewire address"))?;
        let (body, checksum) = bytes.split_last_chunk().ok_or_else(corrupt)?;
        if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
            return Err(corrupt());
        }
        match rest.first_chunk().copied().map(u16::from_le_bytes).ok_or_else(corrupt)? {
            VERSION => body.get(MAGIC.len() + 2..).and_then(Self::parse_body).ok_or_else(corrupt),
            other => Err(error!(
                Address,
                "the address has protocol version {other}, and this library has {VERSION}"
            )),
        }
    }

    /// The part for the transport called `name`.
    pub fn part(&self, name: &str) -> Option<&'a [u8]> {
        self.parts.iter().find(|(other, _)| *other == name.as_bytes()).map(|&(_, part)| part)
    }

    fn parse_body(body: &'a [u8]) -> Option<Self> {
        let (identity, mut rest) = body.split_first_chunk()?;
        let mut parts = Vec::new();
        while let Some(&len) = rest.split_off_first() {
            let name = rest.split_off(..usize::from(len))?;
            let len = u16::from_le_bytes(rest.split_off(..2)?.try_into().ok()?);
            parts.push((name, rest.split_off(..usize::from(len))?));
        }
        Some(Self { identity: Identity(*identity), parts })
    }
}

#[cfg(test)]
mod tests {
    use corewire_btl::ErrorKind;

    use super::*;

    fn sample() -> Address<'static> {
        Address { identity: Identity([7; 16]), parts: vec![(b"self", b""), (b"shm", b"12345678")] }
    }

    #[test]
    fn an_address_survives_the_round_trip() {
        assert_eq!(Address::parse(&sample().encode()).unwrap(), sample());
    }

    #[test]
    fn every_truncation_and_every_flipped_bit_is_refused() {
        let bytes = sample().encode();
        for len in 0..bytes.len() {
            assert_eq!(Address::parse(&bytes[..len]).unwrap_err().kind(), ErrorKind::Address);
        }
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Address::parse(&flipped).unwrap_err().kind(), ErrorKind::Address);
        }
    }

    #[test]
    fn another_version_is_named() {
        let mut bytes = sample().encode();
        bytes.truncate(bytes.len() - 4);
        bytes[2] = 9;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        assert!(Address::parse(&bytes).unwrap_err().to_string().contains("protocol version 9"));
    }
}
