//! The receives that wait for a message. A message goes to the oldest that takes it.
//!
//! The newest stand in the order of their posting, where most messages find theirs near the front. Only when one does
//! not are they indexed: by a hash of the bits outside their ignore mask, or in one queue if there are too many masks.
//! Sequence numbers keep the order among those, which are all older than any that is not indexed.

use std::collections::VecDeque;

use corewire_btl::Peer;

use super::{
    Match,
    index::{Index, MOST_MASKS},
    pattern::Pattern,
    queue::{Links, Queue},
    slab::{Number, Slab},
};

/// A message looks at so many receives, one by one, in less time than it takes to index them.
const MOST_SCANNED: usize = 8;

struct Waiting<T> {
    pattern: Pattern,
    /// It is 0 until the receive is indexed.
    sequence: u64,
    /// Which hash has it, if one does.
    hash: Option<u8>,
    receive: T,
}

pub struct Posted<T> {
    slab: Slab<Waiting<T>>,
    unindexed: VecDeque<Number>,
    /// Each with its mask. The first is for the empty one. A receive for any peer has a name of its own.
    hashed: [(u64, Index); 1 + MOST_MASKS],
    masked: Queue,
    links: Links<()>,
    indexed: usize,
    /// How many of those have a mask, or are for any peer.
    wild: usize,
    sequence: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        let (slab, unindexed, hashed, masked, links, indexed, wild, sequence) = Default::default();
        Self { slab, unindexed, hashed, masked, links, indexed, wild, sequence }
    }
}

impl<T> Posted<T> {
    pub fn len(&self) -> usize {
        self.indexed + self.unindexed.len()
    }

    /// Every receive, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Number, &Pattern)> {
        self.slab.iter().map(|(number, waiting)| (number, &waiting.pattern)).take(self.len())
    }

    /// Adds what `receive` makes, and returns its id.
    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, receive: impl FnOnce() -> T) -> u64 {
        let (number, id) = self.slab.insert(
            #[inline(always)]
            || Waiting { pattern, sequence: 0, hash: None, receive: receive() },
        );
        self.unindexed.push_back(number);
        id
    }

    /// The oldest receive for a message from `peer` with these `bits`.
    #[inline(always)]
    pub fn find(&mut self, peer: Peer, bits: u64) -> Option<Number> {
        if self.indexed == 0 {
            let oldest = *self.unindexed.front()?;
            if self.slab[oldest].pattern.takes(peer, bits) {
                return Some(oldest);
            }
        }
        self.search(peer, bits)
    }

    /// The receive with this `id`, if it is still there.
    pub fn named(&self, id: u64) -> Option<Number> {
        self.slab.find(id)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, number: Number) -> &mut T {
        &mut self.slab[number].receive
    }

    #[inline(always)]
    pub fn remove(&mut self, number: Number) {
        if self.unindexed.pop_front_if(|oldest| *oldest == number).is_none() {
            self.unlink(number);
        }
        self.slab.remove(number);
    }

    #[inline(never)]
    fn search(&mut self, peer: Peer, bits: u64) -> Option<Number> {
        let mut scanned = self.unindexed.iter().copied().take(MOST_SCANNED);
        let found = self.find_indexed(peer, bits);
        let found = found.or_else(|| scanned.find(|&number| self.slab[number].pattern.takes(peer, bits)));
        if found.is_some() || self.unindexed.len() <= MOST_SCANNED {
            return found;
        }
        self.index_all();
        self.find_indexed(peer, bits)
    }

    #[inline(never)]
    fn unlink(&mut self, number: Number) {
        if self.slab[number].sequence == 0 {
            match self.unindexed.iter().take(MOST_SCANNED).position(|&other| other == number) {
                Some(place) => {
                    self.unindexed.remove(place);
                    return;
                }
                None => self.index_all(),
            }
        }
        let Waiting { pattern, hash, .. } = self.slab[number];
        self.indexed -= 1;
        self.wild -= usize::from(pattern.is_wild());
        match hash {
            Some(hash) => self.hashed[usize::from(hash)].1.unlink(number),
            None => self.links.unlink(&mut self.masked, number),
        }
    }

    #[inline(never)]
    fn index_all(&mut self) {
        self.indexed += self.unindexed.len();
        for number in self.unindexed.drain(..) {
            let Waiting { pattern, sequence, hash, .. } = &mut self.slab[number];
            self.sequence += 1;
            *sequence = self.sequence;
            self.wild += usize::from(pattern.is_wild());
            let Pattern { peer, bits, ignore } = *pattern;
            let free = || (1..=MOST_MASKS).find(|&place| self.hashed[place].1.is_empty());
            *hash = self
                .hashed
                .iter()
                .position(|&(mask, _)| mask == ignore)
                .or_else(free)
                .map(|place| place as u8);
            match hash.map(|hash| &mut self.hashed[usize::from(hash)]) {
                Some((mask, index)) => {
                    *mask = ignore;
                    index.push(number, (peer, bits & !ignore));
                }
                None => self.links.push(&mut self.masked, number, ()),
            }
        }
    }

    #[inline(always)]
    fn find_indexed(&self, peer: Peer, bits: u64) -> Option<Number> {
        let exact = self.hashed[0].1.find((peer, bits));
        if self.wild == 0 { exact } else { self.find_among_wild(peer, bits, exact) }
    }

    #[inline(never)]
    fn find_among_wild(&self, peer: Peer, bits: u64, exact: Option<Number>) -> Option<Number> {
        let older = |one: Option<Number>, other: Option<Number>| match one.zip(other) {
            Some((one, other)) if self.slab[other].sequence < self.slab[one].sequence => Some(other),
            _ => one.or(other),
        };
        let masked = self.links.iter(self.masked).find(|&number| self.slab[number].pattern.takes(peer, bits));
        let hashes = self.hashed.iter().filter(|(_, index)| !index.is_empty());
        hashes.fold(older(exact, masked), |oldest, (mask, index)| {
            let named = (*mask != 0).then(|| index.find((peer, bits & !mask))).flatten();
            older(older(oldest, named), index.find((Match::ANY_PEER, bits & !mask)))
        })
    }
}
