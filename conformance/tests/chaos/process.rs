//! [`Process`]: a rank, as the director holds it. It does not outlast its handle, or the director.

use std::{
    env,
    fs::File,
    io::{BufRead, BufReader, Read, Seek, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::Sender,
    thread,
    time::Duration,
};

use corewire_conformance::Outcome;
use rustix::process::{self, Pid, Signal};

use crate::{
    network::Name,
    script::{Order, Role},
};

/// Holds a rank's [`Role`] in its environment.
pub const ROLE: &str = "CHAOS_ROLE";

/// A line from a rank, or `None` once it has ended.
pub type Line = (Name, Option<String>);

#[derive(Debug)]
pub struct Process {
    child: Child,
    log: File,
}

impl Process {
    pub fn start(role: Role, silence: Option<Duration>, lines: Sender<Line>) -> Outcome<Self> {
        let log = tempfile::tempfile()?;
        // The sandbox may hide the program's own path.
        let mut command = Command::new("/proc/self/exe");
        command
            .env(ROLE, role.to_string())
            .env("COREWIRE_TRANSPORTS", role.network.transports(role.name))
            .envs(role.network.defaults().into_iter().filter(|(name, _)| env::var_os(name).is_none()))
            .envs(silence.map(|silence| ("COREWIRE_SILENCE", format!("{} ms", silence.as_millis()))))
            .env_remove("TMPDIR")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.try_clone()?);
        // SAFETY: the hook makes one system call.
        unsafe { command.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut child = command.spawn()?;
        let reports = BufReader::new(child.stdout.take().ok_or("a rank has no pipe")?);
        thread::spawn(move || {
            let mut all = reports.lines().map_while(Result::ok).map(Some).chain([None]);
            all.try_for_each(|line| lines.send((role.name, line)))
        });
        Ok(Self { child, log })
    }

    /// If the rank has ended, the director hears of that by its other pipe.
    pub fn tell(&self, order: &Order) {
        let _ = self.child.stdin.as_ref().map(|mut pipe| pipe.write_all(format!("{order}\n").as_bytes()));
    }

    pub fn signal(&self, signal: Signal) -> Outcome {
        Ok(process::kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Waits for its end. Returns that, and what it has written to standard error.
    pub fn reap(mut self) -> Outcome<(ExitStatus, String)> {
        let (status, mut log) = (self.child.wait()?, Vec::new());
        self.log.rewind()?;
        self.log.read_to_end(&mut log)?;
        Ok((status, String::from_utf8_lossy(&log).trim().to_owned()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
