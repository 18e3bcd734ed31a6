//! The descriptors that a context sleeps on: by itself in a wait, or in the user's own event loop.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use corewire_btl::{Error, Result, Sleep, StdioGuard};
use rustix::{
    event::{self, EventfdFlags, PollFd, PollFlags, epoll},
    io::{self, Errno},
    time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec},
};

use super::Sleepers;

const NEVER: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// One descriptor that stands for all of a sleep's terms.
#[derive(Debug)]
struct Bundle {
    epoll: OwnedFd,
    timer: Timer,
}

#[derive(Debug)]
pub struct Alarm {
    bell: OwnedFd,
    /// Whether the user has asked for a wait to end, and none has yet.
    pub woken: AtomicBool,
    /// Whether it has rung since the descriptor was last armed.
    rung: AtomicBool,
    bundle: OnceLock<Bundle>,
}

impl Alarm {
    pub fn new() -> Result<Self> {
        let _stdio = StdioGuard::new();
        let bell = event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bell = bell.map_err(|cause| Error::system("create an eventfd", cause))?;
        Ok(Self {
            bell,
            woken: AtomicBool::new(false),
            rung: AtomicBool::new(false),
            bundle: OnceLock::new(),
        })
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
        if let Some(bundle) = self.bundle.get().filter(|_| sleepers.contains(Sleepers::EVENT_LOOP)) {
            let _ = bundle.timer.set(Some(Duration::ZERO));
        }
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
        Ok(self.bundle()?.epoll.as_fd())
    }

    /// Makes that descriptor readable when one of the terms is met. Returns false if there must be no sleep.
    pub fn set(&self, terms: &Sleep) -> Result<bool> {
        let bundle = self.bundle()?;
        descriptors(terms)
            .try_for_each(|descriptor| bundle.watch(descriptor))
            .and_then(|()| bundle.timer.set(terms.limit()))
            .map_err(|cause| Error::system("arm the context's descriptor", cause))?;
        // Setting the timer has undone any earlier ring.
        Ok(!self.rung.swap(false, Ordering::AcqRel) && terms.limit() != Some(Duration::ZERO))
    }

    /// Whether that descriptor is readable.
    pub fn is_readable(&self) -> bool {
        let is_readable =
            |bundle: &Bundle| event::poll(&mut [PollFd::new(&bundle.epoll, PollFlags::IN)], Some(&NEVER));
        self.bundle.get().is_some_and(|bundle| is_readable(bundle) != Ok(0))
    }

    fn bundle(&self) -> Result<&Bundle> {
        match self.bundle.get() {
            Some(bundle) => Ok(bundle),
            None => Bundle::new()
                .map(|bundle| self.bundle.get_or_init(|| bundle))
                .map_err(|cause| Error::system("create the context's descriptor", cause)),
        }
    }
}

impl Bundle {
    fn new() -> Result<Self, Errno> {
        let _stdio = StdioGuard::new();
        let bundle = Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, timer: Timer::new()? };
        bundle.watch(bundle.timer.as_fd()).map(|()| bundle)
    }

    fn watch(&self, descriptor: BorrowedFd<'_>) -> Result<(), Errno> {
        match epoll::add(&self.epoll, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN) {
            Err(Errno::EXIST) => Ok(()),
            result => result,
        }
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
