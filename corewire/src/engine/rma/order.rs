//! The ledger of a peer's unfinished operations: credit, fences and flushes.
//!
//! An operation waits in the ledger, with its buffer, while it lacks credit or a fence holds it. Credit
//! bounds what the target may have to buffer for its answers, so it never waits for room to serve.

use std::collections::VecDeque;

use corewire_btl::{Access, Error, ErrorKind, Peer, Result};

use super::{
    Pending,
    origin::{Path, Place, store_fetched},
};
use crate::{
    Status,
    engine::{Engine, notices::Completion, peers::PeerState, transports::Route},
    limits,
};

/// The credit for the emulated operations that are in flight to one peer.
const CREDIT: usize = 1 << 20;
/// What an operation costs beside its data.
const OVERHEAD: usize = 256;

enum Deferred {
    Fence,
    Operation(Place, Pending),
}

impl Deferred {
    #[inline(always)]
    fn pending(&self) -> Option<&Pending> {
        match self {
            Self::Operation(_, pending) => Some(pending),
            Self::Fence => None,
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// Operations in flight that no fence may let a later one pass.
    fenced: bool,
    spent: usize,
    deferred: VecDeque<Deferred>,
    /// The operations that the target will answer, in order.
    pub(super) unanswered: VecDeque<Pending>,
    /// The serial numbers, in order, of the large operations and the flights, which end in any order.
    unordered: VecDeque<u64>,
    /// How many operations still hold their buffer.
    holding: usize,
    /// The first failure that no completion was there to hear.
    unreported: Option<Error>,
    /// Why a network failed a put whose signal comes next, and so must not be given.
    pub(super) lost_put: Option<Error>,
    listed: bool,
    /// How many of the peer's own operations have succeeded here without being answered yet.
    pub(super) owed: u32,
}

pub fn is_large(access: &Access) -> bool {
    access.size() > limits::SMALL
}

fn cost(access: &Access) -> usize {
    OVERHEAD + access.size().min(limits::SMALL)
}

impl Ledger {
    /// Frees the room that a failure leaves in it.
    pub fn shrink(&mut self) {
        self.unordered.shrink_to_fit();
    }

    #[inline(always)]
    pub fn deferred_count(&self) -> usize {
        self.deferred.len()
    }

    /// The credit that the operations in flight have taken.
    pub fn spent(&self) -> usize {
        self.spent
    }

    /// Whether some operation is not locally complete.
    pub fn is_holding(&self) -> bool {
        self.holding > 0
    }

    /// Whether some operation is not complete at the target.
    pub fn is_open(&self) -> bool {
        self.spent > 0 || !self.deferred.is_empty()
    }

    /// Whether a new operation may take `path` now.
    #[inline(always)]
    pub fn is_clear_for(&self, path: Path) -> bool {
        self.deferred.is_empty() && self.lets_pass(path)
    }

    /// Whether a new operation may take any path now.
    #[inline(always)]
    pub fn is_unhindered(&self) -> bool {
        self.deferred.is_empty() && !self.fenced
    }

    pub fn dump(&self) -> Option<String> {
        let held = self.deferred.iter().filter_map(Deferred::pending);
        let oldest = self.unanswered.iter().chain(held.clone()).min_by_key(|pending| pending.serial);
        let oldest =
            oldest.filter(|oldest| self.unordered.front().is_none_or(|&first| oldest.serial <= first));
        let oldest = match oldest.map(|pending| pending.access) {
            Some(Access::Put(bytes)) => format!("a put of {} B", bytes.len()),
            Some(Access::Get(bytes)) => format!("a get of {} B", bytes.len()),
            Some(Access::Atomic(atomic)) => format!("an atomic {:?}", atomic.op),
            None => self.unordered.front().map(|_| "a transfer, or with the network".to_owned())?,
        };
        let (unanswered, held) = (self.unanswered.len(), held.count());
        Some(format!(
            "operations: {unanswered} unanswered, {held} held by a fence or for credit; the oldest is {oldest}"
        ))
    }

    /// Orders later operations after earlier ones.
    pub fn fence(&mut self) {
        match self.deferred.back() {
            None => self.fenced = self.spent > 0,
            Some(Deferred::Operation(..)) => self.deferred.push_back(Deferred::Fence),
            Some(Deferred::Fence) => {}
        }
    }

    /// Messages are served in order, so behind small operations they need not wait.
    #[inline(always)]
    fn lets_pass(&self, path: Path) -> bool {
        !self.fenced || (matches!(path, Path::Messages) && self.unordered.is_empty())
    }

    /// Whether an operation from before `point` is unfinished.
    #[inline(always)]
    fn has_any_before(&self, point: u64) -> bool {
        self.is_open()
            && (self.unanswered.front().is_some_and(|pending| pending.serial < point)
                || self.unordered.front().is_some_and(|&serial| serial < point)
                || self
                    .deferred
                    .iter()
                    .find_map(Deferred::pending)
                    .is_some_and(|pending| pending.serial < point))
    }
}

impl Engine {
    /// Takes on an operation that cannot end in its call, and takes `completion` if it answers queued.
    #[inline]
    pub(super) fn submit(
        &mut self,
        peer: Peer,
        place: Place,
        mut pending: Pending,
        completion: &mut Option<Completion>,
    ) -> Status {
        self.enter(peer, &mut pending);
        let ledger = &mut self.peers[peer].ledger;
        if ledger.is_clear_for(place.path) && ledger.spent + cost(&pending.access) <= CREDIT {
            return self.launch(peer, &place, pending, completion);
        }
        ledger
            .deferred
            .push_back(Deferred::Operation(place, Pending { completion: completion.take(), ..pending }));
        Status::Queued
    }

    /// Sends a small operation if it can leave at once, and enters it while it travels.
    #[inline(always)]
    pub(super) fn launch_at_once(
        &mut self,
        peer: Peer,
        region: u64,
        offset: u64,
        mut pending: Pending,
        completion: impl FnOnce() -> Option<Completion>,
    ) -> Option<Status> {
        let (awaits_data, cost) = (pending.awaits_data(), cost(&pending.access));
        let queued = awaits_data || pending.remote;
        let fits = self.peers[peer].ledger.spent + cost <= CREDIT;
        if !fits
            || !self.with_request(
                region,
                offset,
                &pending,
                #[inline(always)]
                |engine, request| engine.push_directly(peer, request),
            )
        {
            return None;
        }
        self.enter(peer, &mut pending);
        if queued {
            pending.completion = completion();
        }
        if !awaits_data {
            self.end_locally(peer, &mut pending, true);
        }
        let ledger = &mut self.peers[peer].ledger;
        ledger.spent += cost;
        ledger.unanswered.push_back(pending);
        Some(if queued { Status::Queued } else { Status::Done })
    }

    /// Numbers an operation, and notes what it holds.
    #[inline(always)]
    fn enter(&mut self, peer: Peer, pending: &mut Pending) {
        pending.serial = self.rma.next_serial;
        self.rma.next_serial += 1;
        if let Some(local) = pending.local {
            self.rma.regions[local].outstanding += 1;
        }
        self.peers[peer].ledger.holding += 1;
        self.list_debtor(peer);
    }

    #[inline(always)]
    fn list_debtor(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.peers[peer].ledger.listed, true) {
            self.rma.indebted.push(peer);
        }
    }

    /// Has the next flush return a failure that no completion is there to hear.
    #[cold]
    pub fn leave_to_flush(&mut self, peer: Peer, error: Error) {
        self.peers[peer].ledger.unreported.get_or_insert(error);
        self.list_debtor(peer);
    }

    /// Drops the ledger of a peer that is forgotten. The next flush to all still returns its failure.
    pub(in crate::engine) fn forget_ledger(&mut self, peer: Peer, ledger: Ledger) {
        if ledger.listed {
            self.rma.indebted.retain(|&debtor| debtor != peer);
        }
        if let Some(error) = ledger.unreported {
            self.leave_to_flush(peer, error);
        }
    }

    /// Sends an operation that has credit, and takes `completion` if it answers queued.
    #[inline]
    fn launch(
        &mut self,
        peer: Peer,
        place: &Place,
        mut pending: Pending,
        completion: &mut Option<Completion>,
    ) -> Status {
        let PeerState { ledger, route, .. } = &mut self.peers[peer];
        let network = match place.path {
            Path::Native(registration) if *route != Route::SHM => Some((*route, registration)),
            Path::Bound(route, registration) => Some((route, registration)),
            _ => None,
        };
        ledger.spent += cost(&pending.access);
        pending.unordered = network.is_some() || is_large(&pending.access);
        if pending.unordered {
            ledger.unordered.push_back(pending.serial);
        }
        let Some(network) = network else { return self.emulate(peer, place, pending, completion) };
        self.post_operation(peer, network, place, Pending { completion: completion.take(), ..pending });
        Status::Queued
    }

    /// As [`emulate`](Self::emulate), for an operation whose user has been told that it is queued.
    pub(super) fn emulate_queued(&mut self, peer: Peer, place: &Place, mut pending: Pending) {
        let mut completion = pending.completion.take();
        let _ = self.emulate(peer, place, pending, &mut completion);
        self.notices.complete(completion, Ok(()));
    }

    /// Sends the messages for an operation that has spent its credit, and takes `completion` if it answers queued.
    #[inline]
    fn emulate(
        &mut self,
        peer: Peer,
        place: &Place,
        mut pending: Pending,
        completion: &mut Option<Completion>,
    ) -> Status {
        if let Access::Put(data) = pending.access
            && is_large(&pending.access)
        {
            self.offer_put(peer, place, data, Pending { completion: completion.take(), ..pending });
            return Status::Queued;
        }
        let has_left = self.with_request(place.region, place.offset, &pending, |engine, request| {
            engine.send_reply(peer, request, None)
        });
        if has_left && !pending.awaits_data() {
            self.end_locally(peer, &mut pending, true);
        }
        let status = if pending.locally_done && !pending.remote { Status::Done } else { Status::Queued };
        if status == Status::Queued {
            pending.completion = completion.take();
        }
        self.peers[peer].ledger.unanswered.push_back(pending);
        status
    }

    /// Starts the deferred operations that nothing holds any more.
    pub(in crate::engine) fn pump_deferred(&mut self, peer: Peer) {
        loop {
            let ledger = &mut self.peers[peer].ledger;
            let ready = match ledger.deferred.front() {
                None => false,
                Some(Deferred::Fence) => true,
                Some(Deferred::Operation(place, pending)) => {
                    ledger.lets_pass(place.path) && ledger.spent + cost(&pending.access) <= CREDIT
                }
            };
            match ledger.deferred.pop_front_if(|_| ready) {
                None => return,
                Some(Deferred::Fence) => ledger.fenced = ledger.spent > 0,
                Some(Deferred::Operation(place, pending)) => self.resume(peer, &place, pending),
            }
            self.announce_room(peer);
            self.busy += 1;
        }
    }

    fn resume(&mut self, peer: Peer, place: &Place, mut pending: Pending) {
        // SAFETY: the operation passed the checks, and its user has lent its buffers until it is locally complete.
        match unsafe { self.run_directly(peer, place, &pending.access) } {
            Ok(None) => {
                let mut completion = pending.completion.take();
                let _ = self.launch(peer, place, pending, &mut completion);
                self.notices.complete(completion, Ok(()));
            }
            Ok(Some(old)) => {
                // SAFETY: as above.
                unsafe { store_fetched(&pending.access, pending.fetch, old) };
                self.conclude(peer, pending, Ok(()));
            }
            Err(error) => self.conclude(peer, pending, Err(error)),
        }
    }

    /// Ends an operation that was in flight, and returns its credit.
    #[inline]
    pub(in crate::engine) fn end_operation(&mut self, peer: Peer, pending: Pending, result: Result<()>) {
        let ledger = &mut self.peers[peer].ledger;
        ledger.spent -= cost(&pending.access);
        ledger.fenced &= ledger.spent > 0;
        if pending.unordered
            && let Ok(index) = ledger.unordered.binary_search(&pending.serial)
        {
            ledger.unordered.remove(index);
        }
        if !ledger.deferred.is_empty() {
            self.activate(peer);
        }
        self.conclude(peer, pending, result);
    }

    #[inline]
    fn conclude(&mut self, peer: Peer, mut pending: Pending, result: Result<()>) {
        self.end_locally(peer, &mut pending, result.is_ok());
        if let (Err(error), None, false) = (&result, &pending.completion, pending.signalled) {
            self.leave_to_flush(peer, error.clone());
        }
        self.notices.complete(pending.completion, result);
        if let Some(local) = pending.local {
            self.rma.regions[local].outstanding -= 1;
            self.let_go_of(local);
        }
    }

    #[inline]
    fn end_locally(&mut self, peer: Peer, pending: &mut Pending, succeeded: bool) {
        if !std::mem::replace(&mut pending.locally_done, true) {
            self.peers[peer].ledger.holding -= 1;
            self.count_local(pending.local.filter(|_| succeeded), &pending.access);
        }
    }

    /// Fails the operations that are not transfers.
    pub(in crate::engine) fn fail_operations(&mut self, peer: Peer, reason: &Error) {
        for pending in std::mem::take(&mut self.peers[peer].ledger.unanswered) {
            self.end_operation(peer, pending, Err(reason.clone()));
        }
        for deferred in std::mem::take(&mut self.peers[peer].ledger.deferred) {
            if let Deferred::Operation(_, pending) = deferred {
                self.conclude(peer, pending, Err(reason.clone()));
            }
        }
    }

    /// Fences one peer, or all.
    pub fn fence(&mut self, peer: Option<Peer>) -> Result<()> {
        match peer {
            Some(peer) => self.check_destination(peer).map(|()| self.peers[peer].ledger.fence()),
            None => self
                .check_running()
                .map(|()| self.rma.indebted.iter().for_each(|&peer| self.peers[peer].ledger.fence())),
        }
    }

    /// Names the operations started so far, for [`is_flushed`](Self::is_flushed).
    #[inline(always)]
    pub fn flush_point(&self) -> u64 {
        self.rma.next_serial
    }

    /// Whether the operations before `point`, to one peer or to all, are complete at their targets.
    /// Once they are, it returns a failure among them that nobody has heard of.
    #[inline(always)]
    pub fn is_flushed(&mut self, peer: Option<Peer>, point: u64) -> Result<bool> {
        // The commonest case needs no look at the list, which the next flush to all will tidy.
        if let Some(state) =
            peer.filter(|&peer| self.peers.is_direct(peer)).and_then(|peer| self.peers.find(peer))
            && state.ledger.unreported.is_none()
        {
            return Ok(!state.ledger.has_any_before(point));
        }
        if !self.rma.indebted.is_empty() && !self.settle_debts(peer, point)? {
            return Ok(false);
        }
        match peer.map_or(Ok(()), |peer| self.check_peer(peer)) {
            Err(error) if error.kind() != ErrorKind::PeerClosed => Err(error),
            _ => Ok(true),
        }
    }

    #[inline]
    fn settle_debts(&mut self, only: Option<Peer>, point: u64) -> Result<bool> {
        let concerns = |peer: Peer| only.is_none_or(|only| only == peer);
        let waits = |&peer: &Peer| concerns(peer) && self.peers[peer].ledger.has_any_before(point);
        if self.rma.indebted.iter().any(waits) {
            return Ok(false);
        }
        let mut failure = None;
        self.rma.indebted.retain(|&peer| {
            let ledger = &mut self.peers[peer].ledger;
            if concerns(peer) && failure.is_none() {
                failure = ledger.unreported.take();
            }
            ledger.listed = ledger.is_open() || ledger.unreported.is_some();
            ledger.listed
        });
        failure.map_or(Ok(true), Err)
    }
}
