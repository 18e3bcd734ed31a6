//! The table of cells, in which an owner says what each of its registrations allows.
//!
//! It lies at the end of the segment and grows downwards, and the front gives its size. So an origin can tell a cell
//! from message bytes that look like one, whatever offset a key names.

use std::sync::atomic::Ordering::{Acquire, Release};

use corewire_btl::Result;

use crate::{
    layout::Front,
    memory::{Span, Word},
    mpool::Mpool,
};

/// What an owner sets aside for one registration.
#[derive(Clone, Copy, Debug)]
pub struct Cell(Span);

impl Cell {
    const SIZE: usize = 32;

    /// The cell at `offset` in `segment`, whose `front` it is, if its owner has made one there.
    #[inline(always)]
    pub fn at(segment: Span, front: Front, offset: usize) -> Option<Self> {
        let cell = segment.get(offset, Self::SIZE).filter(|_| offset.is_multiple_of(Self::SIZE))?;
        ((segment.size() - offset) as u64 <= front.cells_size().load(Acquire)).then_some(Self(cell))
    }

    /// The registration's serial number and rights, or 0 once it has ended. It is stored last.
    #[inline(always)]
    pub fn grant(self) -> Word {
        self.0.word(0)
    }

    /// Where the memory starts: in the owner's file if it is mapped, and otherwise in its address space.
    #[inline(always)]
    pub fn start(self) -> Word {
        self.0.word(8)
    }

    /// The bytes in the memory.
    #[inline(always)]
    pub fn length(self) -> Word {
        self.0.word(16)
    }

    /// How many counted puts have landed in it.
    #[inline(always)]
    pub fn landed(self) -> Word {
        self.0.word(24)
    }
}

/// This context's table.
#[derive(Debug)]
pub struct Cells {
    pool: Mpool,
    /// The offsets of the cells that are not in use.
    free: Vec<usize>,
    /// The bytes in the table.
    size: usize,
}

impl Cells {
    /// An empty table, in the segment of `pool`.
    pub fn new(pool: Mpool) -> Self {
        Self { pool, free: Vec::new(), size: 0 }
    }

    /// The offset of a cell that grants nothing.
    pub fn take(&mut self) -> Result<usize> {
        loop {
            match self.free.pop() {
                Some(offset) => return Ok(offset),
                None => self.grow()?,
            }
        }
    }

    /// Takes back a cell that grants nothing, and that no peer has marked.
    pub fn give(&mut self, offset: usize) {
        self.free.push(offset);
    }

    /// The cell at an offset that [`take`](Self::take) gave.
    pub fn get(&self, offset: usize) -> Cell {
        Cell(self.pool.segment().span().part(offset, Cell::SIZE))
    }

    /// Ends every grant, for a close.
    pub fn revoke_all(&self) {
        let segment = self.pool.segment().span();
        let start = segment.size() - self.size;
        (start..segment.size())
            .step_by(Cell::SIZE)
            .for_each(|offset| self.get(offset).grant().store(0, Release));
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        let (segment, page) = (self.pool.segment().span(), self.pool.take_last_page()?);
        let start = segment.offset_of(page.base());
        page.clear();
        self.size = segment.size() - start;
        Front::of(segment).cells_size().store(self.size as u64, Release);
        self.free.extend((start..start + page.size()).step_by(Cell::SIZE));
        Ok(())
    }
}
