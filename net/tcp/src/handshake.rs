//! The [handshake](corewire_wire::handshake) on a byte stream.
//!
//! ```text
//! caller                                    listener
//!    Probe     a nonce                  ->
//!           <- Probe    a nonce
//!    Request   the caller's identity    ->
//!           <- Reply or Reset
//! ```
//!
//! A stream has no token in its packets, so each message is bound to the nonces so far, and only the first can be
//! replayed. The caller names itself only to a listener that has proved itself: one reached by mistake learns nothing.
//! An identity is half of what `shm` needs to connect, so it is masked.

use std::{
    io::{self, ErrorKind::InvalidData},
    ptr::NonNull,
};

use corewire_wire::{Card as _, Control, Proof, Secret, handshake, random};

use crate::{address::Card, socket::Socket};

/// The size of every message.
pub const MESSAGE: usize = handshake::OVERHEAD + size_of::<Body>();
/// What a listener answers to a wrong proof, so that a caller with the wrong address moves on at once.
pub const REFUSAL: [u8; MESSAGE] = [Card::VERSION; MESSAGE];

/// A nonce or an identity.
type Body = [u8; 16];

/// One side's record of a handshake. It does no I/O.
#[derive(Debug)]
pub struct Transcript {
    secret: Secret,
    nonces: Vec<u8>,
}

impl Transcript {
    pub fn new(secret: Secret) -> Self {
        Self { secret, nonces: Vec::new() }
    }

    pub fn write(&mut self, control: Control, body: Body) -> Vec<u8> {
        let message = handshake::seal::<Card>(control, &self.mask(control, body), &self.secret, &self.nonces);
        self.nonces.extend(body.iter().filter(|_| control == Control::Probe));
        message
    }

    /// The body of `message`, if it is a proven one of the `expected` kind. The error is [`InvalidData`].
    pub fn read(&mut self, expected: Control, message: &[u8; MESSAGE]) -> io::Result<Body> {
        match handshake::unseal::<Card>(message, &self.secret, &self.nonces) {
            Some((control, body)) if control == expected => {
                self.nonces.extend(body.iter().filter(|_| control == Control::Probe));
                Ok(self.mask(control, body.try_into().expect("a message has one size")))
            }
            Some((Control::Reset, _)) => Err(io::Error::new(InvalidData, "it has given up on this context")),
            None if message[0] == Card::VERSION => {
                Err(io::Error::new(InvalidData, "it does not know the secret"))
            }
            _ => Err(io::Error::new(InvalidData, "something else is there")),
        }
    }

    /// Hides an identity from whoever lacks the secret, or shows it again.
    fn mask(&self, control: Control, body: Body) -> Body {
        let Proof(pad) = self.secret.prove(&[b"mask", &[control as u8], &self.nonces]);
        if control == Control::Probe { body } else { std::array::from_fn(|at| body[at] ^ pad[at]) }
    }
}

/// A socket during its handshake, at either end.
#[derive(Debug)]
pub struct Handshake {
    pub socket: Socket,
    transcript: Transcript,
    message: [u8; MESSAGE],
    filled: usize,
}

impl Handshake {
    pub fn new(socket: Socket, secret: Secret) -> Self {
        Self { socket, transcript: Transcript::new(secret), message: [0; MESSAGE], filled: 0 }
    }

    /// Sends a message, which always fits once the socket is connected.
    pub fn send(&mut self, control: Control, body: Body) -> io::Result<()> {
        match self.socket.write(&self.transcript.write(control, body))? {
            MESSAGE => Ok(()),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }

    pub fn send_nonce(&mut self) -> io::Result<()> {
        self.send(Control::Probe, random().map_err(io::Error::other)?)
    }

    /// The body of the next message, once it is whole. Nothing beyond the message is read.
    pub fn receive(&mut self, expected: Control) -> io::Result<Option<Body>> {
        while self.filled < MESSAGE {
            // SAFETY: the room is borrowed for the call, and is not empty.
            match unsafe { self.socket.read(NonNull::from(&mut self.message[self.filled..])) }? {
                0 => return Ok(None),
                count => self.filled += count,
            }
        }
        self.filled = 0;
        self.transcript.read(expected, &self.message).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPS: [Control; 4] = [Control::Probe, Control::Probe, Control::Request, Control::Reply];

    /// Runs the first `steps` of a handshake. Returns the next message, and who reads it.
    fn run(secret: Secret, steps: usize, nonce: u8) -> ([u8; MESSAGE], Transcript) {
        let (mut writer, mut reader) = (Transcript::new(secret), Transcript::new(secret));
        for &control in &STEPS[..steps] {
            let message = writer.write(control, [nonce; 16]).try_into().unwrap();
            assert_eq!(reader.read(control, &message).unwrap(), [nonce; 16]);
            (writer, reader) = (reader, writer);
        }
        (writer.write(STEPS[steps], [2; 16]).try_into().unwrap(), reader)
    }

    #[test]
    fn a_message_from_another_handshake_or_step_or_with_another_secret_is_refused() {
        let (secret, other) = (Secret::draw().unwrap(), Secret::draw().unwrap());
        for (step, control) in STEPS.into_iter().enumerate() {
            let (message, mut reader) = run(secret, step, 1);
            assert_eq!(run(secret, step, 3).1.read(control, &message).is_ok(), step == 0);
            assert!(reader.read(control, &run(secret, (step + 1) % 4, 1).0).is_err());
            assert!(reader.read(control, &run(other, step, 1).0).unwrap_err().to_string().contains("secret"));
            assert!(reader.read(control, &REFUSAL).unwrap_err().to_string().contains("secret"));
            assert!(reader.read(control, &message).is_ok());
        }
    }
}
