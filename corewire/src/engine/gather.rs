//! allgatherv: each member of a group sends its part to every other.
//!
//! Any two members make their collective calls in the same order, so parts need no label: the oldest one
//! from a peer belongs to the present call. An empty part is sent like any other, which keeps them in step.

use std::ptr::NonNull;

use corewire_btl::{Error, Outgoing, Peer, Result, error};
use zerocopy::IntoBytes;

use super::{
    Engine,
    backlog::Ticket,
    large::{Ending, InboundKey},
    wire::{Control, DECLINED, Part},
};
use crate::limits;

/// A peer is at most one call ahead, unless calls fail.
const MOST_EARLY: usize = 64;

/// A part that has come.
pub enum Contribution {
    Small(Vec<u8>),
    Large(InboundKey, usize),
}

/// The call in progress.
#[derive(Default)]
pub struct Gather {
    /// The members whose parts have yet to come, and where each goes.
    awaited: Vec<(Peer, NonNull<[u8]>)>,
    transfers: usize,
    /// The members whose large parts this side must answer, or they could not end their calls.
    creditors: Vec<Peer>,
    unsent: Vec<(Peer, Ticket)>,
    failure: Option<Error>,
}

impl Engine {
    /// Starts to gather: `places` says where each member's part goes.
    ///
    /// # Safety
    ///
    /// All the memory stays valid until [`advance_gather`](Self::advance_gather) has returned true or failed.
    pub unsafe fn start_gather(
        &mut self,
        own: Peer,
        part: NonNull<[u8]>,
        mut places: Vec<(Peer, NonNull<[u8]>)>,
    ) -> Result<()> {
        self.check_running()?;
        if self.gather.is_some() {
            return Err(error!(Invalid, "another thread is in a collective call on this context"));
        }
        let mut members: Vec<Peer> = places.iter().map(|&(peer, _)| peer).collect();
        members.iter().try_for_each(|&peer| self.peers.known(peer).map(drop))?;
        members.sort_unstable();
        let index = places
            .iter()
            .position(|&(peer, _)| peer == own)
            .filter(|_| members.windows(2).all(|pair| pair[0] != pair[1]));
        let (_, place) = places.swap_remove(
            index.ok_or_else(|| error!(Invalid, "a group names each member once, this context too"))?,
        );
        if place.len() != part.len() {
            return Err(error!(
                Invalid,
                "this member's part has {} bytes, but its length is given as {}",
                part.len(),
                place.len()
            ));
        }
        // SAFETY: the caller's promise. From here on the part is sent from its place, which nothing else writes.
        unsafe { place.cast::<u8>().copy_from(part.cast(), part.len()) };

        let mut gather = Gather::default();
        let header = Part { len: place.len() as u64 };
        for &(peer, _) in &places {
            if place.len() <= limits::SMALL {
                // SAFETY: the caller's promise.
                self.send_reply(
                    peer,
                    Outgoing::new(Part::TAG, header.as_bytes(), unsafe { place.as_ref() }),
                    None,
                );
                gather.unsent.push((peer, self.peers[peer].backlog.ticket()));
            } else if self.peers[peer].check().is_ok() {
                gather.transfers += 1;
                // SAFETY: the caller's promise.
                unsafe { self.offer_control(peer, &header, place, Ending::Gathered) };
            }
        }
        gather
            .creditors
            .extend(places.iter().filter(|(_, place)| place.len() > limits::SMALL).map(|&(peer, _)| peer));
        self.gather = Some(Gather { awaited: places, ..gather });
        Ok(())
    }

    /// Takes the parts that have come. Returns whether the call has ended. It fails only once it has.
    pub fn advance_gather(&mut self) -> Result<bool> {
        let Some(mut gather) = self.gather.take() else { return Ok(true) };
        let Gather { awaited, transfers, creditors, unsent, failure } = &mut gather;
        awaited.retain(|&(peer, place)| {
            let taken = self.take_part(peer, place, transfers);
            taken.map_err(|error| failure.get_or_insert(error)).is_ok_and(|taken| !taken)
        });
        if awaited.is_empty() && *transfers == 0 {
            unsent.extend(creditors.drain(..).map(|peer| (peer, self.peers[peer].backlog.ticket())));
        }
        unsent.retain(|&(peer, ticket)| !self.peers[peer].backlog.has_passed(ticket));
        if awaited.is_empty() && unsent.is_empty() && *transfers == 0 {
            return gather.failure.map_or(Ok(true), Err);
        }
        self.gather = Some(gather);
        Ok(false)
    }

    pub(super) fn hear_part(&mut self, peer: Peer, contribution: Contribution) -> Result<()> {
        let early = &mut self.peers[peer].contributions;
        if early.len() == MOST_EARLY {
            return Err(error!(Protocol, "it is {MOST_EARLY} collective calls ahead"));
        }
        early.push_back(contribution);
        Ok(())
    }

    pub(super) fn end_gathered(&mut self, result: Result<()>) {
        if let Some(gather) = &mut self.gather {
            gather.transfers -= 1;
            gather.failure = gather.failure.take().or(result.err());
        }
    }

    /// Returns whether the part of `peer` had come.
    fn take_part(&mut self, peer: Peer, place: NonNull<[u8]>, transfers: &mut usize) -> Result<bool> {
        let misfit = |len| {
            error!(Invalid, "{peer} contributes {len} bytes, but its length is given as {}", place.len())
        };
        match self.peers[peer].contributions.pop_front() {
            None => return self.peers[peer].check().map(|()| false),
            Some(Contribution::Small(data)) if data.len() != place.len() => return Err(misfit(data.len())),
            // SAFETY: the place is lent for the call, and has this length.
            Some(Contribution::Small(data)) => unsafe {
                place.cast::<u8>().as_ptr().copy_from(data.as_ptr(), data.len())
            },
            Some(Contribution::Large(offer, len)) => {
                let fit = if len == place.len() { self.peers[peer].check() } else { Err(misfit(len)) };
                fit.inspect_err(|_| self.refuse(offer, DECLINED))?;
                *transfers += 1;
                // SAFETY: as above.
                unsafe { self.receive_into(offer, place.cast(), Ending::Gathered) };
            }
        }
        Ok(true)
    }
}
