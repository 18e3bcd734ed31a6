//! What the helper thread needs of the transports: to be woken, to wake peers' helpers, and to poll past a lent message.

use std::time::Instant;

use corewire_btl::{Peer, Result, Sleep};
use corewire_shm::HelperSocket;

use super::{Endpoints, transports::Route};
use crate::memory::buffers::Buffer;

/// Wherever the message of a running handler may lie.
pub(super) struct Pinned {
    buffer: Option<Buffer>,
    /// The transports that cannot pin it, and so are not polled.
    paused: Vec<Route>,
}

impl Endpoints {
    /// The socket by which local peers wake this context's helper, if there can be any.
    pub fn helper_socket(&self) -> Option<Result<HelperSocket>> {
        self.transports.shm.as_ref().map(|shm| shm.helper_socket())
    }

    /// See [`Shm::wake_helpers`](corewire_shm::Shm::wake_helpers). A network wakes a helper by itself.
    pub fn wake_helpers(&mut self, awaited: impl Iterator<Item = Peer>) -> Option<Instant> {
        let local = awaited.filter(|&peer| self.peers[peer].route.is_local());
        self.transports.shm.as_mut()?.wake_helpers(local)
    }

    /// Has the networks end `sleep` at any event.
    pub fn arm_networks(&mut self, sleep: &mut Sleep) {
        for route in self.transports.routes() {
            if route.is_network() && !self.is_paused(route) {
                self.transports.get(route).arm(sleep);
            }
        }
        self.routing.limit(sleep);
    }

    /// Keeps the last message that was lent as it is, unless that has been done since the owner was last here.
    pub fn pin_lent(&mut self) {
        if self.pinned.is_none() {
            let mut paused = self.transports.routes();
            paused.retain(|&route| !self.transports.get(route).pin());
            self.pinned = Some(Pinned { buffer: self.lent.take(), paused });
        }
    }

    /// Lets go of that message, if there is one. No handler is running.
    pub fn unpin_lent(&mut self) {
        if let Some(Pinned { buffer, paused }) = self.pinned.take() {
            buffer.into_iter().for_each(|buffer| self.buffers.give(buffer));
            let pinned = self.transports.routes().into_iter().filter(|route| !paused.contains(route));
            pinned.for_each(|route| self.transports.get(route).unpin());
        }
    }

    /// Has `peer` [activated](Self::activate) now if the owner is here, or else when it is back, for work that runs the user's code.
    #[cold]
    pub fn leave_to_owner(&mut self, peer: Peer) {
        if !self.is_helper {
            self.activate(peer);
        } else if !self.left_to_owner.contains(&peer) {
            self.left_to_owner.push(peer);
        }
    }

    /// Undoes what the helper has done for the owner's absence.
    #[cold]
    pub fn take_back_from_helper(&mut self) {
        self.transports.shm.iter().for_each(|shm| shm.dismiss_helper());
        self.unpin_lent();
        self.wake_network();
        while let Some(peer) = self.left_to_owner.pop() {
            self.activate(peer);
        }
    }

    #[inline]
    pub(super) fn is_paused(&self, route: Route) -> bool {
        self.pinned.as_ref().is_some_and(|pinned| pinned.paused.contains(&route))
    }
}
