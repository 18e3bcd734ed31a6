//! `corewire-bench`: measures corewire through its C interface.
//!
//! The names of the figures, the work behind each and the timing method are in `yardstick/README.md`. The
//! programs beside that page do the same work with other libraries, and with none.

mod api;
mod buffer;
mod cpus;
mod crew;
mod figure;
mod mapping;
mod pair;
mod probe;
mod slices;
mod suites;

use std::{env, io, process::ExitCode};

use anyhow::{Context as _, Result, bail, ensure};
use clap::{Parser, ValueEnum};

use crate::{
    api::Context,
    figure::{Figure, Format},
    pair::Pair,
    suites::{Plan, Suite},
};

/// Measures corewire through its C interface.
///
/// It starts two ranks of its own, each pinned to a CPU. Under `corewire run`, mpirun or srun, or if
/// COREWIRE_SIZE is set, it joins that job instead, and measures between ranks 0 and 1.
///
/// The CPUs of a virtual machine move, so each figure is given for each placement that was seen: same-core,
/// near (a shared cache), far or remote.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// What to measure [default: every suite that can run]
    #[arg(value_name = "SUITE")]
    suites: Vec<Suite>,
    /// How to print the figures
    #[arg(long, default_value = "table")]
    format: Format,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("corewire-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { mut suites, format }: Arguments) -> Result<()> {
    let in_job = ["COREWIRE_SIZE", "PMIX_RANK"].into_iter().any(|name| env::var_os(name).is_some());
    if suites.is_empty() {
        let can_run = |suite: &&Suite| !in_job || matches!(suite.plan(), Plan::Pair(_));
        suites.extend(Suite::value_variants().iter().filter(can_run));
    }
    let figures = if in_job { join_job(&suites)? } else { Some(start_ranks(&suites)?) };
    let Some(figures) = figures else { return Ok(()) };
    match format.write(&figures, &mut io::stdout().lock()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the figures"),
    }
}

/// Gives each suite new processes, so that its figures do not depend on the suites before it.
fn start_ranks(suites: &[Suite]) -> Result<Vec<Figure>> {
    cpus::require_two()?;
    let mut figures = Vec::new();
    for suite in suites {
        let measured = match suite.plan() {
            Plan::Pair(measure) => crew::launch(2, |seat| {
                let context = seat.open()?;
                measure(&Pair::meet(context, seat.rank, seat.connect(context, 1 - seat.rank)?)?)
            })
            .map(|mut ranks| ranks.swap_remove(0)),
            Plan::OwnRanks(measure) => measure(),
        };
        figures.extend(measured.with_context(|| suite.to_string())?);
    }
    Ok(figures)
}

/// Returns the figures on rank 0 only. Ranks beyond the first two sleep in the last barrier.
fn join_job(suites: &[Suite]) -> Result<Option<Vec<Figure>>> {
    let plan = |suite: &Suite| match suite.plan() {
        Plan::Pair(measure) => Ok((*suite, measure)),
        Plan::OwnRanks(_) => bail!("the {suite} suite starts its own ranks: run it outside a job"),
    };
    let plans = suites.iter().map(plan).collect::<Result<Vec<_>>>()?;
    let context = Context::join()?;
    let (rank, size) = (context.rank()?, context.size()?);
    ensure!(size >= 2, "this job has 1 rank, and 2 are needed: start more, or unset COREWIRE_SIZE");
    let mut figures = Vec::new();
    if rank < 2 {
        let partner = 1 - rank as u32;
        context.depend_on(partner)?;
        let pair = Pair::meet(&context, rank, partner)?;
        for (suite, measure) in plans {
            figures.extend(measure(&pair).with_context(|| format!("{suite}: rank {rank}"))?);
        }
    }
    context.barrier()?;
    Ok((rank == 0).then_some(figures))
}
