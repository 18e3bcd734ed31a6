//! A context's parameters, given what an MPI's launcher has left in the environment.

use std::{env, time::Duration};

use corewire::{
    Options, Result,
    raw::{CLOSE_TIMEOUT, HELPER_THREAD, LOG, NETWORK, TRANSPORTS},
};

/// The first that is set numbers the lines of `COREWIRE_STATS`.
const RANKS: [&str; 4] = ["COREWIRE_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];
/// The ranks on this host, and in the job: under Hydra, and under Open MPI's `mpirun`.
const SIZES: [[&str; 2]; 2] =
    [["MPI_LOCALNRANKS", "PMI_SIZE"], ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"]];
/// Either is set in a job that another has spawned, perhaps from another host.
const PARENTS: [&str; 2] = ["PMI_SPAWNED", "OMPI_PARENT_PORT"];
/// With `1` the user promises that endpoints reach only the ranks of their own job. `corewire exec` sets it.
const JOB_ONLY: &str = "FI_COREWIRE_JOB_ONLY";
/// What `COREWIRE_CLOSE_TIMEOUT=auto` gives a context that has joined no job.
const PATIENCE: Duration = Duration::from_secs(30);

/// The options for an endpoint. As in a join, it opens no network if shared memory is to reach every peer.
pub fn options(wants_remote: bool) -> Result<Options> {
    let mut options = Options::new()?;
    // libfabric has no disconnect that such a write could hold up.
    if env::var_os("COREWIRE_PEER_WRITES").is_none() {
        options = options.set("peer_writes", "all")?;
    }
    let number = |name: &str| env::var(name).ok()?.parse::<u32>().ok();
    if let Some(rank) = RANKS.into_iter().find_map(number) {
        options = options.set("rank", &rank.to_string())?;
    }
    if (!wants_remote || has_only_local_peers()) && may_leave_out_network(&options) {
        let local = if options.config().has(&TRANSPORTS, "self") { "self,shm" } else { "shm" };
        return options.set(TRANSPORTS.name, local);
    }
    Ok(options.for_short_address())
}

/// Whether an endpoint opens no network, whatever it asks for.
pub fn is_confined(options: &Options) -> bool {
    has_only_local_peers() && may_leave_out_network(options)
}

/// How long a close waits for peers that show no progress.
pub fn patience(options: &Options) -> Duration {
    match options.config().time_or_word(&CLOSE_TIMEOUT) {
        Ok(time) => time,
        Err("never") => Duration::MAX,
        Err(_) => PATIENCE,
    }
}

/// Whether `COREWIRE_LOG` asks for each choice to be explained.
pub fn is_verbose(options: &Options) -> bool {
    ["info", "debug"].iter().any(|level| options.config().has(&LOG, level))
}

/// Whether a thread may be started that nobody has asked for.
pub fn allows_threads(options: &Options) -> bool {
    options.config().is_on(&HELPER_THREAD)
}

fn may_leave_out_network(options: &Options) -> bool {
    options.config().has(&TRANSPORTS, "shm") && !options.config().has(&NETWORK, "on")
}

fn has_only_local_peers() -> bool {
    env::var_os(JOB_ONLY).is_some_and(|value| value == "1") && is_on_one_host(|name| env::var(name).ok())
}

fn is_on_one_host(variable: impl Fn(&str) -> Option<String>) -> bool {
    let sizes =
        Vec::from_iter(SIZES.iter().filter_map(|[here, all]| Some(variable(here)? == variable(all)?)));
    let is_spawned = PARENTS.iter().any(|name| variable(name).is_some_and(|value| value != "0"));
    !sizes.is_empty() && !sizes.contains(&false) && !is_spawned
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(variables: &[(&str, &str)]) -> bool {
        is_on_one_host(|name| {
            variables.iter().find(|(other, _)| *other == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn a_job_is_on_one_host_only_if_its_launcher_says_so() {
        assert!(judge(&[("MPI_LOCALNRANKS", "4"), ("PMI_SIZE", "4")]));
        assert!(!judge(&[("MPI_LOCALNRANKS", "2"), ("PMI_SIZE", "4")]));
        assert!(!judge(&[("MPI_LOCALNRANKS", "4"), ("PMI_SIZE", "4"), ("PMI_SPAWNED", "1")]));
        assert!(!judge(&[("PMI_SIZE", "4")]));
        assert!(!judge(&[]));
    }
}
