//! Starts messages and one-sided operations, and takes their completions.

use std::mem::{MaybeUninit, take};

use corewire_btl::{Access, Btl, Event, Outgoing, Peer, Posted, Request, Result, Sent, error};

use super::Verbs;
use crate::{
    connection::{Connection, Phase},
    nic::{CompletionQueue, Failure},
    outbox::{Commons, Outbox},
    ticket::Local,
};

impl Verbs {
    #[inline]
    pub(super) fn send_message(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        let mut sent = self.offer(peer, message)?;
        // A sender that never polls may have only completions in its way. A pass leaves them, to stay bounded.
        if matches!(sent, Sent::Full | Sent::Scarce) && !self.is_in_pass && self.reap() > 0 {
            sent = self.offer(peer, message)?;
        }
        if sent == Sent::Full
            && let Some(connection) = self.links.connection(peer)
        {
            connection.wants_room = true;
        }
        Ok(sent)
    }

    #[inline]
    fn offer(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        let Some(Connection { phase: Phase::Standing, outbox, stream, .. }) = self.links.connection(peer)
        else {
            return self.await_standing(peer).map(|()| Sent::Full);
        };
        let is_streaming = stream.includes(self.passes) && self.commons.packing && !message.urgent;
        let sent = outbox.send(message, message.more || is_streaming, &mut self.commons);
        if let departures @ 1.. = outbox.departures() {
            self.events.push_back(Event::Departed(peer, departures));
        }
        if matches!(sent, Ok(Sent::Taken)) && outbox.holds_one() {
            self.holding.push(peer);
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
        if !self.is_in_pass
            && self.links.connection(peer).is_some_and(|connection| connection.requests.is_full())
        {
            self.reap();
        }
        let Some(Connection { phase: Phase::Standing, requests, endpoint, .. }) = self.links.connection(peer)
        else {
            return self.await_standing(peer).map(|()| Posted::Full);
        };
        if request.access.size() > endpoint.max_post.get() as usize {
            return Ok(Posted::Declined);
        }
        // SAFETY: the caller's promise.
        let posted = unsafe { requests.post(request, &mut self.regions.cache) }?;
        self.commons.doorbells += u64::from(posted == Posted::Started);
        Ok(posted)
    }

    /// Fails unless a connection that does not stand will, or will be reported as failed.
    #[cold]
    fn await_standing(&mut self, peer: Peer) -> Result<()> {
        match self.links.connection(peer) {
            Some(Connection { phase: Phase::Leaving, .. }) => {
                Err(error!(Cancelled, "this context is closing"))
            }
            _ => self.dial(peer),
        }
    }

    /// Posts every message that is held.
    #[inline]
    pub(super) fn ring_all(&mut self) {
        while let Some(peer) = self.holding.pop() {
            self.with_outbox(peer, Outbox::ring);
        }
    }

    /// Runs `action` if the connection stands, and reports what comes of it.
    pub(super) fn with_outbox(
        &mut self,
        peer: Peer,
        action: impl FnOnce(&mut Outbox, &mut Commons) -> Result<()>,
    ) {
        let Some(Connection { phase: Phase::Standing, outbox, .. }) = self.links.connection(peer) else {
            return;
        };
        match action(outbox, &mut self.commons).map(|()| outbox.departures()) {
            Ok(0) => {}
            Ok(departures) => self.events.push_back(Event::Departed(peer, departures)),
            Err(error) => self.fail(peer, error),
        }
    }

    /// Takes a batch of local completions, and says how many there were.
    #[inline]
    pub(super) fn reap(&mut self) -> usize {
        let mut room = MaybeUninit::uninit();
        let batch =
            self.queues.local.poll(&mut room).map_err(|error| self.break_down(error)).unwrap_or_default();
        for completion in batch {
            self.complete(completion.id().into(), completion.outcome());
        }
        self.counts.completions += batch.len() as u64;
        batch.len()
    }

    /// Takes every local completion that has come. There is an end to them, since nothing is posted meanwhile.
    pub(super) fn reap_all(&mut self) {
        while self.reap() == CompletionQueue::BATCH {}
    }

    fn complete(&mut self, ticket: Local, outcome: Result<(), Failure>) {
        let (Local::Packet(peer) | Local::Request(peer)) = ticket else {
            // If the switchboard is lost, no peer can connect. Those that have are unharmed.
            return self
                .switchboard
                .sent(outcome)
                .unwrap_or_else(|error| _ = self.breakdown.get_or_insert(error));
        };
        if let Err(failure) = outcome {
            return self.fail_by(peer, failure);
        }
        let Some(connection) = self.links.connection(peer) else { return };
        connection.was_heard = true;
        if matches!(ticket, Local::Request(_)) {
            return self.events.extend(connection.requests.complete(&mut self.regions.cache));
        }
        connection.outbox.complete(&mut self.commons);
        if take(&mut connection.wants_room) {
            self.events.push_back(Event::Room(peer));
        }
    }
}
