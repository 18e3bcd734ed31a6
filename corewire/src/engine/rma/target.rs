//! The target's side of emulation. It checks each request against the region itself, and trusts no key.
//!
//! Answers go in the order of the requests. A run of successes that carry no data shares one answer, which
//! leaves at the end of the pass.

use std::ptr::NonNull;

use corewire_btl::{Access, Outgoing, Peer, Result, error};
use zerocopy::IntoBytes;

use super::{RegionKey, regions::Region, right_for};
use crate::{
    RegionFlags,
    engine::{
        Engine,
        large::{Ending, InboundKey},
        wire::{Answer, Control, FORBIDDEN, Get, Modify, Put, STALE},
    },
    limits,
};

/// Why a request is refused: [`STALE`] or [`FORBIDDEN`].
type Outcome = u64;

impl Engine {
    #[inline(always)]
    pub(in crate::engine) fn hear_put(&mut self, peer: Peer, put: Put, payload: &[u8]) {
        // SAFETY: the payload is valid.
        let served = unsafe { self.serve(put.region, put.offset, &Access::Put(payload.into())) };
        self.acknowledge(peer, served.map(drop));
    }

    #[inline(always)]
    pub(in crate::engine) fn hear_modify(
        &mut self,
        peer: Peer,
        modify: Modify,
        payload: &[u8],
    ) -> Result<()> {
        let (offset, atomic, fetch) =
            modify.parts(payload).ok_or_else(|| error!(Protocol, "it asks for an unknown atomic"))?;
        // SAFETY: an atomic has no local bytes.
        match unsafe { self.serve(modify.region, offset, &Access::Atomic(atomic)) } {
            Ok(old) if fetch => self.answer(peer, 0, old.as_bytes()),
            served => self.acknowledge(peer, served.map(drop)),
        }
        Ok(())
    }

    pub(in crate::engine) fn hear_get(&mut self, peer: Peer, get: Get) {
        match self.locate(get.region, get.offset, get.len, RegionFlags::READ) {
            Err(outcome) => self.answer(peer, outcome, &[]),
            // SAFETY: the bytes are within a live region.
            Ok((_, data)) if data.len() <= limits::SMALL => unsafe {
                self.with_steady(data, true, |engine, data| engine.answer(peer, 0, data))
            },
            Ok((region, data)) => {
                self.rma.regions[region].serving += 1;
                let answer = Answer { passed: std::mem::take(&mut self.peers[peer].ledger.owed), outcome: 0 };
                // SAFETY: the region stays until it has stopped serving.
                unsafe { self.offer_control(peer, &answer, data, Ending::Served { region, put: false }) }
            }
        }
    }

    pub(in crate::engine) fn hear_large_put(&mut self, put: Put, offer: InboundKey, len: usize) {
        match self.locate(put.region, put.offset, len as u64, RegionFlags::WRITE) {
            Err(outcome) => self.refuse(offer, outcome),
            Ok((region, buffer)) => {
                self.rma.regions[region].serving += 1;
                // SAFETY: the region stays until it has stopped serving.
                unsafe { self.receive_into(offer, buffer.cast(), Ending::Served { region, put: true }) }
            }
        }
    }

    /// Notes that a transfer into or out of a region has ended, and whether a put has landed.
    pub(in crate::engine) fn end_serving(&mut self, region: RegionKey, landed: bool) {
        if landed {
            self.count(region, |counts| &mut counts.received);
        }
        self.rma.regions[region].serving -= 1;
        self.let_go_of(region);
    }

    /// Answers the successes that have had no answer yet.
    #[inline(always)]
    pub(in crate::engine) fn pump_answers(&mut self, peer: Peer) {
        if let Some(passed) = self.peers[peer].ledger.owed.checked_sub(1) {
            self.peers[peer].ledger.owed = passed;
            self.answer(peer, 0, &[]);
        }
    }

    /// Runs `access` on one of this context's regions.
    ///
    /// # Safety
    ///
    /// Its local bytes are valid.
    #[inline(always)]
    pub(super) unsafe fn serve(&mut self, id: u64, offset: u64, access: &Access) -> Result<u64, Outcome> {
        let (region, bytes) = self.locate(id, offset, access.size() as u64, right_for(access))?;
        if matches!(access, Access::Atomic(_)) && bytes.addr().get() & (bytes.len() - 1) != 0 {
            return Err(FORBIDDEN);
        }
        // SAFETY: the caller's promise, and the bytes are within a live region.
        let old = unsafe { access.apply(bytes.cast()) };
        if matches!(access, Access::Put(_)) {
            self.count(region, |counts| &mut counts.received);
        }
        Ok(old)
    }

    #[inline(always)]
    fn locate(
        &self,
        id: u64,
        offset: u64,
        len: u64,
        right: RegionFlags,
    ) -> Result<(RegionKey, NonNull<[u8]>), Outcome> {
        let key = self.live_region(id).ok_or(STALE)?;
        let Region { block, flags, device, .. } = &self.rma.regions[key];
        let whole = block.bytes;
        if !flags.contains(right)
            || device.is_some()
            || offset.checked_add(len).is_none_or(|end| end > whole.len() as u64)
        {
            return Err(FORBIDDEN);
        }
        // SAFETY: the offset is within the region.
        Ok((
            key,
            NonNull::slice_from_raw_parts(unsafe { whole.cast::<u8>().add(offset as usize) }, len as usize),
        ))
    }

    #[inline(always)]
    fn acknowledge(&mut self, peer: Peer, served: Result<(), Outcome>) {
        match served {
            Ok(()) => self.peers[peer].ledger.owed += 1,
            Err(outcome) => self.answer(peer, outcome, &[]),
        }
    }

    #[inline(always)]
    fn answer(&mut self, peer: Peer, outcome: Outcome, data: &[u8]) {
        let answer =
            Answer { passed: std::mem::take(&mut self.peers[peer].ledger.owed), outcome: outcome as u32 };
        self.send_reply(peer, Outgoing::new(Answer::TAG, answer.as_bytes(), data), None);
    }
}
