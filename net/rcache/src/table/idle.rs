//! The entries that have no lease, oldest first: a linked list that allocates only when an entry is made.

use slotmap::SecondaryMap;

use super::{Key, Load};

#[derive(Clone, Copy, Debug)]
struct Node {
    older: Option<Key>,
    newer: Option<Key>,
    len: usize,
}

#[derive(Debug, Default)]
pub struct Idle {
    nodes: SecondaryMap<Key, Option<Node>>,
    pub oldest: Option<Key>,
    newest: Option<Key>,
    pub load: Load,
}

impl Idle {
    /// Makes room for a new entry, which is not yet idle.
    pub fn admit(&mut self, key: Key) {
        self.nodes.insert(key, None);
    }

    #[inline]
    pub fn push(&mut self, key: Key, len: usize) {
        let older = self.newest.replace(key);
        self.nodes[key] = Some(Node { older, newer: None, len });
        match older {
            Some(older) => self.node(older).newer = Some(key),
            None => self.oldest = Some(key),
        }
        self.load.entries += 1;
        self.load.bytes += len;
    }

    /// Takes an entry out, if it is in.
    #[inline]
    pub fn remove(&mut self, key: Key) {
        let Some(Node { older, newer, len }) = self.nodes[key].take() else { return };
        match older {
            Some(older) => self.node(older).newer = newer,
            None => self.oldest = newer,
        }
        match newer {
            Some(newer) => self.node(newer).older = older,
            None => self.newest = older,
        }
        self.load.entries -= 1;
        self.load.bytes -= len;
    }

    #[inline]
    fn node(&mut self, key: Key) -> &mut Node {
        self.nodes[key].as_mut().expect("an idle entry's neighbours are idle")
    }
}
