//! Messages that have been accepted, and wait for [credit](crate::endpoint::credit).
//!
//! They are charged to the backlog, but do not stand in it: one-sided traffic has to pass them.

use std::{collections::VecDeque, slice};

use corewire_btl::{Envelope, Error, Outgoing, Peer, Result};

use super::Am;
use crate::{
    completion::{Completion, Status},
    endpoint::{Endpoints, Flags, Storage},
    limits,
    memory::view::View,
    proto::Stack,
    table::PerPeer,
};

pub(super) struct Waiting {
    pub envelope: Envelope,
    /// Holds the message, but for a large payload.
    pub storage: Storage,
    pub charge: usize,
    /// A large payload, which is still the user's.
    pub large: Option<View>,
    pub completion: Option<Completion>,
}

#[derive(Default)]
pub(super) struct Queue {
    messages: VecDeque<Waiting>,
    /// How many of them are large, and so count towards [`limits::OFFERS`].
    large: usize,
}

pub(super) type Postponed = PerPeer<Queue>;

impl Am {
    /// Keeps a copy of a message, but for a `large` payload, and takes `completion` unless it answers retry.
    #[cold]
    pub(super) fn postpone_copy(
        &mut self,
        Stack { endpoints, rendezvous }: &mut Stack,
        peer: Peer,
        (copied, large): (Outgoing<'_>, Option<View>),
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let offers = rendezvous.sending(peer) + self.postponed.get(peer).map_or(0, |queue| queue.large);
        // Nothing is cancelled out of this queue.
        let may_wait = !flags.intersects(Flags::NO_QUEUE | Flags::CANCELLABLE)
            && (large.is_none() || offers < limits::OFFERS);
        let Some(charge) = may_wait.then(|| endpoints.charge(peer, copied.size())).flatten() else {
            endpoints.owe_room(peer);
            return Ok(Status::Retry);
        };
        let storage =
            Storage::Buffer(endpoints.buffers.copy(copied).inspect_err(|_| endpoints.refund(peer, charge))?);
        let (envelope, completion) = (copied.envelope(), completion.take());
        self.postpone(endpoints, peer, Waiting { envelope, storage, charge, large, completion });
        Ok(Status::Queued)
    }

    #[cold]
    pub(super) fn postpone(&mut self, endpoints: &mut Endpoints, peer: Peer, waiting: Waiting) {
        let queue = self.postponed.of(peer);
        queue.large += usize::from(waiting.large.is_some());
        queue.messages.push_back(waiting);
        endpoints.set_postponed(peer, queue.messages.len());
    }

    /// Sends them all whatever the credit, since a close does not wait for handlers.
    pub fn send_all_postponed(&mut self, stack: &mut Stack) {
        stack.endpoints.numbers().into_iter().for_each(|peer| self.send_postponed(stack, peer, true));
    }

    /// Sends those to `peer` for which there is credit, or `all`.
    pub(super) fn send_postponed(&mut self, stack: &mut Stack, peer: Peer, all: bool) {
        while self.postponed.get(peer).is_some_and(|queue| !queue.messages.is_empty())
            && stack.endpoints[peer].is_open()
            && (all || stack.endpoints.has_credit(peer))
        {
            let queue = self.postponed.of(peer);
            let Some(Waiting { envelope, storage, charge, large, mut completion }) =
                queue.messages.pop_front()
            else {
                break;
            };
            queue.large -= usize::from(large.is_some());
            stack.endpoints.set_postponed(peer, queue.messages.len());
            stack.endpoints.spend_credit(peer, envelope.tag, envelope.len as usize);
            let mut storage = Some(storage);
            let sent = match (large, &storage) {
                (Some(payload), Some(header)) => {
                    // SAFETY: the storage holds the header, and the user has lent the payload until it completes.
                    unsafe {
                        let header = slice::from_raw_parts(header.data().as_ptr(), envelope.len as usize);
                        let message = (Outgoing::new(envelope.tag, header, &[]), payload.into());
                        stack.rendezvous.offer_anyway(&mut stack.endpoints, peer, message, completion.take());
                    }
                    Ok(Status::Queued)
                }
                _ => self.send_packed(stack, peer, envelope, (&mut storage, charge), false, &mut completion),
            };
            if let Some(storage) = storage {
                stack.endpoints.release_storage(peer, storage);
                stack.endpoints.refund(peer, charge);
            }
            stack.endpoints.complete(completion, sent.map(drop));
            stack.endpoints.work_done += 1;
        }
    }

    pub(super) fn fail_postponed(&mut self, endpoints: &mut Endpoints, peer: Peer, reason: &Error) {
        let Some(queue) = self.postponed.remove(peer) else { return };
        endpoints.set_postponed(peer, 0);
        for Waiting { storage, charge, completion, .. } in queue.messages {
            endpoints.release_storage(peer, storage);
            endpoints.refund(peer, charge);
            endpoints.complete(completion, Err(reason.clone()));
        }
    }
}
