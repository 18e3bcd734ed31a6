//! Ranks in namespaces, under seccomp filters, and with a /dev/shm that is of little use.

use std::process::Command;

use super::programs::{UNPRIVILEGED, beside_shm, build, name, pairs, path, shell, total};
use crate::{
    harness::{Run, Transport, command, is_full_matrix, on_every_transport},
    launch::on_head,
};

/// Runs three ranks of `all_pairs`, which take CMA wherever they can. Returns their paths and their log.
fn run_three(last_rank_s_prefix: &str, arguments: &str) -> (String, String) {
    let program = build("all_pairs");
    let rank = format!(
        r#"[ $COREWIRE_RANK = 2 ] && exec {last_rank_s_prefix} {UNPRIVILEGED} "$@"; exec {UNPRIVILEGED} "$@""#
    );
    let mut job = shell(&format!(r#"corewire run -n 3 sh -c '{rank}' sh "$0" {arguments}"#));
    job.arg(program.path()).env("COREWIRE_SHM_SINGLE_COPY", "cma").env("COREWIRE_LOG", "warn");
    let finished = job.succeed();
    (finished.stdout, finished.stderr)
}

/// Expects CMA to be lost, for `reason`, by just the pairs that are `affected`, with at most a line for each.
#[track_caller]
fn assert_falls_back((report, log): (String, String), reason: &str, affected: fn(usize, usize) -> bool) {
    for (rank, peer) in pairs(3) {
        let (path, expected) =
            (path(&report, rank, peer), if affected(rank, peer) { reason } else { "CMA works" });
        assert!(path.starts_with("shm: ") && path.contains(expected), "{rank} -> {peer}:\n{report}");
    }
    assert!(log.lines().count() <= pairs(3).filter(|&(rank, peer)| affected(rank, peer)).count(), "{log}");
}

#[test]
fn only_a_rank_in_another_user_namespace_loses_cma() {
    let apart = run_three("unshare --map-root-user", "");
    assert_falls_back(apart, "another user namespace", |rank, peer| rank == 2 || peer == 2);
}

#[test]
fn only_a_rank_under_seccomp_loses_cma_whenever_the_filter_comes() {
    for round in [0, 3] {
        assert_falls_back(run_three("", &format!("cma-denied {round}")), "not permitted", |rank, _| {
            rank == 2
        });
    }
}

#[test]
fn only_the_way_into_a_rank_that_is_not_dumpable_loses_cma() {
    for round in [0, 3] {
        assert_falls_back(run_three("", &format!("not-dumpable {round}")), "not permitted", |_, peer| {
            peer == 2
        });
    }
}

/// Starts a rank of `"$@"` under each of `prefixes`, and fails with the status of one that fails.
fn ranks_under(prefixes: &[&str]) -> String {
    let mut script = format!("export COREWIRE_SIZE={} COREWIRE_RENDEZVOUS=$(mktemp -d)\n", prefixes.len());
    for (rank, prefix) in prefixes.iter().enumerate() {
        script += &format!("COREWIRE_RANK={rank} {prefix} \"$@\" & ranks=\"$ranks $!\"\n");
    }
    script
        + "status=0; for rank in $ranks; do wait $rank || status=$?; done; rmdir $COREWIRE_RENDEZVOUS; (exit $status)\n"
}

/// The rank has the same PID and host name as every other that is started so.
const DISGUISED: &str =
    r#"unshare --pid --fork --mount-proc --ipc --uts sh -c 'hostname same; exec "$@"' sh"#;

fn every_pair_in_a_mix_of_namespaces_takes_its_best_path(network: Transport) {
    let own_dev_shm = r#"unshare --mount sh -c 'mount -t tmpfs tmpfs /dev/shm; exec "$@"' sh"#;
    // Each rank's network namespace, its /dev/shm, and how it comes by them.
    let ranks = [
        ("head", "head", String::new()),
        ("head", "head", DISGUISED.to_owned()),
        ("head", "own", own_dev_shm.to_owned()),
        ("host0", "head", format!("nsenter --net --target ${{HOSTS_KEEPERS%% *}} {DISGUISED}")),
        ("host0", "host0", "hosts on host0".to_owned()),
        ("host1", "host1", format!("hosts on host1 {DISGUISED}")),
    ];
    let script = ranks_under(&ranks.each_ref().map(|rank| rank.2.as_str())) + "! ls /dev/shm | grep corewire";
    let program = build("all_pairs");
    let report = on_head(&script).arg("sh").arg(program.path()).envs(beside_shm(network)).succeed().stdout;
    for (rank, peer) in pairs(ranks.len()) {
        let (one, other) = (&ranks[rank], &ranks[peer]);
        let expected = match (one.0 == other.0, one.1 == other.1) {
            (true, _) => "shm: its socket is on this host".to_owned(),
            (_, true) => "shm: its socket is in the same /dev/shm".to_owned(),
            _ => name(network),
        };
        assert!(path(&report, rank, peer).starts_with(&expected), "{rank} -> {peer}:\n{report}");
    }
    assert!(path(&report, 1, 3).contains("another PID namespace"), "{report}");
}
on_every_transport!(every_pair_in_a_mix_of_namespaces_takes_its_best_path: tcp Tcp, ofi Ofi, datagram Datagram);

/// Runs `script` in a mount namespace of its own, after `setup` has changed /dev/shm there.
fn with_dev_shm(setup: &str, script: &str) -> Command {
    let mut sandbox = command("unshare");
    let script = format!("mount -t tmpfs -o size=64m tmpfs /dev/shm\n{setup}\n{script}");
    sandbox.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    sandbox.args(["--mount", "sh", "-ec", &script, "sh"]).env("PATH", crate::launch::path());
    sandbox
}

const FULL: &str = "mount -o remount,size=4k /dev/shm; head -c 4096 /dev/zero >/dev/shm/filler";
const READ_ONLY: &str = "mount -o remount,ro /dev/shm";
const MISSING: &str = "mkdir /dev/shm/dev; touch /dev/shm/dev/null; mount --bind /dev/null /dev/shm/dev/null
    mount --rbind /dev/shm/dev /dev; test ! -e /dev/shm";

/// Two ranks that share nothing but /dev/shm.
fn strangers() -> String {
    // A new user namespace may mount no /proc while `scripts/isolated` hides a file of the old one.
    let unhide = "umount /proc/kallsyms 2>/dev/null || true\n".to_owned();
    unhide + &ranks_under(&[format!("unshare --map-root-user --net {DISGUISED}").as_str(); 2])
}

#[test]
fn ranks_that_share_only_dev_shm_share_memory_and_leave_nothing_there() {
    for (backing, segment) in [("", "a memfd segment"), ("named", "a named segment")] {
        let mut job = with_dev_shm("", &(strangers() + r#"test -z "$(ls /dev/shm)""#));
        let report = job.args(["corewire", "check"]).env("COREWIRE_SHM_BACKING", backing).succeed().stdout;
        for (rank, peer) in pairs(2) {
            let expected = format!("shm: its socket is in the same /dev/shm, and it has {segment}");
            assert!(path(&report, rank, peer).starts_with(&expected), "{report}");
        }
    }
    let mut job = with_dev_shm("", &strangers());
    job.args(["corewire", "check"])
        .env("COREWIRE_SHM_BACKING", "memfd")
        .fail(1, "COREWIRE_SHM_BACKING=named");
}

#[test]
fn a_death_is_seen_through_dev_shm_and_the_next_start_removes_the_socket() {
    let script = r#"export COREWIRE_SIZE=2 COREWIRE_RENDEZVOUS=/dev/shm/job; mkdir $COREWIRE_RENDEZVOUS
        COREWIRE_RANK=0 unshare --net corewire check --seconds 1000 >/dev/shm/job/report & survivor=$!
        COREWIRE_RANK=1 unshare --net corewire check --seconds 1000 & victim=$!
        until grep -qs window /dev/shm/job/report; do sleep 0.02; done
        kill -KILL $victim; wait $victim || true; wait $survivor && exit 9
        ls /dev/shm/corewire-*.socket
        COREWIRE_SIZE=1 corewire check; test "$(ls /dev/shm)" = job"#;
    let complaints = with_dev_shm("", script).succeed().stderr;
    assert!(complaints.contains("peer 1 has died"), "{complaints}");
}

#[test]
fn ranks_on_two_hosts_put_nothing_in_dev_shm() {
    let program = build("all_pairs");
    // A file that comes and goes leaves its mark on the directory.
    let rank = r#"touch -d @0 /dev/shm; "$0"; test $(stat -c %Y /dev/shm) = 0"#;
    on_head(&format!(r#"hosts ranks 1 sh -ec '{rank}' "$0""#)).arg(program.path()).succeed();
}

fn by_default_dev_shm_may_be_full_read_only_or_missing(transport: Transport) {
    let program = build("all_pairs");
    for setup in [FULL, READ_ONLY, MISSING] {
        let mut job = with_dev_shm(setup, r#"corewire run -n 2 "$1""#);
        let report = job.arg(program.path()).envs(transport.variables()).succeed().stdout;
        assert!(path(&report, 0, 1).starts_with(&name(transport)), "{report}");
    }
}
on_every_transport!(by_default_dev_shm_may_be_full_read_only_or_missing);

#[test]
fn ranks_that_cannot_write_to_the_dev_shm_that_they_share_take_the_network() {
    let program = build("all_pairs");
    let ranks = ranks_under(&["", "nsenter --net --target ${HOSTS_KEEPERS%% *}"]);
    let mut job = on_head(&format!("{READ_ONLY}\n{ranks}"));
    let finished = job.arg("sh").arg(program.path()).env("COREWIRE_LOG", "warn").succeed();
    assert!(path(&finished.stdout, 0, 1).starts_with("tcp"), "{}", finished.stdout);
    assert_eq!(finished.stderr.matches("Read-only file system").count(), 2, "{}", finished.stderr);
}

#[test]
fn without_memfd_segments_are_named_and_a_useless_dev_shm_is_an_error_at_open() {
    let (deny, program) = (build("deny"), build("all_pairs"));
    let job = |setup| {
        let mut job = with_dev_shm(setup, r#""$1" memfd_create -- corewire run -n 4 "$2""#);
        job.args([deny.path(), program.path()]);
        job
    };
    let report = job("").succeed().stdout;
    assert!(path(&report, 0, 1).contains("a named segment"), "{report}");
    for (setup, cause) in [(FULL, "No space left"), (READ_ONLY, "Read-only"), (MISSING, "No such file")] {
        let complaints = job(setup).fail(1, cause).stderr;
        assert!(complaints.contains("cw_join") && complaints.contains("CW_ERROR_SYSTEM"), "{complaints}");
    }
}

#[test]
fn named_segments_in_a_dev_shm_of_any_size_work_or_give_an_error() {
    // With room for small rings alone, a round is 6,000 fragments a rank. So each size has a watchdog of its own.
    let (program, rounds) = (build("all_pairs"), if is_full_matrix() { 8 } else { 2 });
    let outcome = |kib: u32| {
        let script = format!(
            r#"corewire run -n 3 "$1" {rounds} >/dev/null 2>&1 && echo {kib} works || echo {kib} fails with $?"#
        );
        let mut job = with_dev_shm(&format!("mount -o remount,size={kib}k /dev/shm"), &script);
        job.arg(program.path()).env("COREWIRE_SHM_BACKING", "named").succeed().stdout
    };
    let report = [8, 16, 20, 24, 28, 32, 36, 40, 48, 64, 128, 512, 65536].map(outcome).concat();
    let outcomes: Vec<_> = report.lines().filter_map(|line| Some(line.split_once(' ')?.1)).collect();
    let runs: Vec<_> = outcomes.chunk_by(|one, next| one == next).map(|run| run[0]).collect();
    assert_eq!(runs, ["fails with 1", "works"], "{report}");
}

#[test]
fn a_dev_shm_that_fills_up_under_named_segments_stops_no_traffic() {
    let program = build("all_pairs");
    for round in ["0", "1"] {
        let mut job = with_dev_shm("mount -o remount,size=16m /dev/shm", r#"corewire run -n 3 "$@""#);
        job.arg(program.path()).args(["dev-shm-fills", round]).env("COREWIRE_SHM_BACKING", "named");
        job.env("COREWIRE_SHM_SINGLE_COPY", "off").succeed();
    }
}

#[test]
fn allocated_memory_that_dev_shm_cannot_hold_is_an_error() {
    let mut job = with_dev_shm("mount -o remount,size=1m /dev/shm", "corewire check");
    job.env("COREWIRE_SHM_BACKING", "named").fail(1, "of a segment in /dev/shm: No space left");
}

fn without_userfaultfd_and_pidfd_getfd_it_works_uncached(transport: Transport) {
    let deny = build("deny");
    let run = |words: &str| {
        let mut denied = shell(&format!(r#""$0" userfaultfd pidfd_getfd -- {UNPRIVILEGED} {words}"#));
        denied.arg(deny.path()).envs(transport.variables()).env("COREWIRE_STATS", "on").succeed()
    };
    let statistics = run("corewire run -n 2 corewire check").stderr;
    assert_eq!(total(&statistics, "registrations") > 0, transport == Transport::Ofi, "{statistics}");
    assert_eq!(total(&statistics, "monitor_exported"), 0, "{statistics}");
    let report = run("corewire info").stdout;
    let monitor = report.lines().skip_while(|&line| line != "Memory monitor").nth(1).unwrap().trim();
    assert!(monitor.starts_with("none") && monitor.contains("userfaultfd"), "{monitor}");
}
on_every_transport!(without_userfaultfd_and_pidfd_getfd_it_works_uncached);
