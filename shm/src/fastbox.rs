//! The fastbox: packed records from one writer to one reader, in a ring that the writer can swap.
//!
//! - The writer stores a record's body, zeroes the next header, and stores this header last (release).
//!   The reader loads it (acquire). So the word that the reader polls is 0 or a header, never old payload.
//! - The reader stores its cursor (release) when it has done with what lies before. The writer loads it
//!   (acquire) before it overwrites anything.
//! - The writer always owns the header at its position, so it can jump even from a full ring.
//!
//! A position counts the bytes of every lap of every ring, and wraps.

use std::{
    ptr::NonNull,
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
};

use crate::{
    memory::{Span, Word, prefetch_for_write},
    record::Header,
};

/// Just short of the wrap, so that every busy stream crosses it.
pub const FIRST_POSITION: u64 = 0u64.wrapping_sub(1024);
/// How far ahead a writer fetches. The reader had those lines last, so each store would otherwise wait for one.
const PREFETCH: usize = 256;
/// A reader of a ring this large publishes its cursor once in a quarter lap, and otherwise at once.
const LAZY_RING: usize = 4096;

/// The longest body that a drained ring of `size` bytes can always take, wherever its writer stands.
pub const fn longest_body(size: usize) -> usize {
    (if size < LAZY_RING { size / 2 } else { size / 4 }) - 2 * Header::SIZE
}

#[inline(always)]
const fn record_size(body: usize) -> usize {
    Header::SIZE + ((body + 7) & !7)
}

/// The writing end.
#[derive(Debug)]
pub struct Writer {
    ring: Span,
    at: usize,
    /// A record may end here at the latest. The header after it is then in the ring, and free.
    limit: usize,
    /// The position of the start of this lap.
    lap: u64,
    /// The position at which this ring was entered.
    entered: u64,
    cursor: Word,
}

impl Writer {
    /// Starts a stream in `ring`, before the reader knows of it.
    pub fn new(ring: Span, cursor: Word) -> Self {
        ring.word(0).store(0, Relaxed);
        cursor.store(FIRST_POSITION, Relaxed);
        let limit = ring.size() - Header::SIZE;
        Self { ring, at: 0, limit, lap: FIRST_POSITION, entered: FIRST_POSITION, cursor }
    }

    /// Writes a record whose body is `first` then `second`, if it is known to have room.
    #[inline(always)]
    pub fn push(&mut self, header: Header, first: &[u8], second: &[u8]) -> bool {
        let (at, body) = (self.at, first.len() + second.len());
        let end = at + record_size(body);
        if end > self.limit {
            return false;
        }
        self.at = end;
        // SAFETY: `at` and `end` are multiples of 8, and `limit` leaves a header's room in the ring.
        let part = |offset, len| unsafe { self.ring.part_unchecked(offset, len) };
        let (this, next) = (part(at, Header::SIZE).word(0), part(end, Header::SIZE).word(0));
        part(at + Header::SIZE, body).fill(first, second);
        next.store(0, Relaxed);
        this.store(header.0, Release);
        prefetch_for_write(self.ring.base().as_ptr().wrapping_add(end + PREFETCH));
        true
    }

    /// Whether a body of `len` bytes is known to have room.
    #[inline]
    pub fn fits(&self, len: usize) -> bool {
        self.at + record_size(len) <= self.limit
    }

    /// Looks at the reader's cursor, and wraps if that helps. Returns whether `len` bytes now fit.
    pub fn make_room(&mut self, len: usize) -> bool {
        let size = self.ring.size();
        let unread = self.unread().min(self.position().wrapping_sub(self.entered)).min(size as u64);
        let mut free_end = self.at + size - unread as usize;
        let needed = record_size(len) + Header::SIZE;
        if self.at + needed > size && size + needed <= free_end {
            self.leave(Header::WRAP, self.ring, size);
            free_end -= size;
        }
        self.limit = free_end.min(size).saturating_sub(Header::SIZE);
        self.fits(len)
    }

    /// Moves the stream to `ring`, which lies at `offset` in the segment and which no reader is in.
    pub fn jump(&mut self, ring: Span, offset: usize) {
        self.leave(Header::jump(offset, ring.size()), ring, self.at + Header::SIZE);
        self.entered = self.lap;
        self.limit = ring.size() - Header::SIZE;
    }

    /// Whether the reader has followed the last jump, so that the ring before it is free.
    pub fn reader_has_followed(&self) -> bool {
        self.unread() <= self.position().wrapping_sub(self.entered)
    }

    /// How far the stream has been written.
    pub fn position(&self) -> u64 {
        self.lap.wrapping_add(self.at as u64)
    }

    /// How far the reader says it has read.
    #[inline]
    pub fn cursor(&self) -> u64 {
        self.cursor.load(Acquire)
    }

    fn unread(&self) -> u64 {
        self.position().wrapping_sub(self.cursor())
    }

    fn leave(&mut self, header: Header, next: Span, lap_length: usize) {
        next.word(0).store(0, Relaxed);
        self.ring.word(self.at).store(header.0, Release);
        (self.ring, self.at, self.lap) = (next, 0, self.lap.wrapping_add(lap_length as u64));
    }
}

/// Gives the bodies of consecutive records that have the same header. Since that was checked once, and
/// each lies a fixed step from the last, there is nothing to decode and no load waits for another.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    ring: Span,
    at: usize,
    /// A record that starts before this leaves room in the ring for the header after it.
    stop: usize,
    size: usize,
    header: Header,
}

impl Iterator for Run {
    type Item = NonNull<u8>;

    #[inline(always)]
    fn next(&mut self) -> Option<NonNull<u8>> {
        // SAFETY: the invariant of `stop`.
        let record =
            (self.at < self.stop).then(|| unsafe { self.ring.part_unchecked(self.at, self.size) })?;
        // SAFETY: a record is its header and then its body.
        let (header, body) = unsafe {
            (
                record.part_unchecked(0, Header::SIZE),
                record.part_unchecked(Header::SIZE, self.size - Header::SIZE),
            )
        };
        (header.word(0).load(Acquire) == self.header.0).then(|| {
            self.at += self.size;
            body.lend()
        })
    }
}

/// The reading end. It trusts nothing that it reads.
#[derive(Debug)]
pub struct Reader {
    ring: Span,
    /// There is always a header's room in the ring here.
    at: usize,
    /// The cursor is owed once `at` reaches this.
    due: usize,
    lap: u64,
    cursor: Word,
}

impl Reader {
    /// Reads the stream that a writer started in `ring`.
    pub fn new(ring: Span, cursor: Word) -> Self {
        assert!(ring.size() >= Header::SIZE);
        Self { ring, at: 0, due: 1, lap: FIRST_POSITION, cursor }
    }

    /// The next record's header.
    #[inline(always)]
    pub fn peek(&self) -> Header {
        // SAFETY: the invariant of `at`.
        Header(unsafe { self.ring.part_unchecked(self.at, Header::SIZE) }.word(0).load(Acquire))
    }

    /// Steps over the next record and returns its body, unless `len` bytes would leave the ring.
    /// The body stays intact until the cursor is published.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Option<Span> {
        let (start, end) = (self.at + Header::SIZE, self.at + record_size(len));
        (end < self.ring.size()).then(|| {
            self.at = end;
            // SAFETY: `start` is a multiple of 8, and the body lies before `end`.
            unsafe { self.ring.part_unchecked(start, len) }
        })
    }

    /// The inline records from here on that have `header`, as far as the cursor is due, if one has come.
    #[inline(always)]
    pub fn run(&self, header: Header) -> Option<Run> {
        let size = record_size(header.envelope().filter(|_| self.peek() == header)?.len as usize);
        let stop = self.due.min(self.ring.size().checked_sub(size)?);
        Some(Run { ring: self.ring, at: self.at, stop, size, header })
    }

    /// Steps over the records that `run` has given. Returns how many there were.
    pub fn end_run(&mut self, run: &Run) -> usize {
        assert!((self.at..self.ring.size()).contains(&run.at));
        (run.at - std::mem::replace(&mut self.at, run.at)) / run.size
    }

    /// Follows a wrap, unless it is at the ring's start, where it would lead to itself for ever.
    pub fn wrap(&mut self) -> Option<()> {
        (self.at > 0).then(|| self.enter(self.ring, self.ring.size()))
    }

    /// Follows a jump, unless its target is not a ring in `segment`.
    pub fn jump(&mut self, header: Header, segment: Span) -> Option<()> {
        let (offset, size) = header.target();
        let ring = segment.get(offset, size).filter(|ring| ring.size() >= Header::SIZE)?;
        self.enter(ring, self.at + Header::SIZE);
        Some(())
    }

    /// Whether the writer could starve unless the cursor is published.
    #[inline(always)]
    pub fn owes_cursor(&self) -> bool {
        self.at >= self.due
    }

    /// Makes the cursor owed now.
    #[inline(always)]
    pub fn owe_cursor(&mut self) {
        self.due = 0;
    }

    /// Gives back all that has been taken.
    #[inline]
    pub fn publish(&mut self) {
        self.cursor.store(self.lap.wrapping_add(self.at as u64), Release);
        self.due = self.at + if self.ring.size() < LAZY_RING { 1 } else { self.ring.size() / 4 };
    }

    fn enter(&mut self, ring: Span, lap_length: usize) {
        (self.ring, self.at, self.lap) = (ring, 0, self.lap.wrapping_add(lap_length as u64));
        self.owe_cursor();
    }
}
