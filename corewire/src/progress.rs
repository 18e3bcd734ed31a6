//! Progress: one thread at a time steps the engine, and runs user code between the steps with no lock held.

use std::{
    slice,
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
};

use corewire_btl::{ErrorKind, Result, error};

use crate::{
    Body, Message, Offer, PeerEvent, Tag,
    cell::Core,
    engine::{
        handlers::{Arrived, Handler},
        notices::Notice,
        receiving::Step,
    },
};

/// The right to step the engine and to run callbacks.
pub struct Turn<'a>(&'a Core);

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.runner.store(0, Release);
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
        self.take_turn()?.map_or(Ok(0), |turn| turn.pass())
    }

    /// Fails, once, for each death that no listener has heard of.
    #[inline(always)]
    pub fn report_unheard(&self) -> Result<()> {
        if self.has_unheard.load(Relaxed) { self.next_unheard() } else { Ok(()) }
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
    pub fn pass(&self) -> Result<usize> {
        let core = self.0;
        let mut events = 0;
        loop {
            let step = match core.with_if_single(|engine| engine.step()) {
                Some(step) => step,
                None => self.step_under_lock()?,
            };
            match step {
                // SAFETY: a handler is dropped or run only by the thread that has the turn, and not just now.
                Step::Deliver(mut handler, message) => self.deliver(unsafe { handler.as_mut() }, message),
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
        let passes = if events > 0 { &core.activity } else { &core.idle_passes };
        passes.store(passes.load(Relaxed) + 1, Release);
        Ok(events)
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

    #[inline(always)]
    fn deliver(&self, handler: &mut Handler, Arrived { peer, tag, header_len, data, len, offer }: Arrived) {
        // SAFETY: the engine lends these bytes until its next step.
        let bytes = |start: u8, len| unsafe { slice::from_raw_parts(data.as_ptr().add(start.into()), len) };
        let body =
            if offer == 0 { Body::Data(bytes(header_len, len)) } else { Body::Offer(self.offer(offer, len)) };
        handler(self.0, Message { peer, tag: Tag(tag), header: bytes(0, header_len.into()), body });
    }

    #[inline(never)]
    fn offer(&self, id: u64, len: usize) -> Offer {
        Offer::new(id, len, self.0.with(|engine| Ok(engine.dropped_offers())).unwrap_or_default())
    }

    /// Runs up to `count` notices. Those that they cause wait for the next pass.
    #[inline(never)]
    pub fn run_notices(&self, count: usize) -> Result<()> {
        let core = self.0;
        for _ in 0..count {
            let notice = match &core.notices {
                Some(queue) => queue.pop(),
                None => core.with(|engine| Ok(engine.notices.pop()))?,
            };
            match notice {
                Some(Notice::Complete(completion, result)) => completion.run(core, result),
                Some(Notice::Peer(peer, event)) => {
                    match (core.with(|engine| Ok(engine.handlers.listener()))?, event) {
                        // SAFETY: as for a handler.
                        (Some(mut listener), event) => unsafe { listener.as_mut()(core, peer, event) },
                        (None, PeerEvent::Failed(error)) if error.kind() != ErrorKind::PeerClosed => core
                            .with(|engine| {
                                engine.unheard.push_back(error);
                                core.has_unheard.store(true, Relaxed);
                                Ok(())
                            })?,
                        (None, _) => {}
                    }
                }
                Some(Notice::Discard(_)) | None => {}
            }
        }
        Ok(())
    }
}
