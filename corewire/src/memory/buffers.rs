//! Private memory for messages that have to wait, from free lists, so that a warm context never allocates.

use std::{ptr::NonNull, slice};

use corewire_btl::{
    MAX_HEADER, Outgoing, Result, error,
    free_list::{FreeList, Heap, Shape},
};

const CLASSES: u8 = 10;
const SLAB: usize = 32 << 10;

/// The longest buffer.
pub const LONGEST: usize = capacity(CLASSES - 1);

const fn capacity(class: u8) -> usize {
    MAX_HEADER + (64 << class)
}

/// Initialised bytes, aligned to 16. They last until they are given back, or their [`Buffers`] is dropped.
#[derive(Debug)]
pub struct Buffer {
    data: NonNull<u8>,
    class: u8,
}

// SAFETY: it is the only handle on its bytes.
unsafe impl Send for Buffer {}

impl Buffer {
    pub fn data(&self) -> NonNull<u8> {
        self.data
    }

    pub fn capacity(&self) -> usize {
        capacity(self.class)
    }

    /// Copies `bytes` to `offset`.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: the entry is this long, and whoever holds a buffer holds its lists.
        let whole = unsafe { slice::from_raw_parts_mut(self.data.as_ptr(), self.capacity()) };
        whole[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

#[derive(Debug)]
pub struct Buffers(Vec<FreeList>);

impl Buffers {
    pub fn new() -> Result<Self> {
        let list =
            |size: usize| FreeList::new(Shape { size, align: 16, per_slab: SLAB.div_ceil(size) }, Heap);
        (0..CLASSES).map(capacity).map(list).collect::<Result<_>>().map(Self)
    }

    /// The capacity of the buffer that `len` bytes would get.
    #[inline]
    pub fn capacity_for(len: usize) -> usize {
        class_for(len).map_or(len, capacity)
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<Buffer> {
        let class = class_for(len)
            .ok_or_else(|| error!(Limit, "cannot buffer {len} bytes: the limit is {LONGEST}"))?;
        Ok(Buffer { data: self.0[usize::from(class)].take()?, class })
    }

    /// A copy of a message's header, then its payload.
    pub fn copy(&mut self, message: Outgoing<'_>) -> Result<Buffer> {
        let mut buffer = self.take(message.size())?;
        buffer.write(0, message.header);
        buffer.write(message.header.len(), message.payload);
        Ok(buffer)
    }

    /// Takes back a buffer that came from these lists.
    #[inline]
    pub fn give(&mut self, buffer: Buffer) {
        // SAFETY: a buffer is the only handle on an entry of its class.
        unsafe { self.0[usize::from(buffer.class)].give(buffer.data) }
    }
}

#[inline]
fn class_for(len: usize) -> Option<u8> {
    (len <= LONGEST).then(|| (len.saturating_sub(MAX_HEADER + 1) | 63).ilog2() as u8 - 5)
}
