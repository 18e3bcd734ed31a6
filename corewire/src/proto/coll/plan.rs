//! [`Plan`]: what one member does in one collective, as *steps* of *transfers*.
//!
//! A step's transfers run at once, a chunk at a time, and the next step starts when they have all ended. A transfer may
//! be *gated* by another of its step, and then trails it. That pipelines a tree, and lets an exchange run in place.

use std::mem::{self, MaybeUninit};

use corewire_btl::{Result, error};

use super::{
    reducer::Reducer,
    request::{Signature, Span},
};
use crate::limits;

/// The most bytes in a chunk.
pub const CHUNK: usize = limits::SMALL;
/// How far a send to a partner on this host may run ahead of what comes back. Each side then sends in the very buffer that
/// it has just read, and adds to data that is still in its cache.
const LEAD: usize = CHUNK;
/// A group keeps so many plans, each with up to so much scratch memory and so many transfers.
const KEPT_PLANS: usize = 4;
const KEPT_SCRATCH: usize = 4 << 10;
const KEPT_TRANSFERS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Send,
    Receive,
    /// Receives, and stores the reduction of that and of this member's `own`.
    Combine {
        own: *const u8,
        is_own_first: bool,
    },
    /// Combines one chunk into the bytes, as soon as the step starts.
    Fold {
        from: *const u8,
    },
    /// Copies within this member, as soon as the step starts. The two may overlap.
    Copy {
        from: *const u8,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Gate {
    /// The index of the transfer to trail.
    pub transfer: usize,
    /// It may be so many bytes ahead of that. Such a gate only serves speed, and does not hold on a network.
    pub lead: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub action: Action,
    /// The other side.
    pub member: u32,
    pub bytes: Span,
    /// How many of them have moved, until it has ended. It takes at least one chunk, even for no bytes.
    pub moved: usize,
    /// The last [run](super::run::Run) in which it has ended, so that a plan can run again as it is.
    pub ended_in: u64,
    pub gate: Option<Gate>,
}

impl Transfer {
    #[inline(always)]
    pub fn is_from(&self, member: u32) -> bool {
        self.member == member && matches!(self.action, Action::Receive | Action::Combine { .. })
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Memory for data on its way, aligned for any element. Its bytes are written before they are read.
#[derive(Default)]
pub struct Scratch(Vec<MaybeUninit<Line>>);

impl Scratch {
    /// Makes it at least `len` bytes long. It may move, and lose what it holds.
    pub fn reserve(&mut self, len: usize) -> Result<Span> {
        let reserved = self.0.try_reserve_exact(len.div_ceil(size_of::<Line>()));
        reserved.map_err(|_| error!(System, "cannot allocate {len} bytes for a collective"))?;
        Ok(Span { start: self.start(), len })
    }

    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    fn size(&self) -> usize {
        self.0.capacity() * size_of::<Line>()
    }
}

#[derive(Default)]
pub struct Plan {
    /// That of the request that it was made for, if it can serve another such.
    pub signature: Option<Signature>,
    /// Stands for the arguments that all members share.
    pub terms: u64,
    pub reducer: Option<Reducer>,
    /// Then its chunks within a host are short, so that the next member starts sooner.
    pub is_one_way: bool,
    pub transfers: Vec<Transfer>,
    /// The index at which each step ends.
    pub steps: Vec<usize>,
    pub scratch: Scratch,
}

/// A group's last few plans. Programs repeat their collectives, and a repeat needs no checks and no planning.
#[derive(Default)]
pub struct Plans {
    pub present: Box<Plan>,
    #[expect(clippy::vec_box, reason = "they are swapped with the present one")]
    others: Vec<Box<Plan>>,
    /// Which of those goes next.
    victim: usize,
}

impl Plans {
    /// Makes the plan with this `signature` the present one. Returns whether there is one.
    #[inline(always)]
    pub(super) fn recall(&mut self, signature: Signature) -> bool {
        if self.present.is_for(signature) {
            return true;
        }
        for plan in &mut self.others {
            if plan.is_for(signature) {
                mem::swap(plan, &mut self.present);
                return true;
            }
        }
        false
    }

    /// Makes an empty plan the present one.
    pub fn renew(&mut self) -> &mut Plan {
        if self.present.signature.is_some() {
            if self.others.len() < KEPT_PLANS - 1 {
                self.others.push(Box::default());
            }
            mem::swap(&mut self.others[self.victim], &mut self.present);
            self.victim = (self.victim + 1) % (KEPT_PLANS - 1);
        }
        self.present.signature = None;
        self.present.transfers.clear();
        self.present.steps.clear();
        &mut self.present
    }
}

impl Plan {
    #[inline(always)]
    fn is_for(&self, signature: Signature) -> bool {
        matches!(&self.signature, Some(own) if own.is(signature))
    }

    /// Whether it is small enough to keep.
    pub fn is_small(&self) -> bool {
        self.scratch.size() <= KEPT_SCRATCH && self.transfers.len() <= KEPT_TRANSFERS
    }

    /// Gives up large scratch memory, of which the context keeps the largest as its `spare`.
    #[inline(always)]
    pub fn release(&mut self, spare: &mut Scratch) {
        if self.scratch.size() > KEPT_SCRATCH {
            let large = mem::take(&mut self.scratch);
            if large.size() > spare.size() {
                *spare = large;
            }
        }
    }

    /// Gives it `len` bytes of scratch memory, once. A large need takes the context's `spare`.
    pub fn take_scratch(&mut self, len: usize, spare: &mut Scratch) -> Result<Span> {
        if len > KEPT_SCRATCH {
            self.scratch = mem::take(spare);
        }
        self.scratch.reserve(len)
    }

    /// Adds a transfer to the present step, and returns its index.
    #[inline(always)]
    pub fn add(&mut self, action: Action, member: u32, bytes: Span, after: Option<usize>) -> usize {
        let gate = after.map(|transfer| Gate { transfer, lead: 0 });
        self.transfers.push(Transfer { action, member, bytes, moved: 0, ended_in: 0, gate });
        self.transfers.len() - 1
    }

    #[inline(always)]
    pub fn send(&mut self, member: u32, bytes: Span) -> usize {
        self.add(Action::Send, member, bytes, None)
    }

    #[inline(always)]
    pub fn receive(&mut self, member: u32, bytes: Span) -> usize {
        self.add(Action::Receive, member, bytes, None)
    }

    #[inline(always)]
    pub fn copy(&mut self, from: Span, to: Span) {
        if from.start != to.start && to.len > 0 {
            self.add(Action::Copy { from: from.start }, 0, to, None);
        }
    }

    /// Sends `from` to a `member`, and takes what that sends into `to`, which may be the same.
    #[inline(always)]
    pub fn exchange(&mut self, member: u32, from: Span, action: Action, to: Span) {
        let send = self.send(member, from);
        let receive = self.add(action, member, to, (from.start == to.start && to.len > 0).then_some(send));
        self.transfers[send].gate = (from.len > LEAD).then_some(Gate { transfer: receive, lead: LEAD });
    }

    #[inline(always)]
    pub fn end_step(&mut self) {
        if self.steps.last().copied().unwrap_or(0) < self.transfers.len() {
            self.steps.push(self.transfers.len());
        }
    }
}
