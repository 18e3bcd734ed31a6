//! What comes from the connections, cut into frames. It does no I/O: it names the room for a read, and is told the
//! result.
//!
//! All connections share one [`ReadBuffer`], where messages are lent in place. Between its turns a connection keeps
//! only the start of a frame that is not yet whole. Chunks bypass the read buffer, and land in the buffer of their get.

use std::{collections::VecDeque, mem, ptr::NonNull};

use corewire_btl::{Envelope, Result, error, racy};
use corewire_wire::record::{self, MESSAGE, PREFIX};
use zerocopy::{FromBytes, IntoBytes};

use crate::{
    frame::{CHUNK, CLOSE, GET, Get, MOST_GETS, REFUSAL},
    loans::{beyond, first},
};

/// While a chunk may come next, a read is no longer than this, since what it takes of the chunk is copied twice.
const CAUTIOUS_READ: usize = 2 << 10;

/// One connection's side of the reading.
#[derive(Debug, Default)]
pub struct Reader {
    partial: Vec<u8>,
    /// The token of each unanswered get, and the part of its buffer that is still to fill. Oldest first.
    gets: VecDeque<(u64, NonNull<[u8]>)>,
    /// How much of a chunk has yet to come.
    chunk: usize,
}

impl Reader {
    pub fn is_in_chunk(&self) -> bool {
        self.chunk > 0
    }

    pub fn may_get(&self) -> bool {
        self.gets.len() < MOST_GETS
    }

    /// # Safety
    ///
    /// `buffer` stays writable, and is not used, until the get has ended or is [abandoned](Self::abandon).
    pub unsafe fn expect(&mut self, token: u64, buffer: NonNull<[u8]>) {
        self.gets.push_back((token, buffer));
    }

    /// The tokens of the gets that will never end now.
    pub fn abandon(self) -> impl Iterator<Item = u64> {
        self.gets.into_iter().map(|(token, _)| token)
    }

    /// Notes that `len` bytes of the chunk have landed. Returns the get that they complete, if any.
    fn land(&mut self, len: usize) -> Option<Received> {
        let (token, rest) = self.gets.front_mut()?;
        (*rest, self.chunk) = (beyond(*rest, len), self.chunk - len);
        let done = rest.is_empty().then_some(Received::Got(*token));
        done.inspect(|_| _ = self.gets.pop_front())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// Its bytes are aligned to 8, and stay until the read buffer is next used.
    Message(Envelope, NonNull<u8>),
    Get(Get),
    /// The get with this token is complete.
    Got(u64),
    /// The get with this token is refused.
    Refused(u64),
    Close,
}

/// Holds what has been read from the connection whose turn it is.
#[derive(Debug)]
pub struct ReadBuffer {
    /// Words, for their alignment.
    words: Vec<u64>,
    /// The words that it had before, while a message in them is pinned.
    pinned: Vec<u64>,
    /// The longest frame.
    buffer: usize,
    /// The bytes that are still to be parsed lie between these. The start is a multiple of 8.
    start: usize,
    end: usize,
}

impl ReadBuffer {
    /// Its size, in buffers. With several, most long messages of a stream come in one read.
    pub const BUFFERS: usize = 4;

    pub fn new(buffer: usize) -> Self {
        let words = vec![0; (Self::BUFFERS * buffer).div_ceil(8)];
        Self { words, pinned: Vec::new(), buffer, start: 0, end: 0 }
    }

    /// Leaves the messages that it has lent where they are, and goes on in new memory.
    pub fn pin(&mut self) {
        let mut words = vec![0; self.words.len()];
        words.as_mut_bytes()[self.start..self.end].copy_from_slice(self.unparsed());
        self.pinned = mem::replace(&mut self.words, words);
    }

    pub fn unpin(&mut self) {
        self.pinned = Vec::new();
    }

    #[inline]
    pub fn begin_turn(&mut self, reader: &mut Reader) {
        (self.start, self.end) = (0, reader.partial.len());
        if self.end > 0 {
            self.words.as_mut_bytes()[..self.end].copy_from_slice(&mem::take(&mut reader.partial));
        }
    }

    #[inline]
    pub fn end_turn(&mut self, reader: &mut Reader) {
        if self.start < self.end {
            reader.partial = self.unparsed().to_vec();
        }
    }

    /// Where to read to, once [`next`](Self::next) has nothing. It is never empty.
    #[inline]
    pub fn room(&mut self, reader: &Reader) -> NonNull<[u8]> {
        let most = match reader.gets.front() {
            Some(&(_, rest)) if reader.is_in_chunk() => return first(rest, reader.chunk),
            Some(_) if self.unparsed().len() < PREFIX => CAUTIOUS_READ,
            Some(_) => self.buffer,
            None => usize::MAX,
        };
        self.move_to_front();
        first(NonNull::from(&mut self.words.as_mut_bytes()[self.end..]), most)
    }

    /// Notes that `len` bytes were read into the room. Returns the get that they complete, if any.
    #[inline]
    pub fn fill(&mut self, reader: &mut Reader, len: usize) -> Option<Received> {
        if reader.is_in_chunk() {
            return reader.land(len);
        }
        self.end += len;
        None
    }

    /// The next frame, if that is a whole and sound message. Anything else is left for [`next`](Self::next).
    #[inline(always)]
    pub fn next_message(&mut self) -> Option<(Envelope, NonNull<u8>)> {
        let (&front, body) = self.unparsed().split_first_chunk()?;
        let Ok((MESSAGE, envelope)) = record::parse(front) else { return None };
        let size = Some(record::size(envelope.len as usize))
            .filter(|&size| size <= self.buffer.min(PREFIX + body.len()))?;
        let data = NonNull::from(body).cast();
        self.start += size;
        Some((envelope, data))
    }

    /// The next thing that has come whole.
    #[inline]
    pub fn next(&mut self, reader: &mut Reader) -> Result<Option<Received>> {
        while let Some((&front, body)) = self.unparsed().split_first_chunk() {
            let (kind, Envelope { len, .. }) = record::parse(front)?;
            let (received, size) = match (kind, len as usize) {
                (MESSAGE, len) if record::size(len) <= self.buffer => {
                    return Ok(self.next_message().map(|(envelope, data)| Received::Message(envelope, data)));
                }
                (GET, len) if len == size_of::<Get>() => match Get::read_from_prefix(body) {
                    Ok((get, _)) => (Some(Received::Get(get)), record::size(len)),
                    Err(_) => break,
                },
                (CHUNK, len) => (self.begin_chunk(reader, len)?, 0),
                (REFUSAL, 0) => match reader.gets.pop_front() {
                    Some((token, _)) => (Some(Received::Refused(token)), PREFIX),
                    None => return Err(error!(Protocol, "a refusal answers no get")),
                },
                (CLOSE, 0) => (Some(Received::Close), PREFIX),
                _ => return Err(error!(Protocol, "no frame is of kind {kind} and {len} bytes long")),
            };
            self.start += size;
            if received.is_some() {
                return Ok(received);
            }
        }
        Ok(None)
    }

    /// Passes the front of a chunk, and moves what has been read of the rest to its get.
    fn begin_chunk(&mut self, reader: &mut Reader, len: usize) -> Result<Option<Received>> {
        let Some(&(_, rest)) = reader.gets.front().filter(|(_, rest)| len <= rest.len()) else {
            return Err(error!(Protocol, "a chunk of {len} bytes is more than was asked for"));
        };
        self.start += PREFIX;
        let here = len.min(self.unparsed().len());
        // SAFETY: the promise given to `expect`, and the get has room for the whole chunk.
        unsafe { racy::copy(NonNull::from(self.unparsed()).cast(), rest.cast(), here) };
        self.start += here;
        if !self.start.is_multiple_of(8) {
            self.move_to_front();
        }
        reader.chunk = len;
        Ok(reader.land(here))
    }

    #[inline(always)]
    fn unparsed(&self) -> &[u8] {
        &self.words.as_bytes()[self.start..self.end]
    }

    #[inline]
    fn move_to_front(&mut self) {
        if self.start > 0 {
            self.words.as_mut_bytes().copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
    }
}

#[cfg(test)]
mod tests;
