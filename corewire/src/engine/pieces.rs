//! Puts together a message that its transport could not take whole.

use corewire_btl::{Envelope, Incoming, MAX_HEADER, Peer, Result, error};

use super::{
    Engine,
    wire::{Control, Piece},
};
use crate::buffers::Buffer;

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

impl Engine {
    /// Adds a piece, and returns the message if that was its last. It is lent until the next one is.
    pub(super) fn hear_piece(&mut self, peer: Peer, piece: Piece, part: &[u8]) -> Result<Option<Incoming>> {
        let misfit = || error!(Protocol, "a piece does not fit its message");
        let envelope = Envelope { tag: piece.tag, header_len: piece.header_len as u8, len: piece.len };
        if piece.tag == Piece::TAG || usize::from(piece.header_len) > MAX_HEADER.min(piece.len as usize) {
            return Err(misfit());
        }
        let slot = &mut self.peers[peer].assembly;
        let assembly = match slot {
            Some(assembly) => assembly,
            None => {
                slot.insert(Assembly { buffer: self.buffers.take(piece.len as usize)?, envelope, filled: 0 })
            }
        };
        if assembly.envelope != envelope || part.len() > piece.len as usize - assembly.filled {
            return Err(misfit());
        }
        assembly.buffer.write(assembly.filled, part);
        assembly.filled += part.len();
        let whole = slot.take_if(|assembly| assembly.filled == piece.len as usize);
        Ok(whole.map(|assembly| Incoming { peer, envelope, data: self.lend(assembly.buffer) }))
    }
}
