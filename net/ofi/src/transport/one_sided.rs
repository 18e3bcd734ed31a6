//! Starts and ends puts, gets and atomics. Each completes only when it has taken effect at the target.

use corewire_btl::{Access, Atomic, Event, Peer, Posted, Request, Result, error, racy};
use corewire_fabric::{Buffer, Code, Context, Endpoint, Failure, Local, Remote, sys::FI_MR_VIRT_ADDR};
use corewire_rcache::{Rights, without_registration};
use corewire_wire::params::CONTROL_BUFFER;

use super::Open;
use crate::{
    atomics::{from_cell, to_cell, translate},
    grants::Verdict,
    memory::Target,
    task::{Staging, Task},
};

/// The most requests to one peer at a time, so that one that has stopped cannot fill the provider's queue.
const REQUESTS: u32 = 64;

impl Open {
    pub(super) fn is_native(&self, target: Target, atomic: Option<&Atomic>) -> bool {
        let memory = &self.memory;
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
            Access::Put(_) => self.is_native(target, None) && self.memory.reaches(request.device),
            Access::Get(_) => self.memory.reaches(request.device),
            Access::Atomic(atomic) => self.is_native(target, Some(atomic)),
        };
        // The owner's provider checks the bounds by sums that must not wrap, and it may add the region's address.
        let is_absolute = self.port.endpoint.info().demands(FI_MR_VIRT_ADDR);
        let address = target.address.wrapping_add(request.offset);
        let end = address.checked_add(request.access.size() as u64);
        let is_possible = is_possible && end.is_some_and(|end| is_absolute || end < 1 << 63);
        let Some(connection) = self.connections.get(peer).filter(|_| is_possible) else {
            return Ok(Posted::Declined);
        };
        connection.life.check()?;
        let is_ready = connection.life.is_alive() && connection.token.is_some();
        let Some(destination) = connection.destination.filter(|_| is_ready) else { return Ok(Posted::Full) };
        let has_room = connection.requests < REQUESTS;
        match self.check_grant(peer, request) {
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
            self.events.push(Event::Completed(request.token, 0));
            return Ok(Posted::Started);
        }
        let remote = Remote { peer: destination, address, key: target.key };
        let Ok(buffer) = self.take_buffer(CONTROL_BUFFER) else { return Ok(self.stall()) };
        // SAFETY: the caller's promise.
        let (local, staging) = match unsafe { self.load(request, &buffer) } {
            Ok(loaded) => loaded,
            Err(error) => {
                self.port.give(buffer);
                return without_registration(request, error, self.connections[peer].requests > 0);
            }
        };
        // SAFETY: the caller's promise, and the operation keeps the buffer and the context.
        let call = |endpoint: &Endpoint, context| unsafe { start(endpoint, request, local, remote, context) };
        if let Err((code, buffer, task)) =
            self.port.start(buffer, Some(Task::Request(peer, request.token, staging)), call)
        {
            if let Some(Task::Request(.., staging)) = task {
                self.unload(staging);
            }
            self.port.give(buffer);
            return self.after_refusal_to_start(peer, code);
        }
        *match request.access {
            Access::Put(_) => &mut self.counters.puts,
            Access::Get(_) => &mut self.counters.gets,
            Access::Atomic(_) => &mut self.counters.atomics,
        } += 1;
        self.grants.start(peer, target.name(), request.token);
        self.connections[peer].requests += 1;
        self.in_flight += 1;
        self.allowance -= 1;
        Ok(Posted::Started)
    }

    /// Readies the local bytes. A few are copied through `buffer`, which spares them a registration.
    unsafe fn load(&mut self, request: &Request, buffer: &Buffer) -> Result<(Local, Staging)> {
        let len = request.access.size();
        let is_copied = len <= CONTROL_BUFFER && request.device.is_none();
        let (bytes, rights) = match request.access {
            Access::Atomic(Atomic { operand, expected, .. }) => {
                let cells = Local::of(buffer, size_of::<[u64; 3]>());
                // SAFETY: a buffer is aligned.
                unsafe { cells.bytes.cast().write([to_cell(operand, len), to_cell(expected, len), 0]) };
                return Ok((cells, Staging::Cells(len)));
            }
            Access::Put(bytes) if is_copied => {
                let copy = Local::of(buffer, len);
                // SAFETY: the caller's promise.
                unsafe { racy::copy(bytes.cast(), copy.bytes.cast(), len) };
                return Ok((copy, Staging::CopiedIn));
            }
            Access::Get(bytes) if is_copied => {
                return Ok((Local::of(buffer, len), Staging::ToCopyOut(bytes)));
            }
            Access::Put(bytes) => (bytes, Rights::LOCAL_READ),
            Access::Get(bytes) => (bytes, Rights::LOCAL_WRITE),
        };
        let (local, lease) = self.memory.lend(bytes, rights, request.device)?;
        Ok((local, Staging::Direct(lease)))
    }

    fn stall(&mut self) -> Posted {
        self.is_stalled = true;
        Posted::Full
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
            // The request then fails with the connection, and for the same reason.
            self.lose(peer, &code);
            Ok(Posted::Full)
        }
    }

    pub(super) fn unload(&mut self, staging: Staging) {
        if let Staging::Direct(Some(lease)) = staging {
            self.memory.cache.release(lease);
        }
    }

    fn retire_request(&mut self, peer: Peer, token: u64, staging: Staging) {
        self.grants.end(token);
        self.unload(staging);
        let connection = &mut self.connections[peer];
        connection.requests -= 1;
        match connection.life.is_closed() {
            false => self.in_flight -= 1,
            true => self.connections.schedule(peer),
        }
    }

    pub(super) fn complete_request(&mut self, peer: Peer, token: u64, staging: Staging, buffer: &Buffer) {
        let (staged, mut old) = (buffer.first(0), 0);
        // SAFETY: `load` chose these places, and the request has yet to end.
        unsafe {
            match staging {
                Staging::ToCopyOut(bytes) => racy::copy(staged.cast(), bytes.cast(), bytes.len()),
                Staging::Cells(width) => old = from_cell(staged.cast::<[u64; 3]>().read()[2], width),
                Staging::Direct(_) | Staging::CopiedIn => {}
            }
        }
        self.retire_request(peer, token, staging);
        self.connections[peer].note_answer();
        self.events.push(Event::Completed(token, old));
    }

    #[cold]
    pub(super) fn fail_request(&mut self, peer: Peer, token: u64, staging: Staging, failure: &Failure) {
        self.retire_request(peer, token, staging);
        if failure.code.is_local() && self.connections[peer].life.is_alive() {
            let reason = error!(System, "libfabric cannot run an access to {peer}: {failure}");
            return self.events.push(Event::Faulted(token, reason));
        }
        let loss = self.lose(peer, failure);
        let reason = match self.connections[peer].life.check() {
            Err(reason) => reason,
            Ok(()) if failure.code.is_denial() => error!(Access, "{peer} has refused an access: {failure}"),
            Ok(()) => loss,
        };
        self.events.push(Event::Faulted(token, reason));
    }

    /// Ends the requests of a closed connection, which some providers never would. One whose bytes are the user's must
    /// wait for the provider, unless nothing can make it touch them: the peer `has_gone`, or the endpoint is closing.
    #[cold]
    pub(super) fn abandon_requests(&mut self, peer: Peer, has_gone: bool) {
        let connection = &mut self.connections[peer];
        let Some(reason) = connection.life.check().err().filter(|_| connection.requests > 0) else { return };
        let mut tokens = Vec::new();
        for task in self.port.tasks() {
            let Task::Request(to, token, staging) = task else { continue };
            let lease = match staging {
                _ if *to != peer => continue,
                Staging::Direct(lease) if has_gone => lease.take(),
                Staging::Direct(_) => continue,
                _ => None,
            };
            lease.iter().for_each(|lease| self.memory.cache.disown(lease));
            tokens.push(*token);
            *task = Task::Abandoned(peer, lease);
        }
        connection.requests -= tokens.len() as u32;
        connection.abandoned += tokens.len() as u32;
        tokens.into_iter().for_each(|token| self.events.push(Event::Faulted(token, reason.clone())));
    }
}

/// # Safety
///
/// The provider may have `local` and `context` until the operation ends, and has the atomic.
unsafe fn start(
    endpoint: &Endpoint,
    request: &Request,
    local: Local,
    remote: Remote,
    context: *mut Context,
) -> Result<(), Code> {
    // SAFETY: the caller's promise.
    unsafe {
        match request.access {
            Access::Put(_) => {
                let data = request.counted.then(|| Target::from(&request.registration).number.into());
                endpoint.write(local, remote, data, context)
            }
            Access::Get(_) => endpoint.read(local, remote, context),
            Access::Atomic(Atomic { op, scalar, .. }) => {
                endpoint.atomic(translate(op, scalar).ok_or(Code::UNSUPPORTED)?, local, remote, context)
            }
        }
    }
}
