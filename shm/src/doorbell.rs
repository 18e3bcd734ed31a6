//! The doorbell: a bit for each peer, under one summary word, so that a poll costs one load however many
//! peers are idle. The summary's top bit says that the owner is asleep.
//!
//! Every change is a read-modify-write (acquire and release). So the owner sees all that a peer wrote before
//! it rang, and of a ring and a fall asleep, the later one sees the earlier. A peer killed half-way through
//! a ring leaves only its own bit unheard.

use std::{
    iter,
    sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst},
};

use crate::memory::{Span, Word};

const LEAVES: usize = 63;
const FIRST_LEAF: usize = 8;
const ASLEEP: u64 = 1 << LEAVES;

/// How many peers a doorbell tells apart.
pub const BUTTONS: usize = LEAVES * 64;
/// The bytes in a doorbell.
pub const SIZE: usize = FIRST_LEAF + LEAVES * 8;

/// A context's doorbell, as its owner or a peer sees it.
#[derive(Clone, Copy, Debug)]
pub struct Doorbell {
    summary: Word,
    leaves: Span,
}

impl Doorbell {
    /// The doorbell in `span`.
    #[inline(always)]
    pub fn new(span: Span) -> Self {
        Self { summary: span.word(0), leaves: span.part(FIRST_LEAF, LEAVES * 8) }
    }

    /// Presses `button`. Returns true, to one peer in each sleep, if the caller must wake the owner.
    #[inline]
    #[must_use]
    pub fn ring(self, button: usize) -> bool {
        let (leaf, bit) = (button / 64, 1 << (button % 64));
        self.leaves.word(leaf * 8).fetch_or(bit, AcqRel) & bit == 0
            && self.summary.fetch_or(1 << leaf, AcqRel) & ASLEEP != 0
            && self.summary.fetch_and(!ASLEEP, AcqRel) & ASLEEP != 0
    }

    /// Frees `button` for a new peer. One killed half-way through a ring left it pressed, and so mute.
    pub fn reset(self, button: usize) {
        self.leaves.word(button / 64 * 8).fetch_and(!(1 << (button % 64)), Relaxed);
    }

    /// Whether [`answer`](Self::answer) has anything to do.
    #[inline(always)]
    pub fn needs_answer(self) -> bool {
        self.summary.load(Relaxed) != 0
    }

    /// Whether a button is pressed.
    pub fn is_rung(self) -> bool {
        self.summary.load(Relaxed) & !ASLEEP != 0
    }

    /// Whether the owner sleeps, or is about to. A caller that has changed the owner's memory with a
    /// sequentially consistent write sees this, or else the owner sees the change.
    #[inline(always)]
    pub fn is_asleep(self) -> bool {
        self.summary.load(SeqCst) & ASLEEP != 0
    }

    /// Marks the owner awake, and clears and yields each button that was pressed. Run it to its end.
    pub fn answer(self) -> impl Iterator<Item = usize> {
        bits(self.summary.swap(0, AcqRel) & !ASLEEP).flat_map(move |leaf| {
            bits(self.leaves.word(leaf * 8).swap(0, AcqRel)).map(move |bit| leaf * 64 + bit)
        })
    }

    /// Marks the owner asleep. Returns false if someone has rung, so that it must not sleep.
    #[must_use]
    pub fn fall_asleep(self) -> bool {
        self.summary.fetch_or(ASLEEP, AcqRel) & !ASLEEP == 0
    }
}

fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(lowest)
    })
}
