//! Commands with a clean environment, run under a watchdog.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use super::artifact;

/// On a loaded machine each round trip may cost a time slice, and some commands make 100,000.
const WATCHDOG: Duration = Duration::from_secs(400);

/// `program`, with none of this process's parameters, and without the library path that cargo sets for tests.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"COREWIRE_")) {
        command.env_remove(name);
    }
    command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::null());
    command
}

pub fn corewire(arguments: &[&str]) -> Command {
    let mut corewire = command(artifact("corewire"));
    corewire.args(arguments);
    corewire
}

/// `corewire run -n RANKS`, to which the program is still to be added.
pub fn job(ranks: u32) -> Command {
    corewire(&["run", "-n", &ranks.to_string()])
}

/// The words that run `program` so that it fails on any memory error, and on memory that is lost.
pub fn under_valgrind(program: &Path) -> Vec<OsString> {
    let valgrind = ["valgrind", "--quiet", "--error-exitcode=99", "--leak-check=full", "--fair-sched=yes"];
    // Reading where functions were inlined would nearly double its start.
    let words = valgrind.into_iter().chain(["--read-inline-info=no"]);
    words.map(OsString::from).chain([program.into()]).collect()
}

/// Waits until `condition` holds, and returns false if the watchdog's time passes first.
#[must_use]
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > WATCHDOG {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

pub trait Run {
    fn start(&mut self) -> Running;

    #[track_caller]
    fn succeed(&mut self) -> Finished {
        self.start().finish(Some(0))
    }

    /// Runs it, and expects it to exit with `code` and to name `cause` on standard error.
    #[track_caller]
    fn fail(&mut self, code: i32, cause: &str) -> Finished {
        let finished = self.start().finish(Some(code));
        assert!(finished.stderr.contains(cause), "{cause:?} is not in:\n{}", finished.stderr);
        finished
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        // Files never fill up as pipes do, and can be read while the command runs.
        let file = || tempfile::Builder::new().append(true).tempfile().unwrap();
        let (stdout, stderr) = (file(), file());
        self.stdout(stdout.as_file().try_clone().unwrap()).stderr(stderr.as_file().try_clone().unwrap());
        let child =
            self.process_group(0).spawn().unwrap_or_else(|cause| panic!("cannot start {self:?}: {cause}"));
        Running { child, description: format!("{self:?}"), stdout, stderr }
    }
}

/// A command in a process group of its own, which is killed if this is dropped early.
pub struct Running {
    child: Child,
    description: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub struct Finished {
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until it has printed `count` lines, and returns them.
    #[track_caller]
    pub fn lines(&self, count: usize) -> Vec<String> {
        let printed = eventually(|| read(&self.stdout).matches('\n').count() >= count);
        assert!(printed, "{} did not print {count} lines:\n{}", self.description, read(&self.stderr));
        read(&self.stdout).lines().map(str::to_owned).collect()
    }

    /// Waits until it ends, and expects the exit status `code`, or with `None` a death by signal.
    #[track_caller]
    pub fn finish(mut self, code: Option<i32>) -> Finished {
        let ended = eventually(|| self.child.try_wait().unwrap().is_some());
        let (stdout, stderr) = (read(&self.stdout), read(&self.stderr));
        assert!(ended, "{} hung:\n{stdout}{stderr}", self.description);
        assert_eq!(self.child.wait().unwrap().code(), code, "{}:\n{stdout}{stderr}", self.description);
        Finished { stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
