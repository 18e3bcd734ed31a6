//! Starts the benchmark's own ranks, and collects what they return.
//!
//! Nothing outlives the launcher, even if it is killed: the kernel then kills the ranks, and they exchange
//! addresses through anonymous memory, so there is no file to remove.

mod board;

use std::{
    cell::OnceCell,
    collections::HashMap,
    env, io, panic, process,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Error, Result, anyhow, ensure};
use corewire_capi::cw_peer;
use rustix::{
    io::retry_on_intr,
    process::{
        Pid, Signal, WaitOptions, WaitStatus, getpid, getppid, kill_process, set_parent_process_death_signal,
        wait, waitpid,
    },
};
use serde::{Serialize, de::DeserializeOwned};

use self::board::{Board, Topic};
use crate::api::Context;

/// One rank's place in its crew.
pub struct Seat {
    pub rank: usize,
    pub size: usize,
    board: Board,
    context: OnceCell<Context>,
}

/// What a rank posts at its end. A failure says when it came, since one failure causes others.
type Outcome<T> = Result<T, (Duration, String)>;

impl Seat {
    /// Waits until every rank has called this, which each may do once.
    pub fn line_up(&self) -> Result<()> {
        self.board.post(self.rank, Topic::Ready, &[])?;
        (0..self.size).for_each(|rank| drop(self.board.wait_for(rank, Topic::Ready)));
        Ok(())
    }

    /// Opens this rank's context, and shows its address to the others.
    pub fn open(&self) -> Result<&Context> {
        self.open_with(0)
    }

    /// The same, with the `flags` of `cw_open`.
    pub fn open_with(&self, flags: u32) -> Result<&Context> {
        let context = Context::open(flags)?;
        self.board.post(self.rank, Topic::Address, context.address()?)?;
        Ok(self.context.get_or_init(|| context))
    }

    /// Connects to `rank`, as soon as that has opened its context.
    pub fn connect(&self, context: &Context, rank: usize) -> Result<cw_peer> {
        context.connect(&self.board.wait_for(rank, Topic::Address))
    }
}

/// The ranks that have not been waited for. Dropping this ends them.
struct Running(HashMap<Pid, usize>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.keys().for_each(|&pid| _ = kill_process(pid, Signal::KILL));
        self.0.keys().for_each(|&pid| _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())));
    }
}

/// Runs `work` in `size` new processes, and returns their results by rank. The first failure ends them all.
pub fn launch<T>(size: usize, work: impl Fn(&Seat) -> Result<T>) -> Result<Vec<T>>
where
    T: Serialize + DeserializeOwned,
{
    let (board, launcher, epoch) = (Board::new(size)?, getpid(), Instant::now());
    let mut running = Running(HashMap::new());
    for rank in 0..size {
        // SAFETY: the launcher has one thread, so its child may do anything.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()).context(format!("cannot start rank {rank}")),
            0 => {
                // A panic must not unwind into the launcher's frames, where it would kill the other ranks.
                let serve = panic::AssertUnwindSafe(|| {
                    serve(launcher, epoch, &Seat { rank, size, board, context: OnceCell::new() }, &work)
                });
                process::exit(i32::from(!matches!(panic::catch_unwind(serve), Ok(Ok(())))));
            }
            pid => running.0.insert(Pid::from_raw(pid).expect("a child's id is positive"), rank),
        };
    }
    let mut results: Vec<_> = (0..size).map(|_| None).collect();
    while !running.0.is_empty() {
        let ended = retry_on_intr(|| wait(WaitOptions::empty())).context("cannot wait for the ranks")?;
        if let Some((pid, status)) = ended
            && let Some(rank) = running.0.remove(&pid)
        {
            match outcome(board, rank) {
                Some(Ok(result)) if status.exit_status() == Some(0) => results[rank] = Some(result),
                _ => return Err(first_failure::<T>(board, size).unwrap_or_else(|| abrupt_end(rank, status))),
            }
        }
    }
    Ok(results.into_iter().flatten().collect())
}

/// The context closes only after the outcome is posted, so a failure is on the board before those it causes.
fn serve<T: Serialize>(
    launcher: Pid,
    epoch: Instant,
    seat: &Seat,
    work: impl Fn(&Seat) -> Result<T>,
) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(getppid() == Some(launcher), "the launcher has already ended");
    // SAFETY: a rank has one thread so far.
    unsafe {
        env::set_var("COREWIRE_LAUNCHER_PID", launcher.to_string());
        // The ranks are one job, though they connect by addresses.
        env::set_var("COREWIRE_PEER_WRITES", env::var_os("COREWIRE_PEER_WRITES").unwrap_or("all".into()));
    }
    let outcome: Outcome<T> =
        work(seat).map_err(|error| (epoch.elapsed(), format!("rank {}: {error:#}", seat.rank)));
    seat.board.post(seat.rank, Topic::Outcome, &serde_json::to_vec(&outcome)?)
}

fn outcome<T: DeserializeOwned>(board: Board, rank: usize) -> Option<Outcome<T>> {
    serde_json::from_slice(&board.read(rank, Topic::Outcome)?).ok()
}

fn first_failure<T: DeserializeOwned>(board: Board, size: usize) -> Option<Error> {
    (0..size).filter_map(|rank| outcome::<T>(board, rank)?.err()).min().map(|(_, failure)| anyhow!(failure))
}

fn abrupt_end(rank: usize, status: WaitStatus) -> Error {
    match status.terminating_signal() {
        Some(signal) => anyhow!("rank {rank} was killed by signal {signal}"),
        None => anyhow!("rank {rank} ended without a result"),
    }
}
