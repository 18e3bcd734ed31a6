//! What many ranks cost, and how soon a new one is useful.

use std::{
    collections::HashMap,
    env, fs,
    os::unix::fs::MetadataExt,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use corewire_capi::cw_peer;

use super::{small, tally::Tally};
use crate::{
    api::Context,
    cpus,
    crew::{self, Seat},
    figure::{Figure, Placement},
    pair::{Pair, SPARE},
    slices,
};

const RANKS: usize = 256;
/// How many idle peers are on the network.
const REMOTE: usize = 14;
/// How many times the first message is timed, each with new processes.
const STARTS: usize = 21;
/// Long enough for all the idle ranks to stop polling, on two CPUs.
const FALL_ASLEEP: Duration = Duration::from_millis(100);

const GREET: u32 = SPARE;
const GATHER: u32 = SPARE + 1;

pub fn measure() -> Result<Vec<Figure>> {
    let mut figures = latency_among_idle(&format!("latency_8_idle{}", RANKS - 2), RANKS, false)?;
    figures.extend([memory_per_rank()?, first_message()?, super::threads::speedup()?]);
    Ok(figures)
}

/// A rank that has exchanged a message with each of the lowest ranks.
struct Member<'a> {
    context: &'a Context,
    rank: usize,
    /// By rank, from 0. The rank itself may be among them.
    peers: Vec<cw_peer>,
    gathered: &'static Tally,
}

impl<'a> Member<'a> {
    /// Exchanges 8 bytes with each other rank below `known`, which must do the same with this one.
    fn greet(seat: &'a Seat, known: usize) -> Result<Self> {
        let (context, rank) = (seat.open()?, seat.rank);
        let (greeted, gathered) = (Tally::start(context, GREET, rank)?, Tally::start(context, GATHER, rank)?);
        let peers = (0..known).map(|other| seat.connect(context, other)).collect::<Result<_>>()?;
        let member = Self { context, rank, peers, gathered };
        greeted.take(member.context, member.send_to_all(GREET)?)?;
        Ok(member)
    }

    /// A barrier through rank 0, which must know every rank. The ranks sleep in it.
    fn gather(&self) -> Result<()> {
        if self.rank == 0 {
            self.gathered.take(self.context, self.peers.len() - 1)?;
            self.send_to_all(GATHER).map(drop)
        } else {
            self.context.queue_word(self.peers[0], GATHER, 0)?;
            self.gathered.take(self.context, 1)
        }
    }

    /// Returns how many it sent.
    fn send_to_all(&self, tag: u32) -> Result<usize> {
        let mut others = self.peers.iter().enumerate().filter(|&(rank, _)| rank != self.rank);
        others.try_fold(0, |sent, (rank, &peer)| {
            self.context.queue_word(peer, tag, rank as u64).map(|()| sent + 1)
        })
    }
}

pub fn latency_among_remote() -> Result<Vec<Figure>> {
    latency_among_idle(&format!("latency_8_idle{REMOTE}_tcp"), 2 + REMOTE, true)
}

/// Between the first two of `size` ranks. If the others are `remote`, they have only tcp.
fn latency_among_idle(name: &str, size: usize, remote: bool) -> Result<Vec<Figure>> {
    let ranks = crew::launch(size, |seat| {
        let measured = seat.rank < 2;
        if remote && !measured {
            // SAFETY: a rank has one thread.
            unsafe { env::set_var("COREWIRE_TRANSPORTS", "self,tcp") };
        }
        let member = Member::greet(seat, if measured { size } else { 2 })?;
        member.gather()?;
        let mut figures = Vec::new();
        if measured {
            thread::sleep(FALL_ASLEEP);
            let pair = Pair::meet(member.context, seat.rank, member.peers[1 - seat.rank])?;
            figures = small::latency(&pair, name)?;
        }
        member.gather()?;
        Ok(figures)
    });
    Ok(ranks?.swap_remove(0))
}

fn memory_per_rank() -> Result<Figure> {
    let name = format!("shm_per_rank_{RANKS}");
    let ranks = crew::launch(RANKS, |seat| {
        let member = Member::greet(seat, RANKS)?;
        member.gather()?;
        let (claimed, committed) = (member.context.counter(c"shm.committed")?, committed_bytes()?);
        ensure!(
            committed >= claimed,
            "the library has committed {claimed} bytes, but only {committed} were found"
        );
        member.gather()?;
        Ok(committed)
    });
    let total: u64 = ranks.with_context(|| name.clone())?.into_iter().sum();
    Ok(Figure {
        name,
        value: total as f64 / 1024.0 / RANKS as f64,
        unit: "KiB".into(),
        placement: Placement::Any,
    })
}

/// The pages behind this process's own segments, as the kernel counts them. It holds no peer's open.
fn committed_bytes() -> Result<u64> {
    let mut files = HashMap::new();
    for entry in fs::read_dir("/proc/self/fd").context("cannot list this process's descriptors")? {
        let descriptor = entry?.path();
        let target = fs::read_link(&descriptor)?;
        let target = target.to_string_lossy();
        if ["/memfd:corewire-", "/dev/shm/corewire-"].iter().any(|prefix| target.starts_with(prefix)) {
            let file = fs::metadata(descriptor)?;
            files.insert((file.dev(), file.ino()), file.blocks() * 512);
        }
    }
    Ok(files.values().sum())
}

fn first_message() -> Result<Figure> {
    let name = "first_message";
    let times = (0..STARTS).map(|_| time_one_start()).collect::<Result<_>>().context(name)?;
    Ok(Figure {
        name: name.into(),
        value: slices::median(times),
        unit: "ms".into(),
        placement: Placement::Any,
    })
}

/// Milliseconds from when the first of two new processes starts to open, until rank 1 has a message.
fn time_one_start() -> Result<f64> {
    let epoch = Instant::now();
    let ranks = crew::launch(2, |seat| {
        cpus::pin(seat.rank)?;
        seat.line_up()?;
        let started = epoch.elapsed();
        let (context, other) = (seat.open()?, 1 - seat.rank);
        let greeted = Tally::start(context, GREET, seat.rank)?;
        let greet = || context.send_word(seat.connect(context, other)?, GREET, other as u64);
        if seat.rank == 0 {
            greet()?;
        }
        greeted.take(context, 1)?;
        let delivered = epoch.elapsed();
        // The answer keeps rank 0 from closing while rank 1 is being timed.
        if seat.rank == 1 {
            greet()?;
        }
        Ok((started, delivered))
    })?;
    Ok((ranks[1].1 - ranks[0].0.min(ranks[1].0)).as_secs_f64() * 1e3)
}
