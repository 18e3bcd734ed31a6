//! A connection during its handshake, at either end.

use std::{io, ptr::NonNull};

use corewire_btl::Error;
use corewire_wire::Secret;

use crate::{
    handshake::{Body, Kind, NOTE, Transcript},
    socket::Socket,
};

/// Why a handshake has ended early.
#[derive(Debug)]
pub enum Breakdown {
    Socket(io::Error),
    /// The other end has said something wrong.
    Note(Error),
}

impl From<io::Error> for Breakdown {
    fn from(cause: io::Error) -> Self {
        Self::Socket(cause)
    }
}

#[derive(Debug)]
pub struct Parley {
    pub socket: Socket,
    transcript: Transcript,
    note: [u8; NOTE],
    filled: usize,
}

impl Parley {
    pub fn new(socket: Socket, secret: Secret) -> Self {
        Self { socket, transcript: Transcript::new(secret), note: [0; NOTE], filled: 0 }
    }

    /// Sends a note, which always fits once the connection stands.
    pub fn say(&mut self, kind: Kind, body: Body) -> io::Result<()> {
        match self.socket.write(&self.transcript.write(kind, body))? {
            NOTE => Ok(()),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }

    /// The body of the next note, once it is whole. Nothing beyond the note is read.
    pub fn hear(&mut self, kind: Kind) -> Result<Option<Body>, Breakdown> {
        while self.filled < NOTE {
            // SAFETY: the room is borrowed for the call, and is not empty.
            match unsafe { self.socket.read(NonNull::from(&mut self.note[self.filled..])) }? {
                0 => return Ok(None),
                count => self.filled += count,
            }
        }
        self.filled = 0;
        self.transcript.read(kind, self.note).map(Some).map_err(Breakdown::Note)
    }
}
