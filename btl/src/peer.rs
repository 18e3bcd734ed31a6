//! Names for the other end: a global [`Identity`], and the local [`Peer`] number it is given.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// Names one context among all that ever exist. It is random: host names and PIDs are not identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity(pub [u8; 16]);

/// A context's own number for a peer. Numbers count from 0, and none is used again before they wrap.
/// In a job, a rank's number is its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Peer(pub u32);

impl Peer {
    /// The number, as an index into a table of peers.
    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {}", self.0)
    }
}

/// Numbers peers. A context and its transports share one, so that they agree on who is who
/// whichever side connects first.
#[derive(Clone, Debug, Default)]
pub struct Directory(Arc<Mutex<Entries>>);

#[derive(Debug, Default)]
struct Entries {
    numbers: BTreeMap<Identity, Peer>,
    identities: BTreeMap<Peer, Identity>,
    next: u32,
}

impl Directory {
    /// The number of `identity`: the next free one, if it is new.
    pub fn number(&self, identity: Identity) -> Peer {
        let Entries { numbers, identities, next } = &mut *self.entries();
        *numbers.entry(identity).or_insert_with(|| {
            // The two highest numbers are left out: interfaces use them for "all" and "none".
            let peer =
                (*next..u32::MAX - 1).chain(0..*next).map(Peer).find(|peer| !identities.contains_key(peer));
            let peer = peer.expect("no memory holds an entry for every number");
            *next = peer.0 + 1;
            identities.insert(peer, identity);
            peer
        })
    }

    /// The number of `identity`, if it has one.
    pub fn find(&self, identity: Identity) -> Option<Peer> {
        self.entries().numbers.get(&identity).copied()
    }

    /// Who has the number `peer`.
    pub fn identity(&self, peer: Peer) -> Option<Identity> {
        self.entries().identities.get(&peer).copied()
    }

    /// The number that the next new identity gets.
    #[doc(hidden)]
    pub fn next_number(&self) -> Peer {
        Peer(self.entries().next)
    }

    /// Frees the entry of `peer`.
    #[doc(hidden)]
    pub fn forget(&self, peer: Peer) {
        let Entries { numbers, identities, .. } = &mut *self.entries();
        if let Some(identity) = identities.remove(&peer) {
            numbers.remove(&identity);
        }
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
