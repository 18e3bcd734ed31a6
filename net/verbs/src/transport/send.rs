//! Starts messages and one-sided operations, and takes their completions.

use std::mem::MaybeUninit;

use corewire_btl::{Access, Btl, Outgoing, Peer, Posted, Request, Result, Sent};

use super::Verbs;
use crate::{
    connection::{Connection, Pairs},
    nic::{Failure, Purpose, WorkId},
    sender::{Sender, Shared},
};

impl Verbs {
    #[inline]
    pub(super) fn send_message(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        let mut sent = self.offer(peer, message)?;
        // A sender that never polls may have only completions in its way. A pass leaves them, to stay bounded.
        if matches!(sent, Sent::Full | Sent::Scarce) && !self.is_in_pass && self.poll_local() > 0 {
            sent = self.offer(peer, message)?;
        }
        if sent == Sent::Full
            && let Some(pairs) = &mut self.connections[peer].pairs
        {
            return Ok(pairs.sender.queue.refuse());
        }
        Ok(sent)
    }

    #[inline]
    fn offer(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        let Some(Pairs { sender, .. }) = self.connections.get_mut(peer).and_then(Connection::if_open) else {
            return self.await_open(peer).map(|()| Sent::Full);
        };
        let sent = sender.send(message, &mut self.shared);
        sender.queue.report(peer, false, &mut self.events);
        if matches!(sent, Ok(Sent::Taken)) {
            self.connections.schedule(peer);
        }
        sent.inspect_err(|error| self.fail(peer, error.clone()))
    }

    /// # Safety
    ///
    /// As [`Btl::post`].
    pub(super) unsafe fn post_request(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        if let Access::Atomic(atomic) = &request.access
            && !self.is_native(peer, &request.registration, Some(atomic))
        {
            return Ok(Posted::Declined);
        }
        let Some(connection) = self.connections.get_mut(peer).filter(|connection| connection.life.is_open())
        else {
            return self.await_open(peer).map(|()| Posted::Full);
        };
        if request.access.size() > connection.card.max_post.get() as usize {
            return Ok(Posted::Declined);
        }
        if !self.is_in_pass && connection.if_open().is_some_and(|pairs| pairs.requests.is_full()) {
            self.poll_local();
        }
        let Some(Pairs { requests, .. }) = self.connections[peer].if_open() else { return Ok(Posted::Full) };
        // SAFETY: the caller's promise.
        let posted = unsafe { requests.post(request, &mut self.regions.cache) }?;
        self.shared.doorbells += u64::from(posted == Posted::Started);
        Ok(posted)
    }

    /// Posts every message that is held.
    #[inline]
    pub(super) fn flush_scheduled(&mut self) {
        while let Some(peer) = self.connections.next_scheduled() {
            self.with_sender(peer, Sender::flush);
        }
    }

    /// Runs `action` if the connection is open, and reports what comes of it.
    pub(super) fn with_sender(
        &mut self,
        peer: Peer,
        action: impl FnOnce(&mut Sender, &mut Shared) -> Result<()>,
    ) {
        let Some(Pairs { sender, .. }) = self.connections[peer].if_open() else { return };
        match action(sender, &mut self.shared) {
            Ok(()) => sender.queue.report(peer, false, &mut self.events),
            Err(error) => self.fail(peer, error),
        }
    }

    /// Takes a batch of local completions, and says how many there were.
    #[inline]
    pub(super) fn poll_local(&mut self) -> usize {
        let mut room = MaybeUninit::uninit();
        let batch =
            self.queues.local.poll(&mut room).map_err(|error| self.fail_all(error)).unwrap_or_default();
        for completion in batch {
            self.complete(completion.id(), completion.outcome());
        }
        self.counts.completions += batch.len() as u64;
        batch.len()
    }

    fn complete(&mut self, WorkId(purpose, number): WorkId, outcome: Result<(), Failure>) {
        if purpose == Purpose::HandshakeSend {
            // If the listener is lost, no peer can connect. Those that have are unharmed.
            return self.listener.sent(outcome).unwrap_or_else(|error| _ = self.fatal.get_or_insert(error));
        }
        let peer = Peer(number);
        if let Err(failure) = outcome {
            return self.fail_by(peer, failure);
        }
        let Some(Connection { pairs: Some(pairs), .. }) = self.connections.get_mut(peer) else { return };
        pairs.was_heard = true;
        if purpose == Purpose::Send {
            pairs.sender.complete(&mut self.shared);
            pairs.sender.queue.report(peer, true, &mut self.events);
        } else if let Some(event) = pairs.requests.complete(&mut self.regions.cache) {
            self.events.push(event);
        }
    }
}
