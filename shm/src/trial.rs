//! A choice between two ways of doing some work, where the faster depends on which two cores do it.
//!
//! The way in use has most periods. Now and then the other has one, and stays if more gets done in it.

use std::{
    mem,
    time::{Duration, Instant},
};

/// The other way is tried once in so many periods.
const PERIODS: u32 = 32;
/// Less work than this in a period says nothing.
const LEAST_WORK: u64 = 32;

#[derive(Debug, Default)]
pub struct Trial {
    /// How much work had been done when this period began.
    work: u64,
    /// How many periods the way in use has had.
    periods: u32,
    /// The rate in the period before, if this one is the other way's.
    rate_to_beat: Option<u64>,
}

impl Trial {
    /// Ends a period, by which so much `work` has been done in all. Returns whether to change the way, unless the period
    /// says nothing.
    pub fn judge(&mut self, work: u64, length: Duration) -> Option<bool> {
        let done = work - mem::replace(&mut self.work, work);
        let rate = (done >= LEAST_WORK).then(|| (done << 32) / (length.as_nanos() as u64).max(1));
        if let Some(to_beat) = self.rate_to_beat.take() {
            let has_lost = rate.is_none_or(|rate| rate < to_beat);
            // A win may have been noise, so the loser soon gets another period.
            self.periods = if has_lost { 0 } else { PERIODS - PERIODS / 8 };
            return Some(has_lost);
        }
        self.periods += rate.and(Some(1))?;
        self.rate_to_beat = rate.filter(|_| self.periods >= PERIODS);
        Some(self.rate_to_beat.is_some())
    }
}

/// Chooses how to fill the fragments of a one-way flow.
#[derive(Debug, Default)]
pub struct Flow {
    trial: Trial,
    is_streaming: bool,
    bytes: u64,
    /// When this period began, and at how many bytes it ends.
    period: (Option<Instant>, u64),
}

impl Flow {
    /// Long enough that what is sent in a period is not only what the reader has yet to read.
    const PERIOD: u64 = 4 << 20;

    /// Counts a message of `len` bytes. Returns whether it should go past the caches.
    pub fn streams(&mut self, len: usize) -> bool {
        self.bytes += len as u64;
        if self.bytes >= self.period.1 {
            let now = Instant::now();
            // Streaming costs the sender more, so it has to win clearly.
            let length = (now - self.period.0.unwrap_or(now)) * if self.is_streaming { 9 } else { 8 };
            self.is_streaming ^= self.trial.judge(self.bytes, length) == Some(true);
            self.period = (Some(now), self.bytes + Self::PERIOD);
        }
        self.is_streaming
    }
}

#[cfg(all(test, not(loom)))]
#[test]
fn the_faster_way_has_nearly_every_period_also_when_that_changes() {
    let (mut trial, mut work, mut way) = (Trial::default(), 0, 0);
    for (rates, faster) in [([100, 120], 1), ([300, 120], 0), ([100, 0], 0)] {
        let mut periods = [0; 2];
        for _ in 0..1000 {
            (work, periods[way]) = (work + rates[way], periods[way] + 1);
            way ^= usize::from(trial.judge(work, Duration::from_micros(100)) == Some(true));
        }
        assert!(periods[faster] > 920, "{periods:?} at {rates:?}");
    }
}
