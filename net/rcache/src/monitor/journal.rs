//! The process's record of memory that has gone: a ring that any thread writes and each cache reads.
//!
//! A writer never waits, allocates or locks: it may be inside `free`, or be the thread that `munmap` waits for.
//! So it overwrites what slow readers have not seen. A reader that cannot have a record, for whatever reason, is
//! told that everything has gone.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use crate::span::Span;

const SLOTS: usize = 1024;
/// The stamp of a slot that a writer holds.
const WRITING: u64 = u64::MAX;
/// How often a reader looks at a slot whose writer has not finished.
const RETRIES: usize = 1000;

pub static JOURNAL: Journal = Journal::new();

/// How many records come before some point.
pub type Cursor = u64;

struct Slot {
    /// The cursor just after the record that it holds.
    stamp: AtomicU64,
    start: AtomicUsize,
    end: AtomicUsize,
}

pub struct Journal {
    end: AtomicU64,
    slots: [Slot; SLOTS],
}

impl Journal {
    const fn new() -> Self {
        let slots = [const {
            Slot { stamp: AtomicU64::new(0), start: AtomicUsize::new(0), end: AtomicUsize::new(0) }
        }; SLOTS];
        Self { end: AtomicU64::new(0), slots }
    }

    #[inline]
    pub fn end(&self) -> Cursor {
        self.end.load(SeqCst)
    }

    pub fn write(&self, gone: Span) {
        let at = self.end.fetch_add(1, SeqCst);
        let slot = self.slot(at);
        // A writer a lap ahead or behind may have the slot. Then this record is lost, and readers see that.
        if slot.stamp.try_update(SeqCst, SeqCst, |stamp| (stamp <= at).then_some(WRITING)).is_ok() {
            slot.start.store(gone.start, SeqCst);
            slot.end.store(gone.end, SeqCst);
            slot.stamp.store(at + 1, SeqCst);
        }
    }

    /// Gives `visit` what has gone since `from`, and returns where to read on.
    pub fn read(&self, from: Cursor, mut visit: impl FnMut(Span)) -> Cursor {
        let end = self.end();
        for at in from..end {
            let Some(gone) = self.record(at) else {
                visit(Span::EVERYTHING);
                break;
            };
            visit(gone);
        }
        end
    }

    fn record(&self, at: Cursor) -> Option<Span> {
        let slot = self.slot(at);
        let is_there = || slot.stamp.load(SeqCst) == at + 1;
        (0..RETRIES).find(|_| is_there())?;
        let gone = Span { start: slot.start.load(SeqCst), end: slot.end.load(SeqCst) };
        is_there().then_some(gone)
    }

    fn slot(&self, at: Cursor) -> &Slot {
        &self.slots[at as usize % SLOTS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(journal: &Journal, from: Cursor) -> Vec<Span> {
        let mut seen = Vec::new();
        journal.read(from, |gone| seen.push(gone));
        seen
    }

    #[test]
    fn a_reader_that_is_lapped_is_told_that_everything_has_gone() {
        let journal = Journal::new();
        let written: Vec<_> = (0..=SLOTS).map(|index| Span::at(index, 1)).collect();
        written.iter().for_each(|&gone| journal.write(gone));
        assert_eq!(read(&journal, 1), written[1..]);
        assert_eq!(read(&journal, 0), [Span::EVERYTHING]);
    }

    #[test]
    fn a_stalled_writer_holds_up_nobody() {
        let journal = Journal::new();
        journal.slot(journal.end.fetch_add(1, SeqCst)).stamp.store(WRITING, SeqCst);
        assert_eq!(read(&journal, 0), [Span::EVERYTHING]);
        (0..SLOTS).for_each(|index| journal.write(Span::at(index, 1)));
        assert_eq!(read(&journal, SLOTS as u64 - 1), [Span::at(SLOTS - 2, 1), Span::EVERYTHING]);
    }

    #[test]
    fn racing_writers_never_tear_a_record() {
        let journal = &Journal::new();
        std::thread::scope(|scope| {
            for writer in 0..3 {
                scope.spawn(move || {
                    (0..100_000).for_each(|index| journal.write(Span::at(index * 3 + writer, 7)))
                });
            }
            while journal.end() < 300_000 {
                let from = journal.end().saturating_sub(SLOTS as u64);
                journal.read(from, |gone| assert!(gone == Span::EVERYTHING || gone.end == gone.start + 7));
            }
        });
    }
}
