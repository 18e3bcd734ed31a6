//! This process's children, and the orphans among their descendants: reaping them, and ending them all.

use std::{
    fmt, fs, iter,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

use anyhow::{Context as _, Result};
use nix::{
    libc,
    sys::{
        prctl::set_child_subreaper,
        signal::{Signal, kill},
        wait::waitpid,
    },
    unistd::Pid,
};

/// How a process ended. It displays as the rest of a sentence about that process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Killed(i32),
}

impl Ending {
    /// The status that a shell would report.
    pub fn exit_code(self) -> ExitCode {
        ExitCode::from(match self {
            Self::Exited(code) => code as u8,
            Self::Killed(signal) => 128 + signal as u8,
        })
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::Killed(number) => match Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}

/// Dropping it kills every descendant that was started since it was made.
pub struct Children {
    /// A shell that replaces itself with this command hands down its background jobs.
    inherited: Vec<Pid>,
}

impl Children {
    /// Has orphaned descendants become this process's children, so that none can slip away.
    pub fn adopt_orphans() -> Result<Self> {
        set_child_subreaper(true).context("cannot adopt orphaned processes")?;
        Ok(Self { inherited: list().collect() })
    }

    /// Reaps those that have ended, without waiting.
    pub fn ended(&self) -> impl Iterator<Item = (Pid, Ending)> {
        iter::from_fn(|| {
            let mut status = 0;
            // SAFETY: `status` is writable. nix's wrapper would lose a child killed by a real-time signal.
            let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
            let status = ExitStatus::from_raw(status);
            let ending = status.code().map(Ending::Exited).or(status.signal().map(Ending::Killed))?;
            (pid > 0).then_some((Pid::from_raw(pid), ending))
        })
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        // Each generation that dies leaves the next one here. A child's PID is its own until it is reaped,
        // so no stranger is hit.
        loop {
            let started = list().filter(|pid| !self.inherited.contains(pid));
            let killed: Vec<_> = started.filter(|&pid| kill(pid, Signal::SIGKILL).is_ok()).collect();
            if killed.is_empty() {
                return;
            }
            killed.into_iter().for_each(|pid| _ = waitpid(pid, None));
        }
    }
}

/// This process's children. Not every kernel has `/proc/PID/task/TID/children`, so it reads each parent.
fn list() -> impl Iterator<Item = Pid> {
    let this = Pid::this().to_string();
    // The numbers in another PID namespace's /proc would name the wrong processes.
    let is_ours = fs::read_link("/proc/self").is_ok_and(|name| name.as_os_str() == this.as_str());
    fs::read_dir("/proc").ok().filter(|_| is_ours).into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // "PID (NAME) STATE PARENT ...", where the name may hold anything.
        let parent = stat.rsplit(|&byte| byte == b')').next()?.split(|&byte| byte == b' ').nth(2)?;
        (parent == this.as_bytes()).then_some(pid)
    })
}
