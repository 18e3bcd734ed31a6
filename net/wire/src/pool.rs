//! Buffers, and the pool that keeps them for reuse.
//!
//! A buffer that a NIC sees is part of a slab, which is registered whole. Any other is a heap allocation of its
//! own, so that its pool can shrink again. `K` is the key of the registration.

use std::{any::Any, ptr::NonNull, sync::Arc};

use zerocopy::IntoBytes;

/// Bytes that are aligned to 8 and do not move. One that a NIC was given must be kept until the NIC is done.
#[derive(Debug)]
pub struct Buffer<K = ()> {
    bytes: NonNull<[u8]>,
    /// What the NIC needs in order to use it.
    pub key: K,
    /// Owns the bytes on the heap. It is empty for a part of a slab.
    _words: Vec<u64>,
    slab: Option<Arc<dyn Any + Send + Sync>>,
}

// SAFETY: it is the only handle on its bytes, which belong to no thread.
unsafe impl<K: Send> Send for Buffer<K> {}

impl<K> Buffer<K> {
    /// `len` zeroes on the heap.
    pub fn on_heap(len: usize, key: K) -> Self {
        let mut words = vec![0u64; len.div_ceil(8)];
        Self { bytes: NonNull::from(&mut words.as_mut_bytes()[..len]), key, _words: words, slab: None }
    }

    /// Whether it is no part of a slab.
    #[inline(always)]
    pub fn is_on_heap(&self) -> bool {
        self.slab.is_none()
    }

    /// Its size.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Its first `len` bytes, for a NIC.
    #[inline(always)]
    pub fn first(&self, len: usize) -> NonNull<[u8]> {
        assert!(len <= self.size());
        NonNull::slice_from_raw_parts(self.bytes.cast(), len)
    }

    /// Its bytes.
    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the words or the slab keep them valid. Whoever gives them to a NIC does not use them meanwhile.
        unsafe { self.bytes.as_mut() }
    }
}

/// Free buffers. The one that was given back last is taken first, since it is likeliest to be in the CPU's cache.
#[derive(Debug)]
pub struct Pool<K = ()> {
    free: Vec<Buffer<K>>,
    size: usize,
    most_free: usize,
    footprint: usize,
}

impl Pool {
    /// A pool that allocates from the heap, and keeps up to `most_free` buffers.
    pub fn on_heap(size: usize, most_free: usize) -> Self {
        Self { most_free, ..Self::new(size) }
    }

    /// A buffer of the pool's size, or of `len` bytes if that is more.
    #[inline]
    pub fn take_or_allocate(&mut self, len: usize) -> Buffer {
        match self.take() {
            Some(buffer) if buffer.size() >= len => buffer,
            short => {
                let len = len.max(self.size);
                self.footprint = self.footprint + len - short.map_or(0, |buffer| buffer.size());
                Buffer::on_heap(len, ())
            }
        }
    }
}

impl<K> Pool<K> {
    /// An empty pool of buffers of `size` bytes, to be given [slabs](Self::add_slab).
    pub fn new(size: usize) -> Self {
        Self { free: Vec::new(), size, most_free: usize::MAX, footprint: 0 }
    }

    /// The size of a buffer.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes that a buffer takes of a slab: whole cache lines.
    pub fn stride(&self) -> usize {
        self.size.next_multiple_of(64)
    }

    /// How many buffers are free.
    #[inline(always)]
    pub fn free(&self) -> usize {
        self.free.len()
    }

    /// The bytes in all its buffers, free or not.
    pub fn footprint(&self) -> usize {
        self.footprint
    }

    /// Cuts `bytes` into buffers, the last of which drops `slab`. `key` is given each one's place in the slab.
    ///
    /// # Safety
    ///
    /// The bytes are initialised, aligned to 8, used by nothing else, and valid until `slab` is dropped.
    pub unsafe fn add_slab(
        &mut self,
        slab: impl Any + Send + Sync,
        bytes: NonNull<[u8]>,
        key: impl Fn(usize) -> K,
    ) {
        let (slab, stride, size) = (Arc::new(slab), self.stride(), self.size);
        self.footprint += bytes.len();
        self.free.reserve(self.footprint / stride - self.free.len());
        self.free.extend((0..bytes.len() / stride).rev().map(|index| Buffer {
            // SAFETY: it is within the slab.
            bytes: NonNull::slice_from_raw_parts(unsafe { bytes.cast().add(index * stride) }, size),
            key: key(index),
            _words: Vec::new(),
            slab: Some(slab.clone()),
        }));
    }

    /// A free buffer, with the bytes that it was given back with.
    #[inline(always)]
    pub fn take(&mut self) -> Option<Buffer<K>> {
        self.free.pop()
    }

    /// Takes back one of its buffers.
    #[inline(always)]
    pub fn give(&mut self, buffer: Buffer<K>) {
        if self.free.len() < self.most_free {
            self.free.push(buffer);
        } else {
            self.footprint -= buffer.size();
        }
    }
}

impl<K> Extend<Buffer<K>> for Pool<K> {
    #[inline(always)]
    fn extend<T: IntoIterator<Item = Buffer<K>>>(&mut self, buffers: T) {
        buffers.into_iter().for_each(|buffer| self.give(buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_on_the_heap_reuses_what_is_long_enough_and_shrinks_again() {
        let mut pool = Pool::on_heap(100, 1);
        let buffers = [0, 0, 300].map(|len| pool.take_or_allocate(len));
        assert_eq!(pool.footprint(), 500);
        pool.extend(buffers);
        assert_eq!((pool.free(), pool.footprint()), (1, 100));
        assert_eq!((pool.take_or_allocate(200).size(), pool.footprint()), (200, 200));
    }

    #[test]
    fn a_slab_is_cut_at_cache_lines_and_lasts_as_long_as_any_of_its_buffers() {
        let (mut pool, mut words, witness) = (Pool::new(100), vec![0u64; 40], Arc::new(()));
        let bytes = NonNull::from(words.as_mut_bytes());
        // SAFETY: the vector owns the bytes.
        unsafe { pool.add_slab((words, witness.clone()), bytes, |index| index) };
        let [first, second] = [(); 2].map(|()| pool.take().unwrap());
        assert_eq!((pool.free(), second.key, second.first(0).addr().get() - bytes.addr().get()), (0, 1, 128));
        drop((pool, second));
        assert_eq!(Arc::strong_count(&witness), 2);
        drop(first);
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}
