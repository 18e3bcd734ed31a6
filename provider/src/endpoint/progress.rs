//! Automatic progress: a thread that stands in for a user who has stopped polling.
//!
//! On standby it only looks at the count of the user's polls. Once that has stood still for a tick, it makes progress
//! itself, and sleeps on the context's descriptor. The user's next poll makes that readable, and puts it back on standby.

use std::{
    mem,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    panic::{self, AssertUnwindSafe},
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::Duration,
};

use corewire::{
    Error,
    btl::{StdioGuard, fork::Origin, thread},
};
use rustix::{
    event::{self, EventfdFlags, PollFd, PollFlags},
    io,
};

use super::Endpoint;

const TICK: Duration = Duration::from_millis(4);

/// How often the user has made progress on an endpoint. It changes only inside the serializer.
#[derive(Default)]
pub struct Polls(AtomicU64);

impl Polls {
    #[inline(always)]
    pub fn count(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Relaxed);
    }
}

/// Dropping it ends the thread.
pub struct ProgressThread {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
    origin: Origin,
}

impl ProgressThread {
    /// # Safety
    ///
    /// It is dropped before the endpoint closes.
    pub unsafe fn start(endpoint: &Endpoint) -> corewire::Result<Self> {
        let _stdio = StdioGuard::new();
        let stop = event::eventfd(0, EventfdFlags::CLOEXEC)
            .map_err(|cause| Error::system("create an eventfd", cause))?;
        // SAFETY: the caller's promise.
        let (endpoint, descriptor): (&'static Endpoint, _) = unsafe {
            (
                NonNull::from(endpoint).as_ref(),
                BorrowedFd::borrow_raw(endpoint.context.descriptor()?.as_raw_fd()),
            )
        };
        let stop = Arc::new(stop);
        let its_stop = stop.clone();
        let thread =
            thread::spawn_without_signals("corewire-fi", move || endpoint.stand_by(descriptor, &its_stop));
        let thread = thread.map_err(|cause| Error::system("start the progress thread", cause))?;
        Ok(Self { stop, thread: Some(thread), origin: Origin::here() })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        if !self.origin.is_here() {
            // A forked child has no such thread, and its descriptor is the parent's.
            return mem::forget(self.thread.take());
        }
        let _ = io::write(&self.stop, &1u64.to_ne_bytes());
        self.thread.take().map(JoinHandle::join);
    }
}

impl Endpoint {
    fn stand_by(&self, descriptor: BorrowedFd<'_>, stop: &OwnedFd) {
        thread::ask_for_short_slices();
        let (mut polls, mut state) = (self.polls.0.load(Relaxed), State::Standby);
        loop {
            let (watched, timeout) = match state {
                State::Standby => (1, Some(TICK)),
                State::Busy => (1, Some(Duration::ZERO)),
                State::Armed => (2, None),
            };
            let mut all = [PollFd::new(stop, PollFlags::IN), PollFd::new(&descriptor, PollFlags::IN)];
            let _woken =
                event::poll(&mut all[..watched], timeout.and_then(|time| time.try_into().ok()).as_ref());
            if !all[0].revents().is_empty() {
                return;
            }
            let before = mem::replace(&mut polls, self.polls.0.load(Relaxed));
            state = if before == polls { self.stand_in() } else { State::Standby };
        }
    }

    /// Makes one pass. An error is left for the user's next call to meet.
    fn stand_in(&self) -> State {
        let Some(_guard) = self.serializer.try_enter_as_helper() else { return State::Standby };
        let pass = || Ok::<_, Error>(self.context.progress()? == 0 && self.context.arm()?);
        match panic::catch_unwind(AssertUnwindSafe(pass)) {
            Ok(Ok(true)) => State::Armed,
            Ok(Ok(false)) if !self.serializer.is_wanted() => State::Busy,
            _ => State::Standby,
        }
    }
}

enum State {
    Standby,
    Busy,
    Armed,
}
