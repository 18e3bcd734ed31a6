//! What crosses the [`Btl`](crate::Btl) boundary: messages going out, and events coming in.

use std::ptr::NonNull;

use crate::{Error, Peer};

/// The longest header that a transport is given.
pub const MAX_HEADER: usize = 128;

/// What a transport carries beside a message's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Chooses the handler. A transport gives it no meaning, and must carry all 16 bits.
    pub tag: u16,
    /// How many of the bytes are header: at most `len`, and at most [`MAX_HEADER`].
    pub header_len: u8,
    /// The length of header and payload together.
    pub len: u32,
}

/// A message to send. It arrives as one run of bytes: the header, then the payload.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outgoing<'a> {
    /// Chooses the handler.
    pub tag: u16,
    /// At most [`MAX_HEADER`] bytes.
    pub header: &'a [u8],
    /// The rest.
    pub payload: &'a [u8],
    /// Another message follows at once, so this one may be held until the next poll, and packed.
    pub more: bool,
    /// How a transport in shared memory should move it.
    #[doc(hidden)]
    pub bulk: Bulk,
    /// The sender waits for this message to depart, and the receiver may not poll again for long. So a
    /// transport that delays its acknowledgements sends this one's at once.
    pub urgent: bool,
}

/// The ways to move long messages through shared memory. Which is fastest depends on the two cores.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bulk {
    /// Rotating or streaming, as the transport finds faster.
    Any,
    /// Through many buffers, each of which has left its reader's cache before it is filled again.
    Rotating,
    /// Through few, which stay in the caches.
    Tight,
    /// Past the caches.
    Streaming,
}

impl<'a> Outgoing<'a> {
    /// A message that leaves at once.
    #[inline(always)]
    pub const fn new(tag: u16, header: &'a [u8], payload: &'a [u8]) -> Self {
        Self { tag, header, payload, more: false, bulk: Bulk::Any, urgent: false }
    }

    /// The same message, with [`more`](field@Self::more) as given.
    #[inline(always)]
    #[must_use]
    pub const fn more(self, more: bool) -> Self {
        Self { more, ..self }
    }

    /// The same message, with [`urgent`](field@Self::urgent) as given.
    #[inline(always)]
    #[must_use]
    pub const fn urgent(self, urgent: bool) -> Self {
        Self { urgent, ..self }
    }

    #[doc(hidden)]
    #[inline(always)]
    #[must_use]
    pub const fn bulk(self, bulk: Bulk) -> Self {
        Self { bulk, ..self }
    }

    /// The length of header and payload together.
    #[inline(always)]
    pub const fn size(&self) -> usize {
        self.header.len() + self.payload.len()
    }

    /// The envelope of a message that is within a transport's limits.
    #[inline(always)]
    pub const fn envelope(&self) -> Envelope {
        Envelope { tag: self.tag, header_len: self.header.len() as u8, len: self.size() as u32 }
    }
}

/// How a send or a commit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Sent {
    /// The message was copied, and needs no further call to leave.
    Done,
    /// The message was copied and has its place, but may need later polls to arrive. [`Event::Departed`]
    /// follows. A later message to that peer may be [`Done`](Self::Done) only once this one, too, needs no
    /// further poll.
    Taken,
    /// Nothing happened, because the peer has yet to take earlier messages. [`Event::Room`] follows.
    Full,
    /// Nothing happened, because buffers are short through no fault of this peer. A message within
    /// [`Attributes::sure_message`](crate::Attributes::sure_message) never gets this answer.
    Scarce,
}

impl Sent {
    /// Whether the transport has the message.
    #[inline(always)]
    pub const fn is_accepted(self) -> bool {
        matches!(self, Self::Done | Self::Taken)
    }
}

/// Transport memory that a caller packs a message into.
#[derive(Debug)]
pub struct Slot {
    /// Aligned to 8, initialised, and writable for the length that was asked.
    pub data: NonNull<u8>,
    /// The transport's own name for this memory.
    pub token: u64,
}

// SAFETY: a slot is the only handle on its bytes, which belong to no thread.
unsafe impl Send for Slot {}

/// A message that has arrived, lent in place until the next poll.
#[derive(Clone, Copy, Debug)]
pub struct Incoming {
    /// The sender.
    pub peer: Peer,
    /// As it was sent.
    pub envelope: Envelope,
    /// The header, then the payload. Aligned to 8.
    pub data: NonNull<u8>,
}

// SAFETY: the bytes are only read, and belong to no thread.
unsafe impl Send for Incoming {}

/// What a poll found.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A message. Those from one peer come in the order they were sent.
    Message(Incoming),
    /// A peer connected to this context. It precedes that peer's messages, and may be sent to.
    Connected(Peer),
    /// A send that was answered [`Sent::Full`] is worth trying again.
    Room(Peer),
    /// This many of the messages that were [`Sent::Taken`], oldest first, now need no further poll to arrive.
    /// Each is counted here once, whatever later sends have answered, unless the peer fails first.
    Departed(Peer, u32),
    /// The [`Request`](crate::Request) with this token is complete at its target. The second word is an
    /// atomic's old value, or else 0.
    Completed(u64, u64),
    /// The request with this token has failed. Every request ends once, also after its peer has failed.
    Faulted(u64, Error),
    /// Counted puts have [landed](crate::Btl::landed), or a peer's operation was served: a wait may be over.
    Served,
    /// The last event that names this peer: all that it sent has been delivered, and it can no longer touch
    /// this process's memory.
    Failed(Peer, Error),
}
