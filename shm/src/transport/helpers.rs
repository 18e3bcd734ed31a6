//! The transport's part in [waking helper threads](crate::helper): its own, and its peers'.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use corewire_btl::{Peer, Result};

use super::Shm;
use crate::{HelperSocket, HelperState};

impl Shm {
    /// The socket for this context's helper thread. It listens where the transport does by now.
    pub fn helper_socket(&self) -> Result<HelperSocket> {
        HelperSocket::bind(&self.socket, self.supplies.pool.clone())
    }

    /// Tells the peers that the owner has come back, before the helper has noticed.
    pub fn dismiss_helper(&self) {
        let state = self.front().helper();
        if state.load(Relaxed) == HelperState::Active as u64 {
            state.store(HelperState::Standby as u64, Relaxed);
        }
    }

    /// Wakes the helpers of the peers that are silent, among those that are `awaited` or have more to send. Returns when
    /// to call this again, if any is still waited for.
    pub fn wake_helpers(&mut self, awaited: impl Iterator<Item = Peer>) -> Option<Instant> {
        let (now, mut next) = (Instant::now(), None);
        let mut note = |due: Option<Instant>| next = next.into_iter().chain(due).min();
        awaited
            .for_each(|peer| note(self.links.get(peer).and_then(|link| link.wake_helper(now, &self.socket))));
        for &link in &self.polled {
            // SAFETY: a link is not removed while it is polled.
            let link = unsafe { self.links.follow(link) };
            if link.is_peer_backed_up() && link.stream.is_quiet() {
                note(link.wake_helper(now, &self.socket));
            }
        }
        next
    }

    /// Runs `work`, during which peers know that this side has not gone away.
    pub(super) fn while_engaged<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.set_engaged(true);
        let result = work(self);
        self.set_engaged(false);
        result
    }

    pub(super) fn set_engaged(&self, is_engaged: bool) {
        let word = self.front().is_engaged();
        // A store would take the line from the peers that read it.
        if word.load(Relaxed) != u64::from(is_engaged) {
            word.store(is_engaged.into(), Relaxed);
        }
    }
}
