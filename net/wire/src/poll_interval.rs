//! How long to sleep when nothing would end the sleep: a provider has no descriptor, or gives no sign of room.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_micros(32);
const LONGEST: Duration = Duration::from_millis(1);

/// The limit on such a sleep, which doubles while nothing happens.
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

    /// The limit on the next sleep.
    pub fn back_off(&mut self) -> Duration {
        let limit = self.0;
        self.0 = LONGEST.min(2 * limit);
        limit
    }
}
