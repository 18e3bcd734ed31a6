//! Learns from the length of its yields whom a waiting thread shares its CPU with.
//!
//! A yield to others that wait returns in microseconds, and polling first only holds them up. A yield to a thread
//! that computes costs a whole time slice, on every wait, whereas a sleeper is let back in as soon as it is woken.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

/// A yield that takes so long went to others that wait. A shorter one found nobody.
const TO_WAITERS: Range<Duration> = Duration::from_micros(2)..Duration::from_micros(100);
/// A yield that takes less has not cost a time slice, and one that takes more was a stall of the whole machine.
const SLICE: (Duration, Duration) = (Duration::from_micros(500), Duration::from_millis(4));
/// Each lost slice is paid off over so many times its length, which bounds the share of time that is lost.
const TERM: u32 = 16;
/// The debt that is tolerated, so that a rare interruption changes nothing.
const TOLERANCE: Duration = Duration::from_millis(32);

#[derive(Debug)]
pub struct Oversubscription {
    spin: Duration,
    has_waiters: AtomicBool,
    epoch: Instant,
    /// The nanoseconds from the epoch until the lost slices are paid off.
    paid_off: AtomicU64,
}

impl Oversubscription {
    /// `spin` is how long the user would have a wait go on before it sleeps.
    pub fn new(spin: Duration) -> Self {
        Self { spin, has_waiters: false.into(), epoch: Instant::now(), paid_off: 0.into() }
    }

    /// Whether a wait should yield at once.
    pub fn has_waiters(&self) -> bool {
        self.has_waiters.load(Relaxed)
    }

    /// Whether a wait should sleep where it would have yielded.
    pub fn is_costly(&self, now: Instant) -> bool {
        self.debt(now) > TOLERANCE
    }

    /// Yields. The time is just after `since`.
    pub fn give_way(&self, since: Instant) {
        thread::yield_now();
        let now = Instant::now();
        self.note_yield(now, now - since);
    }

    fn note_yield(&self, now: Instant, took: Duration) {
        self.has_waiters.store(TO_WAITERS.contains(&took), Relaxed);
        // Whoever has asked for a longer spin would rather lose the slice than sleep.
        if took >= SLICE.0.max(self.spin) {
            let paid_off = now - self.epoch + self.debt(now) + took.min(SLICE.1) * TERM;
            self.paid_off.store(paid_off.as_nanos() as u64, Relaxed);
        }
    }

    fn debt(&self, now: Instant) -> Duration {
        Duration::from_nanos(self.paid_off.load(Relaxed)).saturating_sub(now - self.epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Waits every `gap` for a second, with yields that take `cost`. Returns the shares of waits that yielded,
    /// and of the time that went to yields.
    fn shares(gap: Duration, cost: Duration) -> (f64, f64) {
        let cpu = Oversubscription::new(Duration::from_micros(100));
        let (mut now, mut waits, mut yields) = (cpu.epoch, 0, 0);
        while now < cpu.epoch + Duration::from_secs(1) {
            (now, waits) = (now + gap, waits + 1);
            if !cpu.is_costly(now) {
                (now, yields) = (now + cost, yields + 1);
                cpu.note_yield(now, cost);
            }
        }
        (f64::from(yields) / f64::from(waits), (cost * yields).as_secs_f64())
    }

    #[test]
    fn a_thread_that_computes_takes_little_time_from_yields() {
        assert!(shares(Duration::from_micros(10), Duration::from_millis(3)).1 < 0.07);
    }

    #[test]
    fn brief_yields_and_rare_long_ones_go_on() {
        assert_eq!(shares(Duration::from_micros(10), Duration::from_micros(100)).0, 1.0);
        assert_eq!(shares(Duration::from_millis(20), Duration::from_millis(1)).0, 1.0);
    }
}
