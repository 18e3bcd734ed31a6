//! How connections end: by a close message, a failure that the provider reports, a silence, or the kernel's word.

use std::{fmt::Display, time::Duration};

use corewire_btl::{Error, Peer, error};
use corewire_wire::{Control, State};

use super::Open;
use crate::{connection::Connection, window::SendWindow};

/// How often the connections are looked over.
pub const TICK: Duration = Duration::from_millis(100);
/// How long a draining connection must be quiet before all that its peer sent is taken to have arrived.
const DRAIN: Duration = TICK.saturating_mul(2);
/// How long the last packets of a closed connection are tried. Its peer may have left without them.
pub const LINGER: Duration = Duration::from_secs(1);

impl Open {
    /// Looks over the connections, `elapsed` after the last time.
    #[cold]
    pub(super) fn tick(&mut self, elapsed: Duration) {
        let silence = self.silence;
        for peer in self.sockets.as_mut().map(|sockets| sockets.tick(silence)).unwrap_or_default() {
            if self.connections[peer].liveness.is_none() {
                let reason =
                    error!(PeerDied, "the host of {peer} has been silent for {silence:?} (COREWIRE_SILENCE)");
                self.drain(peer, reason);
            }
        }
        for peer in self.connections.select(|_| true) {
            let connection = &mut self.connections[peer];
            let was_quiet = !connection.quiet.is_zero();
            // While this side did not poll, the provider may have been unable to ask, or to hear the answer.
            connection.quiet += if connection.life.is_alive() { elapsed.min(self.silence / 4) } else { TICK };
            match connection.life.state() {
                _ if connection.life.is_alive() && was_quiet => {
                    self.repeat_request(peer);
                    self.check_life(peer);
                }
                State::Draining(_) if connection.quiet >= DRAIN => {
                    self.finish(peer);
                    self.connections[peer].was_gone = self.has_gone(peer);
                }
                State::Closed(_) if connection.destination.is_some() => {
                    self.reclaim(peer);
                    self.wind_up(peer);
                }
                // With no event waiting, no packet of the peer's is still to be read.
                State::Closed(_)
                    if self.events.is_empty() && self.handshaker.directory.identity(peer).is_none() =>
                {
                    self.connections.remove(peer);
                }
                _ => {}
            }
        }
    }

    fn check_life(&mut self, peer: Peer) {
        let (connection, silence) = (&self.connections[peer], self.silence);
        if connection.liveness.is_some() {
            self.drain_if_gone(peer);
        } else if connection.quiet >= silence {
            let reason = match connection.token {
                Some(_) => error!(PeerDied, "{peer} has been silent for {silence:?} (COREWIRE_SILENCE)"),
                None => error!(Unreachable, "{peer} has not answered within {silence:?} (COREWIRE_SILENCE)"),
            };
            self.drain(peer, reason);
        } else if connection.quiet >= silence / 4 && connection.token.is_some() && connection.packets == 0 {
            self.owe(peer, Control::Probe);
        }
    }

    /// Whether the kernel says that the peer's endpoint is no more.
    pub(super) fn has_gone(&self, peer: Peer) -> bool {
        self.connections[peer].liveness.is_some_and(|name| !self.liveness.finds(&name))
    }

    /// Drains a connection on which the provider has failed. Packets may be lost, even if it could connect again.
    #[cold]
    pub(super) fn lose(&mut self, peer: Peer, cause: &dyn Display) -> Error {
        let reason = match self.connections[peer].token {
            Some(_) => error!(PeerDied, "libfabric has lost {peer}: {cause}"),
            None => error!(Unreachable, "libfabric cannot reach {peer}: {cause}"),
        };
        self.drain(peer, reason.clone());
        reason
    }

    fn drain_if_gone(&mut self, peer: Peer) {
        if self.has_gone(peer) {
            self.drain(peer, error!(PeerDied, "{peer} has ended without closing its context"));
        }
    }

    /// Stops sending on a connection, and ends it once it has been quiet for long enough.
    pub(super) fn drain(&mut self, peer: Peer, reason: Error) {
        let connection = &mut self.connections[peer];
        connection.life.cancel_all();
        if connection.life.drain(reason) {
            connection.quiet = Duration::ZERO;
        }
    }

    /// Ends a connection at once, and delivers nothing more of it.
    #[cold]
    pub(super) fn abort(&mut self, peer: Peer, reason: Error) {
        if let Some(connection) = self.connections.get_mut(peer) {
            connection.life.abort(reason);
            self.events.discard(peer);
            self.finish(peer);
        }
    }

    /// Ends a connection that is draining, reports it after what has arrived, and tells the peer.
    #[cold]
    pub(super) fn finish(&mut self, peer: Peer) {
        let Some(reason) = self.stop(peer) else { return };
        self.revoke(peer, reason);
        let (has_gone, connection) = (self.has_gone(peer), &mut self.connections[peer]);
        // A close message of ours ends the peer's side as well.
        if connection.token.is_none() || connection.life.has_sent(Control::Close) || has_gone {
            connection.life.cancel_all();
        }
        self.connections.schedule(peer);
    }

    /// Ends a connection of a context that is closing, and tells nobody.
    pub(super) fn cancel(&mut self, peer: Peer) {
        self.connections[peer].life.drain(error!(Cancelled, "this context has closed"));
        self.stop(peer);
        self.connections[peer].life.cancel_all();
    }

    fn stop(&mut self, peer: Peer) -> Option<Error> {
        let connection = &mut self.connections[peer];
        let reason = connection.life.finish()?;
        connection.quiet = Duration::ZERO;
        connection.outgoing.queue.report(peer, false, &mut self.events);
        connection.outgoing.queue.clear().for_each(|buffer| self.port.give(buffer));
        self.in_flight -= (connection.packets + connection.requests) as usize;
        self.abandon_requests(peer, false);
        Some(reason)
    }

    /// Frees what a closed connection still has, as that becomes safe.
    fn wind_up(&mut self, peer: Peer) {
        let has_gone = self.has_gone(peer);
        let connection = &mut self.connections[peer];
        if has_gone || connection.quiet >= LINGER {
            connection.life.cancel_all();
        } else if connection.life.owes_any() {
            self.connections.schedule(peer);
        }
        let connection = &mut self.connections[peer];
        // What a peer did before it went has had a tick to show.
        if std::mem::replace(&mut connection.was_gone, has_gone) {
            self.abandon_requests(peer, true);
        }
        let connection = &mut self.connections[peer];
        if connection.quiet >= LINGER
            && connection.packets == 0
            && !connection.has_requests()
            && let Some(destination) = connection.destination.take()
        {
            // SAFETY: nothing is under way, and this is its last use.
            unsafe { self.port.endpoint.remove(destination) };
            // The connection stays for as long as the context remembers the peer, but its queues need not.
            connection.outgoing = SendWindow::new();
            self.sockets.iter_mut().for_each(|sockets| sockets.remove_peer(peer));
            self.counters.forgotten += 1;
        }
    }

    /// Closes every connection, and returns one that is not yet over.
    ///
    /// A close is acknowledged, because a provider may need this endpoint until the peer has read the last packet.
    pub(super) fn linger(&mut self) -> Option<Peer> {
        let own = self.handshaker.identity;
        let peers = self.connections.select(|connection| connection.life.identity != own);
        for &peer in &peers {
            let Connection { life, outgoing, .. } = &self.connections[peer];
            let is_unknown = life.owes(Control::Request) && !life.has_sent(Control::Request);
            if life.is_alive() && is_unknown && outgoing.queue.held() == 0 {
                // The peer knows nothing of this connection, and has nothing to lose.
                self.cancel(peer);
            } else if matches!(life.state(), State::Connecting | State::Open) {
                self.drain_if_gone(peer);
                self.connections[peer].life.close();
                self.serve(peer);
            }
        }
        peers.into_iter().find(|&peer| {
            let Connection { life, packets, quiet, was_gone, .. } = &self.connections[peer];
            !life.is_closed() || (life.owes_any() || *packets > 0) && *quiet < LINGER && !was_gone
        })
    }

    /// A peer with which a put or get, of either side's, may be half done.
    pub(super) fn unsettled_peer(&self) -> Option<Peer> {
        let is_unsettled = |connection: &Connection| {
            let is_other = connection.life.identity != self.handshaker.identity;
            let may_be_putting = connection.token.is_some() && !connection.has_left() && is_other;
            !connection.was_gone && (may_be_putting || connection.has_requests())
        };
        self.connections.select(is_unsettled).first().copied()
    }
}
