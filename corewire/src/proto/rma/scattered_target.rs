//! The target's side of a [scattered](super::scattered) put or get. It checks the hull of the whole before any byte moves.

use std::mem;

use corewire_btl::{Peer, Result, error};
use zerocopy::FromBytes;

use super::{
    Rma,
    places::Places,
    target::outcome_of,
    wire::{Run, ScatteredGet, ScatteredPut},
};
use crate::{
    endpoint::Endpoints,
    limits,
    memory::{key::RegionFlags, regions::RegionKey, view::View},
    proto::{
        Stack,
        rendezvous::{Offered, wire::FORBIDDEN},
    },
};

impl Rma {
    pub(super) fn hear_runs(&mut self, peer: Peer, payload: &[u8]) -> Result<()> {
        let (runs, (more, rest)) =
            (&mut self.ledgers.of(peer).runs, payload.as_chunks::<{ size_of::<Run>() }>());
        if !rest.is_empty() || runs.len() + more.len() > limits::REMOTE_RUNS {
            return Err(error!(Protocol, "the runs of a vector are malformed, or beyond the limit"));
        }
        runs.extend(more.iter().filter_map(|run| Run::read_from_bytes(run).ok()));
        Ok(())
    }

    pub(super) fn hear_scattered_put(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        put: ScatteredPut,
        payload: &[u8],
    ) -> Result<()> {
        let located = self.locate_scattered(peer, &put, payload.len() as u64, RegionFlags::WRITE)?;
        if let Ok((region, view)) = &located {
            // SAFETY: the view is within a live region, and has the payload's length.
            unsafe { view.unpack(0, payload.into()) };
            self.regions.count(*region, |counts| &mut counts.received);
        }
        self.ledgers.of(peer).debt.answer(endpoints, peer, located.err().unwrap_or(0), &[]);
        Ok(())
    }

    pub(super) fn hear_large_scattered_put(
        &mut self,
        stack: &mut Stack,
        put: ScatteredPut,
        offer: Offered<'_>,
    ) -> Result<()> {
        let located = self.locate_scattered(offer.peer, &put, offer.len as u64, RegionFlags::WRITE)?;
        self.accept_put(stack, offer, located);
        Ok(())
    }

    pub(super) fn hear_scattered_get(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        get: ScatteredGet,
    ) -> Result<()> {
        match self.locate_scattered(peer, &get.shape, get.len, RegionFlags::READ)? {
            Err(outcome) => self.ledgers.of(peer).debt.answer(&mut stack.endpoints, peer, outcome, &[]),
            Ok((_, view)) if view.size() <= limits::SMALL && get.wants_transfer == 0 => {
                // SAFETY: the view is within a live region.
                unsafe { self.ledgers.of(peer).debt.answer_packed(&mut stack.endpoints, peer, &view) }
            }
            Ok((region, view)) => self.offer_answer(stack, peer, region, view),
        }
        Ok(())
    }

    /// The region and the view of `len` bytes, or else the outcome to answer with.
    fn locate_scattered(
        &mut self,
        peer: Peer,
        shape: &ScatteredPut,
        len: u64,
        right: RegionFlags,
    ) -> Result<Result<(RegionKey, View), u32>> {
        let places = Places::of_record(shape, len, mem::take(&mut self.ledgers.of(peer).runs))?;
        Ok(places.ok_or(FORBIDDEN).and_then(|places| {
            let located = self.regions.locate(shape.region, places.offset, places.extent as u64, right);
            located.map(|(region, hull)| (region, places.view(hull.cast()))).map_err(outcome_of)
        }))
    }
}
