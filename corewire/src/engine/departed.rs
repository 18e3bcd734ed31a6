//! Forgetting peers that have ended, so that a server's memory does not grow with the clients that it has had.

use corewire_btl::Peer;

use super::{Engine, peers::Health};

/// How many ended peers outside the job keep their own record, and so their own error.
pub const REMEMBERED: usize = 256;

impl Engine {
    /// Notes that the user has heard the last of `peer`.
    pub(super) fn note_departure(&mut self, peer: Peer) {
        if !self.job.has_rank(peer) {
            self.departed.push_back(peer);
        }
    }

    /// Forgets all but the latest. It is called between the transports' passes.
    pub(super) fn forget_departed(&mut self) {
        for _ in REMEMBERED..self.departed.len() {
            let Some(peer) = self.departed.pop_front() else { break };
            match self.peers.find(peer) {
                // A connect has failed, and a later one has not.
                Some(state) if !matches!(state.health, Health::Failed(_)) => {}
                // The user still has a reservation for it.
                Some(state) if state.backlog.charged > 0 => self.departed.push_back(peer),
                _ => self.forget(peer),
            }
        }
    }

    fn forget(&mut self, peer: Peer) {
        if let Some(state) = self.peers.remove(peer) {
            self.forget_ledger(peer, state.ledger);
        }
        self.handlers.forget(peer);
        self.directory.forget(peer);
        for route in self.transports.routes() {
            self.transports.get(route).forget(peer);
        }
    }
}
