//! A user's send: straight to the transport, into the backlog, or as an offer.

use corewire_btl::{Outgoing, Peer, Result, Sent, error};
use corewire_shm::Pushed;

use super::{
    Engine,
    backlog::{Entry, Storage, Then},
    credit::cost,
    notices::Completion,
};
use crate::{Flags, Status, limits};

/// Checks what every message must keep to.
#[inline]
pub fn check_label(tag: u16, header_len: usize) -> Result<()> {
    if usize::from(tag) >= limits::TAGS {
        return Err(error!(Invalid, "tag {tag} is out of range: tags are below {}", limits::TAGS));
    }
    if header_len > limits::HEADER {
        return Err(error!(
            Limit,
            "a header of {header_len} bytes is too long: the limit is {}",
            limits::HEADER
        ));
    }
    Ok(())
}

impl Engine {
    /// The common case of a user's send. It cannot fail or panic.
    #[inline(always)]
    pub fn push(&mut self, peer: Peer, message: Outgoing<'_>) -> Pushed {
        let allowed = usize::from(message.tag) < limits::TAGS && message.header.len() <= limits::HEADER;
        let (true, Some(shm), Some(credit)) =
            (allowed, &mut self.transports.shm, self.peers.direct_credit(peer))
        else {
            return Pushed::No;
        };
        let pushed = shm.push(peer, message);
        if pushed != Pushed::No {
            *credit -= cost(message.size());
            self.transports.shm_traffic.count_sent(message.size());
        }
        pushed
    }

    /// Follows [`Pushed::Unheard`].
    #[cold]
    pub fn alert(&mut self, peer: Peer) {
        if let Some(shm) = &mut self.transports.shm {
            shm.alert(peer);
        }
    }

    /// Gives a short message to shm, if nothing stands in the way. Returns whether it did.
    #[inline(always)]
    pub(super) fn push_directly(&mut self, peer: Peer, message: Outgoing<'_>) -> bool {
        let pushed = match &mut self.transports.shm {
            Some(shm) if self.peers.is_direct(peer) => shm.push(peer, message),
            _ => Pushed::No,
        };
        match pushed {
            Pushed::No => return false,
            Pushed::Yes => {}
            Pushed::Unheard => self.alert(peer),
        }
        self.transports.shm_traffic.count_sent(message.size());
        true
    }

    /// Sends a message of any size. It takes `completion` if, and only if, it answers queued.
    ///
    /// # Safety
    ///
    /// If it answers queued, a payload above [`limits::SMALL`] stays valid and unchanged until it completes.
    pub unsafe fn send(
        &mut self,
        peer: Peer,
        mut message: Outgoing<'_>,
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        check_label(message.tag, message.header.len())?;
        self.check_destination(peer)?;
        [message.header, message.payload]
            .into_iter()
            .try_for_each(|part| self.check_host_memory(part.into()))?;
        message.more = flags.contains(Flags::MORE);
        let is_small = message.payload.len() <= limits::SMALL;
        if !is_small && flags.contains(Flags::NO_QUEUE) {
            let (len, limit) = (message.payload.len(), limits::SMALL);
            return Err(error!(
                Limit,
                "a payload of {len} bytes has to be queued: the limit for an immediate send is {limit}"
            ));
        }
        if !self.admits(peer, &message) {
            return Ok(Status::Retry);
        }
        let (status, kept) = match is_small {
            true => (self.send_in_order(peer, message, flags, completion)?, message.size()),
            // SAFETY: the caller's promise.
            false => (unsafe { self.offer(peer, message, completion) }?, message.header.len()),
        };
        if status != Status::Retry {
            *self.peers.credit_left(peer) -= cost(kept);
        }
        Ok(status)
    }

    /// The status of a user's message that the transport has just accepted. One with `more` may be held.
    #[inline]
    pub(super) fn report_accepted(
        &mut self,
        peer: Peer,
        sent: Sent,
        more: bool,
        completion: &mut Option<Completion>,
    ) -> Status {
        if sent == Sent::Done || more {
            return Status::Done;
        }
        self.after_departure(peer, sent, Then::Sent(completion.take()));
        Status::Queued
    }

    /// Sends a message that fits a buffer, or copies it into the backlog at the user's expense.
    #[inline]
    pub(super) fn send_in_order(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let sent = self.send_now(peer, message)?;
        if sent.is_accepted() {
            return Ok(self.report_accepted(peer, sent, message.more, completion));
        }
        // A message that can only go from the backlog would otherwise be retried for ever.
        let needs_backlog = sent == Sent::Scarce && !self.goes_whole(peer, message.envelope());
        if flags.contains(Flags::NO_QUEUE) && !needs_backlog {
            self.peers[peer].wants_room = true;
            // A thread that sleeps on this context has to arm again, to hear of the room.
            self.activate(peer);
            if sent == Sent::Scarce {
                // The transport will not say when that ends.
                self.announce_room(peer);
            }
            return Ok(Status::Retry);
        }
        let Some(charge) = self.charge(peer, message.size()) else { return Ok(Status::Retry) };
        let storage = Storage::Buffer(self.buffers.copy(message).inspect_err(|_| self.refund(peer, charge))?);
        let then = Then::Sent(completion.take());
        self.enqueue(peer, Entry { envelope: message.envelope(), storage, gone: 0, charge, then });
        Ok(Status::Queued)
    }
}
