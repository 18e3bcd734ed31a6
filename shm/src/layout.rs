//! Where things lie in a segment. Any change here, or to a record or a note, needs a new [`VERSION`].
//!
//! Words that different sides write, or that one side polls, are 128 bytes apart: CPUs fetch lines in pairs.

use crate::{
    doorbell::{self, Doorbell},
    mailbox,
    memory::{LINE, Span, Word},
};

/// The version of the segment layout and of the notes on the socket.
pub const VERSION: u32 = 6;

/// The first page of a segment. The rest belongs to the mpool.
#[derive(Clone, Copy, Debug)]
pub struct Front(Span);

impl Front {
    /// The bytes in it.
    pub const SIZE: usize = 4096;

    /// The front of `segment`.
    pub fn of(segment: Span) -> Self {
        Self(segment.part(0, Self::SIZE))
    }

    /// Changes at each of the owner's ticks, which spares its peers a system call to see that it lives.
    pub fn heartbeat(self) -> Word {
        self.0.word(0)
    }

    /// The bytes in the owner's [table of cells](crate::cells). It only grows.
    #[inline(always)]
    pub fn cells_size(self) -> Word {
        self.span().word(8)
    }

    /// How many counted puts have landed in all the owner's registrations.
    #[inline(always)]
    pub fn landed(self) -> Word {
        self.span().word(1024)
    }

    /// Not 0 if the owner has gone to sleep since a peer last cleared this. A peer that writes through an
    /// [import](crate::imports) tests it with no fence, so an owner that sets it looks again a moment later.
    pub fn dozing(self) -> Word {
        self.span().word(1152)
    }

    /// The [`HelperState`](crate::HelperState) of the owner's helper thread, or 0 if it has none.
    pub fn helper(self) -> Word {
        self.span().word(1280)
    }

    /// Not 0 while the owner is in a long copy or asleep in a wait. It will answer by itself, though not at once.
    pub fn is_engaged(self) -> Word {
        self.span().word(1408)
    }

    /// The owner's doorbell.
    #[inline(always)]
    pub fn doorbell(self) -> Doorbell {
        Doorbell::new(self.span().part(128, doorbell::SIZE))
    }

    #[inline(always)]
    fn span(self) -> Span {
        // SAFETY: it was made this long. Restating that lets the bounds checks fold away.
        unsafe { self.0.part_unchecked(0, Self::SIZE) }
    }
}

/// What a sender sets aside, in its own segment, for one receiver.
#[derive(Clone, Copy, Debug)]
pub struct Channel(Span);

impl Channel {
    /// The bytes in it.
    pub const SIZE: usize = 1024;
    /// Its alignment.
    pub const ALIGN: usize = 128;
    /// The bytes in the ring that every stream starts in.
    pub const SMALL_RING: usize = 512;

    /// The channel at `offset` in `segment`, if it is in bounds.
    pub fn at(segment: Span, offset: usize) -> Option<Self> {
        segment.get(offset, Self::SIZE).map(Self)
    }

    /// All of it.
    #[inline(always)]
    pub fn span(self) -> Span {
        // SAFETY: it was made this long. Restating that lets the bounds checks below fold away.
        unsafe { self.0.part_unchecked(0, Self::SIZE) }
    }

    /// From the receiver: how far it has read the stream.
    pub fn cursor(self) -> Word {
        self.span().word(0)
    }

    /// From the receiver: how many fragments it has done with.
    #[inline(always)]
    pub fn released(self) -> Word {
        self.span().word(8)
    }

    /// From the receiver: 0, or the offset of a message that stays in use though the two counts above have passed it.
    /// It is stored before they do.
    pub fn pinned(self) -> Word {
        self.span().word(16)
    }

    /// From the receiver: its [`Farewell`](crate::link::Farewell), as its last write to this channel. Its own channel has
    /// that too, but may be reused by the time that a sender which has said farewell first looks there.
    pub fn let_go(self) -> Word {
        self.span().word(24)
    }

    /// From the receiver: it polls this stream, so the sender need not ring.
    #[inline(always)]
    pub fn watched(self) -> Word {
        self.span().word(128)
    }

    /// From the sender: it is asleep, and waits for room.
    #[inline(always)]
    pub fn wants_room(self) -> Word {
        self.span().word(136)
    }

    /// From the sender: 0, or its [`Farewell`](crate::link::Farewell).
    #[inline(always)]
    pub fn farewell(self) -> Word {
        self.span().word(144)
    }

    /// From the sender: it may be using the receiver's memory. The offset of a [`Cell`](crate::cells::Cell) says which, and 1
    /// means a message's buffer.
    #[inline(always)]
    pub fn writing(self) -> Word {
        self.span().word(192)
    }

    /// From the sender: 0, or the offset of the first page of its [imports](crate::imports).
    pub fn imports(self) -> Word {
        self.span().word(200)
    }

    /// From the sender: it has more to send than the stream had room for.
    pub fn is_backed_up(self) -> Word {
        self.span().word(208)
    }

    /// From both: the [counters](corewire_btl::Btl::claims) of the sender's large data.
    pub fn claims(self) -> Span {
        self.span().part(216, 24)
    }

    /// The pair's mailbox, if the sender has the lower identity.
    pub fn mailbox(self) -> Span {
        self.span().part(256, LINE)
    }

    /// The sender's alone: where it copies mail that it has received, to lend it. One may be pinned.
    pub fn landings(self) -> [Span; 2] {
        [384, 416].map(|offset| self.span().part(offset, mailbox::CAPACITY))
    }

    /// The sender's alone, and always zero: what it reads until the receiver's channel is attached.
    pub fn blank(self) -> Span {
        self.span().part(448, LINE)
    }

    /// The ring that the stream starts in.
    pub fn small_ring(self) -> Span {
        self.span().part(Self::SIZE - Self::SMALL_RING, Self::SMALL_RING)
    }
}
