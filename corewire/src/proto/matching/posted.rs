//! The receives that wait for a message. A message goes to the oldest that takes it.
//!
//! Those with no ignore mask are found by hash. The others stand in a list, and so do the first few, for which a look
//! costs less than a hash. Sequence numbers keep the order among them all.

use corewire_btl::Peer;
use slotmap::DefaultKey as Key;

use super::{
    Match,
    list::{Index, List, Node, Nodes},
    pattern::Pattern,
};

/// While fewer than this are posted, a new one is listed.
const FEW: usize = 4;
const LINK: usize = 0;

struct Waiting<T> {
    pattern: Pattern,
    sequence: u64,
    is_listed: bool,
    receive: T,
}

pub struct Posted<T> {
    nodes: Nodes<Waiting<T>, 1>,
    listed: List,
    from_one: Index,
    from_any: Index,
    sequence: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        let (nodes, listed, from_one, from_any, sequence) = Default::default();
        Self { nodes, listed, from_one, from_any, sequence }
    }
}

impl<T> Posted<T> {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Every receive, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &Pattern)> {
        self.nodes.iter().map(|(key, node)| (key, &node.value.pattern)).take(self.len())
    }

    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, receive: T) -> Key {
        let is_listed = pattern.ignore != 0 || self.len() < FEW;
        self.sequence += 1;
        let key =
            self.nodes.insert(Node::new(Waiting { pattern, sequence: self.sequence, is_listed, receive }));
        if is_listed {
            self.listed.push(&mut self.nodes, LINK, key);
        } else {
            self.index(pattern, key);
        }
        key
    }

    /// Takes out the oldest receive for a message from `peer` with these `bits`.
    #[inline(always)]
    pub fn take(&mut self, peer: Peer, bits: u64) -> Option<T> {
        let takes = |(key, waiting): (Key, &Waiting<T>)| waiting.pattern.takes(peer, bits).then_some(key);
        let listed = self.listed.iter(&self.nodes, LINK).find_map(takes);
        let key = if self.from_one.is_empty() && self.from_any.is_empty() {
            listed.inspect(|&key| self.listed.unlink(&mut self.nodes, LINK, key))
        } else {
            self.unlink_oldest(peer, bits, listed)
        };
        self.nodes.remove(key?).map(|node| node.value.receive)
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.nodes.contains_key(key).then(|| self.unlink(key))?;
        self.nodes.remove(key).map(|node| node.value.receive)
    }

    #[inline(never)]
    fn index(&mut self, Pattern { peer, bits, .. }: Pattern, key: Key) {
        let index = if peer == Match::ANY_PEER { &mut self.from_any } else { &mut self.from_one };
        index.push(&mut self.nodes, LINK, (peer, bits), key);
    }

    /// Unlinks the oldest of the hashed receives for a message, and the `listed` one.
    #[inline(never)]
    fn unlink_oldest(&mut self, peer: Peer, bits: u64, listed: Option<Key>) -> Option<Key> {
        let sequence = |nodes: &Nodes<Waiting<T>, 1>, key: Key| nodes[key].value.sequence;
        let from_any = self.from_any.first((Match::ANY_PEER, bits));
        let rival = listed.into_iter().chain(from_any).min_by_key(|&key| sequence(&self.nodes, key));
        let if_older = |nodes: &_, first| {
            rival.is_none_or(|rival| sequence(nodes, first) < sequence(nodes, rival)).then_some(first)
        };
        let from_one = self.from_one.unlink(&mut self.nodes, LINK, (peer, bits), if_older);
        from_one.or_else(|| rival.inspect(|&key| self.unlink(key)))
    }

    fn unlink(&mut self, key: Key) {
        let Waiting { pattern: Pattern { peer, bits, .. }, is_listed, .. } = self.nodes[key].value;
        if is_listed {
            return self.listed.unlink(&mut self.nodes, LINK, key);
        }
        let index = if peer == Match::ANY_PEER { &mut self.from_any } else { &mut self.from_one };
        index.unlink(&mut self.nodes, LINK, (peer, bits), |_, _| Some(key));
    }
}
