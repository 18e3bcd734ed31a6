//! Waiting: spin, then yield, then sleep.
//!
//! A thread sleeps while it has the turn, so no other thread polls and undoes its arming. Other threads
//! that wait meanwhile follow it: they sleep until its nap ends.

use std::{
    mem,
    sync::{
        PoisonError,
        atomic::Ordering::{Acquire, Release},
    },
    thread,
    time::{Duration, Instant},
};

use corewire_btl::{Result, Sleep};

use crate::{cell::Core, progress::Turn};

/// How many idle passes go between two looks at the clock.
const STRIDE: u32 = 16;
/// After this long with nothing happening, the awaited peer may be waiting for this CPU.
const YIELD_AFTER: Duration = Duration::from_micros(2);
/// After this long, the log says what the context is waiting for.
pub const EXPLAIN_AFTER: Duration = Duration::from_secs(10);

/// Ends a nap, also when a callback panics.
struct Nap<'a>(&'a Core);

impl Drop for Nap<'_> {
    fn drop(&mut self) {
        let mut sleepers = self.0.lock();
        sleepers.waiter = false;
        self.0.nap.fetch_add(1, Release);
        if self.0.shared {
            self.0.alarm.rouse(&mem::take(&mut sleepers));
            self.0.nap_ended.notify_all();
        }
    }
}

impl Core {
    /// Makes progress until `done`. Returns false if `timeout` passes first.
    #[inline]
    pub fn wait_until(
        &self,
        timeout: Option<Duration>,
        done: &mut impl FnMut() -> Result<bool>,
    ) -> Result<bool> {
        self.check_not_in_callback()?;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let first_stride = || if self.crowding.has_waiters() { 1 } else { STRIDE };
        let (mut passes, mut stride, mut idle_since) = (0, first_stride(), None);
        let mut explained = false;
        loop {
            let nap = self.nap.load(Acquire);
            if done()? {
                return Ok(true);
            }
            if self.progress()? > 0 {
                (stride, idle_since) = (first_stride(), None);
                if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    return done();
                }
                continue;
            }
            passes += 1;
            if passes < stride {
                continue;
            }
            passes = 0;
            let now = Instant::now();
            let (idle, left) =
                (now - *idle_since.get_or_insert(now), deadline.map(|deadline| deadline - now));
            if left.is_some_and(|left| left.is_zero()) {
                return done();
            } else if idle >= self.spin || (idle >= YIELD_AFTER && self.crowding.is_costly(now)) {
                stride = 1;
                match self.take_turn()? {
                    Some(turn) => match self.sleep(&turn, left, done)? {
                        None => return Ok(true),
                        Some(0) => {}
                        Some(_) => (stride, idle_since) = (first_stride(), None),
                    },
                    None => self.follow(nap, left),
                }
            } else if idle >= YIELD_AFTER || self.crowding.has_waiters() {
                stride = 1;
                self.crowding.give_way(now);
            }
            if idle >= EXPLAIN_AFTER && !mem::replace(&mut explained, true) {
                self.explain_wait()?;
            }
        }
    }

    #[cold]
    pub fn explain_wait(&self) -> Result<()> {
        if log::log_enabled!(log::Level::Info) {
            let dump = self.with(|engine| Ok(engine.dump()))?;
            log::info!("nothing has happened in a wait for {EXPLAIN_AFTER:?}\n{}", dump.trim_end());
        }
        Ok(())
    }

    /// Prepares the user's event loop to sleep. Returns false if there is work to do first.
    pub fn arm(&self) -> Result<bool> {
        let turn = self.take_turn()?;
        self.with_sleepers(|engine, sleepers| {
            let terms = match turn {
                Some(_) => engine.arm(),
                // The thread that has the turn sleeps for both, and rouses the loop when its nap ends.
                None if sleepers.waiter => Sleep::default(),
                None => return Ok(false),
            };
            self.alarm.set(&terms).inspect(|_| sleepers.event_loop = true)
        })?
    }

    /// Sleeps until something may have happened, and makes a pass. Returns `None` instead if the wait is `done`.
    #[cold]
    fn sleep(
        &self,
        turn: &Turn<'_>,
        limit: Option<Duration>,
        done: &mut dyn FnMut() -> Result<bool>,
    ) -> Result<Option<usize>> {
        let mut terms = self.with_sleepers(|engine, sleepers| {
            sleepers.waiter = true;
            self.nap.fetch_add(1, Release);
            engine.arm()
        })?;
        let _nap = Nap(self);
        if let Some(limit) = limit {
            terms.wake_after(limit);
        }
        // A peer that writes to a region wakes only an owner that is armed, so the last look comes after that.
        if done()? {
            return Ok(None);
        }
        if terms.limit() != Some(Duration::ZERO) && !self.with(|engine| Ok(engine.needs_pass()))? {
            self.alarm.sleep(&terms)?;
        }
        self.lock().waiter = false;
        turn.pass().map(Some)
    }

    /// Sleeps while another thread is still in `nap`, which began before this one last looked.
    #[cold]
    fn follow(&self, nap: u64, limit: Option<Duration>) {
        if nap.is_multiple_of(2) {
            return thread::yield_now();
        }
        let limit = limit.unwrap_or(Duration::MAX);
        let waited = self.nap_ended.wait_timeout_while(self.lock(), limit, |_| self.nap.load(Acquire) == nap);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }
}
