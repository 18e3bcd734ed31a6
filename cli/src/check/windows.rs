//! Windows over the whole job. Every rank adds to one word at every member, and broadcasts to them all.

use std::{cell::Cell, rc::Rc, sync::atomic::Ordering::Acquire};

use anyhow::{Context as _, Result, ensure};
use corewire::{AtomicOp, Peer, RegionFlags, Signal, Status, Window};

use super::{
    job::Job,
    memory::{Memory, read},
    sample::{compare, data},
};

/// A member's region has two words, and then a part for each rank.
const SUM: usize = 0;
const BROADCASTS: usize = 8;
const PART: usize = 40_000;
const ADDS: u64 = 100;

pub fn check(job: &Job, pass: u64) -> Result<()> {
    let (context, group) = (&job.context, job.context.job());
    let len = part_of(Peer(context.size()));
    Memory::each(|memory| {
        let window = match memory {
            Memory::Allocated => context.allocate_window(&group, len, RegionFlags::ALL_RIGHTS)?,
            _ => context.register_window(&group, vec![0; len], RegionFlags::ALL_RIGHTS)?,
        };
        if pass == 0 {
            crate::print(&format!(
                "rank {}, window on {} memory: {window}\n",
                context.rank().0,
                memory.name()
            ))?;
        }
        add(job, &window)?;
        broadcast(job, &window, |sender| data((pass, memory, sender), PART)).context("a broadcast")?;
        Ok(context.free_window(window)?)
    })
}

fn part_of(rank: Peer) -> usize {
    16 + rank.index() * PART
}

fn add(job: &Job, window: &Window) -> Result<()> {
    for _ in 0..ADDS {
        for member in job.peers() {
            job.start(|| job.context.atomic(window.at(member.index(), SUM), AtomicOp::Add, 1u64))?;
        }
    }
    job.context.sync()?;
    let (found, expected) = (window.region().word(SUM).load(Acquire), ADDS * u64::from(job.context.size()));
    ensure!(found == expected, "{expected} atomic adds came to {found}");
    Ok(())
}

/// The source is this rank's own part, which it wipes as soon as it is told that it may.
fn broadcast(job: &Job, window: &Window, data_of: impl Fn(Peer) -> Vec<u8>) -> Result<()> {
    let (rank, region) = (job.context.rank(), window.region());
    let (start, others) = (part_of(rank), || job.peers().filter(|&peer| peer != rank));
    let targets = others().map(|peer| window.at(peer.index(), start));
    let targets: Vec<_> = targets.map(|target| (target, Signal::bump(target.key, BROADCASTS))).collect();
    let outcome = Rc::new(Cell::new(None));
    region.write(start, &data_of(rank));
    let status = job.start_with_status(|| {
        let report = outcome.clone();
        job.context
            .broadcast(region.slice(start..start + PART), &targets, move |_, result| report.set(Some(result)))
    })?;
    if status == Status::Queued {
        job.wait_for(|| outcome.take())??;
    }
    region.write(start, &vec![0; PART]);
    job.wait_for(|| (region.word(BROADCASTS).load(Acquire) == targets.len() as u64).then_some(()))?;
    others().try_for_each(|peer| compare("part", &read(region, part_of(peer), PART), &data_of(peer)))
}
