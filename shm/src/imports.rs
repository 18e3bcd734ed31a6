//! The list of one peer's regions that a side has imported. It lies in the importer's segment, where the owner reads it.
//!
//! An access through an import takes no lock, so it may land after the deregistration. The owner therefore uses that
//! memory again only once no live peer lists its cell. An importer lists the cell and then checks the grant, and the owner
//! clears the grant and then reads the lists, each with a fence between.
//!
//! ```text
//! page: | offset of the next page, or 0 | cell, or 0 | cell, or 0 | …
//! ```

use std::{
    alloc::Layout,
    iter,
    sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst},
};

use corewire_btl::Result;

use crate::{
    layout::Channel,
    memory::{Span, Word, fence},
    mpool::Mpool,
};

const SLOTS: usize = 63;
const PAGE: usize = 8 * (1 + SLOTS);

/// The importer's side of the list.
#[derive(Debug, Default)]
pub struct Imports {
    pages: Vec<Span>,
    free: Vec<u64>,
}

impl Imports {
    /// Lists `cell` in the channel `own`. Returns its slot.
    pub fn add(&mut self, cell: u64, own: Channel, pool: &Mpool) -> Result<u64> {
        if self.free.is_empty() {
            let page = pool.take(Layout::new::<[u64; PAGE / 8]>())?;
            page.clear();
            page.word(0).store(own.imports().load(Relaxed), Relaxed);
            own.imports().store(pool.segment().span().offset_of(page.base()) as u64, Release);
            self.free.extend((0..SLOTS).map(|slot| (self.pages.len() * SLOTS + slot) as u64));
            self.pages.push(page);
        }
        let slot = self.free.pop().expect("a page has slots");
        self.word(slot).store(cell, Relaxed);
        fence(SeqCst);
        Ok(slot)
    }

    /// Frees a `slot`, after this side's last access through it.
    pub fn remove(&mut self, slot: u64) {
        self.word(slot).store(0, Release);
        self.free.push(slot);
    }

    /// Frees the list, once the peer no longer reads it.
    pub fn release(self, pool: &Mpool) {
        self.pages.into_iter().for_each(|page| pool.give(page));
    }

    fn word(&self, slot: u64) -> Word {
        self.pages[slot as usize / SLOTS].word(8 * (1 + slot as usize % SLOTS))
    }
}

/// Whether the peer with this `channel` and `segment` lists `cell`.
pub fn contain(channel: Channel, segment: Span, cell: u64) -> bool {
    let page = |link: Word| {
        Some(link.load(Acquire))
            .filter(|&offset| offset != 0)
            .and_then(|offset| segment.get(offset as usize, PAGE))
    };
    // A list that is any longer runs in a circle.
    let mut pages =
        iter::successors(page(channel.imports()), |last| page(last.word(0))).take(segment.size() / PAGE);
    pages.any(|page| (1..=SLOTS).any(|slot| page.word(8 * slot).load(Acquire) == cell))
}
