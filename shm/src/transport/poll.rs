//! A pass: the doorbell, and then a burst from each stream that is being polled.
//!
//! A peer that rings often is watched: its stream is read in every pass, and it stops ringing. It tests
//! that flag after its store with no fence between, which would cost more than the rest of a send. So
//! when the flag is cleared, the stream lingers in the pass until any such store has long since landed.

use std::hint;

use corewire_btl::{Event, Incoming, Peer, error};

use super::Shm;
use crate::{
    link::{Attention, Farewell, LinkPointer, State},
    stream::Lent,
};

/// One peer may deliver so many bytes in a pass, each message counting for its length and its cost.
const BURST: usize = 256 * MESSAGE_COST;
const MESSAGE_COST: usize = 2048;
/// A peer is watched once it has rung this often within a tick.
const RINGS_TO_WATCH: u32 = 8;
/// A peer is watched only while fewer streams than this are polled.
const MOST_WATCHED: usize = 16;

/// How far a pass has come through the streams.
#[derive(Debug, Default)]
pub(super) struct Cursor {
    stream: usize,
    /// How much of its burst that stream has used.
    burst: usize,
    /// Whether a stream has used all its burst since this was last asked.
    was_cut_short: bool,
    /// The address of the last message that was lent.
    lent: usize,
}

impl Cursor {
    #[inline(always)]
    fn advance(&mut self) {
        (self.stream, self.burst) = (self.stream + 1, 0);
    }

    /// Counts a record of `len` bytes, and advances if the stream has had its burst.
    #[inline(always)]
    fn spend(&mut self, len: usize) {
        self.burst += MESSAGE_COST + len;
        if self.burst >= BURST {
            hint::cold_path();
            self.was_cut_short = true;
            self.advance();
        }
    }
}

impl Shm {
    /// Begins a pass. Returns whether [`tend`](Self::tend) must come next.
    #[inline(always)]
    pub fn begin_pass(&mut self) -> bool {
        self.cursor.stream = 0;
        self.schedule.is_due() | self.doorbell.needs_answer() | !self.blocked.is_empty() | self.has_events()
    }

    /// Whether every stream has been read until it was empty, in each pass since the last call.
    pub fn has_drained(&mut self) -> bool {
        !std::mem::take(&mut self.cursor.was_cut_short)
    }

    /// Does what the clock and the doorbell call for, and looks for room. Returns whether the clock called, which it does
    /// often enough to [wake helpers](Self::wake_helpers) by.
    pub fn tend(&mut self) -> bool {
        let is_due = self.schedule.was_due();
        if is_due {
            self.run_timers();
        }
        if self.doorbell.needs_answer() {
            self.answer_doorbell();
        }
        self.find_room();
        is_due
    }

    /// Whether [`next_event`](Self::next_event) has one.
    #[inline(always)]
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// The next event that is no message. A new peer's stream is read only once its event has been taken.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        match event {
            Event::Connected(peer) if let Some(link) = self.links.get(peer) => {
                link.set_readable(matches!(link.state, State::Open | State::Draining(_)))
            }
            Event::Failed(peer, _)
                if self.links.get(peer).is_some_and(|link| matches!(link.state, State::Ended(_))) =>
            {
                self.release(peer)
            }
            _ => {}
        }
        Some(event)
    }

    /// The next message of this pass. It is lent until the next call.
    #[inline(always)]
    pub fn receive(&mut self) -> Option<Incoming> {
        loop {
            // SAFETY: a link is not removed while it is polled.
            let link = unsafe { self.links.follow(*self.polled.get(self.cursor.stream)?) };
            if link.stream.owes_cursor() {
                self.give_back();
            } else if let Some(Lent { header, data }) = link.stream.receive() {
                // A look for a second message that finds none costs a cache miss.
                match link.stream.note_delivery(header) {
                    true => self.cursor.advance(),
                    false => self.cursor.spend(header.size()),
                }
                self.cursor.lent = data.addr().get();
                return Some(Incoming { peer: link.peer, envelope: header.envelope(), data });
            } else if link.stream.owes_cursor() {
                self.cursor.spend(0);
            } else if link.attention == Attention::Watched {
                self.cursor.advance();
            } else {
                self.retire();
            }
        }
    }

    /// The message may have been given back already, and then nothing is lost but the use of its memory.
    pub(super) fn pin_lent(&mut self) {
        let address = std::mem::take(&mut self.cursor.lent);
        self.pinned = (0..self.links.buttons()).find_map(|button| {
            let link = self.links.at_button(button).and_then(|peer| self.links.get(peer))?;
            let is_readable = matches!(link.state, State::Open | State::Draining(_) | State::Severed(_));
            (is_readable && link.stream.pin(address)).then_some(link.peer)
        });
    }

    pub(super) fn unpin_lent(&mut self) {
        if let Some(peer) = self.pinned.take() {
            self.links.get(peer).into_iter().for_each(|link| link.stream.unpin());
            self.enlist(peer);
        }
    }

    /// Gives back what the stream at the cursor has lent, or else moves on from one that may not be read.
    #[inline(never)]
    fn give_back(&mut self) {
        // SAFETY: as in `receive`.
        let link = unsafe { self.links.follow(self.polled[self.cursor.stream]) };
        if std::mem::take(&mut link.stream.is_corrupt) {
            let peer = link.peer;
            self.sever(peer, error!(Protocol, "{peer} has written nonsense to its shared-memory stream"));
        } else if link.is_readable {
            link.give_back(&self.socket);
        } else {
            self.retire();
        }
    }

    #[inline(never)]
    fn answer_doorbell(&mut self) {
        for button in self.doorbell.answer() {
            let Some(peer) = self.links.at_button(button) else { continue };
            self.enlist(peer);
            self.heed_farewell(peer);
            let link = self.links.get(peer).expect("a button has a link");
            link.rings = link.rings.saturating_add(1);
            let deserves = link.rings >= RINGS_TO_WATCH && self.polled.len() <= MOST_WATCHED;
            if deserves && link.greeted && matches!(link.state, State::Open) {
                link.attention = Attention::Watched;
                link.show_watched(true);
            }
        }
    }

    /// Reports room on each blocked link whose reader has moved on.
    #[inline(never)]
    pub(super) fn find_room(&mut self) {
        self.blocked.retain(|&peer| {
            let Some(link) = self.links.get(peer).filter(|link| link.blocked.is_some()) else { return false };
            let stuck = link.blocked == Some(link.progress());
            if !stuck {
                link.set_blocked(None);
                self.events.push_back(Event::Room(peer));
            }
            stuck
        });
    }

    /// Has the stream of `peer` read until it is empty.
    pub(super) fn enlist(&mut self, peer: Peer) {
        if let Some(link) = self
            .links
            .get(peer)
            .filter(|link| link.attention == Attention::None && !matches!(link.state, State::Ended(_)))
        {
            link.attention = Attention::Rung;
            self.polled.extend(self.links.pointer(peer).map(LinkPointer));
        }
    }

    /// Moves on from the link at the cursor, which has nothing to read, and takes it off the list if it may go.
    #[inline(never)]
    fn retire(&mut self) {
        // SAFETY: as in `receive`.
        let link = unsafe { self.links.follow(self.polled[self.cursor.stream]) };
        let peer = link.peer;
        let stays = match &link.state {
            State::Open | State::Draining(_) if !link.is_readable => true,
            // A peer that has not had this side's hello cannot ring, and one that is backed up may need its helper woken.
            State::Open => {
                link.attention == Attention::Lingering || !link.greeted || link.is_peer_backed_up()
            }
            // Its end would free the message.
            _ if self.pinned == Some(peer) => true,
            State::Severed(reason) => {
                link.say_farewell(Farewell::after(reason), &self.socket);
                link.is_message_being_written(&self.socket)
            }
            State::Draining(_) | State::Ended(_) | State::Quarantined(_) => false,
        };
        if stays {
            return self.cursor.advance();
        }
        (link.attention, self.cursor.burst) = (Attention::None, 0);
        self.polled.swap_remove(self.cursor.stream);
        self.report_end(peer);
    }
}
