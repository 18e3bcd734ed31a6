//! Ranks exchange checked traffic of every kind while some compute, or are killed, stopped, closed and replaced.
//!
//! `CHAOS_SEED`, `CHAOS_SECONDS` and `CHAOS_KILLS` choose the run, and a test's name the network. Ranks inherit
//! the `COREWIRE_*` variables, so a run can take another provider or eager limit.

mod accesses;
mod director;
mod duet;
mod footprint;
mod mail;
mod matched;
mod network;
mod pair;
mod process;
mod rank;
mod runs;
mod sandbox;
mod script;

use std::env;

use corewire_conformance::Outcome;
use libtest_mimic::{Arguments, Trial};

use self::network::Network;

type Run = fn(Network) -> Outcome;

const RUNS: [(&str, Run); 3] = [
    ("survivors_lose_nothing_in_chaos", runs::chaos),
    ("survivors_lose_nothing_to_a_kill", runs::kills),
    ("ranks_that_compute_outlive_the_silence", runs::computing),
];

fn main() -> Outcome {
    if let Ok(role) = env::var(process::ROLE) {
        return rank::play(role.parse()?);
    }
    let is_ignored = env::var_os("CI").is_none() && !sandbox::is_allowed();
    let trials = Network::ALL.into_iter().flat_map(|network| {
        RUNS.map(|(name, run)| {
            Trial::test(format!("{network}::{name}"), move || Ok(run(network)?)).with_ignored_flag(is_ignored)
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit()
}
