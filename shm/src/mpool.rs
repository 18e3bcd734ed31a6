//! The mpool: hands out, takes back and reuses all of a segment beyond its front.
//!
//! It takes the lowest range that fits, so the pages in use stay a short prefix of a sparse file. Pages
//! are committed before they are handed out, so a full tmpfs is an error and never a `SIGBUS`.

use std::{
    alloc::Layout,
    collections::BTreeMap,
    ptr::NonNull,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use corewire_btl::{Result, error, free_list::Source};

use crate::{layout::Front, memory::Span, params, segment::Segment};

#[derive(Debug)]
struct Ranges {
    /// The end of each free range, by its start. No two touch.
    free: BTreeMap<usize, usize>,
    committed: usize,
    used: usize,
}

/// A handle on the pool. Each free list holds one, so the segment is unmapped only after they have gone.
#[derive(Clone, Debug)]
pub struct Mpool(Arc<(Segment, Mutex<Ranges>)>);

impl Mpool {
    /// Takes charge of `segment`, and commits its front.
    pub fn new(segment: Segment) -> Result<Self> {
        let committed = segment.commit(0..Front::SIZE)?;
        let free = BTreeMap::from([(Front::SIZE, segment.span().size())]);
        Ok(Self(Arc::new((segment, Mutex::new(Ranges { free, committed, used: 0 })))))
    }

    /// The segment.
    pub fn segment(&self) -> &Segment {
        &self.0.0
    }

    /// A range that fits `layout`. It holds whatever its last user left.
    pub fn take(&self, layout: Layout) -> Result<Span> {
        let (segment, layout) = (self.segment(), whole_words(layout));
        let mut ranges = self.ranges();
        let fit = ranges.free.iter().find_map(|(&first, &last)| {
            let start = first.next_multiple_of(layout.align());
            (layout.size() <= last.checked_sub(start)?).then_some((first, start, last))
        });
        let (first, start, last) = fit.ok_or_else(|| {
            let (size, name) = (segment.span().size(), params::SEGMENT_SIZE.name);
            error!(Limit, "cannot find {} bytes in a shared segment of {size} (raise {name})", layout.size())
        })?;
        let end = start + layout.size();
        if end > ranges.committed {
            ranges.committed = segment.commit(ranges.committed..end)?;
        }
        ranges.free.remove(&first);
        ranges.free.extend([(first, start), (end, last)].into_iter().filter(|(start, end)| start < end));
        ranges.used += layout.size();
        Ok(segment.span().part(start, layout.size()))
    }

    /// Takes back a range that [`take`](Self::take) gave, and that no peer still uses.
    pub fn give(&self, span: Span) {
        let start = self.segment().span().offset_of(span.base());
        let mut ranges = self.ranges();
        let end = start + span.size();
        let end = ranges.free.remove(&end).unwrap_or(end);
        let before = ranges.free.range(..start).next_back().filter(|&(_, &last)| last == start);
        let start = before.map_or(start, |(&first, _)| first);
        ranges.free.insert(start, end);
        ranges.used -= span.size();
    }

    /// The bytes that have pages behind them.
    pub fn committed(&self) -> usize {
        self.ranges().committed
    }

    /// The bytes that are handed out.
    pub fn used(&self) -> usize {
        self.ranges().used
    }

    fn ranges(&self) -> MutexGuard<'_, Ranges> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn whole_words(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size().max(1).next_multiple_of(8), layout.align().max(8)).unwrap_or(layout)
}

// SAFETY: a range is handed out once until it is given back, and the handle keeps the segment mapped.
unsafe impl Source for Mpool {
    fn allocate(&mut self, layout: Layout) -> Result<NonNull<u8>> {
        self.take(layout).map(Span::base)
    }

    unsafe fn release(&mut self, slab: NonNull<u8>, layout: Layout) {
        let segment = self.segment().span();
        self.give(segment.part(segment.offset_of(slab), whole_words(layout).size()));
    }
}
