//! Waiting: spin, then yield, then sleep.
//!
//! A thread sleeps while it has the turn, so no other thread polls and undoes its arming. Other threads
//! that wait meanwhile follow it: they sleep until its nap ends.

use std::{
    mem,
    sync::{
        Condvar, Mutex, PoisonError,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Release},
        },
    },
    thread,
    time::{Duration, Instant},
};

use corewire_btl::{Result, Sleep};

use super::{Core, Sleepers, Worker, oversubscription::Oversubscription, pass::Turn};

/// How many idle passes go between two looks at the clock.
const STRIDE: u32 = 16;
/// After this long with nothing happening, the awaited peer may be waiting for this CPU.
const YIELD_AFTER: Duration = Duration::from_micros(2);
/// After this long, the log says what the context is waiting for.
pub const EXPLAIN_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Waiting {
    spin: Duration,
    cpu: Oversubscription,
    /// Odd while a thread sleeps in a wait.
    nap: AtomicU64,
    followers: Mutex<()>,
    nap_ended: Condvar,
}

impl Waiting {
    pub fn new(spin: Duration) -> Self {
        let (nap, followers, nap_ended) = Default::default();
        Self { spin, cpu: Oversubscription::new(spin), nap, followers, nap_ended }
    }
}

/// Ends a nap, also when a callback panics.
struct Nap<'a>(&'a Core);

impl Drop for Nap<'_> {
    fn drop(&mut self) {
        let Self(core) = self;
        core.waiting.nap.fetch_add(1, Release);
        core.standby.owner_wakes();
        if core.is_shared {
            core.even_if_poisoned(|worker| {
                core.alarm.rouse(mem::take(&mut worker.sleepers) - Sleepers::WAITER)
            });
            // A follower that has seen the nap is asleep by the time that this lock is had.
            drop(core.waiting.followers.lock());
            core.waiting.nap_ended.notify_all();
        }
    }
}

impl Core {
    /// Makes progress until `done`. Returns false if `timeout` passes first.
    #[inline(never)]
    pub fn wait_until(
        &self,
        timeout: Option<Duration>,
        done: &mut impl FnMut() -> Result<bool>,
    ) -> Result<bool> {
        self.check_not_in_callback()?;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let first_stride = || if self.waiting.cpu.has_waiters() { 1 } else { STRIDE };
        let (mut passes, mut stride, mut idle_since) = (0, first_stride(), None);
        let mut explained = false;
        loop {
            let nap = self.waiting.nap.load(Acquire);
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
            } else if idle >= self.waiting.spin || (idle >= YIELD_AFTER && self.waiting.cpu.is_costly(now)) {
                stride = 1;
                match self.take_turn()? {
                    Some(turn) => match self.sleep(&turn, left, done)? {
                        None => return Ok(true),
                        Some(0) => {}
                        Some(_) => (stride, idle_since) = (first_stride(), None),
                    },
                    None => self.follow(nap, left),
                }
            } else if idle >= YIELD_AFTER || self.waiting.cpu.has_waiters() {
                stride = 1;
                self.waiting.cpu.give_way(now);
            }
            if idle >= EXPLAIN_AFTER && !mem::replace(&mut explained, true) {
                self.explain_wait()?;
            }
        }
    }

    /// The same with the [context's timeout](Self::timeout), for a condition that is likely to change with the next message.
    #[inline(always)]
    pub fn wait_for_answers(&self, mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
        let mut events = 1;
        for _ in 0..if self.waiting.cpu.has_waiters() { 0 } else { 2 * STRIDE } {
            if events > 0 && done()? {
                return Ok(true);
            }
            events = self.progress()?;
        }
        self.wait_until(self.timeout(), &mut done)
    }

    #[cold]
    pub fn explain_wait(&self) -> Result<()> {
        if log::log_enabled!(log::Level::Info) {
            let dump = self.quietly(Worker::dump)?;
            log::info!("nothing has happened in a wait for {EXPLAIN_AFTER:?}\n{}", dump.trim_end());
        }
        Ok(())
    }

    /// Prepares the user's event loop to sleep. Returns false if there is work to do first.
    pub fn arm(&self) -> Result<bool> {
        let turn = self.take_turn()?;
        self.quietly(|worker| {
            let terms = match turn {
                Some(_) => worker.arm(),
                // The thread that has the turn sleeps for both, and rouses the loop when its nap ends.
                None if worker.sleepers.contains(Sleepers::WAITER) => Sleep::default(),
                None => return Ok(false),
            };
            self.standby.owner_arms(self.passes());
            self.alarm.set(&terms).inspect(|_| worker.sleepers |= Sleepers::EVENT_LOOP)
        })?
    }

    /// A wait's polling, in portions for a task that shares its thread. It ends at the first event, or within
    /// microseconds. Returns false, in place of a sleep, once nothing has happened for long since `idle_since`.
    #[cfg(feature = "tokio")]
    pub fn poll_briefly(&self, idle_since: &mut Option<Instant>) -> Result<bool> {
        let Waiting { spin, cpu, .. } = &self.waiting;
        let (stride, mut begun) = (if spin.is_zero() || cpu.has_waiters() { 1 } else { STRIDE }, None);
        loop {
            for _ in 0..stride {
                if self.progress()? > 0 {
                    *idle_since = None;
                    return Ok(true);
                }
            }
            let now = Instant::now();
            let idle = now - *idle_since.get_or_insert(now);
            if idle >= *spin || (idle >= YIELD_AFTER && cpu.is_costly(now)) {
                return Ok(false);
            } else if now - *begun.get_or_insert(now) >= YIELD_AFTER || cpu.has_waiters() {
                cpu.give_way(now);
                return Ok(true);
            }
        }
    }

    /// Notes that the event loop is awake, so that its own pass does not rouse it. Returns whether it has been roused.
    ///
    /// If it `has_slept`, every descriptor was empty a moment ago, so none is starved if it waits for one more pass.
    #[cfg(feature = "tokio")]
    pub fn disarm(&self, has_slept: bool) -> Result<bool> {
        self.quietly(|worker| {
            let is_roused = !worker.sleepers.contains(Sleepers::EVENT_LOOP);
            worker.sleepers -= Sleepers::EVENT_LOOP;
            if has_slept {
                worker.stack.endpoints.put_off_polls();
            }
            is_roused
        })
    }

    /// Has a sleeping event loop poll for the answer to a send, as a wait would. The lock is held.
    pub fn expect_answer(&self, worker: &mut Worker) {
        if worker.sleepers.contains(Sleepers::EVENT_LOOP) && !self.waiting.spin.is_zero() {
            worker.sleepers -= Sleepers::EVENT_LOOP;
            self.alarm.rouse(Sleepers::EVENT_LOOP);
        }
    }

    /// Ends the sleep of a thread that is in a wait, if there is one.
    pub fn end_nap(&self) {
        if self.waiting.nap.load(Acquire) % 2 == 1 {
            self.alarm.rouse(Sleepers::WAITER);
        }
    }

    /// Sleeps until something may have happened, and makes a pass. Returns `None` instead if the wait is `done`.
    #[cold]
    fn sleep(
        &self,
        turn: &Turn<'_>,
        limit: Option<Duration>,
        done: &mut dyn FnMut() -> Result<bool>,
    ) -> Result<Option<usize>> {
        let mut terms = self.quietly(|worker| {
            worker.sleepers.set(Sleepers::WAITER, self.is_shared);
            self.standby.owner_sleeps();
            self.waiting.nap.fetch_add(1, Release);
            worker.arm()
        })?;
        let _nap = Nap(self);
        if let Some(limit) = limit {
            terms.wake_after(limit);
        }
        // A peer that writes to a region wakes only an owner that is armed, so the last look comes after that.
        if done()? {
            return Ok(None);
        }
        if terms.limit() != Some(Duration::ZERO) && !self.quietly(|worker| worker.needs_pass())? {
            self.alarm.sleep(&terms)?;
        }
        self.quietly(|worker| worker.sleepers -= Sleepers::WAITER)?;
        self.standby.owner_wakes();
        turn.pass().map(Some)
    }

    /// Sleeps while another thread is still in `nap`, which began before this one last looked.
    #[cold]
    fn follow(&self, nap: u64, limit: Option<Duration>) {
        if nap.is_multiple_of(2) {
            return thread::yield_now();
        }
        let limit = limit.unwrap_or(Duration::MAX);
        let waited = self.waiting.nap_ended.wait_timeout_while(
            self.waiting.followers.lock().unwrap_or_else(PoisonError::into_inner),
            limit,
            |_| self.waiting.nap.load(Acquire) == nap,
        );
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }
}
