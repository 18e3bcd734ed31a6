//! Calls a user's handler. This code is compiled for each handler, so that a run of like messages costs
//! no dynamic dispatch and no decoding.

use std::slice;

use corewire_btl::Peer;
use corewire_shm::Run;

use crate::{
    Body, Message, Offer, Tag,
    cell::Core,
    engine::handlers::{Arrived, Handler},
};

/// Tells the engine how far a run has come, also when a handler panics.
struct Running<'a> {
    core: &'a Core,
    peer: Peer,
    run: Run,
}

impl Running<'_> {
    #[inline(always)]
    fn end(&self) -> usize {
        let run = self.run;
        self.core.with_if_single(|engine| engine.end_run(self.peer, &run)).unwrap_or(0)
    }
}

impl Drop for Running<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.end();
    }
}

impl<F: FnMut(&Core, Message<'_>)> Handler for F {
    fn handle(&mut self, core: &Core, message: &Arrived) {
        // SAFETY: the engine lends the bytes until its next step.
        self(core, unsafe { lend(core, *message) });
    }

    fn handle_run(&mut self, core: &Core, like: &Arrived, run: Run) -> usize {
        let (like, mut running) = (Arrived { offer: 0, ..*like }, Running { core, peer: like.peer, run });
        // Any call that could change the handler, or end the context, also ends the calm.
        while core.is_calm()
            && let Some(data) = running.run.next()
        {
            // SAFETY: a run lends as many bytes as the message that it is like.
            self(core, unsafe { lend(core, Arrived { data, ..like }) });
        }
        std::mem::ManuallyDrop::new(running).end()
    }
}

/// # Safety
///
/// The message's bytes are lent for `'a`.
#[inline(always)]
unsafe fn lend<'a>(core: &Core, Arrived { peer, tag, header_len, data, len, offer }: Arrived) -> Message<'a> {
    // SAFETY: the caller's promise.
    let bytes = |start: u8, len| unsafe { slice::from_raw_parts(data.as_ptr().add(start.into()), len) };
    let body = if offer == 0 {
        Body::Data(bytes(header_len, len))
    } else {
        Body::Offer(make_offer(core, offer, len))
    };
    Message { peer, tag: Tag(tag), header: bytes(0, header_len.into()), body }
}

#[inline(never)]
fn make_offer(core: &Core, id: u64, len: usize) -> Offer {
    Offer::new(id, len, core.with(|engine| Ok(engine.dropped_offers())).unwrap_or_default())
}
