//! The messages that wait for a receive. A receive gets the oldest that it takes.
//!
//! They stand in the order of their arrival, where most receives find theirs at the front. One that does not, and has no
//! ignore mask, uses an index: by peer and bits, or by bits alone. An index is brought up to date only then, so it costs
//! nothing until it is needed, and each message enters it at most once.

use slotmap::DefaultKey as Key;

use super::{
    Match, Receipt,
    list::{self, Index, List, Name, Node, Nodes},
    pattern::Pattern,
};

/// So many at the front are looked at before an index is.
const FEW: usize = 2;

// The links. The first two are also the numbers of their indexes.
const FROM_ONE: usize = 0;
const FROM_ANY: usize = 1;
const ARRIVAL: usize = 2;

struct Waiting<T> {
    receipt: Receipt,
    /// Those that are in an index are all older than those that are not.
    is_indexed: [bool; 2],
    body: T,
}

impl<T> Waiting<T> {
    fn name(&self, link: usize) -> Name {
        (if link == FROM_ONE { self.receipt.peer } else { Match::ANY_PEER }, self.receipt.bits)
    }
}

pub struct Unexpected<T> {
    nodes: Nodes<Waiting<T>, 3>,
    arrivals: List,
    indexes: [Index; 2],
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        let (nodes, arrivals, indexes) = Default::default();
        Self { nodes, arrivals, indexes }
    }
}

impl<T> Unexpected<T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Every message, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &Receipt)> {
        self.arrivals.iter(&self.nodes, ARRIVAL).map(|(key, waiting)| (key, &waiting.receipt))
    }

    pub fn oldest(&self) -> Option<Key> {
        self.arrivals.first()
    }

    pub fn receipt(&self, key: Key) -> Receipt {
        self.nodes[key].value.receipt
    }

    #[inline]
    pub fn push(&mut self, receipt: Receipt, body: T) {
        let key = self.nodes.insert(Node::new(Waiting { receipt, is_indexed: [false; 2], body }));
        self.arrivals.push(&mut self.nodes, ARRIVAL, key);
    }

    /// The oldest message that `pattern` takes.
    #[inline]
    pub fn find(&mut self, pattern: Pattern) -> Option<Key> {
        let most = if pattern.ignore == 0 { FEW } else { usize::MAX };
        let takes =
            |(key, receipt): (Key, &Receipt)| pattern.takes(receipt.peer, receipt.bits).then_some(key);
        let found = self.iter().take(most).find_map(takes);
        if found.is_some() || self.len() <= most {
            return found;
        }
        let link = if pattern.peer == Match::ANY_PEER { FROM_ANY } else { FROM_ONE };
        self.update_index(link);
        self.indexes[link].first((pattern.peer, pattern.bits))
    }

    /// Takes out a message that has just been found.
    #[inline]
    pub fn remove(&mut self, key: Key) -> (Receipt, T) {
        for link in [FROM_ONE, FROM_ANY] {
            let waiting = &self.nodes[key].value;
            if waiting.is_indexed[link] {
                let name = waiting.name(link);
                self.indexes[link].unlink(&mut self.nodes, link, name, |_, _| Some(key));
            }
        }
        self.arrivals.unlink(&mut self.nodes, ARRIVAL, key);
        let Waiting { receipt, body, .. } = self.nodes.remove(key).expect("it has just been unlinked").value;
        (receipt, body)
    }

    #[inline]
    fn update_index(&mut self, link: usize) {
        let newest = self.arrivals.iter_back(&self.nodes, ARRIVAL);
        let mut next = newest.take_while(|(_, waiting)| !waiting.is_indexed[link]).last().map(|(key, _)| key);
        while let Some(key) = next {
            let waiting = &mut self.nodes[key].value;
            waiting.is_indexed[link] = true;
            let name = waiting.name(link);
            self.indexes[link].push(&mut self.nodes, link, name, key);
            next = list::after(&self.nodes, ARRIVAL, key);
        }
    }
}
