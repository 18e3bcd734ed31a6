//! The messages that wait for a receive. A receive gets the oldest that it takes.
//!
//! They stand in the order of their arrival, where most receives find theirs at the front. One that does not uses an index:
//! by the bits outside its ignore mask, and by peer if it names one. An index is made or brought up to date only then, so
//! it costs nothing until it is needed, and each message enters it at most once.

use corewire_btl::Peer;

use super::{
    Match, Receipt,
    index::{Index, MOST_MASKS, Name},
    pattern::Pattern,
    queue::{Links, Queue},
    slab::{Number, Slab},
};

pub struct Message<T> {
    pub receipt: Receipt,
    pub body: T,
    sequence: u64,
    /// It has left the queue.
    is_claimed: bool,
}

/// An index of the messages that came before some moment.
#[derive(Default)]
struct Lagging {
    /// The receives that it serves have this mask, and are for any peer or not.
    kind: (u64, bool),
    index: Index,
    /// It has the messages whose sequence numbers are below this.
    end: u64,
    /// The oldest that it lacks.
    next: Option<Number>,
}

impl Lagging {
    #[inline(never)]
    fn catch_up(&mut self, links: &Links<Name>, arrivals: Queue) {
        let ((ignore, is_from_any), mut next) = (self.kind, self.next.take());
        while let Some(number) = next {
            let (peer, bits) = links.label(number);
            self.index.push(number, (if is_from_any { Match::ANY_PEER } else { peer }, bits & !ignore));
            next = links.after(arrivals, number);
        }
    }
}

pub struct Unexpected<T> {
    slab: Slab<Message<T>>,
    arrivals: Queue,
    links: Links<Name>,
    indexes: Vec<Lagging>,
    len: usize,
    sequence: u64,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        let (slab, arrivals, links, indexes, len, sequence) = Default::default();
        Self { slab, arrivals, links, indexes, len, sequence }
    }
}

impl<T> Unexpected<T> {
    /// How many are in the queue.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Those, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Number, &Receipt)> {
        self.links.iter(self.arrivals).map(|number| (number, &self.slab[number].receipt))
    }

    /// The oldest whose body `is_wanted`.
    pub fn position(&self, is_wanted: impl Fn(&T) -> bool) -> Option<Number> {
        self.links.iter(self.arrivals).find(|&number| is_wanted(&self.slab[number].body))
    }

    /// Those that have been claimed, and not removed.
    pub fn claimed(&self) -> impl Iterator<Item = Number> {
        self.slab.iter().filter_map(|(number, message)| message.is_claimed.then_some(number))
    }

    #[inline(always)]
    pub fn push(&mut self, receipt: Receipt, body: T) -> &mut T {
        let sequence = self.sequence;
        let (number, _) = self.slab.insert(|| Message { receipt, body, sequence, is_claimed: false });
        (self.sequence, self.len) = (sequence + 1, self.len + 1);
        self.links.push(&mut self.arrivals, number, (receipt.peer, receipt.bits));
        self.indexes.iter_mut().for_each(|lagging| _ = lagging.next.get_or_insert(number));
        &mut self.slab[number].body
    }

    /// The oldest message that `pattern` takes.
    #[inline(always)]
    pub fn find(&mut self, pattern: Pattern) -> Option<Number> {
        let Pattern { peer, bits, ignore } = pattern;
        let oldest = self.arrivals.first()?;
        let (its_peer, its_bits) = self.links.label(oldest);
        if pattern.takes(its_peer, its_bits) {
            return Some(oldest);
        } else if self.len == 1 {
            return None;
        }
        self.search(peer, bits, ignore)
    }

    /// It takes the pattern in parts, which stay in registers.
    #[inline(never)]
    fn search(&mut self, peer: Peer, bits: u64, ignore: u64) -> Option<Number> {
        let kind = (ignore, peer == Match::ANY_PEER);
        let place = self.indexes.iter().position(|lagging| lagging.kind == kind);
        let Some(place) = place.or_else(|| self.begin_index(kind)) else {
            let pattern = Pattern { peer, bits, ignore };
            return self.links.find(self.arrivals, |&(peer, bits)| pattern.takes(peer, bits));
        };
        let lagging = &mut self.indexes[place];
        if lagging.next.is_some() {
            lagging.catch_up(&self.links, self.arrivals);
            lagging.end = self.sequence;
        }
        lagging.index.find((peer, bits & !ignore))
    }

    /// The place of a new index of this `kind`, unless too many masks have one.
    #[inline(never)]
    fn begin_index(&mut self, kind: (u64, bool)) -> Option<usize> {
        let masks = self.indexes.iter().filter(|lagging| lagging.kind.0 != 0).count();
        let place = if kind.0 == 0 || masks < MOST_MASKS {
            self.indexes.push(Lagging::default());
            self.indexes.len() - 1
        } else {
            self.indexes.iter().position(|lagging| lagging.kind.0 != 0 && lagging.index.is_empty())?
        };
        let lagging = &mut self.indexes[place];
        (lagging.kind, lagging.end, lagging.next) = (kind, 0, self.arrivals.first());
        Some(place)
    }

    /// Takes a message out of the queue. It is kept until it is [removed](Self::remove).
    #[inline(always)]
    pub fn claim(&mut self, number: Number) -> &Message<T> {
        let message = &mut self.slab[number];
        message.is_claimed = true;
        for Lagging { index, end, next, .. } in &mut self.indexes {
            if message.sequence < *end {
                index.unlink(number);
            } else if *next == Some(number) {
                *next = self.links.after(self.arrivals, number);
            }
        }
        self.links.unlink(&mut self.arrivals, number);
        self.len -= 1;
        message
    }

    pub fn id(&self, number: Number) -> u64 {
        self.slab.id(number)
    }

    /// The claimed message with this `id`, if it is still there.
    pub fn named(&self, id: u64) -> Option<Number> {
        self.slab.find(id).filter(|&number| self.slab[number].is_claimed)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, number: Number) -> &mut Message<T> {
        &mut self.slab[number]
    }

    /// Drops a message that has been claimed.
    #[inline(always)]
    pub fn remove(&mut self, number: Number) {
        self.slab.remove(number);
    }
}
