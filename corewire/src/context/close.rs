//! Closing.

use std::{
    fmt::Write as _,
    ptr::NonNull,
    sync::{MutexGuard, PoisonError, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use corewire_btl::{Result, params::Config};

use super::{Context, Mode, State, census, thread::ProgressThread};
use crate::{
    endpoint::Stage,
    logging, params,
    progress::{
        Worker,
        closing::{Exempt, Patience},
        helper::HelperThread,
        wait::EXPLAIN_AFTER,
    },
};

/// The deadline, where the user has set none and one applies.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How long word of the close is repeated to a peer that lacks nothing else.
const COURTESY: Duration = Duration::from_secs(3);
/// The same, if that peer may be this thread's own.
const BRIEF_COURTESY: Duration = Duration::from_millis(100);
/// The longest time between two looks at the deadlines.
const INTERVAL: Duration = Duration::from_millis(250);

/// For a context that nobody has been given, or that is dropped by a panic.
pub const NO_PATIENCE: Patience =
    Patience { exempt: Exempt::Nobody, timeout: Duration::ZERO, courtesy: Duration::ZERO };

pub fn patience(config: &Config) -> Patience {
    let (exempt, timeout) = match config.time_or_word(&params::CLOSE_TIMEOUT) {
        Ok(timeout) => (Exempt::Nobody, timeout),
        Err("never") => (Exempt::Everybody, TIMEOUT),
        Err(_) => (Exempt::Ranks, TIMEOUT),
    };
    Patience { exempt, timeout, courtesy: timeout.min(COURTESY) }
}

impl<M: Mode> Context<M> {
    /// Closes the context, and says whether all that was sent will arrive. Dropping it does the same, and prints any
    /// error on standard error.
    ///
    /// It declines the offers that are open, and delivers no more messages. It waits until what was accepted for each
    /// live peer would survive this process's exit, but not until handlers have run.
    ///
    /// For the ranks of its job there is no deadline. Any other peer is given up after 30 s without a sign of progress,
    /// and so is a rank that leaves an offer unanswered, or any rank after an abort, or while this process is also in
    /// another job. `COREWIRE_CLOSE_TIMEOUT` sets one deadline for all. When one passes, the error is
    /// [`TimedOut`](crate::ErrorKind::TimedOut), and the peer sees a death.
    ///
    /// Once its own large sends and one-sided operations have ended, it serves no emulated put, get or atomic. A peer
    /// that asks for one sees the close at once.
    pub fn close(self) -> Result<()> {
        self.shut_down()
    }

    /// As [`close`](Self::close), but gives up on any peer after `timeout` without a sign of progress.
    pub fn close_within(mut self, timeout: Duration) -> Result<()> {
        self.stop_threads();
        self.state_mut().patience =
            Patience { exempt: Exempt::Nobody, timeout, courtesy: timeout.min(COURTESY) };
        self.shut_down()
    }

    pub(super) fn enter_census(&self) {
        self.censuses().for_each(census::Census::enter);
    }

    fn censuses(&self) -> impl Iterator<Item = &'static census::Census> {
        [&census::CONTEXTS].into_iter().chain((self.state().size > 1).then_some(&census::RANKS))
    }

    pub(super) fn threads(&self) -> MutexGuard<'_, (Option<HelperThread>, Option<ProgressThread>)> {
        self.state().threads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop_threads(&self) {
        let (helper, progress_thread) = std::mem::take(&mut *self.threads());
        drop(progress_thread);
        helper.into_iter().for_each(|helper| helper.stop(self.core()));
    }

    pub(super) fn shut_down(&self) -> Result<()> {
        self.stop_threads();
        if self.state().closed.swap(true, Relaxed) || !self.core().origin.is_here() {
            return Ok(());
        }
        self.censuses().for_each(census::Census::leave);
        self.core().quietly(|worker| worker.begin_close())?;
        let drained = self.wait_out_stage();
        self.core().quietly(|worker| worker.stack.endpoints.stage = Stage::Lingering)?;
        let lingered = self.wait_out_stage();
        let loss = self.core().quietly(Worker::end_close)?;
        while let count @ 1.. =
            self.core().with(|worker| Ok(worker.stack.endpoints.completions.notices.len()))?
        {
            self.core().take_turn()?.map_or(Ok(()), |turn| turn.run_notices(count))?;
        }
        self.print_stats()?;
        drained.and(lingered).and(loss.map_or(Ok(()), Err))
    }

    fn wait_out_stage(&self) -> Result<()> {
        let (started, mut explained) = (Instant::now(), false);
        loop {
            let patience = self.present_patience();
            let interval = INTERVAL.min(patience.courtesy / 4);
            if self.wait_for_peers(Some(interval), |worker| Ok(worker.advance_close()))?.is_none()
                || !self.core().with(|worker| Ok(worker.check_deadlines(patience)))?
            {
                return Ok(());
            }
            if started.elapsed() >= EXPLAIN_AFTER && !std::mem::replace(&mut explained, true) {
                self.core().explain_wait()?;
            }
        }
    }

    fn present_patience(&self) -> Patience {
        let mut patience = if thread::panicking() { NO_PATIENCE } else { self.state().patience };
        if let Some(timeout) = self.core().timeout().filter(|_| !thread::panicking()) {
            patience = Patience { exempt: Exempt::Nobody, timeout, courtesy: timeout.min(COURTESY) };
        }
        // The awaited rank may be that other context, or be waiting for it.
        if patience.exempt == Exempt::Ranks && !census::RANKS.is_empty() {
            patience.exempt = Exempt::Nobody;
        }
        if !census::CONTEXTS.is_empty() {
            patience.courtesy = patience.courtesy.min(BRIEF_COURTESY);
        }
        patience
    }

    fn print_stats(&self) -> Result<()> {
        let Some(rank) = self.state().stats else { return Ok(()) };
        for (transport, counters) in self.core().with(|worker| Ok(worker.counters()))? {
            if counters
                .iter()
                .any(|&(name, count)| matches!(name, "sent" | "received" | "accessed") && count > 0)
            {
                let mut line = format!("corewire: rank {rank} {transport}");
                counters.iter().for_each(|(name, count)| _ = write!(line, " {name}={count}"));
                logging::print_line(line);
            }
        }
        Ok(())
    }
}

impl<M: Mode> Drop for Context<M> {
    fn drop(&mut self) {
        /// Frees the state, also if a callback panics. The threads have stopped before any runs.
        struct Owned(NonNull<State>);
        impl Drop for Owned {
            fn drop(&mut self) {
                // SAFETY: it came from a box, and this is the context's last use.
                drop(unsafe { Box::from_raw(self.0.as_ptr()) });
            }
        }
        let _state = Owned(self.state);
        if let Err(error) = self.shut_down() {
            logging::print_line(format_args!(
                "corewire: a context that was dropped did not close cleanly: {error}"
            ));
        }
    }
}
