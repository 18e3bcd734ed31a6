//! Runs `corewire-bench` as a user would. It checks names, formats and failures, and never a speed.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Read,
    os::fd::{FromRawFd, OwnedFd},
    process::{Child, Command, Stdio},
    ptr,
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
        Self::start_on(None, arguments, variables)
    }

    /// Its standard error goes to `terminal`, if there is one.
    fn start_on(terminal: Option<OwnedFd>, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let output = TempDir::new().unwrap();
        let [out, err] = ["out", "err"].map(|name| File::create(output.path().join(name)).unwrap());
        let mut command = Command::new(env!("CARGO_BIN_EXE_corewire-bench"));
        command.args(arguments).env_clear().envs(variables.iter().copied());
        Self {
            child: command.stdout(out).stderr(terminal.map_or(err.into(), Stdio::from)).spawn().unwrap(),
            output,
        }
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
fn every_default_suite_prints_its_names_as_plain_lines() {
    let _turn = take_turn();
    let output = Bench::start(&["--format", "plain"], &[]).finish().unwrap();
    let mut seen = Vec::new();
    for line in output.lines() {
        let [name, value, unit, placement] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        assert!(value.parse::<f64>().unwrap().is_finite(), "{line}");
        let placed = ![
            "shm_per_rank_256",
            "first_message",
            "crowd_allreduce_8",
            "crowd_allreduce_1048576",
            "self_rate_2_threads",
            "ring_hop_8",
            "pipe_ring_hop_8",
            "idle_cpu",
            "helper_cpu_idle",
            "helper_cpu_pingpong",
            "helper_cpu_asleep",
            "computing_speed",
        ]
        .contains(&name);
        assert!(if placed { PLACEMENTS.contains(&placement) } else { placement == "any" }, "{line}");
        seen.push(format!("{name} {unit}"));
    }
    seen.dedup();
    let shapes = ["0_8", "8_8", "16_16", "16_48", "16_240", "16_1008", "16_4080"].map(|shape| {
        [format!("latency_{shape} ns"), format!("exchange_{shape} ns"), format!("rate_{shape} M/s")]
    });
    assert_eq!(Vec::from_iter(seen.drain(6..27)), shapes.concat());
    let expected = [
        "latency_8 ns",
        "round_trip_8_p50 ns",
        "round_trip_8_p90 ns",
        "round_trip_8_p99 ns",
        "round_trip_8_p999 ns",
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
        "halo_8 ns",
        "halo_1024 ns",
        "halo_16384 ns",
        "halo_131072 ns",
        "halo_1048576 ns",
        "column_1024 ns",
        "column_131072 ns",
        "deep_queue_8 ns",
        "unexpected_queue_8 ns",
        "deep_queue_100000_8 ns",
        "unexpected_queue_100000_8 ns",
        "barrier_0 ns",
        "allreduce_8 ns",
        "allreduce_1024 ns",
        "allreduce_16384 ns",
        "allreduce_131072 ns",
        "allreduce_1048576 ns",
        "bcast_8 ns",
        "bcast_16384 ns",
        "bcast_1048576 ns",
        "alltoall_1024 ns",
        "alltoall_131072 ns",
        "crowd_allreduce_8 ns",
        "crowd_allreduce_1048576 ns",
        "put_flush_8 ns",
        "fetch_add_8 ns",
        "put_bandwidth_1048576 GB/s",
        "get_bandwidth_1048576 GB/s",
        "strided_put_65536 ns",
        "mapped_put_flush_8 ns",
        "mapped_fetch_add_8 ns",
        "mapped_put_bandwidth_1048576 GB/s",
        "mapped_get_bandwidth_1048576 GB/s",
        "mapped_strided_put_65536 ns",
        "strided_loop_65536 ns",
        "atomic_rate_8 M/s",
        "shared_latency_8 ns",
        "latency_8_idle254 ns",
        "shm_per_rank_256 KiB",
        "first_message ms",
        "self_rate_2_threads x",
        "latency_8_idle14_tcp ns",
        "ring_hop_8 ns",
        "pipe_ring_hop_8 ns",
        "idle_cpu %",
        "helper_cpu_idle %",
        "helper_cpu_pingpong %",
        "helper_cpu_asleep %",
        "busy_receive_1048576 ns",
        "cma_read_1048576 ns",
        "overlap_send_16777216 x",
        "overlap_receive_16777216 x",
        "busy_first_put_flush_8 ns",
        "busy_put_flush_8 ns",
        "busy_first_fetch_add_8 ns",
        "busy_fetch_add_8 ns",
        "computing_speed x",
    ];
    assert_eq!(seen, expected);

    for placement in PLACEMENTS {
        let percentiles =
            output.lines().filter(|line| line.starts_with("round_trip") && line.ends_with(placement));
        let times: Vec<f64> =
            percentiles.map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect();
        assert!(times.is_empty() || times[0] > 0.0 && times.is_sorted(), "{output}");
    }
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
fn a_sweep_measures_and_draws_the_sizes_that_it_is_given() {
    let (_turn, directory) = (take_turn(), TempDir::new().unwrap());
    let plot = directory.path().join("sweep.svg");
    let arguments = ["--sizes", "0,3,32k..32769", "--plot", plot.to_str().unwrap(), "--format", "plain"];
    let output = Bench::start(&arguments, &[]).finish().unwrap();
    let mut names: Vec<_> = output.lines().filter_map(|line| line.split(' ').next()).collect();
    names.retain(|name| !name.contains("worst_step"));
    names.dedup();
    let latencies = [0, 3, 32768, 32769].map(|size| format!("sweep_latency_{size}"));
    let bandwidths = [3, 32768, 32769].map(|size| format!("sweep_bandwidth_{size}"));
    assert_eq!(names, [&latencies[..], &bandwidths].concat());
    let points = output.lines().filter(|line| !line.contains("worst_step")).count();
    assert_eq!(fs::read_to_string(plot).unwrap().matches("<circle").count(), points);
}

#[test]
fn a_saved_sweep_gives_its_worst_step_and_a_plot_in_a_directory() {
    let directory = TempDir::new().unwrap();
    let [saved, plots] = ["saved.json", "plots"].map(|name| directory.path().join(name));
    let figures = [(0, 100.0), (1024, 1000.0), (1025, 800.0)].map(|(size, value)| {
        serde_json::json!({"name": format!("sweep_latency_{size}"), "value": value, "unit": "ns", "placement": "far"})
    });
    fs::write(&saved, serde_json::to_vec(&figures).unwrap()).unwrap();
    let arguments =
        ["--from", saved.to_str().unwrap(), "--plot", plots.to_str().unwrap(), "--format", "plain"];
    let output = Bench::start(&arguments, &[]).finish().unwrap();
    let step = [
        "sweep_latency_worst_step 1.25 x far",
        "sweep_latency_worst_step_from 1024.00 B far",
        "sweep_latency_worst_step_to 1025.00 B far",
    ];
    assert_eq!(output.lines().skip(3).collect::<Vec<_>>(), step);
    let plot = fs::read_to_string(plots.join("sweep_latency.svg")).unwrap();
    for label in ["0 B", "2 KiB", "100 ns", "1 µs", "far"] {
        assert!(plot.contains(&format!(">{label}<")), "{label}: {plot}");
    }

    fs::write(&saved, "[]").unwrap();
    assert!(Bench::start(&arguments, &[]).finish().unwrap_err().contains("nothing to plot"));
    fs::write(&saved, "latency_8").unwrap();
    assert!(Bench::start(&arguments, &[]).finish().unwrap_err().contains("cannot read figures from"));
}

/// The side of a new terminal that shows what is written, and the side to write to.
fn open_terminal() -> (File, OwnedFd) {
    let (mut screen, mut line) = (0, 0);
    let size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the name and the settings may be null, and both descriptors are new.
    let ends = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut line, ptr::null_mut(), ptr::null(), &size), 0);
        [screen, line].map(|end| OwnedFd::from_raw_fd(end))
    };
    // The copies close on exec.
    let [screen, line] = ends.map(|end| end.try_clone().unwrap());
    (screen.into(), line)
}

#[test]
fn progress_is_shown_on_a_terminal_and_nowhere_else() {
    let (_turn, (mut screen, terminal)) = (take_turn(), open_terminal());
    let (arguments, variables) = (["rate", "--format", "plain"], [("TERM", "xterm")]);
    let output = Bench::start_on(Some(terminal), &arguments, &variables).finish().unwrap();
    assert!(output.starts_with("rate_8 "), "{output}");
    let mut shown = Vec::new();
    // A terminal that nobody has open ends with an error.
    screen.read_to_end(&mut shown).unwrap_err();
    let shown = String::from_utf8(shown).unwrap();
    assert!(shown.contains("1/1 rate rate_8") && shown.ends_with("\r\x1b[2K"), "{shown:?}");

    let bench = Bench::start(&arguments, &variables);
    let errors = File::open(bench.output.path().join("err")).unwrap();
    bench.finish().unwrap();
    assert_eq!(errors.metadata().unwrap().len(), 0);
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
