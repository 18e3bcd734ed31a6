//! The engine's side of the short cut through a pass: see `short_cut.rs`.

use std::ptr::NonNull;

use corewire_btl::{Incoming, Peer};
use corewire_shm::{Glance, Run, Shm};

use super::{Engine, handlers::Handler, wire::is_one_sided};

impl Engine {
    /// Whether a pass would do nothing but deliver what shm's watched streams hold.
    pub fn is_calm(&mut self) -> bool {
        !self.needs_pass()
            && !self.large.has_unanswered()
            && self.is_network_resting()
            && self.transports.shm.as_mut().is_some_and(|shm| shm.is_calm())
    }

    /// Whether glances will do for this pass. `None` means that there is to be no pass just yet.
    #[inline(always)]
    pub fn begin_glances(&mut self) -> Option<bool> {
        if !self.pace.before_look(self.transports.shm_traffic.sent) {
            return None;
        }
        Some(self.transports.shm.as_mut().is_some_and(|shm| shm.begin_glances()))
    }

    /// Ends a pass of glances that delivered so many `messages`, and perhaps `drained` every stream.
    #[inline(always)]
    pub fn end_glances(&mut self, messages: usize, drained: bool) {
        self.pace.after_look(messages, drained);
    }

    #[inline(always)]
    pub fn watched_streams(&self) -> usize {
        self.transports.shm.as_ref().map_or(0, Shm::watched_streams)
    }

    /// A message is for a handler, or with `None` for [`serve_glance`](Self::serve_glance).
    #[inline(always)]
    pub fn glance(&mut self, stream: usize) -> Glance<Option<NonNull<dyn Handler>>> {
        let Some(shm) = &mut self.transports.shm else { return Glance::End };
        let glance = shm.glance(stream, |tag| {
            self.handlers.ready(tag).map(Some).or_else(|| is_one_sided(tag).then_some(None))
        });
        if let Glance::Mail(Some(_), incoming) = glance {
            self.pace.note_mail(incoming.envelope.header_len == 0);
        }
        if matches!(glance, Glance::Mail(..) | Glance::Record(..)) {
            self.transports.shm_traffic.received += 1;
        }
        glance
    }

    /// Acts on a one-sided request or answer, and returns how many notices are due, or `None` if a pass is. The sender of
    /// `mail` is waiting, so it is answered at once.
    #[inline(never)]
    pub fn serve_glance(&mut self, incoming: Incoming, mail: bool) -> Option<usize> {
        match self.hear_one_sided(incoming) {
            Ok(()) if mail => self.pump_answers(incoming.peer),
            Ok(()) => self.activate(incoming.peer),
            Err(error) => {
                self.give_up_on(incoming.peer, error.within(format_args!("from {}", incoming.peer)))
            }
        }
        (!self.has_work()).then(|| self.notices.count())
    }

    /// # Safety
    ///
    /// As [`Shm::begin_run`](corewire_shm::Shm::begin_run).
    #[inline(always)]
    pub unsafe fn begin_run(&mut self, peer: Peer) -> Option<Run> {
        // SAFETY: the caller's promise.
        unsafe { self.transports.shm.as_mut()?.begin_run(peer) }
    }

    pub fn end_run(&mut self, peer: Peer, run: &Run) -> usize {
        let count = self.transports.shm.as_mut().map_or(0, |shm| shm.end_run(peer, run));
        self.transports.shm_traffic.received += count as u64;
        count
    }
}
