//! Sending: straight into shm's stream, else to the peer's transport, else into the backlog.

use std::slice;

use corewire_btl::{Envelope, Outgoing, Peer, Result, Sent};
pub use corewire_shm::{Pushed, Sender};

use super::{
    Endpoints, Storage,
    backlog::Entry,
    credit::cost,
    in_transit::Then,
    wire::{Nop, Record},
};
use crate::completion::{Completion, Status};

bitflags::bitflags! {
    /// Options for one operation: for [`Context::send_with`](crate::Context::send_with), or a one-sided one.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// Answer retry where the message would have to wait for room. On a network it may still be queued, if it
        /// needs progress to arrive.
        const NO_QUEUE = 1;
        /// Another message, put or atomic follows at once. A network may hold this one until the next progress, even
        /// if it is done.
        const MORE = 2;
        #[doc(hidden)]
        const KEEP_SCRATCH = 4;
        /// A put or an atomic is done only when it is complete at the target.
        const REMOTE = 8;
        /// A matched send is done only when a receive has taken it.
        const SYNCHRONOUS = 64;
        /// A send can be [cancelled](crate::Context::cancel). If its payload waits here, that costs one more round trip.
        const CANCELLABLE = 128;
    }
}

impl Endpoints {
    /// The fast path, for a user's message: one that [a sender takes](Sender::LONGEST), or with `LONG` any small one. It
    /// does nothing if anything stands in the way, and cannot fail.
    #[inline(always)]
    pub fn push_with_credit<const LONG: bool>(&mut self, peer: Peer, message: Outgoing<'_>) -> Pushed {
        let Some((sender, credit)) = self.peers.sender_with_credit(peer) else { return Pushed::No };
        // SAFETY: the table has no sender once the peer's failure has been heard.
        let pushed = unsafe {
            match &mut self.transports.shm {
                Some(shm) if LONG => shm.push_long(sender, message),
                _ => sender.push(message),
            }
        };
        if pushed != Pushed::No {
            *credit -= cost(message.size());
            self.transports.shm_traffic.count_sent(message.size());
        }
        pushed
    }

    /// Follows [`Pushed::Unheard`].
    #[cold]
    pub fn alert(&mut self, peer: Peer) {
        if let Some(shm) = &mut self.transports.shm {
            shm.alert(peer);
        }
    }

    /// Sends one of the library's own messages, now or later, and returns whether it has departed. It is never refused,
    /// so that delivery never waits for room: the requests bound the number of replies. A failure shows as the peer's.
    ///
    /// `succeeded` runs once it has departed, so that a user who then stops calling progress leaves no peer waiting.
    #[inline(always)]
    pub fn send_control(&mut self, peer: Peer, message: Outgoing<'_>, succeeded: Option<Completion>) -> bool {
        if !self.push(peer, message) {
            return self.send_or_queue_control(peer, message, succeeded);
        }
        self.complete(succeeded, Ok(()));
        true
    }

    /// The fast path, for a message that takes no credit here. Returns whether it has been sent.
    #[inline(always)]
    fn push(&mut self, peer: Peer, message: Outgoing<'_>) -> bool {
        let Some(sender) = self.peers.sender(peer) else { return false };
        // SAFETY: as in `push_with_credit`.
        self.note_pushed(peer, unsafe { sender.push(message) }, message.size())
    }

    /// The same for a message of any small size that a protocol's own credit covers.
    #[inline(always)]
    pub fn push_covered(&mut self, peer: Peer, message: Outgoing<'_>) -> bool {
        match message.size() <= Sender::LONGEST {
            true => self.push(peer, message),
            false => self.push_long(peer, message.tag, message.header, message.payload),
        }
    }

    /// Out of line, so that a short send saves no registers for it.
    #[inline(never)]
    fn push_long(&mut self, peer: Peer, tag: u16, header: &[u8], payload: &[u8]) -> bool {
        let (Some(sender), Some(shm)) = (self.peers.sender(peer), &mut self.transports.shm) else {
            return false;
        };
        // SAFETY: as in `push_with_credit`.
        let pushed = unsafe { shm.push_long(sender, Outgoing::new(tag, header, payload)) };
        self.note_pushed(peer, pushed, header.len() + payload.len())
    }

    /// Sees to what follows from shm's answer to a message of `len` bytes. Returns whether it has been sent.
    #[inline(always)]
    pub(super) fn note_pushed(&mut self, peer: Peer, pushed: Pushed, len: usize) -> bool {
        match pushed {
            Pushed::No => return false,
            Pushed::Unheard => self.alert(peer),
            Pushed::Yes => {}
        }
        self.transports.shm_traffic.count_sent(len);
        true
    }

    /// Sends a message on the user's behalf that a protocol's own credit covers, so that it is never answered with retry.
    /// It takes `completion` if, and only if, it answers queued.
    #[inline(always)]
    pub fn send_covered(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        match self.push(peer, message) {
            true => Ok(Status::Done),
            false => self.send_or_queue_covered(peer, message, completion),
        }
    }

    #[inline(never)]
    fn send_or_queue_covered(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        if let (Some(sender), Some(shm)) = (self.peers.sender(peer), &mut self.transports.shm) {
            // SAFETY: as in `push_with_credit`.
            let pushed = unsafe { shm.push_long(sender, message) };
            if self.note_pushed(peer, pushed, message.size()) {
                return Ok(Status::Done);
            }
        }
        let sent = self.peers[peer].check().and_then(|()| self.send_in_order(peer, message))?;
        if sent.is_accepted() {
            return Ok(self.report_accepted(peer, sent, message.more, completion));
        }
        let storage = Storage::Buffer(self.buffers.copy(message)?);
        let then = Then::Sent(completion.take());
        self.enqueue(peer, Entry { envelope: message.envelope(), storage, charge: 0, then });
        Ok(Status::Queued)
    }

    /// As [`send_control`](Self::send_control), for a message that has no payload.
    pub fn send_record(&mut self, peer: Peer, record: &impl Record) {
        self.send_control(peer, record.with(&[]), None);
    }

    /// Has a network send what it is holding for packing.
    pub fn flush_packed(&mut self, peer: Peer) {
        self.send_record(peer, &Nop {});
    }

    /// Sends a message on the user's behalf, or copies it into the backlog at their expense. It takes `completion` if,
    /// and only if, it answers queued.
    #[inline]
    pub fn send(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let sent = self.send_in_order(peer, message)?;
        if sent.is_accepted() {
            return Ok(self.report_accepted(peer, sent, message.more, completion));
        }
        // A message that can only go in pieces would otherwise be retried for ever.
        let needs_backlog = sent == Sent::Scarce && !self.goes_whole(peer, message.size());
        if flags.contains(Flags::NO_QUEUE) && !needs_backlog {
            self.owe_room(peer);
            // A thread that sleeps on this context has to arm again, to hear of the room.
            self.activate(peer);
            if sent == Sent::Scarce {
                // The transport will not say when that ends.
                self.announce_room(peer);
            }
            return Ok(Status::Retry);
        }
        let Some(charge) = self.charge(peer, message.size()) else { return Ok(Status::Retry) };
        let storage = Storage::Buffer(self.buffers.copy(message).inspect_err(|_| self.refund(peer, charge))?);
        self.enqueue(
            peer,
            Entry { envelope: message.envelope(), storage, charge, then: Then::Sent(completion.take()) },
        );
        Ok(Status::Queued)
    }

    /// As [`send`](Self::send), for a message that has been packed into `storage` and charged for. It never answers
    /// retry. An error leaves the storage with the caller.
    #[inline]
    pub fn commit(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        (storage, charge): (&mut Option<Storage>, usize),
        more: bool,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let sent = match storage.as_ref().expect("it has not been sent") {
            Storage::Slot(_) if !self.peers[peer].backlog.is_empty() => Sent::Full,
            Storage::Slot(slot) => {
                // SAFETY: the slot is open, and was reserved on this route for at least this length.
                let sent = unsafe { self.transports.commit(self.peers[peer].route, peer, slot, envelope) };
                self.note_sent(peer, sent)?
            }
            Storage::Buffer(buffer) => {
                // SAFETY: the buffer is at least this long, and stays where it is during the send.
                let bytes = unsafe { slice::from_raw_parts(buffer.data().as_ptr(), envelope.len as usize) };
                let (header, payload) = bytes.split_at(envelope.header_len.into());
                let message = Outgoing::new(envelope.tag, header, payload).more(more);
                if self.push(peer, message) { Sent::Done } else { self.send_in_order(peer, message)? }
            }
        };
        match storage.take() {
            Some(storage) if !sent.is_accepted() => {
                self.enqueue(peer, Entry { envelope, storage, charge, then: Then::Sent(completion.take()) });
                return Ok(Status::Queued);
            }
            Some(Storage::Buffer(buffer)) => self.buffers.give(buffer),
            _ => {}
        }
        self.refund(peer, charge);
        Ok(self.report_accepted(peer, sent, more, completion))
    }

    /// Gives `message` to the peer's transport, ahead of the backlog.
    #[inline]
    pub fn transmit(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        let endpoint = &self.peers[peer];
        if self.is_leaving(endpoint.route) || !endpoint.is_settled() {
            return Ok(Sent::Full);
        }
        let sent = self.transports.send(endpoint.route, peer, message);
        self.note_sent(peer, sent)
    }

    /// The longest message of a user's that may go to `peer` before it asks.
    #[inline]
    pub fn eager_max(&self, peer: Peer) -> isize {
        self.transports.attributes(self.peers[peer].route).eager_max
    }

    /// Notes that the peer's transport has refused a message, and so owes word of room.
    pub fn stall(&mut self, peer: Peer) {
        self.peers[peer].is_stalled = true;
    }

    #[inline(never)]
    fn send_or_queue_control(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        succeeded: Option<Completion>,
    ) -> bool {
        let sent = self.peers[peer].check().and_then(|()| self.send_in_order(peer, message));
        let then = Then::Succeeded(succeeded);
        if matches!(sent, Ok(Sent::Full | Sent::Scarce)) {
            match self.buffers.copy(message).map(Storage::Buffer) {
                Ok(storage) => {
                    self.enqueue(peer, Entry { envelope: message.envelope(), storage, charge: 0, then });
                    return false;
                }
                Err(error) => self.give_up_on(peer, error),
            }
        }
        self.after_departure(peer, *sent.as_ref().unwrap_or(&Sent::Full), then);
        matches!(sent, Ok(Sent::Done)) || (message.more && matches!(sent, Ok(Sent::Taken)))
    }

    /// Gives `message` to the transport, unless something is queued ahead of it.
    #[inline]
    fn send_in_order(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        if !self.peers[peer].backlog.is_empty() {
            Ok(Sent::Full)
        } else if !self.goes_whole(peer, message.size()) {
            Ok(Sent::Scarce)
        } else {
            self.transmit(peer, message)
        }
    }

    #[inline]
    fn goes_whole(&self, peer: Peer, len: usize) -> bool {
        len <= self.transports.attributes(self.peers[peer].route).max_message
    }

    /// The status of a user's message that the transport has just accepted. One with `more` may be held.
    #[inline]
    fn report_accepted(
        &mut self,
        peer: Peer,
        sent: Sent,
        more: bool,
        completion: &mut Option<Completion>,
    ) -> Status {
        if sent == Sent::Done || more {
            return Status::Done;
        }
        self.after_departure(peer, sent, Then::Sent(completion.take()));
        Status::Queued
    }
}
