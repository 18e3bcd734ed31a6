//! The algorithms: each turns a request into a [`Plan`].
//!
//! The choice depends only on what every member knows, so all choose alike, and a reduction's order is the same in every run.
//! `docs/architecture.md` has the table of them.

mod movement;
mod reduction;
mod rooted;
#[cfg(test)]
mod tests;

use corewire_btl::Result;

use super::{
    plan::{Action, Plan, Scratch},
    request::{Kind, Request, Span},
    topology::{Binomial, Topology},
};

/// A ring pays once each member's share of the data has so many bytes.
const RING_SHARE: usize = 4 << 10;
/// A step has transfers with at most so many members, which bounds the work of finding one.
const WIDTH: usize = 16;

pub struct Planner<'a> {
    pub plan: &'a mut Plan,
    pub topology: &'a Topology,
    pub request: &'a Request<'a>,
    pub spare: &'a mut Scratch,
}

impl Planner<'_> {
    /// Fills an empty plan, for a request that has been checked.
    #[inline]
    pub fn run(mut self) -> Result<()> {
        let request = self.request;
        match request.kind {
            Kind::Barrier => self.allreduce_small(request.output.first(0), request.output.first(0))?,
            Kind::Broadcast => self.broadcast(),
            Kind::Reduce => self.reduce()?,
            Kind::Allreduce => self.allreduce()?,
            Kind::ReduceScatter => self.reduce_scatter()?,
            Kind::Gather => self.gather()?,
            Kind::Scatter => self.scatter()?,
            Kind::Allgather => self.allgather()?,
            Kind::Alltoall => self.alltoall()?,
        }
        self.plan.end_step();
        Ok(())
    }

    fn scratch(&mut self, len: usize) -> Result<Span> {
        self.plan.take_scratch(len, self.spare)
    }

    fn is_for_ring(&self, total: usize) -> bool {
        total >= RING_SHARE * self.topology.size()
    }

    /// The tree of this member's host, whose root is its leader, and the members that its nodes stand for.
    fn host_tree(topology: &Topology) -> (Binomial, &[u32]) {
        let places = topology.places_of(topology.host);
        (Binomial { node: topology.place() - places.start, size: places.len() }, &topology.order[places])
    }

    /// A step in which each leader's `bytes` reach the rest of its host.
    fn spread_in_host(&mut self, bytes: Span) {
        let (tree, members) = Self::host_tree(self.topology);
        let children = tree.children().rev().map(|nodes| members[nodes.start]);
        self.pass_down(tree.parent().map(|node| members[node]), children, bytes);
    }

    /// Steps after which each member has every `part`, of which it had its own. They are asked for by place.
    fn allgather_by_ring(&mut self, part: impl Fn(usize) -> Span) {
        let (topology, size) = (self.topology, self.topology.size());
        for step in 0..size - 1 {
            let [sent, received] = [0, 1].map(|back| part((topology.place() + size - step - back) % size));
            self.pass_round(sent, Action::Receive, received);
        }
    }

    /// A step of a ring: sends to the next member, and receives from the one before.
    fn pass_round(&mut self, sent: Span, action: Action, received: Span) {
        let (next, previous) = (self.topology.after(1), self.topology.after(self.topology.size() - 1));
        if next == previous {
            self.plan.exchange(next, sent, action, received);
        } else {
            self.plan.send(next, sent);
            self.plan.add(action, previous, received, None);
        }
        self.plan.end_step();
    }
}
