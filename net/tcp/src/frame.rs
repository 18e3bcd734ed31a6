//! What a connection carries: [records](record), of these kinds.
//!
//! | Kind | Body |
//! |---|---|
//! | message | its header and payload |
//! | get | a [`Get`]. Gets are answered in order, so an answer need not name its own |
//! | chunk | the next bytes of the oldest get. It has no padding, and may be longer than any buffer |
//! | refusal | none. It ends the oldest get |
//! | close | none. The sender has closed, and has not died |

use corewire_btl::{Envelope, Result, error};
use corewire_wire::record::{self, MESSAGE, PREFIX};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    Message(Envelope),
    Get(Get),
    /// So many bytes follow.
    Chunk(usize),
    Refusal,
    Close,
}

/// The front of any frame but a message.
pub fn prefix(kind: u8, len: usize) -> [u8; PREFIX] {
    record::prefix(kind, Envelope { tag: 0, header_len: 0, len: len as u32 })
}

/// The frame at the start of `bytes`, and its size, once it is all there. Of a chunk, that is only the front.
/// No other frame is longer than `buffer`.
#[inline(always)]
pub fn parse(bytes: &[u8], buffer: usize) -> Result<Option<(Frame, usize)>> {
    let Some((&front, body)) = bytes.split_first_chunk() else { return Ok(None) };
    let (kind, envelope) = record::parse(front)?;
    let (len, size) = (envelope.len as usize, record::size(envelope.len as usize));
    Ok(match kind {
        MESSAGE if size <= buffer => (size <= bytes.len()).then_some((Frame::Message(envelope), size)),
        GET if len == size_of::<Get>() => {
            Get::read_from_prefix(body).ok().map(|(get, _)| (Frame::Get(get), size))
        }
        CHUNK => Some((Frame::Chunk(len), PREFIX)),
        REFUSAL if len == 0 => Some((Frame::Refusal, size)),
        CLOSE if len == 0 => Some((Frame::Close, size)),
        _ => return Err(error!(Protocol, "no frame is of kind {kind} and {len} bytes long")),
    })
}
