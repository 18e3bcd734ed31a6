//! The mpool: hands out, takes back and reuses all of a segment beyond its front.
//!
//! The pages in use stay a short prefix of a sparse file. They
//! are committed before they are handed out, so a full tmpfs is an error and never a `SIGBUS`.

use std::{
    alloc::Layout,
    ptr::NonNull,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use corewire_btl::{Result, error, free_list::Source};

use crate::{layout::Front, memory::Span, params, ranges::Ranges, segment::Segment};

#[derive(Debug)]
struct Books {
    free: Ranges,
    committed: usize,
    used: usize,
}

/// A handle on the pool. Each free list holds one, so the segment is unmapped only after they have gone.
#[derive(Clone, Debug)]
pub struct Mpool(Arc<(Segment, Mutex<Books>)>);

impl Mpool {
    /// Takes charge of `segment`, and commits its front.
    pub fn new(segment: Segment) -> Result<Self> {
        let committed = segment.commit(0..Front::SIZE)?;
        let free = Ranges::new(Front::SIZE..segment.span().size());
        Ok(Self(Arc::new((segment, Mutex::new(Books { free, committed, used: 0 })))))
    }

    /// The segment.
    pub fn segment(&self) -> &Segment {
        &self.0.0
    }

    /// A range that fits `layout`. It holds whatever its last user left.
    pub fn take(&self, layout: Layout) -> Result<Span> {
        let (segment, layout) = (self.segment(), whole_words(layout));
        let mut books = self.books();
        let range = books.free.take(layout.size(), layout.align()).ok_or_else(|| {
            let (size, name) = (segment.span().size(), params::SEGMENT_SIZE.name);
            error!(Limit, "cannot find {} bytes in a shared segment of {size} (raise {name})", layout.size())
        })?;
        if range.end > books.committed {
            books.committed = segment
                .commit(books.committed..range.end)
                .inspect_err(|_| _ = books.free.give(range.clone()))?;
        }
        books.used += range.len();
        Ok(segment.span().part(range.start, range.len()))
    }

    /// Takes back a range that [`take`](Self::take) gave, and that no peer still uses.
    pub fn give(&self, span: Span) {
        let start = self.segment().span().offset_of(span.base());
        let mut books = self.books();
        books.free.give(start..start + span.size());
        books.used -= span.size();
    }

    /// The bytes that have pages behind them.
    pub fn committed(&self) -> usize {
        self.books().committed
    }

    /// The bytes that are handed out.
    pub fn used(&self) -> usize {
        self.books().used
    }

    fn books(&self) -> MutexGuard<'_, Books> {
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
