//! The mailbox: one cache line that a pair shares, half for each direction, so that a reply lands in
//! the line that was just fetched.
//!
//! A half holds one record. Its body is stored first and its header last (release), and the reader
//! loads the header (acquire). The [`Stamp`] on every header says when mail is new, and when it was taken.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::{
    memory::{Span, prefetch_for_write},
    record::{Header, Stamp},
};

/// The bytes in a mailbox.
pub const LINE: usize = 64;
/// The longest body.
pub const CAPACITY: usize = HALF - Header::SIZE;
const HALF: usize = LINE / 2;

/// One side's view of a mailbox.
#[derive(Debug)]
pub struct Mailbox {
    outgoing: Span,
    incoming: Span,
}

impl Mailbox {
    /// `order` compares this side with the other, in any way that the two agree on.
    pub fn new(line: Span, order: std::cmp::Ordering) -> Self {
        let half = |second: bool| line.part(usize::from(second) * HALF, HALF);
        Self { outgoing: half(order.is_gt()), incoming: half(order.is_lt()) }
    }

    /// Posts a record. The last one has been taken.
    #[inline(always)]
    pub fn post(&self, header: Header, first: &[u8], second: &[u8]) {
        let half = whole(self.outgoing);
        half.part(Header::SIZE, CAPACITY).fill(first, second);
        half.word(0).store(header.0, Release);
    }

    /// The header of mail that the side stamped `own` has not taken.
    #[inline(always)]
    pub fn peek(&self, own: Stamp) -> Option<Header> {
        let header = Header(whole(self.incoming).word(0).load(Acquire));
        (!own.has_taken_all_of(header.stamp())).then_some(header)
    }

    /// Starts to take the line for writing while the handler runs. That pays only if the reply comes before
    /// the peer's next look, which the reply to a bare message does, and a protocol's does not.
    #[inline(always)]
    pub fn expect_reply(&self) {
        prefetch_for_write(self.outgoing.base().as_ptr());
    }

    /// A copy of the body. The mail itself cannot be lent: a handler's reply would free it.
    #[inline(always)]
    pub fn body(&self) -> [u8; CAPACITY] {
        whole(self.incoming).part(Header::SIZE, CAPACITY).read()
    }
}

/// Restates a half's length as a constant, so that the bounds checks on it fold away.
#[inline(always)]
fn whole(half: Span) -> Span {
    // SAFETY: `Mailbox::new` made it this long.
    unsafe { half.part_unchecked(0, HALF) }
}
