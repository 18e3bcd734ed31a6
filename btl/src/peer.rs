//! Names for the other end: a global [`Identity`], and the dense local [`Peer`] number it is given.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

/// Names one context among all that ever exist. It is random: host names and PIDs are not identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity(pub [u8; 16]);

/// A context's own number for a peer. Numbers count from 0 and are never used again.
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
pub struct Directory(Arc<Mutex<Both>>);

/// The numbers by identity, and the identities by number.
type Both = (HashMap<Identity, Peer>, Vec<Identity>);

impl Directory {
    /// The number of `identity`: the next free one, if it is new.
    pub fn number(&self, identity: Identity) -> Peer {
        let (numbers, identities) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *numbers.entry(identity).or_insert_with(|| {
            identities.push(identity);
            Peer(identities.len() as u32 - 1)
        })
    }

    /// The number of `identity`, if it has one.
    pub fn find(&self, identity: Identity) -> Option<Peer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).0.get(&identity).copied()
    }

    /// Who has the number `peer`.
    pub fn identity(&self, peer: Peer) -> Option<Identity> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1.get(peer.index()).copied()
    }
}
