//! [`Dice`]: every choice in a run follows from its seed. Only the timing does not.

use std::time::Duration;

use crate::letters::scatter;

/// Where some path ends: shm's mailbox, rings and fragments, the networks' control buffers, packets and eager
/// limits, the longest small message, and the chunks of large ones.
const THRESHOLDS: [usize; 15] = [
    1,
    24,
    240,
    488,
    512,
    1 << 10,
    1448,
    4 << 10,
    8 << 10,
    16 << 10,
    32 << 10,
    33 << 10,
    36 << 10,
    64 << 10,
    256 << 10,
];
pub const LONGEST: usize = 3 << 20;

#[derive(Debug)]
pub struct Dice(u64);

impl Dice {
    /// Dice that fall the same way for whoever starts them from the same `seeds`.
    pub fn new(seeds: &[u64]) -> Self {
        Self(seeds.iter().fold(0, |state, seed| scatter(state ^ seed)))
    }

    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        scatter(self.0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.roll() % bound as u64) as usize
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A time of up to `longest`, where each of ten octaves is as likely as the next.
    pub fn time(&mut self, longest: Duration) -> Duration {
        longest.mul_f64((-(self.below(1000) as f64) / 100.0).exp2())
    }

    /// Mostly a threshold or its neighbour. Some fall short of one by about the length of a header.
    pub fn size(&mut self) -> usize {
        match self.below(200) {
            0 => (1 << 20) - 1 + self.below(3),
            1 => LONGEST - self.below(1 << 20),
            2..40 => self.below(64),
            40..80 => self.pick(&THRESHOLDS).saturating_sub(self.below(100)),
            _ => self.pick(&THRESHOLDS) - 1 + self.below(3),
        }
    }
}
