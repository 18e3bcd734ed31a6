//! Work that goes by the clock. While there is any, a pass is due whenever the networks are, so it needs no clock of its own.

use std::time::Instant;

use corewire_btl::{Peer, Sleep};

use super::Endpoints;

impl Endpoints {
    /// Has `peer` [activated](Self::activate) at about this time, even if the context sleeps.
    pub fn remind(&mut self, peer: Peer, time: Instant) {
        self.reminders.insert((peer, time));
        self.wake_network();
    }

    /// Whether there are reminders, disconnects under way or a connection manager.
    #[inline(always)]
    pub fn has_chores(&self) -> bool {
        self.has_manager || !self.reminders.is_empty() || !self.leavers.is_empty()
    }

    pub fn run_reminders(&mut self, now: Instant) {
        let due = Vec::from_iter(self.reminders.extract_if(.., |&(_, time)| time <= now));
        due.into_iter().for_each(|(peer, _)| self.activate(peer));
    }

    pub(super) fn drop_reminders(&mut self, peer: Peer) {
        self.reminders.retain(|&(other, _)| other != peer);
    }

    pub fn arm_reminders(&self, sleep: &mut Sleep) {
        let next = self.reminders.iter().map(|&(_, time)| time).min();
        next.inspect(|&time| sleep.wake_after(time - Instant::now()));
    }
}
