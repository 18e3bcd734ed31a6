//! The backlog: each peer's send queue, for the messages that its transport has not taken yet.
//!
//! A user's message or reservation is charged against a limit, and gets a retry past it. The library's own are not.

use std::{collections::VecDeque, ptr::NonNull, slice};

use corewire_btl::{Envelope, Error, Outgoing, Peer, Result, Sent, Slot};
use slotmap::DefaultKey;

use super::{
    Endpoints, Sender,
    in_transit::Then,
    wire::{Piece, Record, is_users},
};
use crate::{
    memory::buffers::{Buffer, Buffers},
    table::{id_of, key_of},
};

/// Where a message is before it is sent.
#[derive(Debug)]
pub enum Storage {
    Buffer(Buffer),
    /// Memory of the peer's transport.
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

pub(super) struct Entry {
    pub envelope: Envelope,
    pub storage: Storage,
    pub charge: usize,
    pub then: Then,
}

impl Entry {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the storage holds the message.
        unsafe { slice::from_raw_parts(self.storage.data().as_ptr(), self.envelope.len as usize) }
    }
}

struct Queued {
    entry: Entry,
    /// How many entries there have been up to it, and those behind it that were withdrawn.
    end: u64,
    /// Is there if it can be cancelled.
    name: Option<DefaultKey>,
}

#[derive(Default)]
pub(super) struct Backlog {
    entries: VecDeque<Queued>,
    /// How many bytes of the oldest have gone as pieces.
    sent_bytes: usize,
    /// For queued messages and open reservations.
    pub charged: usize,
    /// How many entries have left.
    gone: u64,
}

impl Backlog {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn gone(&self) -> u64 {
        self.gone
    }

    /// What [`gone`](Self::gone) will be once the present entries have left.
    pub fn end(&self) -> u64 {
        self.entries.back().map_or(self.gone, |last| last.end)
    }

    pub fn dump(&self) -> Option<String> {
        let (count, Envelope { tag, len, .. }) = (self.entries.len(), self.entries.front()?.entry.envelope);
        let kind =
            if is_users(tag) { format!("has tag {tag}") } else { "has one of the library's tags".to_owned() };
        Some(format!("backlog: {count} messages, charged {} B; the oldest {kind} and {len} B", self.charged))
    }

    fn remove(&mut self, place: usize) -> Option<Queued> {
        let queued = self.entries.remove(place)?;
        match place {
            0 => (self.gone, self.sent_bytes) = (queued.end, 0),
            _ => self.entries[place - 1].end = queued.end,
        }
        self.charged -= queued.entry.charge;
        Some(queued)
    }
}

impl Endpoints {
    /// Charges `peer` for a message of `len` bytes. `None` means that the user must retry.
    #[inline]
    pub fn charge(&mut self, peer: Peer, len: usize) -> Option<usize> {
        let (endpoint, charge) = (&mut self.peers[peer], size_of::<Entry>() + Buffers::capacity_for(len));
        if endpoint.backlog.charged + charge > self.backlog_limit {
            endpoint.wants_room = true;
            return None;
        }
        endpoint.backlog.charged += charge;
        Some(charge)
    }

    /// Returns a charge that no entry carries.
    #[inline(always)]
    pub fn refund(&mut self, peer: Peer, charge: usize) {
        self.peers[peer].backlog.charged -= charge;
        self.announce_room(peer);
    }

    /// Memory to pack `len` bytes into for `peer`: its transport's, if that has some to spare.
    #[inline]
    pub fn take_storage(&mut self, peer: Peer, len: usize) -> Result<Storage> {
        let endpoint = &self.peers[peer];
        let is_inline = endpoint.route.is_local() && len <= Sender::LONGEST;
        let fits = !is_inline
            && len <= self.transports.attributes(endpoint.route).max_message
            && endpoint.is_settled();
        // A message that goes by rendezvous moves at least a byte.
        match fits.then(|| self.transports.get(endpoint.route).reserve(peer, len.max(1))).flatten() {
            Some(slot) => Ok(Storage::Slot(slot)),
            None => self.buffers.take(len).map(Storage::Buffer),
        }
    }

    pub fn release_storage(&mut self, peer: Peer, storage: Storage) {
        match storage {
            Storage::Buffer(buffer) => self.buffers.give(buffer),
            // SAFETY: a slot in storage is open, and was reserved on the peer's route.
            Storage::Slot(slot) => unsafe { self.transports.get(self.peers[peer].route).abort(slot) },
        }
    }

    pub(super) fn enqueue(&mut self, peer: Peer, entry: Entry) {
        let backlog = &mut self.peers[peer].backlog;
        backlog.entries.push_back(Queued { entry, end: backlog.end() + 1, name: None });
        self.peers.review(peer);
        self.activate(peer);
    }

    /// How many entries there have ever been for `peer`.
    pub fn backlog_end(&self, peer: Peer) -> u64 {
        self.peers[peer].backlog.end()
    }

    /// Names the user's message that has just been queued for `peer`, if the backlog has grown past `before` by one.
    pub fn name_last_queued(&mut self, peer: Peer, before: u64) -> Option<u64> {
        let last = self.peers[peer].backlog.entries.back_mut()?;
        let is_users = matches!(last.entry.then, Then::Sent(_)) && last.end > before;
        is_users.then(|| id_of(*last.name.insert(self.cancellable.insert(peer))))
    }

    /// Fails the queued message with this `id` for `reason`, unless it has begun to leave. Returns its peer and envelope.
    pub fn withdraw_named(&mut self, id: u64, reason: Error) -> Option<(Peer, Envelope)> {
        let &peer = self.cancellable.get(key_of(id))?;
        Some((peer, self.withdraw(peer, reason, |queued| queued.name == Some(key_of(id)))?))
    }

    /// The same for the library's own record with this `tag`, whose header has this `start`. Returns whether it has.
    pub fn withdraw_record(&mut self, peer: Peer, (tag, start): (u16, &[u8]), reason: Error) -> bool {
        let is_it =
            |Queued { entry, .. }: &Queued| entry.envelope.tag == tag && entry.bytes().starts_with(start);
        self.withdraw(peer, reason, is_it).is_some()
    }

    fn withdraw(&mut self, peer: Peer, reason: Error, is_it: impl Fn(&Queued) -> bool) -> Option<Envelope> {
        let Backlog { entries, sent_bytes, .. } = &self.peers[peer].backlog;
        let place = entries.iter().position(is_it).filter(|&place| place > 0 || *sent_bytes == 0)?;
        let Entry { envelope, storage, then, .. } = self.dequeue(peer, place)?;
        self.release_storage(peer, storage);
        self.conclude(then, Err(reason));
        self.announce_room(peer);
        self.activate(peer);
        Some(envelope)
    }

    fn dequeue(&mut self, peer: Peer, place: usize) -> Option<Entry> {
        let Queued { entry, name, .. } = self.peers[peer].backlog.remove(place)?;
        name.into_iter().for_each(|name| _ = self.cancellable.remove(name));
        Some(entry)
    }

    /// Whether it is the backlog's turn to go first, which is so every other time.
    pub fn take_turn(&mut self, peer: Peer) -> bool {
        self.peers[peer].went_first ^= true;
        self.peers[peer].went_first
    }

    /// Sends from the backlog until nothing more can go.
    pub fn pump_backlog(&mut self, peer: Peer) {
        let endpoint = &self.peers[peer];
        if !endpoint.is_settled() && (endpoint.wants_room || !endpoint.backlog.is_empty()) {
            self.start_calling(peer);
        }
        while !self.peers[peer].backlog.is_empty() && !self.peers[peer].is_stalled {
            self.peers[peer].is_stalled = !matches!(self.send_oldest(peer), Ok(true));
        }
        self.peers.review(peer);
    }

    /// Sends the oldest entry, in pieces if need be. Returns whether the transport has it.
    fn send_oldest(&mut self, peer: Peer) -> Result<bool> {
        let endpoint = &self.peers[peer];
        let (route, Backlog { entries, sent_bytes, .. }) = (endpoint.route, &endpoint.backlog);
        if self.is_leaving(route) || !endpoint.is_settled() {
            return Ok(false);
        }
        let (limits, more, mut gone) = (*self.transports.attributes(route), entries.len() > 1, *sent_bytes);
        let &Entry { envelope, ref storage, .. } = &entries[0].entry;
        // SAFETY: the storage holds the message, and outlives this borrow.
        let bytes = unsafe { slice::from_raw_parts(storage.data().as_ptr(), envelope.len as usize) };
        let (mut sent, is_slot_used) = match storage {
            _ if gone > 0 || bytes.len() > limits.max_message => (Sent::Scarce, false),
            Storage::Slot(slot) => {
                // SAFETY: the slot is open, and was reserved on this route for at least this length.
                let sent = unsafe { self.transports.commit(route, peer, slot, envelope) };
                self.note_sent(peer, sent).map(|sent| (sent, sent.is_accepted()))?
            }
            Storage::Buffer(_) => {
                let (header, payload) = bytes.split_at(envelope.header_len.into());
                let message = Outgoing::new(envelope.tag, header, payload).more(more).urgent(!more);
                (self.transmit(peer, message)?, false)
            }
        };
        while sent == Sent::Scarce {
            let piece = Piece { label: envelope.into() };
            let part = &bytes[gone..bytes.len().min(gone + limits.sure_message - size_of::<Piece>())];
            let is_last = gone + part.len() == bytes.len();
            match self.transmit(peer, piece.with(part).more(more || !is_last).urgent(is_last && !more))? {
                Sent::Full | Sent::Scarce => return Ok(false),
                accepted if is_last => sent = accepted,
                _ => gone += part.len(),
            }
            self.peers[peer].backlog.sent_bytes = gone;
        }
        if sent.is_accepted()
            && let Some(Entry { storage, then, .. }) = self.dequeue(peer, 0)
        {
            if !is_slot_used {
                self.release_storage(peer, storage);
            }
            self.after_departure(peer, sent, then);
            self.announce_room(peer);
            self.work_done += 1;
        }
        Ok(sent.is_accepted())
    }

    pub(super) fn fail_backlog(&mut self, peer: Peer, reason: &Error) {
        while let Some(Entry { storage, then, .. }) = self.dequeue(peer, 0) {
            self.release_storage(peer, storage);
            self.conclude(then, Err(reason.clone()));
        }
        self.peers[peer].backlog.entries.shrink_to_fit();
    }
}
