//! The handshake between a client and a server: Noise's `NNpsk0`, with the secret as its pre-shared key. It does no I/O.
//!
//! ```text
//! client                                   server
//!    psk, e                          ->                 a wrong secret ends here, before any work on the curve
//!                                    <-    e, ee        the server's identity
//!    a request                       ->                 only the first message can be replayed
//!                                    <-    a welcome    the server's address
//!    a last word                     <->                why one has disconnected the other
//! ```

use std::io::{self, ErrorKind::InvalidData};

use blake2::{Blake2s256, Digest};
use corewire_btl::Identity;
use snow::{Builder, HandshakeState, TransportState};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
/// An ephemeral key, and the tag of the payload.
const OVERHEAD: usize = 32 + 16;
/// The length of a client's first message.
pub const GREETING: usize = OVERHEAD;

/// The pre-shared key. It has no `Debug`.
pub struct Key([u8; 32]);

impl Key {
    pub fn of(secret: &str) -> Self {
        Self(Blake2s256::new().chain_update("corewire secret").chain_update(secret).finalize().into())
    }

    fn builder(&self) -> io::Result<Builder<'_>> {
        PATTERN.parse().and_then(|pattern| Builder::new(pattern).psk(0, &self.0)).map_err(invalid)
    }
}

/// What a client asks for.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Request {
    pub identity: [u8; 16],
    /// Its user, and the namespace that numbers it so.
    pub user: [u64; 2],
    /// Not 0 if it has had a connection to this server that has ended.
    pub has_ended: u64,
}

/// Goes ahead of the server's address.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Welcome {
    /// Not 0 if the server has forgotten an earlier connection, so that the client must too.
    pub is_anew: u64,
}

/// A client that has made its greeting.
pub struct Initiator(Box<HandshakeState>);

impl Initiator {
    pub fn greet(key: &Key) -> io::Result<(Self, Vec<u8>)> {
        let mut state = Box::new(key.builder()?.build_initiator().map_err(invalid)?);
        let greeting = fill(GREETING, |room| state.write_message(&[], room))?;
        Ok((Self(state), greeting))
    }

    /// Takes the server's `answer`, which names it.
    pub fn finish(mut self, answer: &[u8]) -> io::Result<(Session, Identity)> {
        let payload = fill(answer.len(), |room| self.0.read_message(answer, room))?;
        let identity = payload.try_into().map_err(|_| invalid("its identity has the wrong length"))?;
        Ok((Session::after(*self.0)?, Identity(identity)))
    }
}

/// Either side, once it has the keys of this one connection.
pub struct Session(Box<TransportState>);

impl Session {
    /// Answers a client's `greeting`, if that was made with `key`.
    pub fn answer(key: &Key, greeting: &[u8], Identity(own): Identity) -> io::Result<(Self, Vec<u8>)> {
        let mut state = key.builder()?.build_responder().map_err(invalid)?;
        fill(0, |room| state.read_message(greeting, room))?;
        let answer = fill(OVERHEAD + own.len(), |room| state.write_message(&own, room))?;
        Ok((Self::after(state)?, answer))
    }

    pub fn seal(&mut self, payload: &[u8]) -> io::Result<Vec<u8>> {
        fill(OVERHEAD + payload.len(), |room| self.0.write_message(payload, room))
    }

    pub fn open(&mut self, message: &[u8]) -> io::Result<Vec<u8>> {
        fill(message.len(), |room| self.0.read_message(message, room))
    }

    fn after(state: HandshakeState) -> io::Result<Self> {
        state.into_transport_mode().map(|state| Self(Box::new(state))).map_err(invalid)
    }
}

/// The bytes that `write` puts at the start of `most`.
fn fill(most: usize, write: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; most];
    write(&mut bytes).map(|len| bytes.truncate(len)).map_err(invalid)?;
    Ok(bytes)
}

pub fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(InvalidData, format!("the handshake has failed: {}", why.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: Identity = Identity(*b"a server's name.");

    #[test]
    fn a_wrong_key_is_refused_at_the_greeting_and_a_recording_at_the_request() -> io::Result<()> {
        let key = Key::of("open sesame");
        let (client, greeting) = Initiator::greet(&key)?;
        assert!(Session::answer(&Key::of("open barley"), &greeting, SERVER).is_err());
        let (mut server, answer) = Session::answer(&key, &greeting, SERVER)?;
        assert!(!answer.windows(SERVER.0.len()).any(|bytes| bytes == SERVER.0));
        let (mut client, identity) = client.finish(&answer)?;
        let request = client.seal(b"let me in")?;
        assert_eq!((identity, server.open(&request)?), (SERVER, b"let me in".into()));

        assert!(server.open(&request).is_err());
        assert!(Session::answer(&key, &greeting, SERVER)?.0.open(&request).is_err());
        assert!(Initiator::greet(&key)?.0.finish(&answer).is_err());
        Ok(())
    }
}
