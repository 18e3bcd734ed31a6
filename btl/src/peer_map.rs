//! [`PeerMap`]: a table by [`Peer`], whose size follows the peers that are in it and not their numbers.

use std::{collections::BTreeMap, mem};

use crate::Peer;

/// A value for each of some peers.
///
/// Numbers are given out in turn, so their low bits are a perfect hash for a job's ranks, and a good one for a
/// server's clients. A peer whose slot is taken goes to an overflow map.
#[derive(Debug)]
pub struct PeerMap<T> {
    /// Their count is a power of two, and at least 2.
    slots: Box<[Slot<T>]>,
    overflow: BTreeMap<Peer, T>,
    len: usize,
}

/// A vacant slot names a peer that does not hash to it, so that one comparison tells a hit from a miss.
#[derive(Debug)]
struct Slot<T> {
    peer: Peer,
    value: Option<T>,
}

impl<T> Slot<T> {
    fn vacant(index: usize) -> Self {
        Self { peer: Peer(!(index as u32)), value: None }
    }
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self::with_slots(2)
    }
}

impl<T> PeerMap<T> {
    fn with_slots(count: usize) -> Self {
        Self { slots: (0..count).map(Slot::vacant).collect(), overflow: BTreeMap::new(), len: 0 }
    }

    #[inline(always)]
    fn home(&self, peer: Peer) -> usize {
        peer.index() & (self.slots.len() - 1)
    }

    /// As [`get`](Self::get), but it misses the overflow. It calls nothing, for a fast path that has a fallback.
    #[inline(always)]
    pub fn peek(&self, peer: Peer) -> Option<&T> {
        // SAFETY: there are slots, so a home is below their count. One that names a peer which hashes to it is not vacant.
        unsafe {
            let slot = self.slots.get_unchecked(self.home(peer));
            (slot.peer == peer).then(|| slot.value.as_ref().unwrap_unchecked())
        }
    }

    /// As [`peek`](Self::peek).
    #[inline(always)]
    pub fn peek_mut(&mut self, peer: Peer) -> Option<&mut T> {
        // SAFETY: as in `peek`.
        unsafe {
            let slot = self.slots.get_unchecked_mut(self.home(peer));
            (slot.peer == peer).then(|| slot.value.as_mut().unwrap_unchecked())
        }
    }

    /// The value for `peer`.
    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Option<&T> {
        match self.peek(peer) {
            None if !self.overflow.is_empty() => self.get_overflowed(peer),
            found => found,
        }
    }

    /// The value for `peer`.
    #[inline(always)]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        if self.peek(peer).is_some() || self.overflow.is_empty() {
            self.peek_mut(peer)
        } else {
            self.get_overflowed_mut(peer)
        }
    }

    #[cold]
    #[inline(never)]
    fn get_overflowed(&self, peer: Peer) -> Option<&T> {
        self.overflow.get(&peer)
    }

    #[cold]
    #[inline(never)]
    fn get_overflowed_mut(&mut self, peer: Peer) -> Option<&mut T> {
        self.overflow.get_mut(&peer)
    }

    /// Sets the value for `peer`.
    pub fn insert(&mut self, peer: Peer, value: T) {
        if let Some(old) = self.get_mut(peer) {
            *old = value;
            return;
        }
        if 2 * self.len >= self.slots.len() {
            let Self { slots, overflow, .. } = mem::replace(self, Self::with_slots(2 * self.slots.len()));
            let housed = slots.into_iter().filter_map(|slot| Some((slot.peer, slot.value?)));
            housed.chain(overflow).for_each(|(peer, value)| self.place(peer, value));
        }
        self.place(peer, value);
    }

    fn place(&mut self, peer: Peer, value: T) {
        self.len += 1;
        match &mut self.slots[self.home(peer)] {
            slot @ Slot { value: None, .. } => *slot = Slot { peer, value: Some(value) },
            _ => _ = self.overflow.insert(peer, value),
        }
    }

    /// Takes out the value for `peer`.
    pub fn remove(&mut self, peer: Peer) -> Option<T> {
        let home = self.home(peer);
        let value = match &mut self.slots[home] {
            slot if slot.peer == peer => mem::replace(slot, Slot::vacant(home)).value,
            _ => self.overflow.remove(&peer),
        };
        value.inspect(|_| self.len -= 1)
    }

    /// Every entry, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Peer, &T)> {
        let housed = self.slots.iter().filter_map(|slot| Some((slot.peer, slot.value.as_ref()?)));
        housed.chain(self.overflow.iter().map(|(&peer, value)| (peer, value)))
    }

    /// The peers that have a value, in order.
    pub fn peers(&self) -> Vec<Peer> {
        let mut peers: Vec<_> = self.iter().map(|(peer, _)| peer).collect();
        peers.sort_unstable();
        peers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_whatever_collides() {
        let (mut map, mut model, mut seed) = (PeerMap::default(), BTreeMap::new(), 1u64);
        for step in 0..20_000 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let low = (seed >> 40) as u32 % 8;
            let peer = Peer([low, !low, low << 6, low << 6 | 1][(seed >> 60) as usize % 4]);
            match seed >> 33 & 1 {
                0 => assert_eq!(map.remove(peer), model.remove(&peer)),
                _ => {
                    map.insert(peer, step);
                    model.insert(peer, step);
                }
            }
            assert_eq!(map.get(peer), model.get(&peer));
            assert_eq!(map.iter().map(|(peer, &value)| (peer, value)).collect::<BTreeMap<_, _>>(), model);
        }
    }

    #[test]
    fn ranks_never_overflow_and_a_million_clients_take_no_more_room_than_a_few() {
        let mut map = PeerMap::default();
        (0..100).for_each(|rank| map.insert(Peer(rank), ()));
        assert!(map.overflow.is_empty());
        for client in 100..1_000_000 {
            map.insert(Peer(client), ());
            assert_eq!(map.remove(Peer(client)), Some(()));
        }
        assert_eq!((map.slots.len(), map.overflow.len()), (256, 0));
    }
}
