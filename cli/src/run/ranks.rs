//! The keeper's part: starts the ranks, and stops them all when one fails.

use std::{
    collections::HashMap,
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, ExitCode, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use nix::{
    sys::{
        prctl::set_pdeathsig,
        signal::{Signal, kill},
    },
    unistd::Pid,
};

use super::{
    Arguments,
    children::{Children, Ending},
    signals::{Event, Signals},
};

/// How long ranks have between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// The rank of each process that has not been reaped, and whose PID is therefore still its own.
type Running = HashMap<Pid, u32>;

pub fn keep(arguments: &Arguments, rendezvous: &Path, launcher: Pid, signals: &Signals) -> Result<ExitCode> {
    let children = Children::adopt_orphans()?;
    // Any captured signal would do: it only has to end the wait below.
    set_pdeathsig(Signal::SIGCHLD)?;
    let mut running = (0..arguments.ranks)
        .map(|rank| start(arguments, rank, rendezvous, signals).map(|pid| (pid, rank)))
        .collect::<Result<Running>>()?;

    let (mut status, mut deadline) = (ExitCode::SUCCESS, None);
    while Pid::parent() == launcher {
        let ended = children.ended().filter_map(|(pid, ending)| Some((running.remove(&pid)?, ending)));
        let failed: Vec<_> = ended.filter(|&(_, ending)| ending != Ending::Exited(0)).collect();
        // Later failures are only the effects of the first.
        if let (Some((_, first)), None) = (failed.first(), deadline) {
            failed.iter().for_each(|(rank, ending)| crate::complain(format_args!("rank {rank} {ending}")));
            (status, deadline) = (first.exit_code(), Some(Instant::now() + GRACE));
            signal_all(&running, Signal::SIGTERM);
        }
        if running.is_empty() {
            return Ok(status);
        }
        match signals.next(deadline)? {
            Event::Forward(signal) => signal_all(&running, signal),
            Event::Deadline => return Ok(status),
            Event::Other => {}
        }
    }
    Ok(ExitCode::FAILURE)
}

fn start(arguments: &Arguments, rank: u32, rendezvous: &Path, signals: &Signals) -> Result<Pid> {
    let program = &arguments.command[0];
    let (mut command, keeper) = (Command::new(program), Pid::this());
    command
        .args(&arguments.command[1..])
        .env("COREWIRE_RANK", rank.to_string())
        .env("COREWIRE_SIZE", arguments.ranks.to_string())
        .env("COREWIRE_RENDEZVOUS", rendezvous)
        .env("COREWIRE_LAUNCHER_PID", keeper.to_string())
        .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
    let mask = signals.original_mask();
    let prepare = move || {
        // The last resort, for when the launcher and the keeper are killed together.
        set_pdeathsig(Signal::SIGKILL)?;
        if Pid::parent() != keeper {
            return Err(io::ErrorKind::Interrupted.into());
        }
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls.
    let child = unsafe { command.pre_exec(prepare) }.spawn();
    let child = child.with_context(|| format!("cannot start {} as rank {rank}", program.display()))?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

fn signal_all(running: &Running, signal: Signal) {
    // One rank that has become another user must not shield the rest.
    running.keys().for_each(|&pid| _ = kill(pid, signal));
}
