//! One-sided access: straight to a peer's heap. Its private memory can be read too, by CMA.
//!
//! Each registration has a [cell](crate::cells) in the owner's segment, with its bounds, and while it lasts with its
//! grant: a serial number and the rights. A key only says which cell, and what to expect there. An origin marks the
//! cell as in use, and then checks the grant. The owner clears the grant, and then checks the marks. Both are
//! sequentially consistent, so one of them sees the other.

use std::{
    ptr::NonNull,
    sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst},
};

use corewire_btl::{
    Access, Error, Exposure, Mapped, Peer, Posted, Registration, Request, Result, SingleCopy, error,
};

use super::Shm;
use crate::{
    cells::Cell,
    cma::Direction,
    imports,
    layout::Front,
    link::{Link, Links, Remote, State},
    memory::fence,
};

// The low bits of a grant. Its serial number lies above them.
const READ: u64 = 1;
const WRITE: u64 = 2;
const ATOMIC: u64 = 4;
const MAPPED: u64 = 8;
const COUNTED: u64 = 16;
const SERIAL_SHIFT: u32 = 5;

/// What a [`Registration`] claims. Nothing is done on its word until the cell has been found to agree.
#[derive(Clone, Copy)]
struct Entry {
    cell: u64,
    grant: u64,
    /// It repeats the cell's, so that an owner that scribbles on its segment cannot send an origin astray.
    start: u64,
}

impl From<&Registration> for Entry {
    #[inline(always)]
    fn from(&[cell, grant, start, _]: &Registration) -> Self {
        Self { cell, grant, start }
    }
}

impl Entry {
    #[inline(always)]
    fn agrees_with(self, cell: Cell) -> bool {
        cell.grant().load(SeqCst) == self.grant && cell.start().load(Relaxed) == self.start
    }

    /// Whether a `cell` that agrees, and that is marked, allows `access` at `offset`. One that is free allows nothing.
    #[inline(always)]
    fn allows(self, cell: Cell, offset: u64, access: &Access) -> bool {
        let size = access.size() as u64;
        let (right, is_aligned) = match access {
            Access::Get(_) => (READ, true),
            Access::Put(_) => (WRITE, true),
            Access::Atomic(_) => (ATOMIC, self.start.wrapping_add(offset) & (size - 1) == 0),
        };
        self.grant & right != 0
            && is_aligned
            && cell.length().load(Relaxed).checked_sub(size).is_some_and(|last| offset <= last)
    }
}

/// Whether peers map the region, and do not reach it through the kernel.
pub fn is_mapped(registration: &Registration) -> bool {
    Entry::from(registration).grant & MAPPED != 0
}

impl Shm {
    pub(super) fn expose(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        let start = match exposure.place {
            Some(place) => place,
            None if exposure.readable && self.single_copy != SingleCopy::No => {
                exposure.bytes.as_ptr().expose_provenance() as u64
            }
            None => return Ok(None),
        };
        let is_mapped = exposure.place.is_some();
        let flags = [
            (exposure.readable, READ),
            (exposure.writable && is_mapped, WRITE),
            (exposure.atomics && is_mapped, ATOMIC),
            (is_mapped, MAPPED),
            (exposure.counted, COUNTED),
        ];
        let offset = match self.cells.take() {
            // Messages reach it all the same.
            Err(_) if !is_mapped => return Ok(None),
            offset => offset?,
        };
        self.last_serial += 1;
        let flags: u64 = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum();
        let (cell, grant) = (self.cells.get(offset), self.last_serial << SERIAL_SHIFT | flags);
        cell.start().store(start, Relaxed);
        cell.length().store(exposure.bytes.len() as u64, Relaxed);
        cell.landed().store(0, Relaxed);
        cell.grant().store(grant, Release);
        Ok(Some([offset as u64, grant, start, 0]))
    }

    pub(super) fn withdraw(&mut self, registration: &Registration) -> bool {
        let offset = Entry::from(registration).cell;
        self.cells.get(offset as usize).grant().store(0, Relaxed);
        fence(SeqCst);
        // A peer whose hello is still in the socket has a mark that this side cannot see yet.
        if self.links.all().any(|link| link.remote.is_none()) {
            self.read_socket_unasked();
        }
        // One that has been given up on may stay stopped for ever. It distrusts what it reads from private memory after
        // the farewell, and is taken for an importer of any other.
        let in_use = self.links.all().any(|link| {
            link.remote.as_ref().is_some_and(|remote| remote.marks(offset))
                && !matches!(link.state, State::Quarantined(_))
                && link.lives(&self.socket)
        });
        if !in_use {
            // A peer that marks or imports it from now on finds no grant.
            let lease = is_mapped(registration).then(|| self.heap.lease(Entry::from(registration).start));
            match lease.flatten().filter(|_| is_imported(&self.links, offset)) {
                Some(lease) => self.retired.push((offset, lease)),
                None => self.cells.give(offset as usize),
            }
        }
        !in_use
    }

    /// Frees the deregistered regions that every importer has released, or has ended without.
    pub(super) fn free_unimported(&mut self) {
        for (cell, _lease) in self.retired.extract_if(.., |&mut (cell, _)| !is_imported(&self.links, cell)) {
            self.cells.give(cell as usize);
        }
    }

    pub(super) fn import(&mut self, peer: Peer, registration: &Registration) -> Result<Option<Mapped>> {
        let entry = Entry::from(registration);
        if self.links.get(peer).is_some_and(|link| link.remote.is_none()) {
            self.read_socket_unasked();
        }
        // Until this side's hello is out, the owner could not see its imports.
        let link = self.links.get(peer).filter(|link| link.greeted && matches!(link.state, State::Open));
        let Some(Link { remote: Some(remote), imports, stream, .. }) =
            link.filter(|_| is_mapped(registration))
        else {
            return Ok(None);
        };
        let cell = remote.cell(entry).ok_or_else(|| stale(peer))?;
        let token = imports.add(entry.cell, stream.own(), &self.supplies.pool)?;
        let mapped = match entry.agrees_with(cell) {
            true => Ok(remote.map(entry, cell.length().load(Relaxed) as usize, token)),
            false => Err(stale(peer)),
        };
        if !matches!(mapped, Ok(Some(_))) {
            imports.remove(token);
        }
        mapped
    }

    pub(super) fn count_landed(&self, registration: Option<&Registration>) -> u64 {
        let total = self.front().landed();
        registration
            .map_or(total, |registration| self.cells.get(Entry::from(registration).cell as usize).landed())
            .load(Acquire)
    }

    pub(super) fn can_access(&mut self, peer: Peer, registration: &Registration) -> bool {
        let entry = Entry::from(registration);
        let remote = self.links.get(peer).filter(|link| link.greeted).and_then(|link| link.remote.as_mut());
        remote.is_some_and(|remote| {
            is_mapped(registration)
                && remote.cell(entry).is_some_and(|cell| entry.agrees_with(cell))
                && remote.reach(entry.start, 0).is_some()
        })
    }

    /// # Safety
    ///
    /// As [`access_region`](Self::access_region).
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn read_private_region(&mut self, peer: Peer, request: Request) -> Result<Posted> {
        // SAFETY: the caller's promise.
        self.while_engaged(|shm| unsafe { shm.access_region(peer, &request) })
    }

    /// As [`Btl::post`](corewire_btl::Btl::post) of a put or a get on mapped memory, but the local bytes only give a
    /// length. `copy` is lent so many bytes of the region, and moves those that it wants.
    pub fn access_in_place(
        &mut self,
        peer: Peer,
        request: &Request,
        copy: impl FnOnce(NonNull<u8>),
    ) -> Result<Posted> {
        let apply = |target| {
            copy(target);
            0
        };
        match is_mapped(&request.registration) {
            // SAFETY: on mapped memory nothing but `apply` touches the local bytes.
            true => unsafe { self.access_by(peer, request, apply) },
            false => Ok(Posted::Declined),
        }
    }

    /// # Safety
    ///
    /// As [`Btl::post`](corewire_btl::Btl::post).
    #[inline(always)]
    pub(super) unsafe fn access_region(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        // SAFETY: the caller's promise. The owner allows the access, and the mark holds the region.
        unsafe {
            self.access_by(
                peer,
                request,
                #[inline(always)]
                |target| request.access.apply(target),
            )
        }
    }

    /// # Safety
    ///
    /// The local bytes are valid, unless the region is mapped: `apply` then does the access.
    #[inline(always)]
    unsafe fn access_by(
        &mut self,
        peer: Peer,
        &Request { registration: ref entry, offset, ref access, .. }: &Request,
        apply: impl FnOnce(NonNull<u8>) -> u64,
    ) -> Result<Posted> {
        // Until this side's hello is out, the owner could not see its mark.
        let link = self.links.get(peer).filter(|link| link.greeted && matches!(link.state, State::Open));
        let Some(link) = link else { return Ok(Posted::Declined) };
        let (entry, mark) = (Entry::from(entry), link.stream.own().writing());
        let Some(remote) = &mut link.remote else { return Ok(Posted::Declined) };
        let Some(cell) = remote.cell(entry) else { return Err(stale(peer)) };

        mark.swap(entry.cell, SeqCst);
        let accessed = if remote.channel.farewell().load(SeqCst) != 0 {
            Ok(Posted::Declined)
        } else if !entry.agrees_with(cell) {
            Err(stale(peer))
        } else if !entry.allows(cell, offset, access) {
            Ok(Posted::Declined)
        } else if entry.grant & MAPPED != 0 {
            match remote.reach(entry.start.wrapping_add(offset), access.size()) {
                Some(target) => Ok(Posted::Done(apply(target))),
                None => Ok(Posted::Declined),
            }
        } else if let Access::Get(local) = access {
            // SAFETY: the caller's promise. The owner allows the access, and the mark holds the region.
            unsafe { remote.cma.copy(Direction::Read, local.as_ptr(), entry.start.wrapping_add(offset)) }
                .ok()
                .filter(|()| remote.channel.farewell().load(SeqCst) == 0)
                .map_or(Ok(Posted::Declined), |()| Ok(Posted::Done(0)))
        } else {
            Ok(Posted::Declined)
        };
        if entry.grant & COUNTED != 0 && matches!((&accessed, access), (Ok(Posted::Done(_)), Access::Put(_)))
        {
            remote.front.landed().fetch_add(1, Release);
            cell.landed().fetch_add(1, Release);
        }
        // The fence completes a put at the target, which may be asleep waiting for it. An atomic is its own.
        match access {
            Access::Put(_) => _ = mark.swap(0, SeqCst),
            Access::Get(_) | Access::Atomic(_) => mark.store(0, Release),
        }
        if !matches!(access, Access::Get(_)) && remote.front.doorbell().is_asleep() {
            link.ring(&self.socket);
        }
        accessed
    }
}

fn is_imported(links: &Links, cell: u64) -> bool {
    links
        .all()
        .filter_map(|link| link.remote.as_ref())
        .any(|remote| remote.marks(cell) || imports::contain(remote.channel, remote.mapping.span(), cell))
}

impl Remote {
    fn marks(&self, cell: u64) -> bool {
        self.channel.writing().load(Acquire) == cell
    }

    /// Describes a region of `len` bytes, all by a mapping that outlasts the link.
    fn map(&mut self, entry: Entry, len: usize, token: u64) -> Option<Mapped> {
        let (first, mapping) = (self.reach(entry.start, len)?, self.heap.clone()?);
        let (segment, has) =
            (mapping.span().part(0, self.mapping.span().size()), |right| entry.grant & right != 0);
        let front = Front::of(segment);
        let cell = Cell::at(segment, front, entry.cell as usize)?;
        Some(Mapped {
            bytes: NonNull::slice_from_raw_parts(first, len),
            readable: has(READ),
            writable: has(WRITE),
            atomics: has(ATOMIC),
            serial: (cell.grant().address(), entry.grant),
            dozing: front.dozing().address(),
            counts: has(COUNTED).then(|| [front.landed().address(), cell.landed().address()]),
            token,
            keeper: mapping,
        })
    }

    #[inline(always)]
    fn cell(&self, entry: Entry) -> Option<Cell> {
        Cell::at(self.mapping.span(), self.front, entry.cell as usize)
    }

    /// Where `len` bytes at `offset` in the peer's file are in this process.
    #[inline(always)]
    fn reach(&mut self, offset: u64, len: usize) -> Option<NonNull<u8>> {
        let end = (offset as usize).checked_add(len)?;
        if self.heap.as_ref().is_none_or(|heap| heap.span().size() < end) {
            self.widen(end)?;
        }
        // SAFETY: the offset is within the mapping.
        Some(unsafe { self.heap.as_ref()?.span().base().add(offset as usize) })
    }

    /// Maps the peer's file as far as `end`. A refusal, such as valgrind's, is remembered.
    #[cold]
    fn widen(&mut self, end: usize) -> Option<()> {
        let heap = (end < self.unmappable).then(|| self.mapping.widened(end))?;
        if heap.is_none() {
            self.unmappable = end;
        }
        heap.map(|heap| self.heap = Some(heap.into()))
    }
}

#[cold]
fn stale(peer: Peer) -> Error {
    error!(Access, "the key is stale: {peer} has deregistered the region")
}
