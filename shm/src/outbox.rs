//! What one outgoing stream borrows from the segment: fragments until they are read, and a large ring
//! while it is busy.

use std::{alloc::Layout, collections::VecDeque, sync::atomic::Ordering::Acquire};

use corewire_btl::{Envelope, Outgoing, Result, params::Config};

use crate::{
    fastbox,
    fragment::{Class, Fragment, Fragments, Locator},
    layout::Channel,
    memory::Span,
    mpool::Mpool,
    params,
    record::{Header, Kind},
    stream::Stream,
};

/// The longest message that goes inline in any ring, and so needs no fragment.
pub const ALWAYS_INLINE: usize = fastbox::longest_body(Channel::SMALL_RING);
/// The longest message that goes inline in a large ring.
pub const LONGEST_INLINE: usize = 1024;
/// A peer's share while it is sent tight messages: four of the largest fragments, which fit a core's own cache.
const TIGHT_SHARE: usize = 260 << 10;
/// A stream is busy once it has outgrown its small ring this often within a tick.
const BUSY: u32 = 2;

/// What all outboxes draw on.
#[derive(Debug)]
pub struct Supplies {
    /// The free fragments.
    pub fragments: Fragments,
    /// Where rings and channels come from.
    pub pool: Mpool,
    /// How often a stream has moved to a large ring.
    pub promotions: u64,
    /// How often a stream has left one.
    pub demotions: u64,
    segment: Span,
    ring: Layout,
    rings_left: usize,
    share: usize,
}

impl Supplies {
    /// Supplies from `pool`. Fragments may take half of it and rings a quarter, so channels always have room.
    pub fn new(pool: Mpool, config: &Config) -> Result<Self> {
        let segment = pool.segment().span();
        let ring = Layout::from_size_align(config.number(&params::RING_SIZE) & !127, 128)
            .expect("its range is small");
        Ok(Self {
            fragments: Fragments::new(&pool, config.number(&params::ROTATION), segment.size() / 2)?,
            pool,
            promotions: 0,
            demotions: 0,
            segment,
            ring,
            rings_left: config.number(&params::RINGS).min(segment.size() / 4 / ring.size()),
            share: config.number(&params::PEER_SHARE),
        })
    }

    fn give_ring(&mut self, ring: Span) {
        self.pool.give(ring);
        self.rings_left += 1;
    }
}

#[derive(Clone, Copy, Debug)]
enum Residence {
    /// In the channel's own ring, which it has outgrown this often since the last tick.
    Small { outgrown: u32 },
    /// In a large ring, where it stood at this position at the last tick.
    Large { ring: Span, position: u64 },
    /// Back in the small ring, but the reader may still be in the large one.
    Leaving { ring: Span },
}

/// One stream's borrowings.
#[derive(Debug)]
pub struct Outbox {
    residence: Residence,
    /// The fragments that were sent and are not known to be read, oldest first.
    unread: VecDeque<Fragment>,
    unread_bytes: usize,
    reclaimed: u64,
}

impl Outbox {
    /// An outbox that has borrowed nothing.
    pub fn new() -> Self {
        Self {
            residence: Residence::Small { outgrown: 0 },
            unread: VecDeque::new(),
            unread_bytes: 0,
            reclaimed: 0,
        }
    }

    /// Whether a message of `len` bytes belongs in the ring. One that a large ring would take counts toward one.
    #[inline]
    pub fn takes_inline(&mut self, len: usize, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        len <= ALWAYS_INLINE || (len <= LONGEST_INLINE && self.outgrow(stream, supplies))
    }

    /// Sends a message inline, unless the ring is full.
    #[inline]
    pub fn send_inline(
        &mut self,
        message: Outgoing<'_>,
        stream: &mut Stream,
        supplies: &mut Supplies,
    ) -> bool {
        let header = Header::message(Kind::Inline, message.envelope());
        self.make_room(message.size(), stream, supplies)
            && stream.push(header, message.header, message.payload)
    }

    /// Whether a fragment of `class` can be sent now: the peer's share and the ring both have room.
    #[inline]
    pub fn admits(&mut self, class: Class, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        self.admits_within(supplies.share, class, stream, supplies)
    }

    /// As [`admits`](Self::admits), for a [tight](Outgoing::tight) message.
    #[inline]
    pub fn admits_tight(&mut self, class: Class, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        self.admits_within(supplies.share.min(TIGHT_SHARE), class, stream, supplies)
    }

    #[inline]
    fn admits_within(
        &mut self,
        share: usize,
        class: Class,
        stream: &mut Stream,
        supplies: &mut Supplies,
    ) -> bool {
        if self.unread_bytes + class.size() > share {
            self.reclaim(stream, supplies);
        }
        self.unread_bytes + class.size() <= share && self.make_room(Locator::SIZE, stream, supplies)
    }

    /// Sends a fragment that was just [admitted](Self::admits), and filled at `fragment.message(lead)`.
    #[inline]
    pub fn post(
        &mut self,
        fragment: Fragment,
        lead: usize,
        envelope: Envelope,
        stream: &mut Stream,
        supplies: &Supplies,
    ) {
        let locator = fragment.locator(supplies.segment, lead);
        let pushed = stream.push(Header::message(Kind::Fragment, envelope), &locator.0, &[]);
        debug_assert!(pushed);
        self.unread_bytes += fragment.class().size();
        self.unread.push_back(fragment);
    }

    /// Frees the fragments that the reader has done with.
    pub fn reclaim(&mut self, stream: &Stream, supplies: &mut Supplies) {
        if !self.unread.is_empty() {
            let count = stream.own().released().load(Acquire).wrapping_sub(self.reclaimed);
            self.free_oldest(count.min(self.unread.len() as u64) as usize, supplies);
        }
    }

    /// Demotes the stream if it was idle for a whole tick. Returns whether that wrote to it.
    pub fn tick(&mut self, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        self.reclaim(stream, supplies);
        self.finish_leaving(stream, supplies);
        match &mut self.residence {
            Residence::Small { outgrown } => *outgrown = 0,
            &mut Residence::Large { ring, position }
                if position == stream.writer.position() && stream.writer.reader_has_followed() =>
            {
                let small = stream.own().small_ring();
                stream.writer.jump(small, supplies.segment.offset_of(small.base()));
                self.residence = Residence::Leaving { ring };
                supplies.demotions += 1;
                return true;
            }
            Residence::Large { position, .. } => *position = stream.writer.position(),
            Residence::Leaving { .. } => {}
        }
        false
    }

    /// Returns everything, once the peer can no longer touch it.
    pub fn release(mut self, supplies: &mut Supplies) {
        self.free_oldest(self.unread.len(), supplies);
        if let Residence::Large { ring, .. } | Residence::Leaving { ring } = self.residence {
            supplies.give_ring(ring);
        }
    }

    fn free_oldest(&mut self, count: usize, supplies: &mut Supplies) {
        self.reclaimed = self.reclaimed.wrapping_add(count as u64);
        for fragment in self.unread.drain(..count) {
            self.unread_bytes -= fragment.class().size();
            supplies.fragments.give(fragment);
        }
    }

    #[inline]
    fn make_room(&mut self, len: usize, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        stream.writer.fits(len) || {
            self.outgrow(stream, supplies);
            stream.writer.make_room(len)
        }
    }

    /// Notes that a small ring would not do, and promotes a busy stream. Returns whether its ring is large.
    fn outgrow(&mut self, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        self.finish_leaving(stream, supplies);
        if let Residence::Small { outgrown } = &mut self.residence {
            *outgrown = outgrown.saturating_add(1);
            if *outgrown == BUSY
                && supplies.rings_left > 0
                && let Ok(ring) = supplies.pool.take(supplies.ring)
            {
                let position = stream.writer.position();
                stream.writer.jump(ring, supplies.segment.offset_of(ring.base()));
                self.residence = Residence::Large { ring, position };
                supplies.rings_left -= 1;
                supplies.promotions += 1;
            }
        }
        matches!(self.residence, Residence::Large { .. })
    }

    fn finish_leaving(&mut self, stream: &Stream, supplies: &mut Supplies) {
        if let Residence::Leaving { ring } = self.residence
            && stream.writer.reader_has_followed()
        {
            supplies.give_ring(ring);
            self.residence = Residence::Small { outgrown: 0 };
        }
    }
}
