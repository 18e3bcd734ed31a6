//! The credit for untagged messages, which bounds what a receiver keeps of each peer's.
//!
//! A sender counts what it sends, and marks the message that ends each quantum. A receive always takes a peer's oldest
//! message, so once it takes that one the whole quantum has gone, and it is granted again. The receiver counts nothing,
//! and one peer that must wait holds back no other.

use std::cell::RefCell;

use corewire::{Peer, Tag, btl::PeerMap, limits};

use super::wire;

const QUANTUM: usize = limits::UNEXPECTED / 4;
/// About what a receiver spends on keeping a message, beside its bytes.
const OVERHEAD: usize = 128;

/// What has been spent on each peer, and not granted again.
#[derive(Default)]
pub struct Credit(RefCell<PeerMap<usize>>);

/// A large payload waits at its sender.
#[inline(always)]
fn cost(len: usize) -> usize {
    OVERHEAD + if len <= limits::SMALL { len } else { 0 }
}

impl Credit {
    /// The tag of the next message to `peer`, which has `len` bytes. `None` means that it must wait.
    #[inline(always)]
    pub fn tag(&self, peer: Peer, len: usize) -> Option<Tag> {
        let spent = self.0.borrow().get(peer).copied().unwrap_or(0);
        let ends_quantum = spent % QUANTUM + cost(len) >= QUANTUM;
        (spent < limits::UNEXPECTED).then_some(if ends_quantum {
            wire::MARKED_MESSAGE
        } else {
            wire::MESSAGE
        })
    }

    /// Counts that message, which the context has taken.
    #[inline(always)]
    pub fn spend(&self, peer: Peer, len: usize) {
        let all = &mut *self.0.borrow_mut();
        match all.get_mut(peer) {
            Some(spent) => *spent += cost(len),
            None => all.insert(peer, cost(len)),
        }
    }

    pub fn hear_grant(&self, peer: Peer) {
        if let Some(spent) = self.0.borrow_mut().get_mut(peer) {
            *spent = spent.saturating_sub(QUANTUM);
        }
    }

    /// A peer that has ended grants nothing, and a send to it must fail rather than wait.
    pub fn forget(&self, peer: Peer) {
        self.0.borrow_mut().remove(peer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends until the credit ends. Returns how many messages were marked.
    fn exhaust(credit: &Credit, peer: Peer, len: usize) -> usize {
        let tags = std::iter::from_fn(|| credit.tag(peer, len).inspect(|_| credit.spend(peer, len)));
        tags.filter(|&tag| tag == wire::MARKED_MESSAGE).count()
    }

    #[test]
    fn each_quantum_has_one_mark_and_each_peer_its_own_credit() {
        let credit = Credit::default();
        for (peer, len) in [(Peer(1), 0), (Peer(2), 1000), (Peer(3), limits::SMALL), (Peer(4), 1 << 30)] {
            assert_eq!(exhaust(&credit, peer, len), 4);
            credit.hear_grant(peer);
            assert_eq!(exhaust(&credit, peer, len), 1);
        }
    }
}
