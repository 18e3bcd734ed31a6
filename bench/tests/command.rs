//! Runs `corewire-bench` as a user would. It checks names, formats and failures, and never a speed.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    process::{Child, Command},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    process::{Pid, Signal, kill_process},
    thread::{CpuSet, sched_getcpu, sched_setaffinity},
};
use tempfile::TempDir;

const WATCHDOG: Duration = Duration::from_secs(240);
const PLACEMENTS: [&str; 4] = ["same-core", "near", "far", "remote"];

/// Two pairs that poll on the same two CPUs would mostly wait for the scheduler.
fn take_turn() -> MutexGuard<'static, ()> {
    static CPUS: Mutex<()> = Mutex::new(());
    CPUS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < WATCHDOG, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A running benchmark. Dropping it kills it.
struct Bench {
    child: Child,
    output: TempDir,
}

impl Bench {
    fn start(arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_corewire-bench"));
        command.args(arguments).env_clear().envs(variables.iter().copied());
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), output }
    }

    fn start_job<const SIZE: usize>(arguments: &[&str], rendezvous: &TempDir) -> [Self; SIZE] {
        std::array::from_fn(|rank| {
            let (rank, size, directory) =
                (rank.to_string(), SIZE.to_string(), rendezvous.path().to_str().unwrap());
            Self::start(
                arguments,
                &[("COREWIRE_RANK", &rank), ("COREWIRE_SIZE", &size), ("COREWIRE_RENDEZVOUS", directory)],
            )
        })
    }

    /// Its standard output if it succeeds, and its standard error if it fails.
    fn finish(mut self) -> Result<String, String> {
        let status = eventually("the benchmark to end", || self.child.try_wait().unwrap());
        let read = |name| fs::read_to_string(self.output.path().join(name)).unwrap();
        if status.success() { Ok(read("out")) } else { Err(read("err")) }
    }

    /// Its two ranks, once they are measuring.
    fn ranks(&self) -> [u32; 2] {
        eventually("two ranks", || {
            let all = fs::read_dir("/proc")
                .unwrap()
                .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
            let is_rank =
                |&pid: &u32| status(pid, "PPid") == Some(self.child.id().to_string()) && is_measuring(pid);
            all.filter(is_rank).collect::<Vec<_>>().try_into().ok()
        })
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into()))
}

fn is_measuring(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("placement-probe"))
}

fn has_ended(pid: u32) -> bool {
    status(pid, "State").is_none_or(|state| state.starts_with(['Z', 'X']))
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// The ranks of a long suite, of which the first is stopped so that they cannot finish.
fn stalled_ranks() -> (Bench, [u32; 2]) {
    let bench = Bench::start(&["fresh"], &[]);
    let ranks = bench.ranks();
    signal(ranks[0], Signal::STOP);
    (bench, ranks)
}

#[test]
fn every_suite_prints_its_names_as_plain_lines() {
    let _turn = take_turn();
    let output = Bench::start(&["--format", "plain"], &[]).finish().unwrap();
    let mut seen = Vec::new();
    for line in output.lines() {
        let [name, value, unit, placement] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        assert!(value.parse::<f64>().unwrap().is_finite(), "{line}");
        let placed = !["shm_per_rank_256", "first_message", "self_rate_2_threads"].contains(&name);
        assert!(if placed { PLACEMENTS.contains(&placement) } else { placement == "any" }, "{line}");
        seen.push(format!("{name} {unit}"));
    }
    seen.dedup();
    let expected = [
        "latency_8 ns",
        "rate_8 M/s",
        "fresh_latency_256 ns",
        "fresh_latency_4096 ns",
        "fresh_latency_65536 ns",
        "fresh_latency_1048576 ns",
        "fresh_latency_16777216 ns",
        "latency_4096 ns",
        "latency_8192 ns",
        "latency_16384 ns",
        "latency_32768 ns",
        "latency_1048576 ns",
        "bandwidth_4096 GB/s",
        "bandwidth_8192 GB/s",
        "bandwidth_16384 GB/s",
        "bandwidth_32768 GB/s",
        "bandwidth_65536 GB/s",
        "bandwidth_1048576 GB/s",
        "bandwidth_16777216 GB/s",
        "put_flush_8 ns",
        "fetch_add_8 ns",
        "put_bandwidth_1048576 GB/s",
        "get_bandwidth_1048576 GB/s",
        "mapped_put_flush_8 ns",
        "mapped_fetch_add_8 ns",
        "mapped_put_bandwidth_1048576 GB/s",
        "mapped_get_bandwidth_1048576 GB/s",
        "latency_8_idle254 ns",
        "shm_per_rank_256 KiB",
        "first_message ms",
        "self_rate_2_threads x",
        "latency_8_idle14_tcp ns",
    ];
    assert_eq!(seen, expected);
}

#[test]
fn suites_run_on_a_network_also_when_every_send_is_queued() {
    let _turn = take_turn();
    for eager_max in ["", "-1"] {
        let variables = [
            ("COREWIRE_TRANSPORTS", "self,tcp"),
            ("COREWIRE_INTERFACES", "lo"),
            ("COREWIRE_EAGER_MAX", eager_max),
        ];
        let output =
            Bench::start(&["latency", "rate", "medium", "--format", "plain"], &variables).finish().unwrap();
        let names: BTreeSet<_> = output.lines().filter_map(|line| line.split(' ').next()).collect();
        assert!(names.is_superset(&["latency_8", "rate_8", "bandwidth_32768"].into()), "{output}");
    }
}

#[test]
fn the_default_format_is_a_table() {
    let _turn = take_turn();
    let output = Bench::start(&["rate"], &[]).finish().unwrap();
    let rows: Vec<Vec<_>> = output.lines().map(|line| line.split_whitespace().collect()).collect();
    let [heading, rate] = &rows[..] else { panic!("{output}") };
    assert_eq!((&heading[..2], &rate[..2]), (&["name", "unit"][..], &["rate_8", "M/s"][..]));
    assert!(heading.len() > 2 && heading.len() == rate.len(), "{output}");
}

#[test]
fn in_a_job_rank_0_prints_json_and_no_file_is_left() {
    let (_turn, rendezvous) = (take_turn(), TempDir::new().unwrap());
    let ranks = Bench::start_job::<3>(&["latency", "rate", "--format", "json"], &rendezvous);
    let [first, second, third] = ranks.map(|rank| rank.finish().unwrap());
    assert_eq!((second.as_str(), third.as_str()), ("", ""));
    let figures: Vec<serde_json::Value> = serde_json::from_str(&first).unwrap();
    for figure in &figures {
        assert!(figure["value"].as_f64().unwrap() > 0.0, "{figure}");
        assert!(PLACEMENTS.contains(&figure["placement"].as_str().unwrap()), "{figure}");
    }
    let seen = figures.iter().map(|figure| ["name", "unit"].map(|field| figure[field].as_str().unwrap()));
    assert_eq!(seen.collect::<BTreeSet<_>>(), [["latency_8", "ns"], ["rate_8", "M/s"]].into());
    assert_eq!(fs::read_dir(rendezvous.path()).unwrap().count(), 0);
}

#[test]
fn in_a_job_a_rank_fails_when_its_partner_is_killed() {
    let (_turn, rendezvous) = (take_turn(), TempDir::new().unwrap());
    let [first, second] = Bench::start_job(&["fresh"; 20], &rendezvous);
    eventually("the ranks to meet", || is_measuring(second.child.id()).then_some(()));
    drop(second);
    let error = first.finish().unwrap_err();
    assert!(error.contains("peer 1"), "{error}");
}

#[test]
fn a_job_that_cannot_run_the_suite_is_refused() {
    let refusal = |suite| Bench::start(&[suite], &[("COREWIRE_SIZE", "1")]).finish().unwrap_err();
    assert!(refusal("latency").contains("this job has 1 rank"));
    assert!(refusal("scale").contains("run it outside a job"));
}

#[test]
fn one_cpu_is_refused() {
    let (_turn, rendezvous) = (take_turn(), TempDir::new().unwrap());
    let confined = || {
        let mut only = CpuSet::new();
        only.set(sched_getcpu());
        sched_setaffinity(None, &only).unwrap();
        let [first, second] = Bench::start_job(&["latency"], &rendezvous);
        [Bench::start(&["latency"], &[]), first, second].map(|bench| bench.finish().unwrap_err())
    };
    for error in thread::scope(|scope| scope.spawn(confined).join().unwrap()) {
        assert!(error.contains("two CPUs are needed"), "{error}");
    }
}

#[test]
fn the_error_of_a_rank_is_reported() {
    let error = Bench::start(&["latency"], &[("COREWIRE_SHM_BACKING", "paper")]).finish().unwrap_err();
    assert!(
        error.starts_with("corewire-bench: latency: rank ") && error.contains("COREWIRE_SHM_BACKING"),
        "{error}"
    );
}

#[test]
fn a_killed_rank_fails_the_run_and_ends_the_other() {
    let _turn = take_turn();
    let (bench, [stopped, other]) = stalled_ranks();
    signal(other, Signal::KILL);
    let error = bench.finish().unwrap_err();
    assert!(error.contains("killed by signal 9"), "{error}");
    assert!(has_ended(stopped));
}

#[test]
fn the_ranks_end_when_the_launcher_is_killed() {
    let _turn = take_turn();
    let (bench, ranks) = stalled_ranks();
    drop(bench);
    eventually("the ranks to end", || ranks.into_iter().all(has_ended).then_some(()));
}
