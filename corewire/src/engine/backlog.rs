//! The backlog: each peer's messages that its transport has not taken yet, in order.
//!
//! A user's message or reservation is charged against a limit, and gets a retry past it. The library's own
//! replies are not, so that delivery never waits for room: their number is bounded by the requests for them.

use std::{collections::VecDeque, ptr::NonNull, slice};

use corewire_btl::{Envelope, Error, Outgoing, Peer, Result, Sent, Slot};
use zerocopy::IntoBytes;

use super::{
    Engine,
    notices::Completion,
    wire::{Control, Piece},
};
use crate::buffers::{Buffer, Buffers};

/// Where a waiting message is.
#[derive(Debug)]
pub enum Storage {
    Buffer(Buffer),
    Slot(Slot),
}

impl Storage {
    pub fn data(&self) -> NonNull<u8> {
        match self {
            Self::Buffer(buffer) => buffer.data(),
            Self::Slot(slot) => slot.data,
        }
    }
}

/// What happens when a message leaves.
pub enum Then {
    /// Its send is complete. If the peer fails first, so does the send.
    Sent(Option<Completion>),
    /// The operation that it acknowledges is reported, and has succeeded whatever becomes of the peer.
    Succeeded(Option<Completion>),
}

pub struct Entry {
    pub envelope: Envelope,
    pub storage: Storage,
    /// How many bytes have gone as pieces.
    pub gone: usize,
    pub charge: usize,
    pub then: Then,
}

/// Names a place in a backlog, to ask later whether it has been passed.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u64);

#[derive(Default)]
pub struct Backlog {
    queue: VecDeque<Entry>,
    /// For queued messages and open reservations.
    pub charged: usize,
    departed: u64,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The end of the backlog as it is now.
    pub fn ticket(&self) -> Ticket {
        Ticket(self.departed + self.queue.len() as u64)
    }

    pub fn has_passed(&self, ticket: Ticket) -> bool {
        self.departed >= ticket.0
    }

    fn pop(&mut self) -> Option<Entry> {
        let entry = self.queue.pop_front()?;
        self.departed += 1;
        self.charged -= entry.charge;
        Some(entry)
    }
}

impl Engine {
    /// Charges `peer` for a message of `len` bytes. `None` means that the user must retry.
    pub(super) fn charge(&mut self, peer: Peer, len: usize) -> Option<usize> {
        let (state, charge) = (&mut self.peers[peer], size_of::<Entry>() + Buffers::capacity_for(len));
        if state.backlog.charged + charge > self.backlog_limit {
            state.wants_room = true;
            return None;
        }
        state.backlog.charged += charge;
        Some(charge)
    }

    /// Returns a charge that no entry carries.
    pub(super) fn refund(&mut self, peer: Peer, charge: usize) {
        self.peers[peer].backlog.charged -= charge;
        self.announce_room(peer);
    }

    pub(super) fn enqueue(&mut self, peer: Peer, entry: Entry) {
        self.peers[peer].backlog.queue.push_back(entry);
        self.peers.review(peer);
        self.activate(peer);
    }

    /// Gives `message` to the transport, unless something is queued ahead of it.
    #[inline]
    pub(super) fn send_now(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        let state = &self.peers[peer];
        if !state.backlog.is_empty() {
            Ok(Sent::Full)
        } else if message.size() > self.transports.attributes(state.route).max_message {
            Ok(Sent::Scarce)
        } else {
            self.transports.send(state.route, peer, message)
        }
    }

    /// Sends one of the library's own messages, now or later. A failure shows as the peer's.
    #[inline]
    pub(super) fn send_control<C: Control>(&mut self, peer: Peer, control: &C) {
        self.send_reply(peer, Outgoing::new(C::TAG, control.as_bytes(), &[]), None);
    }

    /// As [`send_control`](Self::send_control), and returns whether the message has left. `succeeded` runs once
    /// it has, so that a user who stops calling progress at that point leaves no peer waiting for it.
    #[inline(always)]
    pub(super) fn send_reply(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        succeeded: Option<Completion>,
    ) -> bool {
        if !self.push_directly(peer, message) {
            return self.send_reply_carefully(peer, message, succeeded);
        }
        self.notices.complete(succeeded, Ok(()));
        true
    }

    #[inline(never)]
    fn send_reply_carefully(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        succeeded: Option<Completion>,
    ) -> bool {
        let sent = self.peers[peer].check().and_then(|()| self.send_now(peer, message));
        if matches!(sent, Ok(Sent::Full | Sent::Scarce)) {
            match self.buffers.copy(message).map(Storage::Buffer) {
                Ok(storage) => {
                    let then = Then::Succeeded(succeeded);
                    self.enqueue(
                        peer,
                        Entry { envelope: message.envelope(), storage, gone: 0, charge: 0, then },
                    );
                    return false;
                }
                Err(error) => self.give_up_on(peer, error),
            }
        }
        self.notices.complete(succeeded, Ok(()));
        matches!(sent, Ok(Sent::Done))
    }

    /// Sends from the backlog until it is empty or the transport is full.
    pub(super) fn pump_backlog(&mut self, peer: Peer) {
        while !self.peers[peer].stalled && !self.peers[peer].backlog.is_empty() {
            match self.send_oldest(peer) {
                Ok(true) => self.announce_room(peer),
                Ok(false) | Err(_) => self.peers[peer].stalled = true,
            }
        }
        self.peers.review(peer);
    }

    /// Sends the oldest entry, in pieces if need be. Returns whether it has left.
    fn send_oldest(&mut self, peer: Peer) -> Result<bool> {
        let state = &mut self.peers[peer];
        let (route, more) = (state.route, state.backlog.queue.len() > 1);
        let limits = *self.transports.attributes(route);
        let Entry { envelope, storage, gone, .. } = &mut state.backlog.queue[0];
        // SAFETY: the storage holds the message, and outlives this borrow.
        let bytes = unsafe { slice::from_raw_parts(storage.data().as_ptr(), envelope.len as usize) };
        let mut sent = match storage {
            _ if *gone > 0 || bytes.len() > limits.max_message => Sent::Scarce,
            // SAFETY: the slot is open, and was reserved on this route for at least this length.
            Storage::Slot(slot) => unsafe { self.transports.commit(route, peer, slot, *envelope) }?,
            Storage::Buffer(_) => {
                let (header, payload) = bytes.split_at(envelope.header_len.into());
                self.transports.send(
                    route,
                    peer,
                    Outgoing { more, ..Outgoing::new(envelope.tag, header, payload) },
                )?
            }
        };
        let slot_is_used = sent == Sent::Done && matches!(storage, Storage::Slot(_));
        while sent == Sent::Scarce {
            let piece =
                Piece { tag: envelope.tag, header_len: envelope.header_len.into(), len: envelope.len };
            let part = &bytes[*gone..bytes.len().min(*gone + limits.sure_message - size_of::<Piece>())];
            if self.transports.send(route, peer, Outgoing::new(Piece::TAG, piece.as_bytes(), part))?
                != Sent::Done
            {
                return Ok(false);
            }
            *gone += part.len();
            sent = if *gone == bytes.len() { Sent::Done } else { Sent::Scarce };
        }
        if sent == Sent::Done
            && let Some(Entry { storage, then: Then::Sent(completion) | Then::Succeeded(completion), .. }) =
                state.backlog.pop()
        {
            if !slot_is_used {
                self.release_storage(peer, storage);
            }
            self.notices.complete(completion, Ok(()));
            self.busy += 1;
        }
        Ok(sent == Sent::Done)
    }

    pub(super) fn release_storage(&mut self, peer: Peer, storage: Storage) {
        match storage {
            Storage::Buffer(buffer) => self.buffers.give(buffer),
            // SAFETY: a slot in storage is open, and was reserved on the peer's route.
            Storage::Slot(slot) => unsafe { self.transports.get(self.peers[peer].route).abort(slot) },
        }
    }

    pub(super) fn fail_backlog(&mut self, peer: Peer, reason: &Error) {
        while let Some(Entry { storage, then, .. }) = self.peers[peer].backlog.pop() {
            self.release_storage(peer, storage);
            match then {
                Then::Sent(completion) => self.notices.complete(completion, Err(reason.clone())),
                Then::Succeeded(completion) => self.notices.complete(completion, Ok(())),
            }
        }
        self.peers[peer].backlog.queue = VecDeque::new();
    }
}
