//! An operation that outlasts its call, at its origin: it leaves as a network's request, a transfer or a message, and
//! its end comes back.

use std::ptr::NonNull;

use corewire_btl::{Access, AtomicOp, Error, Peer, Request, Result, error, racy};
use zerocopy::IntoBytes;

use super::{
    Delegated, Form, Pending, Rma,
    ledger::Deferred,
    path::{Path, Place, Role},
    shared::SharedGet,
    store_fetched,
    wire::{Answer, Get, Modify, Put, Signal},
};
use crate::{
    completion::{Completion, Outcome, Status},
    endpoint::{Endpoints, Flags, transports::Route, wire::Record},
    proto::{
        Stack,
        rendezvous::{Offered, Owner, Part, Source, refusal},
    },
};

impl Rma {
    /// Takes on an operation that cannot end in its call, and takes `completion` if it answers queued.
    #[inline(always)]
    pub(super) fn submit(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        place: Place,
        mut pending: Pending,
        completion: &mut Option<Completion>,
    ) -> Status {
        let ledger = self.ledgers.of(peer);
        let cost = ledger.cost(&pending);
        let may_leave = ledger.is_clear_for(place.path) && ledger.has_credit_for(cost);
        if may_leave && matches!(place.path, Path::Messages) && !pending.is_transfer() {
            // The books are kept while it travels.
            let has_left = self.send_request(&mut stack.endpoints, peer, &place, &pending);
            self.enter(peer, &mut pending).spent += cost;
            return self.await_answer(peer, pending, has_left, completion);
        }
        pending.completion = completion.take();
        let ledger = self.enter(peer, &mut pending);
        match may_leave {
            true => self.launch(stack, peer, place, pending),
            false => ledger.deferred.push_back(Deferred::Operation(place, pending)),
        }
        Status::Queued
    }

    /// Starts the deferred operations that nothing holds any more.
    pub(super) fn pump_deferred(&mut self, stack: &mut Stack, peer: Peer) {
        loop {
            let ledger = self.ledgers.of(peer);
            let is_ready = match ledger.deferred.front() {
                None => false,
                Some(Deferred::Fence) => true,
                Some(Deferred::Operation(place, pending)) => {
                    ledger.lets_pass(place.path) && ledger.has_credit_for(ledger.cost(pending))
                }
            };
            match ledger.deferred.pop_front_if(|_| is_ready) {
                None => return,
                Some(Deferred::Fence) => ledger.is_fenced = ledger.spent > 0,
                Some(Deferred::Operation(place, pending)) => self.resume(stack, peer, place, pending),
            }
            stack.endpoints.announce_room(peer);
            stack.endpoints.work_done += 1;
        }
    }

    fn resume(&mut self, stack: &mut Stack, peer: Peer, mut place: Place, mut pending: Pending) {
        let endpoints = &mut stack.endpoints;
        // SAFETY: the operation passed the checks, and its user has lent its buffers until it is locally complete.
        let ran = unsafe {
            match self.layouts(peer, &pending) {
                Some(scattered) => {
                    if scattered.view.needs_owner() && endpoints.is_helper {
                        pending.form = Form::ScatteredTransfer;
                    }
                    self.copy_directly(endpoints, peer, &mut place, &scattered)
                        .map(|has_run| has_run.then_some(0))
                }
                None if place.role == Role::Signal
                    && let Err(error) = self.ledgers.of(peer).check_put_before(pending.serial) =>
                {
                    Err(error)
                }
                None => self.run_directly(endpoints, peer, &mut place, &pending.access),
            }
        };
        match ran.transpose() {
            None => self.launch(stack, peer, place, pending),
            Some(result) => {
                // SAFETY: as above.
                let result = result.map(|old| unsafe { store_fetched(&pending.access, pending.fetch, old) });
                self.conclude(&mut stack.endpoints, peer, pending, result);
            }
        }
    }

    /// Sends an operation that has credit, and whose user has been told that it is queued.
    #[inline(never)]
    fn launch(&mut self, stack: &mut Stack, peer: Peer, place: Place, mut pending: Pending) {
        let ledger = self.ledgers.of(peer);
        ledger.spent += ledger.cost(&pending);
        pending.is_unordered = matches!(place.path, Path::Network { .. }) || pending.is_transfer();
        if pending.is_unordered {
            ledger.unordered.push_back(pending.serial);
        }
        let Path::Network { route, registration, .. } = place.path else {
            return self.emulate(stack, peer, &place, pending);
        };
        if let Some(scattered) = self.layouts(peer, &pending) {
            return self.start_series(stack, peer, place, pending, scattered);
        }
        let mut request = Request::new(0, registration, place.offset, pending.access);
        request.device = self.device_of(pending.local);
        request.counted = place.is_counted && matches!(pending.access, Access::Put(_));
        let token = self.delegate(Delegated::Request(place, pending));
        // SAFETY: the operation has passed the checks, and its user has lent its buffers until it ends.
        unsafe { stack.endpoints.start_request(peer, route, request, token) }
    }

    /// Takes the end of what a network was asked to run.
    pub(super) fn end_request(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        place: &Place,
        pending: Pending,
        outcome: Outcome,
    ) {
        let result = match (outcome, place.path) {
            (Outcome::Done(old), _) => {
                // SAFETY: the user has lent the place for the result until the operation ends.
                unsafe { store_fetched(&pending.access, pending.fetch, old) };
                Ok(())
            }
            (Outcome::Failed(error), _) => stack.endpoints[peer].check().and(Err(error)),
            (Outcome::Unsupported, Path::Network { route, is_bound: true, .. }) => {
                Err(self.cannot_run(&stack.endpoints, route, &pending))
            }
            (Outcome::Unsupported, _) if stack.endpoints[peer].is_open() => {
                return self.emulate(stack, peer, place, pending);
            }
            (Outcome::Unsupported, _) => stack.endpoints[peer].check(),
        };
        self.end_operation(&mut stack.endpoints, peer, pending, result);
    }

    #[cold]
    fn cannot_run(&self, endpoints: &Endpoints, route: Route, pending: &Pending) -> Error {
        let name = endpoints.transports.attributes(route).name;
        match self.device_of(pending.local) {
            Some(device) => {
                error!(Unsupported, "{name} cannot reach {device}, and the CPU must not touch it")
            }
            None => error!(Unsupported, "{name} has declined an operation that only it may run"),
        }
    }

    /// Sends the messages for an operation that is queued, and has spent its credit.
    fn emulate(
        &mut self,
        Stack { endpoints, rendezvous }: &mut Stack,
        peer: Peer,
        place: &Place,
        mut pending: Pending,
    ) {
        if let Access::Put(bytes) = pending.access
            && pending.is_transfer()
        {
            let (view, shape) = match self.layouts(peer, &pending) {
                Some(scattered) => {
                    scattered.send_runs(endpoints, peer);
                    (scattered.view.clone(), Some(scattered.places.record(place.region)))
                }
                None => (bytes.into(), None),
            };
            let source = Source {
                is_in_region: pending.local.is_some(),
                is_for_messages_only: self.emulate,
                ..view.into()
            };
            let (put, token) = (
                Put { region: place.region, offset: place.offset },
                self.delegate(Delegated::Transfer(pending)),
            );
            // SAFETY: the user has lent the data until the operation ends.
            return unsafe {
                match shape {
                    Some(shape) => rendezvous.offer_record(endpoints, peer, (&shape, source), token),
                    None => rendezvous.offer_record(endpoints, peer, (&put, source), token),
                }
            };
        }
        if let (Path::Shared(registration), Access::Get(buffer)) = (place.path, pending.access) {
            let get = SharedGet { serial: pending.serial, registration, offset: place.offset, buffer };
            self.ledgers.of(peer).shared.own.add(get, 0..buffer.len());
            endpoints.activate(peer);
        }
        if pending.flags.contains(Flags::MORE) {
            // The user's next call may be long in coming, so it is held only until the end of this pass.
            self.ledgers.of(peer).debt.is_held = endpoints[peer].route.is_network();
            endpoints.activate(peer);
        }
        let (has_left, mut completion) =
            (self.send_request(endpoints, peer, place, &pending), pending.completion.take());
        let _ = self.await_answer(peer, pending, has_left, &mut completion);
        endpoints.complete(completion, Ok(()));
    }

    /// Sends the message for any operation but a large put. Returns whether it has left.
    #[inline(always)]
    fn send_request(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        &Place { region, offset, ref path, role, .. }: &Place,
        pending: &Pending,
    ) -> bool {
        let more = pending.flags.contains(Flags::MORE);
        if pending.form != Form::Plain {
            let scattered = &self.ledgers.of(peer).scattered[&pending.serial];
            return scattered.send_request(endpoints, peer, region, pending.form, more);
        }
        match pending.access {
            Access::Put(bytes) => {
                // SAFETY: the user has lent the data until the operation is locally complete.
                let data = unsafe { self.staging.steady(bytes, pending.local.is_some()) };
                endpoints.send_control(peer, Put { region, offset }.with(data).more(more), None)
            }
            Access::Get(buffer) => {
                let is_shared = matches!(path, Path::Shared(_)).into();
                let get = Get { region, offset, len: buffer.len() as u64, is_shared };
                endpoints.send_control(peer, get.with(&[]).more(more), None)
            }
            Access::Atomic(atomic) => {
                let modify = Modify::new(region, offset, &atomic, pending.fetch.is_some());
                if role == Role::Signal
                    && self.ledgers.of(peer).unanswered.back().is_some_and(|put| put.is_signalled)
                {
                    return endpoints.send_control(peer, Signal { modify }.with(&[]).more(more), None);
                }
                let expected =
                    if atomic.op == AtomicOp::CompareSwap { atomic.expected.as_bytes() } else { &[] };
                endpoints.send_control(peer, modify.with(expected).more(more), None)
            }
        }
    }

    /// Lines up an operation whose message has been sent, and takes `completion` if it answers queued.
    #[inline(always)]
    fn await_answer(
        &mut self,
        peer: Peer,
        mut pending: Pending,
        has_left: bool,
        completion: &mut Option<Completion>,
    ) -> Status {
        if has_left && pending.fetch.is_none() && !matches!(pending.access, Access::Get(_)) {
            self.end_locally(peer, &mut pending, true);
        }
        let is_done = pending.is_locally_done && !pending.flags.contains(Flags::REMOTE);
        if !is_done {
            pending.completion = completion.take();
        }
        self.ledgers.of(peer).unanswered.push_back(pending);
        if is_done { Status::Done } else { Status::Queued }
    }

    #[inline(never)]
    pub(super) fn hear_answer(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        answer: Answer,
        payload: &[u8],
    ) -> Result<()> {
        let expected = |pending: &Pending| match pending.access {
            _ if answer.outcome != 0 => Some(0),
            Access::Get(buffer) => (!pending.is_transfer()).then_some(buffer.len()),
            _ => Some(if pending.fetch.is_some() { 8 } else { 0 }),
        };
        let pending =
            self.answered(endpoints, peer, answer, |pending| expected(pending) == Some(payload.len()))?;
        // SAFETY: the user has lent the buffer or the place for the result, and the payload has its length.
        unsafe {
            match (pending.access, payload.first_chunk()) {
                _ if answer.outcome != 0 => {}
                (Access::Get(_), _) if pending.form != Form::Plain => {
                    self.unpack_answer(peer, pending.serial, payload)
                }
                (Access::Get(buffer), _) => {
                    racy::copy(NonNull::from(payload).cast(), buffer.cast(), payload.len())
                }
                (_, Some(&old)) => store_fetched(&pending.access, pending.fetch, u64::from_ne_bytes(old)),
                (_, None) => {}
            }
        }
        let result = if answer.outcome == 0 { Ok(()) } else { Err(refusal(peer, answer.outcome)) };
        self.end_operation(endpoints, peer, pending, result);
        Ok(())
    }

    /// # Safety
    ///
    /// The scattered get with this `serial` number has the payload's length, and no callback.
    #[cold]
    unsafe fn unpack_answer(&mut self, peer: Peer, serial: u64, payload: &[u8]) {
        // SAFETY: the caller's promise, and the user has lent the memory until the operation ends.
        unsafe { self.ledgers.of(peer).scattered[&serial].view.unpack(0, payload.into()) }
    }

    /// Accepts the transfer that answers a large get.
    pub(super) fn hear_large_answer(
        &mut self,
        Stack { endpoints, rendezvous }: &mut Stack,
        answer: Answer,
        offer: Offered<'_>,
    ) -> Result<()> {
        // This side may have read the first bytes from a local peer.
        let is_local = endpoints[offer.peer].route.is_local();
        let fits = |pending: &Pending| match pending.access {
            Access::Get(buffer) if is_local && pending.form == Form::Plain => buffer.len() >= offer.len,
            Access::Get(buffer) => buffer.len() == offer.len,
            _ => false,
        };
        let pending = self.answered(endpoints, offer.peer, answer, fits)?;
        if let Access::Get(buffer) = pending.access {
            let view = match self.layouts(offer.peer, &pending) {
                Some(scattered) => scattered.view.clone(),
                None => {
                    // SAFETY: the buffer is long enough.
                    let rest = unsafe { buffer.cast().add(buffer.len() - offer.len) };
                    NonNull::slice_from_raw_parts(rest, offer.len).into()
                }
            };
            let owner = Owner::Protocol(self.delegate(Delegated::Transfer(pending)));
            // SAFETY: the user has lent the buffer until the operation ends.
            unsafe {
                rendezvous.receive_part(endpoints, offer.key, Part { range: 0..offer.len, view }, owner)
            };
        }
        Ok(())
    }

    /// Ends the operations that `answer` passes over, and returns the one that it is for, if that `fits`.
    #[inline(always)]
    fn answered(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        answer: Answer,
        fits: impl FnOnce(&Pending) -> bool,
    ) -> Result<Pending> {
        let misfit = || error!(Protocol, "its answer fits no operation");
        for _ in 0..answer.passed {
            let pending = self.ledgers.of(peer).unanswered.pop_front_if(|pending| !pending.awaits_data());
            self.end_operation(endpoints, peer, pending.ok_or_else(misfit)?, Ok(()));
        }
        self.ledgers.of(peer).unanswered.pop_front_if(|pending| fits(pending)).ok_or_else(misfit)
    }
}
