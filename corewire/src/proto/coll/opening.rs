//! How the members of a new group learn each other's [`Card`]s.
//!
//! It is a dissemination: in round `r` a member sends the cards that it has to the one `2^r` below it. Until then the
//! members have no common name for the group but a *label*, which stands for the members and the user's id.
//!
//! An opening never ends early. A fault is passed on in place of cards, so each member takes exactly the greetings that are
//! sent to it, and the next opening with that label finds only its own. A second dissemination, with no cards, tells every
//! member of any fault in the first. So a member that sees none knows that all can reach it with a [breach](super::wire::Breach).

use std::collections::VecDeque;

use corewire_btl::Peer;
use zerocopy::{FromBytes, IntoBytes};

use super::wire::{Card, Cause, Fault, Greeting};
use crate::{
    endpoint::{Endpoints, Ticket, wire::Record},
    limits,
};

/// So many cards fit a message.
const MOST_CARDS: usize = limits::SMALL / size_of::<Card>();

/// A greeting that has yet to be taken.
pub struct Heard {
    pub peer: Peer,
    pub fault: Fault,
    pub cards: Box<[u8]>,
}

pub struct Opening {
    pub label: u64,
    /// From this member's own upwards, and round to the one below it.
    cards: Vec<Card>,
    fault: Fault,
    round: u32,
    /// How many greetings this round has yet to take, once it has sent its own.
    due: Option<usize>,
    unsent: Vec<Ticket>,
}

impl Opening {
    pub fn new(label: u64, own: Card, fault: Fault) -> Self {
        Self { label, cards: vec![own], fault, round: 0, due: None, unsent: Vec::new() }
    }

    /// Goes as far as the greetings that have been `heard` allow. Returns whether it has ended.
    pub fn advance(
        &mut self,
        endpoints: &mut Endpoints,
        (peers, own): (&[Peer], u32),
        heard: &mut VecDeque<Heard>,
    ) -> bool {
        let (size, own) = (peers.len(), own as usize);
        let rounds = size.next_power_of_two().ilog2();
        // Of two members, one that lacks a card knows that the other has gone.
        while self.round < rounds * if size > 2 { 2 } else { 1 } {
            let distance = 1 << (self.round % rounds);
            let count = if self.round < rounds { distance.min(size - distance) } else { 0 };
            let mut due = match self.due {
                Some(due) => due,
                None => self.greet(endpoints, peers[(own + size - distance) % size], count),
            };
            let above = (own + distance) % size;
            while due > 0 {
                match heard
                    .iter()
                    .position(|heard| heard.peer == peers[above])
                    .and_then(|at| heard.remove(at))
                {
                    Some(Heard { fault, cards, .. }) => {
                        let cards = cards.chunks_exact(size_of::<Card>());
                        self.cards.extend(cards.filter_map(|card| Card::read_from_bytes(card).ok()));
                        self.fault = self.fault.or(fault);
                    }
                    None => match endpoints[peers[above]].check() {
                        Err(reason) if endpoints[peers[above]].has_failed() => {
                            self.fault = self.fault.or(Fault::of(above as u32, &reason));
                        }
                        _ => break,
                    },
                }
                due -= 1;
            }
            self.due = Some(due).filter(|&due| due > 0);
            if due > 0 {
                return false;
            }
            let known = if self.round < rounds { distance + count } else { size };
            if self.cards.len() != known {
                self.fault = self.fault.or(Fault::new(Cause::Other, above as u32));
                self.cards.resize(known, Card::default());
            }
            self.round += 1;
        }
        endpoints.has_departed(&mut self.unsent)
    }

    /// Whether some of so many members' cards have not come. Then the group is open for none of them, since each hears last
    /// from the others once they have all the cards.
    pub fn lacks_cards(&self, size: usize) -> bool {
        self.cards.len() < size || self.fault != Fault::NONE
    }

    /// Whether it may need nothing more than that its greetings leave.
    pub fn awaits_departure(&self) -> bool {
        self.due.is_none() && !self.unsent.is_empty()
    }

    /// The cards in the members' order, and the first fault that this member, the `own`, has heard of.
    pub fn finish(mut self, own: u32) -> (Vec<Card>, Fault) {
        let terms = self.cards[0].terms;
        self.cards.rotate_right(own as usize);
        let dissenter = self.cards.iter().position(|card| card.terms != terms);
        let fault =
            self.fault.or(dissenter.map_or(Fault::NONE, |member| Fault::new(Cause::Invalid, member as u32)));
        (self.cards, fault)
    }

    /// Sends the first `count` cards, and returns in how many greetings.
    fn greet(&mut self, endpoints: &mut Endpoints, peer: Peer, count: usize) -> usize {
        let (greeting, messages) =
            (Greeting { label: self.label, fault: self.fault, unused: 0 }, count.div_ceil(MOST_CARDS).max(1));
        for first in (0..messages).map(|message| message * MOST_CARDS) {
            let cards = self.cards[first..count.min(first + MOST_CARDS)].as_bytes();
            if !endpoints.send_control(peer, greeting.with(cards).urgent(true), None) {
                self.unsent.push(endpoints.ticket(peer));
            }
        }
        messages
    }
}
