//! Allreduce, reduce-scatter and the barrier.

use std::ops::RangeInclusive;

use corewire_btl::Result;

use super::{Action, Planner, Span};

/// So many members of one host each send data of up to this length to all. That takes one step, and so also the fewest
/// turns on a CPU that they share.
const FEW: RangeInclusive<usize> = 3..=8;
const DIRECT_LEN: usize = 256;

impl Planner<'_> {
    #[inline]
    pub(super) fn allreduce(&mut self) -> Result<()> {
        let (request, size) = (self.request, self.topology.size());
        let (input, output) = (request.source().first(request.len), request.output.first(request.len));
        // Two members move the same bytes either way.
        if size <= 2 || !self.is_for_ring(request.len) {
            return self.allreduce_small(input, output);
        }
        let element = request.reducer.map_or(1, |reducer| reducer.element);
        let (each, extra) = (request.len / element / size, request.len / element % size);
        let share = move |whole: Span, place: usize| {
            whole.part(
                (place * each + place.min(extra)) * element,
                (each + usize::from(place < extra)) * element,
            )
        };
        self.reduce_scatter_by_ring(|place| share(input, place), |_, place| share(output, place));
        self.allgather_by_ring(|place| share(output, place));
        Ok(())
    }

    pub(super) fn reduce_scatter(&mut self) -> Result<()> {
        let (request, topology) = (self.request, self.topology);
        let part = |place: usize| request.part(request.source(), topology.order[place]);
        let lengths = (0..topology.size()).map(|place| part(place).len);
        let (total, output) = (lengths.clone().sum(), request.output.first(part(topology.place()).len));
        let result = if topology.size() > 1 && self.is_for_ring(total) {
            // Each step sends from one half what the last has left there.
            let longest = lengths.max().unwrap_or(0);
            let scratch = self.scratch(longest * (topology.size() - 1).min(2))?;
            let is_apart = (0..topology.size()).all(|place| !part(place).overlaps(output));
            let sum = |step: usize, place| match is_apart && place == topology.place() {
                true => output,
                false => scratch.part(step % 2 * longest, part(place).len),
            };
            self.reduce_scatter_by_ring(part, sum);
            sum(topology.size() - 2, topology.place())
        } else {
            let (scratch, mut offset, mut own) = (self.scratch(total)?, 0, output);
            for place in 0..topology.size() {
                let packed = scratch.part(offset, part(place).len);
                self.plan.copy(part(place), packed);
                (offset, own) = (offset + packed.len, if place == topology.place() { packed } else { own });
            }
            self.plan.end_step();
            self.allreduce_by_doubling(scratch, scratch);
            own
        };
        self.plan.copy(result, output);
        Ok(())
    }

    /// Steps in which each `part` goes round the ring, and ends as the `sum` of its own place in the last step.
    fn reduce_scatter_by_ring(&mut self, part: impl Fn(usize) -> Span, sum: impl Fn(usize, usize) -> Span) {
        let (own, size) = (self.topology.place(), self.topology.size());
        let mut sent = part((own + size - 1) % size);
        for step in 0..size - 1 {
            let place = (own + 2 * size - step - 2) % size;
            self.pass_round(
                sent,
                Action::Combine { own: part(place).start, is_own_first: false },
                sum(step, place),
            );
            sent = sum(step, place);
        }
    }

    pub(super) fn allreduce_small(&mut self, input: Span, output: Span) -> Result<()> {
        let (topology, size, len) = (self.topology, self.topology.size(), input.len);
        if !FEW.contains(&size) || len > DIRECT_LEN || topology.leaders.len() > 1 {
            self.allreduce_by_doubling(input, output);
            return Ok(());
        }
        let scratch = self.scratch(size * len)?;
        let slot = |member: u32| scratch.part(member as usize * len, len);
        (1..size).for_each(|distance| _ = self.plan.send(topology.after(distance), input));
        (1..size)
            .map(|distance| topology.after(distance))
            .for_each(|other| _ = self.plan.receive(other, slot(other)));
        self.plan.copy(input, slot(topology.own));
        self.plan.end_step();
        self.plan.copy(slot(0), output);
        for member in (1..size as u32).filter(|_| len > 0) {
            self.plan.add(Action::Fold { from: slot(member).start }, 0, output, None);
        }
        Ok(())
    }

    fn allreduce_by_doubling(&mut self, input: Span, output: Span) {
        let topology = self.topology;
        if !topology.has_two_levels() {
            return self.double(&topology.order, topology.place(), input, output);
        }
        let (tree, members) = Self::host_tree(topology);
        let children = tree.children().map(|nodes| members[nodes.start]);
        let sum = self.pass_up(children, tree.parent().map(|node| members[node]), input, output);
        if tree.node == 0 {
            self.double(&topology.leaders, topology.host, sum, output);
        }
        self.spread_in_host(output);
    }

    /// Recursive doubling among `members`, of which this is the `own`. Those past a power of two each leave it to another.
    #[inline(always)]
    fn double(&mut self, members: &[u32], own: usize, mut sum: Span, output: Span) {
        let (plan, core) = (&mut *self.plan, 1 << members.len().ilog2());
        if own >= core {
            let send = plan.send(members[own - core], sum);
            plan.add(Action::Receive, members[own - core], output, Some(send));
            return plan.end_step();
        }
        let extra = members.get(own + core).copied();
        if let Some(extra) = extra {
            plan.add(Action::Combine { own: sum.start, is_own_first: true }, extra, output, None);
            plan.end_step();
            sum = output;
        }
        for partner in (0..core.ilog2()).map(|round| own ^ 1 << round) {
            plan.exchange(
                members[partner],
                sum,
                Action::Combine { own: sum.start, is_own_first: own < partner },
                output,
            );
            plan.end_step();
            sum = output;
        }
        plan.copy(sum, output);
        extra.into_iter().for_each(|extra| _ = plan.send(extra, output));
        plan.end_step();
    }
}
