//! Takes the user's buffers back from a provider that will not end its puts and gets to a dead peer.
//!
//! libfabric promises to let go of a buffer only at its operation's completion, or at the endpoint's close. Neither
//! `fi_cancel` nor `fi_av_remove` ends a put or a get. So the peer's TCP connection is cut, if it has one, which
//! makes the provider fail them. Otherwise the provider is given time to give up, and then the endpoint is closed.

use std::collections::VecDeque;

use corewire_btl::{Event, Peer, error};

use super::{Item, Open, ending::PARTING};

impl Open {
    /// Takes the next step for an ended link. The kernel says when a peer on this host can do no more harm.
    #[cold]
    pub(super) fn reclaim(&mut self, peer: Peer) {
        let link = &self.links[peer];
        // A peer that is closing may still be serving them.
        let grace = if link.has_parted { self.silence } else { PARTING };
        if link.requests == 0 || link.pulse.is_some() || link.quiet < grace {
            return;
        }
        let is_open = |other| self.links[other].is_open();
        let quiet = link.quiet;
        let may_be_connected = self.sockets.as_mut().is_some_and(|sockets| !sockets.cut(peer, is_open));
        // While a connection stands, the peer's kernel answers for it, and its end will fail the operations.
        if !may_be_connected && quiet >= grace.saturating_add(self.silence) {
            self.stuck_on = Some(peer);
        }
    }

    /// Ends every link and request. Returns the events, which must be held back until the endpoint has closed.
    #[cold]
    pub(super) fn end_all(&mut self, stuck_on: Peer) -> VecDeque<Event> {
        let provider = self.port.endpoint.info().provider();
        let reason = error!(
            System,
            "ofi has closed its endpoint, since {provider} would not end a put or get to {stuck_on}, which has failed"
        );
        log::warn!("{reason}");
        for peer in self.links.peers() {
            if self.links.get(peer).is_some() {
                self.end(peer, reason.clone());
                self.abandon_requests(peer, true);
            }
        }
        self.report_severed();
        self.serve_listed();
        let event = |item| if let Item::Event(event) = item { Some(event) } else { None };
        self.pending.drain(..).filter_map(event).collect()
    }
}
