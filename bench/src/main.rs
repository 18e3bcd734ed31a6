//! `corewire-bench`: measures corewire through its C interface.
//!
//! The names of the figures, the work behind each and the timing method are in `yardstick/README.md`. The
//! programs beside that page do the same work with other libraries, and with none.

mod api;
mod buffer;
mod cpus;
mod crew;
mod curve;
mod figure;
mod mapping;
mod pair;
mod plot;
mod probe;
mod progress;
mod sizes;
mod slices;
mod suites;

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, bail, ensure};
use clap::{Parser, ValueEnum};

use crate::{
    api::Context,
    figure::{Figure, Format},
    pair::Pair,
    progress::Progress,
    sizes::Sizes,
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
    /// What to measure [default: every suite that can run, but the sweep]
    #[arg(value_name = "SUITE")]
    suites: Vec<Suite>,
    /// How to print the figures
    #[arg(long, default_value = "table")]
    format: Format,
    /// Run a sweep of these sizes, such as 0,100,4k..1m. A range has its ends, and the usual sizes between them
    #[arg(long, value_name = "LIST")]
    sizes: Option<Sizes>,
    /// Run a sweep, and draw it in this .svg file, or in two files in this directory
    #[arg(long, value_name = "PATH")]
    plot: Option<PathBuf>,
    /// Measure nothing, and print or draw the figures that --format json gave earlier
    #[arg(long, value_name = "FILE", conflicts_with_all = ["suites", "sizes"])]
    from: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // One write, so that the lines of different ranks do not mix.
            let _ = io::stderr().write_all(format!("corewire-bench: {error:#}\n").as_bytes());
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { mut suites, format, sizes, plot, from }: Arguments) -> Result<()> {
    if (sizes.is_some() || plot.is_some()) && !suites.contains(&Suite::Sweep) {
        suites.push(Suite::Sweep);
    }
    let figures = match from {
        Some(path) => {
            Some(read(&path).with_context(|| format!("cannot read figures from {}", path.display()))?)
        }
        None => measure(suites, &sizes.unwrap_or_default())?,
    };
    let Some(mut figures) = figures else { return Ok(()) };
    curve::add_worst_steps(&mut figures);
    match format.write(&figures, &mut io::stdout().lock()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written.context("cannot print the figures")?,
    }
    plot.map_or(Ok(()), |path| plot::write(&figures, &path))
}

fn read(path: &Path) -> Result<Vec<Figure>> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// In a job, only rank 0 gets the figures.
fn measure(mut suites: Vec<Suite>, sizes: &Sizes) -> Result<Option<Vec<Figure>>> {
    let in_job = ["COREWIRE_SIZE", "PMIX_RANK"].into_iter().any(|name| env::var_os(name).is_some());
    if suites.is_empty() {
        let can_run = |suite: &&Suite| !in_job || matches!(suite.plan(), Plan::Pair(_));
        suites.extend(Suite::value_variants().iter().filter(can_run).filter(|&&suite| suite != Suite::Sweep));
    }
    if in_job { join_job(&suites, sizes) } else { start_ranks(&suites, sizes).map(Some) }
}

/// Gives each suite new processes, so that its figures do not depend on the suites before it.
fn start_ranks(suites: &[Suite], sizes: &Sizes) -> Result<Vec<Figure>> {
    cpus::require_two()?;
    let (progress, mut figures) = (Progress::show(suites.len()), Vec::new());
    for (done, suite) in suites.iter().enumerate() {
        progress.start_suite(done, suite);
        let measured = match suite.plan() {
            Plan::Pair(measure) => crew::launch(2, |seat| {
                let context = seat.open()?;
                measure(&Pair::meet(context, seat.rank, seat.connect(context, 1 - seat.rank)?)?, sizes)
            })
            .map(|mut ranks| ranks.swap_remove(0)),
            Plan::OwnRanks(measure) => measure(),
        };
        figures.extend(measured.with_context(|| suite.to_string())?);
    }
    Ok(figures)
}

/// Ranks beyond the first two sleep in the last barrier.
fn join_job(suites: &[Suite], sizes: &Sizes) -> Result<Option<Vec<Figure>>> {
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
        let progress = pair.leads.then(|| Progress::show(plans.len()));
        for (done, (suite, measure)) in plans.into_iter().enumerate() {
            progress.iter().for_each(|progress| progress.start_suite(done, suite));
            figures.extend(measure(&pair, sizes).with_context(|| format!("{suite}: rank {rank}"))?);
        }
    }
    context.barrier()?;
    Ok((rank == 0).then_some(figures))
}
