//! The messages that contexts send each other for their own ends. Their tags lie above the users'.

use corewire_btl::{Atomic, AtomicOp, Envelope, MAX_HEADER, Registration, Result, Scalar, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::limits;

/// The header of one of the library's own messages.
pub trait Control: FromBytes + IntoBytes + Immutable {
    const TAG: u16;
}

/// The header of a message with the tag of `C`.
#[inline(always)]
pub fn parse<C: Control>(header: &[u8]) -> Result<C> {
    C::read_from_bytes(header)
        .map_err(|_| error!(Protocol, "a message with tag {} has a malformed header", C::TAG))
}

/// Whether a message is a one-sided request or answer.
#[inline(always)]
pub fn is_one_sided(tag: u16) -> bool {
    (Put::TAG..=Answer::TAG).contains(&tag)
}

/// Whether the sender of a message waits for it to leave, when the receiver may be about to stop polling.
#[inline]
pub fn is_urgent(tag: u16) -> bool {
    matches!(tag, Finish::TAG | Arrival::TAG | Joined::TAG | Abort::TAG | Part::TAG)
}

/// The envelope of a message that travels inside others.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Label {
    tag: u16,
    header_len: u16,
    len: u32,
}

impl From<Envelope> for Label {
    fn from(Envelope { tag, header_len, len }: Envelope) -> Self {
        Self { tag, header_len: header_len.into(), len }
    }
}

impl Label {
    /// Those that carry other messages, or parts of them, never travel inside one.
    pub fn envelope(self) -> Result<Envelope> {
        let Self { tag, header_len, len } = self;
        if matches!(tag, Piece::TAG | Data::TAG) || usize::from(header_len) > MAX_HEADER.min(len as usize) {
            return Err(error!(Protocol, "a message that is sent in parts has a malformed label"));
        }
        Ok(Envelope { tag, header_len: header_len as u8, len })
    }
}

macro_rules! controls {
    ($($(#[$doc:meta])* $name:ident = $number:literal { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl Control for $name {
            const TAG: u16 = FIRST + $number;
        }
    )*};
}

/// Leaves room for more user tags in a later release.
const FIRST: u16 = 0xff00;
const _: () = assert!(limits::TAGS <= FIRST as usize);

controls! {
    /// The payload is the next part of a message that its transport could not take whole.
    Piece = 0 {
        label: Label,
    }
    /// A large message waits at its sender. The payload is its header.
    Offer = 1 {
        /// The sender's name for the transfer.
        outbound: u64,
        len: u64,
        /// Where the data is in the sender's memory, or 0 if it must go as [`Data`].
        source: u64,
        /// The user's tag, a [`Parcel`]'s, or that of a [`Put`], an [`Answer`] or a [`Part`] whose payload is large.
        tag: u32,
        /// Not 0 if the receiver may get the data from `loan`.
        lent: u32,
        loan: Registration,
    }
    /// Asks the sender for a range of a transfer.
    Pull = 2 {
        outbound: u64,
        /// The receiver's name for the transfer.
        inbound: u64,
        start: u64,
        end: u64,
        /// Where byte 0 goes in the receiver's memory, or 0 to have the range sent as [`Data`].
        target: u64,
        /// Not 0 to have that data sent tight.
        tight: u64,
    }
    /// The payload is part of a transfer.
    Data = 3 {
        inbound: u64,
        offset: u64,
    }
    /// So many bytes of a transfer were written straight to the receiver's memory.
    Written = 4 {
        inbound: u64,
        len: u64,
    }
    /// The receiver has done with a transfer.
    Finish = 5 {
        outbound: u64,
        /// 0, or why the transfer did not happen.
        outcome: u64,
    }
    /// The sender has reached this round of a barrier, or never will.
    Arrival = 6 {
        round: u32,
        /// [`NOBODY`], or the rank whose absence breaks the barrier.
        absent: u32,
        /// Not 0 if that rank has died.
        died: u32,
    }
    /// The sender has read every address of the job.
    Joined = 7 {
        /// The job's size, as the sender has it.
        size: u64,
    }
    /// The sender has aborted the job.
    Abort = 8 {
        code: i32,
    }
    /// The payload goes into a region.
    Put = 9 {
        region: u64,
        offset: u64,
    }
    /// Asks for part of a region.
    Get = 10 {
        region: u64,
        offset: u64,
        len: u64,
    }
    /// Asks for an atomic. It fits a mailbox, but for the payload: the value that a compare-and-swap expects.
    Modify = 11 {
        region: u64,
        /// From the top: the offset in 56 bits, whether to fetch in 1, the type in 3 and the operation in 4.
        request: u64,
        operand: u64,
    }
    /// Answers the oldest requests. The payload is what the last of them asked for.
    Answer = 12 {
        /// How many requests before that one have succeeded.
        passed: u32,
        /// 0, or why that one was refused.
        outcome: u32,
    }
    /// The payload is the sender's part in a gather.
    Part = 13 {
        /// Or [`WITHDRAWN`], from a member that has no part to give.
        len: u64,
    }
    /// The header of an offer whose data is a whole message, which is above the eager limit.
    Parcel = 14 {
        label: Label,
    }
    /// The sender has used up a quantum of credit.
    Ask = 15 {}
    /// The sender has read as far as the last ask.
    Grant = 16 {}
    /// The sender wants no messages with these tags, until its next hold says otherwise.
    Hold = 17 {
        tags: [u64; limits::TAGS / 64],
    }
    /// The sender is closing, and wants to know what becomes of its offers.
    Inquiry = 18 {}
    /// Answers an inquiry, and again at each change.
    Neglect = 19 {
        /// Not 0 while some offers are unanswered, and none is being received.
        neglected: u64,
    }
    /// The sender ends the connection. The payload is its reason in words, if any.
    Cutoff = 20 {
        cause: u64,
    }
    /// The sender could take the network that this came by for its [route](super::routing).
    Call = 21 {}
    /// The sender has taken the network that this came by for its route.
    Settle = 22 {}
}

impl Modify {
    #[inline]
    pub fn new(region: u64, offset: u64, atomic: &Atomic, fetch: bool) -> Self {
        let request = offset << 8 | u64::from(fetch) << 7 | (atomic.scalar as u64) << 4 | atomic.op as u64;
        Self { region, request, operand: atomic.operand }
    }

    /// The offset, the atomic, and whether to fetch.
    #[inline]
    pub fn parts(&self, payload: &[u8]) -> Option<(u64, Atomic, bool)> {
        let (op, scalar) = (
            *AtomicOp::ALL.get(self.request as usize & 15)?,
            *Scalar::ALL.get(self.request as usize >> 4 & 7)?,
        );
        let expected = if op == AtomicOp::CompareSwap { u64::read_from_bytes(payload).ok()? } else { 0 };
        let atomic = Atomic { op, scalar, operand: self.operand, expected };
        atomic.check().ok().map(|()| (self.request >> 8, atomic, self.request & 1 << 7 != 0))
    }
}

pub const DECLINED: u64 = 1;
pub const STALE: u64 = 2;
pub const FORBIDDEN: u64 = 3;
pub const WITHDRAWN: u64 = u64::MAX;
pub const NOBODY: u32 = u32::MAX;
