//! Allgatherv, in which each rank in turn gives nothing, a little, and more than one message holds.

use anyhow::Result;
use corewire::Peer;

use super::{
    job::Job,
    sample::{compare, data},
};

const LENGTHS: [usize; 3] = [0, 13, 100_001];

pub fn check(job: &Job, pass: u64) -> Result<()> {
    let (context, group) = (&job.context, job.context.job());
    (0..LENGTHS.len()).try_for_each(|turn| {
        let part_of = |peer: &Peer| data((pass, turn, peer), LENGTHS[(peer.index() + turn) % LENGTHS.len()]);
        let parts: Vec<_> = group.iter().map(part_of).collect();
        let lengths: Vec<_> = parts.iter().map(Vec::len).collect();
        let mut all = vec![0; lengths.iter().sum()];
        context.allgatherv(&group, &parts[context.rank().index()], &lengths, &mut all)?;
        compare("gather", &all, &parts.concat())
    })
}
