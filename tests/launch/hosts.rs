//! Jobs on two hosts, and the one-host job that must not pay for them.

use super::{OFI, assert_checked, assert_joined, joins, on_head, on_head_of};
use crate::harness::{CProgram, Linkage, Run, is_full_matrix, job};

/// Runs `corewire check` on two ranks of each host.
#[track_caller]
fn assert_check_passes(settings: &[(&str, &str)], network: &str) {
    let mut head = on_head("hosts ranks 2 corewire check");
    let finished = head.env("COREWIRE_STATS", "on").envs(settings.iter().copied()).succeed();
    assert_checked(&finished.stdout, network);
    for rank in 0..4 {
        for transport in ["shm", network] {
            let prefix = format!("corewire: rank {rank} {transport} ");
            let counters = finished.stderr.lines().find_map(|line| line.strip_prefix(&prefix));
            let is_busy =
                counters.is_some_and(|line| !line.starts_with("sent=0 ") && !line.contains(" received=0 "));
            assert!(is_busy, "rank {rank} left {transport} idle:\n{}", finished.stderr);
        }
    }
}

#[test]
fn the_check_passes_over_tcp() {
    assert_check_passes(&[], "tcp");
}

#[test]
fn the_check_passes_over_ofi() {
    assert_check_passes(&[OFI], "ofi");
}

#[test]
fn the_check_passes_with_eager_off() {
    assert_check_passes(&[("COREWIRE_EAGER_MAX", "-1")], "tcp");
}

#[test]
fn without_libfabric_a_job_runs_on_tcp() {
    assert_check_passes(&[("COREWIRE_OFI_LIBRARY", "/no/libfabric.so")], "tcp");
}

#[test]
fn one_host_opens_no_port_and_loads_no_libfabric_where_two_do() {
    let program = joins();
    let run = |script| on_head(script).arg(program.path()).envs([OFI]).succeed().stdout;
    // Each of the three contexts has its helper thread.
    assert_joined(&run("hosts on host0 corewire run -n 4 $0"), 4, "port=0 libfabric=0 threads=4");
    assert_joined(&run("hosts ranks 2 $0"), 4, "port=1 libfabric=1");
    assert_joined(&run("COREWIRE_NETWORK=on corewire run -n 2 $0"), 2, "port=1 libfabric=1");
}

#[test]
fn a_cut_link_fails_the_job_after_the_silence() {
    // The link is cut once both ranks have printed their paths, and so have joined.
    let script = "hosts ranks 1 corewire check --seconds 1000 |
        { grep -m4 ' -> '; ip link set host1 nomaster; cat; }";
    let complaints = on_head(script).env("COREWIRE_SILENCE", "2 s").succeed().stderr;
    for rank in 0..2 {
        let line = complaints.lines().find(|line| line.contains(&format!("rank {rank} failed its check")));
        assert!(line.is_some_and(|line| line.contains("COREWIRE_SILENCE")), "{complaints}");
    }
}

#[test]
fn hosts_with_no_network_in_common_say_why() {
    let mut head = on_head("hosts ranks 1 corewire check");
    let complaints = head.env("COREWIRE_TRANSPORTS", "self,shm").fail(1, "rank 0").stderr;
    assert_eq!(complaints.matches("no transport reaches the peer").count(), 2, "{complaints}");
}

#[test]
fn small_collectives_take_few_messages_and_a_large_allreduce_twice_its_data() {
    let program = CProgram::build("tests/launch/costs.c", Linkage::Shared);
    for ranks in [4, 20, 256].into_iter().filter(|&ranks| ranks < 256 || is_full_matrix()) {
        job(ranks).arg(program.path()).succeed();
        on_head_of(4, &format!("hosts ranks {} $0", ranks / 4)).arg(program.path()).succeed();
    }
}
