//! A context's parameters, given what an MPI's launcher has left in the environment.

use std::env;

use corewire::{
    Options, Result,
    raw::{HELPER_THREAD, LOG, NETWORK, TRANSPORTS},
};

/// The first that is set numbers the lines of `COREWIRE_STATS`.
const RANKS: [&str; 4] = ["COREWIRE_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];
/// The ranks on this host, and in the job: under Hydra, and under Open MPI's `mpirun`.
const SIZES: [[&str; 2]; 2] =
    [["MPI_LOCALNRANKS", "PMI_SIZE"], ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"]];
/// Either is set in a job that another has spawned, perhaps from another host.
const PARENTS: [&str; 2] = ["PMI_SPAWNED", "OMPI_PARENT_PORT"];

/// The options for an endpoint. As in a join, it opens no network if shared memory should reach every peer.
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
    let is_local = !wants_remote || is_on_one_host(|name| env::var(name).ok());
    let allows = |transport| options.config().has(&TRANSPORTS, transport);
    if is_local && allows("shm") && !options.config().has(&NETWORK, "on") {
        let local = if allows("self") { "self,shm" } else { "shm" };
        return options.set(TRANSPORTS.name, local);
    }
    Ok(options.for_short_address())
}

/// Whether `COREWIRE_LOG` asks for each choice to be explained.
pub fn is_verbose(options: &Options) -> bool {
    ["info", "debug"].iter().any(|level| options.config().has(&LOG, level))
}

/// Whether a thread may be started that nobody has asked for.
pub fn allows_threads(options: &Options) -> bool {
    options.config().is_on(&HELPER_THREAD)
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
