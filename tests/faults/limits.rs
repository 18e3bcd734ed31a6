//! Low limits, long runs, a receiver that stops, and sizes at the edges.

use std::process::Command;

use tempfile::TempDir;

use super::programs::{UNPRIVILEGED, build, shell, total};
use crate::harness::{Run, Transport, command, is_full_matrix, job, on_every_transport, source};

/// An unprivileged job under `ulimit LIMIT`, to which the program is still to be added.
fn limited(limit: &str, ranks: u32) -> Command {
    let mut job = shell(&format!(r#"ulimit {limit}; exec {UNPRIVILEGED} corewire run -n {ranks} "$@""#));
    job.arg("sh");
    job
}

#[test]
fn sixty_four_ranks_on_one_host_need_no_more_than_64_descriptors() {
    let program = build("crowd");
    for backing in ["", "named"] {
        limited("-n 64", 64).arg(program.path()).env("COREWIRE_SHM_BACKING", backing).succeed();
    }
}

/// On a network, CI takes fewer of both. A connection that is a socket cannot do without its descriptor.
fn as_many_ranks_as_descriptors_work_or_name_the_limit(network: Transport) {
    let (program, count) = (build("crowd"), if is_full_matrix() { 64 } else { 20 });
    let mut job = limited(&format!("-n {count}"), count);
    // The launcher would stop the others at the first failure, but each must end by itself.
    job.args(["sh", "-c", r#""$0"; echo $?"#]).arg(program.path()).envs(network.variables());
    let (finished, fails) = (job.succeed(), network != Transport::Datagram);
    assert_eq!(
        finished.stdout,
        format!("{}\n", u8::from(fails)).repeat(count as usize),
        "{}",
        finished.stderr
    );
    assert_eq!(finished.stderr.contains("raise ulimit -n"), fails, "{}", finished.stderr);
}
on_every_transport!(as_many_ranks_as_descriptors_work_or_name_the_limit: tcp Tcp, ofi Ofi, datagram Datagram);

fn what_pins_nothing_needs_no_locked_memory(transport: Transport) {
    let program = build("all_pairs");
    limited("-l 0", 2).arg(program.path()).envs(transport.variables()).succeed();
}
on_every_transport!(what_pins_nothing_needs_no_locked_memory);

/// No provider here pins memory, so the strict layer stands in for one that does.
fn what_pins_memory_evicts_then_stages_then_names_the_limit(network: Transport) {
    let (layer, program) = (concat!(env!("CARGO_TARGET_TMPDIR"), "/strict"), build("sizes"));
    let mut make = command("flock");
    make.args([env!("CARGO_TARGET_TMPDIR"), "make", "--silent", &format!("OUT={layer}")]);
    make.current_dir(source("conformance/strict")).env_remove("MAKEFLAGS").succeed();
    let directory = TempDir::new().unwrap();
    let pinning = |kibibytes: u32| {
        let mut job = limited(&format!("-l {kibibytes}"), 2);
        job.arg(program.path()).arg("0").envs(network.variables()).env("COREWIRE_STATS", "on");
        job.env("COREWIRE_OFI_LIBRARY", format!("{layer}/libstrict.so"))
            .env("STRICT_DIRECTORY", directory.path());
        job.env("STRICT_DEMANDS", format!("local,pinned={}", kibibytes << 10));
        job
    };
    // The longest messages, and the regions, are larger than this.
    let statistics = pinning(3 << 10).succeed().stderr;
    if network == Transport::Ofi {
        assert!(total(&statistics, "cache_evictions") > 0, "{statistics}");
    }
    pinning(16).fail(1, "ulimit -l");
}
on_every_transport!(what_pins_memory_evicts_then_stages_then_names_the_limit: ofi Ofi, datagram Datagram);

fn rounds_of_open_connect_and_close_leave_nothing_behind(transport: Transport) {
    let rounds = match transport {
        _ if is_full_matrix() => 10_000,
        Transport::Shm | Transport::Tcp => 300,
        Transport::Ofi | Transport::Datagram => 30,
    };
    let program = build("rounds");
    let mut job = job(2);
    // Blocks in the allocator's own cache would count as in use.
    job.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    let running = job.arg(program.path()).arg(rounds.to_string()).envs(transport.variables()).start();
    // The watchdog's time is for each thousand.
    (1..=rounds / 1000).for_each(|thousands| drop(running.lines(thousands)));
    print!("{}", running.finish(Some(0)).stdout);
}
on_every_transport!(rounds_of_open_connect_and_close_leave_nothing_behind);

fn a_receiver_that_stops_polling_costs_its_senders_only_retries(transport: Transport) {
    let program = build("stall");
    print!("{}", job(3).arg(program.path()).envs(transport.variables()).succeed().stdout);
}
on_every_transport!(a_receiver_that_stops_polling_costs_its_senders_only_retries);

fn every_size_near_a_threshold_and_an_empty_region_give_the_right_data(transport: Transport) {
    let (program, dense) = (build("sizes"), if is_full_matrix() { "37000" } else { "1700" });
    job(2).arg(program.path()).arg(dense).envs(transport.variables()).succeed();
}
on_every_transport!(every_size_near_a_threshold_and_an_empty_region_give_the_right_data);

/// CI takes one message by CMA, for which the kernel needs several calls.
#[test]
fn five_gibibytes_move_in_one_operation() {
    let program = build("huge");
    job(2).arg(program.path()).arg("send").env("COREWIRE_SHM_SINGLE_COPY", "cma").succeed();
    let transports = [Transport::Shm, Transport::Tcp, Transport::Ofi, Transport::Datagram];
    for transport in transports.into_iter().filter(|_| is_full_matrix()) {
        for operation in ["send", "put", "get"] {
            job(2).arg(program.path()).arg(operation).envs(transport.variables()).succeed();
        }
    }
}
