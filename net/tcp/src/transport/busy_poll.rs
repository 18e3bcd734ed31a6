//! Busy polling: when to read one connection directly.
//!
//! epoll adds to each message's latency twice: the receiver asks it first, and the sender's kernel has to tell it.
//! So a connection that has had all the recent traffic leaves the poller and is read in every pass. The poller is then
//! asked about the others by the clock.

use std::time::{Duration, Instant};

use corewire_btl::{Error, Peer};

use super::Tcp;
use crate::poller::{READ, Token};

/// So many reads in a row from one connection start its busy polling. Going in and out costs two system calls.
const STREAK: u32 = 16;
/// The longest that another connection, or a caller, waits for its turn meanwhile.
const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// After so many such waits with nothing from it, the connection goes back to the poller.
const IDLE_LIMIT: u32 = 32;

#[derive(Debug, Default)]
pub struct BusyPoll {
    /// The connection that is out of the poller, and when to ask that next.
    held: Option<(Peer, Instant)>,
    /// Who was read from last, and how often in a row.
    streak: Option<(Peer, u32)>,
    idle_polls: u32,
}

impl Tcp {
    /// The connection that is busy-polled, if there is one, and whether this pass should ask the poller.
    #[inline]
    pub(super) fn plan_pass(&mut self) -> (Option<Peer>, bool) {
        let Some((peer, next_poll)) = &mut self.busy_poll.held else { return (None, true) };
        let now = Instant::now();
        if now < *next_poll {
            return (Some(*peer), false);
        }
        *next_poll = now + POLL_INTERVAL;
        self.busy_poll.idle_polls += 1;
        if self.busy_poll.idle_polls > IDLE_LIMIT {
            self.stop_busy_polling();
        }
        (self.busy_poll.held.map(|(peer, _)| peer), true)
    }

    #[inline]
    pub(super) fn note_read(&mut self, peer: Peer) {
        self.busy_poll.idle_polls = 0;
        match &mut self.busy_poll.streak {
            Some((last, count)) if *last == peer && *count < STREAK => *count += 1,
            Some((last, _)) if *last == peer => {
                if self.busy_poll.held.is_none() {
                    self.start_busy_polling(peer);
                }
            }
            _ => {
                self.stop_busy_polling();
                self.busy_poll.streak = Some((peer, 1));
            }
        }
    }

    #[cold]
    fn start_busy_polling(&mut self, peer: Peer) {
        let connection = &self.connections[peer];
        // Only the poller can tell when a blocked connection takes bytes again.
        if let Some(socket) = connection.socket.as_ref().filter(|_| !connection.is_blocked) {
            self.poller.remove(socket);
            self.busy_poll.held = Some((peer, Instant::now() + POLL_INTERVAL));
        }
    }

    /// Gives the connection that is busy-polled, if there is one, back to the poller.
    pub(super) fn stop_busy_polling(&mut self) {
        self.busy_poll.streak = None;
        if let Some((peer, _)) = self.busy_poll.held.take()
            && let Some(socket) = &self.connections[peer].socket
            && let Err(cause) = self.poller.add(socket, Token::Connection(peer), READ)
        {
            self.fail(peer, Error::system(format_args!("watch the connection to {peer}"), cause));
        }
    }
}
