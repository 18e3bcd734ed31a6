//! A whole address inside a [call](super::routing). It holds its context's secrets, so it is encrypted under the secret
//! that the receiver has on the network that it goes by.

use blake2::{Blake2s256, Digest};
use chacha20poly1305::{ChaCha20Poly1305, KeyInit, aead::Aead};
use corewire_wire::{Secret, random};
use zerocopy::IntoBytes;

const NONCE: usize = 12;

fn cipher(receivers_part: &[u8]) -> Option<ChaCha20Poly1305> {
    let secret = Secret::in_address(receivers_part)?;
    let key: [u8; 32] = Blake2s256::new()
        .chain_update("corewire introduction")
        .chain_update(secret.as_bytes())
        .finalize()
        .into();
    Some(ChaCha20Poly1305::new(&key.into()))
}

pub fn seal(address: &[u8], receivers_part: &[u8]) -> Option<Vec<u8>> {
    let nonce: [u8; NONCE] = random().ok()?;
    Some([&nonce[..], &cipher(receivers_part)?.encrypt(&nonce.into(), address).ok()?].concat())
}

pub fn open(sealed: &[u8], own_part: &[u8]) -> Option<Vec<u8>> {
    let (&nonce, rest) = sealed.split_first_chunk::<NONCE>()?;
    cipher(own_part)?.decrypt(&nonce.into(), rest).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_receiver_reads_it() {
        let (address, sealed) = ([9; 40], seal(&[9; 40], &[1; 17]).unwrap());
        assert!(!sealed.windows(8).any(|bytes| bytes == &address[..8]));
        assert_eq!((open(&sealed, &[1; 30]), open(&sealed, &[2; 17])), (Some(address.into()), None));
    }
}
