//! Starting an operation: the checks, the choice of path, and the paths that need no message.

use std::{
    ptr::NonNull,
    sync::atomic::{Ordering::SeqCst, fence},
};

use corewire_btl::{Access, Accessed, Atomic, AtomicOp, Btl, Error, Peer, Registration, Result, error};

use super::{Pending, RegionKey, refusal, right_for};
use crate::{
    Key, RegionFlags, Status, Target,
    engine::{Engine, notices::Completion, transports::Route, wire},
    limits,
};

/// Beyond this many bytes, the general path costs nothing beside the copy.
const AT_ONCE: usize = 128;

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
    /// Whether its completion means that it is complete at the target.
    pub remote: bool,
}

impl<'a> Operation<'a> {
    /// An operation with local completion, no result and no local region.
    #[inline(always)]
    pub fn new(target: Target<'a>, access: Access) -> Self {
        Self { target, access, fetch: None, local: 0, remote: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Path {
    /// The region is this context's.
    Own,
    /// The peer's transport is asked first.
    Native(Registration),
    /// Only this network may run it.
    Bound(Route, Registration),
    Messages,
}

/// A place in a peer's region that has passed the checks, and the way there.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub region: u64,
    pub offset: u64,
    pub path: Path,
    /// The region counts its puts.
    pub counted: bool,
    pub role: Role,
}

/// An operation's part in a put with a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Alone,
    Put,
    Signal,
}

impl Engine {
    /// Starts an operation, and takes `completion` if it answers queued.
    ///
    /// # Safety
    ///
    /// The local bytes and the place for the result stay valid until it is locally complete.
    #[inline(always)]
    pub unsafe fn operate(
        &mut self,
        operation: &Operation<'_>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let (place, local) = self.check_operation(operation)?;
        if !self.has_room_for_operation(operation.target.peer) {
            return Ok(Status::Retry);
        }
        // SAFETY: the caller's promise.
        unsafe { self.start_operation(operation, place, local, completion) }
    }

    /// The common cases of [`operate`](Self::operate), for one that names no local region: it runs on mapped
    /// memory, or leaves as one short message. `None` means that nothing has happened. It leaves a calm as it is.
    ///
    /// # Safety
    ///
    /// As [`operate`](Self::operate).
    #[inline(always)]
    pub unsafe fn operate_at_once(
        &mut self,
        operation: &Operation<'_>,
        completion: impl FnOnce() -> Option<Completion>,
    ) -> Option<Status> {
        let Operation { target: Target { peer, key, address }, access, fetch, local, .. } = *operation;
        let (state, offset) = (self.peers.find(peer)?, address.wrapping_sub(key.base()));
        let sound = self.peers.is_direct(peer)
            && key.is_sound()
            && key.owner() == state.mark
            && !matches!(access, Access::Atomic(atomic) if !atomic.exists());
        if !sound
            || local != 0
            || access.size() > AT_ONCE
            || key.is_bound_to_nic(matches!(access, Access::Atomic(_)))
            || !state.ledger.is_unhindered()
            || key.owner() == self.rma.mark
        {
            return None;
        }
        let by_messages =
            self.rma.emulate || (matches!(access, Access::Atomic(_)) && key.has_emulated_atomics());
        let Some(native) = key.shm_registration().filter(|_| !by_messages) else {
            permits(key, address, &access).then_some(())?;
            return self.launch_at_once(
                peer,
                key.region(),
                offset,
                Pending::new(operation, None),
                completion,
            );
        };
        let shm = self.transports.shm.as_mut()?;
        // SAFETY: the caller's promise. shm takes the bounds and the rights from the owner.
        let Accessed::Done(old) = (unsafe { shm.access(peer, &native, offset, &access) }) else {
            return None;
        };
        self.transports.shm_traffic.count_access(access.size());
        // SAFETY: the caller's promise.
        unsafe { store_fetched(&access, fetch, old) };
        Some(Status::Done)
    }

    /// Succeeds if a put and its signal could start, and says whether there is room for them.
    pub fn admits_signalled(&mut self, put: &Operation<'_>, signal: &Operation<'_>) -> Result<bool> {
        if matches!(signal.access, Access::Atomic(Atomic { op: AtomicOp::CompareSwap, .. })) {
            return Err(error!(Invalid, "a signal cannot be a compare-and-swap: it has no expected value"));
        }
        self.check_operation(put).and_then(|_| self.check_operation(signal))?;
        Ok(self.has_room_for_operation(put.target.peer))
    }

    /// Starts a put that was just [admitted](Self::admits_signalled), and its signal behind a fence. Both are
    /// in one region, so if the put finds it gone, so does the signal. The signal's completion is the pair's.
    ///
    /// # Safety
    ///
    /// As [`operate`](Self::operate).
    pub unsafe fn start_signalled(
        &mut self,
        put: &Operation<'_>,
        signal: &Operation<'_>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let ((data, local), (word, _)) = (self.check_operation(put)?, self.check_operation(signal)?);
        // SAFETY: the caller's promise.
        unsafe {
            let _ = self.start_operation(put, Place { role: Role::Put, ..data }, local, &mut None)?;
            self.peers[put.target.peer].ledger.fence();
            self.start_operation(signal, Place { role: Role::Signal, ..word }, None, completion)
        }
    }

    /// Whether `atomic`, or with `None` a put or a get, would just now need no help from the target.
    pub fn is_native(&mut self, peer: Peer, key: &Key, atomic: Option<&Atomic>) -> Result<bool> {
        self.check_key(peer, key)?;
        atomic.map_or(Ok(()), Atomic::check)?;
        if key.is_bound_to_nic(atomic.is_some()) {
            return Ok(self.bound_path(peer, key, atomic).is_ok());
        }
        Ok(match self.path(peer, key, atomic.is_some()) {
            Path::Own | Path::Bound(..) => true,
            Path::Native(native) => {
                self.transports.get(self.peers[peer].route).is_native(peer, &native, atomic)
            }
            Path::Messages => false,
        })
    }

    #[inline(always)]
    fn check_key(&self, peer: Peer, key: &Key) -> Result<()> {
        self.check_destination(peer)?;
        key.check()?;
        if key.owner() != self.peers[peer].mark {
            return Err(error!(Address, "the key is not for a region of {peer}"));
        }
        Ok(())
    }

    #[inline(always)]
    fn check_operation(&mut self, operation: &Operation<'_>) -> Result<(Place, Option<RegionKey>)> {
        let Operation { target: Target { peer, key, address }, access, .. } = *operation;
        self.check_key(peer, key)?;
        if !permits(key, address, &access) {
            return Err(breach(key, address, access));
        }
        let (local, atomic) = match &access {
            Access::Atomic(atomic) => (None, Some(atomic)),
            &(Access::Put(bytes) | Access::Get(bytes)) => (self.local_region(operation.local, bytes)?, None),
        };
        let path = match key.is_bound_to_nic(atomic.is_some()) || self.device_of(local).is_some() {
            true => self.bound_path(peer, key, atomic)?,
            false => self.path(peer, key, atomic.is_some()),
        };
        let (offset, counted) =
            (address.wrapping_sub(key.base()), key.flags().contains(RegionFlags::COUNTED));
        Ok((Place { region: key.region(), offset, path, counted, role: Role::Alone }, local))
    }

    /// The region called `id`, which must hold `bytes`. With 0 there is none, and they must be host memory.
    #[inline(always)]
    fn local_region(&self, id: u64, bytes: NonNull<[u8]>) -> Result<Option<RegionKey>> {
        match self.device_region_at(bytes) {
            _ if id != 0 => self.region_holding(id, bytes).map(Some),
            None => Ok(None),
            Some(_) => Err(error!(Invalid, "the local buffer is device memory, so its region must be named")),
        }
    }

    fn region_holding(&self, id: u64, bytes: NonNull<[u8]>) -> Result<RegionKey> {
        let key = self.own_region(id)?;
        let whole = self.rma.regions[key].block.bytes;
        let offset = bytes.addr().get().wrapping_sub(whole.addr().get());
        let within = bytes.is_empty() || (offset <= whole.len() && bytes.len() <= whole.len() - offset);
        within.then_some(key).ok_or_else(|| error!(Access, "the local buffer is not within the local region"))
    }

    #[inline(always)]
    fn path(&self, peer: Peer, key: &Key, atomic: bool) -> Path {
        if self.rma.emulate || (atomic && key.has_emulated_atomics()) {
            Path::Messages
        } else if key.owner() == self.rma.mark {
            Path::Own
        } else if self.peers[peer].route == Route::SHM {
            key.shm_registration().map_or(Path::Messages, Path::Native)
        } else {
            // A NIC's atomics are not atomic against the CPU's.
            key.registration(self.peers[peer].transport_mark)
                .filter(|_| !atomic)
                .map_or(Path::Messages, Path::Native)
        }
    }

    #[inline(always)]
    fn has_room_for_operation(&mut self, peer: Peer) -> bool {
        let state = &mut self.peers[peer];
        let room = state.ledger.deferred_count() < limits::OPERATIONS;
        if !room {
            state.wants_room = true;
        }
        room
    }

    /// # Safety
    ///
    /// As [`operate`](Self::operate).
    #[inline(always)]
    unsafe fn start_operation(
        &mut self,
        operation: &Operation<'_>,
        mut place: Place,
        local: Option<RegionKey>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let Operation { target: Target { peer, .. }, access, fetch, .. } = *operation;
        if self.peers[peer].ledger.is_clear_for(place.path) {
            // SAFETY: the caller's promise.
            if let Some(old) = unsafe { self.run_directly(peer, &place, &access) }? {
                // SAFETY: as above.
                unsafe { store_fetched(&access, fetch, old) };
                self.count_local(local, &access);
                if local.is_some_and(|key| self.may_be_awaited(key)) {
                    self.activate(peer);
                }
                return Ok(Status::Done);
            }
            if self.peers[peer].route == Route::SHM && matches!(place.path, Path::Native(_)) {
                place.path = Path::Messages;
            }
        }
        let pending = Pending { signalled: place.role == Role::Put, ..Pending::new(operation, local) };
        Ok(self.submit(peer, place, pending, completion))
    }

    /// Runs an operation to its end, if its path allows. Returns an atomic's old value, or else 0.
    ///
    /// # Safety
    ///
    /// The local bytes are valid, and `place` has passed the checks for `access`.
    #[inline(always)]
    pub(super) unsafe fn run_directly(
        &mut self,
        peer: Peer,
        place: &Place,
        access: &Access,
    ) -> Result<Option<u64>> {
        if place.role == Role::Signal
            && let Some(error) = self.peers[peer].ledger.lost_put.take()
        {
            return Err(error);
        }
        let native = match &place.path {
            Path::Messages | Path::Bound(..) => return Ok(None),
            // SAFETY: the caller's promise.
            Path::Own => return unsafe { self.run_on_own(peer, place, access) }.map(Some),
            Path::Native(native) => native,
        };
        let route = self.peers[peer].route;
        // SAFETY: the caller's promise.
        let accessed = unsafe {
            match &mut self.transports.shm {
                Some(shm) if route == Route::SHM => shm.access(peer, native, place.offset, access),
                _ => self.transports.get(route).access(peer, native, place.offset, &{ *access }),
            }
        };
        match accessed {
            Accessed::Done(old) => {
                self.transports.with_traffic(route).1.count_access(access.size());
                Ok(Some(old))
            }
            Accessed::Stale => Err(refusal(peer, wire::STALE)),
            _ => Ok(None),
        }
    }

    /// # Safety
    ///
    /// The local bytes are valid.
    #[inline(never)]
    unsafe fn run_on_own(&mut self, peer: Peer, place: &Place, access: &Access) -> Result<u64> {
        // SAFETY: the caller's promise.
        let old = unsafe { self.serve(place.region, place.offset, access) }
            .map_err(|outcome| refusal(peer, outcome))?;
        fence(SeqCst);
        // Another thread may be asleep on this context, waiting for the change.
        self.activate(peer);
        Ok(old)
    }

    /// Counts an operation that is locally complete.
    #[inline(always)]
    pub(super) fn count_local(&mut self, local: Option<RegionKey>, access: &Access) {
        match (local, access) {
            (Some(key), Access::Put(_)) => self.count(key, |counts| &mut counts.sent),
            (Some(key), Access::Get(_)) => self.count(key, |counts| &mut counts.received),
            _ => {}
        }
    }
}

/// # Safety
///
/// `fetch` is writable for the width of an atomic `access`.
#[inline(always)]
pub unsafe fn store_fetched(access: &Access, fetch: Option<NonNull<u8>>, old: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        match fetch {
            Some(result) if access.size() == 4 => result.cast().write_unaligned(old as u32),
            Some(result) => result.cast().write_unaligned(old),
            None => {}
        }
    }
}

/// Whether `access` is one that exists, and that `key` allows at `address`. It lets the call report a mistake, and
/// guards nothing: a key may have been altered.
#[inline(always)]
fn permits(key: &Key, address: u64, access: &Access) -> bool {
    let (offset, len) = (address.wrapping_sub(key.base()), access.size() as u64);
    let possible = !matches!(access, Access::Atomic(atomic) if address & (len - 1) != 0 || !atomic.exists());
    possible
        && offset <= key.region_size()
        && len <= key.region_size() - offset
        && key.flags().contains(right_for(access))
}

/// Says why `access` may not go to `address`.
#[cold]
fn breach(key: &Key, address: u64, access: Access) -> Error {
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
