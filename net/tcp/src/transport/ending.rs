//! How a link ends: by a farewell, a reset or silence, or with this context.
//!
//! Closing a socket that still receives resets it, and loses what the peer has yet to acknowledge. So a context
//! says farewell while it lingers, and closes only once the peer's kernel has that too.

use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd},
    time::{Duration, Instant},
};

use corewire_btl::{Error, Event, Peer, error};
use corewire_wire::Reading;

use super::Tcp;
use crate::{
    frame::FAREWELL,
    link::{Link, Stage},
    socket::explain,
};

/// How often a lingering context looks for an acknowledgement, since one raises no event.
const LINGER: Duration = Duration::from_millis(2);

impl Tcp {
    /// Ends a link, and lets go of all the memory that it was lent.
    #[cold]
    pub(super) fn fail(&mut self, peer: Peer, reason: Error) {
        let Some(link) = self.links.find(peer).filter(|link| !matches!(link.stage, Stage::Failed(_))) else {
            return;
        };
        log::debug!("tcp: {reason}");
        let Link { mut outflow, inflow, .. } = mem::replace(link, Link::new(Stage::Failed(reason.clone())));
        outflow.give_back(&mut self.pool);
        self.cut_turn_short(peer);
        self.events.extend(inflow.abandon().map(|token| Event::Faulted(token, reason.clone())));
        self.events.push_back(Event::Failed(peer, reason));
    }

    /// Frees a link, between passes.
    pub(super) fn remove_link(&mut self, peer: Peer) {
        if self.links.find(peer).is_some() {
            self.fail(peer, error!(Cancelled, "{peer} has ended on another transport"));
            self.lose_focus();
            self.to_flush.retain(|&listed| listed != peer);
            self.links.remove(peer);
        }
    }

    /// A read has failed, so all that the peer sent has been read.
    #[cold]
    pub(super) fn lose(&mut self, peer: Peer, cause: io::Error) {
        let link = &mut self.links[peer];
        let cause = explain(&link.fault.take().unwrap_or(cause));
        let reason = match link.is_leaving {
            true => error!(PeerClosed, "{peer} has hung up, as this context is closing"),
            false => error!(PeerDied, "{peer} has died, or the network to it has failed: {cause}"),
        };
        self.fail(peer, reason);
    }

    #[cold]
    pub(super) fn hear_farewell(&mut self, peer: Peer) {
        self.links[peer].socket().inspect(|socket| socket.reset_on_drop());
        self.fail(peer, error!(PeerClosed, "{peer} has closed its context"));
    }

    /// Looks at each link that was written to, until the peer has acknowledged everything.
    pub(super) fn keep_vigils(&mut self) {
        for peer in self.links.select(|link| link.vigil.is_some()) {
            let link = &mut self.links[peer];
            let (Stage::Open(socket), Some(vigil)) = (&link.stage, &mut link.vigil) else { continue };
            if socket.is_settled() {
                link.vigil = None;
            } else if vigil.is_over(Instant::now(), Reading::of(socket.as_fd().as_raw_fd()), self.silence.0) {
                socket.reset_on_drop();
                self.block(peer, Some(io::Error::from_raw_os_error(libc::ETIMEDOUT)));
            } else {
                self.poller.wake_within(self.silence.tick());
            }
        }
    }

    /// Says farewell to each peer. Returns one that does not yet have it, or what came before.
    pub(super) fn take_leave(&mut self) -> Option<Peer> {
        self.closing = true;
        self.say_farewells();
        let is_owed = |link: &Link| {
            !link.outflow.is_empty() || link.socket().is_some_and(|socket| !socket.is_settled())
        };
        self.links.first(is_owed).inspect(|_| self.poller.wake_within(LINGER))
    }

    fn say_farewells(&mut self) {
        for peer in self.links.select(|link| link.socket().is_some() && !link.is_leaving) {
            self.flush(peer, 0);
            let link = &mut self.links[peer];
            if link.outflow.is_empty() {
                link.outflow.pack_frame(FAREWELL, &[], &mut self.pool);
                link.is_leaving = true;
                self.flush(peer, 0);
            }
        }
    }

    /// Closes every socket. A peer that there is no room to say farewell to takes it for a death.
    pub(super) fn hang_up(&mut self) {
        self.say_farewells();
        self.door.shut();
        let reason = error!(Cancelled, "the context is closed");
        for peer in self.links.select(|_| true) {
            self.fail(peer, reason.clone());
        }
        self.events.clear();
    }
}
