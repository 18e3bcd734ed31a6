//! How long to sleep when nothing would end the sleep: a provider has no descriptor, or gives no sign of room.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_micros(32);
/// The longest while work is under way, since only polls may move it.
const BUSY: Duration = Duration::from_millis(1);
/// The longest with none. Each wake of the helper thread takes time from a rank that computes.
const IDLE: Duration = Duration::from_millis(8);
/// Beyond [`BUSY`] it grows by this part of itself, so an event is late by about that part of the wait for it.
const PART: u32 = 64;

/// The limit on such a sleep, which grows while nothing happens.
#[derive(Debug)]
pub struct PollInterval(Duration);

impl Default for PollInterval {
    fn default() -> Self {
        Self(SHORTEST)
    }
}

impl PollInterval {
    /// Notes that something has happened.
    #[inline]
    pub fn reset(&mut self) {
        self.0 = SHORTEST;
    }

    /// The limit on the next sleep. `is_busy` says whether work is under way.
    pub fn next(&mut self, is_busy: bool) -> Duration {
        let limit = self.0.min(if is_busy { BUSY } else { IDLE });
        self.0 = if limit < BUSY { BUSY.min(2 * limit) } else { limit + limit / PART };
        limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_long_only_when_idle_and_stays_a_small_part_of_the_wait() {
        let (mut interval, mut waited) = (PollInterval::default(), Duration::ZERO);
        while waited < Duration::from_secs(1) {
            let limit = interval.next(false);
            assert!(limit <= BUSY + waited / PART);
            waited += limit;
        }
        assert_eq!([false, true, true].map(|is_busy| interval.next(is_busy)), [IDLE, BUSY, BUSY]);
        interval.reset();
        assert_eq!(interval.next(false), SHORTEST);
    }
}
