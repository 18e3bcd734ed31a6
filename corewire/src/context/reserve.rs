//! Packing a message in place.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    slice,
};

use corewire_btl::{Peer, Result};

use super::{Context, Mode};
use crate::{
    Flags, Status, Tag,
    proto::am::{Packed, Reserved},
};

/// Bytes to pack a message into, header first: in the transport's own memory, where it has some to spare.
/// They start with arbitrary values. Dropping a reservation aborts it.
pub struct Reservation<'a, M: Mode> {
    context: &'a Context<M>,
    reserved: Reserved,
    len: usize,
}

impl<M: Mode> Context<M> {
    /// Reserves `len` bytes, up to [`limits::RESERVATION`](crate::limits::RESERVATION), for a message to
    /// `peer`. `None` means [retry](Status::Retry). Any number may be open, and they hold up nothing.
    pub fn reserve(&self, peer: Peer, len: usize) -> Result<Option<Reservation<'_, M>>> {
        let reserved = self.core().with(|worker| worker.am.reserve(&mut worker.stack, peer, len))?;
        Ok(reserved.map(|reserved| Reservation { context: self, reserved, len }))
    }
}

impl<M: Mode> Reservation<'_, M> {
    /// Sends the first `len` bytes, of which `header_len` are header, ordered as a send made now. It never
    /// answers retry.
    pub fn commit(self, tag: Tag, header_len: usize, len: usize) -> Result<Status> {
        let packed = Packed { tag: tag.0, header_len, len };
        let status = self.context.core().with(|worker| {
            worker.am.commit(&mut worker.stack, self.reserved.id, packed, Flags::empty(), &mut None)
        })?;
        std::mem::forget(self);
        Ok(status)
    }
}

impl<M: Mode> Deref for Reservation<'_, M> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and this reservation's alone until it ends.
        unsafe { slice::from_raw_parts(self.reserved.data.as_ptr(), self.len) }
    }
}

impl<M: Mode> DerefMut for Reservation<'_, M> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.reserved.data.as_ptr(), self.len) }
    }
}

impl<M: Mode> Drop for Reservation<'_, M> {
    fn drop(&mut self) {
        let _ =
            self.context.core().with(|worker| worker.am.abort(&mut worker.stack.endpoints, self.reserved.id));
    }
}

impl<M: Mode> fmt::Debug for Reservation<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("len", &self.len).finish_non_exhaustive()
    }
}
