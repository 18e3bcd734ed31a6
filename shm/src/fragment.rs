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

/// The body of a fragment's record. From the lowest bit up, it has the fragment's offset in its owner's segment in 32 bits,
/// the message's offset in the fragment in 8, the class in 8, and two flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Locator(u64);

impl Locator {
    /// The bytes in it.
    pub const SIZE: usize = size_of::<Self>();
    const SKIP: u32 = 32;
    const CLASS: u32 = 40;
    const HANDED_OVER: u64 = 1 << 48;
    const READERS: u64 = 1 << 49;

    /// The same, for a fragment that [changes hands](crate::handover).
    #[inline(always)]
    pub fn handing_over(self) -> Self {
        Self(self.0 | Self::HANDED_OVER)
    }

    /// Whether its reader keeps the fragment.
    #[inline(always)]
    pub fn is_handed_over(self) -> bool {
        self.0 & Self::HANDED_OVER != 0
    }

    /// Whether the fragment's owner is its reader.
    #[inline(always)]
    pub fn is_readers(self) -> bool {
        self.0 & Self::READERS != 0
    }

    /// The class that it claims, which may not exist.
    #[inline(always)]
    pub fn class(self) -> Class {
        Class((self.0 >> Self::CLASS) as u8)
    }

    /// The writer's fragment, unless it would lie outside the writer's `segment`.
    #[inline(always)]
    pub fn resolve(self, segment: Span) -> Option<Fragment> {
        let class = Some(self.class()).filter(|class| usize::from(class.0) < CLASSES)?;
        let start = segment.get(self.0 as u32 as usize, class.size())?.base();
        Some(Fragment { start, locator: Self(Self::of(self.0 as u32, class).0 | Self::READERS) })
    }

    #[inline(always)]
    fn of(offset: u32, class: Class) -> Self {
        Self(u64::from(offset) | u64::from(class.0) << Self::CLASS)
    }
}

/// A fragment that is out of its free list, or one of the peer's. It fits two registers.
#[derive(Debug, PartialEq, Eq)]
pub struct Fragment {
    start: NonNull<u8>,
    /// What names it to the peer.
    locator: Locator,
}

// SAFETY: shared memory belongs to no thread.
unsafe impl Send for Fragment {}

impl Fragment {
    /// The fragment of `class` that starts at `start`.
    ///
    /// # Safety
    ///
    /// It lies in `segment`, and is out of its free list.
    #[inline(always)]
    pub unsafe fn at(segment: Span, start: NonNull<u8>, class: Class) -> Self {
        Self { start, locator: Locator::of(segment.offset_of(start) as u32, class) }
    }

    /// Its class.
    #[inline(always)]
    pub fn class(&self) -> Class {
        self.locator.class()
    }

    /// Whether it lies in the peer's segment.
    #[inline(always)]
    pub fn is_peers(&self) -> bool {
        self.locator.is_readers()
    }

    /// Whether `locator` has its offset.
    #[inline(always)]
    pub fn is_at(&self, locator: Locator) -> bool {
        self.locator.0 as u32 == locator.0 as u32
    }

    /// Room for a message with a header of this length.
    #[inline(always)]
    pub fn message(&self, header_len: usize) -> Span {
        self.span().part(self.skip(header_len), self.class().longest_message())
    }

    /// Tells a reader where that is.
    #[inline(always)]
    pub fn locator(&self, header_len: usize) -> Locator {
        Locator(self.locator.0 | (self.skip(header_len) as u64) << Locator::SKIP)
    }

    /// The message of `len` bytes that `locator` says is in it, unless that is out of bounds.
    #[inline(always)]
    pub fn read(&self, locator: Locator, len: usize) -> Option<Span> {
        self.span().get(usize::from((locator.0 >> Locator::SKIP) as u8), len)
    }

    /// All of it.
    #[inline(always)]
    pub fn span(&self) -> Span {
        // SAFETY: it was made from so many bytes of a segment.
        unsafe { Span::new(self.start, self.class().size()) }
    }

    #[inline(always)]
    fn skip(&self, header_len: usize) -> usize {
        if self.class().0 < SMALL_CLASSES { 0 } else { (header_len.wrapping_neg() % LINE) & !7 }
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
        unsafe { self.stocks[usize::from(fragment.class().0)].list.give(fragment.start) }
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
