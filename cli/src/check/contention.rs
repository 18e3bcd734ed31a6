//! Every rank draws tickets from one word at once, whatever its path there. No ticket may be lost or drawn twice.

use anyhow::{Context as _, Result, ensure};
use corewire::{AtomicOp, ErrorKind, Key, RegionFlags, Target};

use super::{job::Job, memory::Memory};

const DRAWS: usize = 40;
/// Where the two words lie.
const WIDE: usize = 0;
const NARROW: usize = 8;

/// In each pass a different rank has the words, first in the CPU's domain and then in the NIC's, if it has one.
pub fn check(job: &Job, pass: u64) -> Result<()> {
    let (context, group) = (&job.context, job.context.job());
    let owner = group[pass as usize % group.len()];
    Memory::each(|memory| {
        [RegionFlags::empty(), RegionFlags::NIC_ATOMICS].into_iter().try_for_each(|domain| {
            let region = memory.make(context, 16, domain)?;
            let keys = gather(job, region.key().as_bytes())?;
            let key = Key::from_bytes(&keys[owner.index() * Key::SIZE..][..Key::SIZE])?;
            let may_refuse = !domain.is_empty();
            compete(job, may_refuse, |draw| draw_wide(job, key.at(owner, WIDE), draw)).context("64 bits")?;
            compete(job, may_refuse, |_| {
                context.fetch_and_wait(key.at(owner, NARROW), AtomicOp::Add, 1u32).map(u64::from)
            })
            .context("32 bits")?;
            Ok(context.deregister_and_wait(&region)?)
        })
    })
}

/// By an add and by a compare-and-swap in turn, since a path may run them in different ways.
fn draw_wide(job: &Job, word: Target<'_>, draw: usize) -> corewire::Result<u64> {
    if draw.is_multiple_of(2) {
        return job.context.fetch_and_wait(word, AtomicOp::Add, 1);
    }
    let mut guess = 0;
    loop {
        match job.context.compare_swap_and_wait(word, guess, guess + 1)? {
            found if found == guess => return Ok(found),
            found => guess = found,
        }
    }
}

/// A NIC may lack a width, but then it must refuse it to every rank, the owner too.
fn compete(job: &Job, may_refuse: bool, draw: impl Fn(usize) -> corewire::Result<u64>) -> Result<()> {
    const REFUSED: u64 = u64::MAX;
    let own = match (0..DRAWS).map(draw).collect() {
        Err::<_, corewire::Error>(error) if may_refuse && error.kind() == ErrorKind::Unsupported => {
            vec![REFUSED; DRAWS]
        }
        tickets => tickets?,
    };
    let all = gather(job, own.into_iter().map(u64::to_le_bytes).collect::<Vec<_>>().as_flattened())?;
    let mut tickets: Vec<_> = all.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    tickets.sort_unstable();
    if tickets[0] != REFUSED {
        for (expected, ticket) in (0..).zip(tickets) {
            ensure!(ticket != REFUSED, "only some ranks were refused");
            ensure!(ticket == expected, "ticket {ticket} was drawn in place of {expected}");
        }
    }
    Ok(())
}

/// Every rank's `part`, end to end. They all have the same length.
fn gather(job: &Job, part: &[u8]) -> Result<Vec<u8>> {
    let group = job.context.job();
    let mut all = vec![0; part.len() * group.len()];
    job.context.allgatherv(&group, part, &vec![part.len(); group.len()], &mut all)?;
    Ok(all)
}
