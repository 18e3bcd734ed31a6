//! What a rank costs the others on its machine: when there are more ranks than CPUs, and when it only waits.

use std::{
    io::{self, Read, Write},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::{
    io::ioctl_fionread,
    time::{ClockId, clock_gettime},
};

use super::tally::Tally;
use crate::{
    cpus, crew,
    figure::{Figure, Placement},
    pair::SPARE,
    slices,
};

const RANKS: usize = 8;
/// The two rings take turns, so that both meet the same machine.
const TURNS: usize = 15;
const LAPS: usize = 100;
const IDLE: Duration = Duration::from_secs(1);

const TOKEN: u32 = SPARE;

pub fn measure() -> Result<Vec<Figure>> {
    let figure = |name: &str, value, unit: &str| Figure {
        name: name.into(),
        value,
        unit: unit.into(),
        placement: Placement::Any,
    };
    let [own, pipes] = rings()?;
    Ok(vec![
        figure("ring_hop_8", own, "ns"),
        figure("pipe_ring_hop_8", pipes, "ns"),
        figure("idle_cpu", idle()?, "%"),
    ])
}

/// Nanoseconds for a token to move on by one rank: through corewire, and through pipes.
fn rings() -> Result<[f64; 2]> {
    let pipes = (0..RANKS).map(|_| io::pipe()).collect::<io::Result<Vec<_>>>()?;
    let ranks = crew::launch(RANKS, |seat| {
        cpus::keep_to_two()?;
        let (context, rank, next) = (seat.open()?, seat.rank, (seat.rank + 1) % RANKS);
        let (tokens, peer) = (Tally::start(context, TOKEN, rank)?, seat.connect(context, next)?);
        let (inlet, outlet) = (&pipes[rank].0, &pipes[next].1);
        let pour = || Ok({ outlet }.write_all(&next.to_ne_bytes())?);
        let draw = || {
            let mut token = [0; size_of::<usize>()];
            { inlet }.read_exact(&mut token)?;
            ensure!(token == rank.to_ne_bytes(), "wrong data: {token:?} is not this rank");
            Ok(())
        };
        let (mut own, mut piped) = (Vec::new(), Vec::new());
        for _ in 0..TURNS {
            own.push(time_laps(
                rank,
                || context.queue_word(peer, TOKEN, next as u64),
                || tokens.take(context, 1),
            )?);
            // On a network a send may need its receiver's progress, so none blocks before its sender has flushed.
            context.flush_sent()?;
            lap(rank, pour, || {
                while ioctl_fionread(inlet)? == 0 {
                    context.progress()?;
                    thread::yield_now();
                }
                draw()
            })?;
            piped.push(time_laps(rank, pour, draw)?);
        }
        Ok([own, piped].map(slices::median))
    })?;
    Ok(ranks[0])
}

fn lap(rank: usize, pass: impl Fn() -> Result<()>, take: impl Fn() -> Result<()>) -> Result<()> {
    if rank == 0 { pass().and_then(|()| take()) } else { take().and_then(|()| pass()) }
}

fn time_laps(rank: usize, pass: impl Fn() -> Result<()>, take: impl Fn() -> Result<()>) -> Result<f64> {
    // The first finds every rank in this ring.
    lap(rank, &pass, &take)?;
    let started = Instant::now();
    (0..LAPS).try_for_each(|_| lap(rank, &pass, &take))?;
    Ok(started.elapsed().as_secs_f64() * 1e9 / (LAPS * RANKS) as f64)
}

/// The percentage of a CPU that a process takes while it waits for a peer that it has just heard from.
fn idle() -> Result<f64> {
    let ranks = crew::launch(2, |seat| {
        let (context, other) = (seat.open()?, 1 - seat.rank);
        let (tokens, peer) = (Tally::start(context, TOKEN, seat.rank)?, seat.connect(context, other)?);
        let send = || context.queue_word(peer, TOKEN, other as u64);
        let pass = || send().and_then(|()| context.flush_sent());
        lap(seat.rank, || if seat.rank == 0 { send() } else { pass() }, || tokens.take(context, 1))?;
        let (started, used) = (Instant::now(), cpu_time()?);
        if seat.rank == 0 {
            tokens.take(context, 1)?;
        } else {
            thread::sleep(IDLE);
            pass()?;
        }
        Ok((cpu_time()? - used).div_duration_f64(started.elapsed()) * 100.0)
    })?;
    Ok(ranks[0])
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}
