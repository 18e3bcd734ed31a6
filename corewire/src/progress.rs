//! Progress: one thread at a time steps the engine, and runs user code between the steps with no lock held.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use corewire_btl::{Result, error};

use crate::{
    cell::Core,
    engine::{notices::Notice, receiving::Step},
};

/// The right to step the engine and to run callbacks.
pub struct Turn<'a>(pub &'a Core);

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.runner.store(0, Release);
    }
}

/// Counts a shared context's notice as run, also when its callback panics.
struct Counted<'a>(&'a Core);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.notices_run.fetch_add(1, Release);
    }
}

/// A number that no other live thread has.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Core {
    /// `None` means that another thread has the turn.
    #[inline(always)]
    pub fn take_turn(&self) -> Result<Option<Turn<'_>>> {
        if self.shared {
            return self.compete_for_turn();
        }
        self.check_not_in_callback()?;
        self.runner.store(1, Relaxed);
        Ok(Some(Turn(self)))
    }

    #[inline(always)]
    pub fn check_not_in_callback(&self) -> Result<()> {
        match self.runner.load(Relaxed) {
            0 => Ok(()),
            runner if self.shared && runner != this_thread() => Ok(()),
            _ => Err(error!(Invalid, "a handler or callback may not make progress, wait or close")),
        }
    }

    #[inline(never)]
    fn compete_for_turn(&self) -> Result<Option<Turn<'_>>> {
        if self.runner.load(Relaxed) != 0
            || self.runner.compare_exchange(0, this_thread(), Acquire, Relaxed).is_err()
        {
            return self.check_not_in_callback().map(|()| None);
        }
        Ok(Some(Turn(self)))
    }

    /// Makes one pass, unless another thread is at it. Returns how many things happened.
    #[inline(always)]
    pub fn progress(&self) -> Result<usize> {
        if self.is_calm() && self.runner.load(Relaxed) == 0 {
            self.runner.store(1, Relaxed);
            return Turn(self).glance();
        }
        self.progress_in_full()
    }

    #[inline(never)]
    fn progress_in_full(&self) -> Result<usize> {
        let Some(turn) = self.take_turn()? else { return Ok(0) };
        self.review_calm();
        if self.is_calm() { turn.glance() } else { turn.pass() }
    }

    /// Fails, once, for each death that no listener has heard of.
    #[inline(always)]
    pub fn report_unheard(&self) -> Result<()> {
        if self.has_unheard.load(Relaxed) { self.next_unheard() } else { Ok(()) }
    }

    /// Whether nothing can happen any more: see [`Engine::is_deserted`](crate::engine::Engine::is_deserted).
    #[inline(always)]
    pub fn is_deserted(&self) -> Result<bool> {
        if !self.was_alone.load(Relaxed) {
            return Ok(false);
        }
        self.query(|engine| {
            Ok(engine.is_deserted() && self.notices_run.load(Acquire) >= engine.notices.pushed())
        })
    }

    #[cold]
    fn next_unheard(&self) -> Result<()> {
        self.with(|engine| {
            self.has_unheard.store(engine.unheard.len() > 1, Relaxed);
            engine.unheard.pop_front().map_or(Ok(()), Err)
        })
    }
}

impl Turn<'_> {
    #[inline(always)]
    pub fn count_pass(&self, events: usize) -> usize {
        let passes = if events > 0 { &self.0.activity } else { &self.0.idle_passes };
        passes.store(passes.load(Relaxed) + 1, Release);
        events
    }

    #[inline]
    pub fn pass(&self) -> Result<usize> {
        self.pass_after(0)
    }

    /// Makes a whole pass, which counts as one with the glances that have just delivered so many `events`.
    #[inline(never)]
    pub fn pass_after(&self, mut events: usize) -> Result<usize> {
        self.0.stir();
        let core = self.0;
        loop {
            let step = match core.step_if_single(
                #[inline(always)]
                |engine| engine.step(),
            ) {
                Some(step) => step,
                None => self.step_under_lock()?,
            };
            match step {
                // SAFETY: a handler is dropped or run only by the thread that has the turn, and not just now.
                Step::Deliver(mut handler, message) => unsafe { handler.as_mut() }.handle(core, &message),
                Step::Notify { notices } => {
                    self.run_notices(notices)?;
                    events += notices;
                }
                Step::End { busy, notices } => {
                    if notices > 0 {
                        self.run_notices(notices)?;
                    }
                    events += busy + notices;
                    break;
                }
            }
            events += 1;
        }
        Ok(self.count_pass(events))
    }

    #[inline(never)]
    fn step_under_lock(&self) -> Result<Step> {
        self.0.with_sleepers(|engine, sleepers| {
            // A pass undoes the arming, so an event loop on another thread has to arm again.
            if sleepers.event_loop {
                self.0.alarm.rouse(&std::mem::take(sleepers));
            }
            engine.step()
        })
    }

    /// Runs up to `count` notices. Those that they cause wait for the next pass.
    #[inline(never)]
    pub fn run_notices(&self, count: usize) -> Result<()> {
        let core = self.0;
        for _ in 0..count {
            let notice = match &core.notices {
                Some(queue) => core.check_sound().map(|()| queue.pop())?,
                None => core.with(|engine| Ok(engine.notices.pop()))?,
            };
            let _counted = (core.shared && notice.is_some()).then(|| Counted(core));
            match notice {
                Some(Notice::Complete(completion, result)) => completion.run(core, result),
                Some(Notice::Peer(peer, event)) => {
                    let listener = core.with(|engine| {
                        let listener = engine.listener_for(peer, &event);
                        core.has_unheard.store(!engine.unheard.is_empty(), Relaxed);
                        core.was_alone.store(engine.is_alone(), Relaxed);
                        Ok(listener)
                    })?;
                    if let Some(mut listener) = listener {
                        // SAFETY: as for a handler.
                        unsafe { listener.as_mut()(core, peer, event) }
                    }
                }
                Some(Notice::Discard(_)) | None => {}
            }
        }
        Ok(())
    }
}
