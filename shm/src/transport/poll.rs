//! A pass: the doorbell, and then a burst from each stream that is being polled.
//!
//! A peer that rings often is watched: its stream is read in every pass, and it stops ringing. It tests
//! that flag after its store with no fence between, which would cost more than the rest of a send. So
//! when the flag is cleared, the stream lingers in the pass until any such store has long since landed.

use corewire_btl::{Event, Incoming, Peer, error};

use super::Shm;
use crate::{
    link::{Attention, Farewell, State},
    outbox::LONGEST_INLINE,
    stream::{Found, Lent},
};

/// How many short messages one peer may deliver in a pass.
const BURST: u32 = 256;
/// How many of those a message in a fragment counts for.
const FRAGMENT_WEIGHT: u32 = 16;
/// A peer is watched once it has rung this often within a tick.
const RINGS_TO_WATCH: u32 = 8;
/// A peer is watched only while fewer streams than this are polled.
const MOST_WATCHED: usize = 16;

/// How far a pass has come.
#[derive(Debug)]
pub struct Pass {
    /// Whose turn it is.
    peer: Peer,
    /// How many more messages that peer may deliver.
    burst: u32,
    /// How many of the polled links have had their turn. `None` between passes.
    turns: Option<usize>,
}

impl Default for Pass {
    fn default() -> Self {
        Self { peer: Peer(0), burst: 0, turns: None }
    }
}

impl Pass {
    pub fn has_ended(&self) -> bool {
        self.turns.is_none()
    }

    /// Makes the next poll take the general path, which checks the state of each link.
    pub fn end_burst(&mut self) {
        self.peer = Peer(u32::MAX);
    }
}

impl Shm {
    /// The common case of a poll: one more inline message from the peer whose turn it is.
    #[inline(always)]
    pub fn continue_burst(&mut self) -> Option<Incoming> {
        let Pass { peer, burst: 1.., .. } = self.pass else { return None };
        let Lent { envelope, data } = self.links.peek(peer)?.stream.receive_inline()?;
        self.pass.burst -= 1;
        Some(Incoming { peer, envelope, data })
    }

    /// The general case of a poll.
    #[inline]
    pub fn advance(&mut self) -> Option<Event> {
        let mut turns = match self.pass.turns {
            Some(turns) => turns,
            None => {
                self.begin_pass();
                self.pass.burst = BURST;
                0
            }
        };
        let event = loop {
            if !self.events.is_empty() {
                self.pass.end_burst();
                break self.events.pop_front();
            }
            let Some(&peer) = self.polled.get(turns) else {
                self.pass = Pass::default();
                return None;
            };
            let link = self.links.get(peer).expect("a polled peer has a link");
            let found = if matches!(link.state, State::Open | State::Draining(_)) {
                link.give_back(&self.socket);
                if self.pass.burst == 0 {
                    (turns, self.pass.burst) = (turns + 1, BURST);
                    continue;
                }
                link.stream.receive()
            } else {
                Found::Nothing
            };
            let (Lent { envelope, data }, weight) = match found {
                // A peer that uses the mailbox is waiting for an answer, so nothing follows.
                Found::Mail(lent) => (lent, BURST),
                Found::Record(lent) if lent.envelope.len as usize > LONGEST_INLINE => (lent, FRAGMENT_WEIGHT),
                Found::Record(lent) => (lent, 1),
                Found::Nothing => {
                    let stays = link.attention == Attention::Watched || self.retire(turns);
                    (turns, self.pass.burst) = (turns + usize::from(stays), BURST);
                    continue;
                }
                Found::Moved => {
                    self.pass.burst -= 1;
                    continue;
                }
                Found::Corrupt => {
                    self.sever(
                        peer,
                        error!(Protocol, "{peer} has written nonsense to its shared-memory stream"),
                    );
                    continue;
                }
            };
            link.active = true;
            (self.pass.peer, self.pass.burst) = (peer, self.pass.burst.saturating_sub(weight));
            break Some(Event::Message(Incoming { peer, envelope, data }));
        };
        self.pass.turns = Some(turns);
        event
    }

    #[inline(always)]
    fn begin_pass(&mut self) {
        if self.schedule.is_due() {
            self.do_chores();
        }
        if self.doorbell.needs_answer() {
            self.answer_doorbell();
        }
        if !self.blocked.is_empty() {
            self.find_room();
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
                link.blocked = None;
                self.events.push_back(Event::Room(peer));
            }
            stuck
        });
    }

    /// Has the stream of `peer` read until it is empty.
    pub(super) fn enlist(&mut self, peer: Peer) {
        if let Some(link) = self.links.get(peer).filter(|link| link.attention == Attention::None) {
            link.attention = Attention::Rung;
            self.polled.push(peer);
        }
    }

    /// Sees to a polled link that is empty and not watched. Returns whether it stays in the list.
    #[inline(never)]
    fn retire(&mut self, index: usize) -> bool {
        let peer = self.polled[index];
        let link = self.links.get(peer).expect("a polled peer has a link");
        let stays = match &link.state {
            // A peer that has not had this side's hello cannot ring.
            State::Open => link.attention == Attention::Lingering || !link.greeted,
            State::Severed(reason) => {
                link.say_farewell(Farewell::after(reason), &self.socket);
                link.is_being_written_by_peer(&self.socket)
            }
            State::Draining(_) | State::Quarantined(_) => false,
        };
        if !stays {
            link.attention = Attention::None;
            self.polled.swap_remove(index);
            self.report_end(peer);
        }
        stays
    }
}
