//! The ledger of a peer's unfinished operations: credit, fences and flushes.
//!
//! An operation waits in the ledger, with its buffer, while it lacks credit or a fence holds it. Credit
//! bounds what the target may have to buffer for its answers, so it never waits for room to serve.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use corewire_btl::{Access, Error, ErrorKind, Peer, Result};

use super::{
    Form, Pending, Rma,
    path::{Path, Place},
    scattered::Scattered,
    shared::SharedGets,
    target::Debt,
    wire::Run,
};
use crate::{endpoint::Endpoints, limits};

/// The credit for the operations that are in flight to one peer.
const CREDIT: usize = 1 << 20;
/// What an operation costs beside its data.
const OVERHEAD: usize = 256;

pub(super) enum Deferred {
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
pub(super) struct Ledger {
    /// Operations are in flight that a fence lets no later one pass.
    pub is_fenced: bool,
    /// The credit that those in flight have taken.
    pub spent: usize,
    pub deferred: VecDeque<Deferred>,
    /// The operations that the target will answer, in order.
    pub unanswered: VecDeque<Pending>,
    /// The serial numbers, in order, of the transfers and the requests, which end in any order.
    pub unordered: VecDeque<u64>,
    /// How many operations still hold their buffer.
    holding: usize,
    /// The first failure that no completion was there to hear.
    unreported: Option<Error>,
    /// The serial number of the last put with a signal that has failed, and why. A signal that still waits is not given.
    lost_put: Option<(u64, Error)>,
    /// It is among the debtors.
    is_listed: bool,
    /// What this side owes for the peer's own operations.
    pub debt: Debt,
    pub shared: SharedGets,
    /// The layouts of the operations that have any, by their serial numbers.
    pub scattered: BTreeMap<u64, Rc<Scattered>>,
    /// The vector of the peer's next scattered put or get.
    pub runs: Vec<Run>,
}

impl Ledger {
    /// Whether some operation is not complete at the target.
    #[inline(always)]
    fn is_open(&self) -> bool {
        self.spent > 0 || !self.deferred.is_empty()
    }

    #[inline(always)]
    fn stays_listed(&mut self) -> bool {
        self.is_listed = self.is_open() || self.unreported.is_some();
        self.is_listed
    }

    /// Whether a new operation may take `path` now, as far as order goes.
    #[inline(always)]
    pub fn is_clear_for(&self, path: Path) -> bool {
        self.deferred.is_empty() && self.lets_pass(path)
    }

    #[inline(always)]
    pub fn has_credit_for(&self, cost: usize) -> bool {
        self.spent + cost <= CREDIT
    }

    #[inline(always)]
    pub fn cost(&self, pending: &Pending) -> usize {
        let plain = OVERHEAD + pending.access.size().min(limits::SMALL);
        if pending.form == Form::Plain { plain } else { self.cost_with_runs(pending.serial, plain) }
    }

    /// The longest vector takes all the credit.
    #[cold]
    fn cost_with_runs(&self, serial: u64, plain: usize) -> usize {
        CREDIT.min(plain + size_of_val(self.scattered[&serial].places.runs()))
    }

    /// Fails if the put before the signal with this `serial` number has.
    pub fn check_put_before(&self, serial: u64) -> Result<()> {
        match &self.lost_put {
            Some((put, error)) if put + 1 == serial => Err(error.clone()),
            _ => Ok(()),
        }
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
            None => self.is_fenced = self.spent > 0,
            Some(Deferred::Operation(..)) => self.deferred.push_back(Deferred::Fence),
            Some(Deferred::Fence) => {}
        }
    }

    /// Messages are served in order, so behind small operations they need not wait.
    #[inline(always)]
    pub fn lets_pass(&self, path: Path) -> bool {
        !self.is_fenced || (matches!(path, Path::Messages) && self.unordered.is_empty())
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

impl Rma {
    /// Whether an operation to `peer` is not complete at its target.
    pub fn is_open(&self, peer: Peer) -> bool {
        self.ledgers.get(peer).is_some_and(Ledger::is_open)
    }

    /// The peers that have to answer for an operation to end. It also shortens the list of debtors.
    pub fn awaited(&mut self) -> impl Iterator<Item = Peer> {
        self.debtors.retain(|&peer| self.ledgers.of(peer).stays_listed());
        let is_awaited = |ledger: &Ledger| ledger.unanswered.len() > ledger.shared.own.len();
        let Self { debtors, ledgers, .. } = &*self;
        debtors.iter().copied().filter(move |&peer| ledgers.get(peer).is_some_and(is_awaited))
    }

    /// Whether one is not even locally complete.
    pub fn is_holding(&self, peer: Peer) -> bool {
        self.ledgers.get(peer).is_some_and(|ledger| ledger.holding > 0)
    }

    /// Changes as the operations to `peer` move on.
    pub fn signs_of_progress(&self, peer: Peer) -> [u64; 2] {
        self.ledgers.get(peer).map_or([0; 2], |ledger| [ledger.spent as u64, ledger.deferred.len() as u64])
    }

    /// Fences one peer, or all.
    pub fn fence(&mut self, endpoints: &Endpoints, peer: Option<Peer>) -> Result<()> {
        peer.map_or_else(|| endpoints.check_running(), |peer| endpoints.check_destination(peer).map(drop))?;
        self.complete_stores();
        let fenced = if peer.is_some() { peer.as_slice() } else { &self.debtors };
        fenced.iter().for_each(|&peer| self.ledgers.get_mut(peer).into_iter().for_each(Ledger::fence));
        Ok(())
    }

    /// Whether a flush to one peer, or to all, has plainly nothing to wait for or to report.
    #[inline(always)]
    pub fn is_quiet(&self, endpoints: &Endpoints, peer: Option<Peer>) -> bool {
        let Some(peer) = peer else { return self.debtors.is_empty() && self.orphaned.is_none() };
        endpoints[peer].is_open()
            && self.ledgers.get(peer).is_none_or(|ledger| !ledger.is_open() && ledger.unreported.is_none())
    }

    /// Names the operations started so far, for [`is_flushed`](Self::is_flushed).
    #[inline(always)]
    pub fn flush_point(&self) -> u64 {
        self.next_serial
    }

    /// Whether the operations before `point`, to one peer or to all, are complete at their targets.
    /// Once they are, it returns a failure among them that nobody has heard of.
    #[inline(always)]
    pub fn is_flushed(&mut self, endpoints: &Endpoints, peer: Option<Peer>, point: u64) -> Result<bool> {
        let Some(peer) = peer else { return self.are_all_flushed(point) };
        if let Some(ledger) = self.ledgers.get_mut(peer) {
            if ledger.has_any_before(point) {
                return Ok(false);
            }
            ledger.unreported.take().map_or(Ok(()), Err)?;
        }
        match endpoints.get(peer)?.check() {
            Err(error) if error.kind() != ErrorKind::PeerClosed => Err(error),
            _ => Ok(true),
        }
    }

    #[inline]
    fn are_all_flushed(&mut self, point: u64) -> Result<bool> {
        if self.debtors.iter().any(|&peer| self.ledgers.of(peer).has_any_before(point)) {
            return Ok(false);
        }
        let mut failure = self.orphaned.take();
        self.debtors.retain(|&peer| {
            let ledger = self.ledgers.of(peer);
            failure = failure.take().or_else(|| ledger.unreported.take());
            ledger.stays_listed()
        });
        failure.map_or(Ok(true), Err)
    }

    /// Has the next flush return a failure that no completion is there to hear.
    #[cold]
    pub fn leave_to_flush(&mut self, peer: Peer, error: Error) {
        self.debtor(peer).unreported.get_or_insert(error);
    }

    /// Numbers an operation, and notes what it holds.
    #[inline(always)]
    pub(super) fn enter(&mut self, peer: Peer, pending: &mut Pending) -> &mut Ledger {
        (pending.serial, self.next_serial) = (self.next_serial, self.next_serial + 1);
        if let Some(local) = pending.local {
            self.regions[local].outstanding += 1;
        }
        let ledger = self.debtor(peer);
        ledger.holding += 1;
        ledger
    }

    #[inline(always)]
    fn debtor(&mut self, peer: Peer) -> &mut Ledger {
        let ledger = self.ledgers.of(peer);
        if !std::mem::replace(&mut ledger.is_listed, true) {
            self.debtors.push(peer);
        }
        ledger
    }

    /// Ends an operation that was in flight, and returns its credit.
    #[inline(always)]
    pub(super) fn end_operation(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        pending: Pending,
        result: Result<()>,
    ) {
        let ledger = self.ledgers.of(peer);
        ledger.spent -= ledger.cost(&pending);
        ledger.is_fenced &= ledger.spent > 0;
        if pending.is_unordered
            && let Ok(index) = ledger.unordered.binary_search(&pending.serial)
        {
            ledger.unordered.remove(index);
        }
        if !ledger.deferred.is_empty() {
            endpoints.activate(peer);
        }
        self.conclude(endpoints, peer, pending, result);
    }

    /// Ends an operation that has no credit.
    #[inline(always)]
    pub(super) fn conclude(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        mut pending: Pending,
        result: Result<()>,
    ) {
        self.end_locally(peer, &mut pending, result.is_ok());
        if pending.form != Form::Plain {
            self.forget_layouts(peer, pending.serial);
        }
        match &result {
            Err(error) if pending.is_signalled => self.leave_to_signal(peer, pending.serial, error),
            Err(error) if pending.completion.is_none() => self.leave_to_flush(peer, error.clone()),
            _ => {}
        }
        endpoints.complete(pending.completion, result);
        if let Some(local) = pending.local {
            self.regions[local].outstanding -= 1;
            self.let_go_of(endpoints, local);
        }
    }

    /// Has the signal behind the put with this `serial` number fail, unless it is on its way.
    #[cold]
    fn leave_to_signal(&mut self, peer: Peer, serial: u64, error: &Error) {
        let lost_put = &mut self.ledgers.of(peer).lost_put;
        // No later put starts while a signal waits, so only the latest can have one waiting.
        if lost_put.as_ref().is_none_or(|&(other, _)| other < serial) {
            *lost_put = Some((serial, error.clone()));
        }
    }

    /// The layouts of an operation, if it is scattered.
    pub(super) fn layouts(&mut self, peer: Peer, pending: &Pending) -> Option<Rc<Scattered>> {
        (pending.form != Form::Plain).then(|| self.ledgers.of(peer).scattered[&pending.serial].clone())
    }

    #[cold]
    fn forget_layouts(&mut self, peer: Peer, serial: u64) {
        self.ledgers.of(peer).scattered.remove(&serial);
    }

    #[inline(always)]
    pub(super) fn end_locally(&mut self, peer: Peer, pending: &mut Pending, has_succeeded: bool) {
        if !std::mem::replace(&mut pending.is_locally_done, true) {
            self.ledgers.of(peer).holding -= 1;
            self.count_local(pending.local.filter(|_| has_succeeded), &pending.access);
        }
    }

    /// Fails the operations that no lower layer has.
    pub(super) fn fail_operations(&mut self, endpoints: &mut Endpoints, peer: Peer, reason: &Error) {
        let Some(ledger) = self.ledgers.get_mut(peer) else { return };
        ledger.unordered.shrink_to_fit();
        ledger.runs = Vec::new();
        let (unanswered, deferred) =
            (std::mem::take(&mut ledger.unanswered), std::mem::take(&mut ledger.deferred));
        unanswered
            .into_iter()
            .for_each(|pending| self.end_operation(endpoints, peer, pending, Err(reason.clone())));
        for deferred in deferred {
            if let Deferred::Operation(_, pending) = deferred {
                self.conclude(endpoints, peer, pending, Err(reason.clone()));
            }
        }
    }

    /// The next flush to all still returns the peer's failure.
    pub(super) fn forget_ledger(&mut self, peer: Peer) {
        if let Some(ledger) = self.ledgers.remove(peer).filter(|ledger| ledger.is_listed) {
            self.debtors.retain(|&debtor| debtor != peer);
            self.orphaned = self.orphaned.take().or(ledger.unreported);
        }
    }
}
