//! The placement probe: a bare ring and a barrier, in memory that two ranks on one host share.
//!
//! The memory is a memfd, which rank 1 opens through /proc. That leaves no file behind, and unlike a file on
//! a cluster's file system it cannot seem to be shared between hosts.

use std::{
    cell::Cell,
    fs::{self, File},
    os::fd::AsRawFd,
    process,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Release, SeqCst},
    },
};

use anyhow::{Context as _, Result};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    rand::{GetRandomFlags, getrandom},
};

use crate::{
    api::Context,
    mapping::{self, Atomics},
};

const SLOTS: usize = 1024;
/// The spins between looks at whether the other rank has failed: tens of milliseconds.
const PATIENCE: u32 = 1 << 26;

/// Two cache lines, since some CPUs fetch them in pairs.
#[repr(C, align(128))]
struct Line(AtomicU64);

#[repr(C)]
struct Shared {
    arrived: Line,
    rings: [[Line; SLOTS]; 2],
}

// SAFETY: see its fields.
unsafe impl Atomics for Shared {}

/// What rank 1 needs to find the memory: rank 0's process id, its descriptor, and a random part of the name.
pub type Ticket = [u64; 3];

/// One rank's end of the probe.
pub struct Probe {
    shared: &'static Shared,
    rank: usize,
    barriers: Cell<u64>,
    trips: Cell<u64>,
    /// Held open so that the ticket stays good.
    _file: File,
}

impl Probe {
    /// Rank 0's end.
    pub fn create() -> Result<(Self, Ticket)> {
        let mut cookie = [0; 8];
        getrandom(&mut cookie, GetRandomFlags::empty())?;
        let cookie = u64::from_ne_bytes(cookie);
        let file =
            memfd_create(name(cookie), MemfdFlags::CLOEXEC).context("cannot make the probe's memory")?;
        let ticket = [process::id().into(), file.as_raw_fd() as u64, cookie];
        let file = File::from(file);
        file.set_len(size_of::<Shared>() as u64)?;
        Ok((Self::new(file, 0)?, ticket))
    }

    /// Rank 1's end, unless rank 0 is on another host or out of sight.
    pub fn find([pid, descriptor, cookie]: Ticket) -> Option<Self> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        if !fs::read_link(&path).ok()?.to_str()?.contains(&name(cookie)) {
            return None;
        }
        Self::new(File::options().read(true).write(true).open(path).ok()?, 1).ok()
    }

    /// Waits for the other rank, and makes progress all the while if that is `needed`.
    pub fn barrier(&self, context: &Context, needed: bool) -> Result<()> {
        self.barriers.update(|barriers| barriers + 1);
        let (arrived, both) = (&self.shared.arrived.0, 2 * self.barriers.get());
        arrived.fetch_add(1, SeqCst);
        match needed {
            true => context.poll_until(|| arrived.load(Acquire) >= both),
            false => spin_until(arrived, both, context),
        }
    }

    /// Makes round trips with a ring for each direction, and a fresh line for each message.
    pub fn ping_pong(&self, trips: u64, context: &Context) -> Result<()> {
        let (own, other) = (&self.shared.rings[self.rank], &self.shared.rings[1 - self.rank]);
        let done = self.trips.replace(self.trips.get() + trips);
        for trip in done + 1..done + 1 + trips {
            let slot = trip as usize % SLOTS;
            if self.rank == 0 {
                own[slot].0.store(trip, Release);
            }
            spin_until(&other[slot].0, trip, context)?;
            if self.rank == 1 {
                own[slot].0.store(trip, Release);
            }
        }
        Ok(())
    }

    fn new(file: File, rank: usize) -> Result<Self> {
        Ok(Self { shared: mapping::of_file(&file)?, rank, barriers: 0.into(), trips: 0.into(), _file: file })
    }
}

fn name(cookie: u64) -> String {
    format!("placement-probe-{cookie:016x}")
}

/// Spins with no pause instruction, whose cost would be taken for distance.
#[inline(always)]
fn spin_until(word: &AtomicU64, least: u64, context: &Context) -> Result<()> {
    while !(0..PATIENCE).any(|_| word.load(Acquire) >= least) {
        context.progress()?;
    }
    Ok(())
}
