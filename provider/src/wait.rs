//! Blocking on a queue or a counter, and the descriptor for a user who does that themselves.
//!
//! The descriptor stands for those of the endpoints that may bring an event, and for a bell. The bell is rung by an
//! event that another thread or another call brings about.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use corewire::btl::StdioGuard;
use corewire_libfabric_sys::*;
use rustix::{
    event::{self, EventfdFlags, PollFd, PollFlags, epoll},
    io,
};

use crate::{
    endpoint::Endpoints,
    errno::{Errno, Result},
    object::output,
    serializer::Serializer,
};

/// A wait polls for this long, then yields between polls, and then sleeps, as corewire's own do.
const YIELD_AFTER: Duration = Duration::from_micros(2);
const SLEEP_AFTER: Duration = Duration::from_micros(100);

pub struct Waiter {
    kind: fi_wait_obj,
    descriptors: Option<Arc<Descriptors>>,
    /// Somebody may be asleep, and the bell has not been rung for them.
    is_armed: Cell<bool>,
    /// The threads that are in a blocking call, and have yet to wake.
    sleepers: Cell<usize>,
}

pub struct Descriptors {
    epoll: OwnedFd,
    bell: OwnedFd,
}

impl Descriptors {
    fn new() -> Result<Self> {
        let _stdio = StdioGuard::new();
        let bell = event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let descriptors = Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, bell };
        descriptors.watch(descriptors.bell.as_fd()).map(|()| descriptors)
    }

    pub fn watch(&self, descriptor: BorrowedFd<'_>) -> Result<()> {
        match epoll::add(&self.epoll, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN) {
            Ok(()) | Err(io::Errno::EXIST) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// It need not have been watched.
    pub fn unwatch(&self, descriptor: BorrowedFd<'_>) {
        let _ = epoll::delete(&self.epoll, descriptor);
    }

    pub fn ring(&self) {
        let _ = io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Waiter {
    pub fn new(kind: fi_wait_obj) -> Result<Self> {
        let descriptors = match kind {
            FI_WAIT_NONE | FI_WAIT_YIELD => None,
            FI_WAIT_UNSPEC | FI_WAIT_FD => Some(Descriptors::new()?.into()),
            _ => return Err(Errno::NOT_IMPLEMENTED),
        };
        let kind = if descriptors.is_some() { FI_WAIT_FD } else { kind };
        Ok(Self { kind, descriptors, is_armed: false.into(), sleepers: 0.into() })
    }

    /// Follows every event.
    #[inline(always)]
    pub fn notify(&self) {
        if self.is_armed.get() {
            self.is_armed.set(false);
            self.ring();
        }
    }

    /// Any thread may call it at any time.
    #[cold]
    pub fn ring(&self) {
        self.descriptors.iter().for_each(|descriptors| descriptors.ring());
    }

    /// Makes the descriptor readable at the next event. It answers `AGAIN` if there must be no sleep.
    pub fn arm(&self, endpoints: &Endpoints) -> Result<()> {
        let descriptors = self.descriptors.as_ref().ok_or(Errno::INVALID)?;
        // To silence the bell now would take it from a thread that it has been rung for.
        Errno::AGAIN.unless(self.is_armed.get() || self.sleepers.get() == 0)?;
        let _ = io::read(&descriptors.bell, &mut [0; 8]);
        self.is_armed.set(true);
        endpoints.arm(descriptors)
    }

    /// Calls `poll`, which makes progress, until it does not answer `AGAIN`, or for `timeout` milliseconds. It does not
    /// sleep if the wait `is_over` for a reason that [rings](Self::ring). A signal that is caught ends it with `AGAIN`.
    ///
    /// With no wait object it yields. The manual forbids that call, but fabtests make it.
    pub fn block<T>(
        &self,
        (serializer, endpoints): (&Serializer, &Endpoints),
        timeout: c_int,
        is_over: impl Fn() -> bool,
        mut poll: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let (timeout, mut start) = (u64::try_from(timeout).ok().map(Duration::from_millis), None);
        loop {
            let guard = serializer.enter();
            match poll() {
                Err(Errno::AGAIN) if is_over() => {
                    // It is over for the other sleepers too, whose bell this thread may have silenced.
                    self.notify();
                    return Err(Errno::AGAIN);
                }
                Err(Errno::AGAIN) => {}
                ended => return ended,
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let left =
                timeout.map(|timeout| timeout.checked_sub(waited).ok_or(Errno::TIMED_OUT)).transpose()?;
            match self
                .descriptors
                .as_deref()
                .filter(|_| waited >= SLEEP_AFTER)
                .map(|all| (all, self.arm(endpoints)))
            {
                Some((Descriptors { epoll, .. }, Ok(()))) if !is_over() => {
                    self.sleepers.update(|count| count + 1);
                    drop(guard);
                    let left = left.and_then(|left| left.try_into().ok());
                    let slept = event::poll(&mut [PollFd::new(epoll, PollFlags::IN)], left.as_ref());
                    let _guard = serializer.enter();
                    self.sleepers.update(|count| count - 1);
                    slept.map_err(
                        |errno| if errno == io::Errno::INTR { Errno::AGAIN } else { errno.into() },
                    )?;
                }
                Some((_, Err(errno))) if errno != Errno::AGAIN => return Err(errno),
                _ if waited >= YIELD_AFTER => {
                    drop(guard);
                    thread::yield_now();
                }
                _ => {}
            }
        }
    }

    /// `fi_control`.
    ///
    /// # Safety
    ///
    /// `argument` is null, or what the manual has for `command`.
    pub unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result<()> {
        let value = match command as u32 {
            FI_GETWAIT => self.descriptors.as_ref().ok_or(Errno::NO_DATA)?.epoll.as_raw_fd(),
            FI_GETWAITOBJ => self.kind as c_int,
            _ => return Err(Errno::NOT_IMPLEMENTED),
        };
        // SAFETY: the caller's promise.
        unsafe { output(argument.cast()) }.map(|place| *place = value)
    }
}
