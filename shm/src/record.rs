//! The word that heads every record, in a ring or in the mailbox.
//!
//! ```text
//! bits      0-2    3     4    8-15         16-31   32-63
//! message   kind   sent  ack  header_len   tag     len
//! jump      kind   -     -    -            size/8  offset
//! ```

use corewire_btl::{Envelope, MAX_HEADER};

/// What a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Not written yet.
    Empty,
    /// A message whose bytes follow.
    Inline,
    /// A message in a fragment. A [`Locator`](crate::fragment::Locator) follows.
    Fragment,
    /// The stream goes on at the start of this ring.
    Wrap,
    /// The stream goes on in another ring.
    Jump,
    /// No writer makes this.
    Corrupt,
}

/// How many pieces of mail one side has sent, and how many it has taken, each modulo 2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(u64);

impl Stamp {
    const SENT: u64 = 1 << 3;
    const TAKEN: u64 = 1 << 4;

    /// Counts one more sent.
    #[inline(always)]
    pub fn count_sent(&mut self) {
        self.0 ^= Self::SENT;
    }

    /// Counts one more taken.
    #[inline(always)]
    pub fn count_taken(&mut self) {
        self.0 ^= Self::TAKEN;
    }

    /// Whether this side had taken all the mail that the side stamped `other` had sent.
    #[inline(always)]
    pub fn has_taken_all_of(self, other: Self) -> bool {
        (self.0 >> 1 ^ other.0) & Self::SENT == 0
    }
}

/// A record's first word. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header(pub u64);

impl Header {
    /// The bytes in a header.
    pub const SIZE: usize = 8;
    /// Heads a [`Kind::Wrap`].
    pub const WRAP: Self = Self(Kind::Wrap as u64);

    /// Heads a message, before it is stamped.
    #[inline(always)]
    pub fn message(kind: Kind, Envelope { tag, header_len, len }: Envelope) -> Self {
        Self(kind as u64 | u64::from(header_len) << 8 | u64::from(tag) << 16 | u64::from(len) << 32)
    }

    /// Heads a jump to the ring of `size` bytes at `offset` in the writer's segment.
    pub fn jump(offset: usize, size: usize) -> Self {
        Self(Kind::Jump as u64 | (size as u64 / 8) << 16 | (offset as u64) << 32)
    }

    /// The same header, with the writer's stamp.
    #[inline(always)]
    pub fn stamped(self, stamp: Stamp) -> Self {
        Self(self.0 | stamp.0)
    }

    /// What the record is.
    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.0 & 7 {
            0 if self.0 == 0 => Kind::Empty,
            1 => Kind::Inline,
            2 => Kind::Fragment,
            3 => Kind::Wrap,
            4 => Kind::Jump,
            _ => Kind::Corrupt,
        }
    }

    /// The writer's stamp on a message. Only its own two bits have meaning.
    #[inline(always)]
    pub fn stamp(self) -> Stamp {
        Stamp(self.0)
    }

    /// A message's tag.
    #[inline(always)]
    pub fn tag(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// Whether a message has no header of its own.
    #[inline(always)]
    pub fn is_bare(self) -> bool {
        (self.0 >> 8) as u8 == 0
    }

    /// A message's envelope, if it keeps an envelope's limits.
    #[inline(always)]
    pub fn envelope(self) -> Option<Envelope> {
        let (header_len, tag, len) = ((self.0 >> 8) as u8, self.tag(), (self.0 >> 32) as u32);
        (u32::from(header_len) <= len && usize::from(header_len) <= MAX_HEADER).then_some(Envelope {
            tag,
            header_len,
            len,
        })
    }

    /// The offset and size of a jump's ring.
    pub fn target(self) -> (usize, usize) {
        ((self.0 >> 32) as usize, usize::from((self.0 >> 16) as u16) * 8)
    }
}
