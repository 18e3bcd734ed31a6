//! When to read one link directly.
//!
//! epoll adds to each message's latency twice: the receiver asks it first, and the sender's kernel has to tell it.
//! So a link that has had all the recent traffic leaves the poller and is read in every pass. The poller is then
//! asked about the others by the clock.

use std::time::{Duration, Instant};

use corewire_btl::{Error, Peer};

use super::Tcp;
use crate::poller::{Interest, Token};

/// So many reads in a row from one link put it in focus. Going in and out costs two system calls.
const STREAK: u32 = 16;
/// The longest that another link, or a caller, waits for its turn meanwhile.
const GLANCE: Duration = Duration::from_micros(50);
/// After so many such waits with nothing from it, the link is no longer in focus.
const PATIENCE: u32 = 32;

#[derive(Debug, Default)]
pub struct Focus {
    /// The link that is out of the poller, and when to ask that next.
    held: Option<(Peer, Instant)>,
    /// Who was read from last, and how often in a row.
    streak: Option<(Peer, u32)>,
    idle_looks: u32,
}

impl Tcp {
    /// The link in focus, if there is one, and whether this pass should ask the poller.
    #[inline]
    pub(super) fn plan_pass(&mut self) -> (Option<Peer>, bool) {
        let Some((peer, next_look)) = &mut self.focus.held else { return (None, true) };
        let now = Instant::now();
        if now < *next_look {
            return (Some(*peer), false);
        }
        *next_look = now + GLANCE;
        self.focus.idle_looks += 1;
        if self.focus.idle_looks > PATIENCE {
            self.lose_focus();
        }
        (self.focus.held.map(|(peer, _)| peer), true)
    }

    #[inline]
    pub(super) fn note_read(&mut self, peer: Peer) {
        self.focus.idle_looks = 0;
        match &mut self.focus.streak {
            Some((last, count)) if *last == peer && *count < STREAK => *count += 1,
            Some((last, _)) if *last == peer => {
                if self.focus.held.is_none() {
                    self.take_focus(peer);
                }
            }
            _ => {
                self.lose_focus();
                self.focus.streak = Some((peer, 1));
            }
        }
    }

    #[cold]
    fn take_focus(&mut self, peer: Peer) {
        let link = &self.links[peer];
        // Only the poller can tell when a blocked link takes bytes again.
        if let Some(socket) = link.socket().filter(|_| !link.is_blocked) {
            self.poller.remove(socket);
            self.focus.held = Some((peer, Instant::now() + GLANCE));
        }
    }

    /// Gives the link in focus, if there is one, back to the poller.
    pub(super) fn lose_focus(&mut self) {
        self.focus.streak = None;
        if let Some((peer, _)) = self.focus.held.take()
            && let Some(socket) = self.links[peer].socket()
            && let Err(cause) = self.poller.add(socket, Token::Link(peer), Interest::Read)
        {
            self.fail(peer, Error::system(format_args!("watch the connection to {peer}"), cause));
        }
    }
}
