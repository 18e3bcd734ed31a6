//! Sending.

use std::{
    fmt,
    ptr::NonNull,
    sync::{Arc, OnceLock},
};

use corewire_btl::{Outgoing, Peer, Result, error};

use super::{Context, Fits, Mode, layout::Source, timeout::Stake};
use crate::{Flags, OperationId, Status, completion::Completion, endpoint::Pushed, limits, progress::Worker};

/// Chooses the handler at the receiver. It is below [`limits::TAGS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u16);

/// How [`Context::post`] answers [retry](Status::Retry): nothing has happened, and here is the buffer back.
pub struct Retry<B>(pub B);

impl<B> fmt::Debug for Retry<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Retry")
    }
}

/// A buffer that an operation in flight owns. It is boxed, so that its bytes stay where they are.
pub(super) struct Pinned<B>(NonNull<B>);

impl<B> Pinned<B> {
    pub fn new(buffer: B) -> Self {
        Self(NonNull::from(Box::leak(Box::new(buffer))))
    }

    pub fn get(&self) -> NonNull<B> {
        self.0
    }

    /// A second handle, for when the completion that holds the first is dropped unused.
    pub fn alias(&self) -> Self {
        Self(self.0)
    }

    /// Takes the buffer back, once the operation has let go of it. Without this it is leaked, which is
    /// what a poisoned context must do.
    pub fn into_inner(self) -> B {
        // SAFETY: it came from a box, and nothing points into it any more.
        *unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

impl<M: Mode> Context<M> {
    /// Sends a copy of a header, and of a payload of up to [`limits::SMALL`] bytes. It never blocks. A
    /// longer payload is an error, and needs [`post`](Self::post) or [`send_and_wait`](Self::send_and_wait).
    ///
    /// A peer's handlers run in the order of the sends to it, of whatever kind and size.
    #[inline(always)]
    pub fn send(&self, peer: Peer, tag: Tag, header: &[u8], payload: &[u8]) -> Result<Status> {
        self.send_with(peer, tag, header, payload, Flags::empty())
    }

    /// [`send`](Self::send), with `flags`.
    #[inline(always)]
    pub fn send_with(
        &self,
        peer: Peer,
        tag: Tag,
        header: &[u8],
        payload: &[u8],
        flags: Flags,
    ) -> Result<Status> {
        let message = Outgoing::new(tag.0, header, payload);
        match self.push::<false>(peer, message) {
            Pushed::Yes => Ok(Status::Done),
            Pushed::Unheard => self.alert(peer),
            Pushed::No => self.send_copy(peer, message, flags),
        }
    }

    /// Sends a payload of any size and [layout](Source), which it owns meanwhile. It never blocks. Unless this returns [`Retry`],
    /// `done` runs exactly once, during progress, with the payload and the outcome. Any error goes there too.
    ///
    /// A payload above [`limits::SMALL`] reaches the handler as an [`Offer`](crate::Offer), and is done once
    /// the receiver has it all, or has declined it.
    pub fn post<B, F>(&self, peer: Peer, tag: Tag, header: &[u8], payload: B, done: F) -> Result<(), Retry<B>>
    where
        B: Source + Fits<M>,
        F: FnOnce(&Self, B, Result<()>) + Fits<M>,
    {
        self.post_with(peer, tag, header, payload, Flags::empty(), done).map(drop)
    }

    /// [`post`](Self::post), with `flags`. With [`Flags::CANCELLABLE`], the id is for [`cancel`](Self::cancel).
    pub fn post_with<B, F>(
        &self,
        peer: Peer,
        tag: Tag,
        header: &[u8],
        payload: B,
        flags: Flags,
        done: F,
    ) -> Result<OperationId, Retry<B>>
    where
        B: Source + Fits<M>,
        F: FnOnce(&Self, B, Result<()>) + Fits<M>,
    {
        let (payload, flags) = (Pinned::new(payload), flags - Flags::KEEP_SCRATCH);
        let spare = payload.alias();
        let mut completion =
            Some(Self::completion(move |context, result| done(context, payload.into_inner(), result)));
        // SAFETY: the payload is pinned, and untouched until its completion runs.
        let sent = unsafe {
            spare.get().as_ref().source().and_then(|payload| {
                let message = (Outgoing::new(tag.0, header, &[]), payload);
                self.core().with(|worker| {
                    worker.name_send((peer, flags), |worker| {
                        worker.send_view(peer, message, flags, &mut completion)
                    })
                })
            })
        };
        match sent {
            Ok((Status::Retry, _)) => return Err(Retry(spare.into_inner())),
            Ok((Status::Queued, id)) => return Ok(id),
            sent => self.settle(completion, sent.map(drop)),
        }
        Ok(OperationId::NONE)
    }

    /// Sends a payload of any size, and makes progress until it has left. A large one has left when the
    /// receiver has it all.
    pub fn send_and_wait(&self, peer: Peer, tag: Tag, header: &[u8], payload: &[u8]) -> Result<()> {
        self.core().check_not_in_callback()?;
        let message = Outgoing::new(tag.0, header, payload).urgent(true);
        match self.push::<false>(peer, message) {
            Pushed::Yes => return Ok(()),
            Pushed::Unheard => return self.alert(peer).map(drop),
            Pushed::No => {}
        }
        let flags = self.cancellable_if_timed();
        self.block_on(|completion| {
            // SAFETY: `block_on` does not return or unwind while the context holds the payload.
            let send = |worker: &mut Worker| unsafe { worker.send(peer, message, flags, completion) };
            let (status, operation) = self.core().with(|worker| worker.name_send((peer, flags), send))?;
            Ok((status, Stake { peer: Some(peer), operation }))
        })
    }

    /// Calls `start` until it does not answer retry, and waits for its completion. If the wait is cut short, the context is
    /// poisoned, which takes the caller's memory back.
    pub(super) fn block_on(
        &self,
        mut start: impl FnMut(&mut Option<Completion>) -> Result<(Status, Stake)>,
    ) -> Result<()> {
        let (core, outcome) = (self.core(), Arc::new(OnceLock::new()));
        let reported = outcome.clone();
        let (mut completion, mut started) =
            (Some(Completion::new(move |_, result| _ = reported.set(result))), None);
        core.wait_until(core.timeout(), &mut || {
            started = Some(start(&mut completion)?).filter(|&(status, _)| status != Status::Retry);
            Ok(started.is_some())
        })?;
        let (Status::Queued, stake) = started.ok_or_else(|| self.timed_out())? else { return Ok(()) };
        core.lending(|| match core.wait_until(core.timeout(), &mut || Ok(outcome.get().is_some()))? {
            true => Ok(outcome.wait().clone()),
            false if stake.peer.is_none() => Ok(Err(self.timed_out())),
            false => self.take_back(stake, || outcome.get().cloned()),
        })?
    }

    #[inline(never)]
    fn send_copy(&self, peer: Peer, message: Outgoing<'_>, flags: Flags) -> Result<Status> {
        if message.payload.len() > limits::SMALL {
            let (len, limit) = (message.payload.len(), limits::SMALL);
            return Err(error!(
                Limit,
                "send copies at most {limit} bytes, not {len}: use post or send_and_wait"
            ));
        }
        let flags = flags - Flags::CANCELLABLE;
        // SAFETY: the payload is small, so the context does not keep it.
        self.core().with(|worker| unsafe { worker.send(peer, message, flags, &mut None) })
    }
}
