//! How links end: by a goodbye, a failure that the provider reports, a silence, or the kernel's word.

use std::{fmt::Display, time::Duration};

use corewire_btl::{Error, Peer, error};

use super::Open;
use crate::{
    link::{Signals, State},
    window::Outflow,
};

/// How often the links are looked over.
pub const TICK: Duration = Duration::from_millis(100);
/// How long a doomed link must be quiet before all that its peer sent is taken to have arrived.
const DRAIN: Duration = TICK.saturating_mul(2);
/// How long the last packets of an ended link are tried. Its peer may have left without them.
pub const PARTING: Duration = Duration::from_secs(1);

impl Open {
    /// Looks over the links, `elapsed` after the last time.
    #[cold]
    pub(super) fn tick(&mut self, elapsed: Duration) {
        let silence = self.silence;
        for peer in self.sockets.as_mut().map(|sockets| sockets.tick(silence)).unwrap_or_default() {
            if self.links[peer].pulse.is_none() {
                let reason =
                    error!(PeerDied, "the host of {peer} has been silent for {silence:?} (COREWIRE_SILENCE)");
                self.doom(peer, reason);
            }
        }
        for peer in self.links.peers() {
            let Some(link) = self.links.get(peer) else { continue };
            let was_quiet = !link.quiet.is_zero();
            // While this side did not poll, the provider may have been unable to ask, or to hear the answer.
            link.quiet += if link.is_open() { elapsed.min(self.silence / 4) } else { TICK };
            match &link.state {
                State::Open if was_quiet => {
                    self.repeat_hello(peer);
                    self.check_life(peer);
                }
                State::Doomed(reason) if link.quiet >= DRAIN => {
                    let reason = reason.clone();
                    self.end(peer, reason);
                    self.links[peer].was_gone = self.has_gone(peer);
                }
                State::Ended(_) => {
                    self.reclaim(peer);
                    self.wind_up(peer);
                }
                // With nothing pending, no packet of the peer's is still to be read.
                State::Forgotten(_) if self.pending.is_empty() && self.directory.identity(peer).is_none() => {
                    self.links.remove(peer)
                }
                _ => {}
            }
        }
    }

    fn check_life(&mut self, peer: Peer) {
        let (link, silence) = (&self.links[peer], self.silence);
        if link.pulse.is_some() {
            if self.has_gone(peer) {
                self.doom_the_gone(peer);
            }
        } else if link.quiet >= silence {
            let reason = match link.route {
                Some(_) => error!(PeerDied, "{peer} has been silent for {silence:?} (COREWIRE_SILENCE)"),
                None => error!(Unreachable, "{peer} has not answered within {silence:?} (COREWIRE_SILENCE)"),
            };
            self.doom(peer, reason);
        } else if link.quiet >= silence / 4 && link.route.is_some() && link.packets == 0 {
            self.signal(peer, Signals::CREDIT);
        }
    }

    /// Whether the kernel says that the peer's endpoint is no more.
    pub(super) fn has_gone(&self, peer: Peer) -> bool {
        self.links[peer].pulse.is_some_and(|name| !self.pulse.finds(&name))
    }

    /// Dooms a link on which the provider has failed. Packets may be lost, even if it could connect again.
    #[cold]
    pub(super) fn lose(&mut self, peer: Peer, cause: &dyn Display) -> Error {
        let reason = match self.links[peer].route {
            Some(_) => error!(PeerDied, "libfabric has lost {peer}: {cause}"),
            None => error!(Unreachable, "libfabric cannot reach {peer}: {cause}"),
        };
        self.links[peer].owed = Signals::empty();
        self.doom(peer, reason.clone());
        reason
    }

    fn doom_the_gone(&mut self, peer: Peer) {
        self.doom(peer, error!(PeerDied, "{peer} has ended without closing its context"));
    }

    pub(super) fn doom(&mut self, peer: Peer, reason: Error) {
        let link = &mut self.links[peer];
        if link.is_open() {
            (link.state, link.quiet, link.owed) = (State::Doomed(reason), Duration::ZERO, Signals::empty());
        }
    }

    /// Ends the link of a peer that broke the protocol.
    #[cold]
    pub(super) fn expel(&mut self, peer: Peer, reason: Error) {
        if let Some(link) = self.links.get(peer) {
            link.is_muted = true;
            self.end(peer, reason);
        }
    }

    /// Ends a link, reports it after what has arrived, and tells the peer.
    #[cold]
    pub(super) fn end(&mut self, peer: Peer, reason: Error) {
        if self.links[peer].ending().is_some() {
            return;
        }
        self.stop(peer, reason.clone());
        self.sever(peer, reason);
        // A goodbye of ours ends the peer's side as well.
        let link = &self.links[peer];
        if link.route.is_some() && !link.sent.contains(Signals::GOODBYE) && !self.has_gone(peer) {
            self.signal(peer, Signals::FAREWELL);
        }
    }

    fn stop(&mut self, peer: Peer, reason: Error) {
        self.report_departures(peer);
        let link = &mut self.links[peer];
        (link.state, link.quiet, link.owed) =
            (State::Ended(reason), Duration::ZERO, link.owed & Signals::WELCOME);
        self.in_flight -= (link.packets + link.requests) as usize;
        if let Some(held) = link.held.take() {
            self.port.give(held.buffer);
        }
        self.abandon_requests(peer, false);
    }

    pub(super) fn take_farewell(&mut self, peer: Peer) {
        self.links[peer].has_parted = true;
        if self.links[peer].sent.contains(Signals::GOODBYE) {
            self.stop(peer, error!(Cancelled, "this context has closed"));
        } else {
            self.doom(peer, error!(PeerDied, "{peer} has given up on this context"));
        }
    }

    /// Frees what an ended link still has, as that becomes safe.
    fn wind_up(&mut self, peer: Peer) {
        let has_gone = self.has_gone(peer);
        let link = &mut self.links[peer];
        if has_gone || link.quiet >= PARTING {
            link.owed = Signals::empty();
        } else if !link.owed.is_empty() {
            self.links.list(peer);
        }
        let link = &mut self.links[peer];
        // What a peer did before it went has had a tick to show.
        if std::mem::replace(&mut link.was_gone, has_gone) {
            self.abandon_requests(peer, true);
        }
        let link = &mut self.links[peer];
        if let State::Ended(reason) = &link.state
            && link.quiet >= PARTING
            && link.packets == 0
            && !link.has_requests()
        {
            // SAFETY: nothing is under way, and nothing is sent on a forgotten link.
            if let Err(code) = unsafe { self.port.endpoint.remove(link.destination) } {
                log::debug!("libfabric cannot forget {peer}: {code}");
            }
            link.state = State::Forgotten(reason.clone());
            // The link stays for as long as the context remembers the peer, but its queues need not.
            (link.outflow, link.hello) = (Outflow::new(), Vec::new());
            self.sockets.iter_mut().for_each(|sockets| sockets.remove_peer(peer));
            self.counters.forgotten += 1;
        }
    }

    fn say_goodbye(&mut self, peer: Peer) {
        if self.has_gone(peer) {
            self.doom_the_gone(peer);
        } else {
            self.signal(peer, Signals::GOODBYE);
            self.serve(peer);
        }
    }

    /// Says goodbye on every link, and returns one that has yet to part.
    ///
    /// A goodbye is answered, because a provider may need this endpoint until the peer has read the last packet.
    pub(super) fn linger(&mut self) -> Option<Peer> {
        let own = self.directory.find(self.identity);
        let mut waiting = None;
        for peer in self.links.peers().filter(|&peer| Some(peer) != own) {
            let Some(link) = self.links.get(peer) else { continue };
            if link.is_open() && (link.owed - link.sent).contains(Signals::HELLO) && link.held.is_none() {
                // The peer knows nothing of this link, and has nothing to lose.
                self.stop(peer, error!(Cancelled, "this context has closed"));
            } else if link.is_open() && !(link.owed | link.sent).contains(Signals::GOODBYE) {
                self.say_goodbye(peer);
            }
            let link = &self.links[peer];
            let is_parting =
                (!link.owed.is_empty() || link.packets > 0) && link.quiet < PARTING && !link.was_gone;
            waiting = waiting.or((link.ending().is_none() || is_parting).then_some(peer));
        }
        waiting
    }

    /// A peer with which a put or get, of either side's, may be half done.
    pub(super) fn unsettled_peer(&mut self) -> Option<Peer> {
        let own = self.directory.find(self.identity);
        self.links.peers().find(|&peer| {
            self.links.get(peer).is_some_and(|link| {
                let may_be_putting = link.route.is_some() && !link.has_parted && Some(peer) != own;
                !link.was_gone && (may_be_putting || link.has_requests())
            })
        })
    }
}
