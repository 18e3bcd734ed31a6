//! Fragments: buffers in the sender's segment for messages too long for its ring.
//!
//! ```text
//! | header: mark, capacity | up to 56 B skipped | message header | payload |
//! 0                        64                                   aligned to 64
//! ```
//!
//! A class's size includes all of that, so a full payload ends before the next fragment's header.

use std::{ptr::NonNull, sync::atomic::Ordering::Relaxed};

use corewire_btl::{
    MAX_HEADER, Result,
    free_list::{FreeList, Shape},
};

use crate::{
    memory::{Span, prefetch},
    mpool::Mpool,
};

const LINE: usize = 64;
const HEADER: usize = LINE;
const MARK: u64 = u32::from_be_bytes(*b"frag") as u64;
/// The payload that each class is made for.
const PAYLOADS: [usize; 5] = [1 << 10, 4 << 10, 16 << 10, 32 << 10, 64 << 10];
const PREFETCH: usize = 64 * LINE;
const SLAB: usize = 128 << 10;
/// A class rotates through at most this many fragments, so that the small classes stay small.
const ROTATION: usize = 256;
/// So many of the smallest classes go down through a slab. The reader's CPU fetches beyond the end of a full
/// fragment, and would otherwise take the lines that the writer fills next.
const DESCENDING: u8 = 2;

/// The longest message that a fragment holds.
pub const MAX_MESSAGE: usize = Class(PAYLOADS.len() as u8 - 1).longest_message();

/// A size class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(pub u8);

impl Class {
    /// The smallest class for a message of `len` bytes.
    #[inline]
    pub fn of(len: usize) -> Option<Self> {
        (0..PAYLOADS.len() as u8).map(Self).find(|class| len <= class.longest_message())
    }

    /// The bytes in a fragment, its header included.
    #[inline]
    pub const fn size(self) -> usize {
        HEADER + LINE + self.longest_message()
    }

    const fn longest_message(self) -> usize {
        MAX_HEADER + PAYLOADS[self.0 as usize]
    }
}

/// The body of a fragment's record: the fragment's offset in the segment, and the message's in the fragment.
#[derive(Clone, Copy, Debug)]
pub struct Locator(pub [u8; Self::SIZE]);

impl Locator {
    /// The bytes in it.
    pub const SIZE: usize = 8;

    /// The message of `len` bytes, unless it would lie outside a fragment of the sender's `segment`.
    #[inline(always)]
    pub fn resolve(self, segment: Span, len: usize) -> Option<Span> {
        let word = u64::from_ne_bytes(self.0);
        let (offset, start) = ((word >> 32) as usize, word as u32 as usize);
        // The reader needs the header, the message's own header and then its payload: fetch them all at once.
        (0..len.min(PREFETCH))
            .step_by(LINE)
            .for_each(|at| prefetch(segment.base().as_ptr().wrapping_add(offset + start + at)));
        let header = segment.get(offset, HEADER)?.word(0).load(Relaxed);
        segment.get(offset, header as u32 as usize).filter(|_| header >> 32 == MARK)?.get(start, len)
    }
}

/// A fragment that is out of its free list.
#[derive(Debug)]
pub struct Fragment {
    span: Span,
    class: Class,
}

impl Fragment {
    /// Its class.
    #[inline]
    pub fn class(&self) -> Class {
        self.class
    }

    /// Room for a message, placed so that its payload starts a cache line if `header_len` allows.
    #[inline]
    pub fn message(&self, header_len: usize) -> Span {
        let skip = (header_len.wrapping_neg() % LINE) & !7;
        self.span.part(HEADER + skip, self.class.longest_message())
    }

    /// Tells a reader of `segment` where [`message`](Self::message) is.
    #[inline]
    pub fn locator(&self, segment: Span, header_len: usize) -> Locator {
        let start = self.span.offset_of(self.message(header_len).base());
        Locator(((segment.offset_of(self.span.base()) as u64) << 32 | start as u64).to_ne_bytes())
    }

    /// Rebuilds a fragment that was lent as `message(0)`.
    ///
    /// # Safety
    ///
    /// `data` is the start of that span, in a fragment of `class` that is out of its free list.
    pub unsafe fn from_message(data: NonNull<u8>, class: Class) -> Self {
        // SAFETY: the caller's promise.
        Self { span: unsafe { Span::new(data.sub(HEADER), class.size()) }, class }
    }
}

#[derive(Debug)]
struct Stock {
    list: FreeList<Mpool>,
    per_slab: usize,
    /// How many more takes add to the stock although it has fragments to spare.
    warming: usize,
}

/// The free fragments of every class.
///
/// They are reused oldest first, and a busy class grows to a set size even when it need not: on some
/// CPUs a fragment that is still in its last reader's cache is three times slower to fill.
#[derive(Debug)]
pub struct Fragments {
    stocks: Vec<Stock>,
    budget: usize,
}

impl Fragments {
    /// Lists that rotate through up to `rotation` bytes each, and take at most `budget` bytes in all.
    pub fn new(pool: &Mpool, rotation: usize, budget: usize) -> Result<Self> {
        let stock = |class: Class| {
            let (size, per_slab) = (class.size(), (SLAB / class.size()).clamp(4, 16));
            let list = FreeList::new(Shape { size, align: LINE, per_slab }, pool.clone())?;
            let entries = (rotation.min(budget / PAYLOADS.len()) / size).min(ROTATION);
            Ok(Stock { list, per_slab, warming: entries / per_slab * per_slab })
        };
        Ok(Self { stocks: (0..PAYLOADS.len() as u8).map(Class).map(stock).collect::<Result<_>>()?, budget })
    }

    /// A free fragment, if the class has one.
    #[inline]
    pub fn take(&mut self, class: Class) -> Option<Fragment> {
        let stock = &mut self.stocks[usize::from(class.0)];
        if stock.warming > 0 {
            let due = stock.warming.is_multiple_of(stock.per_slab);
            stock.warming -= 1;
            if due {
                self.grow(class);
            }
        }
        let entry = self.stocks[usize::from(class.0)].list.take_oldest()?;
        // SAFETY: the entry is this long, and lies in a segment that the list keeps mapped.
        Some(Fragment { span: unsafe { Span::new(entry, class.size()) }, class })
    }

    /// The fragment that was freed last, if the class has one.
    #[inline]
    pub fn take_newest(&mut self, class: Class) -> Option<Fragment> {
        let list = &mut self.stocks[usize::from(class.0)].list;
        let entry = if list.is_empty() { None } else { list.take().ok() }?;
        // SAFETY: as in `take`.
        Some(Fragment { span: unsafe { Span::new(entry, class.size()) }, class })
    }

    /// Whether a class has no free fragment.
    pub fn is_empty(&self, class: Class) -> bool {
        self.stocks[usize::from(class.0)].list.is_empty()
    }

    /// Takes back a fragment that no peer is reading.
    #[inline]
    pub fn give(&mut self, fragment: Fragment) {
        // SAFETY: a `Fragment` is the only handle on an entry of its class's list.
        unsafe { self.stocks[usize::from(fragment.class.0)].list.give(fragment.span.base()) }
    }

    /// Adds to a class, if the budget and the pool allow. If not, its messages go in pieces through the ring.
    #[cold]
    pub fn grow(&mut self, class: Class) {
        let footprint: usize = self.stocks.iter().map(|stock| stock.list.footprint()).sum();
        let stock = &mut self.stocks[usize::from(class.0)];
        let mark = |entry| {
            // SAFETY: as in `take`.
            unsafe { Span::new(entry, HEADER) }.word(0).store(MARK << 32 | class.size() as u64, Relaxed);
        };
        if footprint + stock.per_slab * class.size() > self.budget || stock.list.grow(mark).is_err() {
            stock.warming = 0;
        } else if class.0 < DESCENDING {
            stock.list.reverse_newest(stock.per_slab);
        }
    }
}
