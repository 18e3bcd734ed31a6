//! Programs that know nothing of MPI, under Open MPI's mpirun.

use super::{OFI, assert_checked, assert_joined, joins, on_head};
use crate::harness::{CProgram, Linkage, Run, artifact, compiler, corewire, job};

#[test]
fn on_one_host_a_program_joins_again_and_again_and_has_pmix_s_thread_but_no_port_or_libfabric() {
    let report = on_head("mpirun --oversubscribe -n 3 $0").arg(joins().path()).envs([OFI]).succeed().stdout;
    // Each of the three contexts also has its helper thread.
    assert_joined(&report, 3, "port=0 libfabric=0 threads=5");
}

#[test]
fn on_two_hosts_a_program_joins_again_and_again() {
    let report = on_head("mpirun --host host0:2,host1:1 $0").arg(joins().path()).succeed().stdout;
    assert_joined(&report, 3, "port=1 libfabric=0 threads=5");
}

#[test]
fn an_mpi_program_joins_before_and_after_mpi_init() {
    let mut mpicc = compiler("mpicc");
    let program = CProgram::build_with(mpicc.arg("-DWITH_MPI"), "tests/launch/joins.c", Linkage::Shared);
    // Open MPI 5's own tcp finds no way between the test hosts.
    let is_version_4 = on_head("mpirun --version").succeed().stdout.contains("(Open MPI) 4.");
    let ranks = if is_version_4 {
        "--mca btl self,tcp --host host0:2,host1:1"
    } else {
        "--mca btl self,sm --oversubscribe -n 3"
    };
    let script = format!("mpirun --mca pml ob1 --mca osc ^ucx {ranks} $0");
    assert_joined(&on_head(&script).arg(program.path()).succeed().stdout, 3, "");
}

#[test]
fn the_check_passes_on_one_host_and_on_two() {
    let report = on_head("mpirun --oversubscribe -n 3 corewire check").succeed().stdout;
    assert_eq!((report.matches(": shm: ").count(), report.matches(" of 3: ok").count()), (6, 3), "{report}");
    assert_checked(&on_head("mpirun --host host0:2,host1:2 corewire check").succeed().stdout, "tcp");
}

#[test]
fn the_benchmark_joins_the_job_on_one_host_and_on_two() {
    for (ranks, transport) in [("-n 2", "shm"), ("--host host0,host1", "tcp")] {
        let script = format!("mpirun -x COREWIRE_STATS=on {ranks} corewire-bench latency --format plain");
        let finished = on_head(&script).succeed();
        assert!(finished.stdout.starts_with("latency_8 "), "{}", finished.stdout);
        assert!(finished.stderr.contains(&format!("rank 1 {transport} sent=")), "{}", finished.stderr);
    }
}

#[test]
fn a_rendezvous_directory_comes_before_the_launcher() {
    let report = on_head("mpirun -n 1 corewire run -n 2 corewire check").succeed().stdout;
    assert_eq!(report.matches(" of 2: ok").count(), 2, "{report}");
}

#[test]
fn a_rank_that_never_joins_is_waited_for_only_so_long() {
    on_head("mpirun -n 2 sh -c '[ $PMIX_RANK = 1 ] && exec sleep 400; exec corewire check'")
        .env("COREWIRE_JOIN_TIMEOUT", "300 ms")
        .fail(1, "not all 2 ranks joined within 300ms (COREWIRE_JOIN_TIMEOUT)");
}

#[test]
fn a_missing_library_is_named() {
    on_head("mpirun -n 2 corewire check")
        .env("COREWIRE_PMIX_LIBRARY", "/no/libpmix.so")
        .fail(1, "cannot load PMIx, which the launcher uses: /no/libpmix.so");
}

#[test]
fn a_launcher_that_has_gone_is_an_error() {
    on_head("corewire check")
        .envs([("PMIX_NAMESPACE", "gone"), ("PMIX_RANK", "0")])
        .fail(1, "cannot reach the launcher through PMIx");
}

#[test]
fn ranks_from_a_launcher_without_pmix_do_not_each_run_alone() {
    corewire(&["check"]).env("SLURM_STEP_NUM_TASKS", "4").fail(1, "srun --mpi=pmix");
}

#[test]
fn torchruns_workers_do_not_each_run_alone() {
    let worker = |size| {
        [("RANK", "0"), ("WORLD_SIZE", size), ("LOCAL_WORLD_SIZE", size), ("TORCHELASTIC_RUN_ID", "none")]
    };
    corewire(&["check"]).envs(worker("2")).fail(1, "WORLD_SIZE=2, but the launcher offers no PMIx");
    on_head("mpirun -n 1 corewire check").envs(worker("2")).fail(1, "under torchrun");
    corewire(&["check"]).envs(worker("1")).succeed();
    job(2).arg(artifact("corewire")).arg("check").envs(worker("2")).succeed();
}
