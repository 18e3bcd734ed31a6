//! A pair's two streams, each a fastbox and half a mailbox merged into one order.
//!
//! Every message carries its sender's [`Stamp`]. A ring record stamped with mail that the reader has not
//! taken comes after that mail. Mail comes after every ring record that is visible once the mail is.
//! The stamp also says whether the mailbox is free, and whether the two sides are taking turns, so that it pays.

use std::{cmp::Ordering, ptr::NonNull, sync::atomic::Ordering::Release, time::Duration};

use crate::{
    fastbox::{Claim, FIRST_POSITION, Reader, Writer},
    fragment::Locator,
    handover::Handover,
    layout::Channel,
    mailbox::{self, Mailbox},
    memory::{LINE, SHORT, Span, lines, prefetch, prefetch_for_write},
    record::{Header, Kind, Stamp},
    trial::Trial,
};

/// How much of a message in a fragment is fetched before its handler asks.
const PREFETCH: usize = 64 * LINE;
/// How far ahead a reader fetches, once so many records have come in one turn. In a shorter burst it is too close behind.
const READ_AHEAD: usize = 8 * LINE;
const STREAK: u32 = 256;

/// A message, lent until [`Stream::give_back`] or the next receive. It fits two registers.
#[derive(Clone, Copy, Debug)]
pub struct Lent {
    /// Its record's, which is sound.
    pub header: Header,
    /// Its bytes.
    pub data: NonNull<u8>,
}

/// One side of a pair. It can write at once, and finds nothing to read until it is attached.
#[derive(Debug)]
#[repr(C)]
pub struct Stream {
    stamp: Stamp,
    /// The header of the last message received.
    heard: Header,
    /// How many records have come in the peer's present turn, up to [`STREAK`].
    streak: u32,
    own: Channel,
    /// How many turns this side has begun. It is not beside `heard`, or the two would be loaded as one and stall.
    turns: u64,
    mailbox: Mailbox,
    /// Where the next mail is copied to.
    landing: Span,
    /// How many more messages have gone than have come, since the stream was last found empty.
    balance: i64,
    reader: Reader,
    /// The outgoing fastbox.
    pub writer: Writer,
    /// The peer's channel and segment.
    peer: Option<(Channel, Span)>,
    /// How many fragments have come that the peer is owed back.
    fragments: u64,
    /// Whether the peer has written nonsense.
    pub is_corrupt: bool,
    /// It is there on the side that chooses between mailbox and ring.
    trial: Option<Trial>,
    /// The fragments that change hands on this link.
    pub handover: Handover,
}

impl Stream {
    /// Starts the outgoing stream in `own`, which is zeroed.
    pub fn new(own: Channel) -> Self {
        Self {
            stamp: Stamp::default(),
            heard: Header(0),
            turns: 0,
            streak: 0,
            balance: 0,
            own,
            mailbox: Mailbox::new(own.blank(), Ordering::Equal),
            landing: own.landings()[0],
            reader: Reader::new(own.blank(), own.blank().word(LINE - 8)),
            writer: Writer::new(own.small_ring(), own.cursor()),
            peer: None,
            fragments: 0,
            is_corrupt: false,
            trial: None,
            handover: Handover::default(),
        }
    }

    /// Joins the peer's `channel`, in its `segment`. `order` compares this side's identity with the peer's.
    pub fn attach(&mut self, channel: Channel, segment: Span, order: Ordering) {
        self.mailbox = Mailbox::new(if order.is_le() { self.own } else { channel }.mailbox(), order);
        (self.reader, self.peer) =
            (Reader::new(channel.small_ring(), channel.cursor()), Some((channel, segment)));
        if order.is_le() {
            (self.trial, self.stamp) = (Some(Trial::default()), self.stamp.with_other_wish());
        }
    }

    /// The channel that this side sends on.
    #[inline(always)]
    pub fn own(&self) -> Channel {
        self.own
    }

    /// Whether anything has been written to the ring.
    pub fn has_written(&self) -> bool {
        self.writer.position() != FIRST_POSITION
    }

    /// Whether the next message answers a long one.
    #[inline(always)]
    pub fn answers_long(&self) -> bool {
        self.heard.size() > SHORT
    }

    /// Sends a record whose body is `first` then `second`, if there is known to be room: claim, copy, publish.
    #[inline(always)]
    pub fn push(&mut self, header: Header, first: &[u8], second: &[u8]) -> bool {
        let len = first.len() + second.len();
        let claim = match self.heard.awaits_answer() {
            true => self.claim_turn(header, len),
            false => self.writer.claim(header.stamped(self.stamp), len),
        };
        let Some(claim @ Claim { header, .. }) = claim else { return false };
        // SAFETY: it was claimed for these bytes.
        unsafe { claim.publish(first, second) };
        self.balance += 1;
        if header.begins_turn() {
            self.writer.zero_ahead(len);
        }
        true
    }

    #[inline(always)]
    fn claim_turn(&mut self, header: Header, len: usize) -> Option<Claim> {
        let (own, peers) = (self.stamp, self.heard.stamp());
        let mut stamp = own.in_answer_to(peers);
        self.writer.begin_turn();
        let claim = if len <= mailbox::CAPACITY && own.agrees_on_mail(peers) && own.is_answered_by(peers) {
            stamp = stamp.after_posting();
            Claim { header: header.stamped(stamp), record: self.mailbox.outgoing() }
        } else {
            self.writer.claim_padded(header.stamped(stamp), len)?
        };
        (self.stamp, self.heard, self.turns) = (stamp, self.heard.answered(), self.turns + 1);
        Some(claim)
    }

    /// Ends a period of this `length` in the trial of mailbox and ring. Returns whether turns were taken in it.
    pub fn judge(&mut self, length: Duration) -> bool {
        let changes = self.trial.as_mut().and_then(|trial| trial.judge(self.turns, length));
        if changes == Some(true) {
            self.stamp = self.stamp.with_other_wish();
        }
        changes.is_some()
    }

    /// Changes when messages come.
    pub fn activity(&self) -> u64 {
        self.reader.position().wrapping_add(self.turns)
    }

    /// Whether there is nothing to receive and nothing to give back.
    pub fn is_quiet(&self) -> bool {
        self.peer.is_none()
            || (self.mailbox.peek(self.stamp).is_none() && self.reader.peek().0 == 0 && !self.owes_cursor())
    }

    /// Whether [`give_back`](Self::give_back) has anything to do.
    #[inline(always)]
    pub fn owes_cursor(&self) -> bool {
        self.reader.owes_cursor()
    }

    /// Makes that so, until the next [`give_back`](Self::give_back).
    pub fn owe_cursor(&mut self) {
        self.reader.owe_cursor();
    }

    /// The next message in the peer's order. After a record that is none, the [cursor is owed](Self::owes_cursor).
    #[inline(always)]
    pub fn receive(&mut self) -> Option<Lent> {
        // The mailbox is read first, so that the ring then shows all that was written before the mail.
        let (mail, record) = (self.mailbox.peek(self.stamp), self.reader.peek());
        if record.0 != 0 {
            if record.is_plain(self.stamp)
                && let Some(body) = self.reader.take(record, record.size())
            {
                if record.begins_turn() {
                    // An answer in kind is likely. Its lines can come while this message's do, and its handler runs.
                    self.writer.prefetch(record.size());
                    lines(body.base(), 0, record.size() + Header::SIZE)
                        .skip(1)
                        .for_each(|at| prefetch(at.wrapping_sub(Header::SIZE)));
                    self.streak = 0;
                } else if self.streak < STREAK {
                    self.streak += 1;
                } else {
                    lines(body.base(), READ_AHEAD, READ_AHEAD + record.size()).for_each(prefetch);
                }
                return Some(Lent { header: record, data: body.lend() });
            }
        } else {
            let Some(mail) = mail else {
                self.balance = 0;
                return None;
            };
            if mail.is_plain(self.stamp.after_taking()) && mail.size() <= mailbox::CAPACITY {
                return Some(Lent { header: mail.beginning_turn(), data: self.take_mail().lend() });
            }
        }
        self.receive_unusual(record)
    }

    /// Notes that the message with this `header` is being delivered. Returns whether it is likely the last for now: it
    /// and the one before were each a whole turn, and about as many have come as have gone.
    #[inline(always)]
    pub fn note_delivery(&mut self, header: Header) -> bool {
        self.balance -= 1;
        std::mem::replace(&mut self.heard, header).begins_turn()
            && header.begins_turn()
            && (-2..=0).contains(&self.balance)
    }

    /// Gives back what was lent, if the writer could be waiting for it. Returns whether it did.
    #[inline(always)]
    pub fn give_back(&mut self) -> bool {
        let is_owed = self.owes_cursor();
        if is_owed {
            self.handover.end_reading();
            self.peer.inspect(|(channel, _)| channel.released().store(self.fragments, Release));
            self.reader.publish();
        }
        is_owed
    }

    /// Keeps the message that is lent at `address` as it is, however far the stream is read from now on. Returns false
    /// if it is not this stream's.
    pub fn pin(&mut self, address: usize) -> bool {
        let Some((channel, segment)) = self.peer else { return false };
        if self.landing.contains(address) {
            self.landing = self.own.landings()[usize::from(self.landing == self.own.landings()[0])];
        } else if self.handover.is_reading(address) {
            self.handover.pin();
        } else if segment.contains(address) {
            channel.pinned().store((address - segment.base().addr().get()) as u64, Release);
        } else {
            return false;
        }
        true
    }

    /// Gives that message back.
    pub fn unpin(&mut self) {
        self.handover.unpin();
        self.peer.inspect(|(channel, _)| channel.pinned().store(0, Release));
        // The writer may be waiting for the ring.
        self.owe_cursor();
    }

    /// Acts on anything but a plain inline message. `record` heads the ring, and is 0 only if there is mail.
    #[inline(never)]
    fn receive_unusual(&mut self, record: Header) -> Option<Lent> {
        let is_behind_mail = record.0 == 0 || !self.stamp.has_taken_all_of(record.stamp());
        let found = self.peer.and_then(|(_, segment)| match record.kind() {
            Kind::Wrap => self.reader.wrap().map(|()| None),
            Kind::Jump => self.reader.jump(record, segment).map(|()| None),
            Kind::Corrupt => None,
            _ if is_behind_mail => {
                let (mail, body) = (self.mailbox.peek(self.stamp)?, self.take_mail());
                self.open(mail.beginning_turn(), body, segment)
            }
            kind => {
                let len = if kind == Kind::Inline { record.size() } else { Locator::SIZE };
                let body = self.reader.take(record, len)?;
                if record.begins_turn() {
                    self.writer.prefetch(Locator::SIZE);
                }
                self.open(record, body, segment)
            }
        });
        self.reader.owe_cursor();
        self.is_corrupt |= found.is_none();
        found.flatten()
    }

    /// Finds the message, if any, of a record that has been taken. The outer `None` means nonsense.
    #[inline(always)]
    fn open(&mut self, header: Header, body: Span, segment: Span) -> Option<Option<Lent>> {
        let (len, lent) = (header.is_sound().then_some(header.size())?, |bytes: Span| {
            Some(Lent { header, data: bytes.lend() })
        });
        if header.kind() == Kind::Inline {
            return body.get(0, len).map(lent);
        }
        let locator: Locator = zerocopy::transmute!(body.read::<{ Locator::SIZE }>());
        let bytes = match locator.is_handed_over() {
            false => locator.resolve(segment)?.read(locator, len),
            true => self.handover.receive(locator, segment)?.read(locator, len),
        }?;
        match header.kind() {
            Kind::Fragment => {
                lines(bytes.base(), 0, len.min(PREFETCH)).for_each(prefetch);
                self.fragments = self.fragments.wrapping_add(u64::from(!locator.is_handed_over()));
                self.handover.is_wanted = true;
                Some(lent(bytes))
            }
            Kind::Return => Some(None),
            _ => None,
        }
    }

    /// Copies the mail to the landing. It cannot be lent where it is, since a handler's reply would free it.
    #[inline(always)]
    fn take_mail(&mut self) -> Span {
        prefetch_for_write(self.mailbox.outgoing().base().as_ptr());
        // SAFETY: it was made this long. Restating that lets the bounds checks fold away.
        let landing = unsafe { self.landing.part_unchecked(0, mailbox::CAPACITY) };
        self.mailbox.copy_body(landing);
        self.stamp = self.stamp.after_taking();
        landing
    }
}
