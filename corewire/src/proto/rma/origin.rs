//! Starting an operation: the checks, and the paths that end within the call.

use std::{
    ptr::NonNull,
    sync::atomic::{Ordering::SeqCst, fence},
};

use corewire_btl::{Access, Atomic, AtomicOp, Error, Peer, Request, Result, error};

use super::{
    Pending, Rma,
    path::{Path, Place, Role},
    right_for, store_fetched,
};
use crate::{
    completion::{Completion, Status},
    endpoint::{Endpoints, Flags},
    limits,
    memory::{
        key::{Key, RegionFlags, Target},
        regions::RegionKey,
    },
    proto::{Stack, rendezvous::refusal},
};

/// A one-sided operation, as its user states it.
#[derive(Clone, Copy, Debug)]
pub struct Operation<'a> {
    /// Where it goes.
    pub target: Target<'a>,
    /// What it does.
    pub access: Access,
    /// Where an atomic's old value goes, if it is wanted.
    pub fetch: Option<NonNull<u8>>,
    /// The region that holds the local bytes, or 0.
    pub local: u64,
    /// [`Flags::REMOTE`] and [`Flags::MORE`] count.
    pub flags: Flags,
}

impl<'a> Operation<'a> {
    /// An operation with no flags, no result and no local region.
    #[inline(always)]
    pub fn new(target: Target<'a>, access: Access) -> Self {
        Self { target, access, fetch: None, local: 0, flags: Flags::empty() }
    }
}

impl Rma {
    /// Starts an operation, and takes `completion` if it answers queued.
    ///
    /// # Safety
    ///
    /// The local bytes and the place for the result stay valid until it is locally complete.
    #[inline(always)]
    pub unsafe fn operate(
        &mut self,
        stack: &mut Stack,
        operation: &Operation<'_>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let (place, local) = self.check_operation(&mut stack.endpoints, operation)?;
        if !self.has_room(&mut stack.endpoints, operation.target.peer) {
            return Ok(Status::Retry);
        }
        // SAFETY: the caller's promise.
        unsafe { self.start(stack, operation, place, local, completion) }
    }

    /// Succeeds if a put and its signal could start, and says whether there is room for them.
    pub fn admits_signalled(
        &mut self,
        endpoints: &mut Endpoints,
        put: &Operation<'_>,
        signal: &Operation<'_>,
    ) -> Result<bool> {
        if matches!(signal.access, Access::Atomic(Atomic { op: AtomicOp::CompareSwap, .. })) {
            return Err(error!(Invalid, "a signal cannot be a compare-and-swap: it has no expected value"));
        }
        [put, signal]
            .into_iter()
            .try_for_each(|operation| self.check_operation(endpoints, operation).map(drop))?;
        Ok(self.has_room(endpoints, put.target.peer))
    }

    /// Starts a put that was just [admitted](Self::admits_signalled), and its signal behind a fence. If the put
    /// fails, so does the signal, whose completion is the pair's.
    ///
    /// # Safety
    ///
    /// As [`operate`](Self::operate).
    pub unsafe fn start_signalled(
        &mut self,
        stack: &mut Stack,
        put: &Operation<'_>,
        signal: &Operation<'_>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let mut start = |rma: &mut Self, operation, role, completion: &mut _| {
            let (place, local) = rma.check_operation(&mut stack.endpoints, operation)?;
            // SAFETY: the caller's promise.
            unsafe { rma.start(stack, operation, Place { role, ..place }, local, completion) }
        };
        let _ = start(self, put, Role::Put, &mut None)?;
        self.ledgers.of(put.target.peer).fence();
        start(self, signal, Role::Signal, completion)
    }

    #[inline(always)]
    fn check_operation(
        &self,
        endpoints: &mut Endpoints,
        operation: &Operation<'_>,
    ) -> Result<(Place, Option<RegionKey>)> {
        let Operation { target: Target { peer, key, address }, access, .. } = *operation;
        check_key(endpoints, peer, key)?;
        if !permits(key, address, &access) {
            return Err(breach(key, address, access));
        }
        let (local, atomic) = match access {
            Access::Atomic(atomic) => (None, Some(atomic)),
            Access::Put(bytes) | Access::Get(bytes) => (self.regions.holding(operation.local, bytes)?, None),
        };
        let path = match key.is_bound_to_nic(atomic.is_some()) || self.device_of(local).is_some() {
            true => self.bound_path(endpoints, peer, key, atomic)?,
            false if matches!(access, Access::Get(buffer) if buffer.len() > limits::SMALL) => {
                self.large_get_path(endpoints, peer, key)
            }
            false => self.path(&endpoints[peer], key, atomic.is_some()),
        };
        let (offset, is_counted) =
            (address.wrapping_sub(key.base()), key.flags().contains(RegionFlags::COUNTED));
        Ok((Place { region: key.region(), offset, path, is_counted, role: Role::Alone }, local))
    }

    #[inline(always)]
    pub(super) fn has_room(&self, endpoints: &mut Endpoints, peer: Peer) -> bool {
        let has_room = self.ledgers.get(peer).is_none_or(|ledger| ledger.deferred.len() < limits::OPERATIONS);
        if !has_room {
            endpoints.owe_room(peer);
        }
        has_room
    }

    /// # Safety
    ///
    /// As [`operate`](Self::operate).
    #[inline(always)]
    unsafe fn start(
        &mut self,
        stack: &mut Stack,
        operation: &Operation<'_>,
        mut place: Place,
        local: Option<RegionKey>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let Operation { target: Target { peer, .. }, access, fetch, flags, .. } = *operation;
        if self.ledgers.get(peer).is_none_or(|ledger| ledger.is_clear_for(place.path))
            // SAFETY: the caller's promise.
            && let Some(old) = unsafe { self.run_directly(&mut stack.endpoints, peer, &mut place, &access) }?
        {
            // SAFETY: as above.
            unsafe { store_fetched(&access, fetch, old) };
            self.count_in_call(&mut stack.endpoints, peer, local, &access);
            return Ok(Status::Done);
        }
        let pending =
            Pending { fetch, is_signalled: place.role == Role::Put, ..Pending::new(access, local, flags) };
        Ok(self.submit(stack, peer, place, pending, completion))
    }

    /// Runs an operation to its end, if its path allows. Returns an atomic's old value, or else 0. If a local
    /// transport cannot run it, its path becomes that of messages.
    ///
    /// # Safety
    ///
    /// The local bytes are valid, and `place` has passed the checks for `access`.
    #[inline(always)]
    pub(super) unsafe fn run_directly(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        place: &mut Place,
        access: &Access,
    ) -> Result<Option<u64>> {
        match place.path {
            Path::Messages | Path::Shared(_) | Path::Network { .. } => Ok(None),
            // SAFETY: the caller's promise.
            Path::Own => unsafe { self.run_on_own(endpoints, place.region, place.offset, *access) }.map(Some),
            Path::Local(registration) => {
                place.path = Path::Messages;
                // SAFETY: as above.
                unsafe { endpoints.run_locally(peer, &Request::new(0, registration, place.offset, *access)) }
            }
        }
    }

    /// # Safety
    ///
    /// The local bytes are valid.
    #[inline(never)]
    unsafe fn run_on_own(
        &mut self,
        endpoints: &mut Endpoints,
        region: u64,
        offset: u64,
        access: Access,
    ) -> Result<u64> {
        // SAFETY: the caller's promise.
        let old = unsafe { self.serve(region, offset, &access) }
            .map_err(|outcome| refusal(endpoints.own, outcome))?;
        fence(SeqCst);
        // Another thread may be asleep on this context, waiting for the change.
        endpoints.activate(endpoints.own);
        Ok(old)
    }

    /// Counts an operation that has ended within its call.
    #[inline(always)]
    pub(super) fn count_in_call(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        local: Option<RegionKey>,
        access: &Access,
    ) {
        self.count_local(local, access);
        if local.is_some_and(|key| self.regions[key].flags.contains(RegionFlags::COUNTED)) {
            // Another thread may be asleep on this context, waiting for the counts.
            endpoints.activate(peer);
        }
    }

    /// Counts an operation that is locally complete.
    #[inline(always)]
    pub(super) fn count_local(&mut self, local: Option<RegionKey>, access: &Access) {
        match (local, access) {
            (Some(key), Access::Put(_)) => self.regions.count(key, |counts| &mut counts.sent),
            (Some(key), Access::Get(_)) => self.regions.count(key, |counts| &mut counts.received),
            _ => {}
        }
    }
}

/// Succeeds if operations may go to `peer`, and `key` is for one of its regions.
#[inline(always)]
pub(super) fn check_key(endpoints: &Endpoints, peer: Peer, key: &Key) -> Result<()> {
    let mark = endpoints.check_destination(peer)?.mark;
    key.check()?;
    if key.owner() == mark { Ok(()) } else { Err(error!(Address, "the key is not for a region of {peer}")) }
}

/// Whether `access` is one that exists, and that `key` allows at `address`. It lets the call report a mistake, and
/// guards nothing: a key may have been altered.
#[inline(always)]
pub(super) fn permits(key: &Key, address: u64, access: &Access) -> bool {
    let (offset, len) = (address.wrapping_sub(key.base()), access.size() as u64);
    let possible = !matches!(access, Access::Atomic(atomic) if address & (len - 1) != 0 || !atomic.exists());
    possible
        && offset <= key.region_size()
        && len <= key.region_size() - offset
        && key.flags().contains(right_for(access))
}

/// Says why `access` may not go to `address`.
#[cold]
pub(super) fn breach(key: &Key, address: u64, access: Access) -> Error {
    let (len, right) = (access.size() as u64, right_for(&access));
    if let Access::Atomic(atomic) = access
        && let Err(error) = atomic.check()
    {
        error
    } else if !key.flags().contains(right) {
        error!(Access, "the access is not permitted: the region was made without {right:?}")
    } else if matches!(access, Access::Atomic(_)) && !address.is_multiple_of(len) {
        error!(Access, "the word at {address:#x} is misaligned: it needs a multiple of {len}")
    } else {
        error!(
            Access,
            "{len} bytes at {address:#x} are outside the region of {} bytes at {:#x}",
            key.region_size(),
            key.base()
        )
    }
}
