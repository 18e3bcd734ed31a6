//! Jobs that a launcher starts, and jobs on two of the hosts that `scripts/hosts` makes.

mod hosts;
mod pmix;
mod ptracer;

use std::{env, ffi::OsString, process::Command};

use crate::harness::{CProgram, Linkage, artifact, command, source};

/// What makes a job take ofi, where it needs a network.
const OFI: (&str, &str) = ("COREWIRE_OFI_PROVIDER", "tcp;ofi_rxm");

/// The path, with `hosts` and the built commands in front.
pub fn path() -> OsString {
    let path = env::var_os("PATH").unwrap();
    env::join_paths([source("scripts"), artifact("")].into_iter().chain(env::split_paths(&path))).unwrap()
}

/// Runs a shell script beside two hosts. It has `hosts` and the built commands on its path.
pub fn on_head(script: &str) -> Command {
    on_head_of(2, script)
}

fn on_head_of(hosts: usize, script: &str) -> Command {
    let mut head = command(source("scripts/hosts"));
    head.args([&hosts.to_string(), "sh", "-ec", script]).env("PATH", path());
    head.envs([
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("OMPI_MCA_hwloc_base_binding_policy", "none"),
        ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ]);
    head
}

fn joins() -> CProgram {
    CProgram::build("tests/launch/joins.c", Linkage::Shared)
}

/// Expects each of `size` ranks of `joins.c` to have printed `footprint`.
#[track_caller]
fn assert_joined(report: &str, size: u32, footprint: &str) {
    for rank in 0..size {
        assert!(report.contains(&format!("rank {rank} of {size}: {footprint}")), "{report}");
    }
}

/// Expects four ranks of `corewire check` to have passed, with shm within each pair and `network` between.
#[track_caller]
fn assert_checked(report: &str, network: &str) {
    for rank in 0..4 {
        for peer in (0..4).filter(|&peer| peer != rank) {
            let path = if rank / 2 == peer / 2 { "shm" } else { network };
            assert!(report.contains(&format!("rank {rank} -> rank {peer}: {path}: ")), "{report}");
        }
        assert!(report.contains(&format!("rank {rank} of 4: ok")), "{report}");
    }
}
