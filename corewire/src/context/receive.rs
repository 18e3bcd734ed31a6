//! Receiving.

use std::{ptr::NonNull, slice, sync::Arc};

use corewire_btl::{Peer, Result, error};

use super::{Context, Fits, Mode, layout::Sink, send::Pinned, timeout::Stake};
use crate::{
    OperationId, Status, Tag,
    completion::Completion,
    memory::view::View,
    progress::Worker,
    proto::{
        am::{self, Arrived},
        rendezvous::DroppedOffers,
    },
};

/// What a handler is given.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message<'a> {
    /// The sender.
    pub peer: Peer,
    /// The tag that it was sent with.
    pub tag: Tag,
    /// Its header, aligned to 8.
    pub header: &'a [u8],
    /// Its payload, or the means to get it.
    pub body: Body<'a>,
}

/// A message's payload.
#[derive(Debug)]
pub enum Body<'a> {
    /// A small payload, lent in place. It follows the header directly.
    Data(&'a [u8]),
    /// A payload above [`limits::SMALL`](crate::limits::SMALL), which is still with the sender.
    Offer(Offer),
}

impl<'a> Message<'a> {
    /// The payload if it is small, and otherwise `None`.
    #[inline]
    pub fn data(&self) -> Option<&'a [u8]> {
        match self.body {
            Body::Data(data) => Some(data),
            Body::Offer(_) => None,
        }
    }
}

/// A large payload that waits at its sender, and holds back no other message.
/// [`accept`](Context::accept) it, now or later. Dropping it declines it.
#[derive(Debug)]
pub struct Offer {
    id: u64,
    len: usize,
    peer: Peer,
    /// `None` once it has been answered.
    dropped: Option<Arc<DroppedOffers>>,
}

impl Offer {
    /// The length of the payload.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Names its accept, for [`cancel`](Context::cancel).
    pub fn id(&self) -> OperationId {
        OperationId(self.id)
    }

    fn into_id(mut self) -> u64 {
        self.dropped = None;
        self.id
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        if let Some(dropped) = &self.dropped {
            dropped.push(self.id);
        }
    }
}

impl<M: Mode> Context<M> {
    /// Sets the handler for `tag`, in place of any other. Messages that came before it are kept for it. Past
    /// `COREWIRE_UNCLAIMED_MAX`, their senders get [retry](Status::Retry) for such messages.
    pub fn on<F>(&self, tag: Tag, mut handler: F) -> Result<()>
    where
        F: FnMut(&Self, Message<'_>) + Fits<M>,
    {
        // SAFETY: the bytes are lent until the handler returns.
        self.set_handler(tag, move |context, message| handler(context, unsafe { context.lend(message) }))
    }

    pub(super) fn set_handler(
        &self,
        tag: Tag,
        mut handler: impl FnMut(&Self, Arrived) + 'static,
    ) -> Result<()> {
        let mut handler = Some(am::erase(move |caller, message| handler(&Self::around(caller), message)));
        self.core().with(|worker| worker.am.set_handler(&mut worker.stack, tag.0, &mut handler))
    }

    /// Removes the handler for `tag`. Its messages are kept again, for the next one.
    pub fn off(&self, tag: Tag) -> Result<()> {
        self.core().with(|worker| worker.am.set_handler(&mut worker.stack, tag.0, &mut None))
    }

    /// Receives an offer into the start of `buffer`. `done` runs exactly once, during progress, with the
    /// buffer and the outcome. A buffer that is too short declines the offer.
    pub fn accept<B, F>(&self, offer: Offer, buffer: B, done: F)
    where
        B: Sink + Fits<M>,
        F: FnOnce(&Self, B, Result<()>) + Fits<M>,
    {
        self.accept_at(offer, None, buffer, done);
    }

    /// As [`accept`](Self::accept), but fills `buffer` with the part of the payload that starts at `offset`. The rest is
    /// left, and the send succeeds.
    pub fn accept_part<B, F>(&self, offer: Offer, offset: usize, buffer: B, done: F)
    where
        B: Sink + Fits<M>,
        F: FnOnce(&Self, B, Result<()>) + Fits<M>,
    {
        self.accept_at(offer, Some(offset), buffer, done);
    }

    fn accept_at<B: Sink + 'static>(
        &self,
        offer: Offer,
        offset: Option<usize>,
        buffer: B,
        done: impl FnOnce(&Self, B, Result<()>) + 'static,
    ) {
        let buffer = Pinned::new(buffer);
        // SAFETY: the buffer is pinned, and untouched until its completion runs.
        let view = unsafe { buffer.get().as_mut() }.sink();
        let mut completion =
            Some(Self::completion(move |context, result| done(context, buffer.into_inner(), result)));
        if let Err(error) =
            // SAFETY: as above.
            self.answer(offer, |worker, id| unsafe {
                accept(worker, id, (offset, view?), &mut completion)
            })
        {
            self.settle(completion, Err(error));
        }
    }

    /// Receives an offer into the start of `buffer`, and makes progress until it is all there.
    pub fn accept_and_wait(&self, offer: Offer, buffer: &mut [u8]) -> Result<()> {
        let stake = Stake { peer: Some(offer.peer), operation: offer.id() };
        let (mut offer, bytes) = (Some(offer), NonNull::from(buffer));
        self.block_on(|completion| {
            let offer = offer.take().expect("an accept is never retried");
            // SAFETY: `block_on` does not return or unwind while the context holds the buffer.
            self.answer(offer, |worker, id| unsafe { accept(worker, id, (None, bytes.into()), completion) })
                .map(|()| (Status::Queued, stake))
        })
    }

    /// Declines an offer at once. Its send completes with [`Declined`](crate::ErrorKind::Declined).
    pub fn decline(&self, offer: Offer) -> Result<()> {
        self.answer(offer, |worker, id| worker.stack.rendezvous.decline(&mut worker.stack.endpoints, id))
    }

    /// # Safety
    ///
    /// The message's bytes are lent for `'a`.
    #[inline(always)]
    unsafe fn lend<'a>(&self, Arrived { peer, tag, header_len, data, len, offer }: Arrived) -> Message<'a> {
        // SAFETY: the caller's promise.
        let bytes = |start: u8, len| unsafe { slice::from_raw_parts(data.as_ptr().add(start.into()), len) };
        let body = match offer {
            0 => Body::Data(bytes(header_len, len)),
            id => Body::Offer(Offer { id, len, peer, dropped: Some(self.state().dropped_offers.clone()) }),
        };
        Message { peer, tag: Tag(tag), header: bytes(0, header_len.into()), body }
    }

    /// Gives the offer's name to `answer`, if it is this context's. If that fails, the offer is declined.
    fn answer(&self, offer: Offer, answer: impl FnOnce(&mut Worker, u64) -> Result<()>) -> Result<()> {
        self.core().with(|worker| {
            if !offer
                .dropped
                .as_ref()
                .is_some_and(|dropped| Arc::ptr_eq(dropped, &self.state().dropped_offers))
            {
                return Err(error!(Invalid, "the offer was made to another context"));
            }
            let id = offer.into_id();
            answer(worker, id)
                .inspect_err(|_| _ = worker.stack.rendezvous.decline(&mut worker.stack.endpoints, id))
        })
    }
}

/// # Safety
///
/// As [`Rendezvous::accept`](crate::proto::rendezvous::Rendezvous::accept).
pub(super) unsafe fn accept(
    worker: &mut Worker,
    id: u64,
    part: (Option<usize>, View),
    completion: &mut Option<Completion>,
) -> Result<()> {
    worker.rma.regions.check_host_view(&part.1)?;
    // SAFETY: the caller's promise.
    unsafe { worker.stack.rendezvous.accept(&mut worker.stack.endpoints, id, part, completion) }
}
