//! Allgather and all-to-all.

use corewire_btl::Result;

use super::{Action, Planner, Span, WIDTH};
use crate::proto::coll::topology::wrap;

/// Bruck's all-to-all moves each part several times. It pays for parts up to this size, in a group of more than [`FEW`].
const BRUCK_PART: usize = 256;
const FEW: usize = 4;

impl Planner<'_> {
    pub(super) fn allgather(&mut self) -> Result<()> {
        let (request, topology, size) = (self.request, self.topology, self.topology.size());
        let part = |place: usize| request.part(&request.output, topology.order[place]);
        if let Some(input) = &request.input {
            self.plan.copy(input.first(request.len), part(topology.place()));
        }
        if size <= 3 || self.is_for_ring((0..size).map(|place| part(place).len).sum()) {
            self.allgather_by_ring(part);
            return Ok(());
        }
        let mut starts = vec![0; size + 1];
        (0..size).for_each(|place| starts[place + 1] = starts[place] + part(place).len);
        let all = self.scratch(starts[size])?;
        let packed = |start: usize, end: usize| all.part(starts[start], starts[end] - starts[start]);
        self.plan.copy(part(topology.place()), packed(topology.place(), topology.place() + 1));
        if topology.has_two_levels() {
            let ((tree, members), first) =
                (Self::host_tree(topology), topology.places_of(topology.host).start);
            let mut end = tree.node + 1;
            for nodes in tree.children() {
                self.plan.receive(members[nodes.start], packed(first + nodes.start, first + nodes.end));
                end = nodes.end;
            }
            self.plan.end_step();
            match tree.parent() {
                Some(parent) => _ = self.plan.send(members[parent], packed(first + tree.node, first + end)),
                None => self.disseminate(&topology.leaders, topology.host, |start, end| {
                    packed(topology.places_of(start).start, topology.places_of(end - 1).end)
                }),
            }
            self.plan.end_step();
            self.spread_in_host(all);
        } else {
            self.disseminate(&topology.order, topology.place(), packed);
        }
        for place in (0..size).filter(|&place| place != topology.place()) {
            self.plan.copy(packed(place, place + 1), part(place));
        }
        Ok(())
    }

    /// Bruck's allgather among `members`, of which this is the `own`. `packed` has the parts of a range of them.
    fn disseminate(&mut self, members: &[u32], own: usize, packed: impl Fn(usize, usize) -> Span) {
        let size = members.len();
        for distance in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let (count, above) = (distance.min(size - distance), wrap(own + distance, size));
            for (action, other, first) in
                [(Action::Send, wrap(own + size - distance, size), own), (Action::Receive, above, above)]
            {
                self.plan.add(action, members[other], packed(first, size.min(first + count)), None);
                if first + count > size {
                    self.plan.add(action, members[other], packed(0, first + count - size), None);
                }
            }
            self.plan.end_step();
        }
    }

    #[inline]
    pub(super) fn alltoall(&mut self) -> Result<()> {
        let (request, own, size) = (self.request, self.topology.own, self.topology.size());
        let (from, to) =
            (|member| request.part(request.source(), member), |member| request.part(&request.output, member));
        if !request.is_varying && request.len <= BRUCK_PART && size > FEW {
            return self.alltoall_by_bruck(from, to);
        }
        // The two of each pair meet in the same round, so they can trade in place.
        for round in 0..size {
            let partner = wrap(round + size - own as usize, size) as u32;
            if partner != own {
                self.plan.exchange(partner, from(partner), Action::Receive, to(partner));
            }
            if round + 1 == size.min(WIDTH) {
                // While the first chunks are on their way.
                self.plan.copy(from(own), to(own));
            }
            if (round + 1) % WIDTH == 0 {
                self.plan.end_step();
            }
        }
        Ok(())
    }

    /// Slot `k` starts with the part for the member `k` places on, and moves on by each power of two in `k`.
    fn alltoall_by_bruck(&mut self, from: impl Fn(u32) -> Span, to: impl Fn(u32) -> Span) -> Result<()> {
        let (topology, size, len) = (self.topology, self.topology.size(), self.request.len);
        let scratch = self.scratch(2 * size * len)?;
        let slot = |index: usize| scratch.part(index * len, len);
        (0..size).for_each(|index| self.plan.copy(from(topology.after(index)), slot(index)));
        for distance in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let moving = || (0..size).filter(|index| index & distance != 0).enumerate();
            // At most half of the slots move.
            let bytes = moving().count() * len;
            let (sent, received) = (scratch.part(size * len, bytes), scratch.part(size * len + bytes, bytes));
            moving().for_each(|(packed, index)| self.plan.copy(slot(index), sent.part(packed * len, len)));
            self.plan.send(topology.after(distance), sent);
            self.plan.receive(topology.after(size - distance), received);
            self.plan.end_step();
            moving()
                .for_each(|(packed, index)| self.plan.copy(received.part(packed * len, len), slot(index)));
        }
        (0..size).for_each(|index| self.plan.copy(slot(index), to(topology.after(size - index))));
        Ok(())
    }
}
