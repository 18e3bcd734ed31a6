//! The two kinds of table that the layers keep their state in: by id, and by peer.

use std::ops::{Deref, DerefMut};

use corewire_btl::{Peer, PeerMap};
use slotmap::{Key, KeyData, SlotMap};

/// Entries by the ids that users and peers hold. No id is given out twice, so a stale one finds nothing.
///
/// It is a [`SlotMap`] that retires a slot whose version has reached `LAST`, where that would start it over. A slot lasts
/// for 2³¹ entries.
pub struct Table<K: Key, V, const LAST: u32 = { u32::MAX }>(SlotMap<K, V>);

impl<K: Key, V, const LAST: u32> Table<K, V, LAST> {
    #[inline]
    pub fn remove(&mut self, key: K) -> Option<V> {
        let version = (key.data().as_ffi() >> 32) as u32;
        if version == LAST { self.0.detach(key) } else { self.0.remove(key) }
    }
}

impl<K: Key, V, const LAST: u32> Default for Table<K, V, LAST> {
    fn default() -> Self {
        Self(SlotMap::default())
    }
}

impl<K: Key, V, const LAST: u32> Deref for Table<K, V, LAST> {
    type Target = SlotMap<K, V>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K: Key, V, const LAST: u32> DerefMut for Table<K, V, LAST> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// The id that users and peers know `key` by. It is never 0.
#[inline(always)]
pub fn id_of(key: impl Key) -> u64 {
    key.data().as_ffi()
}

/// The key with this `id`. An id that was never given out finds nothing.
#[inline(always)]
pub fn key_of<K: Key>(id: u64) -> K {
    // `from_ffi` sets a bit of the version, so without the check two ids would find each entry.
    Some(KeyData::from_ffi(id)).filter(|key| key.as_ffi() == id).map_or_else(K::null, K::from)
}

/// A protocol's state for the peers that have used it. The others cost nothing.
#[derive(Default)]
pub struct PerPeer<T>(PeerMap<Box<T>>);

impl<T: Default> PerPeer<T> {
    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Option<&T> {
        self.0.get(peer).map(Box::as_ref)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        self.0.get_mut(peer).map(Box::as_mut)
    }

    /// The state of `peer`, which is made if there is none.
    #[inline(always)]
    pub fn of(&mut self, peer: Peer) -> &mut T {
        if self.0.peek(peer).is_some() {
            // SAFETY: it has just been found.
            return unsafe { self.0.peek_mut(peer).unwrap_unchecked() };
        }
        self.find_or_make(peer)
    }

    #[cold]
    fn find_or_make(&mut self, peer: Peer) -> &mut T {
        if self.0.get(peer).is_none() {
            self.0.insert(peer, Box::default());
        }
        self.0.get_mut(peer).expect("it is there now")
    }

    pub fn iter(&self) -> impl Iterator<Item = (Peer, &T)> {
        self.0.iter().map(|(peer, state)| (peer, &**state))
    }

    pub fn remove(&mut self, peer: Peer) -> Option<Box<T>> {
        self.0.remove(peer)
    }
}

#[cfg(test)]
mod tests {
    use slotmap::DefaultKey;

    use super::*;

    #[test]
    fn a_slot_is_reused_up_to_its_last_version_and_then_never_again() {
        let mut table = Table::<DefaultKey, (), 5>::default();
        let ids = [(); 7].map(|()| {
            let key = table.insert(());
            assert_eq!((table.remove(key), table.remove(key), table.len()), (Some(()), None, 0));
            (key.data().as_ffi() as u32, key.data().as_ffi() >> 32)
        });
        assert_eq!(ids, [(1, 1), (1, 3), (1, 5), (2, 1), (2, 3), (2, 5), (3, 1)]);
    }
}
