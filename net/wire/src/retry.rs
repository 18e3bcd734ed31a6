//! The timer of a connection that may lose packets: when to ask the peer again, and when to give it up.
//!
//! The time-out follows the round trip (RFC 6298), has a floor, and doubles while nothing is answered. Times count
//! from any fixed moment.

use std::time::Duration;

/// The time-out before any round trip is known.
const INITIAL: Duration = Duration::from_millis(4);
/// A quiet peer is probed after this fraction of the silence limit.
const QUIET: u32 = 8;
/// No peer is given up before it was asked about this often.
const CHANCES: u32 = 16;

/// The bounds on waiting.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The shortest time-out.
    pub floor: Duration,
    /// Backing off stops here, so that a peer is found again soon after an outage.
    pub ceiling: Duration,
    /// How long a peer may leave probes unanswered.
    pub silence: Duration,
}

/// The timer of one connection.
#[derive(Debug)]
pub struct RetryTimer {
    limits: Limits,
    /// The smoothed round trip, and its deviation.
    trip: Option<(Duration, Duration)>,
    /// The time-out before backing off.
    base: Duration,
    doublings: u32,
    started: Duration,
    heard: Duration,
    /// For how long probes have gone unanswered, if there has been one.
    unanswered: Option<Duration>,
}

impl RetryTimer {
    /// One that starts `now`.
    pub fn new(limits: Limits, now: Duration) -> Self {
        let base = INITIAL.max(limits.floor);
        Self { limits, trip: None, base, doublings: 0, started: now, heard: now, unanswered: None }
    }

    /// Takes in one round trip.
    pub fn measure(&mut self, trip: Duration) {
        // A peer that computed for a second says nothing about the network.
        let trip = trip.min(self.base * 2);
        let (mean, deviation) = self.trip.map_or((trip, trip / 2), |(mean, deviation)| {
            ((mean * 7 + trip) / 8, (deviation * 3 + mean.abs_diff(trip)) / 4)
        });
        self.trip = Some((mean, deviation));
        self.base = (mean + deviation * 4).min(self.limits.ceiling).max(self.limits.floor);
    }

    /// Notes a sign of life.
    #[inline]
    pub fn hear(&mut self, now: Duration) {
        (self.heard, self.unanswered) = (now, None);
    }

    /// When the last sign of life came.
    pub fn heard(&self) -> Duration {
        self.heard
    }

    /// Starts the time-out afresh, doubled so many times.
    #[inline]
    pub fn restart(&mut self, now: Duration, doublings: u32) {
        (self.started, self.doublings) = (now, doublings);
    }

    /// The present time-out.
    #[inline]
    pub fn timeout(&self) -> Duration {
        match self.doublings {
            0 => self.base,
            doublings => {
                let ceiling = self.limits.ceiling.min(self.limits.silence / CHANCES);
                (self.base * (1 << doublings.min(24))).min(ceiling).max(self.limits.floor)
            }
        }
    }

    /// When to probe. `expecting` says whether the peer owes an answer to something else.
    #[inline]
    pub fn deadline(&self, expecting: bool) -> Duration {
        match expecting || self.unanswered.is_some() {
            true => self.started + self.timeout(),
            false => self.heard + self.limits.silence / QUIET,
        }
    }

    /// Notes that the deadline has passed. Returns false if the peer has been silent for too long.
    pub fn expire(&mut self, now: Duration) -> bool {
        // Time in which this process did not run is not the peer's silence. And `now` is the start of the pass,
        // which may have restarted the time-out since.
        let waited = now.saturating_sub(self.started).min(self.limits.silence / CHANCES * 2);
        self.unanswered = Some(self.unanswered.map_or(Duration::ZERO, |earlier| earlier + waited));
        self.restart(now, self.doublings.saturating_add(1));
        self.unanswered < Some(self.limits.silence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timer() -> RetryTimer {
        let [floor, ceiling, silence] = [10, 500, 120_000].map(Duration::from_millis);
        RetryTimer::new(Limits { floor, ceiling, silence }, Duration::ZERO)
    }

    #[test]
    fn it_backs_off_to_its_ceiling() {
        let mut timer = timer();
        let deadlines =
            [(); 8].map(|()| Some(timer.deadline(true)).filter(|&now| timer.expire(now)).unwrap());
        assert_eq!(deadlines.map(|deadline| deadline.as_millis()), [10, 30, 70, 150, 310, 630, 1130, 1630]);
    }

    #[test]
    fn hours_without_a_poll_do_not_count_against_the_peer() {
        let mut timer = timer();
        assert!((1..5).all(|hour| timer.expire(Duration::from_secs(3600 * hour))));
    }
}
