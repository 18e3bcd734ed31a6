//! Regions, and their counts.

use std::{
    ops::{Bound, RangeBounds},
    ptr::NonNull,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use corewire_btl::{Block, Device, Result, racy};

use super::{Context, Fits, Mode, timeout::Stake};
use crate::{Counts, Key, OperationId, RegionFlags, Status, Word, proto::rma::Memory};

/// Memory that peers can reach. Clones are handles on the same memory, which lasts until it is
/// [deregistered](Context::deregister), or its context closes, and every handle has gone.
///
/// Peers and other threads may write it at any moment, so it lends no slice. [`read`](Self::read),
/// [`write`](Self::write), puts and gets act as relaxed atomics on single bytes: they are no data race, and have no
/// order. To see all of a write, wait for a signal, a count or a flush.
#[derive(Clone, Debug)]
pub struct Region {
    key: Key,
    block: Arc<Block>,
}

/// Part of a [`Region`], as the local side of a put or a get.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    pub(super) region: &'a Region,
    pub(super) bytes: NonNull<[u8]>,
}

impl Region {
    /// What a peer needs to reach it.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Its length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.block.bytes.len()
    }

    /// Its first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.block.bytes.as_ptr().cast()
    }

    /// Part of it, as the local side of a put or a get.
    ///
    /// # Panics
    ///
    /// If `range` is out of bounds.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_> {
        let bounds: (Bound<usize>, Bound<usize>) = (range.start_bound().cloned(), range.end_bound().cloned());
        let start = match bounds.0 {
            Bound::Included(start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        // A slice of nothings checks the range as any slice would.
        let len = [(); usize::MAX][..self.size()][bounds].len();
        // SAFETY: the range is within the block.
        let first = unsafe { self.block.bytes.cast().add(start) };
        Slice { region: self, bytes: NonNull::slice_from_raw_parts(first, len) }
    }

    /// Fills `buffer` with the bytes at `offset`.
    ///
    /// # Panics
    ///
    /// If they are out of bounds, or the region is on a device.
    #[inline]
    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        let (len, buffer) = (buffer.len(), NonNull::from(buffer));
        // SAFETY: the range is within the block, every access to which is of this kind, or atomic.
        unsafe { racy::copy(self.part(offset, len), buffer.cast(), len) }
    }

    /// Copies `bytes` to `offset`.
    ///
    /// # Panics
    ///
    /// If they do not fit, or the region is on a device.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { racy::copy(NonNull::from(bytes).cast(), self.part(offset, bytes.len()), bytes.len()) }
    }

    /// The aligned word at `offset`: a signal, for instance. It is atomic against peers' atomics, unless
    /// those are [the NIC's](RegionFlags::NIC_ATOMICS): then only load from it.
    ///
    /// # Panics
    ///
    /// If it is out of bounds or misaligned, or the region is on a device.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        let word = self.part(offset, 8).cast::<u64>();
        assert!(word.is_aligned(), "the word at offset {offset} is misaligned");
        // SAFETY: it is aligned, and within a block that this handle keeps.
        unsafe { AtomicU64::from_ptr(word.as_ptr()) }
    }

    /// The aligned word at `offset`, of any type that atomics work on, loaded in one piece. Once it shows a signal, the
    /// signal's data is visible. To wait for a value, load it in the condition of [`Context::wait_until`].
    ///
    /// # Panics
    ///
    /// As [`word`](Self::word).
    #[inline]
    pub fn load<T: Word>(&self, offset: usize) -> T {
        let word = self.part(offset, size_of::<T>());
        assert!(
            word.addr().get().is_multiple_of(size_of::<T>()),
            "the word at offset {offset} is misaligned"
        );
        // SAFETY: as in `read`, and it is aligned.
        T::of_bits(unsafe { racy::load(word, size_of::<T>()) })
    }

    #[inline]
    fn part(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(!self.key.is_on_device(), "the CPU must not touch device memory");
        self.slice(offset..offset.saturating_add(len)).bytes.cast()
    }

    pub(super) fn with_key(self, key: Key) -> Self {
        Self { key, ..self }
    }
}

/// Holds a vector's bytes for a region.
pub(super) fn block_of(mut memory: Vec<u8>) -> Block {
    let bytes = NonNull::slice_from_raw_parts(
        NonNull::new(memory.as_mut_ptr()).expect("a vector is not null"),
        memory.len(),
    );
    Block { bytes, place: 0, owner: Box::new(memory) }
}

impl<M: Mode> Context<M> {
    /// Makes a region of `len` zeroed bytes, aligned to 64. Local peers map it, so their puts, gets and
    /// atomics are plain instructions that need no help from this side. No other rank takes part in this call.
    pub fn allocate(&self, len: usize, flags: RegionFlags) -> Result<Region> {
        self.make_region(Memory::Allocate(len), flags)
    }

    /// Makes a region of `memory`, which it keeps, and does not copy. Peers may reach it at any time, also while
    /// this side computes.
    pub fn register(&self, memory: Vec<u8>, flags: RegionFlags) -> Result<Region> {
        self.make_region(Memory::Given(block_of(memory)), flags)
    }

    /// Makes a region of memory on `device`, which the CPU never touches. Only a network that reaches such memory
    /// can put to it, get from it or use it as a local buffer, also between ranks on one host, whose join then needs
    /// `COREWIRE_NETWORK=on`. Anything else fails with [`Unsupported`](crate::ErrorKind::Unsupported).
    ///
    /// # Safety
    ///
    /// The memory stays allocated until it is deregistered or the context closes.
    pub unsafe fn register_device(
        &self,
        memory: NonNull<[u8]>,
        device: Device,
        flags: RegionFlags,
    ) -> Result<Region> {
        self.make_region(Memory::Borrowed(memory, Some(device)), flags)
    }

    /// Makes the region's key stale. `done` runs exactly once, during progress, when no peer can touch the
    /// memory any more, and no operation has it as its local side.
    ///
    /// Where a NIC runs the access, as on `verbs`, the owner cannot see it. One that is under way or starts later then
    /// fails, and may end its connection, so have each peer flush first. [`free_window`](Self::free_window) sees to that.
    pub fn deregister<F>(&self, region: &Region, done: F)
    where
        F: FnOnce(&Self, Result<()>) + Fits<M>,
    {
        let mut completion = Some(Self::completion(done));
        match self.core().with(|worker| {
            worker.rma.deregister(
                &mut worker.stack.endpoints,
                worker.rma.own_id(&region.key)?,
                &mut completion,
            )
        }) {
            Ok(Status::Queued) => {}
            result => self.settle(completion, result.map(drop)),
        }
    }

    /// As [`deregister`](Self::deregister), but makes progress until it is done.
    pub fn deregister_and_wait(&self, region: &Region) -> Result<()> {
        self.block_on(|completion| {
            self.core().with(|worker| {
                let id = worker.rma.own_id(&region.key)?;
                let status = worker.rma.deregister(&mut worker.stack.endpoints, id, completion)?;
                Ok((status, Stake { peer: None, operation: OperationId::NONE }))
            })
        })
    }

    /// The counts of a [counted](RegionFlags::COUNTED) region, or with `None` of all that this context has
    /// ever had. It makes no progress.
    pub fn counts(&self, region: Option<&Region>) -> Result<Counts> {
        self.counts_by_id(self.id_of(region)?)
    }

    /// Makes progress until both [`counts`](Self::counts) are at least `least`.
    pub fn wait_counts(
        &self,
        region: Option<&Region>,
        least: Counts,
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.wait_counts_by_id(self.id_of(region)?, least, timeout)
    }

    /// Makes progress until every operation that has `region` as its local side is complete at its target.
    pub fn flush_region(&self, region: &Region) -> Result<()> {
        self.flush_region_by_id(self.id_of_own(region)?)
    }

    pub(super) fn make_region(&self, memory: Memory, flags: RegionFlags) -> Result<Region> {
        // SAFETY: a block keeps its memory, or else its maker has promised to.
        let (key, block) = self
            .core()
            .with(|worker| unsafe { worker.rma.register(&mut worker.stack.endpoints, memory, flags) })?;
        Ok(Region { key, block })
    }

    #[inline]
    pub(super) fn id_of_own(&self, region: &Region) -> Result<u64> {
        self.core().with(|worker| worker.rma.own_id(&region.key))
    }

    fn id_of(&self, region: Option<&Region>) -> Result<Option<u64>> {
        region.map(|region| self.id_of_own(region)).transpose()
    }
}
