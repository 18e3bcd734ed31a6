//! The receives that wait for a message. A message goes to the oldest that takes it.
//!
//! Those with no ignore mask are found by hash, and the others stand in one queue. Sequence numbers keep the order
//! among them all.

use corewire_btl::Peer;

use super::{
    Match,
    index::Index,
    pattern::Pattern,
    queue::{Links, Queue},
    slab::{Number, Slab},
};

struct Waiting<T> {
    pattern: Pattern,
    sequence: u64,
    receive: T,
}

pub struct Posted<T> {
    slab: Slab<Waiting<T>>,
    /// A receive for any peer has a name of its own.
    hashed: Index,
    masked: Queue,
    links: Links<()>,
    len: usize,
    /// How many have a mask, or are for any peer.
    wild: usize,
    sequence: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        let (slab, hashed, masked, links, len, wild, sequence) = Default::default();
        Self { slab, hashed, masked, links, len, wild, sequence }
    }
}

impl<T> Posted<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Every receive, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Number, &Pattern)> {
        self.slab.iter().map(|(number, waiting)| (number, &waiting.pattern)).take(self.len)
    }

    /// Adds what `receive` makes, and returns its id.
    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, receive: impl FnOnce() -> T) -> u64 {
        let sequence = self.sequence;
        let (number, id) = self.slab.insert(
            #[inline(always)]
            || Waiting { pattern, sequence, receive: receive() },
        );
        (self.sequence, self.len) = (sequence + 1, self.len + 1);
        self.wild += usize::from(pattern.is_wild());
        match pattern.ignore {
            0 => self.hashed.push(number, (pattern.peer, pattern.bits)),
            _ => self.links.push(&mut self.masked, number, ()),
        }
        id
    }

    /// The oldest receive for a message from `peer` with these `bits`.
    #[inline(always)]
    pub fn find(&self, peer: Peer, bits: u64) -> Option<Number> {
        let exact = self.hashed.find((peer, bits));
        if self.wild == 0 { exact } else { self.find_among_wild(peer, bits, exact) }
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
        let pattern = self.slab[number].pattern;
        self.slab.remove(number);
        self.len -= 1;
        self.wild -= usize::from(pattern.is_wild());
        match pattern.ignore {
            0 => self.hashed.unlink(number),
            _ => self.links.unlink(&mut self.masked, number),
        }
    }

    #[inline(never)]
    fn find_among_wild(&self, peer: Peer, bits: u64, exact: Option<Number>) -> Option<Number> {
        let older = |one: Option<Number>, other: Option<Number>| match one.zip(other) {
            Some((one, other)) if self.slab[other].sequence < self.slab[one].sequence => Some(other),
            _ => one.or(other),
        };
        let masked = self.links.iter(self.masked).find(|&number| self.slab[number].pattern.takes(peer, bits));
        older(older(exact, self.hashed.find((Match::ANY_PEER, bits))), masked)
    }
}
