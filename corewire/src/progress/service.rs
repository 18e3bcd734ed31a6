//! The worker's part in what a server and its clients need: listening and connecting by name, disconnects, and cancels.

use std::{
    ptr::NonNull,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Peer, Result, Sleep, error};

use super::Worker;
use crate::{
    cm::{
        Manager,
        name::{Addresses, Name},
    },
    completion::{Completion, Status},
    endpoint::{Endpoints, Flags, disconnected_by},
    limits,
    operation::{Kind, OperationId},
    proto::Stack,
};

impl Worker {
    pub fn listen(&mut self, name: &Name, addresses: Addresses) -> Result<String> {
        let (manager, endpoints) = self.manager()?;
        let bound = manager.listen(name, addresses)?;
        // A thread that sleeps on this context has to arm again.
        endpoints.activate(endpoints.own);
        Ok(bound)
    }

    /// # Safety
    ///
    /// As [`Manager::dial`].
    pub unsafe fn connect_to(
        &mut self,
        name: Name,
        peer: NonNull<Peer>,
        completion: &mut Option<Completion>,
    ) -> Result<OperationId> {
        let (manager, endpoints) = self.manager()?;
        // SAFETY: the caller's promise.
        let id = unsafe { manager.dial(endpoints, name, peer, completion) }?;
        endpoints.activate(endpoints.own);
        Ok(OperationId::new(Kind::Connect, id))
    }

    /// Ends `peer`, in order for up to `timeout`. It takes `completion` if it answers queued.
    pub fn disconnect(
        &mut self,
        peer: Peer,
        (words, timeout): (&str, Option<Duration>),
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let endpoints = &mut self.stack.endpoints;
        if peer == endpoints.own {
            return Err(error!(Invalid, "{peer} is this context itself"));
        } else if words.len() > limits::REASON {
            let (len, limit) = (words.len(), limits::REASON);
            return Err(error!(Limit, "a reason of {len} bytes is too long: the limit is {limit}"));
        } else if endpoints.get(peer)?.has_failed() {
            return Ok(Status::Done);
        }
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        endpoints.begin_leave(peer, (words, deadline), completion.take());
        if timeout == Some(Duration::ZERO) {
            self.cut_short(peer, Ok(()));
        }
        Ok(Status::Queued)
    }

    /// Runs a user's `send` to `peer`. With [`Flags::CANCELLABLE`] among the `flags`, it also names it.
    #[inline(always)]
    pub fn name_send(
        &mut self,
        (peer, flags): (Peer, Flags),
        send: impl FnOnce(&mut Self) -> Result<Status>,
    ) -> Result<(Status, OperationId)> {
        let before = flags.contains(Flags::CANCELLABLE).then(|| self.stack.endpoints.backlog_end(peer));
        let (status, Stack { endpoints, rendezvous }) = (send(self)?, &mut self.stack);
        let id = before.filter(|_| status == Status::Queued).and_then(|before| {
            match rendezvous.take_last_revocable() {
                Some(id) => Some(OperationId::new(Kind::Offer, id)),
                None => endpoints.name_last_queued(peer, before).map(|id| OperationId::new(Kind::Queued, id)),
            }
        });
        Ok((status, id.unwrap_or(OperationId::NONE)))
    }

    /// Ends an operation for `reason`, if it is not too late. Returns whether it has.
    pub fn cancel(&mut self, operation: OperationId, reason: impl Fn(&str) -> Error) -> Result<bool> {
        let Stack { endpoints, rendezvous } = &mut self.stack;
        Ok(match operation.parts()? {
            (Kind::Accept, id) => rendezvous.cancel_accept(endpoints, id, reason("accept")),
            (Kind::Offer, id) => rendezvous.revoke(endpoints, id, reason("send")),
            (Kind::Queued, id) => {
                let withdrawn = endpoints.withdraw_named(id, reason("send"));
                withdrawn.inspect(|&(peer, envelope)| self.matching.refund(peer, envelope)).is_some()
            }
            (Kind::Connect, id) => {
                self.manager.as_mut().is_some_and(|manager| manager.cancel(endpoints, id, &reason("connect")))
            }
            (Kind::Receive | Kind::Claim, _) => {
                self.matching.cancel(&mut self.stack, operation, || reason("receive"))
            }
        })
    }

    /// Does what [goes by the clock](Endpoints::has_chores).
    #[inline(never)]
    pub(super) fn do_chores(&mut self) {
        let now = Instant::now();
        self.stack.endpoints.run_reminders(now);
        self.manager.iter_mut().for_each(|manager| manager.poll(&mut self.stack.endpoints, now));
        self.advance_leaves(now);
    }

    /// Has `sleep` end for those chores.
    pub(super) fn arm_chores(&mut self, sleep: &mut Sleep) {
        if self.stack.endpoints.has_chores() {
            // What a disconnect was waiting for may have ended since the last chores.
            self.advance_leaves(Instant::now());
            self.stack.endpoints.arm_reminders(sleep);
            self.manager.iter_mut().for_each(|manager| manager.arm(sleep));
        }
    }

    /// Hangs up on a peer that has gone for `reason`. Returns the better reason that it may have left.
    pub(super) fn hang_up(&mut self, peer: Peer, reason: Error) -> Error {
        let endpoints = &mut self.stack.endpoints;
        let line = self.manager.as_mut().zip(endpoints.identity_of(peer));
        match line.and_then(|(manager, identity)| manager.hang_up(endpoints, identity)) {
            Some(words) if !endpoints[peer].is_dismissed() => disconnected_by(peer, words.as_bytes()),
            _ => reason,
        }
    }

    fn advance_leaves(&mut self, now: Instant) {
        let Self { stack: Stack { endpoints, rendezvous }, rma, .. } = self;
        for peer in endpoints.advance_leaves(now, |peer| rendezvous.is_busy(peer) || rma.is_open(peer)) {
            let loss = error!(TimedOut, "{peer} did not finish in time, and was disconnected at once");
            self.cut_short(peer, Err(loss));
        }
    }

    fn cut_short(&mut self, peer: Peer, outcome: Result<()>) {
        let Self { stack: Stack { endpoints, .. }, manager, .. } = self;
        let identity = endpoints.identity_of(peer);
        // The line comes first, since the peer looks there as soon as its transport fails.
        endpoints.cut_short(peer, outcome, |words| {
            manager
                .as_mut()
                .zip(identity)
                .into_iter()
                .for_each(|(manager, to)| manager.send_last_word(to, words))
        });
    }

    /// It is made when it is first needed, and so are the networks of a job that has had no need of them.
    fn manager(&mut self) -> Result<(&mut Manager, &mut Endpoints)> {
        let endpoints = &mut self.stack.endpoints;
        endpoints.check_running()?;
        let manager = match &mut self.manager {
            Some(manager) => manager,
            vacant @ None => {
                endpoints.open_network()?;
                vacant.insert(Box::new(Manager::new(&endpoints.config)?))
            }
        };
        endpoints.has_manager = true;
        endpoints.look_for_new_peers();
        Ok((manager, endpoints))
    }
}
