//! Which members of a group share a host, and the trees and rings that follow from that.
//!
//! The members stand in one *order*, host by host. The first of each host is its leader.

use std::ops::Range;

#[derive(Debug, Default)]
pub struct Topology {
    /// This member.
    pub own: u32,
    /// The members, host by host.
    pub order: Vec<u32>,
    /// Each member's place in that order.
    places: Vec<u32>,
    /// The place at which each host starts, and last the group's size.
    starts: Vec<u32>,
    pub leaders: Vec<u32>,
    /// This member's host.
    pub host: usize,
}

impl Topology {
    /// Members share a host if their entries in `hosts` are equal.
    pub fn new(own: u32, hosts: &[u32]) -> Self {
        let mut order = Vec::from_iter(0..hosts.len() as u32);
        order.sort_by_key(|&member| hosts[member as usize]);
        let (mut places, mut starts, mut leaders) = (vec![0; order.len()], vec![0], Vec::new());
        (0..).zip(&order).for_each(|(place, &member)| places[member as usize] = place);
        for host in order.chunk_by(|&one, &other| hosts[one as usize] == hosts[other as usize]) {
            starts.push(starts[leaders.len()] + host.len() as u32);
            leaders.push(host[0]);
        }
        let mut topology = Self { own, order, places, starts, leaders, host: 0 };
        topology.host = topology.host_of(own);
        topology
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.order.len()
    }

    /// This member's place in the order.
    #[inline]
    pub fn place(&self) -> usize {
        self.places[self.own as usize] as usize
    }

    /// The places of the members of a `host`.
    #[inline]
    pub fn places_of(&self, host: usize) -> Range<usize> {
        self.starts[host] as usize..self.starts[host + 1] as usize
    }

    /// Whether there are several hosts, and some member is no leader.
    #[inline]
    pub fn has_two_levels(&self) -> bool {
        (2..self.size()).contains(&self.leaders.len())
    }

    /// The member so many places after this one, round the order.
    #[inline]
    pub fn after(&self, distance: usize) -> u32 {
        self.order[wrap(self.place() + distance, self.size())]
    }

    #[inline]
    fn host_of(&self, member: u32) -> usize {
        self.starts.partition_point(|&start| start <= self.places[member as usize]) - 1
    }
}

/// `index` modulo `size`, if it is less than twice that.
#[inline(always)]
pub fn wrap(index: usize, size: usize) -> usize {
    if index >= size { index - size } else { index }
}

/// One node's view of a binomial tree over `0..size`. Each subtree is a range, whose start is its root.
#[derive(Clone, Copy, Debug)]
pub struct Binomial {
    pub node: usize,
    pub size: usize,
}

impl Binomial {
    #[inline]
    pub fn parent(self) -> Option<usize> {
        self.node.checked_sub(1).map(|below| self.node & below)
    }

    /// Its children's subtrees, the smallest first.
    #[inline]
    pub fn children(self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        let Self { node, size } = self;
        let levels = node.trailing_zeros().min((size - node).next_power_of_two().ilog2());
        (0..levels).map(move |level| node + (1 << level)..size.min(node + (2 << level)))
    }
}

/// This member's view of a tree that crosses to each host once.
///
/// Its nodes are numbered like the order, but from the root: first round the root's host, and then round the other hosts.
#[derive(Debug)]
pub struct Tree<'a> {
    topology: &'a Topology,
    root_host: usize,
    /// The places of that host, and the root's among them.
    home: (Range<usize>, usize),
    among_hosts: Binomial,
    /// The first node of this member's host.
    first: usize,
    in_host: Binomial,
}

impl<'a> Tree<'a> {
    #[inline]
    pub fn new(topology: &'a Topology, root: u32) -> Self {
        let (root_host, hosts, own) =
            (topology.host_of(root), topology.leaders.len(), topology.places_of(topology.host));
        let home = topology.places_of(root_host);
        let turn = topology.places[root as usize] as usize - home.start;
        let own_turn = if topology.host == root_host { turn } else { 0 };
        Self {
            topology,
            root_host,
            among_hosts: Binomial { node: wrap(topology.host + hosts - root_host, hosts), size: hosts },
            first: wrap(own.start + topology.size() - home.start, topology.size()),
            in_host: Binomial {
                node: wrap(topology.place() + own.len() - own.start - own_turn, own.len()),
                size: own.len(),
            },
            home: (home, turn),
        }
    }

    /// This member's node.
    #[inline]
    pub fn node(&self) -> usize {
        self.first + self.in_host.node
    }

    #[inline]
    pub fn member(&self, node: usize) -> u32 {
        let (home, turn) = &self.home;
        let offset = if node < home.len() { wrap(node + turn, home.len()) } else { node };
        self.topology.order[wrap(home.start + offset, self.topology.size())]
    }

    #[inline]
    pub fn parent(&self) -> Option<u32> {
        let in_host = self.in_host.parent().map(|parent| self.first + parent);
        in_host
            .or_else(|| self.among_hosts.parent().map(|host| self.first_of(host)))
            .map(|node| self.member(node))
    }

    /// Its children's subtrees, in the order of their nodes.
    #[inline]
    pub fn children(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        let in_host = self.in_host.children().map(|nodes| self.first + nodes.start..self.first + nodes.end);
        let hosts = self.among_hosts.children().filter(|_| self.in_host.node == 0);
        in_host.chain(hosts.map(|hosts| self.first_of(hosts.start)..self.first_of(hosts.end)))
    }

    /// The first node of the host that comes so many after the root's.
    fn first_of(&self, host: usize) -> usize {
        let (hosts, size) = (self.among_hosts.size, self.topology.size());
        let start = self.topology.places_of(wrap(self.root_host + host, hosts)).start;
        if host == hosts { size } else { wrap(start + size - self.home.0.start, size) }
    }
}
