//! Send completion. A network may take a message that needs more progress to arrive. None is reported done before it
//! has departed, so a sender may stop calling the library as soon as it is told so.

use std::collections::VecDeque;

use corewire_btl::{Error, Peer, Result, Sent};

use super::{Endpoint, Endpoints, Pending, transports::Route};
use crate::completion::Completion;

/// What happens when a message has departed.
pub(super) enum Then {
    /// Its send is complete. If the peer fails first, so does the send.
    Sent(Option<Completion>),
    /// The operation that it acknowledges is reported, and has succeeded whatever becomes of the peer.
    Succeeded(Option<Completion>),
}

/// The messages that one peer's network has taken.
#[derive(Default)]
pub(super) struct InTransit {
    taken: u64,
    departed: u64,
    /// What happens when so many have departed.
    awaited: VecDeque<(u64, Then)>,
}

impl InTransit {
    pub fn count(&self) -> usize {
        (self.taken - self.departed) as usize
    }

    pub fn departed(&self) -> u64 {
        self.departed
    }
}

/// Names the messages sent to a peer up to some moment, to ask later whether they have departed.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub peer: Peer,
    awaits: Milestone,
}

#[derive(Clone, Copy, Debug)]
enum Milestone {
    /// So many entries must leave the backlog.
    Backlog(u64),
    /// They have, and so many messages must depart.
    Transport(u64),
}

impl Ticket {
    /// The sooner this is done, the fewer later messages the ticket waits for. Those are not urgent, and their
    /// receiver may have stopped polling.
    fn advance(&mut self, endpoint: &Endpoint) {
        if matches!(self.awaits, Milestone::Backlog(end) if endpoint.backlog.gone() >= end) {
            self.awaits = Milestone::Transport(endpoint.in_transit.taken);
        }
    }
}

impl Endpoints {
    /// All that has been sent to `peer` so far.
    pub fn ticket(&self, peer: Peer) -> Ticket {
        let mut ticket = Ticket { peer, awaits: Milestone::Backlog(self.peers[peer].backlog.end()) };
        ticket.advance(&self.peers[peer]);
        ticket
    }

    /// Whether any of the ticket's messages is still in the backlog.
    pub fn is_queued(&self, ticket: Ticket) -> bool {
        matches!(ticket.awaits, Milestone::Backlog(end) if self.peers[ticket.peer].backlog.gone() < end)
    }

    /// Keeps the `tickets` whose messages have yet to depart.
    pub fn retain_unsent(&self, tickets: &mut Vec<Ticket>) {
        tickets.retain_mut(|ticket| {
            let Some(endpoint) = self.peers.find(ticket.peer) else { return false };
            ticket.advance(endpoint);
            !matches!(ticket.awaits, Milestone::Transport(count) if endpoint.in_transit.departed >= count)
        });
    }

    /// The same, and returns whether none is left. Otherwise their peers are [watched](Self::watch).
    pub fn has_departed(&mut self, tickets: &mut Vec<Ticket>) -> bool {
        self.retain_unsent(tickets);
        tickets.iter().for_each(|ticket| self.watch(ticket.peer));
        tickets.is_empty()
    }

    /// Takes note of the transport's answer to a send or a commit, and returns it.
    #[inline]
    pub(super) fn note_sent(&mut self, peer: Peer, sent: Result<Sent>) -> Result<Sent> {
        let endpoint = &mut self.peers[peer];
        match endpoint.route {
            Route::LOCAL => {}
            Route::SELF => self.pending |= Pending::LOOPBACK,
            _ => {
                self.pending |= Pending::NETWORK_WORK;
                endpoint.in_transit.taken += u64::from(matches!(sent, Ok(Sent::Taken)));
                return sent.map_err(|error| endpoint.explain(peer, error));
            }
        }
        sent
    }

    /// Has `then` happen when the last message, which was answered `sent`, has departed.
    #[inline]
    pub(super) fn after_departure(&mut self, peer: Peer, sent: Sent, then: Then) {
        match then {
            Then::Sent(None) | Then::Succeeded(None) => {}
            then if sent == Sent::Taken => {
                let in_transit = &mut self.peers[peer].in_transit;
                in_transit.awaited.push_back((in_transit.taken, then));
            }
            then => self.conclude(then, Ok(())),
        }
    }

    /// A message has departed, or its peer has failed first.
    pub(super) fn conclude(&mut self, then: Then, result: Result<()>) {
        match then {
            Then::Sent(completion) => self.complete(completion, result),
            Then::Succeeded(completion) => self.complete(completion, Ok(())),
        }
    }

    pub(super) fn hear_departed(&mut self, peer: Peer, count: u32) {
        let in_transit = &mut self.peers[peer].in_transit;
        let departed = (in_transit.departed + u64::from(count)).min(in_transit.taken);
        in_transit.departed = departed;
        while let Some((_, then)) =
            self.peers[peer].in_transit.awaited.pop_front_if(|(due, _)| *due <= departed)
        {
            self.conclude(then, Ok(()));
        }
        if std::mem::take(&mut self.peers[peer].is_watched) {
            self.activate(peer);
        }
    }

    pub(super) fn fail_in_transit(&mut self, peer: Peer, reason: &Error) {
        let Endpoint { in_transit, leave, .. } = &mut self.peers[peer];
        // A peer that has been disconnected in order has read them all, and may have hung up before it said so.
        let result = if leave.as_ref().is_some_and(|leaving| leaving.is_complete()) {
            Ok(())
        } else {
            Err(reason.clone())
        };
        in_transit.departed = in_transit.taken;
        for (_, then) in std::mem::take(&mut in_transit.awaited) {
            self.conclude(then, result.clone());
        }
    }
}
