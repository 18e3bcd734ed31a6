//! The messages that contexts send each other for their own ends. Their tags lie above the users'.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::limits;

/// The header of one of the library's own messages.
pub trait Control: FromBytes + IntoBytes + Immutable {
    const TAG: u16;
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
        tag: u16,
        header_len: u16,
        len: u32,
    }
    /// A large message waits at its sender. The payload is its header.
    Offer = 1 {
        /// The sender's name for the transfer.
        outbound: u64,
        len: u64,
        /// Where the data is in the sender's memory.
        source: u64,
        tag: u64,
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
        /// 0, or [`DECLINED`].
        outcome: u64,
    }
    /// The sender has reached this round of a barrier, or never will.
    Arrival = 6 {
        round: u32,
        /// [`NOBODY`], or the rank whose absence breaks the barrier.
        absent: u32,
    }
    /// The sender has read every address of the job.
    Joined = 7 {
        /// The job's size, as the sender has it.
        size: u64,
    }
}

pub const DECLINED: u64 = 1;
pub const NOBODY: u32 = u32::MAX;
