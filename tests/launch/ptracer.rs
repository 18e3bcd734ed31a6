//! Whom a rank names as its ptracer, for the sake of CMA under Yama.

use std::{path::PathBuf, process::Command};

use super::{on_head, path};
use crate::harness::{Run, built, command, job};

fn program() -> PathBuf {
    built("tests/launch/ptracer.c", &["-rdynamic"])
}

/// The programs of the processes that were named.
#[track_caller]
fn named(ranks: &mut Command) -> Vec<String> {
    let report = ranks.arg(program()).env("COREWIRE_TRANSPORTS", "shm").succeed().stdout;
    report.lines().filter_map(|line| Some(line.strip_prefix("ptracer ")?.to_owned())).collect()
}

fn bash(script: &str) -> Command {
    let mut bash = command("bash");
    bash.args(["-ec", script]).env("PATH", path());
    bash
}

#[test]
fn a_rank_names_its_launcher_and_not_a_wrapper_between_them() {
    assert_eq!(named(&mut job(2)), ["corewire"; 2]);
    assert_eq!(named(job(2).args(["sh", "-ec", "$0; true"])), ["corewire"; 2]);
}

#[test]
fn under_mpirun_that_is_mpirun_or_its_daemon_unless_another_launcher_is_nearer() {
    let is_open_mpi = |name: &String| ["orterun", "orted", "prte", "prted"].contains(&name.as_str());
    for ranks in ["-n 2", "--host host0,host1"] {
        let names = named(&mut on_head(&format!("mpirun {ranks} sh -ec '$0; true' $0")));
        assert!(names.len() == 2 && names.iter().all(is_open_mpi), "{names:?}");
    }
    assert_eq!(named(&mut on_head("mpirun -n 1 corewire run -n 1 $0")), ["corewire"]);
}

#[test]
fn slurms_daemon_is_named_only_by_the_ranks_of_a_step() {
    let script = r#"place=$(mktemp -d); trap 'rm -r "$place"' EXIT
        cp /bin/sh "$place/slurmstepd"; "$place/slurmstepd" -ec '$0; true' "$0""#;
    assert_eq!(named(bash(script).env("SLURM_STEP_ID", "0")), ["slurmstepd"]);
    assert!(named(bash(script).env_remove("SLURM_STEP_ID")).is_empty());
}

#[test]
fn any_other_parent_is_named_only_if_it_says_that_it_is_the_launcher() {
    assert_eq!(named(&mut bash("COREWIRE_LAUNCHER_PID=$$ $0; true")), ["bash"]);
    assert!(named(&mut bash("$0; true")).is_empty());
    assert!(named(&mut bash("PMIX_NAMESPACE=stale $0; true")).is_empty());
}

#[test]
fn neither_pid_1_nor_a_process_that_is_no_ancestor_is_named() {
    assert!(named(&mut bash("sleep 400 & trap 'kill $!' EXIT; COREWIRE_LAUNCHER_PID=$! $0")).is_empty());
    let as_init = "unshare --pid --fork --mount-proc sh -ec 'COREWIRE_LAUNCHER_PID=$$ $0; true' $0";
    assert!(named(&mut on_head(as_init)).is_empty());
}

#[test]
fn a_switch_leaves_the_programs_own_ptracer_alone() {
    for switch in ["COREWIRE_SHM_PTRACER", "COREWIRE_SHM_SINGLE_COPY"] {
        assert!(named(job(2).env(switch, "off")).is_empty());
    }
}
