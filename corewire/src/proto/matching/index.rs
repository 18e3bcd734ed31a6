//! A hash table of [numbers](Number), which finds the oldest with a name.
//!
//! Each bucket is a queue, so the numbers of one name keep their order, and any leaves without a search. A map from
//! names to queues takes twice as long, since most names come and go with a single number.

use corewire_btl::Peer;

use super::{
    queue::{Links, Queue},
    slab::Number,
};

/// A peer, or [any](super::Match::ANY_PEER), and some bits.
pub type Name = (Peer, u64);

/// A queue has indexes for so many ignore masks at once, beside the empty one. An MPI on libfabric gives every receive one
/// of two or three.
pub const MOST_MASKS: usize = 4;
const FEWEST_BUCKETS: usize = 64;

#[derive(Default)]
pub struct Index {
    links: Links<Name>,
    /// There are at least twice as many as `len`.
    buckets: Box<[Queue]>,
    len: usize,
}

impl Index {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn find(&self, name: Name) -> Option<Number> {
        self.links.find(*self.buckets.get(self.place(name))?, |&other| other == name)
    }

    #[inline(always)]
    pub fn push(&mut self, number: Number, name: Name) {
        self.len += 1;
        if 2 * self.len > self.buckets.len() {
            self.grow();
        }
        self.link(number, name);
    }

    #[inline(always)]
    pub fn unlink(&mut self, number: Number) {
        self.len -= 1;
        let place = self.place(self.links.label(number));
        self.links.unlink(&mut self.buckets[place], number);
    }

    #[inline(always)]
    fn link(&mut self, number: Number, name: Name) {
        let place = self.place(name);
        self.links.push(&mut self.buckets[place], number, name);
    }

    /// Fibonacci hashing: the top bits of a product depend on every bit of the name, and spread a run of numbers
    /// evenly.
    #[inline(always)]
    fn place(&self, (Peer(peer), bits): Name) -> usize {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        const ROOT_3: u64 = 0xbb67_ae85_84ca_a73b;
        let hash = bits.wrapping_mul(GOLDEN).wrapping_add(u64::from(peer).wrapping_mul(ROOT_3));
        ((u128::from(hash) * self.buckets.len() as u128) >> 64) as usize
    }

    #[cold]
    fn grow(&mut self) {
        let more = vec![Queue::default(); FEWEST_BUCKETS.max(2 * self.buckets.len())];
        for bucket in std::mem::replace(&mut self.buckets, more.into()) {
            let mut next = bucket.first();
            while let Some(number) = next {
                next = self.links.after(bucket, number);
                self.link(number, self.links.label(number));
            }
        }
    }
}
