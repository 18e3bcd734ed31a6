//! Imported keys: a key that has been checked once, and the peer's memory itself where that is mapped.

use std::{
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{Ordering::SeqCst, fence},
    },
};

use corewire_btl::{Access, Block, Error, Mapped, Peer, Result, error};
use slotmap::DefaultKey;

use super::{Operation, Rma, origin::check_key, path::Path, store_fetched};
use crate::{
    completion::{Completion, Status},
    endpoint::{Endpoints, Flags, transports::Route},
    memory::key::{Key, RegionFlags, Target},
    proto::{
        Stack,
        rendezvous::{refusal, wire::STALE},
    },
    table::{Table, id_of, key_of},
};

/// An import, as its user sees it.
#[derive(Clone, Copy, Debug)]
pub struct Imported {
    /// Names it to this context. It is never 0.
    pub id: u64,
    /// The region in this process, if peers may both read and write it, and it is mapped here.
    pub memory: Option<NonNull<[u8]>>,
}

/// An [`Operation`] whose target is in an imported region.
#[derive(Clone, Copy, Debug)]
pub struct Handled {
    /// The import's id.
    pub import: u64,
    /// A virtual address in the owner.
    pub address: u64,
    /// What it does.
    pub access: Access,
    /// Where an atomic's old value goes, if it is wanted.
    pub fetch: Option<NonNull<u8>>,
    /// The region that holds the local bytes, or 0.
    pub local: u64,
    /// [`Flags::REMOTE`] and [`Flags::MORE`] count.
    pub flags: Flags,
}

pub(super) struct Import {
    peer: Peer,
    key: Key,
    /// It stays after the peer has failed, since the user may have the pointer. It then allows nothing.
    mapped: Option<Mapped>,
    /// Holds the memory of a region of this context's own.
    _block: Option<Arc<Block>>,
}

pub(super) type Imports = Table<DefaultKey, Import>;

impl Rma {
    pub fn import(&mut self, endpoints: &mut Endpoints, peer: Peer, key: &Key) -> Result<Imported> {
        check_key(endpoints, peer, key)?;
        let (mut mapped, mut block, mut memory) = (None, None, None);
        match self.path(&endpoints[peer], key, false) {
            _ if key.is_on_device() => {}
            Path::Local(registration) => {
                mapped = endpoints.transports.get(Route::LOCAL).map(peer, &registration)?;
                if let Some(mapped) = &mut mapped {
                    mapped.atomics &= !key.has_emulated_atomics() && !key.has_nic_atomics();
                    memory = (mapped.readable && mapped.writable).then_some(mapped.bytes);
                }
            }
            Path::Own => {
                let region = self.regions.named(key.region()).map_err(|_| refusal(peer, STALE))?;
                let region = &self.regions[region];
                let is_open =
                    region.flags.contains(RegionFlags::READ | RegionFlags::WRITE) && region.device.is_none();
                (block, memory) = (Some(region.block.clone()), is_open.then_some(region.block.bytes));
            }
            Path::Network { .. } | Path::Messages | Path::Shared(_) => {}
        }
        Ok(Imported {
            id: id_of(self.imports.insert(Import { peer, key: *key, mapped, _block: block })),
            memory,
        })
    }

    pub fn release(&mut self, endpoints: &mut Endpoints, id: u64) -> Result<()> {
        let Import { peer, mapped, .. } = self.imports.remove(key_of(id)).ok_or_else(|| not_imported(id))?;
        mapped.into_iter().for_each(|mapped| endpoints.transports.get(Route::LOCAL).unmap(peer, mapped));
        Ok(())
    }

    /// The fast path: runs an operation on mapped memory, unless anything stands in the way. Returns the peer if it must
    /// be [woken](Self::wake). It cannot fail or panic.
    ///
    /// # Safety
    ///
    /// The local bytes and the place for the result are valid.
    #[inline(always)]
    pub unsafe fn access_mapped(
        &mut self,
        endpoints: &mut Endpoints,
        operation: &Handled,
    ) -> Option<Option<Peer>> {
        let &Handled { import, address, access, fetch, local, flags } = operation;
        let Import { peer, key, mapped: Some(mapped), .. } = self.imports.get(key_of(import))? else {
            return None;
        };
        let is_plain = match access {
            Access::Put(bytes) | Access::Get(bytes) => self.regions.is_plain(local, bytes),
            Access::Atomic(_) => true,
        };
        let is_in_order = self.debtors.is_empty()
            || self.ledgers.get(*peer).is_none_or(|ledger| ledger.is_clear_for(Path::Own));
        // SAFETY: the caller's promise.
        let (old, must_wake) = (is_plain && is_in_order).then(
            #[inline(always)]
            || unsafe { mapped.access(address.wrapping_sub(key.base()) as usize, &access) },
        )??;
        // SAFETY: as above.
        unsafe { store_fetched(&access, fetch, old) };
        endpoints.count_local_access(access.size());
        if matches!(access, Access::Put(_)) {
            self.has_open_stores = !flags.contains(Flags::REMOTE);
            if !self.has_open_stores {
                fence(SeqCst);
            }
        }
        Some(must_wake.then_some(*peer))
    }

    #[cold]
    pub fn wake(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        endpoints.transports.get(Route::LOCAL).wake(peer);
    }

    /// The owner and the key of an import.
    #[inline(always)]
    pub fn imported_key(&self, id: u64) -> Result<(Peer, Key)> {
        self.imports.get(key_of(id)).map(|import| (import.peer, import.key)).ok_or_else(|| not_imported(id))
    }

    /// Starts an operation as the key of its import would.
    ///
    /// # Safety
    ///
    /// As [`operate`](Self::operate).
    pub unsafe fn operate_by_key(
        &mut self,
        stack: &mut Stack,
        operation: Handled,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let Handled { import, address, access, fetch, local, flags } = operation;
        let (peer, key) = self.imported_key(import)?;
        // SAFETY: the caller's promise.
        unsafe {
            self.operate(
                stack,
                &Operation { target: Target { peer, key: &key, address }, access, fetch, local, flags },
                completion,
            )
        }
    }

    /// Completes the puts to mapped memory, which are plain stores.
    #[inline(always)]
    pub fn complete_stores(&mut self) {
        if std::mem::take(&mut self.has_open_stores) {
            fence(SeqCst);
        }
    }

    /// Sends the operations on the regions of `peer`, or with `None` of all, by their keys, which then say why they fail.
    pub fn close_imports(&mut self, peer: Option<Peer>) {
        let imports = self.imports.values_mut().filter(|import| peer.is_none_or(|peer| peer == import.peer));
        for mapped in imports.filter_map(|import| import.mapped.as_mut()) {
            (mapped.readable, mapped.writable, mapped.atomics) = (false, false, false);
        }
    }
}

#[cold]
fn not_imported(id: u64) -> Error {
    error!(Invalid, "{id:#x} is not an import of this context")
}
