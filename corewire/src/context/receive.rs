//! Receiving.

use std::{ptr::NonNull, sync::Arc};

use corewire_btl::{Peer, Result, error};

use super::{Context, Fits, Mode, send::Pinned};
use crate::{Status, Tag, cell::Core, engine::DroppedOffers};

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
    /// `None` once it has been answered.
    dropped: Option<DroppedOffers>,
}

impl Offer {
    pub(crate) fn new(id: u64, len: usize, dropped: DroppedOffers) -> Self {
        Self { id, len, dropped: Some(dropped) }
    }

    /// The length of the payload.
    pub fn size(&self) -> usize {
        self.len
    }

    #[doc(hidden)]
    pub fn into_id(mut self) -> u64 {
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
        let handler = move |core: &Core, message: Message<'_>| handler(Self::around(core), message);
        let mut handler = Some(Box::new(handler) as _);
        self.core.with(|engine| engine.set_handler(tag.0, &mut handler))
    }

    /// Removes the handler for `tag`. Its messages are kept again, for the next one.
    pub fn off(&self, tag: Tag) -> Result<()> {
        self.core.with(|engine| engine.set_handler(tag.0, &mut None))
    }

    /// Receives an offer into the start of `buffer`. `done` runs exactly once, during progress, with the
    /// buffer and the outcome. A buffer that is too short declines the offer.
    pub fn accept<B, F>(&self, offer: Offer, buffer: B, done: F)
    where
        B: AsMut<[u8]> + Fits<M>,
        F: FnOnce(&Self, B, Result<()>) + Fits<M>,
    {
        let buffer = Pinned::new(buffer);
        // SAFETY: the buffer is pinned, and untouched until its completion runs.
        let bytes = NonNull::from(unsafe { buffer.get().as_mut() }.as_mut());
        let mut completion =
            Some(Self::completion(move |context, result| done(context, buffer.into_inner(), result)));
        if let Err(error) =
            // SAFETY: as above.
            self.answer(offer, |engine, id| unsafe { engine.accept(id, bytes, &mut completion) })
        {
            self.settle(completion, Err(error));
        }
    }

    /// Receives an offer into the start of `buffer`, and makes progress until it is all there.
    pub fn accept_and_wait(&self, offer: Offer, buffer: &mut [u8]) -> Result<()> {
        let (mut offer, bytes) = (Some(offer), NonNull::from(buffer));
        self.block_on(|completion| {
            let offer = offer.take().expect("an accept is never retried");
            // SAFETY: `block_on` does not return or unwind while the engine holds the buffer.
            self.answer(offer, |engine, id| unsafe { engine.accept(id, bytes, completion) })
                .map(|()| Status::Queued)
        })
    }

    /// Declines an offer at once. Its send completes with [`Declined`](crate::ErrorKind::Declined).
    pub fn decline(&self, offer: Offer) -> Result<()> {
        self.answer(offer, crate::engine::Engine::decline)
    }

    /// Gives the offer's name to `answer`, if it is this context's. If that fails, the offer is declined.
    fn answer(
        &self,
        offer: Offer,
        answer: impl FnOnce(&mut crate::engine::Engine, u64) -> Result<()>,
    ) -> Result<()> {
        self.core.with(|engine| {
            if !offer.dropped.as_ref().is_some_and(|dropped| Arc::ptr_eq(dropped, &engine.dropped_offers())) {
                return Err(error!(Invalid, "the offer was made to another context"));
            }
            let id = offer.into_id();
            answer(engine, id).inspect_err(|_| _ = engine.decline(id))
        })
    }
}
