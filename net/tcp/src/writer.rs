//! What a connection has yet to write: a buffer of packed frames, and the answers to the peer's gets.
//!
//! An answer goes straight from lent memory, in chunks, and the buffer goes first between any two of them.

use std::{collections::VecDeque, io, ptr::NonNull};

use corewire_btl::Outgoing;
use corewire_wire::{
    Pool, SendQueue,
    record::{self, MESSAGE, PREFIX},
};

use crate::{
    frame::{self, CHUNK, MOST_GETS, REFUSAL},
    loans::{beyond, first},
    socket::Socket,
};

/// The longest chunk: what a message may have to wait behind, before the kernel takes it.
const LONGEST_CHUNK: usize = 1 << 20;

#[derive(Debug)]
pub struct Answer {
    pub loan: u64,
    /// What has yet to go. `None` refuses the get.
    pub rest: Option<NonNull<[u8]>>,
}

/// How a flush has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Drained,
    /// The kernel takes no more.
    Blocked,
    /// The buffer is empty, and chunks wait for another turn.
    Paused,
}

/// What has been given to the kernel.
#[derive(Debug, Default)]
pub struct Written {
    pub calls: u64,
    pub lent_bytes: u64,
}

#[derive(Debug)]
pub struct Writer {
    /// It has at most one packet, which frames may join until the kernel has all of it.
    pub queue: SendQueue,
    /// How much of that packet the kernel has.
    sent: usize,
    answers: VecDeque<Answer>,
    /// How much of the first answer's next frame has gone. Nothing may come between that and the rest.
    begun: usize,
}

impl Writer {
    pub fn new(buffer: usize) -> Self {
        Self { queue: SendQueue::new(buffer), sent: 0, answers: VecDeque::new(), begun: 0 }
    }

    #[inline]
    pub fn holds_frames(&self) -> bool {
        self.queue.held() > 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.holds_frames() && self.answers.is_empty()
    }

    /// Whether a frame of `size` bytes can be packed.
    #[inline]
    pub fn has_room(&self, size: usize) -> bool {
        self.queue.packets().back().map_or(0, |packet| packet.len) + size <= self.queue.limit()
    }

    /// Adds a frame, for which there is room.
    #[inline]
    pub fn pack(&mut self, kind: u8, body: &Outgoing<'_>, pool: &mut Pool) {
        if !self.holds_frames() {
            self.queue.push(Some(pool.take_or_allocate(0)), 0, ());
        }
        assert!(self.queue.append(kind, body), "there is room");
    }

    /// Writes `message` from where it is, while all is empty. Only what the kernel leaves is packed.
    pub fn write_through(
        &mut self,
        socket: &Socket,
        message: &Outgoing<'_>,
        pool: &mut Pool,
    ) -> io::Result<Flow> {
        let (front, size) = (record::prefix(MESSAGE, message.envelope()), record::size(message.size()));
        let padding = &[0; 8][..size - PREFIX - message.size()];
        // SAFETY: they are slices.
        let result = unsafe {
            socket.write_parts([&front, message.header, message.payload, padding].map(NonNull::from))
        };
        let count = *result.as_ref().unwrap_or(&0);
        if count == size {
            return Ok(Flow::Drained);
        }
        self.pack(MESSAGE, message, pool);
        self.sent = count;
        result.map(|_| Flow::Blocked)
    }

    /// Queues `answer`, unless the peer has more gets unanswered than it may.
    #[must_use]
    pub fn answer(&mut self, answer: Answer) -> bool {
        self.answers.push_back(answer);
        self.answers.len() <= MOST_GETS
    }

    pub fn is_reading(&self, loan: u64) -> bool {
        self.answers.iter().any(|answer| answer.loan == loan && answer.rest.is_some())
    }

    /// Writes the buffer, and begins up to so many `chunks`.
    #[inline]
    pub fn flush(
        &mut self,
        socket: &Socket,
        mut chunks: usize,
        pool: &mut Pool,
        written: &mut Written,
    ) -> io::Result<Flow> {
        loop {
            if self.begun > 0 && !self.write_chunk(socket, written)? {
                return Ok(Flow::Blocked);
            }
            if let Some(packet) = self.queue.last_held() {
                written.calls += 1;
                self.sent += socket.write(&packet.bytes()[self.sent..])?;
                if self.sent < packet.len {
                    return Ok(Flow::Blocked);
                }
                self.sent = 0;
                self.queue.post();
                pool.extend(self.queue.pop_if(|()| true).and_then(|packet| packet.buffer));
            }
            if self.answers.is_empty() {
                return Ok(Flow::Drained);
            } else if chunks == 0 {
                return Ok(Flow::Paused);
            } else if !self.write_chunk(socket, written)? {
                return Ok(Flow::Blocked);
            }
            chunks -= 1;
        }
    }

    /// Goes on with the first answer's next frame. Returns whether all of it has gone.
    fn write_chunk(&mut self, socket: &Socket, written: &mut Written) -> io::Result<bool> {
        let rest = &mut self.answers[0].rest;
        let chunk = rest.map_or(NonNull::from(&[][..]), |rest| first(rest, LONGEST_CHUNK));
        let front = frame::prefix(if rest.is_some() { CHUNK } else { REFUSAL }, chunk.len());
        written.calls += 1;
        let parts =
            [front[self.begun.min(PREFIX)..].into(), beyond(chunk, self.begun.saturating_sub(PREFIX))];
        // SAFETY: lent memory stays valid for as long as an answer reads it.
        self.begun += unsafe { socket.write_parts(parts) }?;
        if self.begun < PREFIX + chunk.len() {
            return Ok(false);
        }
        self.begun = 0;
        written.lent_bytes += chunk.len() as u64;
        *rest = rest.map(|rest| beyond(rest, chunk.len())).filter(|rest| !rest.is_empty());
        if rest.is_none() {
            self.answers.pop_front();
        }
        Ok(true)
    }
}
