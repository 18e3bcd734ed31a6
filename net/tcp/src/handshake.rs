//! The four notes that open a connection. Each side proves that it knows the secret in the listener's address.
//!
//! ```text
//! dialler                                       listener
//!    Knock    a nonce                       ->
//!          <- Answer   a nonce
//!    Hello    the dialler's identity        ->
//!          <- Verdict  welcome, or refused
//! ```
//!
//! A proof covers the note's kind, its body and the nonces so far, so no note but a knock can be replayed. The
//! dialler names itself only to a listener that has proved itself: one reached by mistake learns nothing.

use corewire_btl::{Result, error};
use corewire_wire::{Proof, Secret};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::address::VERSION;

pub const NOTE: usize = size_of::<Note>();
pub const WELCOME: Body = [1; 16];
pub const REFUSED: Body = [0; 16];

const MAGIC: [u8; 7] = [b'c', b'w', b'-', b't', b'c', b'p', VERSION];

/// A nonce, an identity or a verdict.
pub type Body = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Knock,
    Answer,
    Hello,
    Verdict,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Note {
    magic: [u8; 7],
    kind: u8,
    body: Body,
    proof: Proof,
}

/// One side's record of a handshake.
#[derive(Debug)]
pub struct Transcript {
    secret: Secret,
    nonces: [Body; 2],
}

impl Transcript {
    pub fn new(secret: Secret) -> Self {
        Self { secret, nonces: Default::default() }
    }

    pub fn write(&mut self, kind: Kind, body: Body) -> [u8; NOTE] {
        let proof = self.secret.prove(&[&MAGIC, &[kind as u8], &body, self.nonces.as_flattened()]);
        self.record(kind, body);
        zerocopy::transmute!(Note { magic: MAGIC, kind: kind as u8, body, proof })
    }

    /// The body of `note`, if it is a proven one of this `kind`.
    pub fn read(&mut self, kind: Kind, note: [u8; NOTE]) -> Result<Body> {
        let Note { magic, kind: found, body, proof } = zerocopy::transmute!(note);
        if magic != MAGIC || found != kind as u8 {
            return Err(error!(Protocol, "something else is there"));
        }
        if !self.secret.accepts(&proof, &[&MAGIC, &[found], &body, self.nonces.as_flattened()]) {
            return Err(error!(Protocol, "it does not know the secret"));
        }
        self.record(kind, body);
        Ok(body)
    }

    fn record(&mut self, kind: Kind, body: Body) {
        if let Kind::Knock | Kind::Answer = kind {
            self.nonces[kind as usize] = body;
        }
    }
}

/// What a listener says to a knock that it cannot accept, so that the dialler moves on at once.
pub fn rebuff() -> [u8; NOTE] {
    zerocopy::transmute!(Note {
        magic: MAGIC,
        kind: Kind::Answer as u8,
        body: REFUSED,
        proof: Proof([0; 16])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KINDS: [Kind; 4] = [Kind::Knock, Kind::Answer, Kind::Hello, Kind::Verdict];

    /// Runs the first `steps` of a handshake. Returns who writes next, and who reads.
    fn run(secret: Secret, steps: usize, nonce: u8) -> (Transcript, Transcript) {
        let (mut writer, mut reader) = (Transcript::new(secret), Transcript::new(secret));
        for &kind in &KINDS[..steps] {
            assert_eq!(reader.read(kind, writer.write(kind, [nonce; 16])).unwrap(), [nonce; 16]);
            (writer, reader) = (reader, writer);
        }
        (writer, reader)
    }

    #[test]
    fn a_note_with_any_bit_changed_is_refused() {
        let secret = Secret::draw().unwrap();
        for (step, kind) in KINDS.into_iter().enumerate() {
            let (mut writer, mut reader) = run(secret, step, 1);
            let note = writer.write(kind, [2; 16]);
            for bit in 0..8 * NOTE {
                let mut changed = note;
                changed[bit / 8] ^= 1 << (bit % 8);
                assert!(reader.read(kind, changed).is_err(), "bit {bit} of a {kind:?}");
            }
            assert!(reader.read(kind, note).is_ok());
        }
    }

    #[test]
    fn a_note_from_another_handshake_is_refused() {
        let secret = Secret::draw().unwrap();
        for (step, kind) in KINDS.into_iter().enumerate().skip(1) {
            let overheard = run(secret, step, 1).0.write(kind, [2; 16]);
            assert!(run(secret, step, 3).1.read(kind, overheard).is_err(), "{kind:?}");
        }
    }

    #[test]
    fn a_knock_with_another_secret_is_refused_and_the_dialler_is_told() {
        let [mut dialler, mut listener] = [(); 2].map(|()| Transcript::new(Secret::draw().unwrap()));
        assert!(listener.read(Kind::Knock, dialler.write(Kind::Knock, [1; 16])).is_err());
        assert!(dialler.read(Kind::Answer, rebuff()).unwrap_err().to_string().contains("secret"));
    }
}
