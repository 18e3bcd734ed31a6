//! Groups and their collectives.

mod collectives;
mod model;

use corewire::{Context, ErrorKind, Peer, Result};

use self::model::{Member, Outcomes};
use crate::{Job, Subject, dice::Dice, jobs};

const GROUPS: u64 = 3;

pub(crate) fn all(subject: &Subject) -> Vec<Job> {
    if subject.alone {
        return jobs![subject, 1; collectives::agree_with_the_model].into();
    }
    let mut all = Vec::from(jobs![subject, 3;
        collectives::agree_with_the_model,
        collectives::go_on_while_a_member_computes_unless_they_need_its_function,
        collectives::that_differ_break_the_group_for_all,
        collectives::are_cancelled_by_a_close,
    ]);
    all.extend(jobs![subject.without_helper(), 3; collectives::need_nothing_of_a_member_whose_own_has_ended]);
    all.extend(jobs![subject, 2;
        collectives::keep_a_root_from_running_far_ahead,
        collectives::outlast_a_free_but_not_an_abort,
    ]);
    all.extend(jobs![subject.mortal(), 3;
        collectives::fail_at_a_death_whatever_the_living_do,
        collectives::fail_at_a_death_before_their_group_is_open,
    ]);
    all
}

/// Some overlapping groups of the ranks that a `seed` chooses, on which it runs the collectives that it chooses.
#[derive(Debug)]
pub struct Trial<'a> {
    context: &'a Context,
    dice: Dice,
    /// The ranks in each group, and this one's side of it.
    groups: Vec<(Vec<usize>, Option<Member>)>,
    /// It differs between the ranks.
    own_dice: Dice,
}

impl<'a> Trial<'a> {
    /// Every rank calls this, with its own numbers for the `ranks`.
    pub fn new(context: &'a Context, ranks: &[Peer], seed: u64) -> Result<Self> {
        let mut dice = Dice::new(&[seed, ranks.len() as u64]);
        let own = ranks.iter().position(|&peer| peer == context.rank()).expect("this context is a rank");
        let mut groups: Vec<_> = (0..GROUPS)
            .map(|id| {
                let mut members = Vec::from_iter(0..ranks.len());
                (1..members.len()).for_each(|last| members.swap(last, dice.below(last + 1)));
                members.truncate(if id == 0 { ranks.len() } else { 1 + dice.below(ranks.len()) });
                (members, None)
            })
            .collect();
        // The ranks make them in different orders.
        for id in (0..GROUPS).map(|turn| (turn + own as u64) % GROUPS) {
            let (members, side) = &mut groups[id as usize];
            if let Some(index) = members.iter().position(|&member| member == own) {
                let group =
                    context.group(&Vec::from_iter(members.iter().map(|&member| ranks[member])), id)?;
                *side = Some(Member { group, own: index, size: members.len() });
            }
        }
        Ok(Self { context, dice, groups, own_dice: Dice::new(&[seed, own as u64, 1]) })
    }

    /// Runs a few collectives on each group at once. Gives the ranks of each group that has failed, and how.
    pub fn round(&mut self) -> Result<Vec<(Vec<usize>, ErrorKind)>> {
        let (mut all, first) = (Vec::new(), self.own_dice.below(self.groups.len()));
        let seeds: Vec<Vec<_>> = self
            .groups
            .iter()
            .map(|_| (0..1 + self.dice.below(3)).map(|_| self.dice.roll()).collect())
            .collect();
        let mut order: Vec<_> = self
            .groups
            .iter()
            .zip(seeds)
            .filter_map(|((ranks, member), seeds)| Some((ranks, (*member)?, seeds)))
            .collect();
        let count = order.len();
        order.rotate_left(first % count);
        for (turn, (ranks, member, seeds)) in order.into_iter().enumerate() {
            let outcomes = Outcomes::default();
            // A call may block only once this rank has started all that others could be waiting for.
            let blocks = turn + 1 == count && self.own_dice.one_in(2);
            seeds.iter().for_each(|&seed| member.start(self.context, seed, blocks, &outcomes));
            all.push((ranks, outcomes, seeds.len()));
        }
        let mut failures = Vec::new();
        for (ranks, outcomes, count) in all {
            let error = outcomes.take(self.context, count)?.into_iter().find_map(Result::err);
            failures.extend(
                error
                    .inspect(|error| eprintln!("{ranks:?}: {error}"))
                    .map(|error| (ranks.clone(), error.kind())),
            );
        }
        Ok(failures)
    }

    /// Runs so many `rounds`, in which none may fail, and frees the groups.
    pub fn pass(mut self, rounds: usize) -> Result<()> {
        for _ in 0..rounds {
            assert_eq!(self.round()?, []);
        }
        self.groups
            .iter()
            .filter_map(|(_, member)| *member)
            .try_for_each(|member| self.context.free_group(member.group))
    }
}
