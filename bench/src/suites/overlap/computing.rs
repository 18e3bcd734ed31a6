//! Work that makes no call, and a way to end it from outside the library.

use std::{
    hint::black_box,
    sync::atomic::{
        AtomicU8,
        Ordering::{Acquire, Relaxed, Release},
    },
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    mapping::{self, Atomics},
    pair::Pair,
    slices,
};

/// A rank that computes until its cue makes one call after this long. So with no helper the figures are poor,
/// but the suite ends.
const LONGEST_ABSENCE: Duration = Duration::from_millis(50);
/// The steps between two looks for a cue: well under a microsecond.
const STEPS_IN_LOOK: u64 = 100;

/// Makes `steps` multiplications, each of which needs the one before.
#[inline(never)]
pub fn compute(steps: u64) {
    black_box((0..steps).fold(black_box(1u64), |value, _| (value ^ value >> 31).wrapping_mul(0x9e37_79b9)));
}

/// How many steps take a nanosecond.
pub fn step_rate() -> f64 {
    const STEPS: u64 = 1 << 18;
    STEPS as f64 / slices::median((0..15).map(|_| time_steps(STEPS)).collect())
}

/// The nanoseconds that so many `steps` take.
pub fn time_steps(steps: u64) -> f64 {
    let start = Instant::now();
    compute(steps);
    start.elapsed().as_nanos() as f64
}

/// The nanoseconds that `work` takes.
pub fn time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_nanos() as f64)
}

struct Cue(AtomicU8);

// SAFETY: see its field.
unsafe impl Atomics for Cue {}

/// A flag for each rank of a pair, which the other raises. A cue is taken before the next is given.
#[derive(Clone, Copy)]
pub struct Cues(&'static [Cue]);

impl Cues {
    /// For two ranks that have yet to be forked.
    pub fn new() -> Result<Self> {
        mapping::anonymous(2).map(Self)
    }

    pub fn give(self, pair: &Pair<'_>) {
        self.0[usize::from(pair.leads)].0.store(1, Release);
    }

    /// Makes progress until the cue comes.
    pub fn poll(self, pair: &Pair<'_>) -> Result<()> {
        pair.context.poll_until(|| self.take(pair))
    }

    /// Computes until the cue comes.
    pub fn compute(self, pair: &Pair<'_>) -> Result<()> {
        let mut left = Instant::now();
        while !self.take(pair) {
            compute(STEPS_IN_LOOK);
            if left.elapsed() > LONGEST_ABSENCE {
                pair.context.progress()?;
                left = Instant::now();
            }
        }
        Ok(())
    }

    fn take(self, pair: &Pair<'_>) -> bool {
        let Cue(flag) = &self.0[usize::from(!pair.leads)];
        flag.load(Relaxed) != 0 && flag.swap(0, Acquire) != 0
    }
}
