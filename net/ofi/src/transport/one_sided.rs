//! Starts and ends puts, gets and atomics. Each completes only when it has taken effect at the target.

use corewire_btl::{Access, Atomic, Error, ErrorKind, Event, Peer, Posted, Request, Result, error, racy};
use corewire_fabric::{Code, Failure, Local, Remote, Word, sys::FI_MR_VIRT_ADDR};
use corewire_rcache::{Lease, Rights};
use corewire_wire::params::CONTROL_BUFFER;

use super::Open;
use crate::{
    atomics::{from_cell, to_cell, translate},
    buffer::{Buffer, Carriage, Task},
    grants::Verdict,
    memory::Target,
};

/// The most requests to one peer at a time, so that one that has stopped cannot fill the provider's queue.
const REQUESTS: u32 = 64;

impl Open {
    pub(super) fn is_native(&self, target: Target, atomic: Option<&Atomic>) -> bool {
        let memory = &self.port.memory;
        match atomic {
            Some(atomic) => memory.atomics.has(atomic) && target.atomics.has(atomic),
            None => memory.has_rma && target.takes_puts,
        }
    }

    /// # Safety
    ///
    /// As [`Btl::post`](corewire_btl::Btl::post).
    pub(super) unsafe fn post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        // SAFETY: the caller's promise.
        let posted = unsafe { self.try_post(peer, request) };
        if !matches!(posted, Ok(Posted::Full)) {
            self.grants.stop_waiting(peer, Target::from(&request.registration).name());
        }
        posted
    }

    unsafe fn try_post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        let target = Target::from(&request.registration);
        let is_possible = match &request.access {
            // Providers disagree on whether an empty write ever completes.
            Access::Put(bytes) if bytes.is_empty() && request.counted => false,
            Access::Put(_) => self.is_native(target, None) && self.port.memory.reaches(request.device),
            Access::Get(_) => self.port.memory.reaches(request.device),
            Access::Atomic(atomic) => self.is_native(target, Some(atomic)),
        };
        // The owner's provider checks the bounds by sums that must not wrap, and it may add the region's address.
        let is_absolute = self.port.endpoint.info().demands(FI_MR_VIRT_ADDR);
        let address = target.address.wrapping_add(request.offset);
        let end = address.checked_add(request.access.size() as u64);
        let is_possible = is_possible && end.is_some_and(|end| is_absolute || end < 1 << 63);
        let Some(link) = self.links.get(peer).filter(|_| is_possible) else { return Ok(Posted::Declined) };
        if let Some(reason) = link.ending() {
            return Err(reason.clone());
        }
        if !link.is_open() || link.route.is_none() {
            return Ok(Posted::Full);
        }
        let (destination, has_room) = (link.destination, link.requests < REQUESTS);
        match self.vet_request(peer, request) {
            Verdict::Stale => {
                return Err(error!(Access, "the key is stale: {peer} has deregistered the region"));
            }
            Verdict::Forbidden => {
                return Err(error!(Access, "the key has been altered: {peer} has not granted the access"));
            }
            Verdict::Granted if has_room => {}
            Verdict::Granted | Verdict::Pending => return Ok(Posted::Full),
        }
        if self.allowance == 0 {
            return Ok(self.stall());
        }
        if request.access.size() == 0 {
            self.report(Event::Completed(request.token, 0));
            return Ok(Posted::Started);
        }
        let remote = Remote { peer: destination, address, key: target.key };
        let Ok(mut buffer) = self.port.take(CONTROL_BUFFER) else { return Ok(self.stall()) };
        // SAFETY: the caller's promise.
        let (local, carriage) = match unsafe { self.load(request, &mut buffer) } {
            Ok(loaded) => loaded,
            Err(error) => {
                self.port.give(buffer);
                return self.after_refusal_to_pin(peer, request, error);
            }
        };
        // SAFETY: the caller's promise. If it starts, the buffer's handle is given up.
        match unsafe { self.start(request, local, remote, &buffer) } {
            Ok(()) => {
                buffer.replace_task(Task::Request(peer, request.token, carriage));
                self.grants.start(peer, target.name(), request.token);
                self.links[peer].requests += 1;
                self.in_flight += 1;
                self.allowance -= 1;
                Ok(Posted::Started)
            }
            Err(code) => {
                self.unload(carriage);
                self.port.give(buffer);
                self.after_refusal_to_start(peer, code)
            }
        }
    }

    /// Readies the local bytes. A few are copied through `buffer`, which spares them a registration.
    unsafe fn load(&mut self, request: &Request, buffer: &mut Buffer) -> Result<(Local, Carriage)> {
        let len = request.access.size();
        let is_copied = len <= CONTROL_BUFFER && request.device.is_none();
        let (bytes, rights) = match request.access {
            Access::Atomic(Atomic { operand, expected, .. }) => {
                let cells = buffer.first(size_of::<[u64; 3]>());
                // SAFETY: a buffer is aligned.
                unsafe { cells.bytes.cast().write([to_cell(operand, len), to_cell(expected, len), 0]) };
                return Ok((cells, Carriage::Cells(len)));
            }
            Access::Put(bytes) if is_copied => {
                let copy = buffer.first(len);
                // SAFETY: the caller's promise.
                unsafe { racy::copy(bytes.cast(), copy.bytes.cast(), len) };
                return Ok((copy, Carriage::CopiedIn));
            }
            Access::Get(bytes) if is_copied => return Ok((buffer.first(len), Carriage::ToCopyOut(bytes))),
            Access::Put(bytes) => (bytes, Rights::LOCAL_READ),
            Access::Get(bytes) => (bytes, Rights::LOCAL_WRITE),
        };
        let (local, lease) = self.port.memory.lend(bytes, rights, request.device)?;
        Ok((local, Carriage::Direct(lease)))
    }

    unsafe fn start(
        &mut self,
        request: &Request,
        local: Local,
        remote: Remote,
        buffer: &Buffer,
    ) -> Result<(), Code> {
        let (endpoint, context, counters) = (&self.port.endpoint, buffer.context(), &mut self.counters);
        // SAFETY: the caller's promise, and the provider has the atomic.
        let (started, counter) = unsafe {
            match request.access {
                Access::Put(_) => {
                    let data = request.counted.then(|| Target::from(&request.registration).number.into());
                    (endpoint.write(local, remote, data, context), &mut counters.puts)
                }
                Access::Get(_) => (endpoint.read(local, remote, context), &mut counters.gets),
                Access::Atomic(Atomic { op, scalar, .. }) => {
                    let (op, datatype) = translate(op, scalar).ok_or(Code::UNSUPPORTED)?;
                    let word = Word { op, datatype, cells: local.bytes.cast(), descriptor: local.descriptor };
                    (endpoint.atomic(word, remote, context), &mut counters.atomics)
                }
            }
        };
        started.inspect(|()| *counter += 1)
    }

    fn stall(&mut self) -> Posted {
        self.is_stalled = true;
        Posted::Full
    }

    #[cold]
    fn after_refusal_to_pin(&mut self, peer: Peer, request: &Request, error: Error) -> Result<Posted> {
        if error.kind() == ErrorKind::Limit && self.links[peer].requests > 0 {
            // Their registrations will be idle soon, and can then be evicted.
            Ok(Posted::Full)
        } else if request.device.is_some() {
            Err(error)
        } else {
            log::debug!("ofi leaves a transfer to messages: {error}");
            Ok(Posted::Declined)
        }
    }

    #[cold]
    fn after_refusal_to_start(&mut self, peer: Peer, code: Code) -> Result<Posted> {
        if code == Code::AGAIN {
            Ok(self.stall())
        } else if code.is_local() {
            log::debug!("ofi leaves an access to messages, since libfabric refuses it: {code}");
            Ok(Posted::Declined)
        } else if code.is_denial() {
            Err(error!(Access, "libfabric refuses an access to {peer}: {code}"))
        } else {
            // The request then fails with the link, and for the same reason.
            self.lose(peer, &code);
            Ok(Posted::Full)
        }
    }

    fn unload(&mut self, carriage: Carriage) {
        if let Carriage::Direct(Some(lease)) = carriage {
            self.port.memory.cache.release(lease);
        }
    }

    fn retire_request(&mut self, peer: Peer, token: u64, carriage: Carriage) {
        self.grants.end(token);
        self.unload(carriage);
        let link = &mut self.links[peer];
        link.requests -= 1;
        match link.ending() {
            None => self.in_flight -= 1,
            Some(_) => self.links.list(peer),
        }
    }

    pub(super) fn complete_request(
        &mut self,
        peer: Peer,
        token: u64,
        carriage: Carriage,
        buffer: &mut Buffer,
    ) {
        let (staged, mut old) = (buffer.whole().bytes, 0);
        // SAFETY: `load` chose these places, and the request has yet to end.
        unsafe {
            match carriage {
                Carriage::ToCopyOut(bytes) => racy::copy(staged.cast(), bytes.cast(), bytes.len()),
                Carriage::Cells(width) => old = from_cell(staged.cast::<[u64; 3]>().read()[2], width),
                Carriage::Direct(_) | Carriage::CopiedIn => {}
            }
        }
        self.retire_request(peer, token, carriage);
        self.links[peer].note_answer();
        self.report(Event::Completed(token, old));
    }

    #[cold]
    pub(super) fn fail_request(&mut self, peer: Peer, token: u64, carriage: Carriage, failure: &Failure) {
        self.retire_request(peer, token, carriage);
        if failure.code.is_local() && self.links[peer].is_open() {
            let reason = error!(System, "libfabric cannot run an access to {peer}: {failure}");
            return self.report(Event::Faulted(token, reason));
        }
        let loss = self.lose(peer, failure);
        let reason = match self.links[peer].ending() {
            Some(reason) => reason.clone(),
            None if failure.code.is_denial() => error!(Access, "{peer} has refused an access: {failure}"),
            None => loss,
        };
        self.report(Event::Faulted(token, reason));
    }

    /// Ends the requests of an ended link, which some providers never would. One whose bytes are the user's must
    /// wait for the provider, unless nothing can make it touch them: the peer `has_gone`, or the endpoint is closing.
    #[cold]
    pub(super) fn abandon_requests(&mut self, peer: Peer, has_gone: bool) {
        let link = &mut self.links[peer];
        let Some(reason) = link.ending().filter(|_| link.requests > 0).cloned() else { return };
        let mut tokens = Vec::new();
        for task in self.port.pools.control.tasks() {
            let Task::Request(to, token, carriage) = task else { continue };
            let lease = match carriage {
                _ if *to != peer => continue,
                Carriage::Direct(lease) if has_gone => lease.take(),
                Carriage::Direct(_) => continue,
                _ => None,
            };
            lease.iter().for_each(|lease| self.port.memory.cache.disown(lease));
            tokens.push(*token);
            *task = Task::Abandoned(peer, lease);
        }
        link.requests -= tokens.len() as u32;
        link.abandoned += tokens.len() as u32;
        tokens.into_iter().for_each(|token| self.report(Event::Faulted(token, reason.clone())));
    }

    #[cold]
    pub(super) fn retire_abandoned(&mut self, peer: Peer, lease: Option<Lease>) {
        self.links[peer].abandoned -= 1;
        self.links.list(peer);
        self.unload(Carriage::Direct(lease));
    }
}
