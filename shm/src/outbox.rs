//! What one outgoing stream borrows from the segment: fragments until they are read, and a large ring
//! while it is busy.
//!
//! A reader may [pin](Channel::pinned) one message and read on. The ring or the fragment that holds it is then set aside.
//! That word is loaded after the count that would otherwise free the memory.

use std::{alloc::Layout, collections::VecDeque, sync::atomic::Ordering::Acquire};

use corewire_btl::{Bulk, Envelope, Outgoing, Result, Sent, params::Config};
use zerocopy::IntoBytes;

use crate::{
    fastbox,
    fragment::{Class, Fragment, Fragments, Locator},
    layout::Channel,
    memory::{SHORT, Span},
    mpool::Mpool,
    params,
    record::{Header, Kind},
    stream::Stream,
    trial::Flow,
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
    /// The bytes in this side's fragments that are changing hands.
    pub handed_over: usize,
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
            handed_over: 0,
        })
    }

    /// Whether the reader of `stream` has pinned a message in `span`.
    fn is_pinned(&self, span: Span, stream: &Stream) -> bool {
        span.contains(
            self.segment.base().addr().get().wrapping_add(stream.own().pinned().load(Acquire) as usize),
        )
    }

    fn take_back(&mut self, borrowed: Borrowed) {
        match borrowed {
            Borrowed::Ring(ring) => self.give_ring(ring),
            Borrowed::Fragment(fragment) => self.fragments.give(fragment),
        }
    }

    fn end_handover(&mut self, fragment: Fragment) {
        self.handed_over -= fragment.class().size();
        self.fragments.give(fragment);
    }

    fn give_ring(&mut self, ring: Span) {
        self.pool.give(ring);
        self.rings_left += 1;
    }
}

#[derive(Debug)]
enum Borrowed {
    Ring(Span),
    Fragment(Fragment),
}

impl Borrowed {
    fn span(&self) -> Span {
        match self {
            Self::Ring(ring) => *ring,
            Self::Fragment(fragment) => fragment.span(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Residence {
    /// In a small ring, which it has outgrown this often since the last tick.
    Small { outgrown: u32 },
    /// In a large ring, where it stood at this position at the last tick.
    Large { ring: Span, position: u64 },
    /// Back in a small ring, but the reader may still be in the large one.
    Leaving { ring: Span },
}

/// One stream's borrowings.
#[derive(Debug)]
pub struct Outbox {
    residence: Residence,
    /// The fragments that are owed back, oldest first.
    unread: VecDeque<Fragment>,
    unread_bytes: usize,
    reclaimed: u64,
    flow: Flow,
    /// What the reader has passed, and has a message pinned in.
    set_aside: Option<Borrowed>,
    /// A second small ring, once the channel's own has had a message pinned in it.
    spare_ring: Option<Span>,
}

impl Outbox {
    /// An outbox that has borrowed nothing.
    pub fn new() -> Self {
        Self {
            residence: Residence::Small { outgrown: 0 },
            unread: VecDeque::new(),
            unread_bytes: 0,
            reclaimed: 0,
            flow: Flow::default(),
            set_aside: None,
            spare_ring: None,
        }
    }

    /// Sends a message of at most [`MAX_MESSAGE`](crate::fragment::MAX_MESSAGE) bytes: inline, or in a fragment.
    #[inline(always)]
    pub fn send(&mut self, message: Outgoing<'_>, stream: &mut Stream, supplies: &mut Supplies) -> Sent {
        let len = message.size();
        // An answer in kind is better sent in a fragment that has just been read.
        let may_be_inline = len <= SHORT || (len <= LONGEST_INLINE && !stream.answers_long());
        if len <= ALWAYS_INLINE || (may_be_inline && self.outgrow(stream, supplies)) {
            let header = Header::message(Kind::Inline, message.envelope());
            if self.make_room(len, stream, supplies) && stream.push(header, message.header, message.payload) {
                return Sent::Done;
            }
            // A pinned message may just have driven the stream out of its large ring.
            if len <= ALWAYS_INLINE || matches!(self.residence, Residence::Large { .. }) {
                return Sent::Full;
            }
        }
        self.send_in_fragment(message, stream, supplies)
    }

    /// As [`send`](Self::send), but never inline.
    #[inline(always)]
    pub fn send_in_fragment(
        &mut self,
        message: Outgoing<'_>,
        stream: &mut Stream,
        supplies: &mut Supplies,
    ) -> Sent {
        let class = Class::of(message.size()).expect("the message fits one");
        if !self.make_room(Locator::SIZE, stream, supplies) {
            return Sent::Full;
        }
        let fill = |span: Span| span.fill(message.header, message.payload);
        match message.bulk != Bulk::Streaming
            && Self::hand_over(class, message.envelope(), stream, supplies, fill)
        {
            true => Sent::Done,
            false => self.lend_fragment(class, message, stream, supplies),
        }
    }

    /// Sends what `fill` writes in a fragment that changes hands, if there is one and the ring has room.
    #[inline(always)]
    pub fn send_packed(
        &mut self,
        envelope: Envelope,
        stream: &mut Stream,
        supplies: &mut Supplies,
        fill: impl FnOnce(Span),
    ) -> bool {
        Class::of(envelope.len as usize).is_some_and(|class| {
            self.make_room(Locator::SIZE, stream, supplies)
                && Self::hand_over(class, envelope, stream, supplies, fill)
        })
    }

    /// The same, once the ring is known to have room.
    #[inline(always)]
    fn hand_over(
        class: Class,
        envelope: Envelope,
        stream: &mut Stream,
        supplies: &mut Supplies,
        fill: impl FnOnce(Span),
    ) -> bool {
        let (kept, lead) = (stream.handover.take(class), envelope.header_len.into());
        let Some(kept) = kept.or_else(|| Self::start_handover(class, stream, supplies)) else { return false };
        fill(kept.message(lead));
        let locator = kept.locator(lead).handing_over();
        let is_sent = stream.push(Header::message(Kind::Fragment, envelope), locator.as_bytes(), &[]);
        debug_assert!(is_sent);
        stream.handover.give(kept);
        true
    }

    /// Sends in a fragment that the reader will give back.
    #[inline(never)]
    fn lend_fragment(
        &mut self,
        class: Class,
        message: Outgoing<'_>,
        stream: &mut Stream,
        supplies: &mut Supplies,
    ) -> Sent {
        let (share, lead) = (
            if message.bulk == Bulk::Tight { supplies.share.min(TIGHT_SHARE) } else { supplies.share },
            message.header.len(),
        );
        if !self.admits(share, class, stream, supplies) {
            return Sent::Full;
        }
        let is_tight = message.bulk == Bulk::Tight;
        let fragment =
            if is_tight { supplies.fragments.take_newest(class) } else { supplies.fragments.take(class) };
        let Some(fragment) = fragment else { return Sent::Scarce };
        if message.bulk == Bulk::Streaming || (message.bulk == Bulk::Any && self.flow.streams(message.size()))
        {
            fragment.message(lead).fill_past_caches(message.header, message.payload);
        } else {
            fragment.message(lead).fill(message.header, message.payload);
        }
        self.post(fragment, lead, message.envelope(), stream);
        Sent::Done
    }

    /// Sends a fragment whose message starts at `fragment.message(0)`, if there is room.
    pub fn send_filled(
        &mut self,
        fragment: Fragment,
        envelope: Envelope,
        stream: &mut Stream,
        supplies: &mut Supplies,
    ) -> Sent {
        if !self.admits(supplies.share, fragment.class(), stream, supplies) {
            return Sent::Full;
        }
        self.post(fragment, 0, envelope, stream);
        Sent::Done
    }

    /// A new fragment to hand over, if the peer would have use for it.
    #[inline(always)]
    fn start_handover(class: Class, stream: &mut Stream, supplies: &mut Supplies) -> Option<Fragment> {
        let is_wanted = stream.handover.is_wanted || stream.answers_long();
        // They come back slowly, so they get only part of the budget.
        let is_affordable = supplies.handed_over + class.size() <= supplies.segment.size() / 8;
        let has_room = is_wanted && stream.handover.has_room(class) && is_affordable;
        let fragment = has_room.then(|| supplies.fragments.take_or_grow(class))??;
        supplies.handed_over += class.size();
        Some(fragment)
    }

    /// Whether a fragment of `class` can be sent now: the peer's `share` and the ring both have room.
    #[inline(always)]
    fn admits(&mut self, share: usize, class: Class, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        if self.unread_bytes + class.size() > share {
            self.reclaim(stream, supplies);
        }
        self.unread_bytes + class.size() <= share && self.make_room(Locator::SIZE, stream, supplies)
    }

    /// Sends the record of a fragment that was just admitted, whose message has a header of `lead` bytes.
    #[inline(always)]
    fn post(&mut self, fragment: Fragment, lead: usize, envelope: Envelope, stream: &mut Stream) {
        let is_sent =
            stream.push(Header::message(Kind::Fragment, envelope), fragment.locator(lead).as_bytes(), &[]);
        debug_assert!(is_sent);
        self.unread_bytes += fragment.class().size();
        self.unread.push_back(fragment);
    }

    /// Frees the fragments that the reader has done with.
    pub fn reclaim(&mut self, stream: &Stream, supplies: &mut Supplies) {
        if !self.unread.is_empty() {
            let count = stream.own().released().load(Acquire).wrapping_sub(self.reclaimed);
            self.free_oldest(count.min(self.unread.len() as u64) as usize, stream, supplies);
        }
    }

    /// Gives up what has gone unused for a whole tick. Returns whether that wrote to the stream.
    pub fn tick(&mut self, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        self.reclaim(stream, supplies);
        if let Some(borrowed) = self.set_aside.take() {
            self.free(borrowed, stream, supplies);
        }
        (stream.handover.tick() && self.return_kept(stream, supplies)) | self.demote_if_idle(stream, supplies)
    }

    fn return_kept(&mut self, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        let mut has_written = false;
        while stream.handover.has_any()
            && (stream.writer.fits(Locator::SIZE) || self.follow_reader(Locator::SIZE, stream, supplies))
            && let Some(kept) = stream.handover.take_any()
        {
            if kept.is_peers() {
                has_written |= stream.push(Header::RETURN, kept.locator(0).handing_over().as_bytes(), &[]);
            } else {
                supplies.end_handover(kept);
            }
        }
        has_written
    }

    fn demote_if_idle(&mut self, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        self.finish_leaving(stream, supplies);
        match &mut self.residence {
            Residence::Small { outgrown } => *outgrown = 0,
            &mut Residence::Large { position, .. } if position == stream.writer.position() => {
                return self.move_to_small_ring(stream, supplies);
            }
            Residence::Large { position, .. } => *position = stream.writer.position(),
            Residence::Leaving { .. } => {}
        }
        false
    }

    /// Moves to a small ring that has no message pinned in it, if the reader is in the present one. Returns whether it did.
    #[cold]
    fn move_to_small_ring(&mut self, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        if !stream.writer.reader_has_followed() {
            return false;
        }
        self.finish_leaving(stream, supplies);
        let mut small = Some(stream.own().small_ring());
        if small.take_if(|&mut own| own == stream.writer.ring() || supplies.is_pinned(own, stream)).is_some()
        {
            let layout =
                Layout::from_size_align(Channel::SMALL_RING, Channel::ALIGN).expect("they are constants");
            self.spare_ring = self.spare_ring.or_else(|| supplies.pool.take(layout).ok());
            small = self.spare_ring.filter(|&spare| spare != stream.writer.ring());
        }
        let Some(small) = small else { return false };
        stream.writer.jump(small, supplies.segment.offset_of(small.base()));
        if let Residence::Large { ring, .. } = self.residence {
            self.residence = Residence::Leaving { ring };
            supplies.demotions += 1;
        }
        true
    }

    /// Returns everything, once the peer can no longer touch it.
    pub fn release(self, stream: Stream, supplies: &mut Supplies) {
        stream.handover.into_own().for_each(|fragment| supplies.end_handover(fragment));
        let unread = self.unread.into_iter().map(Borrowed::Fragment);
        unread.chain(self.set_aside).for_each(|borrowed| supplies.take_back(borrowed));
        self.spare_ring.into_iter().for_each(|ring| supplies.pool.give(ring));
        if let Residence::Large { ring, .. } | Residence::Leaving { ring } = self.residence {
            supplies.give_ring(ring);
        }
    }

    fn free_oldest(&mut self, count: usize, stream: &Stream, supplies: &mut Supplies) {
        self.reclaimed = self.reclaimed.wrapping_add(count as u64);
        for _ in 0..count {
            let Some(fragment) = self.unread.pop_front() else { break };
            self.unread_bytes -= fragment.class().size();
            self.free(Borrowed::Fragment(fragment), stream, supplies);
        }
    }

    /// Frees what the reader has passed, or sets it aside. A reader pins one message at a time.
    #[inline(always)]
    fn free(&mut self, borrowed: Borrowed, stream: &Stream, supplies: &mut Supplies) {
        let unused = match supplies.is_pinned(borrowed.span(), stream) {
            true => self.set_aside.replace(borrowed),
            false => Some(borrowed),
        };
        unused.into_iter().for_each(|borrowed| supplies.take_back(borrowed));
    }

    #[inline(always)]
    fn make_room(&mut self, len: usize, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        stream.writer.fits(len) || self.find_room(len, stream, supplies)
    }

    #[inline(never)]
    fn find_room(&mut self, len: usize, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        self.outgrow(stream, supplies);
        self.follow_reader(len, stream, supplies)
    }

    /// Takes the room that the reader has made. Returns whether `len` bytes now fit.
    fn follow_reader(&mut self, len: usize, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        let fits = stream.writer.make_room(len);
        if !supplies.is_pinned(stream.writer.ring(), stream) {
            return fits;
        }
        stream.writer.forget_room();
        self.move_to_small_ring(stream, supplies) && stream.writer.fits(len)
    }

    /// Notes that a small ring would not do, and promotes a busy stream. Returns whether its ring is large.
    #[inline(always)]
    fn outgrow(&mut self, stream: &mut Stream, supplies: &mut Supplies) -> bool {
        matches!(self.residence, Residence::Large { .. }) || self.promote_if_busy(stream, supplies)
    }

    #[cold]
    fn promote_if_busy(&mut self, stream: &mut Stream, supplies: &mut Supplies) -> bool {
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
            self.free(Borrowed::Ring(ring), stream, supplies);
            self.residence = Residence::Small { outgrown: 0 };
        }
    }
}
