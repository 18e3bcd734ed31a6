//! The word that heads every record, in a ring or in the mailbox.
//!
//! ```text
//! bits      0-2    3-6     7      8-15         16-31    32       40-63
//! message   kind   stamp   turn   header_len   tag      stamp    len
//! jump      kind   -       -      -            size/8   offset, in 32-63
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
    /// No message, but a fragment of the reader's that the writer has no more use for. Its locator follows.
    Return,
    /// No writer makes this.
    Corrupt,
}

/// Four counts of one side's, each modulo 2: the mail that it has sent and taken, and the turns that it has begun and
/// seen the other begin. A *turn* begins with a side's first message after it has received one. A fifth bit says whether
/// the side that chooses wants the mailbox used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(u64);

impl Stamp {
    const SENT: u64 = 1 << 3;
    const TURN: u64 = 1 << 4;
    /// Each of the two lies so far below the count that answers it.
    const ANSWER: u32 = 2;
    const TAKEN: u64 = Self::SENT << Self::ANSWER;
    const SEEN: u64 = Self::TURN << Self::ANSWER;
    const WANTS_MAIL: u64 = 1 << 32;

    /// With the other wish about the mailbox.
    pub fn with_other_wish(self) -> Self {
        Self(self.0 ^ Self::WANTS_MAIL)
    }

    /// Whether either side wants the mailbox used.
    #[inline(always)]
    pub fn agrees_on_mail(self, other: Self) -> bool {
        (self.0 | other.0) & Self::WANTS_MAIL != 0
    }

    /// With one more piece of mail sent.
    #[inline(always)]
    pub fn after_posting(self) -> Self {
        Self(self.0 ^ Self::SENT)
    }

    /// With one more taken.
    #[inline(always)]
    pub fn after_taking(self) -> Self {
        Self(self.0 ^ Self::TAKEN)
    }

    /// With a new turn, which follows a message stamped `heard`.
    #[inline(always)]
    pub fn in_answer_to(self, heard: Self) -> Self {
        Self((self.0 ^ Self::TURN) & !Self::SEEN | heard.0 << Self::ANSWER & Self::SEEN)
    }

    /// Whether the side stamped `other` had taken all this side's mail, and seen its latest turn. If it had not seen
    /// that, the two sides' messages have crossed.
    #[inline(always)]
    pub fn is_answered_by(self, other: Self) -> bool {
        (other.0 >> Self::ANSWER ^ self.0) & (Self::SENT | Self::TURN) == 0
    }

    /// Whether this side has taken all the mail that the side stamped `other` had sent.
    #[inline(always)]
    pub fn has_taken_all_of(self, other: Self) -> bool {
        (self.0 >> Self::ANSWER ^ other.0) & Self::SENT == 0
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
    /// Heads a [`Kind::Return`], before it is stamped.
    pub const RETURN: Self = Self(Kind::Return as u64);
    const KIND: u64 = 7;
    const BEGINS_TURN: u64 = 1 << 7;
    /// The top bit of the header's length, which only the longest header has.
    const LONG_HEADER: u64 = (MAX_HEADER as u64) << 8;

    /// Heads a message, before it is stamped.
    #[inline(always)]
    pub fn message(kind: Kind, Envelope { tag, header_len, len }: Envelope) -> Self {
        Self(kind as u64 | u64::from(header_len) << 8 | u64::from(tag) << 16 | u64::from(len) << 40)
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
        match self.0 & Self::KIND {
            0 if self.0 == 0 => Kind::Empty,
            1 => Kind::Inline,
            2 => Kind::Fragment,
            3 => Kind::Wrap,
            4 => Kind::Jump,
            5 => Kind::Return,
            _ => Kind::Corrupt,
        }
    }

    /// The writer's stamp on a message. Only its own bits have meaning.
    #[inline(always)]
    pub fn stamp(self) -> Stamp {
        Stamp(self.0)
    }

    /// The same header, of a record that begins a turn. In a ring, the next record then starts a cache line.
    #[inline(always)]
    pub fn beginning_turn(self) -> Self {
        Self(self.0 | Self::BEGINS_TURN)
    }

    /// Whether it was made by [`beginning_turn`](Self::beginning_turn).
    #[inline(always)]
    pub fn begins_turn(self) -> bool {
        self.0 & Self::BEGINS_TURN != 0
    }

    /// What is worth keeping of a header once its message has been answered.
    #[inline(always)]
    pub fn answered(self) -> Self {
        Self(self.0 & Self::BEGINS_TURN)
    }

    /// Whether it heads anything, and has not been [answered](Self::answered).
    #[inline(always)]
    pub fn awaits_answer(self) -> bool {
        self.0 & Self::KIND != 0
    }

    /// The length of a message.
    #[inline(always)]
    pub fn size(self) -> usize {
        (self.0 >> 40) as usize
    }

    /// Whether it heads a sound inline message with no mail ahead of it, for a side stamped `own`. It may miss one,
    /// since it makes all its tests but one at once.
    #[inline(always)]
    pub fn is_plain(self, own: Stamp) -> bool {
        let expected = Kind::Inline as u64 | own.0 >> Stamp::ANSWER & Stamp::SENT;
        self.0 & (Self::KIND | Stamp::SENT | Self::LONG_HEADER) == expected
            && usize::from(self.envelope().header_len) <= self.size()
    }

    /// Whether its envelope keeps an envelope's limits.
    #[inline(always)]
    pub fn is_sound(self) -> bool {
        usize::from(self.envelope().header_len) <= self.size().min(MAX_HEADER)
    }

    /// A message's envelope.
    #[inline(always)]
    pub fn envelope(self) -> Envelope {
        Envelope { tag: (self.0 >> 16) as u16, header_len: (self.0 >> 8) as u8, len: self.size() as u32 }
    }

    /// The offset and size of a jump's ring.
    pub fn target(self) -> (usize, usize) {
        ((self.0 >> 32) as usize, usize::from((self.0 >> 16) as u16) * 8)
    }
}
