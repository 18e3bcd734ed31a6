//! When to read one link directly. Asking epoll first adds a system call to each message's latency, so a link that
//! has had all the recent traffic is read without asking, and epoll is asked about the others by the clock.

use std::time::{Duration, Instant};

use corewire_btl::Peer;

/// So many reads in a row from one link put it in focus.
const STREAK: u32 = 8;
/// The longest that another link, or a caller, waits for its turn meanwhile.
const GLANCE: Duration = Duration::from_micros(20);
/// After so many such waits with nothing from it, the link is no longer in focus.
const PATIENCE: u32 = 64;

#[derive(Debug, Default)]
pub struct Focus {
    /// Who was read from last, and how often in a row.
    streak: Option<(Peer, u32)>,
    next_look: Option<Instant>,
    idle_looks: u32,
}

impl Focus {
    #[inline]
    pub fn note_read(&mut self, peer: Peer) {
        let before = self.streak.filter(|&(last, _)| last == peer).map_or(0, |(_, count)| count);
        (self.streak, self.idle_looks) = (Some((peer, before.saturating_add(1))), 0);
    }

    /// The link to read in this pass, unless it is time to ask epoll.
    #[inline]
    pub fn choose(&mut self) -> Option<Peer> {
        let (peer, _) = self.streak.filter(|&(_, count)| count >= STREAK && self.idle_looks < PATIENCE)?;
        let now = Instant::now();
        if self.next_look.is_some_and(|next| now < next) {
            return Some(peer);
        }
        (self.next_look, self.idle_looks) = (Some(now + GLANCE), self.idle_looks + 1);
        None
    }

    /// Has the next pass ask epoll.
    pub fn lose(&mut self) {
        self.next_look = None;
    }
}
