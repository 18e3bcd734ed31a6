//! Jobs on `datagram`, between test hosts whose firewalls drop packets.

use std::ffi::OsString;

use tempfile::TempDir;

use crate::harness::{Run, artifact, built, command, source};

/// Runs on the head node, with `scripts/hosts`, the percentage to drop, the ranks for each host and their command as
/// its arguments.
const SCRIPT: &str = r#"
    for host in host0 host1; do
        "$0" on $host nft "table inet lossy {
            chain input { type filter hook input priority 0; meta l4proto udp numgen random mod 100 offset 1 <= $1 counter drop; }
        }"
    done
    shift
    "$0" ranks "$@"
    for host in host0 host1; do "$0" on $host nft list ruleset; done
"#;

/// What a job's ranks have sent, and what the firewalls have dropped.
#[derive(Debug)]
struct Packets {
    sent: u64,
    resent: u64,
    dropped: u64,
}

/// The sum of the numbers that follow `label`, of which there are `count`.
fn total(text: &str, label: &str, count: usize) -> u64 {
    let number = |rest: &str| rest.split_whitespace().next().unwrap().parse::<u64>().unwrap();
    let numbers: Vec<_> = text.split(label).skip(1).map(number).collect();
    assert_eq!(numbers.len(), count, "{label:?} in:\n{text}");
    numbers.iter().sum()
}

fn run(percent: u32, ranks_per_host: usize, program: &[OsString]) -> Packets {
    let hosts = source("scripts/hosts");
    let finished = command(&hosts)
        .args(["2", "sh", "-ec", SCRIPT])
        .args([hosts, percent.to_string().into(), ranks_per_host.to_string().into()])
        .args(program)
        .envs([("COREWIRE_TRANSPORTS", "self,datagram"), ("COREWIRE_STATS", "1")])
        .succeed();
    Packets {
        sent: total(&finished.stderr, " packets=", 2 * ranks_per_host),
        resent: total(&finished.stderr, " resends=", 2 * ranks_per_host),
        dropped: total(&finished.stdout, "counter packets ", 2),
    }
}

fn check(percent: u32) -> Packets {
    run(percent, 2, &[artifact("corewire").into(), "check".into()])
}

#[test]
fn what_is_dropped_is_sent_again_while_its_sender_computes() {
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (program, file) = (built("tests/faults/helper.c", &[]), directory.path().join("arrived"));
    let packets = run(5, 1, &[program.into(), "sends".into(), file.into()]);
    assert!(packets.dropped > 0 && packets.resent > 0, "{packets:?}");
}

#[test]
fn with_one_packet_in_twenty_dropped_resends_stay_under_three_times_the_drops() {
    let packets = check(5);
    assert!(packets.dropped > packets.sent / 25, "{packets:?}");
    assert!((1..3 * packets.dropped).contains(&packets.resent), "{packets:?}");
}

#[test]
fn with_none_dropped_resends_stay_under_one_packet_in_a_thousand() {
    let packets = check(0);
    assert!(packets.dropped == 0 && packets.resent < packets.sent / 1000, "{packets:?}");
}
