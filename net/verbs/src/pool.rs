//! Registered buffers of one length.

use std::{ptr::NonNull, sync::Arc};

use corewire_btl::{Error, Result, fork::Origin};
use corewire_ibverbs_sys::IBV_ACCESS_LOCAL_WRITE;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::nic::{Device, MemoryRegion, Span};

/// Pages that a forked child does not get, so that no kernel makes them copy-on-write under the NIC.
struct Pages(NonNull<[u8]>, Origin);

// SAFETY: the pages belong to no thread.
unsafe impl Send for Pages {}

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

/// One buffer, aligned to 64. It is valid as long as its pool.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub bytes: NonNull<[u8]>,
    /// Its place in the pool.
    pub index: u32,
    key: u32,
}

// SAFETY: the bytes belong to no thread, and are reached only through raw pointers.
unsafe impl Send for Buffer {}

impl Buffer {
    /// `len` bytes of it, from `offset`.
    #[inline(always)]
    pub fn span(&self, offset: usize, len: usize) -> Span {
        debug_assert!(offset + len <= self.bytes.len());
        Span {
            address: (self.bytes.as_ptr().expose_provenance() + offset) as u64,
            len: len as u32,
            key: self.key,
        }
    }
}

/// Every queue pair that was given one of its buffers must be dropped first.
pub struct Pool {
    region: MemoryRegion,
    pages: Pages,
    len: usize,
    free: Vec<u32>,
}

impl Pool {
    /// `count` buffers of `len` bytes, which is a multiple of 64.
    pub fn new(device: &Arc<Device>, count: usize, len: usize) -> Result<Self> {
        let pages = Pages::new(count * len)?;
        let start = pages.0.as_ptr().expose_provenance();
        // SAFETY: the pages are this pool's own, and no peer can name them.
        let region =
            unsafe { MemoryRegion::new(device, start..start + count * len, IBV_ACCESS_LOCAL_WRITE) }?;
        Ok(Self { region, pages, len, free: (0..count as u32).rev().collect() })
    }

    /// The buffer at `index`.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Buffer {
        let offset = index as usize * self.len;
        assert!(offset < self.bytes(), "no such buffer");
        // SAFETY: it is within the pages.
        let start = unsafe { self.pages.0.cast().add(offset) };
        Buffer { bytes: NonNull::slice_from_raw_parts(start, self.len), index, key: self.region.local_key() }
    }

    /// The free buffer that was used last.
    #[inline(always)]
    pub fn take(&mut self) -> Option<Buffer> {
        self.free.pop().map(|index| self.get(index))
    }

    #[inline(always)]
    pub fn give(&mut self, buffer: Buffer) {
        self.free.push(buffer.index);
    }

    /// How many buffers are free.
    pub fn free(&self) -> usize {
        self.free.len()
    }

    /// The memory in it.
    pub fn bytes(&self) -> usize {
        self.pages.0.len()
    }
}
