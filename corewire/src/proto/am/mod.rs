//! Active messages: the user's sends, and their way to the handler of their tag.
//!
//! A user's message has no record of its own: its tag is the user's. One with a large payload is an offer.

mod handlers;
mod postponed;
mod requested;
mod reservations;
mod unclaimed;

use std::{collections::VecDeque, ptr::NonNull};

use corewire_btl::{Envelope, Error, Incoming, Outgoing, Peer, PeerMap, Result, error};

use self::{
    handlers::Handlers,
    postponed::Postponed,
    requested::Requested,
    reservations::Reservations,
    unclaimed::{Kept, Unclaimed},
};
pub use self::{
    handlers::{Delivery, Handler, erase, run},
    requested::wire,
    reservations::{Packed, Reserved},
};
use super::{
    Protocol, Stack,
    rendezvous::{Offered, Source},
};
use crate::{
    completion::{Completion, Finished, Status},
    endpoint::{Flags, wire::is_users},
    limits,
    memory::view::View,
    table::id_of,
};

/// A message for a user. Its bytes are lent until the next message is asked for.
#[derive(Clone, Copy, Debug)]
pub struct Arrived {
    /// Its sender.
    pub peer: Peer,
    /// As it was sent.
    pub tag: u16,
    /// As it was sent.
    pub header_len: u8,
    /// The header, and the payload unless this is an offer.
    pub data: NonNull<u8>,
    /// The payload's length.
    pub len: usize,
    /// The offer's id, or 0.
    pub offer: u64,
}

impl From<Incoming> for Arrived {
    #[inline(always)]
    fn from(Incoming { peer, envelope: Envelope { tag, header_len, len }, data }: Incoming) -> Self {
        Self { peer, tag, header_len, data, len: len as usize - usize::from(header_len), offer: 0 }
    }
}

impl From<Offered<'_>> for Arrived {
    fn from(Offered { peer, key, tag, header, len }: Offered<'_>) -> Self {
        Self {
            peer,
            tag,
            header_len: header.len() as u8,
            data: NonNull::from(header).cast(),
            len,
            offer: id_of(key),
        }
    }
}

#[repr(C)]
pub struct Am {
    handlers: Handlers,
    /// Kept messages whose handler is there, oldest first.
    claimed: VecDeque<Kept>,
    /// How many of them each sender has, if any.
    claimed_counts: PeerMap<usize>,
    unclaimed: Unclaimed,
    /// Numbers the kept messages.
    arrivals: u64,
    postponed: Postponed,
    requested: Requested,
    reservations: Reservations,
}

impl Am {
    /// Messages that have no handler may take about `unclaimed_max` bytes.
    pub fn new(unclaimed_max: usize) -> Self {
        let (claimed, claimed_counts, arrivals, postponed, requested, reservations) = Default::default();
        Self {
            handlers: Handlers::new(),
            claimed,
            claimed_counts,
            unclaimed: Unclaimed::new(unclaimed_max),
            arrivals,
            postponed,
            requested,
            reservations,
        }
    }

    /// Sends a message of any size. It takes `completion` if, and only if, it answers queued.
    ///
    /// # Safety
    ///
    /// If it answers queued, a payload above [`limits::SMALL`] stays valid and unchanged until it completes.
    pub unsafe fn send(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        message: Outgoing<'_>,
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        if message.payload.len() > limits::SMALL {
            let front = Outgoing::new(message.tag, message.header, &[]).more(message.more);
            // SAFETY: the caller's promise.
            return unsafe {
                self.offer(stack, peer, (front, NonNull::from(message.payload).into()), flags, completion)
            };
        }
        check_label(message.tag, message.header.len())?;
        stack.endpoints.check_destination(peer)?;
        if !stack.endpoints.admits(peer, message.tag) {
            return Ok(Status::Retry);
        }
        if stack.endpoints.must_postpone(peer) {
            return self.postpone_copy(stack, peer, (message, None), flags, completion);
        }
        let status = match self.requested.is_needed(stack, peer, message.size()) {
            true => self.requested.send(stack, peer, message, flags, completion)?,
            false => stack.endpoints.send(peer, message, flags, completion)?,
        };
        if status != Status::Retry {
            stack.endpoints.spend_credit(peer, message.tag, message.size());
        }
        Ok(status)
    }

    /// As [`send`](Self::send), for a message with no payload of its own and a `payload` in any layout.
    ///
    /// # Safety
    ///
    /// As that.
    pub unsafe fn send_view(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        (front, payload): (Outgoing<'_>, View),
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let (header, len) = (front.header, front.header.len() + payload.size());
        if payload.size() > limits::SMALL {
            // SAFETY: the caller's promise.
            return unsafe { self.offer(stack, peer, (front, payload), flags, completion) };
        }
        check_label(front.tag, header.len())?;
        let endpoint = stack.endpoints.check_destination(peer)?;
        let must_not_wait = flags.contains(Flags::NO_QUEUE) && endpoint.has_queued();
        if must_not_wait || (flags.contains(Flags::CANCELLABLE) && stack.endpoints.must_postpone(peer)) {
            stack.endpoints.owe_room(peer);
            return Ok(Status::Retry);
        }
        let reserved = self.reserve_for(stack, peer, len, Some(front.tag))?;
        let Some(Reserved { id, data, .. }) = reserved else { return Ok(Status::Retry) };
        // SAFETY: the reservation has this length, and the payload is lent for the call.
        unsafe {
            data.as_ptr().copy_from_nonoverlapping(header.as_ptr(), header.len());
            payload.pack(0, NonNull::slice_from_raw_parts(data.add(header.len()), payload.size()));
        }
        let packed = Packed { tag: front.tag, header_len: header.len(), len };
        self.commit(stack, id, packed, flags, completion)
            .inspect_err(|_| _ = self.abort(&mut stack.endpoints, id))
    }

    /// # Safety
    ///
    /// As [`send`](Self::send).
    unsafe fn offer(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        (front, payload): (Outgoing<'_>, View),
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        check_label(front.tag, front.header.len())?;
        stack.endpoints.check_destination(peer)?;
        if flags.contains(Flags::NO_QUEUE) {
            let (len, limit) = (payload.size(), limits::SMALL);
            return Err(error!(
                Limit,
                "a payload of {len} bytes has to be queued: the limit for an immediate send is {limit}"
            ));
        }
        if !stack.endpoints.admits(peer, front.tag) {
            return Ok(Status::Retry);
        }
        if stack.endpoints.must_postpone(peer) {
            return self.postpone_copy(stack, peer, (front, Some(payload)), flags, completion);
        }
        let source = Source { is_revocable: flags.contains(Flags::CANCELLABLE), ..payload.into() };
        // SAFETY: the caller's promise.
        let status =
            unsafe { stack.rendezvous.offer(&mut stack.endpoints, peer, (front, source), completion) }?;
        if status != Status::Retry {
            stack.endpoints.spend_credit(peer, front.tag, front.header.len());
        }
        Ok(status)
    }

    /// Takes a user's offer. Returns it with its handler, or else keeps it.
    pub fn arrive_offer(&mut self, stack: &mut Stack, offer: Offered<'_>) -> Result<Option<Delivery>> {
        if offer.len == 0 {
            Err(error!(Protocol, "it offers a message that is empty"))
        } else if stack.rendezvous.turn_away(&mut stack.endpoints, &offer, false) {
            Ok(None)
        } else if self.requested.is_ahead_of(offer.peer) {
            self.requested.line_up(Kept::copy(&mut stack.endpoints, offer.into())?);
            Ok(None)
        } else {
            self.arrive(&mut stack.endpoints, offer.into())
        }
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        self.unclaimed.counters()
    }
}

impl Protocol for Am {
    fn receive_offer(&mut self, stack: &mut Stack, offer: Offered<'_>) -> Result<()> {
        self.requested.hear_offer(stack, offer)
    }

    fn finished(&mut self, stack: &mut Stack, finished: Finished) {
        let peer = finished.peer;
        self.requested.finished(stack, finished);
        while let Some(kept) = self.requested.take_next(stack, peer) {
            self.keep(&mut stack.endpoints, kept);
        }
    }

    fn pump(&mut self, stack: &mut Stack, peer: Peer) {
        self.send_postponed(stack, peer, false);
    }

    fn fail(&mut self, stack: &mut Stack, peer: Peer, reason: &Error) {
        self.fail_postponed(&mut stack.endpoints, peer, reason);
        self.requested.fail(stack, peer);
        self.bequeath_unclaimed(stack, peer);
    }

    fn dump(&self, peer: Option<Peer>) -> Option<String> {
        self.unclaimed.dump().filter(|_| peer.is_none())
    }
}

/// Whether a message keeps to what [`check_label`] checks.
#[inline(always)]
pub fn is_label(tag: u16, header_len: usize) -> bool {
    is_users(tag) && header_len <= limits::HEADER
}

#[inline]
fn check_label(tag: u16, header_len: usize) -> Result<()> {
    if !is_users(tag) {
        Err(error!(Invalid, "tag {tag} is out of range: tags are below {}", limits::TAGS))
    } else if header_len > limits::HEADER {
        Err(error!(Limit, "a header of {header_len} bytes is too long: the limit is {}", limits::HEADER))
    } else {
        Ok(())
    }
}
