//! `corewire check`: as one rank of a job, tries every operation with every peer and verifies the data.
//!
//! A pass has as many [rounds](Round) as there are ranks, and each round runs every one of [`GROUPS`]. It
//! ends with the [`COLLECTIVES`].

mod allgatherv;
mod atomics;
mod barrier;
mod channels;
mod contention;
mod counters;
mod descriptor;
mod job;
mod large;
mod memory;
mod reservations;
mod round;
mod sample;
mod small;
mod transfers;
mod windows;

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};

use self::{job::Job, round::Round};

type Group = fn(&Round<'_>) -> Result<()>;

const GROUPS: &[(&str, Group)] = &[
    ("small messages", small::check),
    ("reservations", reservations::check),
    ("large messages", large::check),
    ("sleeping on the descriptor", descriptor::check),
    ("put and get", transfers::check),
    ("atomics", atomics::check),
    ("counters", counters::check),
];

/// Takes the number of the pass.
type Collective = fn(&Job, u64) -> Result<()>;

const COLLECTIVES: &[(&str, Collective)] = &[
    ("allgatherv", allgatherv::check),
    ("windows", windows::check),
    ("atomics from every rank on one word", contention::check),
    ("a channel", channels::check),
    ("the barrier", barrier::check),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Repeat until this many seconds have passed
    #[arg(long, value_name = "S", value_parser = seconds, allow_negative_numbers = true)]
    seconds: Option<Duration>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("it must be a number of seconds, 0 or more")
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let job = Job::join()?;
    let rank = job.context.rank().0;
    check(job, arguments.seconds.unwrap_or_default()).with_context(|| format!("rank {rank} failed its check"))
}

fn check(job: Job, duration: Duration) -> Result<()> {
    let (rank, started) = (job.context.rank().0, Instant::now());
    for peer in job.peers() {
        crate::print(&format!("rank {rank} -> rank {}: {}\n", peer.0, job.context.describe(peer)?))?;
    }
    let mut passes = 0;
    loop {
        run_pass(&job, passes).with_context(|| format!("pass {}", passes + 1))?;
        passes += 1;
        if job.follow_rank_0(started.elapsed() >= duration)? {
            break;
        }
    }
    let (size, elapsed) = (job.context.size(), started.elapsed().as_secs_f64());
    job.leave()?;
    crate::print(&format!("rank {rank} of {size}: ok, passes={passes} seconds={elapsed:.2}\n"))
}

fn run_pass(job: &Job, pass: u64) -> Result<()> {
    for distance in 0..job.context.size() {
        let round = Round::new(job, pass, distance);
        for (name, group) in GROUPS {
            group(&round).with_context(|| format!("{name}, {round}"))?;
        }
    }
    COLLECTIVES.iter().try_for_each(|&(name, collective)| collective(job, pass).context(name))
}
