//! Decides when the network is polled. That takes system calls, each of which costs more than a message in
//! shared memory, so a network that has gone quiet is left alone while shm is busy.
//!
//! A rest ends by shm's own clock, so it adds nothing to shm's fast path.

use std::time::{Duration, Instant};

use corewire_btl::Sleep;

use super::{Engine, transports::Route};

/// The network is polled in every pass until it has been quiet for this long.
const QUIET: Duration = Duration::from_micros(200);
/// A rest, or a sleep, lasts at most this part of the time for which the network has been quiet.
const PART: u32 = 8;
const LONGEST_REST: Duration = Duration::from_micros(200);
/// The rest of a network that has no peer, and can only gain one.
const EMPTY_REST: Duration = Duration::from_millis(1);
/// The limits on a sleep during which a NIC may write to a region, which wakes nobody.
const BLIND_SLEEP: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(10));

#[derive(Debug)]
pub struct Vigil {
    /// The network has been given work since it was last polled.
    pub stirred: bool,
    /// It has had an event in this pass.
    pub used: bool,
    /// It has had a peer.
    pub peopled: bool,
    /// `None` until a poll finds it quiet, which keeps the clock off the path from a message to its reply.
    quiet_since: Option<Instant>,
    /// How much shm had carried when the network was last polled.
    local_traffic: u64,
}

impl Vigil {
    pub fn new() -> Self {
        Self { stirred: false, used: false, peopled: false, quiet_since: None, local_traffic: 0 }
    }

    /// Notes that the transport on `route` has a connection.
    pub fn note_peer(&mut self, route: Route) {
        if route >= Route::FIRST_ADDED {
            (self.peopled, self.stirred) = (true, true);
        }
    }

    /// Limits a sleep that no event may end.
    pub fn limit_blind(&self, sleep: &mut Sleep) {
        let quiet = self.quiet_since.map_or(Duration::ZERO, |since| since.elapsed());
        sleep.wake_after((quiet / PART).clamp(BLIND_SLEEP.0, BLIND_SLEEP.1));
    }
}

impl Engine {
    /// Whether a pass may leave out the transports beyond `shm` and `self`.
    #[inline(always)]
    pub(super) fn is_network_resting(&self) -> bool {
        self.transports.added.is_empty()
            || (!self.vigil.stirred && self.transports.shm.as_ref().is_some_and(|shm| shm.has_reminder()))
    }

    /// Has the next pass poll the network.
    pub(super) fn end_network_rest(&mut self) {
        if let Some(shm) = &mut self.transports.shm {
            shm.set_reminder(None);
        }
    }

    /// Follows each poll of the network.
    pub(super) fn review_network(&mut self) {
        let (vigil, traffic) = (&mut self.vigil, self.transports.shm_traffic);
        let local_traffic = traffic.sent + traffic.received + traffic.accessed;
        let shm_is_busy = std::mem::replace(&mut vigil.local_traffic, local_traffic) != local_traffic;
        let rest_ends = if std::mem::take(&mut vigil.stirred) | std::mem::take(&mut vigil.used) {
            vigil.quiet_since = None;
            None
        } else if !vigil.peopled {
            Some(Instant::now() + EMPTY_REST)
        } else {
            let since = *vigil.quiet_since.get_or_insert_with(Instant::now);
            let quiet = shm_is_busy.then(|| since.elapsed()).filter(|&quiet| quiet >= QUIET);
            quiet.map(|quiet| since + quiet + (quiet / PART).min(LONGEST_REST))
        };
        if let Some(shm) = &mut self.transports.shm {
            shm.set_reminder(rest_ends);
        }
    }
}
