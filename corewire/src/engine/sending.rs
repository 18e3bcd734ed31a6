//! A user's send: straight to the transport, into the backlog, or as an offer.

use corewire_btl::{Outgoing, Peer, Result, Sent, error};

use super::{
    Engine,
    backlog::{Entry, Storage, Then},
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
    /// The common case of a send. It returns false if nothing happened, and it cannot fail.
    #[inline(always)]
    pub fn send_at_once(&mut self, peer: Peer, message: Outgoing<'_>) -> bool {
        usize::from(message.tag) < limits::TAGS
            && message.header.len() <= limits::HEADER
            && self.push_directly(peer, message)
    }

    /// Gives a short message to shm, if nothing stands in the way.
    #[inline(always)]
    pub(super) fn push_directly(&mut self, peer: Peer, message: Outgoing<'_>) -> bool {
        let sent = self.peers.is_direct(peer)
            && self.transports.shm.as_mut().is_some_and(|shm| shm.send_at_once(peer, message));
        if sent {
            self.transports.shm_traffic.count_sent(message.size());
        }
        sent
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
        message.more = flags.contains(Flags::MORE);
        if message.payload.len() <= limits::SMALL {
            self.send_in_order(peer, message, flags, completion)
        } else if flags.contains(Flags::NO_QUEUE) {
            let (len, limit) = (message.payload.len(), limits::SMALL);
            Err(error!(
                Limit,
                "a payload of {len} bytes has to be queued: the limit for an immediate send is {limit}"
            ))
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.offer(peer, message, completion) }
        }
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
        if sent == Sent::Done {
            return Ok(Status::Done);
        }
        if flags.contains(Flags::NO_QUEUE) {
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
