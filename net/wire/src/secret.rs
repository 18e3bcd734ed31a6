//! The secret in a network address. A connection shows that it knows the secret without sending it, so a
//! stranger who is dialled by mistake learns nothing.

use std::{fmt, hash::Hasher};

use corewire_btl::{Error, Result};
use rustix::rand::{GetRandomFlags, getrandom};
use siphasher::sip128::{Hasher128, SipHasher24};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Random bytes from the kernel.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    const { assert!(N <= 256, "a longer request may be cut short") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes[..], GetRandomFlags::empty()))
        .map_err(|cause| Error::system("draw random bytes", cause))?;
    Ok(bytes)
}

/// Whoever has it may connect.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Secret([u8; 16]);

/// Shows that the author of some claims knows a [`Secret`].
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Proof(pub [u8; 16]);

impl Secret {
    /// A new one.
    pub fn draw() -> Result<Self> {
        random().map(Self)
    }

    /// The proof of `claims`. They should name the kind of message and both ends, so that it serves no other.
    pub fn prove(&self, claims: &[&[u8]]) -> Proof {
        let mut hasher = SipHasher24::new_with_key(&self.0);
        for claim in claims {
            hasher.write(&(claim.len() as u64).to_le_bytes());
            hasher.write(claim);
        }
        Proof(hasher.finish128().as_bytes())
    }

    /// Whether `proof` is that of `claims`.
    pub fn accepts(&self, proof: &Proof, claims: &[&[u8]]) -> bool {
        // One comparison of whole words, whose time says nothing of where they differ.
        u128::from_ne_bytes(self.prove(claims).0) ^ u128::from_ne_bytes(proof.0) == 0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_serves_only_its_own_secret_and_claims() {
        let secret = Secret::draw().unwrap();
        let proof = secret.prove(&[b"ab", b"c"]);
        assert!(secret.accepts(&proof, &[b"ab", b"c"]));
        assert!(!secret.accepts(&proof, &[b"a", b"bc"]));
        assert!(!Secret::draw().unwrap().accepts(&proof, &[b"ab", b"c"]));
    }
}
