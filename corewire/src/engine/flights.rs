//! Requests that a network runs by itself: native puts, gets and atomics, and the gets that fetch large data.
//!
//! A flight is posted as one request after another: a long put or get in parts, and an atomic that the NIC lacks
//! as [compare-and-swaps](super::swaps).

use std::{collections::VecDeque, ptr::NonNull};

use corewire_btl::{Access, Error, Peer, Posted, Request, Result};
use slotmap::{Key, new_key_type};

use super::{
    Engine, key_named,
    large::InboundKey,
    rma::{Pending, Place},
    swaps::{Turns, as_compare_swap},
    table::Table,
    transports::Route,
};

new_key_type! {
    pub struct FlightKey;
}

pub enum Purpose {
    Operation(Place, Pending),
    Fetch(InboundKey),
}

/// How a flight ends.
pub enum Landing {
    /// With an atomic's old value, or else 0.
    Complete(u64),
    Declined,
    Failed(Error),
}

struct Flight {
    peer: Peer,
    route: Route,
    /// What is left to do.
    rest: Request,
    /// What the word is thought to hold, for an atomic that is built on compare-and-swap.
    guess: Option<u64>,
    purpose: Purpose,
}

#[derive(Default)]
pub struct Flights {
    all: Table<FlightKey, Flight>,
    /// The peers that have flights to post at the end of a pass.
    held: Vec<Peer>,
}

/// One peer's share of them.
#[derive(Default)]
pub struct Runway {
    flying: usize,
    waiting: VecDeque<FlightKey>,
    turns: Turns,
}

impl Runway {
    pub fn is_clear(&self) -> bool {
        self.flying == 0
    }

    pub fn flying(&self) -> usize {
        self.flying
    }

    /// Frees the queues of a runway that [is clear](Self::is_clear).
    pub fn shrink(&mut self) {
        debug_assert!(self.is_clear());
        *self = Self::default();
    }
}

impl Flight {
    fn next_request(&self, max_post: usize) -> Request {
        let mut request = self.rest;
        match (&mut request.access, self.guess) {
            (Access::Put(local) | Access::Get(local), _) if local.len() > max_post => {
                *local = NonNull::slice_from_raw_parts(local.cast(), max_post);
                // The parts complete one by one, so the last can stand for them all.
                request.counted = false;
            }
            (Access::Atomic(atomic), Some(guess)) => *atomic = as_compare_swap(atomic, guess),
            _ => {}
        }
        request
    }

    /// Notes that a request has completed and found `old`. Returns whether another is needed.
    fn advance(&mut self, max_post: usize, old: u64) -> bool {
        match (&mut self.rest.access, &mut self.guess) {
            (Access::Put(local) | Access::Get(local), _) if local.len() > max_post => {
                // SAFETY: the part that is done lies within the local bytes.
                let rest = unsafe { local.cast::<u8>().add(max_post) };
                *local = NonNull::slice_from_raw_parts(rest, local.len() - max_post);
                self.rest.offset += max_post as u64;
                true
            }
            (_, Some(guess)) => std::mem::replace(guess, old) != old,
            _ => false,
        }
    }
}

impl Engine {
    /// Starts a flight, which may land before this returns.
    ///
    /// # Safety
    ///
    /// As [`Btl::post`](corewire_btl::Btl::post) on `route`, until it lands.
    pub(super) unsafe fn fly(&mut self, peer: Peer, route: Route, request: Request, purpose: Purpose) {
        let guess = match &request.access {
            Access::Atomic(atomic) => {
                (!self.transports.get(route).is_native(peer, &request.registration, Some(atomic)))
                    .then_some(0)
            }
            _ => None,
        };
        let key = self.flights.all.insert_with_key(|key| {
            let mut rest = request;
            (rest.token, rest.lent) = (key.data().as_ffi(), matches!(purpose, Purpose::Fetch(_)));
            Flight { peer, route, rest, guess, purpose }
        });
        let runway = &mut self.peers[peer].runway;
        runway.flying += 1;
        if guess.is_none() || runway.turns.join(&request, key) {
            self.post_or_hold(peer, key);
        }
    }

    pub(super) fn hear_landing(&mut self, token: u64, landing: Landing) {
        let key = key_named(token);
        let Some(flight) = self.flights.all.get_mut(key) else { return };
        let (peer, max_post) = (flight.peer, self.transports.attributes(flight.route).max_post);
        match landing {
            Landing::Complete(old) if flight.advance(max_post, old) => self.post_or_hold(peer, key),
            landing => self.land(key, landing),
        }
    }

    /// Posts the flights that were waiting for room, or for their turn.
    pub(super) fn pump_flights(&mut self) {
        let mut index = 0;
        while let Some(&peer) = self.flights.held.get(index) {
            match self.peers[peer].runway.waiting.pop_front() {
                None => _ = self.flights.held.swap_remove(index),
                Some(key) if self.post(key) => self.busy += 1,
                Some(key) => {
                    self.peers[peer].runway.waiting.push_front(key);
                    index += 1;
                }
            }
        }
    }

    /// Ends every flight, after the transports have closed.
    pub(super) fn cancel_flights(&mut self, reason: &Error) {
        self.flights.held.clear();
        for flight in self.flights.all.values() {
            let runway = &mut self.peers[flight.peer].runway;
            *runway = Runway { flying: runway.flying, ..Runway::default() };
        }
        for key in self.flights.all.keys().collect::<Vec<_>>() {
            self.land(key, Landing::Failed(reason.clone()));
        }
    }

    fn post_or_hold(&mut self, peer: Peer, key: FlightKey) {
        self.vigil.stirred = true;
        if !self.peers[peer].runway.waiting.is_empty() || !self.post(key) {
            self.hold(peer, key);
        }
    }

    fn hold(&mut self, peer: Peer, key: FlightKey) {
        self.peers[peer].runway.waiting.push_back(key);
        if !self.flights.held.contains(&peer) {
            self.flights.held.push(peer);
        }
    }

    /// Lets the next atomic go that is built on the same word as `request`. It is held and not posted, since a
    /// line of failures would recurse.
    fn pass_turn(&mut self, peer: Peer, request: &Request, landing: &Landing) {
        let Some(next) = self.peers[peer].runway.turns.pass_on(request) else { return };
        if let (Access::Atomic(atomic), &Landing::Complete(old)) = (&request.access, landing) {
            self.flights.all[next].guess = Some(as_compare_swap(atomic, old).operand);
        }
        self.vigil.stirred = true;
        self.hold(peer, next);
    }

    /// Returns false if the transport has no room.
    fn post(&mut self, key: FlightKey) -> bool {
        match self.post_next_request(key) {
            Ok(Posted::Full) => return false,
            Ok(Posted::Started) => {}
            Ok(Posted::Declined) => self.land(key, Landing::Declined),
            Err(error) => self.land(key, Landing::Failed(error)),
        }
        true
    }

    fn post_next_request(&mut self, key: FlightKey) -> Result<Posted> {
        let flight = &self.flights.all[key];
        self.peers[flight.peer].check()?;
        if self.is_leaving(flight.route) {
            return Ok(Posted::Full);
        }
        let request = flight.next_request(self.transports.attributes(flight.route).max_post);
        // SAFETY: the promise given to `fly`.
        unsafe { self.transports.get(flight.route).post(flight.peer, &request) }.inspect(|&posted| {
            if posted == Posted::Started {
                self.transports.with_traffic(flight.route).1.bytes += request.access.size() as u64;
            }
        })
    }

    fn land(&mut self, key: FlightKey, landing: Landing) {
        let Some(Flight { peer, route, rest, guess, purpose }) = self.flights.all.remove(key) else { return };
        if guess.is_some() {
            self.pass_turn(peer, &rest, &landing);
        }
        self.peers[peer].runway.flying -= 1;
        match purpose {
            Purpose::Operation(place, pending) => {
                self.transports.with_traffic(route).1.accessed +=
                    u64::from(matches!(landing, Landing::Complete(_)));
                self.land_operation(peer, &place, pending, landing);
            }
            Purpose::Fetch(inbound) => self.end_fetch(peer, inbound, matches!(landing, Landing::Complete(_))),
        }
        self.bury(peer);
    }
}
