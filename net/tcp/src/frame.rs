//! What a connection carries: [records](record), of these kinds.
//!
//! | Kind | Body |
//! |---|---|
//! | message | its header and payload |
//! | get | a [`Get`]. Gets are answered in order, so an answer need not name its own |
//! | chunk | the next bytes of the oldest get. It has no padding, and may be longer than any buffer |
//! | refusal | none. It ends the oldest get |
//! | close | none. The sender has closed, and has not died |

use corewire_btl::Envelope;
use corewire_wire::record::{self, PREFIX};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U64};

pub const GET: u8 = 1;
pub const CHUNK: u8 = 2;
pub const REFUSAL: u8 = 3;
pub const CLOSE: u8 = 4;

/// The most gets that one side may have unanswered.
pub const MOST_GETS: usize = 64;

/// Asks for part of a loan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Get {
    pub loan: U64,
    pub offset: U64,
    pub len: U64,
}

/// The front of any frame but a message.
pub fn prefix(kind: u8, len: usize) -> [u8; PREFIX] {
    record::prefix(kind, Envelope { tag: 0, header_len: 0, len: len as u32 })
}
