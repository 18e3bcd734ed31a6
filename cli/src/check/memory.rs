//! The kinds of memory that one-sided operations reach, and a region of one kind on every rank of a round.

use anyhow::{Context as _, Result, bail};
use corewire::{Context, Key, Peer, Region, RegionFlags, Status, Target};

use super::{job::TAG, round::Round};

#[derive(Clone, Copy, Debug, Hash)]
pub enum Memory {
    Allocated,
    Registered,
}

impl Memory {
    /// Runs `check` for each kind.
    pub fn each(mut check: impl FnMut(Self) -> Result<()>) -> Result<()> {
        [Self::Allocated, Self::Registered]
            .into_iter()
            .try_for_each(|memory| check(memory).with_context(|| format!("on {} memory", memory.name())))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Allocated => "allocated",
            Self::Registered => "registered",
        }
    }

    /// A zeroed region of this kind, with `flags` beside its own.
    pub fn make(self, context: &Context, len: usize, flags: RegionFlags) -> corewire::Result<Region> {
        match self {
            Self::Allocated => context.allocate(len, RegionFlags::ALL_RIGHTS | flags),
            _ => context.register(vec![0; len], RegionFlags::ALL_RIGHTS | flags),
        }
    }
}

/// This rank's region, which the round's `from` works on, and the key to the region of its `to`.
pub struct Exposed<'a> {
    pub round: &'a Round<'a>,
    pub memory: Memory,
    pub own: Region,
    pub key: Key,
}

impl<'a> Exposed<'a> {
    /// Runs `check` on fresh, zeroed regions of each kind.
    pub fn each(
        round: &'a Round<'a>,
        len: usize,
        flags: RegionFlags,
        check: impl Fn(&Self) -> Result<()>,
    ) -> Result<()> {
        let (job, context) = (round.job, &round.job.context);
        Memory::each(|memory| {
            let own = memory.make(context, len, flags)?;
            context.send_and_wait(round.from, TAG, &[], own.key().as_bytes())?;
            let exposed = Self { round, memory, own, key: Key::from_bytes(&job.receive_data(round.to)?)? };
            check(&exposed)?;
            exposed.await_origin()?;
            Ok(context.deregister_and_wait(&exposed.own)?)
        })
    }

    /// A place in the region of the round's `to`.
    pub fn at(&self, offset: usize) -> Target<'_> {
        self.key.at(self.round.to, offset)
    }

    /// Starts an operation, once there is room for it.
    pub fn start(&self, operation: impl Fn() -> corewire::Result<Status>) -> Result<()> {
        self.round.job.start(operation)
    }

    /// Completes this rank's operations, and waits until those on its own region are complete too.
    pub fn await_origin(&self) -> Result<()> {
        self.round.job.context.flush(Some(self.round.to))?;
        self.relay(self.round.to, self.round.from)
    }

    /// Says that this rank's region is ready for more, and waits until its target's is too.
    pub fn await_target(&self) -> Result<()> {
        self.relay(self.round.from, self.round.to)
    }

    fn relay(&self, tell: Peer, hear: Peer) -> Result<()> {
        self.round.job.context.send_and_wait(tell, TAG, &[], &[])?;
        match self.round.job.receive_data(hear)?[..] {
            [] => Ok(()),
            _ => bail!("rank {} sent an extra message", hear.0),
        }
    }
}

/// A copy of `len` bytes of a region.
pub fn read(region: &Region, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    region.read(offset, &mut bytes);
    bytes
}
