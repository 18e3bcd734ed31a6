//! The origin's side of emulation: requests out, and answers in.

use std::ptr::NonNull;

use corewire_btl::{Access, AtomicOp, Outgoing, Peer, Result, error, racy};
use zerocopy::IntoBytes;

use super::{
    Pending,
    order::is_large,
    origin::{Place, store_fetched},
    refusal,
};
use crate::engine::{
    Engine,
    large::{Ending, InboundKey},
    wire::{Answer, Control, Get, Modify, Put},
};

impl Engine {
    /// Gives `send` the message for any operation but a large put.
    #[inline(always)]
    pub(super) fn with_request(
        &mut self,
        region: u64,
        offset: u64,
        pending: &Pending,
        send: impl FnOnce(&mut Self, Outgoing<'_>) -> bool,
    ) -> bool {
        match pending.access {
            // SAFETY: the user has lent the data until the operation is locally complete.
            Access::Put(data) => unsafe {
                self.with_steady(
                    data,
                    pending.has_local_region(),
                    #[inline(always)]
                    |engine, data| {
                        send(engine, Outgoing::new(Put::TAG, Put { region, offset }.as_bytes(), data))
                    },
                )
            },
            Access::Get(buffer) => {
                let get = Get { region, offset, len: buffer.len() as u64 };
                send(self, Outgoing::new(Get::TAG, get.as_bytes(), &[]))
            }
            Access::Atomic(atomic) => {
                let modify = Modify::new(region, offset, &atomic, pending.fetch.is_some());
                let expected =
                    if atomic.op == AtomicOp::CompareSwap { atomic.expected.as_bytes() } else { &[] };
                send(self, Outgoing::new(Modify::TAG, modify.as_bytes(), expected))
            }
        }
    }

    pub(super) fn offer_put(&mut self, peer: Peer, place: &Place, data: NonNull<[u8]>, pending: Pending) {
        let put = Put { region: place.region, offset: place.offset };
        // SAFETY: the user has lent the data until the operation ends.
        unsafe { self.offer_control(peer, &put, data, Ending::Operation(pending)) }
    }

    #[inline]
    pub(in crate::engine) fn hear_answer(
        &mut self,
        peer: Peer,
        answer: Answer,
        payload: &[u8],
    ) -> Result<()> {
        let expected = |pending: &Pending| match pending.access {
            _ if answer.outcome != 0 => Some(0),
            Access::Get(buffer) => (!is_large(&pending.access)).then_some(buffer.len()),
            _ => Some(if pending.fetch.is_some() { 8 } else { 0 }),
        };
        let pending = self.answered(peer, answer, |pending| expected(pending) == Some(payload.len()))?;
        // SAFETY: the user has lent the buffer or the place for the result, and the payload has its length.
        unsafe {
            match (pending.access, payload.first_chunk()) {
                _ if answer.outcome != 0 => {}
                (Access::Get(buffer), _) => {
                    racy::copy(NonNull::from(payload).cast(), buffer.cast(), payload.len())
                }
                (_, Some(&old)) => store_fetched(&pending.access, pending.fetch, u64::from_ne_bytes(old)),
                (_, None) => {}
            }
        }
        let result = if answer.outcome == 0 { Ok(()) } else { Err(refusal(peer, answer.outcome.into())) };
        self.end_operation(peer, pending, result);
        Ok(())
    }

    /// Accepts the transfer that answers a large get.
    pub(in crate::engine) fn hear_large_answer(
        &mut self,
        peer: Peer,
        answer: Answer,
        offer: InboundKey,
        len: usize,
    ) -> Result<()> {
        let fits = |pending: &Pending| matches!(pending.access, Access::Get(buffer) if buffer.len() == len);
        let pending = self.answered(peer, answer, fits)?;
        if let Access::Get(buffer) = pending.access {
            // SAFETY: the user has lent the buffer until the operation ends, and it has this length.
            unsafe { self.receive_into(offer, buffer.cast(), Ending::Operation(pending)) };
        }
        Ok(())
    }

    /// Ends the operations that `answer` passes over, and returns the one that it is for, if that `fits`.
    #[inline]
    fn answered(
        &mut self,
        peer: Peer,
        answer: Answer,
        fits: impl FnOnce(&Pending) -> bool,
    ) -> Result<Pending> {
        let misfit = || error!(Protocol, "its answer fits no operation");
        for _ in 0..answer.passed {
            let plain = |pending: &mut Pending| !pending.awaits_data();
            let pending = self.peers[peer].ledger.unanswered.pop_front_if(plain).ok_or_else(misfit)?;
            self.end_operation(peer, pending, Ok(()));
        }
        self.peers[peer].ledger.unanswered.pop_front_if(|pending| fits(pending)).ok_or_else(misfit)
    }
}
