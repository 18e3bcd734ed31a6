//! `corewire check`.

use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{Run, Running, Transport, artifact, corewire, job, on_every_transport};

fn checking_job(ranks: u32) -> Command {
    let mut job = job(ranks);
    job.arg(artifact("corewire")).arg("check");
    job
}

/// Starts ranks with no launcher, each with its own time to run for.
fn start_by_hand<const N: usize>(directory: &TempDir, seconds: [&str; N]) -> [Running; N] {
    std::array::from_fn(|rank| {
        corewire(&["check", "--seconds", seconds[rank]])
            .env("COREWIRE_RANK", rank.to_string())
            .env("COREWIRE_SIZE", N.to_string())
            .env("COREWIRE_RENDEZVOUS", directory.path())
            .start()
    })
}

fn figure(report: &str, name: &str) -> f64 {
    report.split_whitespace().find_map(|word| word.strip_prefix(name)).unwrap().parse().unwrap()
}

#[test]
fn alone_it_checks_itself() {
    let report = corewire(&["check"]).succeed().stdout;
    assert!(report.starts_with("rank 0 -> rank 0: self: ") && report.contains("ok, passes=1 "), "{report}");
}

#[test]
fn every_rank_prints_its_path_to_every_peer() {
    let report = checking_job(4).succeed().stdout;
    for rank in 0..4 {
        for peer in 0..4 {
            let path = if rank == peer { "self" } else { "shm" };
            assert!(report.contains(&format!("rank {rank} -> rank {peer}: {path}: ")), "{report}");
        }
        assert!(report.contains(&format!("rank {rank} of 4: ok")), "{report}");
    }
}

fn it_takes_the_only_transport_allowed(transport: Transport) {
    let report = checking_job(2).envs(transport.variables()).succeed().stdout;
    let path = format!("rank 0 -> rank 1: {transport:?}: ").to_lowercase();
    assert!(report.contains(&path), "{report}");
}
on_every_transport!(it_takes_the_only_transport_allowed);

#[test]
fn it_prints_what_was_chosen_for_each_window() {
    for (emulate, choice) in [("off", "primary shm: "), ("on", "alternates self, shm")] {
        let report = checking_job(2).env("COREWIRE_EMULATE", emulate).succeed().stdout;
        assert!(report.contains(&format!("rank 1, window on allocated memory: {choice}")), "{report}");
        assert_eq!(report.matches(", window on ").count(), 2 * 2, "{report}");
    }
}

#[test]
fn it_passes_with_other_settings() {
    let settings: [&[(&str, &str)]; 4] = [
        &[("COREWIRE_EMULATE", "on")],
        &[("COREWIRE_SHM_BACKING", "named"), ("COREWIRE_SHM_SINGLE_COPY", "off")],
        &[("COREWIRE_TRANSPORTS", "shm"), ("COREWIRE_SHM_SINGLE_COPY", "cma"), ("COREWIRE_SPIN", "0")],
        &[("COREWIRE_BACKLOG", "64k"), ("COREWIRE_SHM_SEGMENT_SIZE", "64k"), ("COREWIRE_SHM_RINGS", "0")],
    ];
    for setting in settings {
        let report = checking_job(3).envs(setting.iter().copied()).succeed().stdout;
        assert_eq!(report.matches(": ok").count(), 3, "{report}");
    }
}

#[test]
fn ranks_stop_together_when_rank_0_says_so() {
    let directory = TempDir::new().unwrap();
    let reports = start_by_hand(&directory, ["1", "0", "1000"]).map(|rank| rank.finish(Some(0)).stdout);
    assert!(figure(&reports[0], "seconds=") >= 1.0);
    assert_eq!(
        reports.each_ref().map(|report| figure(report, "passes=")),
        [figure(&reports[0], "passes="); 3]
    );
}

#[test]
fn a_killed_peer_fails_every_other_rank() {
    let directory = TempDir::new().unwrap();
    let [first, victim, last] = start_by_hand(&directory, ["1000"; 3]);
    for rank in [&first, &victim, &last] {
        rank.lines(3);
    }
    victim.signal(Signal::KILL);
    let complaints = [first, last].map(|rank| rank.finish(Some(1)).stderr).concat();
    assert!(complaints.contains("peer 1"), "{complaints}");
}

#[test]
fn ranks_that_cannot_reach_each_other_say_why() {
    checking_job(2).env("COREWIRE_TRANSPORTS", "self").fail(1, "no transport reaches the peer");
}

#[test]
fn a_bad_time_is_refused() {
    for seconds in ["-1", "soon", "nan"] {
        corewire(&["check", "--seconds", seconds]).fail(2, "it must be a number of seconds");
    }
}
