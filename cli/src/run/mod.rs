//! `corewire run`: starts the ranks of a job on this host, and leaves nothing behind.
//!
//! A process cannot clean up after its own SIGKILL, so there are two: the launcher that the user started, and
//! its child the keeper, whose children are the ranks. Whichever outlives the other ends what is left and
//! removes the directory. All stay in the caller's process group, so the terminal treats them as one job.

mod children;
mod ranks;
mod signals;

use std::{env, ffi::OsString, fs::Permissions, os::unix::fs::PermissionsExt, path, process::ExitCode};

use anyhow::{Context as _, Result, bail};
use nix::{
    sys::signal::kill,
    unistd::{ForkResult, Pid, fork},
};

use self::{
    children::{Children, Ending},
    signals::{Event, Signals},
};

#[derive(clap::Args)]
#[command(
    after_help = "Rank 0 gets standard input. HUP, INT, QUIT, TERM, USR1 and USR2 are passed on to every \
                        rank.\nWhen a rank fails the others are stopped, and the exit status is that rank's."
)]
pub struct Arguments {
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ranks: u32,
    /// The program that each rank runs, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let signals = Signals::capture().context("cannot capture signals")?;
    // Absolute, since a rank may change its directory before it joins.
    let parent = path::absolute(env::temp_dir())?;
    let rendezvous = tempfile::Builder::new()
        .prefix("corewire-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(&parent)
        .with_context(|| format!("cannot make a directory in {} (set TMPDIR)", parent.display()))?;
    let launcher = Pid::this();
    let children = Children::adopt_orphans()?;
    // SAFETY: this process has one thread.
    match unsafe { fork() }.context("cannot start a process")? {
        ForkResult::Parent { child } => follow(child, &children, &signals),
        ForkResult::Child => ranks::keep(arguments, rendezvous.path(), launcher, &signals),
    }
}

/// The launcher's part: passes signals to the keeper, and ends as it does.
fn follow(keeper: Pid, children: &Children, signals: &Signals) -> Result<ExitCode> {
    loop {
        match children.ended().find(|&(pid, _)| pid == keeper) {
            Some((_, ending @ Ending::Exited(_))) => return Ok(ending.exit_code()),
            Some((_, ending)) => bail!("the process that watched the ranks {ending}"),
            None => {}
        }
        if let Event::Forward(signal) = signals.next(None)? {
            kill(keeper, signal)?;
        }
    }
}
