//! `corewire run`.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::harness::{Run, Running, corewire, eventually, job};

/// Each rank ignores SIGTERM, starts a child, and prints the directory and the PIDs of its parent, itself and
/// that child. The child ends by itself, should the launcher fail to end it.
const STUBBORN: &str = "trap '' TERM; sleep 400 & echo $COREWIRE_RENDEZVOUS $PPID $$ $!; wait";

fn shell_job(ranks: u32, script: &str) -> Command {
    let mut job = job(ranks);
    job.args(["sh", "-c", script]);
    job
}

/// What the ranks of a [`STUBBORN`] job have printed.
struct Traces {
    directory: String,
    /// For each rank: its parent, itself and its child.
    pids: Vec<Vec<Pid>>,
}

impl Traces {
    fn start() -> (Running, Self) {
        let running = shell_job(3, STUBBORN).start();
        let lines = running.lines(3);
        let pid = |word: &str| Pid::from_raw(word.parse().unwrap()).unwrap();
        let traces = Self {
            directory: lines[0].rsplitn(4, ' ').last().unwrap().to_owned(),
            pids: lines
                .iter()
                .map(|line| line.split(' ').skip(line.split(' ').count() - 3).map(pid).collect())
                .collect(),
        };
        assert!(Path::new(&traces.directory).is_dir() && traces.pids.iter().flatten().all(is_running));
        (running, traces)
    }

    fn are_gone(&self) -> bool {
        !Path::new(&self.directory).exists() && !self.pids.iter().flatten().any(is_running)
    }
}

fn is_running(pid: &Pid) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn each_rank_gets_its_place_and_a_private_directory_that_is_then_removed() {
    let parent = TempDir::new().unwrap();
    let script =
        r#"cd "$COREWIRE_RENDEZVOUS" && touch litter && echo $COREWIRE_RANK/$COREWIRE_SIZE $(stat -c %a .)"#;
    let printed = shell_job(3, script).env("TMPDIR", parent.path()).succeed().stdout;
    let mut lines: Vec<_> = printed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["0/3 700", "1/3 700", "2/3 700"]);
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
}

#[test]
fn options_after_the_program_are_the_programs() {
    assert_eq!(job(1).args(["printf", "%s,", "-n", "--help"]).succeed().stdout, "-n,--help,");
}

#[test]
fn only_rank_0_reads_standard_input() {
    let input = NamedTempFile::new().unwrap();
    fs::write(&input, "one\ntwo\nthree\n").unwrap();
    let script = "if read -r line; then echo $COREWIRE_RANK $line; fi";
    assert_eq!(shell_job(3, script).stdin(File::open(&input).unwrap()).succeed().stdout, "0 one\n");
}

#[test]
fn a_failing_rank_is_named_and_gives_its_status() {
    let script = "[ $COREWIRE_RANK = 2 ] && exit 7; exec sleep 400";
    assert_eq!(shell_job(4, script).fail(7, "rank 2").stderr, "corewire: rank 2 exited with status 7\n");
}

#[test]
fn when_a_rank_is_killed_even_stubborn_ranks_and_their_children_end() {
    let (running, traces) = Traces::start();
    kill_process(traces.pids[1][1], Signal::KILL).unwrap();
    assert!(running.finish(Some(137)).stderr.contains("was killed by SIGKILL"));
    assert!(traces.are_gone());
}

#[test]
fn when_the_launcher_is_killed_nothing_is_left() {
    let (running, traces) = Traces::start();
    running.signal(Signal::KILL);
    running.finish(None);
    assert!(eventually(|| traces.are_gone()));
}

#[test]
fn when_the_parent_of_the_ranks_is_killed_nothing_is_left() {
    let (running, traces) = Traces::start();
    kill_process(traces.pids[0][0], Signal::KILL).unwrap();
    assert!(running.finish(Some(1)).stderr.contains("was killed by SIGKILL"));
    assert!(traces.are_gone());
}

#[test]
fn a_signal_reaches_every_rank() {
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        let running =
            shell_job(3, &format!("trap 'echo caught; exit 0' {name}; sleep 400 & echo ready; wait; exit 9"))
                .start();
        running.lines(3);
        running.signal(signal);
        assert_eq!(running.finish(Some(0)).stdout.matches("caught").count(), 3);
    }
}

#[test]
fn a_job_that_cannot_start_says_why() {
    job(2).arg("no-such-program").fail(1, "cannot start no-such-program as rank 0: No such file");
    job(2).arg("true").env("TMPDIR", "/no/such/place").fail(1, "/no/such/place (set TMPDIR)");
    job(0).arg("true").fail(2, "invalid value '0'");
    corewire(&["run", "-n", "2"]).fail(2, "<PROGRAM>");
}
