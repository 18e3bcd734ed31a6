//! Queues that are threaded through a table, so that an entry can stand in several, and leave each in constant time.

use std::collections::{HashMap, hash_map::Entry};

use corewire_btl::Peer;
use slotmap::{DefaultKey as Key, Key as _};

use crate::table::Table;

/// A value that can stand in `N` queues, one for each of its links.
pub struct Node<T, const N: usize> {
    pub value: T,
    links: [Link; N],
}

pub type Nodes<T, const N: usize> = Table<Key, Node<T, N>>;

#[derive(Clone, Copy, Default)]
struct Link {
    before: Key,
    after: Key,
}

impl<T, const N: usize> Node<T, N> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Self { value, links: [Link::default(); N] }
    }
}

/// Nodes, oldest first. Each call names the `link` that this queue uses.
#[derive(Clone, Copy, Default)]
pub struct List {
    first: Key,
    last: Key,
}

#[inline(always)]
fn some(key: Key) -> Option<Key> {
    (!key.is_null()).then_some(key)
}

impl List {
    #[inline(always)]
    pub fn first(&self) -> Option<Key> {
        some(self.first)
    }

    #[inline(always)]
    pub fn iter<'a, T, const N: usize>(
        &self,
        nodes: &'a Nodes<T, N>,
        link: usize,
    ) -> impl Iterator<Item = (Key, &'a T)> + use<'a, T, N> {
        walk(nodes, self.first, move |node| node.links[link].after)
    }

    pub fn iter_back<'a, T, const N: usize>(
        &self,
        nodes: &'a Nodes<T, N>,
        link: usize,
    ) -> impl Iterator<Item = (Key, &'a T)> + use<'a, T, N> {
        walk(nodes, self.last, move |node| node.links[link].before)
    }

    /// Adds a node that has never stood in a queue by that link.
    #[inline(always)]
    pub fn push<T, const N: usize>(&mut self, nodes: &mut Nodes<T, N>, link: usize, key: Key) {
        match some(std::mem::replace(&mut self.last, key)) {
            None => self.first = key,
            Some(last) => {
                nodes[key].links[link].before = last;
                nodes[last].links[link].after = key;
            }
        }
    }

    #[inline(always)]
    pub fn unlink<T, const N: usize>(&mut self, nodes: &mut Nodes<T, N>, link: usize, key: Key) {
        let Link { before, after } = nodes[key].links[link];
        *some(before).map_or(&mut self.first, |before| &mut nodes[before].links[link].after) = after;
        *some(after).map_or(&mut self.last, |after| &mut nodes[after].links[link].before) = before;
    }
}

#[inline(always)]
fn walk<T, const N: usize>(
    nodes: &Nodes<T, N>,
    mut next: Key,
    step: impl Fn(&Node<T, N>) -> Key,
) -> impl Iterator<Item = (Key, &T)> {
    std::iter::from_fn(move || {
        let (key, node) = (some(next)?, nodes.get(next)?);
        next = step(node);
        Some((key, &node.value))
    })
}

/// The node that follows `key` in its queue.
#[inline(always)]
pub fn after<T, const N: usize>(nodes: &Nodes<T, N>, link: usize, key: Key) -> Option<Key> {
    some(nodes[key].links[link].after)
}

/// A peer, or [any](super::Match::ANY_PEER), and some bits.
pub type Name = (Peer, u64);

/// A queue for each name that has any node.
#[derive(Default)]
pub struct Index(HashMap<Name, List, foldhash::fast::RandomState>);

impl Index {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn first(&self, name: Name) -> Option<Key> {
        self.0.get(&name).map(|list| list.first)
    }

    #[inline]
    pub fn push<T, const N: usize>(&mut self, nodes: &mut Nodes<T, N>, link: usize, name: Name, key: Key) {
        self.0.entry(name).or_default().push(nodes, link, key);
    }

    /// Takes the node that `choose` names, given the first, out of the queue for `name`.
    #[inline]
    pub fn unlink<T, const N: usize>(
        &mut self,
        nodes: &mut Nodes<T, N>,
        link: usize,
        name: Name,
        choose: impl FnOnce(&Nodes<T, N>, Key) -> Option<Key>,
    ) -> Option<Key> {
        let Entry::Occupied(mut list) = self.0.entry(name) else { return None };
        let key = choose(nodes, list.get().first)?;
        if list.get().first == list.get().last {
            list.remove();
        } else {
            list.get_mut().unlink(nodes, link, key);
        }
        Some(key)
    }
}
