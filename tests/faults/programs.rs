//! The C programs that tests of containers, limits and the machine share, and what they print.

use std::process::Command;

use crate::harness::{CProgram, Linkage, Transport, command};

/// The words that take every privilege from the command after them, also as root.
pub const UNPRIVILEGED: &str = "setpriv --inh-caps=-all --bounding-set=-all";

pub fn build(name: &str) -> CProgram {
    CProgram::build(&format!("tests/faults/{name}.c"), Linkage::Shared)
}

/// Runs a script that has the built commands on its path.
pub fn shell(script: &str) -> Command {
    let mut shell = command("sh");
    shell.args(["-ec", script]).env("PATH", crate::launch::path());
    shell
}

/// The environment that leaves ranks shared memory and `network`, on any interface.
pub fn beside_shm(network: Transport) -> Vec<(&'static str, String)> {
    let widen = |(name, value): (&'static str, &str)| match name {
        "COREWIRE_TRANSPORTS" => (name, format!("shm,{value}")),
        "COREWIRE_INTERFACES" => (name, String::new()),
        _ => (name, value.to_owned()),
    };
    network.variables().into_iter().map(widen).collect()
}

pub fn name(transport: Transport) -> String {
    format!("{transport:?}").to_lowercase()
}

/// How `rank` has described its path to `peer`.
#[track_caller]
pub fn path(report: &str, rank: usize, peer: usize) -> &str {
    let prefix = format!("rank {rank} -> rank {peer}: ");
    report.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap_or_else(|| panic!("{report}"))
}

/// Every ordered pair of different ranks.
pub fn pairs(ranks: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..ranks)
        .flat_map(move |rank| (0..ranks).map(move |peer| (rank, peer)))
        .filter(|(rank, peer)| rank != peer)
}

/// The sum of a counter over the ranks' lines of statistics.
pub fn total(statistics: &str, counter: &str) -> u64 {
    let value = |word: &str| word.strip_prefix(counter)?.strip_prefix('=')?.parse::<u64>().ok();
    statistics.split_whitespace().filter_map(value).sum()
}
