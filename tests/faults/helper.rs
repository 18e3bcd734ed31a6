//! The helper thread as a guest: its host may turn it off, take signals, fork, exit, or deny it what it needs.

use std::process::Command;

use crate::harness::{Run, Transport, built, job, on_every_transport};

fn scene(name: &str, ranks: u32, transport: Transport) -> Command {
    let mut job = job(ranks);
    job.arg(built("tests/faults/helper.c", &[])).arg(name).envs(transport.variables());
    job
}

fn each_context_has_one_until_it_closes(transport: Transport) {
    scene("one-each", 1, transport).succeed();
}
on_every_transport!(each_context_has_one_until_it_closes);

fn the_parameter_leaves_the_process_its_one_thread(transport: Transport) {
    assert_eq!(scene("none", 2, transport).env("COREWIRE_HELPER_THREAD", "off").succeed().stderr, "");
}
on_every_transport!(the_parameter_leaves_the_process_its_one_thread: shm Shm, tcp Tcp);

#[test]
fn it_takes_no_signal() {
    scene("signals", 1, Transport::Shm).succeed();
}

fn a_child_that_is_forked_while_it_works_exits_or_closes_cleanly(transport: Transport) {
    scene("forks", 2, transport).succeed();
}
on_every_transport!(a_child_that_is_forked_while_it_works_exits_or_closes_cleanly);

fn a_process_exits_without_a_close_while_it_works(transport: Transport) {
    scene("exit", 2, transport).env("COREWIRE_SILENCE", "3 s").succeed();
}
on_every_transport!(a_process_exits_without_a_close_while_it_works);

fn it_works_where_membarrier_is_denied(transport: Transport) {
    scene("no-membarrier", 2, transport).succeed();
}
on_every_transport!(it_works_where_membarrier_is_denied: shm Shm, tcp Tcp);

/// Each of the two ranks opens two contexts.
fn a_process_that_cannot_start_it_says_so_once_and_works(transport: Transport) {
    let warnings = scene("no-threads", 2, transport).succeed().stderr;
    assert!(
        warnings.lines().count() == 2 && warnings.lines().all(|line| line.contains("helper")),
        "{warnings}"
    );
}
on_every_transport!(a_process_that_cannot_start_it_says_so_once_and_works: shm Shm, tcp Tcp);
