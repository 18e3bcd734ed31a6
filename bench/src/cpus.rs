//! Gives each of the two measured ranks a CPU of its own. They poll, so on one CPU each message would wait
//! for the scheduler.

use anyhow::{Context as _, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Fails unless this process may use two CPUs.
pub fn require_two() -> Result<()> {
    let cpus = allowed()?;
    ensure!(cpus.len() >= 2, "two CPUs are needed, but only CPU {} is allowed (see taskset)", cpus[0]);
    Ok(())
}

/// Pins this process to the `rank`th of the CPUs that it may use, and returns that CPU.
pub fn pin(rank: usize) -> Result<usize> {
    let cpus = allowed()?;
    let (cpu, mut only) = (cpus[rank % cpus.len()], CpuSet::new());
    only.set(cpu);
    sched_setaffinity(None, &only).with_context(|| format!("cannot pin to CPU {cpu}"))?;
    Ok(cpu)
}

/// Confines this process to the first two CPUs that it may use.
pub fn keep_to_two() -> Result<()> {
    let mut two = CpuSet::new();
    allowed()?.into_iter().take(2).for_each(|cpu| two.set(cpu));
    sched_setaffinity(None, &two).context("cannot keep to two CPUs")
}

fn allowed() -> Result<Vec<usize>> {
    let set = sched_getaffinity(None).context("cannot list the allowed CPUs")?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}
