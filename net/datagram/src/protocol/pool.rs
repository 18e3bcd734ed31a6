//! Buffers of plain memory, kept for reuse.
//!
//! They are made of words because records are aligned to 8. No device sees them, so the memory that is
//! registered does not grow with the peers.

use corewire_wire::params::CONTROL_BUFFER;

/// The words of a packet, or of whole records.
pub type Buffer = Vec<u64>;

/// Appends `bytes`, which are a whole number of words.
#[inline(always)]
pub fn append(buffer: &mut Buffer, bytes: &[u8]) {
    buffer.extend(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)));
}

/// The size of `buffer` if it counts as an eager one, and otherwise 0.
pub fn eager_bytes(buffer: &Buffer) -> usize {
    Some(buffer.capacity() * 8).filter(|&bytes| bytes > CONTROL_BUFFER).unwrap_or(0)
}

/// Idle buffers.
#[derive(Debug)]
pub struct Pool {
    idle: Vec<Buffer>,
    bytes: usize,
    most: usize,
}

impl Pool {
    /// A pool that makes buffers of `bytes`, and keeps at most `most` idle.
    pub fn new(bytes: usize, most: usize) -> Self {
        Self { idle: Vec::new(), bytes, most }
    }

    /// A buffer, with the length and the words that it was given back with. A new one is empty.
    #[inline]
    pub fn take(&mut self) -> Buffer {
        self.idle.pop().unwrap_or_else(|| Buffer::with_capacity(self.bytes / 8))
    }

    #[inline]
    pub fn give(&mut self, buffer: Buffer) {
        if self.idle.len() < self.most {
            self.idle.push(buffer);
        }
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.idle.iter()
    }
}
