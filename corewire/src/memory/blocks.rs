//! The memory of an allocated region, where no transport has any to give.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
};

use corewire_btl::{Block, Result, error};

/// Memory from the global allocator.
pub struct Private(NonNull<u8>, Layout);

// SAFETY: it only frees the memory, which any thread may.
unsafe impl Send for Private {}
// SAFETY: it has no methods.
unsafe impl Sync for Private {}

impl Private {
    pub fn allocate(len: usize) -> Result<Block> {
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
