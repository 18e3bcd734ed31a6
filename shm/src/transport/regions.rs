//! One-sided access: straight to a peer's heap, or by CMA to its private memory.
//!
//! Each registration has a cell in the owner's segment, which holds its serial number while it lasts. An
//! origin marks the cell as in use, and then checks the number. The owner clears the number, and then
//! checks the marks. Both are sequentially consistent, so one of them sees the other.

use std::{
    ptr::NonNull,
    sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst},
};

use corewire_btl::{
    Access, Accessed, Exposure, Peer, Registration, Result, SingleCopy,
    free_list::{FreeList, Shape},
};

use super::Shm;
use crate::{
    cma::Direction,
    layout::{Cell, Front},
    link::{Remote, State},
    memory::fence,
    mpool::Mpool,
};

const MAPPED: u64 = 1;
const COUNTED: u64 = 2;

/// What a [`Registration`] says.
#[derive(Clone, Copy)]
struct Entry {
    cell: u64,
    serial: u64,
    /// Where the region starts: in the owner's file if it is mapped, and otherwise in its memory.
    start: u64,
    flags: u64,
}

impl From<&Registration> for Entry {
    #[inline(always)]
    fn from(&[cell, serial, start, flags]: &Registration) -> Self {
        Self { cell, serial, start, flags }
    }
}

/// Whether peers map the region, and do not reach it through the kernel.
pub fn is_mapped(registration: &Registration) -> bool {
    Entry::from(registration).flags & MAPPED != 0
}

/// This context's cells.
#[derive(Debug)]
pub struct Cells {
    free: FreeList<Mpool>,
    last_serial: u64,
}

impl Cells {
    pub fn new(pool: Mpool) -> Result<Self> {
        Ok(Self {
            free: FreeList::new(Shape { size: Cell::SIZE, align: 8, per_slab: 256 }, pool)?,
            last_serial: 0,
        })
    }
}

impl Shm {
    pub(super) fn expose(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        let (start, mapped) = match exposure.place {
            Some(place) => (place, MAPPED),
            None if exposure.unattended && self.single_copy != SingleCopy::No => {
                (exposure.bytes.as_ptr().expose_provenance() as u64, 0)
            }
            None => return Ok(None),
        };
        let offset = self.segment().span().offset_of(self.cells.free.take()?) as u64;
        self.cells.last_serial += 1;
        self.own_cell(offset).landed().store(0, Relaxed);
        self.own_cell(offset).serial().store(self.cells.last_serial, Release);
        Ok(Some([offset, self.cells.last_serial, start, mapped | if exposure.counted { COUNTED } else { 0 }]))
    }

    pub(super) fn withdraw(&mut self, registration: &Registration) -> bool {
        let offset = Entry::from(registration).cell;
        self.own_cell(offset).serial().store(0, Relaxed);
        fence(SeqCst);
        // A peer whose hello is still in the socket has a mark that this side cannot see yet.
        if self.links.all().any(|link| link.remote.is_none()) {
            self.read_socket_unasked();
        }
        let marks = |remote: &Remote| remote.channel.writing().load(Acquire) == offset;
        let in_use =
            self.links.all().any(|link| link.remote.as_ref().is_some_and(marks) && link.lives(&self.socket));
        if !in_use {
            // SAFETY: the cell came from this list, and a peer that marks it from now on finds no number.
            unsafe { self.cells.free.give(self.own_cell(offset).base()) };
        }
        !in_use
    }

    pub(super) fn count_landed(&self, registration: Option<&Registration>) -> u64 {
        let total = Front::of(self.segment().span()).landed();
        registration
            .map_or(total, |registration| self.own_cell(Entry::from(registration).cell).landed())
            .load(Acquire)
    }

    pub(super) fn can_access(&mut self, peer: Peer, registration: &Registration, atomic: bool) -> bool {
        let entry = Entry::from(registration);
        match self.links.get(peer).filter(|link| link.greeted).and_then(|link| link.remote.as_mut()) {
            Some(remote) if entry.flags & MAPPED != 0 => remote.reach(entry.start, 0).is_some(),
            Some(remote) => !atomic && remote.cma.check().is_ok(),
            None => false,
        }
    }

    /// # Safety
    ///
    /// As [`Btl::access`](corewire_btl::Btl::access).
    #[inline(always)]
    pub(super) unsafe fn access_region(
        &mut self,
        peer: Peer,
        entry: &Registration,
        offset: u64,
        access: &Access,
    ) -> Accessed {
        // Until this side's hello is out, the owner could not see its mark.
        let link = self.links.get(peer).filter(|link| link.greeted && matches!(link.state, State::Open));
        let Some(link) = link else { return Accessed::Declined };
        let (entry, mark) = (Entry::from(entry), link.stream.own().writing());
        let Some(remote) = &mut link.remote else { return Accessed::Declined };
        let Some(cell) = Cell::at(remote.mapping.span(), entry.cell as usize) else { return Accessed::Stale };

        mark.swap(entry.cell, SeqCst);
        let accessed = if remote.channel.farewell().load(SeqCst) != 0 {
            Accessed::Declined
        } else if cell.serial().load(SeqCst) != entry.serial {
            Accessed::Stale
        } else if entry.flags & MAPPED != 0 {
            let target = remote.reach(entry.start.wrapping_add(offset), access.size());
            // SAFETY: the caller has checked the bounds and the alignment, and the mark holds the region.
            target.map_or(Accessed::Declined, |target| Accessed::Done(unsafe { access.apply(target) }))
        } else {
            // SAFETY: as above.
            unsafe { remote.access_by_kernel(entry.start.wrapping_add(offset), *access) }
        };
        if entry.flags & COUNTED != 0 && matches!((accessed, access), (Accessed::Done(_), Access::Put(_))) {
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

    fn own_cell(&self, offset: u64) -> Cell {
        Cell::at(self.segment().span(), offset as usize).expect("the registration is this transport's own")
    }
}

impl Remote {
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
        heap.map(|heap| self.heap = Some(heap))
    }

    /// # Safety
    ///
    /// The local bytes are valid, and the remote ones are in a region that is marked.
    #[cold]
    #[inline(never)]
    unsafe fn access_by_kernel(&mut self, address: u64, access: Access) -> Accessed {
        let (direction, local) = match access {
            Access::Put(local) => (Direction::Write, local),
            Access::Get(local) => (Direction::Read, local),
            Access::Atomic(_) => return Accessed::Declined,
        };
        // SAFETY: the caller's promise.
        unsafe { self.cma.copy(direction, local.as_ptr(), address) }
            .map_or(Accessed::Declined, |()| Accessed::Done(0))
    }
}
