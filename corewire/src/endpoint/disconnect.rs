//! How an endpoint ends: by this side's word or its transport's, and at last by being forgotten.

use corewire_btl::{Attributes, Error, ErrorKind, Peer, error};

use super::{
    Endpoints, Pending, Stage,
    leave::disconnected_by,
    table::{Endpoint, Health},
    transports::Route,
    wire::{Cutoff, Record},
};

/// How many ended peers outside the job keep their own endpoint, and so their own error.
pub const REMEMBERED: usize = 256;

/// The sender is closing, has sent all that it had, and serves nothing more.
const CLOSED: u64 = 0;
/// The sender's close has run out of time.
const LOST: u64 = 1;
/// The receiver has broken the protocol. The payload says how.
const BREACH: u64 = 2;
/// The sender has a fault of its own. The payload says which.
const FAULT: u64 = 3;
/// The sender's user has disconnected the receiver at once. The payload says why.
pub(super) const DISCONNECTED: u64 = 4;
/// Both have [left](super::leave), and the sender has read all that came before.
pub(super) const LEFT: u64 = 5;

/// What has become of a peer's requests once a close refuses them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dismissal {
    #[default]
    None,
    Due,
    Sent,
}

impl Endpoints {
    /// Gives up on a peer. Its operations fail once its transport has let go of their memory.
    #[cold]
    pub fn give_up_on(&mut self, peer: Peer, reason: Error) {
        match reason.kind() {
            ErrorKind::Aborted(_) => self.is_aborted = true,
            ErrorKind::Protocol => self.send_last_word(peer, BREACH, &reason.to_string()),
            _ => self.send_last_word(peer, FAULT, &reason.to_string()),
        }
        self.disconnect(peer, &reason, reason.clone());
    }

    /// Ends a peer for `reason`, with no word to it.
    pub fn write_off(&mut self, peer: Peer, reason: Error) {
        self.disconnect(peer, &reason, reason.clone());
    }

    /// Gives up on a peer that a close can wait for no longer.
    pub fn abandon(&mut self, peer: Peer, loss: Error) {
        self.send_last_word(peer, LOST, "");
        self.disconnect(peer, &error!(Cancelled, "the context was closed before the operation ended"), loss);
    }

    /// Notes that `peer` is waiting for an answer that a closing context will not give.
    #[cold]
    pub fn refuse_service(&mut self, peer: Peer) {
        let dismissal = &mut self.peers[peer].dismissal;
        if *dismissal == Dismissal::None {
            *dismissal = Dismissal::Due;
        }
    }

    /// Has a peer that was refused take this context for closed, once it has read all that came before.
    pub fn dismiss_if_refused(&mut self, peer: Peer) {
        if self.peers[peer].dismissal == Dismissal::Due {
            self.peers[peer].dismissal = Dismissal::Sent;
            self.send_record(peer, &Cutoff { cause: CLOSED });
        }
    }

    /// Whether the transport on `route` has begun to close its connections.
    #[inline]
    pub(super) fn is_leaving(&self, route: Route) -> bool {
        self.stage == Stage::Lingering && route.is_network()
    }

    /// Has the transports close their connections. Returns a peer for each that is still waiting.
    pub fn linger(&mut self) -> Vec<Peer> {
        self.wake_network();
        let routes = self.transports.routes().into_iter();
        routes.filter_map(|route| self.transports.get(route).linger()).collect()
    }

    /// See [`Btl::unacknowledged`](corewire_btl::Btl::unacknowledged).
    pub fn unacknowledged(&mut self, peer: Peer) -> Option<u64> {
        let endpoint = self.peers.find(peer).filter(|endpoint| endpoint.is_open())?;
        // Until the route is settled, every message waits in the backlog.
        if endpoint.is_settled() { self.transports.get(endpoint.route).unacknowledged(peer) } else { Some(0) }
    }

    /// Keeps the peers whose messages a poisoned context will never send from taking its end for a clean close.
    pub fn disown_backlogs(&mut self) {
        let has_unsent = |endpoint: &Endpoint| !endpoint.backlog.is_empty() || endpoint.credit.postponed > 0;
        for (peer, endpoint) in self.peers.all().filter(|(_, endpoint)| has_unsent(endpoint)) {
            let loss = error!(TimedOut, "a panic has cut the close short");
            self.transports.get(endpoint.route).disconnect(peer, loss);
        }
    }

    /// Dooms every endpoint and ends every request, after the transports have closed.
    pub fn cancel_all(&mut self, reason: &Error) {
        self.numbers().into_iter().for_each(|peer| _ = self.peers[peer].doom(reason));
        self.cancel_requests(reason);
    }

    #[cold]
    pub(super) fn hear_failed(&mut self, peer: Peer, route: Route, reason: Error) {
        let Some(reason) = self.fall_back(peer, route, reason) else { return };
        match self.peers.find(peer) {
            None | Some(Endpoint { health: Health::Gone(_) | Health::Failed(_), .. }) => {}
            // The end has to come from the route, after the last message. It sees a close or a death for itself.
            Some(state) if state.route != route => {
                if !matches!(reason.kind(), ErrorKind::PeerClosed | ErrorKind::PeerDied) {
                    self.give_up_on(peer, reason);
                }
            }
            Some(state) => {
                let aborted = self.halt.clone().filter(|halt| matches!(halt.kind(), ErrorKind::Aborted(_)));
                let left = state.leave.as_ref().filter(|leaving| leaving.is_complete());
                let known = state.check().err().or(aborted).or(left.map(|leaving| leaving.reason.clone()));
                let has_closed = known.is_none() && reason.kind() == ErrorKind::PeerClosed;
                let reason = known.unwrap_or_else(|| match reason.kind() {
                    _ if state.dismissal == Dismissal::Sent => {
                        error!(PeerClosed, "{peer} has hung up, as this context is closing")
                    }
                    // On a network, a close that has run out of time may have found no room to say so.
                    ErrorKind::PeerDied if route.is_network() => {
                        error!(PeerDied, "{reason}; messages from it may have been lost")
                    }
                    _ => state.explain(peer, reason),
                });
                for &aside in &state.asides {
                    self.transports.get(aside).disconnect(peer, reason.clone());
                }
                (self.peers[peer].health, self.peers[peer].has_closed) = (Health::Gone(reason), has_closed);
                self.peers.review(peer);
                self.wake_network();
                self.gone.push(peer);
                self.pending |= Pending::PROTOCOL;
            }
        }
    }

    /// A peer that has gone, and why, if there is one whose memory no request holds any more.
    pub fn take_gone(&mut self) -> Option<(Peer, Error)> {
        let place = self.gone.iter().position(|&peer| self.peers[peer].requests.count() == 0)?;
        let peer = self.gone.remove(place);
        self.peers[peer].check().err().map(|reason| (peer, reason))
    }

    /// Fails the messages to a peer that can no longer touch this process's memory, and frees what it had.
    pub fn fail(&mut self, peer: Peer, reason: &Error) {
        self.peers[peer].health = Health::Failed(reason.clone());
        self.peers.live -= 1;
        self.fail_in_transit(peer, reason);
        self.fail_backlog(peer, reason);
        self.gone.retain(|&other| other != peer);
        self.drop_reminders(peer);
        let Endpoint { address, asides, dead_ends, is_stalled, requests, assembly, .. } =
            &mut self.peers[peer];
        (*address, *asides, *dead_ends, *is_stalled, *requests) = Default::default();
        if let Some(assembly) = assembly.take() {
            self.buffers.give(assembly.into_buffer());
        }
        self.peers.review(peer);
    }

    /// Whether a peer fails for `reason` only because this context is ending.
    pub fn is_own_end(&self, reason: &Error) -> bool {
        reason.kind() == ErrorKind::Cancelled && self.halt.is_some()
    }

    /// Notes that the user has heard the last of `peer`.
    pub fn note_departure(&mut self, peer: Peer) {
        if !self.is_rank(peer) {
            self.departed.push_back(peer);
        }
    }

    /// Forgets all but the latest of those, so that a server's memory does not grow with the clients that it has had.
    /// It is called between the transports' passes.
    pub fn forget_departed(&mut self) -> Vec<Peer> {
        let mut forgotten = Vec::new();
        for _ in REMEMBERED..self.departed.len() {
            let Some(peer) = self.departed.pop_front() else { break };
            match self.peers.find(peer) {
                // A connect has failed, and a later one has not.
                Some(endpoint) if !endpoint.has_failed() => {}
                // The user still has a reservation for it.
                Some(endpoint) if endpoint.backlog.charged > 0 => self.departed.push_back(peer),
                _ => forgotten.push(peer),
            }
        }
        for &peer in &forgotten {
            self.peers.remove(peer);
            self.release_identity(peer);
        }
        forgotten
    }

    /// Has the directory and the transports forget a peer that has failed, unless they have.
    pub(super) fn release_identity(&mut self, peer: Peer) {
        if self.directory.identity(peer).is_some() {
            self.directory.forget(peer);
            self.transports.routes().into_iter().for_each(|route| self.transports.get(route).forget(peer));
        }
    }

    pub(super) fn hear_cutoff(&mut self, peer: Peer, cutoff: Cutoff, words: &[u8]) {
        let text = printable(words);
        let reason = match cutoff.cause {
            DISCONNECTED => disconnected_by(peer, words),
            LEFT if let Some(leaving) = &self.peers[peer].leave => leaving.reason.clone(),
            CLOSED => error!(PeerClosed, "{peer} has closed its context"),
            LOST => error!(
                PeerDied,
                "{peer} has closed before this context took all that it sent: messages were lost"
            ),
            BREACH => error!(Protocol, "{peer} has broken off the connection, and says: {text}"),
            _ => error!(PeerDied, "{peer} has given up on this context, and says: {text}"),
        };
        self.disconnect(peer, &reason, error!(PeerClosed, "{peer} has ended the connection"));
    }

    /// It passes the backlog. If the transport has no room, the peer has only the transport's own account.
    pub(super) fn send_last_word(&mut self, peer: Peer, cause: u64, text: &str) {
        if self.peers[peer].check().is_ok() {
            let text = &text[..text.floor_char_boundary(Attributes::MIN_MESSAGE - size_of::<Cutoff>())];
            let _ = self.transmit(peer, Cutoff { cause }.with(text.as_bytes()));
        }
    }

    /// The peer's operations fail with `reason`, and its transport is given `cause`.
    fn disconnect(&mut self, peer: Peer, reason: &Error, cause: Error) {
        let state = &mut self.peers[peer];
        if state.doom(reason) {
            self.transports.get(state.route).disconnect(peer, cause);
            self.peers.review(peer);
            self.wake_network();
            self.pending |= Pending::LOOPBACK;
        }
    }
}

/// A peer's `words`, as they may be shown.
pub(super) fn printable(words: &[u8]) -> String {
    String::from_utf8_lossy(words).replace(char::is_control, " ")
}
