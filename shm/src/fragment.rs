//! Fragments: buffers in the sender's segment for messages too long for its ring.
//!
//! ```text
//! | up to 56 B skipped | message header | payload |
//!                                        aligned to 64
//! ```
//!
//! A short message skips nothing, since that could cost it one more cache line.

use std::ptr::NonNull;

use corewire_btl::{
    MAX_HEADER, Result,
    free_list::{FreeList, Shape},
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{
    memory::{LINE, Span},
    mpool::Mpool,
};

/// How many sizes of fragment there are.
pub const CLASSES: usize = 5;
/// The payload that each class is made for.
const PAYLOADS: [usize; CLASSES] = [1 << 10, 4 << 10, 16 << 10, 32 << 10, 64 << 10];
const SLAB: usize = 128 << 10;
/// A class rotates through at most this many fragments, so that the small classes stay small.
const ROTATION: usize = 256;
/// So many of the smallest classes go down through a slab. The reader's CPU fetches beyond the end of a full
/// fragment, and would otherwise take the lines that the writer fills next.
const SMALL_CLASSES: u8 = 2;

/// The longest message that a fragment holds.
pub const MAX_MESSAGE: usize = Class(PAYLOADS.len() as u8 - 1).longest_message();

/// A size class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(pub u8);

impl Class {
    /// The smallest class for a message of `len` bytes.
    #[inline(always)]
    pub fn of(len: usize) -> Option<Self> {
        let outgrown = PAYLOADS.iter().filter(|&&payload| len > MAX_HEADER + payload).count();
        (outgrown < CLASSES).then_some(Self(outgrown as u8))
    }

    /// The bytes in a fragment.
    #[inline]
    pub const fn size(self) -> usize {
        LINE + self.longest_message()
    }

    const fn longest_message(self) -> usize {
        MAX_HEADER + PAYLOADS[self.0 as usize]
    }
}

/// The body of a fragment's record.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Locator {
    /// Where the fragment is in its owner's segment.
    pub offset: u32,
    /// Where the message is in the fragment.
    pub skip: u8,
    /// Its [`Class`].
    pub class: u8,
    /// Not 0 if the reader keeps the fragment: see [`Handover`](crate::handover::Handover).
    pub is_handed_over: u8,
    /// Not 0 if its owner is the reader.
    pub is_readers: u8,
}

impl Locator {
    /// The bytes in it.
    pub const SIZE: usize = size_of::<Self>();

    /// The fragment, unless it would lie outside its owner's `segment`.
    #[inline(always)]
    pub fn resolve(self, segment: Span) -> Option<Fragment> {
        let class = (usize::from(self.class) < CLASSES).then_some(Class(self.class))?;
        Some(Fragment { span: segment.get(self.offset as usize, class.size())?, class, offset: self.offset })
    }
}

/// A fragment that is out of its free list, or one of the peer's.
#[derive(Debug, PartialEq, Eq)]
pub struct Fragment {
    span: Span,
    class: Class,
    offset: u32,
}

impl Fragment {
    /// Its class.
    #[inline(always)]
    pub fn class(&self) -> Class {
        self.class
    }

    /// Room for a message with a header of this length.
    #[inline(always)]
    pub fn message(&self, header_len: usize) -> Span {
        self.span.part(self.skip(header_len), self.class.longest_message())
    }

    /// The message of `len` bytes that `locator` says is in it, unless that is out of bounds.
    #[inline(always)]
    pub fn read(&self, locator: Locator, len: usize) -> Option<Span> {
        self.span.get(locator.skip.into(), len)
    }

    /// Tells a reader where [`message`](Self::message) is, in a fragment of the writer's that it must give back.
    #[inline(always)]
    pub fn locator(&self, header_len: usize) -> Locator {
        let (offset, skip, class) = (self.offset, self.skip(header_len) as u8, self.class.0);
        Locator { offset, skip, class, is_handed_over: 0, is_readers: 0 }
    }

    /// The fragment of `class` that starts at `start`.
    ///
    /// # Safety
    ///
    /// It lies in `segment`, and is out of its free list.
    #[inline(always)]
    pub unsafe fn at(segment: Span, start: NonNull<u8>, class: Class) -> Self {
        let offset = segment.offset_of(start) as u32;
        // SAFETY: the caller's promise.
        Self { span: unsafe { Span::new(start, class.size()) }, class, offset }
    }

    #[inline(always)]
    fn skip(&self, header_len: usize) -> usize {
        if self.class.0 < SMALL_CLASSES { 0 } else { (header_len.wrapping_neg() % LINE) & !7 }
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
    segment: Span,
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
        Ok(Self {
            stocks: (0..PAYLOADS.len() as u8).map(Class).map(stock).collect::<Result<_>>()?,
            segment: pool.segment().span(),
            budget,
        })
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
        Some(unsafe { Fragment::at(self.segment, entry, class) })
    }

    /// The fragment that was freed last, if the class has one.
    #[inline]
    pub fn take_newest(&mut self, class: Class) -> Option<Fragment> {
        let list = &mut self.stocks[usize::from(class.0)].list;
        let entry = if list.is_empty() { None } else { list.take().ok() }?;
        // SAFETY: as in `take`.
        Some(unsafe { Fragment::at(self.segment, entry, class) })
    }

    /// As [`take_newest`](Self::take_newest), but a class that has none grows, if it may.
    #[cold]
    pub fn take_or_grow(&mut self, class: Class) -> Option<Fragment> {
        if self.is_empty(class) {
            self.grow(class);
        }
        self.take_newest(class)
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
        if footprint + stock.per_slab * class.size() > self.budget || stock.list.grow(|_| ()).is_err() {
            stock.warming = 0;
        } else if class.0 < SMALL_CLASSES {
            stock.list.reverse_newest(stock.per_slab);
        }
    }
}
