//! What a C program survives on each transport: deaths, its own use of the process, and bad input.
//!
//! The programs beside this file say what they check. `FULL_MATRIX=1` adds the long stop and the memory checkers.

use std::{path::PathBuf, process::Command};

use crate::harness::{
    Checker, Run, Transport, built, command, is_full_matrix, job, on_every_transport, source,
};

/// Short enough to wait for, and long enough that a loaded machine does not make a live rank look dead.
const SILENCE: (&str, &str) = ("COREWIRE_SILENCE", "3 s");

fn build(name: &str) -> PathBuf {
    built(&format!("tests/survival/{name}.c"), &[])
}

/// Expects `program` to pass, with no word from the library.
#[track_caller]
fn assert_passes(program: &mut Command, transport: Transport) {
    assert_eq!(program.envs(transport.variables()).succeed().stderr, "");
}

fn survivors_hear_of_each_kill_and_lose_nothing(transport: Transport) {
    // The others must find a death without it.
    let silence = (transport == Transport::Datagram).then_some(SILENCE);
    assert_passes(command(build("kills")).envs(silence), transport);
}
on_every_transport!(survivors_hear_of_each_kill_and_lose_nothing);

fn a_killed_job_leaves_no_file(transport: Transport) {
    assert_passes(command("unshare").arg("--map-root-user").arg(build("leftovers")), transport);
}
on_every_transport!(a_killed_job_leaves_no_file);

fn a_stopped_rank_is_not_dead(transport: Transport) {
    assert_passes(command(build("stop")).arg(if is_full_matrix() { "30" } else { "0.6" }), transport);
}
on_every_transport!(a_stopped_rank_is_not_dead);

fn a_close_delivers_what_was_sent_and_later_sends_fail(transport: Transport) {
    assert_passes(&mut command(build("close")), transport);
}
on_every_transport!(a_close_delivers_what_was_sent_and_later_sends_fail);

/// Runs `hosts.c` on two hosts, and returns the failures that its ranks report.
fn on_two_hosts(transport: Transport, event: &str) -> String {
    const SCRIPT: &str = r#"
        "$0" ranks 1 "$1" "$2" | if [ "$2" = orphan ]; then cat; else read -r && read -r && ip link set host1 nomaster; fi
    "#;
    let (hosts, program) = (source("scripts/hosts"), build("hosts"));
    let mut head = command(&hosts);
    head.args(["2", "bash", "-o", "pipefail", "-c", SCRIPT]).args([hosts, program, event.into()]);
    head.envs(transport.variables())
        .envs([("COREWIRE_INTERFACES", "10.77.0.0/24"), ("COREWIRE_SILENCE", "2 s")])
        .succeed()
        .stderr
}

fn a_cut_link_is_a_death_after_the_silence(transport: Transport) {
    // Elsewhere an idle link has tests in `conformance/`.
    for event in &["busy", "idle"][..if is_full_matrix() || transport == Transport::Ofi { 2 } else { 1 }] {
        let failures = on_two_hosts(transport, event);
        assert_eq!(failures.matches("COREWIRE_SILENCE").count(), 2, "{event}: {failures}");
    }
}
on_every_transport!(a_cut_link_is_a_death_after_the_silence: tcp Tcp, ofi Ofi, datagram Datagram);

/// On one host, one of the victims in `kills.c` leaves a child. `datagram` finds a death alike on any host.
fn a_child_does_not_answer_for_a_dead_rank_on_another_host(transport: Transport) {
    let failures = on_two_hosts(transport, "orphan");
    assert_eq!(failures.matches("CW_ERROR_PEER_DIED").count(), 1, "{failures}");
}
on_every_transport!(a_child_does_not_answer_for_a_dead_rank_on_another_host: tcp Tcp, ofi Ofi);

fn signals_stay_the_hosts_and_fail_nothing(transport: Transport) {
    assert_passes(&mut command(build("signals")), transport);
}
on_every_transport!(signals_stay_the_hosts_and_fail_nothing);

fn children_inherit_no_descriptor_and_harm_no_parent(transport: Transport) {
    assert_passes(&mut command(build("children")), transport);
}
on_every_transport!(children_inherit_no_descriptor_and_harm_no_parent);

fn memory_that_is_used_again_is_never_stale(transport: Transport) {
    assert_passes(job(2).arg(build("reuse")), transport);
}
on_every_transport!(memory_that_is_used_again_is_never_stale);

fn a_host_may_have_its_own_allocator(transport: Transport) {
    let program = built("tests/survival/close.c", &["-fno-builtin", "tests/survival/allocator.c"]);
    // Only ofi caches registrations, and so has a use for the allocator's word.
    for monitor in &["auto", "external"][..if transport == Transport::Ofi { 2 } else { 1 }] {
        let mut host = command(&program);
        let report =
            host.envs(transport.variables()).env("COREWIRE_MEMORY_MONITOR", monitor).succeed().stdout;
        let blocks = report.lines().map(|line| line.trim_end_matches(" blocks").parse::<u32>().unwrap());
        assert_eq!(
            blocks.filter(|&blocks| blocks > 100).count(),
            2,
            "each rank's library uses it:\n{report}"
        );
    }
}
on_every_transport!(a_host_may_have_its_own_allocator);

/// `close.c` has every kind of operation, and ends some of each by a failure.
fn a_host_may_run_under_a_memory_checker(transport: Transport) {
    // Valgrind is slow, but on shm it meets writes by other processes, which it cannot see.
    let checkers = &Checker::BOTH[..if is_full_matrix() || transport == Transport::Shm { 2 } else { 1 }];
    for checker in checkers {
        checker.command("tests/survival/close.c").envs(transport.variables()).succeed();
    }
}
on_every_transport!(a_host_may_run_under_a_memory_checker);

fn a_bad_address_or_key_is_an_error(transport: Transport) {
    let silence = (transport == Transport::Datagram).then_some(SILENCE);
    assert_passes(command(build("addresses")).envs(silence), transport);
}
on_every_transport!(a_bad_address_or_key_is_an_error);

fn garbage_fails_only_its_sender(transport: Transport) {
    let silence = (transport == Transport::Ofi).then_some(SILENCE);
    assert_passes(command(build("garbage")).envs(silence), transport);
}
on_every_transport!(garbage_fails_only_its_sender);
