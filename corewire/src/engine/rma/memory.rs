//! The memory behind a region: the caller's, a transport's, or the allocator's.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
};

use corewire_btl::{Block, Device, Result, error};

use crate::engine::{Engine, transports::Route};

/// What a region is made of.
pub enum Memory {
    /// So many zeroed bytes of the library's.
    Allocate(usize),
    /// Handed over by the caller, and freed with the region.
    Given(Block),
    /// The caller's own, perhaps on a device.
    Borrowed(NonNull<[u8]>, Option<Device>),
}

/// Memory from the global allocator.
struct Private(NonNull<u8>, Layout);

// SAFETY: it only frees the memory, which any thread may.
unsafe impl Send for Private {}
// SAFETY: it has no methods.
unsafe impl Sync for Private {}

impl Private {
    fn allocate(len: usize) -> Result<Block> {
        let layout = Layout::from_size_align(len.max(1), 64).ok();
        // SAFETY: the layout is not empty.
        let owner = layout
            .and_then(|layout| Some(Self(NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?, layout)));
        let owner = owner.ok_or_else(|| error!(System, "cannot allocate {len} bytes: out of memory"))?;
        Ok(Block { bytes: NonNull::slice_from_raw_parts(owner.0, len), place: 0, owner: Box::new(owner) })
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

impl Engine {
    /// The block, and the transport that allocated it.
    pub(super) fn block_for(&mut self, memory: Memory) -> Result<(Block, Option<Route>)> {
        match memory {
            Memory::Given(block) => Ok((block, None)),
            Memory::Borrowed(bytes, _) => Ok((Block { bytes, place: 0, owner: Box::new(()) }, None)),
            Memory::Allocate(len) => {
                let allocated = self.transports.routes().into_iter().find_map(|route| {
                    Some(
                        self.transports
                            .get(route)
                            .allocate(len)
                            .transpose()?
                            .map(|block| (block, Some(route))),
                    )
                });
                allocated.unwrap_or_else(|| Ok((Private::allocate(len)?, None)))
            }
        }
    }
}
