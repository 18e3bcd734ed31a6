//! allgatherv: each member of a group sends its part to every other.
//!
//! Any two members make their collective calls in the same order, so parts need no label: the oldest one
//! from a peer belongs to the present call. An empty part is sent like any other, which keeps them in step.
//! So does a member whose arguments are wrong: it withdraws, which fails the call for every member.

use std::ptr::NonNull;

use corewire_btl::{Error, ErrorKind, Outgoing, Peer, Result, error};
use zerocopy::IntoBytes;

use super::{
    Engine,
    departures::Ticket,
    large::{Ending, InboundKey},
    wire::{Control, DECLINED, Part, WITHDRAWN},
};
use crate::limits;

/// A peer is at most one call ahead, unless calls fail.
const MOST_EARLY: usize = 64;

const NOWHERE: NonNull<[u8]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);

/// A part that has come.
pub enum Contribution {
    Small(Vec<u8>),
    Large(InboundKey, usize),
    Withdrawn,
}

/// The call in progress.
#[derive(Default)]
pub struct Gather {
    /// The members whose parts have yet to come, and where each goes.
    awaited: Vec<(Peer, NonNull<[u8]>)>,
    transfers: usize,
    /// The members whose large parts or parcels this side must answer, or they could not end their calls.
    creditors: Vec<Peer>,
    unsent: Vec<(Peer, Ticket)>,
    failure: Option<Error>,
}

impl Gather {
    pub fn dump(&self) -> String {
        let ranks: Vec<_> = self.awaited.iter().map(|(peer, _)| peer.0).collect();
        format!("a collective call waits for the peers {ranks:?}, and for {} transfers", self.transfers)
    }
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
        let place = self.take_own_place(own, &mut places)?;
        let (len, given) = (part.len(), place.len());
        let mut buffers = places.iter().map(|&(_, place)| place).chain([part, place]);
        let checked = match len == given {
            true => buffers.try_for_each(|buffer| self.check_host_memory(buffer)),
            false => {
                Err(error!(Invalid, "this member's part has {len} bytes, but its length is given as {given}"))
            }
        };
        if let Err(reason) = checked {
            self.send_withdrawal(places, reason);
            return Ok(());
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
                gather.unsent.push(self.ticket(peer));
            } else if self.peers[peer].check().is_ok() {
                gather.transfers += 1;
                // SAFETY: the caller's promise.
                unsafe { self.offer_control(peer, &header, place, Ending::Gathered) };
            }
        }
        self.gather = Some(Gather { awaited: places, ..gather });
        Ok(())
    }

    /// Starts a gather that has no part from this member, and that ends with `reason`.
    pub fn withdraw_from_gather(&mut self, own: Peer, group: &[Peer], reason: Error) -> Result<()> {
        let mut places = group.iter().map(|&peer| (peer, NOWHERE)).collect();
        self.take_own_place(own, &mut places).map(|_| self.send_withdrawal(places, reason))
    }

    /// Takes the parts that have come. Returns whether the call has ended. It fails only once it has.
    pub fn advance_gather(&mut self) -> Result<bool> {
        let Some(mut gather) = self.gather.take() else { return Ok(true) };
        let Gather { awaited, transfers, creditors, unsent, failure } = &mut gather;
        awaited.retain(|&(peer, place)| {
            if matches!(self.peers[peer].contributions.front(), Some(Contribution::Large(..))) {
                creditors.push(peer);
            }
            let taken = self.take_part(peer, place, transfers);
            // What is wrong with a member's own part says more than its refusal of this one.
            failure.take_if(|failure| taken.is_err() && failure.kind() == ErrorKind::Declined);
            taken.map_err(|error| failure.get_or_insert(error)).is_ok_and(|taken| !taken)
        });
        if awaited.is_empty() && *transfers == 0 {
            unsent.extend(creditors.drain(..).map(|peer| self.express_ticket(peer)));
        }
        self.peers.retain_unsent(unsent);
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

    /// Notes that a part has come as a parcel. Between calls there is no need: this side's own part will follow
    /// the answer, and is waited for.
    pub(super) fn owe_for_part(&mut self, peer: Peer) {
        if let Some(gather) = &mut self.gather {
            gather.creditors.push(peer);
        }
    }

    pub(super) fn end_gathered(&mut self, result: Result<()>) {
        if let Some(gather) = &mut self.gather {
            gather.transfers -= 1;
            gather.failure = gather.failure.take().or(result.err());
        }
    }

    /// Succeeds if a gather may start among the members in `places`, and leaves only the others there.
    fn take_own_place(&self, own: Peer, places: &mut Vec<(Peer, NonNull<[u8]>)>) -> Result<NonNull<[u8]>> {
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
        Ok(place)
    }

    /// The others' parts are still awaited, and are dropped as they come.
    fn send_withdrawal(&mut self, others: Vec<(Peer, NonNull<[u8]>)>, reason: Error) {
        let mut gather = Gather { failure: Some(reason), ..Gather::default() };
        for (peer, _) in others {
            self.send_control(peer, &Part { len: WITHDRAWN });
            gather.unsent.push(self.ticket(peer));
            gather.awaited.push((peer, NOWHERE));
        }
        self.gather = Some(gather);
    }

    /// Returns whether the part of `peer` had come.
    fn take_part(&mut self, peer: Peer, place: NonNull<[u8]>, transfers: &mut usize) -> Result<bool> {
        let misfit = |len| {
            error!(Invalid, "{peer} contributes {len} bytes, but its length is given as {}", place.len())
        };
        match self.peers[peer].contributions.pop_front() {
            None => return self.peers[peer].check().map(|()| false),
            Some(Contribution::Withdrawn) => {
                return Err(error!(Invalid, "{peer} has passed invalid arguments to this collective call"));
            }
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
