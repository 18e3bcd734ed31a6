//! Starts a job's ranks, watches them, and leaves no process or file behind, however they end.

use std::{
    env,
    fmt::Write as _,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use corewire::{Context, Options};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus};

use super::{JOB, Job, Outcome, rank};

/// The watchdog's time. On a loaded machine each round trip may cost a time slice, and some cases make 100,000.
const WATCHDOG_SECONDS: u64 = 300;
/// The variable that changes it.
const SECONDS: &str = "CONFORMANCE_SECONDS";
/// The most that the library's time-outs accept.
const LONGEST_PATIENCE: Duration = Duration::from_secs(86_400);
const PAUSE: Duration = Duration::from_millis(2);

/// A rank, and whatever it has forked. It is reaped only when dropped, so until then its PID is its own.
struct Group(Child);

impl Group {
    fn start(job: &Job, index: u32, directory: &Path, watchdog: Duration) -> Outcome<Self> {
        // A join or a close has about as long as any other wait: its default would assert a speed. It ends
        // before the watchdog, because its error names the peer.
        let patience = format!("{} ms", (watchdog * 4 / 5).min(LONGEST_PATIENCE).as_millis());
        let log = File::create(log_file(directory, index))?;
        let mut command = Command::new(env::current_exe()?);
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"COREWIRE_"))
        {
            command.env_remove(name);
        }
        command
            .env(JOB, &job.name)
            .env(rank::DIRECTORY, directory)
            .env(rank::INDEX, index.to_string())
            .env(rank::SIZE, job.ranks.to_string())
            .env("COREWIRE_RENDEZVOUS", directory.join(rank::RENDEZVOUS))
            .env("COREWIRE_LAUNCHER_PID", std::process::id().to_string())
            .env("COREWIRE_LOG", "info")
            .env("COREWIRE_JOIN_TIMEOUT", &patience)
            .env("COREWIRE_HANDSHAKE_TIMEOUT", &patience)
            .env("COREWIRE_CLOSE_TIMEOUT", &patience)
            .envs(job.variables.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        // SAFETY: the hook makes one system call.
        unsafe { command.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Ok(Self(command.spawn()?))
    }

    fn status(&self) -> Outcome<Option<WaitIdStatus>> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(process::waitid(WaitId::Pid(Pid::from_child(&self.0)), options)?)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = process::kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

/// Runs `job` to its end. The error has what each rank wrote.
pub fn supervise(job: &Job) -> Outcome {
    let watchdog = Duration::from_secs(env::var(SECONDS).map_or(Ok(WATCHDOG_SECONDS), |text| text.parse())?);
    let directory = tempfile::Builder::new().prefix("corewire-test-").tempdir()?;
    let groups = (0..job.ranks).map(|index| Group::start(job, index, directory.path(), watchdog));
    let verdict =
        groups.collect::<Outcome<Vec<_>>>().and_then(|groups| watch(&groups, directory.path(), watchdog));
    // Opening a context removes the named segments of ranks that were killed.
    let _: Result<Context, _> = Options::new().and_then(Options::open);
    verdict.map_err(|error| {
        let mut report = error.to_string();
        for index in 0..job.ranks {
            let log = fs::read(log_file(directory.path(), index)).unwrap_or_default();
            if !log.is_empty() {
                let _ = write!(report, "\n--- rank {index}\n{}", String::from_utf8_lossy(&log).trim());
            }
        }
        report.into()
    })
}

/// Returns when every rank has ended well, at the first that ends badly, or at the deadline.
fn watch(groups: &[Group], directory: &Path, watchdog: Duration) -> Outcome {
    let started = Instant::now();
    loop {
        let mut running = Vec::new();
        for (index, group) in (0..).zip(groups) {
            match group.status()?.map(|status| (status.exit_status(), status.terminating_signal())) {
                None => running.push(index),
                Some((Some(0), _)) => {}
                Some((Some(code), _)) => return Err(format!("rank {index} exited with {code}").into()),
                Some((_, Some(signal)))
                    if signal == Signal::KILL.as_raw() && rank::is_doomed(directory, index) => {}
                Some((_, signal)) => return Err(format!("rank {index} ended by signal {signal:?}").into()),
            }
        }
        if running.is_empty() {
            return Ok(());
        } else if started.elapsed() > watchdog {
            return Err(format!("ranks {running:?} were still running after {watchdog:?}").into());
        }
        thread::sleep(PAUSE);
    }
}

fn log_file(directory: &Path, index: u32) -> PathBuf {
    directory.join(format!("log-{index}"))
}
