//! The mailbox: one cache line that a pair shares, half for each direction, so that a reply lands in
//! the line that was just fetched. That loses while both send at once. While they take turns it wins between some
//! cores and loses between others, so one side [tries both ways](crate::trial).
//!
//! A half holds one record. Its body is stored first and its header last (release), and the reader
//! loads the header (acquire). The [`Stamp`] on every header says when mail is new, and when it was taken.

use std::sync::atomic::Ordering::Acquire;

use crate::{
    memory::{LINE, Span},
    record::{Header, Stamp},
};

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

    /// The place for a record. The last one has been taken.
    #[inline(always)]
    pub fn outgoing(&self) -> Span {
        whole(self.outgoing)
    }

    /// The header of mail that the side stamped `own` has not taken.
    #[inline(always)]
    pub fn peek(&self, own: Stamp) -> Option<Header> {
        let header = Header(whole(self.incoming).word(0).load(Acquire));
        (!own.has_taken_all_of(header.stamp())).then_some(header)
    }

    /// Copies the body.
    #[inline(always)]
    pub fn copy_body(&self, to: Span) {
        for at in (0..CAPACITY).step_by(8) {
            to.part(at, 8).fill(&whole(self.incoming).part(Header::SIZE + at, 8).read::<8>(), &[]);
        }
    }
}

/// Restates a half's length as a constant, so that the bounds checks on it fold away.
#[inline(always)]
fn whole(half: Span) -> Span {
    // SAFETY: `Mailbox::new` made it this long.
    unsafe { half.part_unchecked(0, HALF) }
}
