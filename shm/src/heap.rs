//! The heap: memory for regions, in the segment's own file beyond the part for messages.
//!
//! A peer that has attached can therefore map any region by itself, while the owner computes, and holds
//! one mapping however many regions there are. Free memory is zero, and has no pages behind it.

use std::{
    collections::BTreeMap,
    ops::Range,
    ptr::NonNull,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use corewire_btl::{Block, Result, error, fork::Origin};
use rustix::param::page_size;

use crate::{
    memory::{LINE, Span},
    mpool::Mpool,
    ranges::Ranges,
    segment::{Mapping, Segment},
};

/// The file grows by at least this much at a time, as far as `ulimit -f` allows.
const CHUNK: usize = 64 << 20;

#[derive(Debug)]
struct Chunk {
    offsets: Range<usize>,
    mapping: Mapping,
    free: Ranges,
}

impl Chunk {
    fn span(&self, offsets: &Range<usize>) -> Span {
        self.mapping.span().part(offsets.start - self.offsets.start, offsets.len())
    }
}

/// A handle on the heap. Each block holds one.
#[derive(Clone, Debug)]
pub struct Heap(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    pool: Mpool,
    chunks: Mutex<Vec<Chunk>>,
    /// By the places of their blocks.
    leases: Mutex<BTreeMap<u64, Weak<Lease>>>,
}

/// Frees a block when it is dropped.
#[derive(Debug)]
pub struct Lease {
    heap: Heap,
    chunk: usize,
    offsets: Range<usize>,
    origin: Origin,
}

impl Heap {
    /// An empty heap, in the file of the pool's segment.
    pub fn new(pool: Mpool) -> Self {
        Self(Arc::new(Shared { pool, chunks: Mutex::default(), leases: Mutex::default() }))
    }

    /// A block of `len` zeroed bytes, with its pages committed.
    pub fn allocate(&self, len: usize) -> Result<Block> {
        let system = rustix::system::sysinfo();
        let memory = (system.totalram + system.totalswap).saturating_mul(system.mem_unit.into());
        // The kernel would not refuse: it would kill a process.
        if len as u64 > memory {
            return Err(error!(Limit, "cannot allocate {len} bytes: this host has {memory}"));
        }
        let (size, segment) = (len.max(1).next_multiple_of(LINE), self.0.pool.segment());
        let align = if size >= page_size() { page_size() } else { LINE };
        let mut chunks = self.chunks();
        let (chunk, offsets) = loop {
            let take = |(index, chunk): (usize, &mut Chunk)| Some((index, chunk.free.take(size, align)?));
            if let Some(found) = chunks.iter_mut().enumerate().find_map(take) {
                break found;
            }
            let start = chunks.last().map_or(segment.span().size(), |chunk| chunk.offsets.end);
            let room = Segment::most_size().saturating_sub(start).max(size.next_multiple_of(page_size()));
            let offsets = start..start + size.next_power_of_two().max(CHUNK).min(room);
            chunks.push(Chunk {
                mapping: segment.extend(offsets.clone())?,
                free: Ranges::new(offsets.clone()),
                offsets,
            });
        };
        let pages = offsets.start / page_size() * page_size()..offsets.end.next_multiple_of(page_size());
        let (span, page_span) = (chunks[chunk].span(&offsets), chunks[chunk].span(&pages));
        drop(chunks);
        let (place, lease) = (
            offsets.start as u64,
            Arc::new(Lease { heap: self.clone(), chunk, offsets, origin: Origin::here() }),
        );
        self.leases().insert(place, Arc::downgrade(&lease));
        segment.commit_at(pages.start, page_span)?;
        Ok(Block { bytes: NonNull::slice_from_raw_parts(span.base(), len), place, owner: Box::new(lease) })
    }

    /// What keeps the block at `place` from being used again.
    pub fn lease(&self, place: u64) -> Option<Arc<Lease>> {
        self.leases().get(&place)?.upgrade()
    }

    fn leases(&self) -> MutexGuard<'_, BTreeMap<u64, Weak<Lease>>> {
        self.0.leases.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn chunks(&self) -> MutexGuard<'_, Vec<Chunk>> {
        self.0.chunks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.origin.is_here() {
            return;
        }
        self.heap.leases().remove(&(self.offsets.start as u64));
        let (mut chunks, page, Range { start, end }) =
            (self.heap.chunks(), page_size(), self.offsets.clone());
        let chunk = &mut chunks[self.chunk];
        let free = chunk.free.give(start..end);
        // The pages that this block touched, and that no other block is in.
        let first = free.start.next_multiple_of(page).max(start / page * page);
        let last = (free.end / page * page).min(end.next_multiple_of(page));
        if first < last && self.heap.0.pool.segment().discard(first..last) {
            [start..first, last..end]
                .iter()
                .filter(|edge| !edge.is_empty())
                .for_each(|edge| chunk.span(edge).clear());
        } else {
            chunk.span(&(start..end)).clear();
        }
    }
}
