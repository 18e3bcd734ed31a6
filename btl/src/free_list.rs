//! A pool of equal-sized entries, which grows by slabs and never calls its source once it is warm.
//!
//! The list keeps nothing inside its entries, so they may lie in memory that another process can
//! write. Builds with debug assertions put a red zone after each entry, and check it on return.

use std::{
    alloc::{self, Layout},
    collections::VecDeque,
    ptr::NonNull,
};

use crate::{Result, error};

const RED_ZONE: usize = if cfg!(debug_assertions) { 16 } else { 0 };
const RED: u8 = 0xdb;

/// Where a [`FreeList`] gets its slabs. The list owns its source, which therefore outlives the slabs.
///
/// # Safety
///
/// A slab fits its layout, and is the caller's alone, on any thread, until it is released.
pub unsafe trait Source {
    /// A new slab. `layout` is not empty.
    fn allocate(&mut self, layout: Layout) -> Result<NonNull<u8>>;

    /// Takes a slab back.
    ///
    /// # Safety
    ///
    /// `slab` came from this source with this layout, and is no longer used.
    unsafe fn release(&mut self, slab: NonNull<u8>, layout: Layout);
}

/// The global allocator, as a [`Source`] of zeroed slabs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heap;

// SAFETY: the global allocator promises the same.
unsafe impl Source for Heap {
    fn allocate(&mut self, layout: Layout) -> Result<NonNull<u8>> {
        assert_ne!(layout.size(), 0);
        // SAFETY: the layout is not empty.
        NonNull::new(unsafe { alloc::alloc_zeroed(layout) })
            .ok_or_else(|| error!(System, "cannot allocate {} bytes: out of memory", layout.size()))
    }

    unsafe fn release(&mut self, slab: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { alloc::dealloc(slab.as_ptr(), layout) }
    }
}

/// The geometry of a [`FreeList`].
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The bytes in an entry. 0 is valid, and becomes 8.
    pub size: usize,
    /// The alignment of an entry: a power of two.
    pub align: usize,
    /// How many entries one growth adds.
    pub per_slab: usize,
}

/// Equal-sized entries. Dropping the list frees them all, taken or not.
#[derive(Debug)]
pub struct FreeList<S: Source = Heap> {
    free: VecDeque<NonNull<u8>>,
    slabs: Vec<NonNull<u8>>,
    size: usize,
    stride: usize,
    slab: Layout,
    source: S,
}

// SAFETY: the list owns its slabs, and `Source` ties them to no thread.
unsafe impl<S: Source + Send> Send for FreeList<S> {}

impl<S: Source> FreeList<S> {
    /// An empty list. It takes nothing from `source` until it grows.
    pub fn new(shape: Shape, source: S) -> Result<Self> {
        let size = if shape.size == 0 { 8 } else { shape.size };
        let layouts = || {
            let entry = Layout::from_size_align(size.checked_add(RED_ZONE)?, shape.align).ok()?;
            let stride = entry.pad_to_align().size();
            let bytes = stride.checked_mul(shape.per_slab).filter(|&bytes| bytes > 0)?;
            Some((stride, Layout::from_size_align(bytes, shape.align).ok()?))
        };
        let (stride, slab) = layouts().ok_or_else(|| {
            error!(
                Invalid,
                "{shape:?} needs a power-of-two alignment, and a slab that is neither empty nor huge"
            )
        })?;
        Ok(Self { free: VecDeque::new(), slabs: Vec::new(), size, stride, slab, source })
    }

    /// The usable bytes in an entry.
    pub fn entry_size(&self) -> usize {
        self.size
    }

    /// The bytes taken from the source.
    pub fn footprint(&self) -> usize {
        self.slabs.len() * self.slab.size()
    }

    /// Whether no entry is free.
    pub fn is_empty(&self) -> bool {
        self.free.is_empty()
    }

    /// The entry given back last, which is likeliest to be in this CPU's cache. Grows if there is none.
    #[inline]
    pub fn take(&mut self) -> Result<NonNull<u8>> {
        loop {
            match self.free.pop_back() {
                Some(entry) => return Ok(entry),
                None => self.grow(|_| ())?,
            }
        }
    }

    /// The entry given back first, which is likeliest to have left another CPU's cache. Never grows.
    #[inline]
    pub fn take_oldest(&mut self) -> Option<NonNull<u8>> {
        self.free.pop_front()
    }

    /// Gives an entry back. This never allocates.
    ///
    /// # Safety
    ///
    /// `entry` was taken from this list, and is no longer used.
    ///
    /// # Panics
    ///
    /// With debug assertions, if something wrote past the entry's end.
    #[inline]
    pub unsafe fn give(&mut self, entry: NonNull<u8>) {
        // SAFETY: the red zone lies within the entry's stride.
        let zone = unsafe { entry.add(self.size).cast::<[u8; RED_ZONE]>().read() };
        assert!(zone == [RED; RED_ZONE], "a write ran past the end of a {}-byte entry", self.size);
        self.free.push_back(entry);
    }

    /// Adds one slab, and shows each new entry to `prepare`.
    #[cold]
    pub fn grow(&mut self, mut prepare: impl FnMut(NonNull<u8>)) -> Result<()> {
        let slab = self.source.allocate(self.slab)?;
        self.slabs.push(slab);
        self.free.reserve(self.footprint() / self.stride - self.free.len());
        for offset in (0..self.slab.size()).step_by(self.stride) {
            // SAFETY: the slab holds a whole number of strides, each an entry and its red zone.
            let entry = unsafe {
                slab.add(offset + self.size).write_bytes(RED, RED_ZONE);
                slab.add(offset)
            };
            prepare(entry);
            self.free.push_back(entry);
        }
        Ok(())
    }

    /// Reverses the order of the `count` newest free entries, of which there are at least so many.
    pub fn reverse_newest(&mut self, count: usize) {
        let free = self.free.make_contiguous();
        let older = free.len() - count;
        free[older..].reverse();
    }
}

impl<S: Source> Drop for FreeList<S> {
    fn drop(&mut self) {
        for slab in self.slabs.drain(..) {
            // SAFETY: it came from this source with this layout, and entries end with their list.
            unsafe { self.source.release(slab, self.slab) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(size: usize, align: usize) -> FreeList {
        FreeList::new(Shape { size, align, per_slab: 4 }, Heap).unwrap()
    }

    #[test]
    fn an_entry_size_of_zero_becomes_eight_and_entries_are_aligned_and_apart() {
        for align in [1, 8, 64, 4096] {
            let mut list = list(0, align);
            assert_eq!(list.entry_size(), 8);
            let mut entries: Vec<usize> = (0..10).map(|_| list.take().unwrap().addr().get()).collect();
            entries.sort_unstable();
            assert!(entries.iter().all(|entry| entry % align == 0));
            assert!(entries.windows(2).all(|pair| pair[1] - pair[0] >= 8 + RED_ZONE));
        }
    }

    #[test]
    fn entries_are_reused_from_either_end_without_growth() {
        let mut list = list(24, 8);
        let entries: Vec<_> = (0..4).map(|_| list.take().unwrap()).collect();
        let footprint = list.footprint();
        assert_eq!(list.take_oldest(), None);
        // SAFETY: each was taken above.
        entries.iter().for_each(|&entry| unsafe { list.give(entry) });
        assert_eq!(list.take_oldest(), Some(entries[0]));
        assert_eq!(list.take().unwrap(), entries[3]);
        assert_eq!(list.footprint(), footprint);
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic(expected = "past the end of a 24-byte entry")]
    fn a_write_one_byte_too_long_is_caught() {
        let mut list = list(24, 8);
        let entry = list.take().unwrap();
        // SAFETY: the extra byte lands in the red zone.
        unsafe {
            entry.write_bytes(0, 25);
            list.give(entry);
        }
    }

    #[test]
    fn impossible_shapes_are_refused() {
        for (size, align, per_slab) in
            [(8, 3, 1), (8, 0, 1), (8, 8, 0), (usize::MAX, 8, 1), (1 << 40, 8, 1 << 40)]
        {
            assert!(FreeList::new(Shape { size, align, per_slab }, Heap).is_err());
        }
    }
}
