//! The descriptors that a context sleeps on: by itself in a wait, or in the user's own event loop.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    task::Waker,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Result, Sleep, StdioGuard};
use rustix::{
    event::{self, EventfdFlags, PollFd, PollFlags, epoll},
    io::{self, Errno},
    time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec},
};

use super::Sleepers;

const NEVER: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// A timer may be so much late. It is what Linux allows itself for a `poll`.
const SLACK: Duration = Duration::from_micros(50);

#[derive(Debug)]
pub struct Alarm {
    bell: OwnedFd,
    /// Whether the user has asked for a wait to end, and none has yet.
    pub woken: AtomicBool,
    /// Whether it has rung since the descriptor was last armed.
    rung: AtomicBool,
    /// The descriptor for an event loop, which stands for all of a sleep's terms.
    epoll: OwnedFd,
    /// It is made once the descriptor is asked for.
    deadline: OnceLock<Deadline>,
    /// The descriptors that `epoll` has. A transport keeps them open, so none is added twice.
    watched: Mutex<Vec<RawFd>>,
    /// Rouses the event loop in place of the deadline, which takes a timer's interrupt.
    task: OnceLock<Waker>,
    /// Whether that task has been woken since the descriptor was last armed.
    is_task_due: AtomicBool,
}

impl Alarm {
    pub fn new() -> Result<Self> {
        let _stdio = StdioGuard::new();
        let bell = event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bell = bell.map_err(|cause| Error::system("create an eventfd", cause))?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC);
        let epoll = epoll.map_err(|cause| Error::system("create the context's descriptor", cause))?;
        let (woken, rung, deadline, watched, task, is_task_due) = Default::default();
        Ok(Self { bell, woken, rung, epoll, deadline, watched, task, is_task_due })
    }

    /// Ends the present sleep of either kind, or else the next.
    pub fn ring(&self) {
        self.woken.store(true, Ordering::Release);
        self.rung.swap(true, Ordering::AcqRel);
        self.rouse(Sleepers::all());
    }

    pub fn rouse(&self, sleepers: Sleepers) {
        if sleepers.contains(Sleepers::WAITER) {
            let _ = io::write(&self.bell, &1u64.to_ne_bytes());
        }
        if !sleepers.contains(Sleepers::EVENT_LOOP) {
            return;
        }
        if let Some(task) = self.task.get() {
            self.is_task_due.store(true, Ordering::Relaxed);
            task.wake_by_ref();
        } else if let Some(deadline) = self.deadline.get() {
            deadline.expire();
        }
    }

    /// Has the event loop roused by its `task` from now on. That is woken under the lock, so it must only be scheduled.
    #[cfg(feature = "tokio")]
    pub fn rouse_by(&self, task: &Waker) {
        self.task.get_or_init(|| task.clone());
    }

    /// Sleeps until one of the terms is met, the alarm rings, or a signal comes.
    pub fn sleep(&self, terms: &Sleep) -> Result<()> {
        if sleep(terms, self.bell.as_fd())? == WakeUp::Bell {
            let _ = io::read(&self.bell, &mut [0; 8]);
        }
        Ok(())
    }

    /// The descriptor for the user's event loop.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.deadline().map(|_| self.epoll.as_fd())
    }

    /// Makes that descriptor readable when one of the terms is met. Returns false if there must be no sleep.
    pub fn set(&self, terms: &Sleep) -> Result<bool> {
        let (deadline, has_work) = (self.deadline()?, terms.limit() == Some(Duration::ZERO));
        self.is_task_due.store(has_work, Ordering::Relaxed);
        if has_work && self.task.get().is_some() {
            return Ok(false);
        }
        descriptors(terms)
            .try_for_each(|descriptor| self.watch(descriptor))
            .and_then(|()| deadline.set(terms.limit()))
            .map_err(|cause| Error::system("arm the context's descriptor", cause))?;
        // Setting the deadline has undone any earlier ring.
        Ok(!self.rung.swap(false, Ordering::AcqRel) && !has_work)
    }

    /// Whether the event loop has something to wake for.
    pub fn is_readable(&self) -> bool {
        self.deadline.get().is_some()
            && (self.is_task_due.load(Ordering::Relaxed)
                || event::poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Some(&NEVER)) != Ok(0))
    }

    fn deadline(&self) -> Result<&Deadline> {
        if let Some(deadline) = self.deadline.get() {
            return Ok(deadline);
        }
        let timer = Timer::new().and_then(|timer| self.add(timer.as_fd()).map(|()| timer));
        let timer = timer.map_err(|cause| Error::system("create the context's descriptor", cause))?;
        let (setting, begun, ended) = Default::default();
        Ok(self.deadline.get_or_init(|| Deadline { timer, setting, begun, ended }))
    }

    fn watch(&self, descriptor: BorrowedFd<'_>) -> Result<(), Errno> {
        let mut watched = self.watched.lock().unwrap_or_else(PoisonError::into_inner);
        if !watched.contains(&descriptor.as_raw_fd()) {
            self.add(descriptor)?;
            watched.push(descriptor.as_raw_fd());
        }
        Ok(())
    }

    fn add(&self, descriptor: BorrowedFd<'_>) -> Result<(), Errno> {
        epoll::add(&self.epoll, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // An arming, which comes before any sleep, meets the same error and reports it.
        let _ = self.deadline();
        self.epoll.as_fd()
    }
}

/// The timer of an event loop. To set a timer can take microseconds, and most sleeps end long before their limit. So
/// one that will run out in time is left as it is, at the price of an early wake-up now and then.
#[derive(Debug)]
struct Deadline {
    timer: Timer,
    setting: Mutex<Setting>,
    /// How many calls of [`expire`](Self::expire) have begun, and how many have ended. Those take no lock.
    begun: AtomicU64,
    ended: AtomicU64,
}

#[derive(Debug, Default)]
struct Setting {
    /// The timer does not run out before this, if it does at all.
    due: Option<Instant>,
    /// So many expiries had ended before it was set. Any other may have replaced it.
    expiries: u64,
}

impl Deadline {
    /// Has the timer unreadable now, and readable after `limit` at the latest.
    fn set(&self, limit: Option<Duration>) -> Result<(), Errno> {
        let mut setting = self.setting.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let is_in_time = match setting.due {
            Some(due) => {
                due > now
                    && limit
                        .is_none_or(|limit| !limit.is_zero() && (due - now).saturating_sub(limit) <= SLACK)
            }
            None => limit.is_none(),
        };
        if !is_in_time || self.begun.load(Ordering::SeqCst) != setting.expiries {
            let expiries = self.ended.load(Ordering::SeqCst);
            self.timer.set(limit)?;
            *setting = Setting { due: limit.and_then(|limit| now.checked_add(limit)), expiries };
        }
        Ok(())
    }

    /// Makes the timer readable at once.
    fn expire(&self) {
        self.begun.fetch_add(1, Ordering::SeqCst);
        let _ = self.timer.set(Some(Duration::ZERO));
        self.ended.fetch_add(1, Ordering::SeqCst);
    }
}

/// A descriptor that becomes readable at a set time.
#[derive(Debug)]
pub struct Timer(OwnedFd);

impl Timer {
    pub fn new() -> Result<Self, Errno> {
        let _stdio = StdioGuard::new();
        time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)
            .map(Self)
    }

    /// Setting it also makes it unreadable again.
    pub fn set(&self, limit: Option<Duration>) -> Result<(), Errno> {
        let it_value =
            limit.and_then(|limit| limit.max(Duration::from_nanos(1)).try_into().ok()).unwrap_or(NEVER);
        time::timerfd_settime(
            &self.0,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: NEVER, it_value },
        )
        .map(drop)
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What has ended a sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeUp {
    /// Its bell, and perhaps a descriptor too.
    Bell,
    Descriptor,
    /// Its limit, or a signal.
    Time,
}

/// Sleeps until one of the terms is met, `bell` is readable, or a signal comes.
pub fn sleep(terms: &Sleep, bell: BorrowedFd<'_>) -> Result<WakeUp> {
    let all = descriptors(terms).chain([bell]);
    let mut all = Vec::from_iter(all.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)));
    match event::poll(&mut all, terms.limit().and_then(|limit| limit.try_into().ok()).as_ref()) {
        Ok(0) | Err(Errno::INTR) => Ok(WakeUp::Time),
        Ok(_) if all.last().is_some_and(|bell| !bell.revents().is_empty()) => Ok(WakeUp::Bell),
        Ok(_) => Ok(WakeUp::Descriptor),
        Err(cause) => Err(Error::system("sleep", cause)),
    }
}

fn descriptors(terms: &Sleep) -> impl Iterator<Item = BorrowedFd<'_>> {
    // SAFETY: a transport keeps the descriptors that it names open for as long as its context exists.
    terms.descriptors().iter().map(|&descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    fn arm(alarm: &Alarm, limit: Duration) -> bool {
        let mut terms = Sleep::default();
        terms.wake_after(limit);
        alarm.set(&terms).unwrap()
    }

    fn becomes_readable(alarm: &Alarm) -> bool {
        let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
        event::poll(&mut [PollFd::new(alarm, PollFlags::IN)], Some(&patience)) == Ok(1)
    }

    #[test]
    fn an_earlier_limit_replaces_a_later_one_and_is_cleared_once_it_has_passed() {
        let alarm = Alarm::new().unwrap();
        assert!(arm(&alarm, LONG) && arm(&alarm, Duration::from_millis(1)));
        assert!(becomes_readable(&alarm));
        assert!(arm(&alarm, LONG) && !alarm.is_readable());
    }

    #[test]
    fn a_rousing_is_cleared_by_the_next_arming_with_the_same_limit() {
        let alarm = Alarm::new().unwrap();
        assert!(arm(&alarm, LONG));
        alarm.rouse(Sleepers::EVENT_LOOP);
        assert!(becomes_readable(&alarm));
        assert!(arm(&alarm, LONG) && !alarm.is_readable());
    }
}
