//! [`Arena`]: a rank's context, and regions of the kind that the subject names.

use std::ops::Deref;

use corewire::{Context, Key, Mode, Peer, Region, RegionFlags, Result, Single, Status, Target};

use crate::{Outcome, Seat};

/// What a region is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The library's.
    Allocated,
    /// The caller's.
    Registered,
}

/// Which operations need no help from the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Native {
    /// All are emulated.
    Nothing,
    /// Put and get.
    Transfers,
    /// Atomics too.
    Everything,
}

impl Memory {
    /// Makes a region of `len` zeroes.
    pub fn region<M: Mode>(self, context: &Context<M>, len: usize, flags: RegionFlags) -> Result<Region> {
        match self {
            Self::Allocated => context.allocate(len, flags),
            Self::Registered => context.register(vec![0; len], flags),
        }
    }
}

/// A context that has joined its job.
#[derive(Debug)]
pub struct Arena<'a, M: Mode = Single> {
    /// The context, which this also dereferences to.
    pub context: Context<M>,
    pub(super) seat: &'a Seat<'a>,
}

/// A region on each rank.
#[derive(Debug)]
pub struct Regions {
    /// This rank's.
    pub own: Region,
    keys: Vec<Key>,
    partner: Peer,
}

impl Regions {
    /// Collective: trades the key of `own` for those of the other ranks.
    pub fn share<M: Mode>(context: &Context<M>, own: Region) -> Result<Self> {
        let ranks = context.size();
        let (lengths, mut all) = (vec![Key::SIZE; ranks as usize], vec![0; ranks as usize * Key::SIZE]);
        context.allgatherv(&context.job(), own.key().as_bytes(), &lengths, &mut all)?;
        let keys = all.chunks(Key::SIZE).map(Key::from_bytes).collect::<Result<_>>()?;
        Ok(Self { own, keys, partner: Peer((context.rank().0 + 1) % ranks) })
    }

    /// The place at `offset` in the partner's.
    pub fn at(&self, offset: usize) -> Target<'_> {
        self.on(self.partner, offset)
    }

    /// The place at `offset` in that of `peer`.
    pub fn on(&self, peer: Peer, offset: usize) -> Target<'_> {
        self.keys[peer.index()].at(peer, offset)
    }
}

impl<'a, M: Mode> Arena<'a, M> {
    /// Joins the job with the subject's options.
    pub fn join(seat: &'a Seat<'a>) -> Result<Self> {
        Ok(Self { context: seat.options()?.join()?, seat })
    }

    /// A counted region that holds `bytes`, and that grants every right.
    pub fn holding(&self, bytes: &[u8]) -> Result<Region> {
        let mut flags = RegionFlags::ALL_RIGHTS | RegionFlags::COUNTED;
        flags.set(RegionFlags::NIC_ATOMICS, self.seat.subject.atomic_nic().is_some());
        self.seat.subject.memory.region(self, bytes.len(), flags).inspect(|region| region.write(0, bytes))
    }

    /// Collective: each rank shares a region [`holding`](Self::holding) its `bytes`.
    pub fn share(&self, bytes: &[u8]) -> Result<Regions> {
        Regions::share(self, self.holding(bytes)?)
    }

    /// Makes progress until the note `name` exists.
    pub fn serve_until(&self, name: &str) -> Result<()> {
        self.seat.serve_until(self, name)
    }

    /// Ends a case in step with the other ranks.
    pub fn finish(self) -> Outcome {
        self.sync()?;
        Ok(self.context.close()?)
    }
}

impl<M: Mode> Deref for Arena<'_, M> {
    type Target = Context<M>;

    fn deref(&self) -> &Context<M> {
        &self.context
    }
}

/// Makes progress until `operation` answers something other than retry.
pub fn start<M: Mode>(context: &Context<M>, mut operation: impl FnMut() -> Result<Status>) -> Result<()> {
    let mut status = operation();
    if matches!(status, Ok(Status::Retry)) {
        context.wait_until(|| {
            status = operation();
            !matches!(status, Ok(Status::Retry))
        })?;
    }
    status.map(drop)
}

/// Checks that `region` holds `expected` at `offset`.
#[track_caller]
pub fn check_bytes(region: &Region, offset: usize, expected: &[u8]) {
    let mut found = vec![0; expected.len()];
    region.read(offset, &mut found);
    assert!(
        found == expected,
        "of {} bytes at {offset}, only the first {} are right",
        expected.len(),
        found.iter().zip(expected).take_while(|(a, b)| a == b).count()
    );
}
