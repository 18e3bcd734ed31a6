//! Test data that a sender and its receiver each work out for themselves.

use std::{
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

use anyhow::{Result, bail, ensure};

/// The lengths of a message.
#[derive(Clone, Copy, Hash)]
pub struct Shape {
    pub header: usize,
    pub payload: usize,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a message of {} + {} bytes", self.header, self.payload)
    }
}

/// The bytes of a message.
pub struct Sample {
    pub header: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Sample {
    pub fn new(name: impl Hash, shape: Shape) -> Self {
        Self { header: data((&name, "header"), shape.header), payload: data(name, shape.payload) }
    }

    /// Fails, and says where, unless a message that arrived is this one.
    pub fn verify(&self, header: &[u8], payload: &[u8]) -> Result<()> {
        compare("header", header, &self.header)?;
        compare("payload", payload, &self.payload)
    }
}

/// Bytes that differ for each `name`. No word repeats, so a piece that lands at the wrong offset is caught.
pub fn data(name: impl Hash, len: usize) -> Vec<u8> {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let seed = BuildHasherDefault::<DefaultHasher>::new().hash_one(name);
    let word = |index: usize| seed.wrapping_add(index as u64).wrapping_mul(ODD).to_le_bytes();
    let mut bytes = (0..len.div_ceil(8)).map(word).collect::<Vec<_>>().into_flattened();
    bytes.truncate(len);
    bytes
}

/// Fails, and says where, unless what was `found` is what was `sent`.
pub fn compare(part: &str, found: &[u8], sent: &[u8]) -> Result<()> {
    let len = sent.len();
    ensure!(found.len() == len, "a {part} of {len} bytes arrived with {}", found.len());
    if found != sent
        && let Some(at) = (0..len).find(|&at| found[at] != sent[at])
    {
        bail!("byte {at} of a {part} of {len} bytes is {:#04x}, not {:#04x}", found[at], sent[at]);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: Shape = Shape { header: 5, payload: 1001 };

    #[test]
    fn one_wrong_bit_is_found_and_located() {
        let (sent, mut found) = (Sample::new(7, SHAPE), Sample::new(7, SHAPE));
        sent.verify(&found.header, &found.payload).unwrap();
        found.payload[1000] ^= 1;
        let error = sent.verify(&found.header, &found.payload).unwrap_err().to_string();
        assert!(error.starts_with("byte 1000 of a payload of 1001 bytes"), "{error}");
    }

    #[test]
    fn a_short_message_or_another_one_is_refused() {
        let (sent, other) = (Sample::new(7, SHAPE), Sample::new(8, SHAPE));
        assert!(sent.verify(&sent.header, &sent.payload[..1000]).is_err());
        assert!(sent.verify(&other.header, &sent.payload).is_err());
        assert!(sent.verify(&sent.header, &other.payload).is_err());
    }
}
