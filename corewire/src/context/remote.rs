//! Imported keys.

use std::{fmt, ptr::NonNull};

use corewire_btl::{Access, AtomicOp, Peer, Result};

use super::{Context, Mode, one_sided::atomic};
use crate::{
    Flags, Key, Slice, Status, Target, Word,
    completion::Completion,
    proto::rma::{Handled, Imported},
};

/// A peer's region whose key has been checked once, from [`Context::import`]. Dropping it releases it.
///
/// Where the region is mapped into this process, an operation is a few plain instructions. One that races with the
/// region's deregistration may still land, so the owner uses that memory for nothing else while this lasts.
pub struct Remote<'a, M: Mode> {
    context: &'a Context<M>,
    peer: Peer,
    key: Key,
    imported: Imported,
}

// SAFETY: a shared context may be called from any thread, and the pointer is only handed out.
unsafe impl Send for Remote<'_, crate::Shared> {}
// SAFETY: as above.
unsafe impl Sync for Remote<'_, crate::Shared> {}

impl<M: Mode> Context<M> {
    /// Checks the key of a region that `peer` owns, and maps the region if it is [allocated](Self::allocate) memory on
    /// this host. It does not block, and the owner takes no part, but nothing is mapped before it has answered the connection.
    pub fn import(&self, peer: Peer, key: &Key) -> Result<Remote<'_, M>> {
        Ok(Remote { context: self, peer, key: *key, imported: self.import_key(peer, key)? })
    }

    pub(super) fn import_key(&self, peer: Peer, key: &Key) -> Result<Imported> {
        self.core().with(|worker| worker.rma.import(&mut worker.stack.endpoints, peer, key))
    }

    /// # Safety
    ///
    /// Its buffers stay valid until it is locally complete.
    #[inline(always)]
    pub(super) unsafe fn operate_on(
        &self,
        operation: Handled,
        completion: impl FnOnce() -> Option<Completion>,
    ) -> Result<Status> {
        let accessed = self.core().briefly(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |worker| unsafe { worker.rma.access_mapped(&mut worker.stack.endpoints, &operation) },
        );
        match accessed.flatten() {
            Some(None) => Ok(Status::Done),
            Some(Some(peer)) => self.wake_owner(peer),
            // SAFETY: as above. A copy, so that the fast path's operation never has to be in memory.
            None => unsafe { self.operate_by_key(&Handled { ..operation }, &mut completion()) },
        }
    }

    #[cold]
    fn wake_owner(&self, peer: Peer) -> Result<Status> {
        self.core()
            .quietly(|worker| worker.rma.wake(&mut worker.stack.endpoints, peer))
            .map(|()| Status::Done)
    }

    #[inline(never)]
    unsafe fn operate_by_key(
        &self,
        operation: &Handled,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        self.core()
            .with(|worker| unsafe { worker.rma.operate_by_key(&mut worker.stack, *operation, completion) })
    }
}

impl<M: Mode> Remote<'_, M> {
    /// The region in this process, if it is mapped here and peers may both read and write it. It is valid until this is
    /// dropped, and is the owner's memory until that deregisters it or fails. A store through it wakes nobody.
    pub fn as_ptr(&self) -> Option<NonNull<[u8]>> {
        self.imported.memory
    }

    /// The place at `offset`, for the context's other one-sided calls.
    pub fn at(&self, offset: usize) -> Target<'_> {
        self.key.at(self.peer, offset)
    }

    /// As [`Context::put`], to `offset`.
    #[inline]
    pub fn put(&self, source: Slice<'_>, offset: usize) -> Result<Status> {
        self.operate(offset, Access::Put(source.bytes), self.context.id_of_own(source.region)?)
    }

    /// As [`Context::get`], from `offset`.
    #[inline]
    pub fn get(&self, destination: Slice<'_>, offset: usize) -> Result<Status> {
        self.operate(offset, Access::Get(destination.bytes), self.context.id_of_own(destination.region)?)
    }

    /// As [`Context::atomic`], at `offset`.
    #[inline]
    pub fn atomic<T: Word>(&self, offset: usize, op: AtomicOp, operand: T) -> Result<Status> {
        self.operate(offset, Access::Atomic(atomic(op, operand)?), 0)
    }

    #[inline(always)]
    fn operate(&self, offset: usize, access: Access, local: u64) -> Result<Status> {
        let (import, address) = (self.imported.id, self.at(offset).address);
        // SAFETY: the context keeps a local region's memory while an operation uses it.
        unsafe {
            self.context.operate_on(
                Handled { import, address, access, fetch: None, local, flags: Flags::empty() },
                || None,
            )
        }
    }
}

impl<M: Mode> Drop for Remote<'_, M> {
    fn drop(&mut self) {
        let _ = self
            .context
            .core()
            .with(|worker| worker.rma.release(&mut worker.stack.endpoints, self.imported.id));
    }
}

impl<M: Mode> fmt::Debug for Remote<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("peer", &self.peer).field("key", &self.key).finish_non_exhaustive()
    }
}
