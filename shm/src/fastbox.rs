//! The fastbox: packed records from one writer to one reader, in a ring that the writer can swap.
//!
//! - The writer sees that the next header is 0, stores a record's body, and stores its header last (release).
//!   The reader loads it (acquire). So the word that the reader polls is 0 or a header, never old payload.
//! - The reader stores its cursor (release) when it has done with what lies before. The writer loads it
//!   (acquire) before it overwrites anything.
//! - The writer always owns the header at its position, so it can jump even from a full ring.
//! - Records are packed, so that a stream moves few cache lines. One that begins a turn is padded to the end of its
//!   line, and the writer zeroes further ahead *after* it, so that the next such record waits for no line but its own.
//!
//! A position counts the bytes of every lap of every ring, and wraps.

use std::{
    hint, mem,
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
};

use crate::{
    memory::{LINE, Span, Word, lines, prefetch_for_write},
    record::Header,
};

/// Just short of the wrap, so that every busy stream crosses it.
pub const FIRST_POSITION: u64 = 0u64.wrapping_sub(1024);
/// How far ahead a writer fetches. The reader had those lines last, so each store would otherwise wait for one.
const PREFETCH: usize = 1024;
/// A turn of up to so many bytes is no burst.
const LONE_TURN: usize = 2 * LINE;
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

/// Room for a record, which the reader will not look into until it is published.
#[derive(Debug)]
#[must_use]
pub struct Claim {
    /// What is to head it.
    pub header: Header,
    /// Its header's place, and then its body's.
    pub record: Span,
}

impl Claim {
    /// Copies the body, which is `first` then `second`, and gives the record to the reader.
    ///
    /// # Safety
    ///
    /// That is as long as was claimed.
    #[inline(always)]
    pub unsafe fn publish(self, first: &[u8], second: &[u8]) {
        // SAFETY: the caller's promise.
        let (header, body) = unsafe {
            (
                self.record.part_unchecked(0, Header::SIZE),
                self.record.part_unchecked(Header::SIZE, first.len() + second.len()),
            )
        };
        body.fill(first, second);
        header.word(0).store(self.header.0, Release);
    }
}

/// The writing end.
#[derive(Debug)]
pub struct Writer {
    ring: Span,
    at: usize,
    /// A record may end here at the latest. The header after it is then in the ring, and free.
    limit: usize,
    /// From `at` up to here, the first word of each line is 0.
    zeroed: usize,
    /// Where the last turn began in this ring.
    turn: usize,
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
        Self { ring, at: 0, limit, zeroed: 0, turn: 0, lap: FIRST_POSITION, entered: FIRST_POSITION, cursor }
    }

    /// Claims a packed record for a body of `len` bytes, if there is known to be room.
    #[inline(always)]
    pub fn claim(&mut self, header: Header, len: usize) -> Option<Claim> {
        let (at, end) = (self.at, self.at + record_size(len));
        if end + PREFETCH <= self.limit {
            lines(self.ring.base(), at + PREFETCH, end + PREFETCH).for_each(prefetch_for_write);
        } else if end > self.limit {
            hint::cold_path();
            return None;
        }
        self.zero(end);
        Some(self.step(header, len, end))
    }

    /// The same for a record that begins a turn, and is padded if there is room. [`zero_ahead`](Self::zero_ahead)
    /// should then follow its publication.
    #[inline(always)]
    pub fn claim_padded(&mut self, header: Header, len: usize) -> Option<Claim> {
        let end = (self.at + Header::SIZE + len + LINE - 1) & !(LINE - 1);
        if end > self.limit {
            hint::cold_path();
            return self.claim(header, len);
        } else if end > self.zeroed {
            self.zero(end);
        }
        Some(self.step(header.beginning_turn(), len, end))
    }

    /// Prepares for another padded record with a body of `len` bytes.
    #[inline(always)]
    pub fn zero_ahead(&mut self, len: usize) {
        let (mut line, last) =
            (self.at & !(LINE - 1), self.limit.min(self.at + len + Header::SIZE + LINE - 1));
        while line + LINE <= last {
            line += LINE;
            self.zero(line);
        }
        self.zeroed = line;
    }

    /// Notes that a turn begins. If the last was a burst, this is likely one too, and it starts to take those lines
    /// together. It has fetched them once, but the reader's CPU has read ahead of the last burst since.
    #[inline(always)]
    pub fn begin_turn(&mut self) {
        let last = self.at.saturating_sub(mem::replace(&mut self.turn, self.at));
        if last > LONE_TURN {
            self.prefetch(last.min(PREFETCH));
        }
    }

    /// Starts to take the lines of the next record, if its body has `len` bytes.
    #[inline(always)]
    pub fn prefetch(&self, len: usize) {
        lines(self.ring.base(), self.at, self.at + Header::SIZE + len).for_each(prefetch_for_write);
    }

    /// Writes a packed record whose body is `first` then `second`, if there is known to be room.
    #[cfg(any(test, feature = "internals"))]
    #[inline(always)]
    pub fn push(&mut self, header: Header, first: &[u8], second: &[u8]) -> bool {
        // SAFETY: it was claimed for these bytes.
        self.claim(header, first.len() + second.len())
            .map(|claim| unsafe { claim.publish(first, second) })
            .is_some()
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

    /// The ring that it writes.
    pub fn ring(&self) -> Span {
        self.ring
    }

    /// Forgets the room that it has found.
    pub fn forget_room(&mut self) {
        self.limit = self.at;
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

    /// `offset` is a multiple of 8, and at most `limit`.
    #[inline(always)]
    fn zero(&self, offset: usize) {
        // SAFETY: `limit` leaves a header's room in the ring.
        unsafe { self.ring.part_unchecked(offset, Header::SIZE) }.word(0).store(0, Relaxed);
    }

    /// Claims the record from here to `end`, which is as for [`zero`](Self::zero).
    #[inline(always)]
    fn step(&mut self, header: Header, len: usize, end: usize) -> Claim {
        let at = mem::replace(&mut self.at, end);
        // SAFETY: the record lies before `end`.
        Claim { header, record: unsafe { self.ring.part_unchecked(at, Header::SIZE + len) } }
    }

    fn unread(&self) -> u64 {
        self.position().wrapping_sub(self.cursor())
    }

    fn leave(&mut self, header: Header, next: Span, lap_length: usize) {
        next.word(0).store(0, Relaxed);
        self.ring.word(self.at).store(header.0, Release);
        self.zeroed = 0;
        (self.ring, self.at, self.lap) = (next, 0, self.lap.wrapping_add(lap_length as u64));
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

    /// Steps over the record with this `header` and returns its body, unless `len` bytes would leave the ring.
    /// The body stays intact until the cursor is published.
    #[inline(always)]
    pub fn take(&mut self, header: Header, len: usize) -> Option<Span> {
        let (start, mask) = (self.at + Header::SIZE, if header.begins_turn() { LINE - 1 } else { 7 });
        let end = (start + len + mask) & !mask;
        (end < self.ring.size()).then(|| {
            self.at = end;
            // SAFETY: `start` is a multiple of 8, and the body lies before `end`.
            unsafe { self.ring.part_unchecked(start, len) }
        })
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

    /// How far the stream has been read.
    pub fn position(&self) -> u64 {
        self.lap.wrapping_add(self.at as u64)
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
        self.cursor.store(self.position(), Release);
        self.due = self.at + if self.ring.size() < LAZY_RING { 1 } else { self.ring.size() / 4 };
    }

    fn enter(&mut self, ring: Span, lap_length: usize) {
        (self.ring, self.at, self.lap) = (ring, 0, self.lap.wrapping_add(lap_length as u64));
        self.owe_cursor();
    }
}
