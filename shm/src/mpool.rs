//! The mpool: hands out, takes back and reuses all of a segment beyond its front.
//!
//! The pages in use stay a short prefix of a sparse file, but for the table of cells at its end. They
//! are committed before they are handed out, so a full tmpfs is an error and never a `SIGBUS`.

use std::{
    alloc::Layout,
    ptr::NonNull,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use corewire_btl::{Error, Result, error, free_list::Source};
use rustix::param::page_size;

use crate::{layout::Front, memory::Span, params, ranges::Ranges, segment::Segment};

#[derive(Debug)]
struct Books {
    free: Ranges,
    /// Where the pages that are committed at the start end.
    committed: usize,
    /// The bytes that [`Mpool::take_last_page`] has given.
    tail: usize,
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
        Ok(Self(Arc::new((segment, Mutex::new(Books { free, committed, tail: 0, used: 0 })))))
    }

    /// The segment.
    pub fn segment(&self) -> &Segment {
        &self.0.0
    }

    /// A range that fits `layout`. It holds whatever its last user left.
    pub fn take(&self, layout: Layout) -> Result<Span> {
        let (segment, layout) = (self.segment(), whole_words(layout));
        let mut books = self.books();
        let range = books.free.take(layout.size(), layout.align()).ok_or_else(|| self.lack(layout.size()))?;
        if range.end > books.committed {
            books.committed = segment
                .commit(books.committed..range.end)
                .inspect_err(|_| _ = books.free.give(range.clone()))?;
        }
        books.used += range.len();
        Ok(segment.span().part(range.start, range.len()))
    }

    /// The page below those that this has given, starting from the segment's end. It is never given back, and holds
    /// whatever its last user left.
    pub fn take_last_page(&self) -> Result<Span> {
        let (segment, page, mut books) = (self.segment(), page_size(), self.books());
        let end = segment.span().size() - books.tail;
        let range = books.free.take_at(end - page..end).ok_or_else(|| self.lack(page))?;
        segment.commit(range.clone()).inspect_err(|_| _ = books.free.give(range.clone()))?;
        (books.tail, books.used) = (books.tail + page, books.used + page);
        Ok(segment.span().part(range.start, page))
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
        let books = self.books();
        (books.committed + books.tail).min(self.segment().span().size())
    }

    /// The bytes that are handed out.
    pub fn used(&self) -> usize {
        self.books().used
    }

    fn lack(&self, len: usize) -> Error {
        let (size, name) = (self.segment().span().size(), params::SEGMENT_SIZE.name);
        error!(Limit, "cannot find {len} bytes in a shared segment of {size} (raise {name})")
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
