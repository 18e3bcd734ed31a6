//! The collectives that have a root.

use corewire_btl::Result;

use super::{Action, Planner, Span, WIDTH};
use crate::proto::coll::topology::Tree;

/// A chain pays once the data has so many bytes for each member, since each must fill before the next starts.
const CHAIN_SHARE: usize = 32 << 10;
/// Parts up to this size are gathered and scattered through a tree, in a group of more than [`FEW`].
const TREE_PART: usize = 2 << 10;
const FEW: usize = 4;

impl<'a> Planner<'a> {
    #[inline]
    pub(super) fn broadcast(&mut self) {
        let (request, tree) = (self.request, self.tree());
        let bytes = request.output.first(request.len);
        if tree.node() == 0 {
            self.plan.copy(request.source().first(request.len), bytes);
        }
        match self.chain(&tree) {
            Some((previous, next)) => self.pass_down(previous, next.into_iter(), bytes),
            None => self.pass_down(
                tree.parent(),
                tree.children().rev().map(|nodes| tree.member(nodes.start)),
                bytes,
            ),
        }
    }

    pub(super) fn reduce(&mut self) -> Result<()> {
        let (request, tree) = (self.request, self.tree());
        let (input, chain) = (request.source().first(request.len), self.chain(&tree));
        let is_leaf = chain.map_or_else(|| tree.children().next().is_none(), |(_, next)| next.is_none());
        let sums = if tree.node() == 0 || is_leaf {
            request.output.first(request.len)
        } else {
            self.scratch(request.len)?
        };
        let sum = match chain {
            Some((previous, next)) => self.pass_up(next.into_iter(), previous, input, sums),
            None => self.pass_up(
                tree.children().map(|nodes| tree.member(nodes.start)),
                tree.parent(),
                input,
                sums,
            ),
        };
        if tree.node() == 0 {
            self.plan.copy(sum, sums);
        }
        Ok(())
    }

    pub(super) fn gather(&mut self) -> Result<()> {
        let (request, tree, len) = (self.request, self.tree(), self.request.len);
        let (input, place) =
            (request.source().first(len), |node| request.part(&request.output, tree.member(node)));
        if tree.node() == 0 && request.input.is_some() {
            self.plan.copy(input, place(0));
        }
        if !self.is_for_tree() {
            self.meet_root(&tree, (Action::Send, input), (Action::Receive, place));
            return Ok(());
        }
        let (own, end) =
            (tree.node(), tree.children().next_back().map_or(tree.node() + 1, |nodes| nodes.end));
        let packed = self.scratch((end - own) * len)?;
        for nodes in tree.children() {
            self.plan
                .receive(tree.member(nodes.start), packed.part((nodes.start - own) * len, nodes.len() * len));
        }
        self.plan.end_step();
        match tree.parent() {
            Some(parent) => {
                self.plan.copy(input, packed.part(0, len));
                self.plan.send(parent, packed);
            }
            None => (1..end).for_each(|node| self.plan.copy(packed.part(node * len, len), place(node))),
        }
        Ok(())
    }

    pub(super) fn scatter(&mut self) -> Result<()> {
        let (request, tree, len) = (self.request, self.tree(), self.request.len);
        let (output, place) =
            (request.output.first(len), |node| request.part(request.source(), tree.member(node)));
        if self.is_for_tree() {
            let (own, end) =
                (tree.node(), tree.children().next_back().map_or(tree.node() + 1, |nodes| nodes.end));
            let packed = self.scratch((end - own) * len)?;
            match tree.parent() {
                Some(parent) => {
                    self.plan.receive(parent, packed);
                    self.plan.end_step();
                    self.plan.copy(packed.part(0, len), output);
                }
                None => (1..end).for_each(|node| self.plan.copy(place(node), packed.part(node * len, len))),
            }
            for nodes in tree.children().rev() {
                self.plan.send(
                    tree.member(nodes.start),
                    packed.part((nodes.start - own) * len, nodes.len() * len),
                );
            }
        } else {
            self.meet_root(&tree, (Action::Receive, output), (Action::Send, place));
        }
        if tree.node() == 0 && request.input.is_some() {
            self.plan.end_step();
            self.plan.copy(place(0), output);
        }
        Ok(())
    }

    /// A step in which `bytes` come from the `parent`, and go on to the `children` as they do.
    #[inline(always)]
    pub(super) fn pass_down(
        &mut self,
        parent: Option<u32>,
        children: impl Iterator<Item = u32>,
        bytes: Span,
    ) {
        let receive = parent.map(|parent| self.plan.receive(parent, bytes));
        children.for_each(|child| _ = self.plan.add(Action::Send, child, bytes, receive));
        self.plan.end_step();
    }

    /// A step in which the `children`'s data is combined with the `input` in `sums`, and goes on to the `parent`. Returns
    /// where the result is.
    pub(super) fn pass_up(
        &mut self,
        children: impl Iterator<Item = u32>,
        parent: Option<u32>,
        input: Span,
        sums: Span,
    ) -> Span {
        let (mut sum, mut last) = (input, None);
        for child in children {
            last = Some(self.plan.add(
                Action::Combine { own: sum.start, is_own_first: true },
                child,
                sums,
                last,
            ));
            sum = sums;
        }
        parent.into_iter().for_each(|parent| _ = self.plan.add(Action::Send, parent, sum, last));
        self.plan.end_step();
        sum
    }

    /// Steps in which the root deals with each other member in turn, whose part is at `place` of its node.
    fn meet_root(
        &mut self,
        tree: &Tree<'_>,
        others: (Action, Span),
        (action, place): (Action, impl Fn(usize) -> Span),
    ) {
        if tree.node() > 0 {
            self.plan.add(others.0, tree.member(0), others.1, None);
            return;
        }
        for node in 1..self.topology.size() {
            self.plan.add(action, tree.member(node), place(node), None);
            if node % WIDTH == 0 {
                self.plan.end_step();
            }
        }
    }

    #[inline(always)]
    fn tree(&self) -> Tree<'a> {
        Tree::new(self.topology, self.request.root as u32)
    }

    fn is_for_tree(&self) -> bool {
        !self.request.is_varying && self.request.len <= TREE_PART && self.topology.size() > FEW
    }

    /// The members before and after this one, if the data is long enough for a chain.
    #[inline(always)]
    fn chain(&self, tree: &Tree<'_>) -> Option<(Option<u32>, Option<u32>)> {
        let (node, size) = (tree.node(), self.topology.size());
        (self.request.len >= CHAIN_SHARE * size).then(|| {
            (
                node.checked_sub(1).map(|node| tree.member(node)),
                (node + 1 < size).then(|| tree.member(node + 1)),
            )
        })
    }
}
