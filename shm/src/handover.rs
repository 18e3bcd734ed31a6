//! Fragments that change hands.
//!
//! A fragment that its sender refills crosses between the cores twice: once to be owned, and once to be read. So where
//! long messages go both ways, a reader keeps the fragment and sends its own next message in it, which crosses once.
//!
//! Such a fragment is used only between those two sides, and belongs to whichever of them received it last. Its owner
//! has a bounded number away, gets back those that go unused for a tick, and frees them all when the link ends.

use crate::{
    fragment::{CLASSES, Class, Fragment, Locator},
    memory::Span,
};

/// How many fragments of each class a side may have away with one peer.
const MOST_AWAY: usize = 16;
/// How many a side may come to keep: all of both sides'. Each makes a new one whenever it has none kept, which may be while
/// it is reading one of its own and has another pinned.
const MOST_KEPT: usize = 2 * (MOST_AWAY + 2);

/// Adds to a list, which gets room for all that it can ever hold at once, so that a warm link never allocates.
#[inline(always)]
fn add(list: &mut Vec<Fragment>, fragment: Fragment) {
    if list.len() == list.capacity() {
        list.reserve_exact(MOST_KEPT);
    }
    list.push(fragment);
}

/// One side's books for one link.
#[derive(Debug, Default)]
pub struct Handover {
    /// The fragment of the message that is lent.
    reading: Option<Fragment>,
    /// That of a message which stays lent while later ones are read.
    pinned: Option<Fragment>,
    /// The last one read is the last in each.
    kept: [Vec<Fragment>; CLASSES],
    /// This side's own fragments that the peer has.
    away: [Vec<Fragment>; CLASSES],
    /// Whether a fragment has come since the last tick, so that the peer would have use for one.
    pub is_wanted: bool,
    /// Whether a kept fragment has been used since then.
    was_used: bool,
}

impl Handover {
    /// Takes the fragment that the peer hands over with `locator`, unless it cannot have had that one.
    #[inline(always)]
    pub fn receive(&mut self, locator: Locator, peers_segment: Span) -> Option<&Fragment> {
        let class = usize::from(locator.class().0);
        let fragment = if locator.is_readers() {
            let away = self.away.get_mut(class)?;
            let (index, last) = (away.iter().position(|fragment| fragment.is_at(locator))?, away.len() - 1);
            away.swap(index, last);
            away.pop()?
        } else {
            locator.resolve(peers_segment).filter(|_| self.kept[class].len() < MOST_KEPT)?
        };
        self.end_reading();
        Some(self.reading.insert(fragment))
    }

    /// Notes that the last message is no longer lent.
    #[inline(always)]
    pub fn end_reading(&mut self) {
        if let Some(kept) = self.reading.take() {
            add(&mut self.kept[usize::from(kept.class().0)], kept);
        }
    }

    /// Whether the message at `address` is the one that is lent.
    pub fn is_reading(&self, address: usize) -> bool {
        self.reading.as_ref().is_some_and(|fragment| fragment.span().contains(address))
    }

    /// Sets the fragment that is being read aside.
    pub fn pin(&mut self) {
        self.pinned = self.reading.take();
    }

    /// Undoes that.
    pub fn unpin(&mut self) {
        self.pinned
            .take()
            .into_iter()
            .for_each(|kept| add(&mut self.kept[usize::from(kept.class().0)], kept));
    }

    /// The fragment of `class` that was read last.
    #[inline(always)]
    pub fn take(&mut self, class: Class) -> Option<Fragment> {
        self.kept[usize::from(class.0)].pop().inspect(|_| self.was_used = true)
    }

    /// Whether one more fragment of `class` may be handed over.
    #[inline(always)]
    pub fn has_room(&self, class: Class) -> bool {
        // None is kept, or the caller would have taken that. One may be being read.
        self.away[usize::from(class.0)].len() + 1 < MOST_AWAY
    }

    /// Notes that a fragment has been handed over.
    #[inline(always)]
    pub fn give(&mut self, fragment: Fragment) {
        if !fragment.is_peers() {
            add(&mut self.away[usize::from(fragment.class().0)], fragment);
        }
    }

    /// Begins a tick. Returns whether the kept fragments have gone unused in the last.
    pub fn tick(&mut self) -> bool {
        self.is_wanted = false;
        !std::mem::take(&mut self.was_used)
    }

    /// Whether any fragment is kept.
    pub fn has_any(&self) -> bool {
        self.kept.iter().any(|kept| !kept.is_empty())
    }

    /// One of those.
    pub fn take_any(&mut self) -> Option<Fragment> {
        self.kept.iter_mut().find_map(Vec::pop)
    }

    /// Every fragment of this side's own, once the peer can no longer touch any.
    pub fn into_own(self) -> impl Iterator<Item = Fragment> {
        let kept = self.reading.into_iter().chain(self.pinned).chain(self.kept.into_iter().flatten());
        kept.filter(|kept| !kept.is_peers()).chain(self.away.into_iter().flatten())
    }
}
