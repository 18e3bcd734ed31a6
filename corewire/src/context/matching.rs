//! Matched messages.

use std::{
    fmt,
    ptr::NonNull,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Peer, Result, error};

use super::{
    Context, Fits, Mode,
    layout::{Sink, Source},
    mode::sealed::Fits as Crosses,
    raw::Foreign,
    send::Pinned,
    timeout::Stake,
    verdict::Verdict,
};
use crate::{
    Flags, OperationId, Status,
    completion::Completion,
    limits,
    memory::view::View,
    progress::Worker,
    proto::matching::{Match, Receipt, Target, wire::Envelope},
};

/// Why a receive has failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReceiveError {
    /// It is [`Truncated`](crate::ErrorKind::Truncated) if the buffer was too short, and has got as much as fits.
    pub error: Error,
    /// The message that it had been given, if any.
    pub receipt: Option<Receipt>,
}

impl fmt::Display for ReceiveError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

// It has no `From` for `Error`: with a second one, users' closures that use `?` would need their types spelt out.
impl std::error::Error for ReceiveError {}

#[inline(always)]
fn outcome(result: Result<()>, receipt: Receipt) -> Result<Receipt, ReceiveError> {
    let matched = Some(receipt).filter(|&receipt| receipt != Receipt::BLANK);
    result.map(|()| receipt).map_err(|error| ReceiveError { error, receipt: matched })
}

impl<M: Mode> Context<M> {
    /// Sends a payload of any size and [layout](Source), which it owns meanwhile, to the receive at `peer` that takes
    /// its `bits`. The `word` travels with it. It never blocks. `done` runs exactly once, during progress, with the
    /// payload and the outcome.
    ///
    /// A payload waits here until its receive is posted if it is above [`limits::SMALL`], if `peer` keeps
    /// [too much](limits::UNEXPECTED) of this context's, or with [`Flags::SYNCHRONOUS`]. [`Flags::MORE`] counts too.
    /// With [`Flags::CANCELLABLE`], the id is for [`cancel`](Self::cancel).
    pub fn match_send<B, F>(
        &self,
        peer: Peer,
        bits: u64,
        word: u64,
        payload: B,
        flags: Flags,
        done: F,
    ) -> OperationId
    where
        B: Source + Fits<M>,
        F: FnOnce(&Self, B, Result<()>) + Fits<M>,
    {
        let payload = Pinned::new(payload);
        // SAFETY: the payload is pinned, and untouched until its completion runs.
        let view = unsafe { payload.get().as_ref() }.source();
        let mut completion =
            Some(Self::completion(move |context, result| done(context, payload.into_inner(), result)));
        let (envelope, flags) = (Envelope { bits, word }, (flags - Flags::NO_QUEUE, false));
        // SAFETY: as above.
        let send = |view| unsafe { self.send_matched(peer, (&envelope, view), flags, &mut completion) };
        match view.and_then(send) {
            Ok((Status::Queued, id)) => return id,
            sent => self.settle(completion, sent.map(drop)),
        }
        OperationId::NONE
    }

    /// As [`match_send`](Self::match_send), but sends a copy. It answers [retry](Status::Retry) if the payload would
    /// have to wait for credit, and fails with [`Limit`](crate::ErrorKind::Limit) if it is too long to go unasked.
    #[inline]
    pub fn try_match_send<B>(
        &self,
        peer: Peer,
        bits: u64,
        word: u64,
        payload: &B,
        flags: Flags,
    ) -> Result<Status>
    where
        B: Source + ?Sized,
    {
        let (envelope, view) = (Envelope { bits, word }, payload.source()?);
        // SAFETY: with that flag, the payload is not kept.
        unsafe {
            match self.push_matched(peer, &envelope, &view, flags) {
                true => Ok(Status::Done),
                false => {
                    let flags = (flags - Flags::CANCELLABLE) | Flags::NO_QUEUE;
                    self.send_matched(peer, (&envelope, view), (flags, false), &mut None)
                        .map(|(status, _)| status)
                }
            }
        }
    }

    /// As [`match_send`](Self::match_send), but makes progress until the send is complete.
    #[inline]
    pub fn match_send_and_wait<'a, B>(
        &self,
        peer: Peer,
        bits: u64,
        word: u64,
        payload: &'a B,
        flags: Flags,
    ) -> Result<()>
    where
        B: Source + ?Sized,
        &'a B: Crosses<M>,
    {
        // SAFETY: the payload is borrowed for the call.
        unsafe { self.send_matched_and_wait(peer, Envelope { bits, word }, payload.source()?, flags) }
    }

    /// Receives the oldest message that is `wanted`, now or when one comes, into the start of `buffer`. A message
    /// goes to the oldest receive that takes it. It never blocks. `done` runs exactly once, during progress, with the
    /// buffer and the outcome.
    ///
    /// One that names a peer fails once that has ended, and has left no message for it. The id is for
    /// [`cancel`](Self::cancel).
    pub fn match_receive<B, F>(&self, wanted: Match, buffer: B, done: F) -> OperationId
    where
        B: Sink + Fits<M>,
        F: FnOnce(&Self, B, Result<Receipt, ReceiveError>) + Fits<M>,
    {
        let lent = Pinned::new((buffer, Receipt::BLANK));
        // SAFETY: both are pinned, and untouched until their completion runs.
        let (buffer, receipt) = unsafe { lent.get().as_mut() };
        let target = buffer.sink().map(|view| Target { view, receipt: Some(receipt.into()) });
        let mut completion = Some(Self::completion(move |context, result| {
            let (buffer, receipt) = lent.into_inner();
            done(context, buffer, outcome(result, receipt));
        }));
        // SAFETY: as above.
        match self.core().with(|worker| unsafe { post(worker, wanted, target?, || completion.take()) }) {
            Ok((Status::Queued, id)) => id,
            posted => {
                self.settle(completion, posted.map(drop));
                OperationId::NONE
            }
        }
    }

    /// As [`match_receive`](Self::match_receive), but makes progress until the receive is complete. It fails with
    /// [`TimedOut`](crate::ErrorKind::TimedOut) if no message has been matched within `timeout`.
    ///
    /// One for any peer also fails when every other rank has ended, and for a death that there is no
    /// [listener](Self::on_peer) to hear of.
    #[inline]
    pub fn match_receive_and_wait<'a, B>(
        &self,
        wanted: Match,
        buffer: &'a mut B,
        timeout: Option<Duration>,
    ) -> Result<Receipt, ReceiveError>
    where
        B: Sink + ?Sized,
        &'a mut B: Crosses<M>,
    {
        let mut receipt = Receipt::BLANK;
        let target = buffer.sink().map(|view| Target { view, receipt: Some((&mut receipt).into()) });
        // SAFETY: both are borrowed for the call.
        let result = target.and_then(|target| unsafe { self.receive_and_wait(wanted, target, timeout) });
        outcome(result, receipt)
    }

    /// Describes the message that a receive would get now, if one has come. It makes no progress. It fails as that
    /// receive would.
    pub fn match_probe(&self, wanted: Match) -> Result<Option<Receipt>> {
        Ok(self.probe(wanted, false)?.map(|(receipt, _)| receipt))
    }

    /// As [`match_probe`](Self::match_probe), and sets the message aside: only a receive of [`Match::claimed`] gets
    /// it. It is kept until then, or until [`cancel`](Self::cancel) discards it.
    pub fn match_claim(&self, wanted: Match) -> Result<Option<(Receipt, OperationId)>> {
        self.probe(wanted, true)
    }

    /// As [`match_probe`](Self::match_probe), but waits as [`match_receive_and_wait`](Self::match_receive_and_wait)
    /// does.
    pub fn match_probe_and_wait(&self, wanted: Match, timeout: Option<Duration>) -> Result<Receipt> {
        self.probe_and_wait(wanted, false, timeout).map(|(receipt, _)| receipt)
    }

    /// The same for [`match_claim`](Self::match_claim).
    pub fn match_claim_and_wait(
        &self,
        wanted: Match,
        timeout: Option<Duration>,
    ) -> Result<(Receipt, OperationId)> {
        self.probe_and_wait(wanted, true, timeout)
    }

    /// The fast path. Returns whether the message has been sent.
    ///
    /// # Safety
    ///
    /// The payload is valid.
    #[inline(always)]
    unsafe fn push_matched(&self, peer: Peer, envelope: &Envelope, payload: &View, flags: Flags) -> bool {
        let bytes = payload.as_contiguous().filter(|bytes| bytes.len() <= limits::SMALL);
        let Some(bytes) = bytes.filter(|_| !flags.contains(Flags::SYNCHRONOUS)) else { return false };
        let pushed = self.core().briefly(
            #[inline(always)]
            |Worker { matching, stack, rma, .. }| {
                // SAFETY: the caller's promise.
                !rma.regions.may_be_on_device([bytes])
                    && matching.push(&mut stack.endpoints, peer, envelope, unsafe { bytes.as_ref() })
            },
        );
        pushed == Some(true)
    }

    /// # Safety
    ///
    /// As [`Matching::send`](crate::proto::matching::Matching::send).
    #[inline(never)]
    unsafe fn send_matched(
        &self,
        peer: Peer,
        message: (&Envelope, View),
        flags: (Flags, bool),
        completion: &mut Option<Completion>,
    ) -> Result<(Status, OperationId)> {
        self.core().with(|worker| {
            worker.rma.regions.check_host_view(&message.1)?;
            // SAFETY: the caller's promise.
            worker.name_send((peer, flags.0), |worker| unsafe {
                worker.matching.send(&mut worker.stack, peer, message, flags, completion)
            })
        })
    }

    /// # Safety
    ///
    /// The payload is valid and unchanged for the call.
    #[inline(always)]
    unsafe fn send_matched_and_wait(
        &self,
        peer: Peer,
        envelope: Envelope,
        payload: View,
        flags: Flags,
    ) -> Result<()> {
        self.core().check_not_in_callback()?;
        // SAFETY: the caller's promise, and the wait does not return or unwind while the context holds either.
        unsafe {
            if self.push_matched(peer, &envelope, &payload, flags) {
                return Ok(());
            }
            // The fast path reads nothing, so credit may have come back unseen.
            if self.core().quietly(|worker| worker.matching.lacks_credit(peer, payload.size()))? {
                self.flush_received()?;
            }
            let (verdict, flags) =
                (Verdict::default(), (flags & Flags::SYNCHRONOUS | self.cancellable_if_timed(), true));
            match self.send_matched(peer, (&envelope, payload), flags, &mut Some(verdict.completion()))? {
                (Status::Queued, operation) => {
                    self.await_verdict(&verdict, || Ok(()), || Ok(Stake { peer: Some(peer), operation }))
                }
                _ => Ok(()),
            }
        }
    }

    /// # Safety
    ///
    /// The target is writable, and otherwise untouched, for the call.
    #[inline(always)]
    unsafe fn receive_and_wait(
        &self,
        wanted: Match,
        mut target: Target,
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.core().check_not_in_callback()?;
        let (verdict, is_timed, mut own) =
            (Verdict::default(), self.core().timeout().is_some(), Receipt::BLANK);
        // With a time-out, it has to know who is sending. The caller's receipt may hold anything until then.
        let receipt = NonNull::from(&mut own);
        let callers = is_timed.then(|| target.receipt.replace(receipt)).flatten();
        // SAFETY: the caller's promise, and the wait does not return or unwind while the context holds either.
        let posted =
            self.core().with(|worker| unsafe { post(worker, wanted, target, || Some(verdict.completion())) });
        let (status, id) = posted?;
        let first = || {
            // A transfer that has been matched has the context's time-out, if there is one.
            let has_come = || Ok(verdict.is_in() || (is_timed && self.sender_in(receipt)?.is_some()));
            self.wait_for_match(wanted, timeout, has_come, |worker, reason| {
                worker.matching.cancel(&mut worker.stack, id, || reason.clone())
            })
        };
        let stake = || Ok(Stake { peer: self.sender_in(receipt)?, operation: id });
        let result =
            if status == Status::Queued { self.await_verdict(&verdict, first, stake) } else { Ok(()) };
        if let Some(callers) = callers.filter(|_| own != Receipt::BLANK) {
            // SAFETY: the caller's promise.
            unsafe { callers.write(own) };
        }
        result
    }

    /// The sender of the message that a receive has been given, if any.
    #[cold]
    fn sender_in(&self, receipt: NonNull<Receipt>) -> Result<Option<Peer>> {
        // SAFETY: it was blank, and is filled only under the lock.
        self.core()
            .quietly(|_| Some(unsafe { receipt.read() }.peer).filter(|&peer| peer != Receipt::BLANK.peer))
    }

    fn probe(&self, wanted: Match, claim: bool) -> Result<Option<(Receipt, OperationId)>> {
        self.core().with(|worker| worker.matching.probe(&mut worker.stack.endpoints, wanted, claim))
    }

    fn probe_and_wait(
        &self,
        wanted: Match,
        claim: bool,
        timeout: Option<Duration>,
    ) -> Result<(Receipt, OperationId)> {
        self.core().check_not_in_callback()?;
        let (mut found, mut failure) = (None, None);
        let has_come = || self.probe(wanted, claim).map(|probed| (found = probed, found.is_some()).1);
        self.wait_for_match(wanted, timeout, has_come, |_, reason| {
            failure.replace(reason.clone()).is_none()
        })?;
        found.ok_or_else(|| failure.expect("the wait ends in one of two ways"))
    }

    /// Makes progress until `has_come`, or else tells `give_up` why nothing more is to be waited for. That returns
    /// whether it will report the reason.
    #[inline(always)]
    fn wait_for_match(
        &self,
        wanted: Match,
        timeout: Option<Duration>,
        mut has_come: impl FnMut() -> Result<bool>,
        give_up: impl FnOnce(&mut Worker, &Error) -> bool,
    ) -> Result<()> {
        let (core, is_from_any) = (self.core(), wanted.peer().is_none());
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let (mut is_over, mut has_looked) = (false, false);
        loop {
            let left = deadline.map(|deadline| deadline - Instant::now());
            let is_in_time = core.wait_until(left, &mut || {
                is_over = has_come()?;
                Ok(is_over || (is_from_any && core.may_be_forsaken()))
            })?;
            if is_over {
                return Ok(());
            } else if !is_in_time || (has_looked && left.is_some_and(|left| left.is_zero())) {
                let reason =
                    error!(TimedOut, "no message was matched within {:?}", timeout.unwrap_or_default());
                return core.with(|worker| Ok(give_up(worker, &reason))).map(drop);
            }
            // What this context has sent to itself may be in a transport, and so may a new peer's call.
            self.flush_received()?;
            has_looked = true;
            if has_come()? {
                return Ok(());
            } else if let Some(reason) = core.quietly(|worker| core.why_forsaken(worker))? {
                return core.with(|worker| {
                    if !give_up(worker, &reason) {
                        core.unhear(worker, reason);
                    }
                    Ok(())
                });
            }
        }
    }
}

#[doc(hidden)]
impl Context<Foreign> {
    /// The common case of a matched send. Returns whether the message has been sent.
    #[inline(always)]
    pub fn match_push(&self, (peer, bits, word): (Peer, u64, u64), payload: &[u8]) -> bool {
        // SAFETY: the payload is a reference.
        unsafe {
            self.push_matched(peer, &Envelope { bits, word }, &NonNull::from(payload).into(), Flags::empty())
        }
    }

    /// Sends a matched message. `done` runs only if it is queued.
    ///
    /// # Safety
    ///
    /// As [`Matching::send`](crate::proto::matching::Matching::send).
    #[inline(always)]
    pub unsafe fn match_send_raw<F: FnOnce(&Self, Result<()>) + 'static>(
        &self,
        (peer, bits, word): (Peer, u64, u64),
        payload: View,
        flags: Flags,
        done: Option<F>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        unsafe { self.match_send_named_raw((peer, bits, word), payload, flags, done) }
            .map(|(status, _)| status)
    }

    /// The same, and with [`Flags::CANCELLABLE`] it names the send.
    ///
    /// # Safety
    ///
    /// As that.
    #[inline(always)]
    pub unsafe fn match_send_named_raw<F: FnOnce(&Self, Result<()>) + 'static>(
        &self,
        (peer, bits, word): (Peer, u64, u64),
        payload: View,
        flags: Flags,
        done: Option<F>,
    ) -> Result<(Status, OperationId)> {
        let (envelope, mut completion) = (Envelope { bits, word }, done.map(Self::completion));
        // SAFETY: the caller's promise.
        unsafe { self.send_matched(peer, (&envelope, payload), (flags, false), &mut completion) }
    }

    /// # Safety
    ///
    /// The payload is valid and unchanged for the call.
    #[inline(always)]
    pub unsafe fn match_send_and_wait_raw(
        &self,
        (peer, bits, word): (Peer, u64, u64),
        payload: View,
        flags: Flags,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.send_matched_and_wait(peer, Envelope { bits, word }, payload, flags) }
    }

    /// Starts a receive. `done` makes its callback, and only if it is queued. `name` is given its id before that can
    /// happen on another thread.
    ///
    /// # Safety
    ///
    /// The target stays writable, and is otherwise untouched, until it completes.
    #[inline(always)]
    pub unsafe fn match_receive_raw<F: FnOnce(&Self, Result<()>) + 'static>(
        &self,
        wanted: Match,
        target: Target,
        done: impl FnOnce() -> Option<F>,
        name: impl FnOnce(OperationId),
    ) -> Result<Status> {
        self.core().with(
            #[inline(always)]
            |worker| {
                // SAFETY: the caller's promise.
                let (status, id) = unsafe {
                    post(
                        worker,
                        wanted,
                        target,
                        #[inline(always)]
                        || done().map(Self::completion),
                    )
                }?;
                name(id);
                Ok(status)
            },
        )
    }

    /// # Safety
    ///
    /// The target is writable, and otherwise untouched, for the call.
    #[inline(always)]
    pub unsafe fn match_receive_and_wait_raw(
        &self,
        wanted: Match,
        target: Target,
        timeout: Option<Duration>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.receive_and_wait(wanted, target, timeout) }
    }
}

/// # Safety
///
/// As [`Matching::post`](crate::proto::matching::Matching::post).
#[inline(always)]
unsafe fn post(
    worker: &mut Worker,
    wanted: Match,
    target: Target,
    completion: impl FnOnce() -> Option<Completion>,
) -> Result<(Status, OperationId)> {
    // A view that is one run stays in registers unless its address is taken.
    match target.view.as_contiguous() {
        Some(bytes) => worker.rma.regions.check_host_memory(bytes)?,
        None => worker.rma.regions.check_host_view(&target.view)?,
    }
    // SAFETY: the caller's promise.
    unsafe { worker.matching.post(&mut worker.stack, wanted, target, completion) }
}
