//! The copies that an endpoint holds of injected messages whose receiver has no room for them.
//!
//! To answer `FI_EAGAIN` stops a sender that outruns its receiver. But an MPI retries in a loop, so if the receiver is
//! itself waiting for a later message, both would wait for ever. So the bound rises each time that it has stopped the
//! sender for long, and the waits grow with it.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

const STEP: usize = 1 << 20;
/// How long the sender is stopped, for each step of the bound and one more.
const PATIENCE: Duration = Duration::from_millis(1);
/// What a held message takes beside its bytes.
const OVERHEAD: usize = 512;

#[derive(Default)]
pub struct Holding {
    held: Cell<usize>,
    bound: Cell<usize>,
    /// The first refusal since a message last moved.
    stopped_since: Cell<Option<Instant>>,
}

impl Holding {
    pub fn is_empty(&self) -> bool {
        self.held.get() == 0
    }

    /// Whether it holds so little that a message which no credit would let go need not wait.
    pub fn is_light(&self) -> bool {
        self.held.get() < STEP
    }

    /// Whether the endpoint may hold `len` bytes more. If so, it must [add](Self::add) them.
    pub fn admits(&self, len: usize, now: Instant) -> bool {
        let bound = self.bound.get();
        if self.held.get() + OVERHEAD + len <= bound {
            return true;
        }
        let since = self.stopped_since.get().unwrap_or(now);
        let is_stuck = now - since >= PATIENCE * (1 + bound / STEP) as u32;
        self.stopped_since.set((!is_stuck).then_some(since));
        if is_stuck {
            self.bound.set(STEP + 2 * bound);
        }
        is_stuck
    }

    pub fn add(&self, len: usize) {
        self.held.update(|held| held + OVERHEAD + len);
    }

    pub fn remove(&self, len: usize) {
        self.held.update(|held| held - OVERHEAD - len);
        self.note_progress();
        if self.is_empty() {
            self.bound.set(0);
        }
    }

    /// The receiver has made room.
    pub fn note_progress(&self) {
        self.stopped_since.set(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_rises_only_while_nothing_moves_and_falls_when_nothing_is_held() {
        let (holding, start) = (Holding::default(), Instant::now());
        let admits = |len, patiences: u32| holding.admits(len, start + PATIENCE * patiences);
        assert!(!admits(8, 0));
        holding.note_progress();
        assert_eq!([admits(8, 1), admits(8, 2)], [false, true]);
        holding.add(8);
        assert_eq!(
            [admits(8, 2), admits(STEP, 2), admits(STEP, 3), admits(STEP, 4)],
            [true, false, false, true]
        );
        holding.remove(8);
        assert!(!admits(8, 4));
    }
}
