//! The target's side of emulation. It checks each request against the region itself, and trusts no key.
//!
//! Answers go in the order of the requests. A peer's first in a pass leaves at once, since the peer may be waiting for
//! it. The rest are packed, and a run of successes that carry no data shares one.

use std::mem;

use corewire_btl::{Access, Peer, Result, error};
use zerocopy::IntoBytes;

use super::{
    Delegated, Rma,
    ledger::Ledger,
    right_for,
    wire::{Answer, Get, Modify, Put, Signal},
};
use crate::{
    endpoint::{Endpoints, Unpacked, wire::Record},
    limits,
    memory::{
        key::RegionFlags,
        regions::{Denial, RegionKey},
        view::View,
    },
    proto::{
        Stack,
        rendezvous::{
            Offered, Owner, Part, Source,
            wire::{FORBIDDEN, STALE},
        },
    },
};

/// The answers that one peer is owed.
#[derive(Default)]
pub(super) struct Debt {
    /// How many of its operations have succeeded without being answered.
    successes: u32,
    /// The last pass in which it had an answer.
    pass: u64,
    /// 0, or why its last small put was refused.
    last_put: u32,
    /// A network may be holding an answer, or a request that has waited, for packing.
    pub is_held: bool,
}

impl Debt {
    /// Answers the next request with an `outcome` and its `data`, now or at the end of the pass.
    #[inline(always)]
    pub fn answer(&mut self, endpoints: &mut Endpoints, peer: Peer, outcome: u32, data: &[u8]) {
        let is_first = mem::replace(&mut self.pass, endpoints.pass) != endpoints.pass;
        if !is_first {
            endpoints.activate(peer);
            if outcome == 0 && data.is_empty() {
                return self.successes += 1;
            }
            self.is_held = endpoints[peer].route.is_network();
        }
        let answer = Answer { passed: mem::take(&mut self.successes), outcome };
        endpoints.send_control(peer, answer.with(data).more(!is_first), None);
    }

    /// Answers the next request, a get, with the bytes of `view`.
    ///
    /// # Safety
    ///
    /// They are readable, and no callback packs them.
    pub unsafe fn answer_packed(&mut self, endpoints: &mut Endpoints, peer: Peer, view: &View) {
        let answer = Answer { passed: mem::take(&mut self.successes), outcome: 0 };
        // SAFETY: the caller's promise.
        let pack = |to| unsafe { view.pack(0, to) };
        endpoints.send_packed_control(peer, &Unpacked { front: answer.with(&[]), len: view.size(), pack });
    }
}

pub(super) fn outcome_of(denial: Denial) -> u32 {
    match denial {
        Denial::Stale => STALE,
        Denial::Forbidden => FORBIDDEN,
    }
}

impl Rma {
    #[inline(never)]
    pub(super) fn hear_put(&mut self, endpoints: &mut Endpoints, peer: Peer, put: Put, payload: &[u8]) {
        // SAFETY: the payload is valid.
        let served = unsafe { self.serve(put.region, put.offset, &Access::Put(payload.into())) };
        let debt = &mut self.ledgers.of(peer).debt;
        debt.last_put = served.err().unwrap_or(0);
        debt.answer(endpoints, peer, debt.last_put, &[]);
    }

    pub(super) fn hear_signal(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        signal: Signal,
    ) -> Result<()> {
        let debt = &mut self.ledgers.of(peer).debt;
        if debt.last_put == 0 {
            return self.hear_modify(endpoints, peer, signal.modify, &[]);
        }
        debt.answer(endpoints, peer, debt.last_put, &[]);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn hear_modify(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        modify: Modify,
        payload: &[u8],
    ) -> Result<()> {
        let (offset, atomic, fetch) =
            modify.parts(payload).ok_or_else(|| error!(Protocol, "it asks for an unknown atomic"))?;
        // SAFETY: an atomic has no local bytes.
        let served = unsafe { self.serve(modify.region, offset, &Access::Atomic(atomic)) };
        let debt = &mut self.ledgers.of(peer).debt;
        match served {
            Ok(old) if fetch => debt.answer(endpoints, peer, 0, old.as_bytes()),
            _ => debt.answer(endpoints, peer, served.err().unwrap_or(0), &[]),
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn hear_get(&mut self, stack: &mut Stack, peer: Peer, get: Get) {
        let (Ledger { debt, shared, .. }, endpoints) = (self.ledgers.of(peer), &mut stack.endpoints);
        let mut len = get.len;
        if get.is_shared != 0 {
            len = shared.peers.claim_rest(endpoints, peer, (), len as usize) as u64;
            if len == 0 {
                return;
            }
        }
        match self.regions.locate(get.region, get.offset.wrapping_add(get.len - len), len, RegionFlags::READ)
        {
            Err(denial) => debt.answer(endpoints, peer, outcome_of(denial), &[]),
            Ok((_, bytes)) if get.len <= limits::SMALL as u64 => {
                // SAFETY: the bytes are within a live region.
                debt.answer(endpoints, peer, 0, unsafe { self.staging.steady(bytes, true) })
            }
            Ok((region, bytes)) => self.offer_answer(stack, peer, region, bytes.into()),
        }
    }

    /// Answers the next request, a get, with a transfer of a `view` of `region`.
    pub(super) fn offer_answer(
        &mut self,
        Stack { endpoints, rendezvous }: &mut Stack,
        peer: Peer,
        region: RegionKey,
        view: View,
    ) {
        let answer = Answer { passed: mem::take(&mut self.ledgers.of(peer).debt.successes), outcome: 0 };
        let source = Source {
            is_in_region: true,
            is_for_messages_only: self.emulate,
            is_reply: true,
            is_expected: true,
            ..view.into()
        };
        self.regions[region].serving += 1;
        let token = self.delegate(Delegated::Service { region, is_put: false });
        // SAFETY: the region stays until it has stopped serving.
        unsafe { rendezvous.offer_record(endpoints, peer, (&answer, source), token) }
    }

    pub(super) fn hear_large_put(&mut self, stack: &mut Stack, put: Put, offer: Offered<'_>) {
        let located = self.regions.locate(put.region, put.offset, offer.len as u64, RegionFlags::WRITE);
        self.accept_put(
            stack,
            offer,
            located.map(|(region, bytes)| (region, bytes.into())).map_err(outcome_of),
        );
    }

    /// Accepts a put's transfer into a view of a region, which has its length, or else refuses it with an outcome.
    pub(super) fn accept_put(
        &mut self,
        Stack { endpoints, rendezvous }: &mut Stack,
        offer: Offered<'_>,
        located: Result<(RegionKey, View), u32>,
    ) {
        match located {
            Err(outcome) => rendezvous.refuse(endpoints, offer.key, outcome),
            Ok((region, view)) => {
                self.regions[region].serving += 1;
                let owner = Owner::Protocol(self.delegate(Delegated::Service { region, is_put: true }));
                // SAFETY: the region stays until it has stopped serving.
                unsafe {
                    rendezvous.receive_part(endpoints, offer.key, Part { range: 0..offer.len, view }, owner)
                }
            }
        }
    }

    /// Notes that a transfer into or out of a region has ended, and whether a put has landed.
    pub(super) fn end_service(&mut self, endpoints: &mut Endpoints, region: RegionKey, has_landed: bool) {
        if has_landed {
            self.regions.count(region, |counts| &mut counts.received);
        }
        self.regions[region].serving -= 1;
        self.let_go_of(endpoints, region);
    }

    /// Sends the answers that have waited for the end of the pass.
    pub(super) fn flush_answers(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        let debt = &mut self.ledgers.of(peer).debt;
        match (mem::take(&mut debt.successes).checked_sub(1), mem::take(&mut debt.is_held)) {
            (Some(passed), _) => endpoints.send_record(peer, &Answer { passed, outcome: 0 }),
            (None, true) => endpoints.flush_packed(peer),
            (None, false) => {}
        }
    }

    /// Runs `access` on one of this context's regions. The error is the outcome to answer with.
    ///
    /// # Safety
    ///
    /// Its local bytes are valid.
    #[inline(always)]
    pub(super) unsafe fn serve(&mut self, id: u64, offset: u64, access: &Access) -> Result<u64, u32> {
        let (region, bytes) =
            self.regions.locate(id, offset, access.size() as u64, right_for(access)).map_err(outcome_of)?;
        if matches!(access, Access::Atomic(_)) && bytes.addr().get() & (bytes.len() - 1) != 0 {
            return Err(FORBIDDEN);
        }
        // SAFETY: the caller's promise, and the bytes are within a live region.
        let old = unsafe { access.apply(bytes.cast()) };
        if matches!(access, Access::Put(_)) {
            self.regions.count(region, |counts| &mut counts.received);
        }
        Ok(old)
    }
}
