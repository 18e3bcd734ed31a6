//! Tables whose keys are the ids that users and peers hold. No id is given out twice, so a stale one finds nothing.

use std::ops::{Deref, DerefMut};

use slotmap::{Key, SlotMap};

/// A [`SlotMap`] that retires a slot whose version has reached `LAST`, where that would start it over. A slot lasts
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
