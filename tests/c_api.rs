//! The C interface, through the programs in `c/`. Their function names state what each checks.

use std::{
    os::{fd::OwnedFd, unix::net::UnixDatagram},
    path::PathBuf,
    thread,
};

use crate::harness::{
    CProgram, Checker, Linkage, Run, Transport, built, command, is_full_matrix, job, on_every_transport,
};

fn path(name: &str) -> String {
    format!("tests/c/{name}.c")
}

fn build(name: &str) -> PathBuf {
    built(&path(name), &[])
}

/// Runs a program as it is and under each memory checker, and returns its output. The library must print nothing.
fn assert_passes(name: &str) -> String {
    let finished = command(build(name)).succeed();
    assert_eq!(finished.stderr, "");
    for checker in Checker::BOTH {
        checker.command(&path(name)).succeed();
    }
    finished.stdout
}

/// Runs a program as jobs of several sizes, with emulation off and on, and then under each memory checker.
fn assert_passes_in_jobs(name: &str) {
    for (ranks, emulate) in [(1, "off"), (1, "on"), (2, "on"), (3, "off"), (5, "on")] {
        assert_eq!(job(ranks).arg(build(name)).env("COREWIRE_EMULATE", emulate).succeed().stderr, "");
    }
    // Valgrind refuses the `mremap` that maps a peer's allocated memory, so only a rank's own is native there.
    for (ranks, emulate) in [(1, "off"), (2, "on")] {
        job(ranks).args(Checker::Valgrind.words(&path(name))).env("COREWIRE_EMULATE", emulate).succeed();
    }
    job(2).args(Checker::AddressSanitizer.words(&path(name))).succeed();
}

/// Runs a program as a job of two on `transport`, and with `FULL_MATRIX` under each memory checker too.
fn assert_passes_on(transport: Transport, name: &str) {
    assert_eq!(job(2).arg(build(name)).envs(transport.variables()).succeed().stderr, "");
    for checker in Checker::BOTH.into_iter().filter(|_| is_full_matrix()) {
        job(2).args(checker.words(&path(name))).envs(transport.variables()).succeed();
    }
}

/// These have the bad arguments, keys and accesses. The rest differ between transports only below the interface.
fn calls_do_and_refuse_the_same_on_a_network(transport: Transport) {
    let rest = ["counts", "windows", "channels", "allgatherv"].into_iter().filter(|_| is_full_matrix());
    for name in ["arguments", "matching", "regions", "transfers", "atomics", "imports", "layouts"]
        .into_iter()
        .chain(rest)
    {
        assert_passes_on(transport, name);
    }
}
on_every_transport!(calls_do_and_refuse_the_same_on_a_network: tcp Tcp, ofi Ofi, datagram Datagram);

fn eight_threads_share_a_context_or_have_one_each(transport: Transport) {
    assert_passes_on(transport, "threads");
}
on_every_transport!(eight_threads_share_a_context_or_have_one_each);

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    assert_passes("arguments");
}

#[test]
fn parameters_are_checked_and_the_version_is_the_packages() {
    assert_eq!(assert_passes("options").trim_end(), env!("CARGO_PKG_VERSION"));
}

#[test]
fn small_messages_arrive_in_order_and_complete_once() {
    assert_passes("messages");
}

#[test]
fn offers_are_answered_once() {
    assert_passes("offers");
}

#[test]
fn matched_messages_find_their_receives() {
    for ranks in [1, 3] {
        assert_eq!(job(ranks).arg(build("matching")).succeed().stderr, "");
    }
    for checker in Checker::BOTH {
        job(2).args(checker.words(&path("matching"))).succeed();
    }
}

#[test]
fn reservations_end_once_and_keep_scratch_on_request() {
    assert_passes("reservations");
}

#[test]
fn device_memory_that_no_network_reaches_is_refused_and_untouched() {
    assert_passes("devices");
}

#[test]
fn the_log_explains_the_path_to_each_peer_and_a_death() {
    let program = build("peers");
    let log = |level| command(&program).env("COREWIRE_LOG", level).succeed().stderr;
    let (warnings, choices) = (log("warn"), log("INFO"));
    assert!(choices.contains("peer 1 is on shm"), "{choices}");
    assert!(warnings.contains("warn: peer 1 has failed: ") && !warnings.contains("info: "), "{warnings}");
    assert!(choices.contains("peer 1 is not on self: it is another context"), "{choices}");
}

#[test]
fn addresses_are_checked_and_peers_are_heard_of() {
    assert_passes("peers");
}

#[test]
fn sleepers_are_woken() {
    assert_passes("waiting");
}

#[test]
fn threads_stream_to_their_own_rank_or_round_a_ring() {
    for ranks in [1, 3] {
        job(ranks).args(Checker::AddressSanitizer.words(&path("threads"))).succeed();
    }
}

#[test]
fn regions_keep_their_rights_and_refuse_stale_ids_and_keys() {
    assert_passes_in_jobs("regions");
}

#[test]
fn puts_and_gets_move_exactly_their_bytes() {
    assert_passes_in_jobs("transfers");
}

#[test]
fn every_layout_moves_exactly_its_bytes_and_a_bad_one_is_named() {
    assert_passes_in_jobs("layouts");
}

#[test]
fn atomics_agree_with_arithmetic_and_words_can_be_watched() {
    assert_passes_in_jobs("atomics");
}

#[test]
fn each_transfer_counts_once() {
    assert_passes_in_jobs("counts");
}

#[test]
fn an_import_does_what_its_key_does_and_gives_a_pointer() {
    assert_passes_in_jobs("imports");
}

#[test]
fn windows_share_keys_and_take_broadcasts() {
    assert_passes_in_jobs("windows");
}

#[test]
fn channels_are_bounded_and_keep_order() {
    assert_passes_in_jobs("channels");
}

#[test]
fn allgatherv_takes_parts_of_any_length() {
    assert_passes_in_jobs("allgatherv");
}

#[test]
fn collectives_of_each_kind_and_type_work_and_refuse_bad_arguments() {
    assert_passes_in_jobs("collectives");
}

#[test]
fn an_abort_reaches_peers_with_its_code() {
    assert_passes("abort");
}

#[test]
fn a_client_connects_by_name_cancels_times_out_and_is_disconnected() {
    assert_passes("service");
}

#[test]
fn a_progress_thread_serves_a_target_that_makes_no_call() {
    assert_passes("progress_thread");
}

#[test]
fn statistics_are_one_line_for_each_rank_and_used_transport() {
    let program = CProgram::build("examples/ping_pong.c", Linkage::Shared);
    let printed = job(2).arg(program.path()).env("COREWIRE_STATS", "1").succeed().stderr;
    let mut lines: Vec<_> = printed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines.len(), 2, "{printed}");
    for (rank, line) in lines.iter().enumerate() {
        let fields = line.strip_prefix(&format!("corewire: rank {rank} shm ")).expect(line).split(' ');
        let (names, counts): (Vec<_>, Vec<u64>) = fields
            .map(|field| field.split_once('=').expect(line))
            .map(|(name, count)| (name, count.parse::<u64>().expect(line)))
            .unzip();
        assert_eq!(names[..3], ["sent", "received", "bytes"]);
        // The library's own few messages count too.
        assert!(
            counts[..2].iter().all(|count| (10_000..10_100).contains(count)) && counts[2] >= 40_000,
            "{line}"
        );
    }
}

#[test]
fn an_unknown_variable_gets_one_warning_however_many_contexts_open() {
    let program = build("messages");
    let printed = command(program).env("COREWIRE_STAST", "1").succeed().stderr;
    assert_eq!(printed, "corewire: COREWIRE_STAST is not a parameter; the nearest is COREWIRE_STATS\n");
}

#[test]
fn each_printed_line_is_one_write_so_that_ranks_do_not_mix_theirs() {
    // A datagram socket keeps writes apart. An empty datagram marks the end.
    let (reader, writer) = UnixDatagram::pair().unwrap();
    let writes = thread::spawn(move || {
        let mut buffer = [0; 4096];
        let next =
            || reader.recv(&mut buffer).map(|size| String::from_utf8_lossy(&buffer[..size]).into_owned());
        std::iter::repeat_with(next)
            .map(Result::unwrap)
            .take_while(|text| !text.is_empty())
            .collect::<Vec<_>>()
    });
    command("sh")
        .args(["-c", r#"exec "$0" 2>&0"#])
        .arg(build("messages"))
        .envs([("COREWIRE_STAST", "1"), ("COREWIRE_STATS", "1"), ("COREWIRE_LOG", "info")])
        .stdin(OwnedFd::from(writer.try_clone().unwrap()))
        .succeed();
    writer.send(&[]).unwrap();
    let writes = writes.join().unwrap();
    for text in &writes {
        assert!(text.starts_with("corewire") && text.ends_with('\n'), "{text:?} is only part of a line");
    }
    for kind in ["is not a parameter", " sent=", ": info: "] {
        assert!(writes.iter().any(|text| text.contains(kind)), "{kind:?} is not in {writes:?}");
    }
}
