//! Where the ranks of a crew leave notes for each other, and for their launcher.

use std::sync::atomic::{
    AtomicU8, AtomicU32,
    Ordering::{Acquire, Relaxed, Release},
};

use anyhow::{Result, ensure};
use rustix::thread::futex;

use crate::mapping::{self, Atomics};

/// Room for the figures of the longest sweep. Only the pages that are written take memory.
const LONGEST: usize = 256 << 10;

/// What a note is about. A rank posts each at most once.
#[derive(Clone, Copy)]
pub enum Topic {
    Ready,
    Address,
    Outcome,
}

const TOPICS: usize = Topic::Outcome as usize + 1;

#[repr(C)]
struct Note {
    /// 0 until the note is posted, and then one more than its length.
    posted: AtomicU32,
    bytes: [AtomicU8; LONGEST],
}

// SAFETY: see its fields.
unsafe impl Atomics for Note {}

/// A note for each rank and topic.
#[derive(Clone, Copy)]
pub struct Board(&'static [Note]);

impl Board {
    /// A board for `size` ranks that have yet to be forked.
    pub fn new(size: usize) -> Result<Self> {
        mapping::anonymous(size * TOPICS).map(Self)
    }

    pub fn post(self, rank: usize, topic: Topic, bytes: &[u8]) -> Result<()> {
        ensure!(bytes.len() <= LONGEST, "a note of {} bytes is longer than {LONGEST}", bytes.len());
        let note = self.note(rank, topic);
        note.bytes.iter().zip(bytes).for_each(|(place, &byte)| place.store(byte, Relaxed));
        note.posted.store(bytes.len() as u32 + 1, Release);
        futex::wake(&note.posted, futex::Flags::empty(), i32::MAX as u32)?;
        Ok(())
    }

    /// The note, if it has been posted.
    pub fn read(self, rank: usize, topic: Topic) -> Option<Vec<u8>> {
        let note = self.note(rank, topic);
        let length = note.posted.load(Acquire).checked_sub(1)?;
        Some(note.bytes[..length as usize].iter().map(|byte| byte.load(Relaxed)).collect())
    }

    /// Sleeps until the note is posted.
    pub fn wait_for(self, rank: usize, topic: Topic) -> Vec<u8> {
        loop {
            match self.read(rank, topic) {
                Some(bytes) => return bytes,
                // Every way for this to end means: look again.
                None => _ = futex::wait(&self.note(rank, topic).posted, futex::Flags::empty(), 0, None),
            }
        }
    }

    fn note(self, rank: usize, topic: Topic) -> &'static Note {
        &self.0[rank * TOPICS + topic as usize]
    }
}
