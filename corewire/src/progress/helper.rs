//! The helper thread, which makes progress while a context's owner computes.
//!
//! It *stands by* while the owner makes passes: it looks at their count once in a [`PERIOD`], and touches nothing else. It
//! becomes *active* when the count has stood still for a period, or when a local peer that gets no answer wakes it. It
//! then [stands in](super::stand_in) for the owner at each wake-up, until the count moves. It never spins, since it
//! usually shares the owner's core.

use std::{
    mem,
    os::fd::AsFd,
    ptr::NonNull,
    sync::{
        Once, OnceLock,
        atomic::{
            AtomicBool, AtomicU8, AtomicU64,
            Ordering::{AcqRel, Acquire, Relaxed, Release},
        },
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Result, Sleep, fork, thread};
use corewire_shm::{HelperSocket, HelperState};

use super::{
    Core, Sleepers,
    alarm::{self, Timer, WakeUp},
    stand_in::Helped,
    sync::register_for_heavy_fences,
};
use crate::{logging, params};

/// An absence is noticed within two of these. Each look costs some microseconds of the owner's core.
const PERIOD: Duration = Duration::from_millis(8);
/// How long an owner that starts something has to go on with it by itself.
const GRACE: Duration = Duration::from_micros(200);
/// The wait before work that is not ready, such as a part of a transfer that the peer may yet take.
const RETRY: Duration = Duration::from_millis(1);
/// A sleep lasts at least this part of the time for which there has been nothing to serve, whatever a network asks.
const IDLE_PART: u32 = 8;

const AWAKE: u8 = 0;
/// The owner sleeps in a wait, and so needs no help.
const ASLEEP: u8 = 1;
/// The helper has stopped looking, until the owner wakes.
const PARKED: u8 = 2;

/// What the owner and the helper share outside the lock.
#[derive(Debug, Default)]
pub struct Standby {
    /// Wakes the helper.
    bell: OnceLock<Timer>,
    must_stop: AtomicBool,
    owner: AtomicU8,
    /// One more than the count of passes at which the owner's event loop was last armed.
    armed_at: AtomicU64,
    wakes: AtomicU64,
    visits: AtomicU64,
}

impl Standby {
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![("wakes", self.wakes.load(Relaxed)), ("visits", self.visits.load(Relaxed))]
    }

    /// The lock is held.
    pub(super) fn owner_sleeps(&self) {
        self.owner.store(ASLEEP, Relaxed);
    }

    pub(super) fn owner_wakes(&self) {
        if self.owner.swap(AWAKE, AcqRel) == PARKED {
            self.ring_after(PERIOD);
        }
    }

    pub(super) fn owner_arms(&self, passes: u64) {
        self.armed_at.store(passes + 1, Relaxed);
    }

    /// Tells an active helper of new work.
    pub(super) fn call_helper(&self) {
        self.ring_after(GRACE);
    }

    /// A timer lets the owner go on, where a wake-up would take its core.
    fn ring_after(&self, delay: Duration) {
        let _ = self.bell.get().map(|bell| bell.set(Some(delay)));
    }
}

/// The running thread. It must be [stopped](Self::stop) before its core goes.
#[derive(Debug)]
pub struct HelperThread(JoinHandle<()>);

impl HelperThread {
    /// Starts the thread, or else says once in a process why it cannot.
    ///
    /// # Safety
    ///
    /// `core` stays where it is until the thread has been stopped.
    pub unsafe fn start(core: &Core) -> Option<Self> {
        static WARN: Once = Once::new();
        let warn = |error: &Error| {
            let name = params::HELPER_THREAD.name;
            WARN.call_once(|| {
                logging::announce(format_args!("{error}: peers will wait while this rank computes ({name})"))
            })
        };
        Helper::new(core).and_then(Helper::spawn).inspect_err(warn).ok().map(Self)
    }

    pub fn stop(self, core: &Core) {
        if !core.origin.is_here() {
            // A forked child has no such thread.
            return mem::forget(self);
        }
        core.standby.must_stop.store(true, Release);
        core.standby.ring_after(Duration::ZERO);
        let _ = self.0.join();
    }
}

struct Helper {
    core: NonNull<Core>,
    socket: Option<HelperSocket>,
    /// The owner's count of passes at the last look.
    passes: u64,
    /// When it last had anything to serve.
    last_served: Instant,
    has_visited: bool,
}

// SAFETY: it reaches the worker only under the lock, and runs and drops nothing of the user's but transports, which are
// `Send`.
unsafe impl Send for Helper {}

impl Helper {
    fn new(core: &Core) -> Result<Self> {
        let bell = Timer::new().map_err(|cause| Error::system("create the helper thread's timer", cause))?;
        let socket = core.quietly(|worker| worker.stack.endpoints.helper_socket())?.transpose()?;
        core.standby.bell.get_or_init(|| bell);
        let (passes, last_served) = (core.passes(), Instant::now());
        Ok(Self { core: core.into(), socket, passes, last_served, has_visited: false })
    }

    fn spawn(mut self) -> Result<JoinHandle<()>> {
        self.core().lock.admit_helper();
        let run = move || {
            thread::ask_for_short_slices();
            self.run().unwrap_or_else(|error| log::warn!("the helper thread has stopped: {error}"));
        };
        thread::spawn_without_signals("corewire-helper", run)
            .map_err(|cause| Error::system("start the helper thread", cause))
    }

    fn core<'a>(&self) -> &'a Core {
        // SAFETY: the promise of `HelperThread::start`.
        unsafe { self.core.as_ref() }
    }

    fn run(&mut self) -> Result<()> {
        let (standby, mut state, mut terms) = (&self.core().standby, HelperState::Standby, Sleep::default());
        let bell = standby.bell.get().expect("it is made first");
        while !standby.must_stop.load(Acquire) && !self.core().lock.is_closed() {
            if standby.owner.load(Acquire) != PARKED {
                terms.wake_after(PERIOD);
            }
            self.socket.iter().for_each(|socket| socket.arm(state, &mut terms));
            let wake_up = alarm::sleep(&mem::take(&mut terms), bell.as_fd())?;
            if wake_up == WakeUp::Bell {
                let _ = bell.set(None);
            }
            standby.wakes.fetch_add(1, Relaxed);
            let is_called =
                wake_up != WakeUp::Time && self.socket.as_ref().is_some_and(HelperSocket::take_wake_up);
            state = match (self.is_owner_away() || is_called).then(|| self.visit()) {
                Some(Some(next)) => {
                    terms = next;
                    HelperState::Active
                }
                Some(None) if is_called => HelperState::Deaf,
                _ => HelperState::Standby,
            };
        }
        Ok(())
    }

    /// Whether the owner has made no pass since the last look, and is not asleep until it has one to make.
    fn is_owner_away(&mut self) -> bool {
        let (core @ Core { standby, .. }, passes) = (self.core(), self.core().passes());
        mem::replace(&mut self.passes, passes) == passes
            && standby.owner.compare_exchange(ASLEEP, PARKED, AcqRel, Acquire) == Err(AWAKE)
            && (standby.armed_at.load(Relaxed) != passes + 1 || core.alarm.is_readable())
    }

    /// Makes passes until one finds nothing. Returns the terms for its sleep, or `None` if the owner is there.
    fn visit(&mut self) -> Option<Sleep> {
        let (core, mut total) = (self.core(), Helped::default());
        if !mem::replace(&mut self.has_visited, true) {
            // Its first fence might otherwise wait for this, with the owner locked out.
            register_for_heavy_fences();
        }
        loop {
            let (helped, terms) = fork::undisturbed(|| self.pass(total))??;
            if total.kept + total.served == 0 && helped.kept + helped.served > 0 {
                core.standby.visits.fetch_add(1, Relaxed);
            }
            (total.kept, total.served) = (total.kept + helped.kept, total.served + helped.served);
            if helped.served > 0 {
                self.last_served = Instant::now();
            }
            match terms {
                _ if core.passes() != self.passes || core.standby.must_stop.load(Acquire) => return None,
                Some(terms) => return Some(terms),
                None if core.lock.is_wanted() => {
                    let mut terms = Sleep::default();
                    terms.wake_after(GRACE);
                    return Some(terms);
                }
                None => {}
            }
        }
    }

    /// Makes one pass, in a visit that has done `so_far`. If it finds nothing, it gives the terms for a sleep.
    fn pass(&self, so_far: Helped) -> Option<(Helped, Option<Sleep>)> {
        let core = self.core();
        // SAFETY: `run` leaves the lock.
        core.run(unsafe { core.lock.try_enter_as_helper() }?, |worker| {
            if core.lock.is_closed() || core.standby.owner.load(Acquire) != AWAKE {
                return None;
            }
            let helped = worker.stand_in(core.runner.load(Acquire) != 0);
            // The pass has undone an event loop's arming.
            core.alarm.rouse(mem::replace(&mut worker.sleepers, Sleepers::HELPER));
            if helped.kept + helped.served > 0 {
                return Some((helped, None));
            }
            // Messages that only wait for the owner are not worth a wake-up each.
            let is_trickle = so_far.kept > 0 && so_far.served == 0;
            let mut terms = worker.arm_for_helper(!is_trickle);
            terms.postpone(self.last_served.elapsed() / IDLE_PART);
            if is_trickle || worker.has_work_under_way() {
                terms.wake_after(RETRY);
            }
            Some((helped, Some(terms)))
        })
    }
}
