//! Messages that a network has taken, but that need more progress to arrive. None is reported done before it has
//! departed, so a sender may stop calling the library as soon as it is told so.

use std::collections::VecDeque;

use corewire_btl::{Error, Outgoing, Peer, Result, Sent};

use super::{
    Engine,
    backlog::Then,
    peers::{PeerState, Peers},
    transports::Route,
    wire,
};

#[derive(Default)]
pub struct Departures {
    taken: u64,
    departed: u64,
    /// What happens when so many have departed.
    awaited: VecDeque<(u64, Then)>,
}

impl Departures {
    pub fn is_empty(&self) -> bool {
        self.departed == self.taken
    }

    pub fn departed(&self) -> u64 {
        self.departed
    }

    pub fn in_transit(&self) -> usize {
        (self.taken - self.departed) as usize
    }
}

/// Names the messages sent to a peer up to some moment, to ask later whether they have left.
#[derive(Clone, Copy, Debug)]
pub enum Ticket {
    /// So many entries must leave the backlog.
    Backlog(u64),
    /// They have, and so many messages must depart.
    Transport(u64),
}

impl Ticket {
    /// The sooner this is asked, the fewer later messages the ticket waits for. Those are not urgent, and their
    /// receiver may have stopped polling.
    fn advanced(self, state: &PeerState) -> Self {
        match self {
            Self::Backlog(end) if state.backlog.has_passed(end) => Self::Transport(state.departures.taken),
            ticket => ticket,
        }
    }
}

impl Engine {
    /// Gives `message` to the peer's transport.
    #[inline]
    pub(super) fn transmit(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        let PeerState { route, ref negotiation, .. } = self.peers[peer];
        if self.is_leaving(route) || negotiation.is_some() {
            return Ok(Sent::Full);
        }
        let urgent = message.urgent || wire::is_urgent(message.tag);
        let sent = self.transports.send(route, peer, message.urgent(urgent));
        self.note_sent(peer, sent)
    }

    /// Takes note of the transport's answer to a send or a commit, and returns it.
    #[inline]
    pub(super) fn note_sent(&mut self, peer: Peer, sent: Result<Sent>) -> Result<Sent> {
        let state = &mut self.peers[peer];
        if state.route >= Route::FIRST_ADDED {
            self.vigil.stirred = true;
            state.departures.taken += u64::from(matches!(sent, Ok(Sent::Taken)));
        }
        sent
    }

    /// Has `then` happen when the last message, which was answered `sent`, has departed.
    #[inline]
    pub(super) fn after_departure(&mut self, peer: Peer, sent: Sent, then: Then) {
        match then {
            Then::Sent(None) | Then::Succeeded(None) => {}
            then if sent == Sent::Taken => {
                let departures = &mut self.peers[peer].departures;
                departures.awaited.push_back((departures.taken, then));
            }
            then => then.happen(&mut self.notices, Ok(())),
        }
    }

    pub(super) fn hear_departed(&mut self, peer: Peer, count: u32) {
        let Departures { taken, departed, awaited } = &mut self.peers[peer].departures;
        *departed = (*departed + u64::from(count)).min(*taken);
        while let Some((_, then)) = awaited.pop_front_if(|(due, _)| due <= departed) {
            then.happen(&mut self.notices, Ok(()));
        }
    }

    pub(super) fn fail_departures(&mut self, peer: Peer, reason: &Error) {
        let departures = &mut self.peers[peer].departures;
        departures.departed = departures.taken;
        for (_, then) in std::mem::take(&mut departures.awaited) {
            then.happen(&mut self.notices, Err(reason.clone()));
        }
    }

    /// All that has been sent to `peer` so far.
    pub(super) fn ticket(&self, peer: Peer) -> (Peer, Ticket) {
        (peer, Ticket::Backlog(self.peers[peer].backlog.end()).advanced(&self.peers[peer]))
    }

    /// As [`ticket`](Self::ticket), but without the messages that wait in the ordered line.
    pub(super) fn express_ticket(&self, peer: Peer) -> (Peer, Ticket) {
        (peer, Ticket::Backlog(0).advanced(&self.peers[peer]))
    }
}

impl Peers {
    /// Keeps the `tickets` whose messages have yet to leave.
    pub(super) fn retain_unsent(&self, tickets: &mut Vec<(Peer, Ticket)>) {
        tickets.retain_mut(|(peer, ticket)| {
            let Some(state) = self.find(*peer) else { return false };
            *ticket = ticket.advanced(state);
            !matches!(*ticket, Ticket::Transport(count) if state.departures.departed >= count)
        });
    }
}
