//! [`Core`]: gives the engine to one caller at a time, with a lock only if threads share it, and poisons
//! it if a panic leaves it half-changed.

use std::{
    cell::UnsafeCell,
    mem::{self, ManuallyDrop},
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use corewire_btl::{Error, Result, error, fork::Origin};
use crossbeam_queue::SegQueue;

use crate::{
    alarm::Alarm,
    crowding::Crowding,
    engine::{
        Engine,
        notices::{Notice, Notices},
    },
};

const SINGLE: u8 = 0;
const SHARED: u8 = 1;
const POISONED: u8 = 2;
/// It will be poisoned once no callback runs.
const DOOMED: u8 = 3;
/// Is added to the state during a call on the engine that may log. A logger is the user's code, and may call back.
const ENTERED: u8 = 4;
const SINGLE_ENTERED: u8 = SINGLE | ENTERED;

/// Who sleeps on a shared context, and so must hear of work that another thread starts.
#[derive(Debug, Default)]
pub struct Sleepers {
    /// A thread sleeps in a wait.
    pub waiter: bool,
    /// The user's event loop sleeps on the descriptor.
    pub event_loop: bool,
}

#[repr(C)]
pub struct Core {
    state: AtomicU8,
    /// The context has one thread, and since the engine was found calm, only its short cuts have been used.
    calm: AtomicBool,
    pub shared: bool,
    /// Whether any death awaits a caller to report it to.
    pub has_unheard: AtomicBool,
    /// Whether the job has been seen to have no live peer left.
    pub was_alone: AtomicBool,
    /// The thread that is in progress, or 0.
    pub runner: AtomicUsize,
    /// Grows with each pass in which something happened.
    pub activity: AtomicU64,
    /// Grows with each other pass.
    pub idle_passes: AtomicU64,
    engine: UnsafeCell<ManuallyDrop<Engine>>,
    /// Guards the engine of a shared context.
    lock: Mutex<Sleepers>,
    /// The engine's notices, if threads share it.
    pub notices: Option<Arc<SegQueue<Notice>>>,
    /// How many of those have been run to their end.
    pub notices_run: AtomicU64,
    /// Odd while a thread sleeps in a wait. It changes under the lock.
    pub nap: AtomicU64,
    pub nap_ended: Condvar,
    pub alarm: Alarm,
    pub spin: Duration,
    pub crowding: Crowding,
    /// Tells the process that opened the context from a forked child of it.
    pub origin: Origin,
}

impl Drop for Core {
    fn drop(&mut self) {
        // A fork may have caught another thread half-way through a change, so a child leaks a shared engine.
        if self.origin.is_here() || !self.shared {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(self.engine.get_mut()) }
        }
    }
}

impl Core {
    pub fn new(shared: bool, spin: Duration, open: impl FnOnce(Notices) -> Result<Engine>) -> Result<Self> {
        #[expect(
            clippy::arc_with_non_send_sync,
            reason = "a shared context takes only callbacks that are `Send`"
        )]
        let notices = shared.then(|| Arc::new(SegQueue::new()));
        // First, since nothing would drop the engine after a failure here.
        let alarm = Alarm::new()?;
        Ok(Self {
            state: AtomicU8::new(if shared { SHARED } else { SINGLE }),
            calm: AtomicBool::new(false),
            shared,
            has_unheard: AtomicBool::new(false),
            was_alone: AtomicBool::new(false),
            runner: AtomicUsize::new(0),
            activity: AtomicU64::new(0),
            idle_passes: AtomicU64::new(0),
            engine: UnsafeCell::new(ManuallyDrop::new(open(
                notices
                    .clone()
                    .map_or(Notices::Local([].into()), |queue| Notices::Shared { queue, pushed: 0 }),
            )?)),
            lock: Mutex::default(),
            notices,
            notices_run: AtomicU64::new(0),
            nap: AtomicU64::new(0),
            nap_ended: Condvar::new(),
            alarm,
            spin,
            crowding: Crowding::new(spin),
            origin: Origin::here(),
        })
    }

    /// Runs `work` on the engine.
    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        let lock = if self.is_single() {
            self.stir();
            None
        } else {
            Some(self.lock_if_sound()?)
        };
        // SAFETY: the context has one thread, or the lock is held.
        let result = unsafe { self.enter_and_bar(work) };
        if let Some(sleepers) = lock {
            self.unlock(sleepers);
        }
        result
    }

    /// As [`with`](Self::with), for `work` that does not log, and that gives a pass nothing more to do, and so need
    /// not end a calm.
    #[inline(always)]
    pub fn query<T>(&self, work: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        let _lock = if self.is_single() { None } else { Some(self.lock_if_sound()?) };
        // SAFETY: the context has one thread, or the lock is held.
        unsafe { self.enter(work) }
    }

    #[inline(always)]
    pub fn is_calm(&self) -> bool {
        self.calm.load(Relaxed)
    }

    /// Looks whether the engine is calm.
    pub fn review_calm(&self) {
        if let Some(calm) = self.with_if_single(Engine::is_calm) {
            self.calm.store(calm, Relaxed);
        }
    }

    /// Runs `work`, which does not log, on a calm engine, which it leaves calm.
    ///
    /// # Safety
    ///
    /// The core [is calm](Self::is_calm).
    #[inline(always)]
    pub unsafe fn with_calm<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        // SAFETY: a calm context has one thread.
        unsafe { self.enter(work) }
    }

    /// Runs `work`, which may log, on the engine if that needs no lock. It does not end a calm.
    #[inline(always)]
    pub fn step_if_single<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        // SAFETY: the context has one thread.
        if self.is_single() { Some(unsafe { self.enter_and_bar(work) }) } else { None }
    }

    /// The same, for `work` that does not log.
    #[inline(always)]
    pub fn with_if_single<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        // SAFETY: the context has one thread.
        if self.is_single() { Some(unsafe { self.enter(work) }) } else { None }
    }

    /// Runs `work` on the engine under the lock, and wakes nobody.
    pub fn with_sleepers<T>(&self, work: impl FnOnce(&mut Engine, &mut Sleepers) -> T) -> Result<T> {
        let mut sleepers = self.lock_if_sound()?;
        self.stir();
        // SAFETY: the lock is held.
        Ok(unsafe { self.enter_and_bar(|engine| work(engine, &mut sleepers)) })
    }

    pub fn lock(&self) -> MutexGuard<'_, Sleepers> {
        self.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes every later call fail, and takes back all memory that was lent to peers.
    #[cold]
    pub fn poison(&self) {
        let _lock = self.lock();
        // SAFETY: the lock is held.
        unsafe { self.poison_locked() }
    }

    /// As [`poison`](Self::poison), once no other thread is in a handler. A peer that sees the close reuses the
    /// memory that the handler's message lies in.
    #[cold]
    pub fn poison_between_callbacks(&self) {
        let sleepers = self.lock();
        if self.state.compare_exchange(SHARED, DOOMED, Relaxed, Relaxed).is_ok() {
            self.alarm.rouse(&sleepers);
        }
        drop(sleepers);
        while let Ok(None) = self.take_turn() {
            thread::yield_now();
        }
        self.poison();
    }

    /// Fails once the context is poisoned, and inside the engine of one that has one thread.
    #[inline(always)]
    pub fn check_sound(&self) -> Result<()> {
        match self.state.load(Relaxed) {
            state @ (POISONED | DOOMED | SINGLE_ENTERED) => Err(refusal(state)),
            _ => Ok(()),
        }
    }

    /// Ends a calm, for a pass that does more than glance.
    #[inline(always)]
    pub fn stir(&self) {
        self.calm.store(false, Relaxed);
    }

    #[inline(always)]
    fn is_single(&self) -> bool {
        self.state.load(Relaxed) == SINGLE
    }

    /// Runs `work`, during which this thread is refused the engine. On a shared context, the lock does that.
    ///
    /// # Safety
    ///
    /// As [`enter`](Self::enter).
    #[inline(always)]
    pub unsafe fn enter_and_bar<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        let state = self.state.load(Relaxed);
        self.state.store(state | ENTERED, Relaxed);
        // SAFETY: the caller's promise.
        let result = unsafe { self.enter(work) };
        self.state.store(state, Relaxed);
        result
    }

    /// # Safety
    ///
    /// No other thread can reach the engine, and this one is not inside it.
    #[inline(always)]
    unsafe fn enter<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        struct PoisonOnUnwind<'a>(&'a Core);
        impl Drop for PoisonOnUnwind<'_> {
            fn drop(&mut self) {
                // SAFETY: `work` has let go of the engine, and the caller has not.
                unsafe { self.0.poison_locked() }
            }
        }
        let guard = PoisonOnUnwind(self);
        // SAFETY: the caller's promise.
        let result = work(unsafe { &mut *self.engine.get() });
        mem::forget(guard);
        result
    }

    /// # Safety
    ///
    /// As [`enter`](Self::enter).
    #[cold]
    unsafe fn poison_locked(&self) {
        self.stir();
        if self.state.swap(POISONED, Relaxed) != POISONED {
            // SAFETY: the caller's promise.
            let engine = unsafe { &mut *self.engine.get() };
            // These two are all that a poisoned engine is trusted with.
            if !engine.has_closed_transports() {
                let _ = panic::catch_unwind(AssertUnwindSafe(|| engine.disown_backlogs()));
            }
            let _ = panic::catch_unwind(AssertUnwindSafe(|| engine.close_transports()));
            // A ring would have the next wait succeed.
            self.alarm.rouse(&Sleepers { waiter: true, event_loop: true });
        }
    }

    #[inline(never)]
    fn lock_if_sound(&self) -> Result<MutexGuard<'_, Sleepers>> {
        // This thread may hold the lock of a context that it has entered.
        self.check_sound()?;
        let lock = self.lock();
        self.check_sound().map(|()| lock)
    }

    #[inline(never)]
    fn unlock(&self, mut sleepers: MutexGuard<'_, Sleepers>) {
        // SAFETY: the lock is held.
        if (sleepers.waiter || sleepers.event_loop) && unsafe { self.enter(|engine| engine.needs_pass()) } {
            self.alarm.rouse(&mem::take(&mut sleepers));
        }
    }
}

#[cold]
fn refusal(state: u8) -> Error {
    match state {
        SINGLE_ENTERED => {
            error!(Invalid, "a logger or a panic hook may not call the context that it reports on")
        }
        _ => error!(Poisoned, "a panic has poisoned this context: it can only be closed"),
    }
}
