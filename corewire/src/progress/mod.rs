//! Progress: the lock, the poll loop, the dispatch of messages to protocols, waiting, closing, and the helper thread.
//!
//! [`Core`] gives the [`Worker`] to one caller at a time, and poisons it if a panic leaves it half-changed.

mod alarm;
mod backoff;
pub mod closing;
mod dump;
pub mod helper;
mod listener;
pub mod lock;
mod oversubscription;
mod pass;
mod service;
mod stand_in;
mod sync;
pub mod wait;
mod worker;

use std::{
    cell::UnsafeCell,
    mem::{self, ManuallyDrop},
    panic::{self, AssertUnwindSafe},
    sync::atomic::{
        AtomicBool, AtomicU64, AtomicUsize,
        Ordering::{Acquire, Relaxed},
    },
    thread,
    time::Duration,
};

use corewire_btl::{Error, Result, error, fork::Origin};

pub use self::worker::{Sleepers, Worker};
use self::{
    alarm::Alarm,
    helper::Standby,
    lock::{Held, Lock},
    wait::Waiting,
};

// The ways into the lock. A fast path is compiled once for each, since code that serves them all is much slower.
const SOLO: u8 = 0;
const BIASED: u8 = 1;
const ANY: u8 = 2;

#[repr(C)]
pub struct Core {
    lock: Lock,
    /// The thread that is making progress, or 0. It becomes a thread's only under the lock.
    runner: AtomicUsize,
    /// Grows with each pass in which something happened.
    pub activity: AtomicU64,
    /// Grows with each other pass.
    pub idle_passes: AtomicU64,
    /// Whether any death awaits a caller to report it to.
    has_unheard: AtomicBool,
    /// Whether the job has been seen to have no live peer left.
    was_alone: AtomicBool,
    pub is_shared: bool,
    worker: UnsafeCell<ManuallyDrop<Worker>>,
    /// How many notices have been run to their end.
    notices_run: AtomicU64,
    /// That of the blocking calls, in nanoseconds, or else `u64::MAX`.
    pub timeout: AtomicU64,
    waiting: Waiting,
    pub alarm: Alarm,
    pub standby: Standby,
    /// Tells the process that opened the context from a forked child of it.
    pub origin: Origin,
}

impl Drop for Core {
    fn drop(&mut self) {
        // A fork may have caught another thread half-way through a change, so a child leaks a shared worker.
        if self.origin.is_here() || !self.is_shared {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(self.worker.get_mut()) }
        }
    }
}

impl Core {
    /// A wait polls for `spin` before it sleeps.
    pub fn new(worker: Worker, is_shared: bool, spin: Duration) -> Result<Self> {
        // First, since nothing would drop the worker after a failure below.
        let alarm = Alarm::new()?;
        let (runner, activity, idle_passes, has_unheard, was_alone, notices_run) = Default::default();
        Ok(Self {
            lock: Lock::new(is_shared),
            runner,
            activity,
            idle_passes,
            has_unheard,
            was_alone,
            is_shared,
            worker: UnsafeCell::new(ManuallyDrop::new(worker)),
            notices_run,
            timeout: u64::MAX.into(),
            waiting: Waiting::new(spin),
            alarm,
            standby: Standby::default(),
            origin: Origin::here(),
        })
    }

    /// See [`Context::set_timeout`](crate::Context::set_timeout).
    #[inline]
    pub fn timeout(&self) -> Option<Duration> {
        Some(self.timeout.load(Relaxed))
            .filter(|&nanoseconds| nanoseconds != u64::MAX)
            .map(Duration::from_nanos)
    }

    /// Runs `work` on the worker, and wakes whoever sleeps on this context if that leaves a pass something to do.
    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce(&mut Worker) -> Result<T>) -> Result<T> {
        self.quietly(
            #[inline(always)]
            |worker| {
                let result = work(worker);
                if !worker.sleepers.is_empty() {
                    self.rouse_if_needed(worker);
                }
                result
            },
        )?
    }

    /// Runs `work` on the worker, and wakes nobody.
    #[inline(always)]
    pub fn quietly<T>(&self, work: impl FnOnce(&mut Worker) -> T) -> Result<T> {
        let held = match self.lock.try_enter() {
            Some(held) => held,
            None => self.enter_unless_poisoned()?,
        };
        Ok(self.run(held, work))
    }

    /// As [`quietly`](Self::quietly), for the fast paths. `None` means that the lock needs its mutex, and that nothing has
    /// happened.
    #[inline(always)]
    pub fn briefly<T>(&self, work: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        // SAFETY: the way is chosen by that test.
        unsafe { if self.lock.is_solo() { self.step::<SOLO, _>(work) } else { self.step::<BIASED, _>(work) } }
    }

    /// Runs `work` if the lock can be had in that `WAY`.
    ///
    /// # Safety
    ///
    /// With [`SOLO`], the lock [is solo](Lock::is_solo).
    #[inline(always)]
    unsafe fn step<const WAY: u8, T>(&self, work: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        match WAY {
            // SAFETY: the caller's promise.
            SOLO => Some(self.run(unsafe { self.lock.try_enter_solo() }?, work)),
            BIASED => Some(self.run(self.lock.try_enter_by_bias()?, work)),
            _ => self.quietly(work).ok(),
        }
    }

    /// Makes every later call fail, and takes back all memory that was lent to peers.
    #[cold]
    pub fn poison(&self) {
        self.even_if_poisoned(|worker| self.poison_inside(worker));
    }

    /// Runs the `wait` for an operation that borrows the caller's memory. If that is cut short, by an error or a panic,
    /// the context is poisoned, which takes the memory back.
    #[inline(always)]
    pub fn lending<T>(&self, wait: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Loan<'a>(&'a Core);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.poison_between_callbacks();
            }
        }
        let loan = Loan(self);
        let outcome = wait()?;
        std::mem::forget(loan);
        Ok(outcome)
    }

    /// As [`poison`](Self::poison), once no other thread is in a handler. A peer that sees the close reuses the
    /// memory that the handler's message lies in.
    #[cold]
    fn poison_between_callbacks(&self) {
        self.even_if_poisoned(|worker| {
            self.lock.close();
            self.alarm.rouse(worker.sleepers);
        });
        while self.runner.load(Acquire) != 0 && self.check_not_in_callback().is_ok() {
            thread::yield_now();
        }
        self.poison();
    }

    /// For `work` that does not trust the worker. It is left undone if this thread is inside already.
    fn even_if_poisoned(&self, work: impl FnOnce(&mut Worker)) {
        // SAFETY: `run` leaves the lock, which is borrowed until then.
        if let Some(held) = self.lock.try_enter().or_else(|| unsafe { self.lock.enter() }) {
            self.run(held, work);
        }
    }

    #[cold]
    fn enter_unless_poisoned(&self) -> Result<Held> {
        // SAFETY: the caller gives it to `run`.
        let held = unsafe { self.lock.enter() };
        let held = held.ok_or_else(|| {
            error!(Invalid, "a logger, a panic hook or a pack callback may not call the context that runs it")
        })?;
        if self.lock.is_closed() {
            self.lock.leave(held);
            return Err(poisoned());
        }
        Ok(held)
    }

    /// Runs `work`, and leaves the lock.
    #[inline(always)]
    fn run<T>(&self, held: Held, work: impl FnOnce(&mut Worker) -> T) -> T {
        struct PoisonOnUnwind<'a>(&'a Core, Option<Held>);
        impl Drop for PoisonOnUnwind<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.poison_and_leave(self.1.take());
            }
        }
        let mut guard = PoisonOnUnwind(self, Some(held));
        // SAFETY: the lock is held.
        let result = work(unsafe { &mut *self.worker.get() });
        let held = guard.1.take();
        mem::forget(guard);
        if let Some(held) = held {
            self.lock.leave(held);
        }
        result
    }

    #[cold]
    fn poison_and_leave(&self, held: Option<Held>) {
        // SAFETY: the work that panicked has let go of the worker, and has not left the lock.
        self.poison_inside(unsafe { &mut *self.worker.get() });
        held.into_iter().for_each(|held| self.lock.leave(held));
    }

    #[cold]
    fn poison_inside(&self, Worker { stack, .. }: &mut Worker) {
        self.lock.close();
        // These two are all that a poisoned worker is trusted with.
        if !stack.endpoints.transports.is_closed {
            let _ = panic::catch_unwind(AssertUnwindSafe(|| stack.endpoints.disown_backlogs()));
        }
        let _ = panic::catch_unwind(AssertUnwindSafe(|| stack.endpoints.transports.close()));
        // A ring would have the next wait succeed.
        self.alarm.rouse(Sleepers::all());
    }

    #[cold]
    fn rouse_if_needed(&self, worker: &mut Worker) {
        if worker.sleepers.contains(Sleepers::HELPER) && worker.has_work_under_way() {
            worker.sleepers -= Sleepers::HELPER;
            self.standby.call_helper();
        }
        if worker.needs_pass() {
            self.alarm.rouse(worker.sleepers);
            worker.sleepers &= Sleepers::HELPER;
        }
    }
}

#[cold]
fn poisoned() -> Error {
    error!(Poisoned, "a panic has poisoned this context: it can only be closed")
}
