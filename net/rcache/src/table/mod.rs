//! The cache's bookkeeping: which registrations exist, which can be found, and which goes next. No I/O.
//!
//! An entry is *listed* while new leases may find it. Once withdrawn it serves the leases that it has, and is
//! then retired for the caller to unpin. A lease on the whole of an entry is an *anchor*: it vouches that all
//! the memory is still there. An entry that is not *kept* is listed only while it has an anchor, because a
//! lease on a part says nothing about the rest.

mod idle;
#[cfg(test)]
mod model;
mod stairs;

use corewire_btl::Device;
use slotmap::SlotMap;

use crate::{Rights, span::Span};
use idle::Idle;
use stairs::Stairs;

slotmap::new_key_type! {
    /// Names an entry.
    pub struct Key;
}

/// One use of a registration. It goes back to the cache that gave it.
#[derive(Debug)]
#[must_use = "the memory stays pinned until the lease is released"]
pub struct Lease {
    key: Key,
    anchor: bool,
}

/// What entries have in common if one may replace the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    pub rights: Rights,
    pub device: Option<Device>,
    /// The entry may outlive its leases.
    pub kept: bool,
}

/// A registration, and what it covers.
#[derive(Debug)]
pub struct Pinned<T> {
    pub pin: T,
    pub span: Span,
    pub class: Class,
}

/// An amount of registrations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub entries: usize,
    pub bytes: usize,
}

#[derive(Debug)]
struct Entry<T> {
    pinned: Pinned<T>,
    leases: usize,
    anchors: usize,
    listed: bool,
    /// A lease on it may never be released.
    is_disowned: bool,
}

#[derive(Debug)]
pub struct Table<T> {
    entries: SlotMap<Key, Entry<T>>,
    /// The listed entries, by class. No shelf is empty.
    shelves: Vec<(Class, Stairs<Key>)>,
    idle: Idle,
    limit: Load,
    retired: Vec<T>,
    pub evictions: u64,
}

impl<T> Table<T> {
    /// A table whose idle entries stay within `limit`.
    pub fn new(limit: Load) -> Self {
        let entries = SlotMap::with_key();
        Self { entries, shelves: Vec::new(), idle: Idle::default(), limit, retired: Vec::new(), evictions: 0 }
    }

    /// A listed entry that can serve `span`.
    #[inline]
    pub fn find(&self, span: Span, wanted: Class) -> Option<Key> {
        let serves = |class: &Class| class.device == wanted.device && class.rights.contains(wanted.rights);
        self.shelves.iter().filter(|(class, _)| serves(class)).find_map(|(_, shelf)| shelf.containing(span))
    }

    pub fn get(&self, key: Key) -> &Pinned<T> {
        &self.entries[key].pinned
    }

    pub fn leased(&self, lease: &Lease) -> &Pinned<T> {
        self.get(lease.key)
    }

    pub fn is_listed(&self, key: Key) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.listed)
    }

    pub fn is_anchored(&self, key: Key) -> bool {
        self.entries[key].anchors > 0
    }

    /// Leases a listed entry, for the use of `span`.
    #[inline]
    pub fn lease(&mut self, key: Key, span: Span) -> Lease {
        let entry = &mut self.entries[key];
        if entry.leases == 0 {
            self.idle.remove(key);
        }
        let anchor = span == entry.pinned.span;
        entry.leases += 1;
        entry.anchors += usize::from(anchor);
        Lease { key, anchor }
    }

    #[inline]
    pub fn release(&mut self, lease: Lease) {
        let entry = &mut self.entries[lease.key];
        entry.leases -= 1;
        entry.anchors -= usize::from(lease.anchor);
        let len = entry.pinned.span.len();
        if !entry.listed || (!entry.pinned.class.kept && entry.anchors == 0) {
            self.withdraw(lease.key);
        } else if entry.leases == 0 && len > self.limit.bytes {
            // It could never fit, so the others need not make room.
            self.evictions += 1;
            self.withdraw(lease.key);
        } else if entry.leases == 0 {
            self.idle.push(lease.key, len);
            while self.idle.load.entries > self.limit.entries || self.idle.load.bytes > self.limit.bytes {
                self.evict();
            }
        }
    }

    /// `span` joined with the entries of its class that it overlaps, as far as that at most doubles it. Without
    /// the bound, a walk through a large buffer would pin all that it has passed at every step.
    pub fn widened(&self, span: Span, class: Class) -> Span {
        let join = |wide: Span, &(other, _): &(Span, Key)| match wide.hull(other) {
            wider if wider.len() / 2 <= span.len() => wider,
            _ => wide,
        };
        self.neighbours(span, class).iter().fold(span, join)
    }

    /// Adds an entry, which replaces those of its class that it contains or lies in, and leases it for `span`. One
    /// that is not kept replaces none that it lies in, since it may end sooner.
    pub fn insert(&mut self, pinned: Pinned<T>, span: Span) -> Lease {
        let (whole, class) = (pinned.span, pinned.class);
        if !class.kept && self.neighbours(whole, class).iter().any(|(other, _)| other.contains(whole)) {
            return self.insert_unlisted(pinned);
        }
        self.withdraw_if(whole, |old| {
            old.class == class && (whole.contains(old.span) || old.span.contains(whole))
        });
        let lease = self.admit(pinned, span == whole, true);
        let shelf = self.shelf(class).unwrap_or_else(|| {
            self.shelves.push((class, Stairs::default()));
            self.shelves.len() - 1
        });
        self.shelves[shelf].1.insert(whole, lease.key);
        lease
    }

    /// Adds an entry that has only this one lease.
    pub fn insert_unlisted(&mut self, pinned: Pinned<T>) -> Lease {
        self.admit(pinned, true, false)
    }

    fn admit(&mut self, pinned: Pinned<T>, anchor: bool, listed: bool) -> Lease {
        let entry = Entry { pinned, leases: 1, anchors: anchor.into(), listed, is_disowned: false };
        let key = self.entries.insert(entry);
        self.idle.admit(key);
        Lease { key, anchor }
    }

    /// Withdraws the listed entries that overlap `span` and pass `test`. Returns how many.
    pub fn withdraw_if(&mut self, span: Span, test: impl Fn(&Pinned<T>) -> bool) -> u64 {
        let overlapping = self.shelves.iter().flat_map(|(_, shelf)| shelf.overlapping(span));
        let keys: Vec<_> = overlapping.map(|&(_, key)| key).filter(|&key| test(self.get(key))).collect();
        keys.iter().for_each(|&key| self.withdraw(key));
        keys.len() as u64
    }

    /// Hides the entry of `lease` from new leases. Returns whether it has no other lease that can be waited for.
    pub fn revoke(&mut self, lease: &Lease) -> bool {
        self.withdraw(lease.key);
        let entry = &self.entries[lease.key];
        entry.leases == 1 || entry.is_disowned
    }

    /// Hides the entry of `lease`, whose release nothing may wait for.
    pub fn disown(&mut self, lease: &Lease) {
        self.entries[lease.key].is_disowned = true;
        self.withdraw(lease.key);
    }

    /// Hides an entry from new leases, and retires it if it has none.
    pub fn withdraw(&mut self, key: Key) {
        let entry = &mut self.entries[key];
        let (span, class, leases) = (entry.pinned.span, entry.pinned.class, entry.leases);
        if std::mem::take(&mut entry.listed) {
            let shelf = self.shelf(class).expect("a listed entry has a shelf");
            self.shelves[shelf].1.remove(span);
            if self.shelves[shelf].1.is_empty() {
                self.shelves.remove(shelf);
            }
        }
        if leases == 0 {
            self.idle.remove(key);
            self.retired.extend(self.entries.remove(key).map(|entry| entry.pinned.pin));
        }
    }

    /// Retires the entry that has been idle longest, and returns its length.
    pub fn evict(&mut self) -> Option<usize> {
        let key = self.idle.oldest?;
        let len = self.get(key).span.len();
        self.evictions += 1;
        self.withdraw(key);
        Some(len)
    }

    /// A registration that nothing refers to any more.
    #[inline]
    pub fn pop_retired(&mut self) -> Option<T> {
        self.retired.pop()
    }

    /// Empties the table, and gives every registration, leased or not.
    pub fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        let old = std::mem::replace(self, Self::new(self.limit));
        old.entries.into_iter().map(|(_, entry)| entry.pinned.pin).chain(old.retired)
    }

    /// All entries, idle or not.
    pub fn load(&self) -> Load {
        Load {
            entries: self.entries.len(),
            bytes: self.entries.values().map(|entry| entry.pinned.span.len()).sum(),
        }
    }

    fn shelf(&self, class: Class) -> Option<usize> {
        self.shelves.iter().position(|(other, _)| *other == class)
    }

    fn neighbours(&self, span: Span, class: Class) -> &[(Span, Key)] {
        self.shelf(class).map_or(&[], |shelf| self.shelves[shelf].1.overlapping(span))
    }
}
