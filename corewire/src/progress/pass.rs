//! The poll loop. One thread at a time has the *turn*: it steps the worker, and runs user code between the steps with
//! no lock held.

use std::{
    hint,
    mem::MaybeUninit,
    ptr::{self, NonNull},
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use corewire_btl::{Envelope, Error, ErrorKind, Incoming, Peer, Result, error};

use super::{ANY, BIASED, Core, SOLO, Sleepers, Worker, sync::this_thread};
use crate::{
    completion::{Caller, Completion, Notice},
    endpoint::{
        Pending, Polled,
        transports::Route,
        wire::{Received, Record},
    },
    proto::{
        am::{self, Delivery},
        matching::wire::Envelope as Matched,
    },
};

/// The right to poll and to run callbacks.
pub struct Turn<'a>(&'a Core);

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.runner.store(0, Release);
    }
}

/// What a step among the other transports has come to.
enum Step {
    Deliver(Delivery),
    /// So many notices are due before anything else.
    Notify(usize),
    /// The worker has acted on something by itself.
    Again,
    End,
}

impl Core {
    /// Makes one pass, unless another thread is at it. Returns how many things happened.
    #[inline(always)]
    pub fn progress(&self) -> Result<usize> {
        if self.runner.load(Relaxed) != 0 {
            hint::cold_path();
            self.check_not_in_callback().map(|()| 0)
        } else if self.lock.is_solo() {
            // SAFETY: that has just been tested.
            unsafe { self.try_pass::<SOLO>() }
        } else {
            // SAFETY: that way asks for nothing.
            unsafe { self.try_pass::<BIASED>() }
        }
    }

    #[inline(never)]
    fn try_pass_by_mutex(&self) -> Result<usize> {
        // SAFETY: that way asks for nothing.
        unsafe { self.try_pass::<ANY>() }
    }

    /// # Safety
    ///
    /// As [`step`](Self::step).
    #[inline(always)]
    unsafe fn try_pass<const WAY: u8>(&self) -> Result<usize> {
        // SAFETY: the caller's promise.
        let begun = unsafe {
            self.step::<WAY, _>(
                #[inline(always)]
                |worker| {
                    let may_look = worker.backoff.before_look(worker.stack.endpoints.sent_locally())
                        || worker.needs_pass();
                    Some((may_look.then(|| self.try_turn())??, worker.begin_pass()))
                },
            )
        };
        match begun {
            // SAFETY: as above.
            Some(Some((turn, is_due))) => unsafe {
                turn.receive::<WAY>(if is_due { turn.tend()? } else { 0 })
            },
            Some(None) => Ok(0),
            None if WAY == ANY => self.quietly(|_| 0),
            None => self.try_pass_by_mutex(),
        }
    }

    /// `None` means that another thread has the turn.
    pub fn take_turn(&self) -> Result<Option<Turn<'_>>> {
        self.check_not_in_callback()?;
        self.quietly(|_| self.try_turn())
    }

    #[inline(always)]
    pub fn check_not_in_callback(&self) -> Result<()> {
        match self.runner.load(Relaxed) {
            0 => Ok(()),
            runner if self.is_shared && runner != this_thread() => Ok(()),
            _ => Err(error!(Invalid, "a handler or callback may not make progress, wait or close")),
        }
    }

    /// Fails, once, for each death that no listener has heard of.
    #[inline(always)]
    pub fn report_unheard(&self) -> Result<()> {
        if self.has_unheard.load(Relaxed) { self.next_unheard() } else { Ok(()) }
    }

    /// Whether nothing can happen any more: see [`Worker::is_deserted`].
    #[inline(always)]
    pub fn is_deserted(&self) -> Result<bool> {
        Ok(self.was_alone.load(Relaxed)
            && self.quietly(|worker| worker.is_deserted() && self.is_settled(worker))?)
    }

    /// False if [`why_forsaken`](Self::why_forsaken) surely has no reason.
    #[inline(always)]
    pub fn may_be_forsaken(&self) -> bool {
        self.has_unheard.load(Relaxed) || self.was_alone.load(Relaxed)
    }

    /// Why a wait for a message from any peer should end, if it should: a death that no listener has heard of, which is
    /// given once, or the end of every other rank.
    #[cold]
    pub fn why_forsaken(&self, worker: &mut Worker) -> Option<Error> {
        let death = worker.listening.unheard.pop_front();
        self.has_unheard.store(!worker.listening.unheard.is_empty(), Relaxed);
        self.was_alone.fetch_and(worker.is_alone(), Relaxed);
        let is_deserted = worker.is_alone() && !worker.needs_pass() && self.is_settled(worker);
        death.or_else(|| {
            is_deserted.then(|| error!(PeerClosed, "every other rank has ended, so no message can come"))
        })
    }

    /// Takes back such a `reason` that has not been reported after all.
    #[cold]
    pub fn unhear(&self, worker: &mut Worker, reason: Error) {
        if reason.kind() != ErrorKind::PeerClosed {
            worker.listening.unheard.push_front(reason);
            self.has_unheard.store(true, Relaxed);
        }
    }

    /// Whether every callback that has been due has returned.
    #[inline(always)]
    pub fn is_settled(&self, worker: &Worker) -> bool {
        self.has_run(worker.stack.endpoints.completions.notified)
    }

    /// Whether the first `count` callbacks of this context's life have returned.
    #[inline(always)]
    pub fn has_run(&self, count: u64) -> bool {
        self.notices_run.load(Acquire) >= count
    }

    /// What callbacks know this context by.
    #[inline(always)]
    pub fn caller(&self) -> Caller {
        Caller(ptr::from_ref(self).addr())
    }

    /// Grows with each pass.
    pub(super) fn passes(&self) -> u64 {
        self.activity.load(Relaxed) + self.idle_passes.load(Relaxed)
    }

    /// The lock is held.
    #[inline(always)]
    fn try_turn(&self) -> Option<Turn<'_>> {
        (self.runner.load(Acquire) == 0).then(|| {
            self.runner.store(this_thread(), Relaxed);
            Turn(self)
        })
    }

    #[cold]
    fn next_unheard(&self) -> Result<()> {
        self.quietly(|worker| {
            self.has_unheard.store(worker.listening.unheard.len() > 1, Relaxed);
            worker.listening.unheard.pop_front().map_or(Ok(()), Err)
        })?
    }
}

impl Turn<'_> {
    /// Makes a pass, however soon after the last.
    pub fn pass(&self) -> Result<usize> {
        self.receive_by_mutex(if self.0.quietly(Worker::begin_pass)? { self.tend()? } else { 0 })
    }

    /// The receive loop: each message in shm's streams goes to the handler or the protocol of its tag. So many
    /// `events` have happened in this pass already.
    ///
    /// # Safety
    ///
    /// As [`Core::step`].
    #[inline(always)]
    unsafe fn receive<const WAY: u8>(&self, mut events: usize) -> Result<usize> {
        let mut completion = MaybeUninit::uninit();
        let has_pending = loop {
            // SAFETY: the caller's promise. A handler leaves the lock as it finds it.
            match unsafe {
                self.0.step::<WAY, _>(
                    #[inline(always)]
                    |worker| look(worker, events, &mut completion),
                )
            } {
                Some(Found::ForUser(message, handler)) => self.deliver((handler, message.into())),
                // SAFETY: that says that it has been set.
                Some(Found::Received) => unsafe { self.succeed(&mut completion) },
                Some(Found::Dispatched(delivery)) => {
                    delivery.into_iter().for_each(|delivery| self.deliver(delivery))
                }
                Some(Found::Nothing { has_pending }) => break has_pending,
                None if WAY == ANY => return self.0.quietly(|_| events),
                None => return self.receive_by_mutex(events),
            }
            events += 1;
        };
        if has_pending {
            events += self.do_pending()?;
        }
        add_one(if events > 0 { &self.0.activity } else { &self.0.idle_passes });
        Ok(events)
    }

    #[inline(never)]
    fn receive_by_mutex(&self, events: usize) -> Result<usize> {
        // SAFETY: that way asks for nothing.
        unsafe { self.receive::<ANY>(events) }
    }

    /// Does what must come before the streams are read. A new peer is announced here, before its messages.
    #[inline(never)]
    fn tend(&self) -> Result<usize> {
        let has_events = self.0.quietly(|worker| {
            // A pass undoes the arming, so an event loop on another thread has to arm again.
            let sleepers = std::mem::take(&mut worker.sleepers);
            self.0.alarm.rouse(if self.0.is_shared { sleepers } else { Sleepers::empty() });
            worker.tend();
            worker.stack.endpoints.has_local_events()
        })?;
        if has_events { self.steps(|worker| worker.stack.endpoints.poll_local()) } else { Ok(0) }
    }

    /// The rest of a pass: the other transports, the protocols' own work, and the callbacks that are due.
    #[inline(never)]
    fn do_pending(&self) -> Result<usize> {
        let (first, is_all) = self.0.quietly(|worker| match worker.lone_notices() {
            Some(due) => (due, true),
            None => (worker.resume(), false),
        })?;
        if first > 0 {
            self.run_notices(first)?;
        }
        if is_all {
            return Ok(first);
        }
        let mut route = None;
        let events = self.steps(|worker| match worker.stack.endpoints.poll_local() {
            Polled::Nothing => worker.stack.endpoints.poll_others(&mut route),
            polled => polled,
        })?;
        let (work_done, due) = self.0.quietly(|worker| {
            worker.answer_deferred();
            worker.pump();
            let endpoints = &mut worker.stack.endpoints;
            (std::mem::take(&mut endpoints.work_done), endpoints.completions.notices.len())
        })?;
        self.run_notices(due).map(|()| first + events + work_done + due)
    }

    /// Acts on all that `poll` gives. Returns how many things happened.
    #[inline(always)]
    fn steps(&self, mut poll: impl FnMut(&mut Worker) -> Polled) -> Result<usize> {
        let mut events = 0;
        loop {
            let step = self.0.quietly(
                #[inline(always)]
                |worker| {
                    // The helper has ended this pass for it. What that has kept is for the next.
                    if worker.stack.endpoints.pending.contains(Pending::HELPED) {
                        return Step::End;
                    }
                    // A message that has waited comes before any that its sender sent later.
                    worker.hand_back_finished();
                    if let Some(delivery) = worker.am.take_claimed(&mut worker.stack.endpoints) {
                        return Step::Deliver(delivery);
                    }
                    match poll(worker) {
                        Polled::Message(message, route) => {
                            worker.dispatch(message, route).map_or(Step::Again, Step::Deliver)
                        }
                        Polled::Connected => Step::Notify(worker.stack.endpoints.completions.notices.len()),
                        Polled::Event => Step::Again,
                        Polled::Nothing => Step::End,
                    }
                },
            )?;
            match step {
                Step::Deliver(delivery) => self.deliver(delivery),
                Step::Notify(count) => self.run_notices(count)?,
                Step::Again => {}
                Step::End => return Ok(events),
            }
            events += 1;
        }
    }

    #[inline(always)]
    fn deliver(&self, delivery: Delivery) {
        // SAFETY: a handler is dropped or run only by the thread that has the turn, and not just now.
        unsafe { am::run(self.0.caller(), delivery) }
    }

    /// # Safety
    ///
    /// `completion` is set, and is not used again.
    #[inline(never)]
    unsafe fn succeed(&self, completion: &mut MaybeUninit<Completion>) {
        // SAFETY: the caller's promise.
        unsafe { Completion::run_in_place(completion, self.0.caller(), Ok(())) }
    }

    /// Runs up to `count` notices. Those that they cause wait for the next pass.
    pub fn run_notices(&self, count: usize) -> Result<()> {
        /// Counts a notice as run, also when its callback panics.
        struct Counted<'a>(&'a Core);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                add_one(&self.0.notices_run);
            }
        }
        let core = self.0;
        for _ in 0..count {
            let next = core.quietly(|worker| {
                let endpoints = &mut worker.stack.endpoints;
                let notice = endpoints.completions.notices.pop_front()?;
                endpoints.pending.set(Pending::NOTICES, !endpoints.completions.notices.is_empty());
                let Notice::Peer(peer, event) = &notice else { return Some((unpacked(notice), None)) };
                let listener = worker.listener_for(*peer, event);
                core.has_unheard.store(!worker.listening.unheard.is_empty(), Relaxed);
                core.was_alone.store(worker.is_alone(), Relaxed);
                Some((notice, listener))
            })?;
            let Some(next) = next else { break };
            let _counted = Counted(core);
            match next {
                (Notice::Complete(completion, result), _) => completion.run(core.caller(), result),
                // SAFETY: as for a handler.
                (Notice::Peer(peer, event), Some(mut listener)) => unsafe {
                    listener.as_mut()(core.caller(), peer, event)
                },
                (Notice::Discard(callback), _) => drop(callback),
                (unheard, _) => drop(unheard),
            }
        }
        Ok(())
    }
}

/// Does the part of a notice that needs the lock.
#[inline(always)]
fn unpacked(notice: Notice) -> Notice {
    let Notice::Unpack(unpack) = notice else { return notice };
    let (completion, result) = unpack();
    Notice::Complete(completion.unwrap_or_else(|| Completion::new(|_, _| {})), result)
}

/// What a look at shm's streams has found.
enum Found {
    ForUser(Incoming, NonNull<am::Handler>),
    /// A matched message, whose receive's completion is to run.
    Received,
    /// A message that had no handler ready, and the one that it has completed, if any.
    Dispatched(Option<Delivery>),
    Nothing {
        has_pending: bool,
    },
}

/// Takes the next message from shm's streams, in a pass in which so many `events` have happened.
#[inline(always)]
fn look(worker: &mut Worker, events: usize, completion: &mut MaybeUninit<Completion>) -> Found {
    let Some(message) = worker.stack.endpoints.receive_local() else {
        let has_pending = worker.has_pending();
        if worker.backoff.after_look(events, has_pending) && worker.stack.endpoints.has_drained_local() {
            worker.backoff.give_head_start();
        }
        return Found::Nothing { has_pending };
    };
    match worker.am.handler(message.envelope.tag) {
        Some(handler) => Found::ForUser(message, handler),
        None if message.envelope.tag == Matched::TAG => {
            match receive_matched(worker, message.peer, message.envelope, message.data, completion) {
                true => Found::Received,
                false => Found::Dispatched(None),
            }
        }
        None => Found::Dispatched(dispatch(worker, message.peer, message.envelope, message.data)),
    }
}

/// It takes the message in parts, which stay in registers.
#[inline(never)]
fn dispatch(worker: &mut Worker, peer: Peer, envelope: Envelope, data: NonNull<u8>) -> Option<Delivery> {
    worker.dispatch(Incoming { peer, envelope, data }, Route::LOCAL)
}

/// As [`dispatch`], but a receive's completion need not go through the queue. Returns whether it has set `completion`.
#[inline(never)]
fn receive_matched(
    worker: &mut Worker,
    peer: Peer,
    envelope: Envelope,
    data: NonNull<u8>,
    completion: &mut MaybeUninit<Completion>,
) -> bool {
    let (endpoints, mut is_set) = (&mut worker.stack.endpoints, false);
    if !endpoints.accepts(peer, envelope.tag, Route::LOCAL) {
        return false;
    }
    // SAFETY: a transport lends the bytes until its next poll.
    let message = unsafe { Received::new(Incoming { peer, envelope, data }) };
    let heard = worker.matching.hear_message(
        endpoints,
        message,
        #[inline(always)]
        |endpoints, done| match done.take() {
            // Word of a new peer may be among the notices, and comes first.
            Some(done) if !endpoints.pending.contains(Pending::NOTICES) => {
                (_, is_set) = (completion.write(done), true)
            }
            done => endpoints.complete(done, Ok(())),
        },
    );
    heard.unwrap_or_else(|error| worker.reject(peer, error));
    is_set
}

/// Only the thread that has the turn changes such a count.
#[inline(always)]
fn add_one(count: &AtomicU64) {
    count.store(count.load(Relaxed) + 1, Release);
}
