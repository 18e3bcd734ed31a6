//! For servers and their clients: listening and connecting by name, disconnecting, and cancelling.

use std::{
    ptr::NonNull,
    sync::{Arc, OnceLock},
    time::Duration,
};

use corewire_btl::{Peer, Result, error};

use super::{Context, Fits, Mode, raw::Foreign, send::Pinned};
use crate::{OperationId, Status, cm::name::Name, completion::Completion};

impl<M: Mode> Context<M> {
    /// Lets clients [connect](Self::connect_to) at `name`, until this context closes. Each is announced as
    /// [`Connected`](crate::PeerEvent::Connected). Returns the name as it is bound.
    ///
    /// A name is `HOST:PORT`, where port 0 asks for a free one, or the path of a Unix socket, which has a slash in it.
    /// Both sides need the same `COREWIRE_SECRET`. Without one, only a path is allowed, and only for the same user.
    pub fn listen(&self, name: &str) -> Result<String> {
        let name: Name = name.parse()?;
        // A lookup may take long, so it holds no lock.
        let addresses = name.resolve();
        self.core().with(|worker| worker.listen(&name, addresses))
    }

    /// Connects to the server that [listens](Self::listen) at `name`, by the best transport between the two. It never
    /// blocks. `done` runs exactly once, during progress. The id is for [`cancel`](Self::cancel).
    ///
    /// A server that is a live peer already gives that peer. One that has restarted, or has been disconnected, is a new one.
    pub fn connect_to<F>(&self, name: &str, done: F) -> OperationId
    where
        F: FnOnce(&Self, Result<Peer>) + Fits<M>,
    {
        let peer = Pinned::new(self.rank());
        let place = peer.get();
        let mut completion = Some(Self::completion(move |context, result| {
            let peer = peer.into_inner();
            done(context, result.map(|()| peer));
        }));
        // SAFETY: the place is pinned until the completion runs.
        unsafe { self.dial(name, place, &mut completion) }.unwrap_or_else(|error| {
            self.settle(completion, Err(error));
            OperationId::NONE
        })
    }

    /// As [`connect_to`](Self::connect_to), but makes progress until it has connected, or `timeout` has passed.
    pub fn connect_to_and_wait(&self, name: &str, timeout: Option<Duration>) -> Result<Peer> {
        let (core, outcome, mut peer) = (self.core(), Arc::new(OnceLock::new()), self.rank());
        core.check_not_in_callback()?;
        let reported = outcome.clone();
        let completion = Completion::new(move |_, result| _ = reported.set(result));
        // SAFETY: the loan does not return or unwind while the context holds the place.
        let id = unsafe { self.dial(name, NonNull::from(&mut peer), &mut Some(completion)) }?;
        core.lending(|| {
            let mut has_ended = || Ok(outcome.get().is_some());
            if !core.wait_until(timeout, &mut has_ended)? {
                let reason = |_: &str| {
                    error!(TimedOut, "there was no answer within {:?}", timeout.unwrap_or_default())
                };
                core.with(|worker| worker.cancel(id, reason))?;
            }
            core.wait_until(None, &mut has_ended)
        })?;
        outcome.wait().clone().map(|()| peer)
    }

    /// Ends one peer, and tells it the `reason`, of up to [`limits::REASON`](crate::limits::REASON) bytes. It never
    /// blocks. `done` runs exactly once, during progress, when every operation with that peer has completed.
    ///
    /// It goes in order for up to `timeout`: neither side may start anything, and all that either has started is
    /// finished. The peer then sees [`PeerClosed`](crate::ErrorKind::PeerClosed). After that time, which may be zero, it
    /// ends at once whatever the peer does, and messages may be lost. The peer and the unfinished operations then get
    /// [`Disconnected`](crate::ErrorKind::Disconnected), and `done` gets [`TimedOut`](crate::ErrorKind::TimedOut) unless
    /// the time was zero.
    pub fn disconnect<F>(&self, peer: Peer, timeout: Option<Duration>, reason: &str, done: F)
    where
        F: FnOnce(&Self, Result<()>) + Fits<M>,
    {
        let mut completion = Some(Self::completion(done));
        match self.core().with(|worker| worker.disconnect(peer, (reason, timeout), &mut completion)) {
            Ok(Status::Queued) => {}
            ended => self.settle(completion, ended.map(drop)),
        }
    }

    /// Has an operation complete with [`Cancelled`](crate::ErrorKind::Cancelled), with no help from any peer. Returns false
    /// if it is too late, and the operation then ends as it would have.
    ///
    /// | The operation | Can be cancelled until |
    /// |---|---|
    /// | a send with [`Flags::CANCELLABLE`](crate::Flags::CANCELLABLE) | it hears of an accept or a receive, which otherwise fails. A small one, until it leaves the backlog |
    /// | an accept, by [`Offer::id`](crate::Offer::id) | its data begins to move. The send is declined |
    /// | a matched receive | it has a message |
    /// | a connect | it has completed |
    ///
    /// Given a claim, it discards that message, whose send succeeds.
    pub fn cancel(&self, operation: OperationId) -> Result<bool> {
        self.core()
            .with(|worker| worker.cancel(operation, |what| error!(Cancelled, "the {what} was cancelled")))
    }

    /// The peers that have not failed, but for this context itself.
    pub fn peers(&self) -> Result<Vec<Peer>> {
        self.core().with(|worker| {
            let endpoints = &worker.stack.endpoints;
            let is_live = |&peer: &Peer| peer != endpoints.own && endpoints[peer].is_open();
            Ok(endpoints.numbers().into_iter().filter(is_live).collect())
        })
    }

    /// # Safety
    ///
    /// On success, `peer` is writable until the completion runs.
    unsafe fn dial(
        &self,
        name: &str,
        peer: NonNull<Peer>,
        done: &mut Option<Completion>,
    ) -> Result<OperationId> {
        let name = name.parse()?;
        // SAFETY: the caller's promise.
        self.core().with(|worker| unsafe { worker.connect_to(name, peer, done) })
    }
}

#[doc(hidden)]
impl Context<Foreign> {
    /// Starts to connect. `done` runs only on success.
    ///
    /// # Safety
    ///
    /// On success, `peer` is writable until it completes.
    pub unsafe fn connect_to_raw(
        &self,
        name: &str,
        peer: NonNull<Peer>,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<OperationId> {
        // SAFETY: the caller's promise.
        unsafe { self.dial(name, peer, &mut done.map(Self::completion)) }
    }

    /// Starts to disconnect. `done` runs only if that is queued.
    pub fn disconnect_raw(
        &self,
        peer: Peer,
        (reason, timeout): (&str, Option<Duration>),
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        let mut completion = done.map(Self::completion);
        self.core().with(|worker| worker.disconnect(peer, (reason, timeout), &mut completion))
    }
}
