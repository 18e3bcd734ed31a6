//! The backlog: each peer's messages that its transport has not taken yet, in order.
//!
//! A user's message or reservation is charged against a limit, and gets a retry past it. The library's own
//! [replies](super::replies) are not.

use std::{collections::VecDeque, ptr::NonNull, slice};

use corewire_btl::{Envelope, Error, Outgoing, Peer, Result, Sent, Slot};
use zerocopy::IntoBytes;

use super::{
    Engine,
    notices::{Completion, Notices},
    parcels::is_parcel,
    wire::{Control, Piece},
};
use crate::{
    buffers::{Buffer, Buffers},
    limits,
};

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

impl Then {
    /// The message has left, or its peer has failed first.
    pub fn happen(self, notices: &mut Notices, result: Result<()>) {
        match self {
            Self::Sent(completion) => notices.complete(completion, result),
            Self::Succeeded(completion) => notices.complete(completion, Ok(())),
        }
    }
}

pub struct Entry {
    pub envelope: Envelope,
    pub storage: Storage,
    /// How many bytes have gone as pieces.
    pub gone: usize,
    pub charge: usize,
    pub then: Then,
}

/// The two lines that a message can wait in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    Ordered,
    Express,
}

#[derive(Default)]
pub struct Backlog {
    lines: [VecDeque<Entry>; 2],
    /// The oldest ordered entry has been offered as a parcel.
    offered: bool,
    /// For queued messages and open reservations.
    pub charged: usize,
    /// How many ordered entries have left.
    left: u64,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lines.iter().all(VecDeque::is_empty)
    }

    pub fn is_clear(&self, line: Line) -> bool {
        self.lines[line as usize].is_empty()
    }

    /// Names the entries that are in it now.
    pub fn end(&self) -> u64 {
        self.left + self.lines[Line::Ordered as usize].len() as u64
    }

    /// How many ordered entries have left.
    pub fn gone(&self) -> u64 {
        self.left
    }

    pub fn has_passed(&self, end: u64) -> bool {
        self.left >= end && self.is_clear(Line::Express)
    }

    pub fn dump(&self) -> Option<String> {
        let (count, oldest) =
            (self.lines.iter().flatten().count(), self.lines.iter().flatten().next()?.envelope);
        let kind = match usize::from(oldest.tag) < limits::TAGS {
            true => format!("has tag {}", oldest.tag),
            false => "has one of the library's tags".to_owned(),
        };
        Some(format!(
            "backlog: {count} messages, charged {} B; the oldest {kind} and {} B",
            self.charged, oldest.len
        ))
    }

    /// The line whose oldest entry can go next.
    fn due(&self) -> Option<Line> {
        [Line::Express, Line::Ordered]
            .into_iter()
            .find(|&line| !self.is_clear(line) && (line == Line::Express || !self.offered))
    }

    fn pop(&mut self, line: Line) -> Option<Entry> {
        let entry = self.lines[line as usize].pop_front()?;
        self.left += u64::from(line == Line::Ordered);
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
        self.enqueue_in(peer, Line::Ordered, entry);
    }

    pub(super) fn enqueue_in(&mut self, peer: Peer, line: Line, entry: Entry) {
        self.peers[peer].backlog.lines[line as usize].push_back(entry);
        self.peers.review(peer);
        self.activate(peer);
    }

    /// Whether the peer's transport takes such a message as it is, and not in pieces or as a parcel.
    #[inline]
    pub(super) fn goes_whole(&self, peer: Peer, envelope: Envelope) -> bool {
        let transport = self.transports.attributes(self.peers[peer].route);
        envelope.len as usize <= transport.max_message && !is_parcel(transport, envelope)
    }

    /// Gives `message` to the transport, unless something is queued ahead of it.
    #[inline]
    pub(super) fn send_now(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        if !self.peers[peer].backlog.is_empty() {
            Ok(Sent::Full)
        } else if !self.goes_whole(peer, message.envelope()) {
            Ok(Sent::Scarce)
        } else {
            self.transmit(peer, message)
        }
    }

    /// Sends from the backlog until nothing more can go.
    pub(super) fn pump_backlog(&mut self, peer: Peer) {
        self.peers[peer].stalled |=
            self.is_leaving(self.peers[peer].route) || self.peers[peer].negotiation.is_some();
        while let Some(line) = self.peers[peer].backlog.due().filter(|_| !self.peers[peer].stalled) {
            let Entry { envelope, storage, .. } = &self.peers[peer].backlog.lines[line as usize][0];
            let (envelope, data) = (*envelope, storage.data());
            if is_parcel(self.transports.attributes(self.peers[peer].route), envelope) {
                self.peers[peer].backlog.offered = true;
                // SAFETY: the entry stays in the backlog until its transfer ends.
                unsafe { self.offer_parcel(peer, envelope, data) };
            } else if !matches!(self.send_oldest(peer, line), Ok(true)) {
                self.peers[peer].stalled = true;
            }
        }
        self.peers.review(peer);
    }

    /// Notes that the receiver has the parcel at the head of the backlog.
    pub(super) fn end_parcel(&mut self, peer: Peer) {
        self.peers[peer].backlog.offered = false;
        self.retire_oldest(peer, Line::Ordered, Sent::Done, false);
        self.activate(peer);
    }

    /// Sends the oldest entry, in pieces if need be. Returns whether the transport has it.
    fn send_oldest(&mut self, peer: Peer, line: Line) -> Result<bool> {
        let state = &self.peers[peer];
        let (route, waiting) = (state.route, &state.backlog.lines[line as usize]);
        let (limits, more) = (*self.transports.attributes(route), waiting.len() > 1);
        let &Entry { envelope, ref storage, mut gone, .. } = &waiting[0];
        // SAFETY: the storage holds the message, and outlives this borrow.
        let bytes = unsafe { slice::from_raw_parts(storage.data().as_ptr(), envelope.len as usize) };
        let (mut sent, from_slot) = match storage {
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
            let last = gone + part.len() == bytes.len();
            let message = Outgoing::new(Piece::TAG, piece.as_bytes(), part);
            match self.transmit(peer, message.more(more || !last).urgent(last && !more))? {
                Sent::Full | Sent::Scarce => return Ok(false),
                accepted if last => sent = accepted,
                _ => gone += part.len(),
            }
            self.peers[peer].backlog.lines[line as usize][0].gone = gone;
        }
        if sent.is_accepted() {
            self.retire_oldest(peer, line, sent, from_slot);
        }
        Ok(sent.is_accepted())
    }

    fn retire_oldest(&mut self, peer: Peer, line: Line, sent: Sent, slot_is_used: bool) {
        let Some(Entry { storage, then, .. }) = self.peers[peer].backlog.pop(line) else { return };
        if !slot_is_used {
            self.release_storage(peer, storage);
        }
        self.after_departure(peer, sent, then);
        self.announce_room(peer);
        self.busy += 1;
    }

    pub(super) fn release_storage(&mut self, peer: Peer, storage: Storage) {
        match storage {
            Storage::Buffer(buffer) => self.buffers.give(buffer),
            // SAFETY: a slot in storage is open, and was reserved on the peer's route.
            Storage::Slot(slot) => unsafe { self.transports.get(self.peers[peer].route).abort(slot) },
        }
    }

    pub(super) fn fail_backlog(&mut self, peer: Peer, reason: &Error) {
        for line in [Line::Ordered, Line::Express] {
            while let Some(Entry { storage, then, .. }) = self.peers[peer].backlog.pop(line) {
                self.release_storage(peer, storage);
                then.happen(&mut self.notices, Err(reason.clone()));
            }
        }
        self.peers[peer].backlog.lines = Default::default();
    }
}
