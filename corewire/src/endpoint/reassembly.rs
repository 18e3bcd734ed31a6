//! Puts together a message that its transport could not take whole.

use corewire_btl::{Envelope, Incoming, Peer, Result, error};

use super::{Endpoints, wire::Piece};
use crate::memory::buffers::Buffer;

/// A message of which some pieces have come.
#[derive(Debug)]
pub struct Assembly {
    buffer: Buffer,
    envelope: Envelope,
    filled: usize,
}

impl Assembly {
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }
}

impl Endpoints {
    /// Adds a piece, and returns the message if that was its last. It is lent until the next one is.
    pub(super) fn hear_piece(&mut self, peer: Peer, piece: Piece, part: &[u8]) -> Result<Option<Incoming>> {
        let envelope = piece.label.envelope()?;
        let len = envelope.len as usize;
        let slot = &mut self.peers[peer].assembly;
        let assembly = match slot {
            Some(assembly) => assembly,
            None => slot.insert(Assembly { buffer: self.buffers.take(len)?, envelope, filled: 0 }),
        };
        if assembly.envelope != envelope || part.len() > len - assembly.filled {
            return Err(error!(Protocol, "a piece does not fit its message"));
        }
        assembly.buffer.write(assembly.filled, part);
        assembly.filled += part.len();
        let whole = slot.take_if(|assembly| assembly.filled == len);
        Ok(whole.map(|Assembly { buffer, .. }| {
            let data = buffer.data();
            self.lend(buffer);
            Incoming { peer, envelope, data }
        }))
    }
}
