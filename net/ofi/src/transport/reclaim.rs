//! Takes the user's buffers back from a provider that will not end its puts and gets to a dead peer.
//!
//! libfabric promises to let go of a buffer only at its operation's completion, or at the endpoint's close. Neither
//! `fi_cancel` nor `fi_av_remove` ends a put or a get. So the peer's TCP connection is cut, if it has one, which
//! makes the provider fail them. Otherwise the provider is given time to give up, and then the endpoint is closed.

use std::collections::VecDeque;

use corewire_btl::{Event, Peer, error};

use super::{Open, close::LINGER};

impl Open {
    /// Takes the next step for a closed connection. The kernel says when a peer on this host can do no more harm.
    #[cold]
    pub(super) fn reclaim(&mut self, peer: Peer) {
        let connection = &self.connections[peer];
        // A peer that is closing may still be serving them.
        let grace = if connection.has_left() { self.silence } else { LINGER };
        if connection.requests == 0 || connection.liveness.is_some() || connection.quiet < grace {
            return;
        }
        let is_open = |other| self.connections[other].life.is_alive();
        let quiet = connection.quiet;
        let may_be_connected = self.sockets.as_mut().is_some_and(|sockets| !sockets.cut(peer, is_open));
        // While a connection stands, the peer's kernel answers for it, and its end will fail the operations.
        if !may_be_connected && quiet >= grace.saturating_add(self.silence) {
            self.stuck_on = Some(peer);
        }
    }

    /// Ends every connection and request. Returns the events, which must be held back until the endpoint has closed.
    #[cold]
    pub(super) fn end_all(&mut self, stuck_on: Peer) -> VecDeque<Event> {
        let provider = self.port.endpoint.info().provider();
        let reason = error!(
            System,
            "ofi has closed its endpoint, since {provider} would not end a put or get to {stuck_on}, which has failed"
        );
        log::warn!("{reason}");
        for peer in self.connections.select(|_| true) {
            self.connections[peer].life.drain(reason.clone());
            self.finish(peer);
            self.abandon_requests(peer, true);
        }
        self.report_revoked();
        self.serve_scheduled();
        self.events.take_events().collect()
    }
}
