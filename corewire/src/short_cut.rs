//! The short cut through a pass, on a calm core: the inline messages in shm's watched streams go straight to
//! their handlers. As soon as anything else turns up, a whole pass follows.

use std::ptr::NonNull;

use corewire_btl::Result;
use corewire_shm::Glance;

use crate::{
    engine::{
        Engine,
        handlers::{Arrived, Handler},
    },
    progress::Turn,
};

/// A stream's turn in a pass of glances ends once it has delivered so many messages.
const GLANCES: usize = 256;

impl Turn<'_> {
    /// Makes a pass. The core is calm.
    #[inline(always)]
    pub fn glance(&self) -> Result<usize> {
        let (core, mut stream, mut events, mut taken) = (self.0, 0, 0, 0);
        // SAFETY: the core is calm here, and each use below follows a check.
        let Some(mut calm) = (unsafe { core.with_calm(Engine::begin_glances) }) else { return Ok(0) };
        while calm {
            // SAFETY: the core is calm. A handler is dropped or run only by the thread that has the turn.
            unsafe {
                match core.with_calm(
                    #[inline(always)]
                    |engine| engine.glance(stream),
                ) {
                    Glance::Nothing => (stream, taken) = (stream + 1, 0),
                    Glance::Mail(Some(mut handler), incoming) => {
                        handler.as_mut().handle(core, &incoming.into());
                        (stream, taken, events, calm) = (stream + 1, 0, events + 1, core.is_calm());
                        // The caller's reply is waiting for this return.
                        if calm && core.with_calm(|engine| engine.watched_streams()) == stream {
                            return Ok(self.count_pass(events));
                        }
                    }
                    Glance::Record(Some(handler), incoming) => {
                        let count = self.deliver_run(handler, &incoming.into());
                        (taken, events, calm) = (taken + count, events + count, core.is_calm());
                        if taken >= GLANCES {
                            (stream, taken) = (stream + 1, 0);
                        }
                    }
                    glance @ (Glance::Mail(None, incoming) | Glance::Record(None, incoming)) => {
                        let mail = matches!(glance, Glance::Mail(..));
                        let notices = core.enter_and_bar(|engine| engine.serve_glance(incoming, mail));
                        let last = core.with_calm(|engine| engine.watched_streams()) == stream + 1;
                        core.stir();
                        if let Some(count @ 1..) = notices {
                            self.run_notices(count)?;
                        }
                        events += 1 + notices.unwrap_or(0);
                        // A flush may be waiting for this return, so the calm is reviewed in the next call.
                        if last && notices.is_some() {
                            return Ok(self.count_pass(events));
                        }
                        core.review_calm();
                        (stream, taken, calm) = (stream + 1, 0, core.is_calm());
                    }
                    Glance::End => {
                        core.with_calm(
                            #[inline(always)]
                            |engine| engine.end_glances(events, events < GLANCES),
                        );
                        return Ok(self.count_pass(events));
                    }
                    Glance::Unusual => break,
                }
            }
        }
        self.pass_after(events)
    }

    /// Delivers a message from a ring, and those like it that follow. Returns how many there were.
    ///
    /// # Safety
    ///
    /// A glance has just given the two.
    #[inline(always)]
    unsafe fn deliver_run(&self, mut handler: NonNull<dyn Handler>, first: &Arrived) -> usize {
        let core = self.0;
        // SAFETY: the caller's promise. While the core is calm the handler is still the tag's, and it ends the run.
        unsafe {
            handler.as_mut().handle(core, first);
            let run =
                if core.is_calm() { core.with_calm(|engine| engine.begin_run(first.peer)) } else { None };
            1 + run.map_or(0, |run| handler.as_mut().handle_run(core, first, run))
        }
    }
}
