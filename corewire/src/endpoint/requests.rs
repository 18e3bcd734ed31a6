//! One-sided requests that a transport runs by itself: native puts, gets and atomics, and the gets that fetch large data.
//!
//! One may be posted in several steps: a long put or get in parts, and an atomic that the NIC lacks as
//! [compare-and-swaps](super::swaps).

use std::{collections::VecDeque, ptr::NonNull};

use corewire_btl::{Access, Btl, Error, Peer, Posted, Request, Result};
use slotmap::new_key_type;

use super::{
    Endpoints, Pending,
    swaps::{Turns, as_compare_swap},
    transports::Route,
};
use crate::{
    completion::{Outcome, Token},
    table::{Table, id_of, key_of},
};

new_key_type! {
    pub struct RequestKey;
}

/// A request that has not ended.
struct Posting {
    peer: Peer,
    route: Route,
    /// What is left to do.
    rest: Request,
    /// What the word is thought to hold, for an atomic that is built on compare-and-swap.
    guess: Option<u64>,
    token: Token,
}

#[derive(Default)]
pub(super) struct Requests {
    all: Table<RequestKey, Posting>,
    /// The peers that have requests to post at the end of a pass.
    held: Vec<Peer>,
}

/// One peer's share of them.
#[derive(Default)]
pub(super) struct Outstanding {
    count: usize,
    waiting: VecDeque<RequestKey>,
    turns: Turns,
}

impl Outstanding {
    pub fn count(&self) -> usize {
        self.count
    }
}

impl Posting {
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

impl Endpoints {
    /// Runs a request on a [local](Route::is_local) peer. Returns an atomic's old value or else 0, or `None` if nothing
    /// has happened.
    ///
    /// # Safety
    ///
    /// As [`Btl::post`].
    #[inline(always)]
    pub unsafe fn run_locally(&mut self, peer: Peer, request: &Request) -> Result<Option<u64>> {
        let Some(shm) = &mut self.transports.shm else { return Ok(None) };
        // SAFETY: the caller's promise.
        let Posted::Done(old) = unsafe { shm.post(peer, request) }? else { return Ok(None) };
        self.count_local_access(request.access.size());
        Ok(Some(old))
    }

    /// The same for a put or a get of `len` bytes that lie scattered within those of `request`, which `copy` is lent.
    /// Returns whether it has run.
    pub fn run_in_place(
        &mut self,
        peer: Peer,
        request: &Request,
        len: usize,
        copy: impl FnOnce(NonNull<u8>),
    ) -> Result<bool> {
        let Some(shm) = &mut self.transports.shm else { return Ok(false) };
        let Posted::Done(_) = shm.access_in_place(peer, request, copy)? else { return Ok(false) };
        self.count_local_access(len);
        Ok(true)
    }

    /// Counts an operation on `len` bytes of a local peer's memory.
    #[inline(always)]
    pub fn count_local_access(&mut self, len: usize) {
        self.transports.shm_traffic.count_access(len);
    }

    /// Starts a request on a network. Its end is [reported](Self::finish) under `token`.
    ///
    /// # Safety
    ///
    /// As [`Btl::post`] on `route`, until it ends.
    pub unsafe fn start_request(&mut self, peer: Peer, route: Route, request: Request, token: Token) {
        let guess = match &request.access {
            Access::Atomic(atomic) => {
                (!self.transports.get(route).is_native(peer, &request.registration, Some(atomic)))
                    .then_some(0)
            }
            _ => None,
        };
        let key = self.requests.all.insert_with_key(|key| {
            let mut rest = request;
            rest.token = id_of(key);
            Posting { peer, route, rest, guess, token }
        });
        let outstanding = &mut self.peers[peer].requests;
        outstanding.count += 1;
        if guess.is_none() || outstanding.turns.join(&request, key) {
            self.post_or_hold(peer, key);
        }
    }

    pub(super) fn hear_outcome(&mut self, token: u64, outcome: Outcome) {
        self.take_step(key_of(token), outcome, Self::post_or_hold);
    }

    /// Ends a request after a step with this `outcome`, or else has `go_on` start the next.
    fn take_step(&mut self, key: RequestKey, outcome: Outcome, go_on: fn(&mut Self, Peer, RequestKey)) {
        let Some(posting) = self.requests.all.get_mut(key) else { return };
        let (peer, max_post) = (posting.peer, self.transports.attributes(posting.route).max_post);
        match outcome {
            Outcome::Done(old) if posting.advance(max_post, old) => go_on(self, peer, key),
            outcome => self.end_request(key, outcome),
        }
    }

    /// Posts the requests that were waiting for room, or for their turn.
    pub(super) fn pump_requests(&mut self) {
        let mut index = 0;
        while let Some(&peer) = self.requests.held.get(index) {
            match self.peers[peer].requests.waiting.pop_front() {
                None => _ = self.requests.held.swap_remove(index),
                Some(key) if self.post(key) => self.work_done += 1,
                Some(key) => {
                    self.peers[peer].requests.waiting.push_front(key);
                    index += 1;
                }
            }
        }
    }

    /// Ends every posting, after the transports have closed.
    pub(super) fn cancel_requests(&mut self, reason: &Error) {
        self.requests.held.clear();
        for posting in self.requests.all.values() {
            let outstanding = &mut self.peers[posting.peer].requests;
            *outstanding = Outstanding { count: outstanding.count, ..Outstanding::default() };
        }
        for key in self.requests.all.keys().collect::<Vec<_>>() {
            self.end_request(key, Outcome::Failed(reason.clone()));
        }
    }

    fn post_or_hold(&mut self, peer: Peer, key: RequestKey) {
        self.pending |= Pending::NETWORK_WORK;
        if !self.peers[peer].requests.waiting.is_empty() || !self.post(key) {
            self.defer(peer, key);
        }
    }

    fn defer(&mut self, peer: Peer, key: RequestKey) {
        self.peers[peer].requests.waiting.push_back(key);
        if !self.requests.held.contains(&peer) {
            self.requests.held.push(peer);
        }
    }

    /// Lets the next atomic go that is built on the same word as `request`. It is held and not posted, since a
    /// line of failures would recurse.
    fn pass_turn(&mut self, peer: Peer, request: &Request, outcome: &Outcome) {
        let Some(next) = self.peers[peer].requests.turns.pass_on(request) else { return };
        if let (Access::Atomic(atomic), &Outcome::Done(old)) = (&request.access, outcome) {
            self.requests.all[next].guess = Some(as_compare_swap(atomic, old).operand);
        }
        self.pending |= Pending::NETWORK_WORK;
        self.defer(peer, next);
    }

    /// Returns false if the transport has no room.
    fn post(&mut self, key: RequestKey) -> bool {
        match self.post_next_request(key) {
            Ok(Posted::Full) => return false,
            Ok(Posted::Started) => {}
            Ok(Posted::Done(old)) => self.take_step(key, Outcome::Done(old), Self::defer),
            Ok(Posted::Declined) => self.end_request(key, Outcome::Unsupported),
            Err(error) => self.end_request(key, Outcome::Failed(error)),
        }
        true
    }

    fn post_next_request(&mut self, key: RequestKey) -> Result<Posted> {
        let posting = &self.requests.all[key];
        self.peers[posting.peer].check()?;
        if self.is_leaving(posting.route) {
            return Ok(Posted::Full);
        }
        let request = posting.next_request(self.transports.attributes(posting.route).max_post);
        // SAFETY: the promise given to `start_request`.
        unsafe { self.transports.get(posting.route).post(posting.peer, &request) }.inspect(|&posted| {
            if matches!(posted, Posted::Started | Posted::Done(_)) {
                self.transports.with_traffic(posting.route).1.bytes += request.access.size() as u64;
            }
        })
    }

    fn end_request(&mut self, key: RequestKey, outcome: Outcome) {
        let Some(Posting { peer, route, rest, guess, token }) = self.requests.all.remove(key) else { return };
        if guess.is_some() {
            self.pass_turn(peer, &rest, &outcome);
        }
        self.peers[peer].requests.count -= 1;
        self.transports.with_traffic(route).1.accessed +=
            u64::from(!rest.lent && matches!(outcome, Outcome::Done(_)));
        self.finish(peer, token, outcome);
    }
}
