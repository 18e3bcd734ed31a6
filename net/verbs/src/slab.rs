//! The registered memory behind a pool of buffers.

use std::{ptr::NonNull, sync::Arc};

use corewire_btl::{Error, Result, fork::Origin};
use corewire_ibverbs_sys::IBV_ACCESS_LOCAL_WRITE;
use corewire_wire::Pool;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::nic::{Device, MemoryRegion, Span};

/// Pages that a forked child does not get, so that no kernel makes them copy-on-write under the NIC.
struct Pages(NonNull<[u8]>, Origin);

// SAFETY: the pages belong to no thread.
unsafe impl Send for Pages {}
// SAFETY: a reference gives no access to them.
unsafe impl Sync for Pages {}

impl Pages {
    fn new(len: usize) -> Result<Self> {
        let refused = |cause| Error::system(format_args!("map {len} bytes of buffers"), cause);
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new.
        let start = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), len, rights, MapFlags::PRIVATE) };
        let bytes = NonNull::new(start.map_err(refused)?.cast()).expect("no mapping is at 0");
        let pages = Self(NonNull::slice_from_raw_parts(bytes, len), Origin::here());
        // SAFETY: it changes nothing in this process.
        unsafe { mm::madvise(bytes.as_ptr().cast(), len, Advice::LinuxDontFork) }.map_err(refused)?;
        Ok(pages)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.1.is_here() {
            // SAFETY: this is their last use.
            let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), self.0.len()) };
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Key {
    local: u32,
    /// The buffer's place in its slab.
    pub index: u32,
}

/// It must outlast every queue pair that it was given to.
pub type Buffer = corewire_wire::Buffer<Key>;

/// The first `len` bytes of `buffer`.
#[inline(always)]
pub fn span(buffer: &Buffer, len: usize) -> Span {
    span_of(buffer.first(len), buffer.key.local)
}

/// `bytes`, which lie in the region that has this local key.
#[inline(always)]
pub fn span_of(bytes: NonNull<[u8]>, lkey: u32) -> Span {
    Span { addr: bytes.as_ptr().expose_provenance() as u64, length: bytes.len() as u32, lkey }
}

/// A pool of `count` buffers of `len` bytes, which is a multiple of 64. They are first taken in the order of their
/// places.
pub fn pool(device: &Arc<Device>, count: usize, len: usize) -> Result<Pool<Key>> {
    let (pages, mut pool) = (Pages::new(count * len)?, Pool::new(len));
    let bytes = pages.0;
    // SAFETY: the pages are the pool's own, and no peer can name them. The region ends before they do.
    unsafe {
        let region = MemoryRegion::register(device, bytes, None, IBV_ACCESS_LOCAL_WRITE)?;
        let local = region.lkey;
        pool.add_slab((region, pages), bytes, |index| Key { local, index: index as u32 });
    }
    Ok(pool)
}
