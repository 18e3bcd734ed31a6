//! The records of a transfer.

use corewire_btl::Registration;

use crate::endpoint::wire::records;

records! {
    family 0xf1;
    /// A large message waits at its sender. The payload is its header.
    Offer = 0 {
        /// The sender's name for the transfer.
        outbound: u64,
        len: u64,
        /// Where the data is in the sender's memory, or 0 if it must go as [`Data`].
        source: u64,
        /// The message's own tag.
        tag: u16,
        /// [`LENT`], [`SCATTERED`] and [`REVOCABLE`].
        flags: u8,
        /// The method by which the `eager` bytes come.
        method: u8,
        /// So many of the first bytes follow unasked, as [`Eager`].
        eager: u32,
        loan: Registration,
    }
    /// Asks the sender for the bytes of a transfer from `middle` to `end`. The receiver reads those from `start`.
    Pull = 1 {
        outbound: u64,
        /// The receiver's name for the transfer.
        inbound: u64,
        start: u64,
        middle: u64,
        end: u64,
        /// Where byte 0 goes in the receiver's memory, or 0 if the bytes must be sent as [`Data`].
        target: u64,
        /// The method by which to send them.
        method: u32,
        /// Not 0 if the two ranges are in [lanes](crate::proto::lane), so that either side may copy either.
        is_shared: u32,
    }
    /// The payload is part of a transfer.
    Data = 2 {
        inbound: u64,
        offset: u64,
    }
    /// The payload is the next part of the last transfer that had eager bytes.
    Eager = 3 {}
    /// So many bytes of a transfer were written straight to the receiver's memory.
    Written = 4 {
        inbound: u64,
        len: u64,
    }
    /// The receiver has done with a transfer.
    Finish = 5 {
        outbound: u64,
        /// 0, or why the transfer did not happen.
        outcome: u32,
        /// The method by which to send eager bytes in later transfers of this size. Any other number means none.
        advice: u32,
    }
    /// The sender is closing, and wants to know what becomes of its offers.
    Inquiry = 6 {}
    /// Answers an inquiry, and again at each change.
    Neglect = 7 {
        /// Not 0 while some offers are unanswered, and none is being received.
        neglected: u64,
    }
    /// Accepts an offer that is revocable.
    Claim = 8 {
        outbound: u64,
        inbound: u64,
    }
    /// Answers a claim with what its offer has left out.
    Release = 9 {
        inbound: u64,
        source: u64,
        flags: u64,
        loan: Registration,
    }
    /// Takes back an offer that is revocable.
    Revoke = 10 {
        outbound: u64,
    }
}

/// The receiver may get the data from the offer's loan.
pub const LENT: u8 = 1;
/// The sender has to pack the data.
pub const SCATTERED: u8 = 2;
/// The sender may [take it back](super::revocation).
pub const REVOCABLE: u8 = 4;

pub const DECLINED: u32 = 1;
pub const STALE: u32 = 2;
pub const FORBIDDEN: u32 = 3;
pub const NO_ADVICE: u32 = u32::MAX;
/// In place of advice: the offer was still revocable, so it may be gone.
pub const MAY_BE_REVOKED: u32 = NO_ADVICE - 1;
