//! allgatherv: each member of a group sends its part to every other.
//!
//! Any two members make their collective calls in the same order, so parts need no label: the oldest one
//! from a peer belongs to the present call. An empty part is sent like any other, which keeps them in step.
//! So does a member whose arguments are wrong: it withdraws, which fails the call for every member.

use std::{collections::VecDeque, ptr::NonNull};

use corewire_btl::{Error, ErrorKind, Peer, Result, error};

use crate::{
    completion::{Finished, Token},
    endpoint::{
        Endpoints, Ticket,
        wire::{Received, Record, parse, records, unknown},
    },
    limits,
    proto::{
        Protocol, Stack,
        rendezvous::{InboundKey, Offered, Owner, wire::DECLINED},
    },
    table::PerPeer,
};

records! {
    family 0xf5;
    /// The payload is the sender's part.
    Part = 0 {}
    /// The sender has no part to give.
    Withdrawal = 1 {}
}

/// A peer is at most one call ahead, unless calls fail.
const MOST_EARLY: usize = 64;
const NOWHERE: NonNull<[u8]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
const SENT: Token = Token { family: FAMILY, id: 0 };
const RECEIVED: Token = Token { family: FAMILY, id: 1 };

/// A member, and where its part goes.
pub type Place = (Peer, NonNull<[u8]>);

/// A part that has come.
enum Contribution {
    Small(Vec<u8>),
    Large(InboundKey, usize),
    Withdrawn,
}

/// The call in progress.
#[derive(Default)]
struct Call {
    /// The members whose parts have yet to come.
    awaited: Vec<Place>,
    transfers: usize,
    /// What must leave before it ends, or other members could not end theirs.
    unsent: Vec<Ticket>,
    failure: Option<Error>,
}

#[derive(Default)]
pub struct Gather {
    call: Option<Call>,
    early: PerPeer<VecDeque<Contribution>>,
}

impl Gather {
    /// Starts to gather: `places` has every member.
    ///
    /// # Safety
    ///
    /// All the memory stays valid until [`advance`](Self::advance) has returned true or failed.
    pub unsafe fn start(
        &mut self,
        stack: &mut Stack,
        part: NonNull<[u8]>,
        mut places: Vec<Place>,
    ) -> Result<()> {
        let Stack { endpoints, rendezvous } = stack;
        let place = self.take_own_place(endpoints, &mut places)?;
        let (len, given) = (part.len(), place.len());
        if len != given {
            let reason =
                error!(Invalid, "this member's part has {len} bytes, but its length is given as {given}");
            self.send_withdrawal(endpoints, places, reason);
            return Ok(());
        }
        // SAFETY: the caller's promise. From here on the part is sent from its place, which nothing else writes.
        unsafe { place.cast::<u8>().copy_from(part.cast(), len) };

        let mut call = Call::default();
        for &(peer, _) in &places {
            if len <= limits::SMALL {
                // SAFETY: the caller's promise.
                endpoints.send_control(peer, Part {}.with(unsafe { place.as_ref() }).urgent(true), None);
                call.unsent.push(endpoints.ticket(peer));
            } else if endpoints[peer].is_open() {
                call.transfers += 1;
                // SAFETY: the caller's promise.
                unsafe { rendezvous.offer_record(endpoints, peer, (&Part {}, place.into()), SENT) };
            }
        }
        self.call = Some(Call { awaited: places, ..call });
        Ok(())
    }

    /// Starts a gather that has no part from this member, and that ends with `reason`.
    pub fn withdraw(&mut self, endpoints: &mut Endpoints, group: &[Peer], reason: Error) -> Result<()> {
        let mut places = group.iter().map(|&peer| (peer, NOWHERE)).collect();
        self.take_own_place(endpoints, &mut places).map(|_| self.send_withdrawal(endpoints, places, reason))
    }

    /// Takes the parts that have come. Returns whether the call has ended. It fails only once it has.
    pub fn advance(&mut self, stack: &mut Stack) -> Result<bool> {
        let Some(mut call) = self.call.take() else { return Ok(true) };
        for place in std::mem::take(&mut call.awaited) {
            match self.take_part(stack, place, &mut call) {
                Ok(true) => {}
                Ok(false) => call.awaited.push(place),
                Err(error) => {
                    // What is wrong with a member's own part says more than its refusal of this one.
                    call.failure.take_if(|failure| failure.kind() == ErrorKind::Declined);
                    call.failure.get_or_insert(error);
                }
            }
        }
        stack.endpoints.retain_unsent(&mut call.unsent);
        if call.awaited.is_empty() && call.unsent.is_empty() && call.transfers == 0 {
            return call.failure.map_or(Ok(true), Err);
        }
        self.call = Some(call);
        Ok(false)
    }

    fn hear(&mut self, peer: Peer, contribution: Contribution) -> Result<()> {
        let early = self.early.of(peer);
        if early.len() == MOST_EARLY {
            return Err(error!(Protocol, "it is {MOST_EARLY} collective calls ahead"));
        }
        early.push_back(contribution);
        Ok(())
    }

    /// Succeeds if a gather may start among the members in `places`, and leaves only the others there.
    fn take_own_place(&self, endpoints: &Endpoints, places: &mut Vec<Place>) -> Result<NonNull<[u8]>> {
        endpoints.check_running()?;
        if self.call.is_some() {
            return Err(error!(Invalid, "another thread is in a collective call on this context"));
        }
        let mut members: Vec<Peer> = places.iter().map(|&(peer, _)| peer).collect();
        members.iter().try_for_each(|&peer| endpoints.get(peer).map(drop))?;
        members.sort_unstable();
        let own = places.iter().position(|&(peer, _)| peer == endpoints.own);
        let own = own.filter(|_| members.windows(2).all(|pair| pair[0] != pair[1]));
        let own = own.ok_or_else(|| error!(Invalid, "a group names each member once, this context too"))?;
        Ok(places.swap_remove(own).1)
    }

    /// The others' parts are still awaited, and are dropped as they come.
    fn send_withdrawal(&mut self, endpoints: &mut Endpoints, others: Vec<Place>, reason: Error) {
        let mut call = Call { failure: Some(reason), ..Call::default() };
        for (peer, _) in others {
            endpoints.send_control(peer, Withdrawal {}.with(&[]).urgent(true), None);
            call.unsent.push(endpoints.ticket(peer));
            call.awaited.push((peer, NOWHERE));
        }
        self.call = Some(call);
    }

    /// Returns whether the member's part had come.
    fn take_part(&mut self, stack: &mut Stack, (peer, place): Place, call: &mut Call) -> Result<bool> {
        let Stack { endpoints, rendezvous } = stack;
        let misfit = |len| {
            error!(Invalid, "{peer} contributes {len} bytes, but its length is given as {}", place.len())
        };
        match self.early.get_mut(peer).and_then(VecDeque::pop_front) {
            None => return endpoints[peer].check().map(|()| false),
            Some(Contribution::Withdrawn) => {
                return Err(error!(Invalid, "{peer} has passed invalid arguments to this collective call"));
            }
            Some(Contribution::Small(data)) if data.len() != place.len() => return Err(misfit(data.len())),
            // SAFETY: the place is lent for the call, and has this length.
            Some(Contribution::Small(data)) => unsafe {
                place.cast::<u8>().as_ptr().copy_from(data.as_ptr(), data.len())
            },
            Some(Contribution::Large(key, len)) => {
                let fit = if len == place.len() { endpoints[peer].check() } else { Err(misfit(len)) };
                fit.inspect_err(|_| {
                    rendezvous.refuse(endpoints, key, DECLINED);
                    call.unsent.push(endpoints.ticket(peer));
                })?;
                call.transfers += 1;
                // SAFETY: as above.
                unsafe { rendezvous.receive_into(endpoints, key, place.cast(), Owner::Protocol(RECEIVED)) };
            }
        }
        Ok(true)
    }
}

impl Protocol for Gather {
    fn receive(
        &mut self,
        _: &mut Stack,
        Received { peer, tag, header, payload }: Received<'_>,
    ) -> Result<()> {
        match tag {
            Part::TAG => {
                parse::<Part>(header).and_then(|_| self.hear(peer, Contribution::Small(payload.to_vec())))
            }
            Withdrawal::TAG => self.hear(peer, Contribution::Withdrawn),
            _ => Err(unknown(tag)),
        }
    }

    fn receive_offer(&mut self, stack: &mut Stack, offer: Offered<'_>) -> Result<()> {
        match offer.tag {
            Part::TAG if stack.rendezvous.turn_away(&mut stack.endpoints, &offer, false) => Ok(()),
            Part::TAG => self.hear(offer.peer, Contribution::Large(offer.key, offer.len)),
            tag => Err(unknown(tag)),
        }
    }

    fn finished(&mut self, stack: &mut Stack, Finished { peer, token, outcome }: Finished) {
        if let Some(call) = &mut self.call {
            call.transfers -= 1;
            call.failure = call.failure.take().or(outcome.check().err());
            // Its sender's own call ends only with the word that it has arrived.
            call.unsent.extend((token.id == RECEIVED.id).then(|| stack.endpoints.ticket(peer)));
        }
    }

    fn forget(&mut self, peer: Peer) {
        self.early.remove(peer);
    }

    fn dump(&self, peer: Option<Peer>) -> Option<String> {
        let Call { awaited, transfers, .. } = self.call.as_ref().filter(|_| peer.is_none())?;
        let ranks: Vec<_> = awaited.iter().map(|(peer, _)| peer.0).collect();
        Some(format!("a collective call waits for the peers {ranks:?}, and for {transfers} transfers"))
    }
}
