//! How a connection ends: by a close frame, a reset or silence, or with this context.
//!
//! Closing a socket that still receives resets it, and loses what the peer has yet to acknowledge. So a context sends
//! its close frames while it lingers, and closes a socket only once the peer's kernel has acknowledged that too.

use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd},
    time::{Duration, Instant},
};

use corewire_btl::{Error, Event, Outgoing, Peer, error};
use corewire_wire::{Control, TcpInfo};

use super::Tcp;
use crate::{connection::Connection, frame::CLOSE, keepalive::TICKS, socket::explain, writer::Writer};

/// How often a lingering context looks for an acknowledgement, since one raises no event.
const LINGER: Duration = Duration::from_millis(2);

impl Tcp {
    /// Ends a connection, for `reason` unless it is draining for another.
    #[cold]
    pub(super) fn fail(&mut self, peer: Peer, reason: Error) {
        if let Some(connection) = self.connections.get_mut(peer) {
            connection.life.drain(reason);
            self.finish(peer);
        }
    }

    /// Ends a connection that is draining, and lets go of all the memory that it was lent.
    #[cold]
    pub(super) fn finish(&mut self, peer: Peer) {
        let connection = &mut self.connections[peer];
        let Some(reason) = connection.life.finish() else { return };
        log::debug!("tcp: {reason}");
        (connection.connector, connection.socket, connection.watchdog) = (None, None, None);
        self.pool.extend(mem::replace(&mut connection.writer, Writer::new(0)).queue.clear());
        for token in mem::take(&mut connection.reader).abandon() {
            self.events.push(Event::Faulted(token, reason.clone()));
        }
        self.events.push(Event::Failed(peer, reason));
        self.cut_turn_short(peer);
    }

    /// Takes in that the socket has failed. What the peer has sent is still to be read, and only that tells a close
    /// from a death.
    #[cold]
    pub(super) fn drain(&mut self, peer: Peer, cause: &io::Error) {
        let connection = &mut self.connections[peer];
        connection.life.drain(match connection.life.has_sent(Control::Close) {
            true => error!(PeerClosed, "{peer} has hung up, as this context is closing"),
            false => error!(PeerDied, "{peer} has died, or the network to it has failed: {}", explain(cause)),
        });
        connection.is_blocked = true;
        connection.socket.iter().for_each(|socket| socket.shut());
    }

    #[cold]
    pub(super) fn receive_close(&mut self, peer: Peer) {
        let connection = &mut self.connections[peer];
        connection.socket.iter().for_each(|socket| socket.reset_on_drop());
        connection.life.receive(Control::Close);
        self.finish(peer);
    }

    /// Looks at each connection that was written to, until the peer has acknowledged everything.
    pub(super) fn run_watchdogs(&mut self) {
        for peer in self.connections.select(|connection| connection.watchdog.is_some()) {
            let connection = &mut self.connections[peer];
            let (Some(socket), Some(watchdog)) = (&connection.socket, &mut connection.watchdog) else {
                continue;
            };
            let info = TcpInfo::of(socket.as_fd().as_raw_fd());
            if socket.unacknowledged() == 0 {
                connection.watchdog = None;
            } else if watchdog.has_expired(Instant::now(), info, self.silence) {
                socket.reset_on_drop();
                self.drain(peer, &io::Error::from_raw_os_error(libc::ETIMEDOUT));
            } else {
                self.poller.wake_within(self.silence / TICKS);
            }
        }
    }

    /// Sends each peer a close frame. Returns one that does not yet have it, or what came before.
    pub(super) fn close_connections(&mut self) -> Option<Peer> {
        self.closing = true;
        for peer in self.connections.select(|connection| connection.socket.is_some()) {
            self.flush(peer, 0);
            let Connection { life, writer, .. } = &mut self.connections[peer];
            if life.is_open() && writer.is_empty() {
                life.close();
                writer.pack(CLOSE, &Outgoing::new(0, &[], &[]), &mut self.pool);
                life.mark_sent(Control::Close);
                self.flush(peer, 0);
            }
        }
        let is_owed = |Connection { writer, socket, .. }: &Connection| {
            !writer.is_empty() || socket.as_ref().is_some_and(|socket| socket.unacknowledged() > 0)
        };
        self.connections.select(is_owed).first().copied().inspect(|_| self.poller.wake_within(LINGER))
    }
}
