//! Making progress, and waiting.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    sync::atomic::Ordering::{Acquire, Relaxed},
    time::{Duration, Instant},
};

use corewire_btl::{Peer, Result, error};

use super::{Context, Mode};
use crate::progress::Worker;

/// The [`descriptor`](Context::descriptor).
impl<M: Mode> AsFd for Context<M> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.core().alarm.as_fd()
    }
}

impl<M: Mode> AsRawFd for Context<M> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<M: Mode> Context<M> {
    /// Does a bounded amount of work, fairly between peers, and runs the handlers and callbacks that are due.
    /// Returns how many things happened: 0 if nothing did, or if another thread is making progress.
    #[inline(always)]
    pub fn progress(&self) -> Result<usize> {
        let events = self.core().progress()?;
        self.core().report_unheard().map(|()| events)
    }

    /// Makes progress until `done` is true. It polls for `COREWIRE_SPIN`, and then sleeps.
    ///
    /// If `done` depends on anything but this context's callbacks and regions, call [`wake`](Self::wake) on a change.
    pub fn wait_until(&self, mut done: impl FnMut() -> bool) -> Result<()> {
        self.wait_within(None, &mut done)
    }

    /// As [`wait_until`](Self::wait_until), but fails with [`TimedOut`](crate::ErrorKind::TimedOut) once
    /// `timeout` has passed.
    pub fn wait_for(&self, timeout: Duration, mut done: impl FnMut() -> bool) -> Result<()> {
        self.wait_within(Some(timeout), &mut done)
    }

    /// Makes progress until something has happened, or [`wake`](Self::wake) is called. Returns false if
    /// `timeout` passes first.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        let (core, before) = (self.core(), self.core().activity.load(Acquire));
        let woken = || core.alarm.woken.load(Relaxed) && core.alarm.woken.swap(false, Acquire);
        self.wait_in_company(timeout, || {
            core.report_unheard().map(|()| core.activity.load(Acquire) != before || woken())
        })
    }

    /// Ends a [`wait`](Self::wait), has each other wait look at its condition again, and makes the
    /// [`descriptor`](Self::descriptor) readable.
    pub fn wake(&self) {
        self.core().alarm.ring();
    }

    /// A descriptor for your own `epoll` or `poll` loop. Call [`arm`](Self::arm) before each sleep, and
    /// [`progress`](Self::progress) when it is readable. Never read from it.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.core().alarm.descriptor()
    }

    /// Makes the [`descriptor`](Self::descriptor) readable as soon as there is work. It must be this
    /// thread's last call before it sleeps. If it returns false, make progress instead of sleeping.
    pub fn arm(&self) -> Result<bool> {
        self.core().arm()
    }

    /// Waits until every send, put, get and atomic is locally complete. A large send is so only when its
    /// receiver has answered.
    pub fn flush_sent(&self) -> Result<()> {
        let awaited = self.wait_for_peers(self.core().timeout(), |worker| Ok(worker.awaited_peer()))?;
        awaited.map_or(Ok(()), |peer| {
            Err(self.timed_out().within(format_args!("{peer} has not taken everything")))
        })
    }

    /// Makes progress until all that had arrived has been taken in. It waits for no peer.
    pub fn flush_received(&self) -> Result<()> {
        /// More passes than it takes to empty the largest ring a line at a time. A flood holds the call no longer.
        const MOST_PASSES: u64 = 4352;
        let (core, passes) =
            (self.core(), || (self.core().idle_passes.load(Acquire), self.core().activity.load(Acquire)));
        core.quietly(|worker| worker.stack.endpoints.look_for_new_peers())?;
        let (idle, busy) = passes();
        // The first idle pass may have begun before this call, on another thread.
        let done = || passes().0 >= idle + 2 || passes().1 >= busy + MOST_PASSES;
        core.wait_until(None, &mut || {
            core.end_nap();
            Ok(done())
        })?;
        // A pass that the helper has cut short counts as idle.
        self.catch_up()
    }

    /// Runs the handlers of the messages that the helper has kept, which came before whatever has just ended a wait.
    pub(super) fn catch_up(&self) -> Result<()> {
        let core = self.core();
        let arrivals = core.quietly(|worker| worker.am.has_claimed().then(|| worker.am.arrivals()))?;
        // The helper may end a pass early. A thread that has the turn runs them itself.
        while let Some(arrivals) = arrivals
            && core.quietly(|worker| worker.am.has_claimed_among(arrivals))?
            && let Some(turn) = core.take_turn()?
        {
            turn.pass()?;
        }
        Ok(())
    }

    pub(super) fn wait_within(
        &self,
        timeout: Option<Duration>,
        done: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        self.try_wait_within(timeout, || Ok(done()))
    }

    pub(super) fn try_wait_within(
        &self,
        timeout: Option<Duration>,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let done = || if done()? { Ok(true) } else { self.core().report_unheard().map(|()| false) };
        match self.wait_in_company(timeout, done)? {
            true => Ok(()),
            false => Err(error!(TimedOut, "the wait did not end within {:?}", timeout.unwrap_or_default())),
        }
    }

    /// As [`Core::wait_until`], but it fails once no peer is left that could end the wait.
    #[inline]
    fn wait_in_company(
        &self,
        mut timeout: Option<Duration>,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<bool> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let mut is_deserted = false;
            // Asked first, so that `done` sees all that came before the last peer's end.
            let ended = self.core().wait_until(timeout, &mut || {
                let was_deserted = self.core().is_deserted()?;
                let is_done = done()?;
                is_deserted = was_deserted && !is_done;
                Ok(is_done || is_deserted)
            })?;
            if !is_deserted {
                return Ok(ended);
            }
            // What this context has sent to itself may be in a transport, and so may a new peer's call.
            self.flush_received()?;
            match (self.core().is_deserted()?, done()?) {
                (_, true) => return Ok(true),
                (true, false) => {
                    return Err(error!(PeerClosed, "every other rank has ended, so the wait never would"));
                }
                (false, false) => timeout = deadline.map(|deadline| deadline - Instant::now()),
            }
        }
    }

    /// Waits until `awaited` names no peer, and the callbacks then due have run. Returns the peer that it
    /// still names at the timeout.
    pub(super) fn wait_for_peers(
        &self,
        timeout: Option<Duration>,
        awaited: impl Fn(&mut Worker) -> Result<Option<Peer>>,
    ) -> Result<Option<Peer>> {
        let mut last = None;
        self.core().wait_until(timeout, &mut || {
            last = self.core().with(&awaited)?;
            Ok(last.is_none())
        })?;
        self.await_callbacks()?;
        Ok(last)
    }

    /// Returns once the callbacks that are due have returned, on whichever thread.
    #[inline(never)]
    pub(super) fn await_callbacks(&self) -> Result<()> {
        let (core, (due, pushed)) = (
            self.core(),
            self.core().with(|worker| {
                Ok((
                    worker.stack.endpoints.completions.notices.len(),
                    worker.stack.endpoints.completions.notified,
                ))
            })?,
        );
        if core.is_shared {
            core.wait_until(None, &mut || Ok(core.has_run(pushed))).map(drop)
        } else {
            core.take_turn()?.map_or(Ok(()), |turn| turn.run_notices(due))
        }
    }
}
