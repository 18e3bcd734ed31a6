//! A pair's two streams, each a fastbox and half a mailbox merged into one order.
//!
//! Every message carries its sender's [`Stamp`]. A ring record stamped with mail that the reader has not
//! taken comes after that mail. Mail comes after every ring record that is visible once the mail is.
//! The stamp also returns the mailbox: it shows that the other direction's mail was taken.

use std::{cmp::Ordering, hint, ptr::NonNull, sync::atomic::Ordering::Release};

use corewire_btl::Envelope;

use crate::{
    fastbox::{FIRST_POSITION, Reader, Run, Writer},
    fragment::Locator,
    layout::Channel,
    mailbox::{self, Mailbox},
    memory::Span,
    record::{Header, Kind, Stamp},
};

/// A message, lent until [`Stream::give_back`] or the next receive.
#[derive(Clone, Copy, Debug)]
pub struct Lent {
    /// As it was sent.
    pub envelope: Envelope,
    /// Its bytes.
    pub data: NonNull<u8>,
}

/// What a receive found.
#[derive(Clone, Copy, Debug)]
pub enum Found {
    /// Nothing.
    Nothing,
    /// A message from the ring.
    Record(Lent),
    /// A message from the mailbox.
    Mail(Lent),
    /// The stream has moved to another lap or ring: receive again.
    Moved,
    /// The peer has written nonsense.
    Corrupt,
}

#[derive(Debug)]
struct Inbound {
    reader: Reader,
    mailbox: Mailbox,
    channel: Channel,
    segment: Span,
    fragments: u64,
}

/// One side of a pair. It can write at once, and read once it is attached.
#[derive(Debug)]
pub struct Stream {
    /// The outgoing fastbox.
    pub writer: Writer,
    stamp: Stamp,
    /// The header of the last message received.
    heard: Header,
    /// Whether that header shows this side's half of the mailbox to be free.
    vacant: bool,
    own: Channel,
    inbound: Option<Inbound>,
}

impl Stream {
    /// Starts the outgoing stream in `own`, which is zeroed.
    pub fn new(own: Channel) -> Self {
        let writer = Writer::new(own.small_ring(), own.cursor());
        Self { writer, stamp: Stamp::default(), heard: Header(0), vacant: true, own, inbound: None }
    }

    /// Joins the peer's `channel`, in its `segment`. `order` compares this side's identity with the peer's.
    pub fn attach(&mut self, channel: Channel, segment: Span, order: Ordering) {
        let mailbox = Mailbox::new(if order.is_le() { self.own } else { channel }.mailbox(), order);
        let reader = Reader::new(channel.small_ring(), channel.cursor());
        self.inbound = Some(Inbound { reader, mailbox, channel, segment, fragments: 0 });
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

    /// Sends a record, if the mailbox or the ring is known to have room.
    #[inline(always)]
    pub fn push(&mut self, header: Header, first: &[u8], second: &[u8]) -> bool {
        if self.vacant
            && first.len() + second.len() <= mailbox::CAPACITY
            && let Some(inbound) = &self.inbound
        {
            self.stamp.count_sent();
            self.vacant = false;
            inbound.mailbox.post(header.stamped(self.stamp), first, second);
            return true;
        }
        self.writer.push(header.stamped(self.stamp), first, second)
    }

    /// Whether there is nothing to receive and nothing to give back.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        self.inbound.as_ref().is_none_or(|Inbound { reader, mailbox, .. }| {
            mailbox.peek(self.stamp).is_none() && reader.peek().0 == 0 && !reader.owes_cursor()
        })
    }

    /// The commonest case of [`receive`](Self::receive): an inline record, with nothing to give back first.
    #[inline(always)]
    pub fn receive_inline(&mut self) -> Option<Lent> {
        let reader = &mut self.inbound.as_mut()?.reader;
        let header = reader.peek();
        if header.kind() != Kind::Inline
            || !self.stamp.has_taken_all_of(header.stamp())
            || reader.owes_cursor()
        {
            return None;
        }
        let envelope = header.envelope()?;
        let data = reader.take(envelope.len as usize)?.lend();
        self.hear(header);
        Some(Lent { envelope, data })
    }

    /// The first header in the ring, or else that of any mail, and whether it is mail.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Header, bool)> {
        let Inbound { reader, mailbox, .. } = self.inbound.as_ref()?;
        let Some(mail) = mailbox.peek(self.stamp) else {
            return Some((reader.peek(), false)).filter(|(record, _)| record.0 != 0);
        };
        if mail.is_bare() {
            mailbox.expect_reply();
        }
        let record = reader.peek();
        if record.0 != 0 {
            hint::cold_path();
            return Some((record, false));
        }
        Some((mail, true))
    }

    /// Takes the mail that [`peek`](Self::peek) has just shown, if it is inline.
    #[inline(always)]
    pub fn receive_inline_mail(&mut self, header: Header) -> Option<Lent> {
        let envelope = header.envelope().filter(|_| header.kind() == Kind::Inline)?;
        let data = self.own.landing().get(0, envelope.len as usize)?;
        self.land_mail(header)?;
        Some(Lent { envelope, data: data.lend() })
    }

    /// The records that follow one from [`receive_inline`](Self::receive_inline) and have its very header.
    #[inline(always)]
    pub fn run(&self) -> Option<Run> {
        self.inbound.as_ref()?.reader.run(self.heard)
    }

    /// Steps over the records that `run` has given. Returns how many there were.
    pub fn end_run(&mut self, run: &Run) -> usize {
        self.inbound.as_mut().map_or(0, |inbound| inbound.reader.end_run(run))
    }

    /// Whether [`give_back`](Self::give_back) has anything to do.
    #[inline(always)]
    pub fn owes_cursor(&self) -> bool {
        self.inbound.as_ref().is_some_and(|inbound| inbound.reader.owes_cursor())
    }

    /// The next message in the peer's order.
    #[inline(always)]
    pub fn receive(&mut self) -> Found {
        let Some(inbound) = &mut self.inbound else { return Found::Nothing };
        // The mailbox is read first, so that the ring then shows all that was written before the mail.
        let mail = inbound.mailbox.peek(self.stamp);
        let record = inbound.reader.peek();
        let found = match (record.kind(), mail) {
            (Kind::Empty, None) => Some(Found::Nothing),
            (Kind::Empty, Some(mail)) => self.take_mail(mail),
            (Kind::Inline | Kind::Fragment, _) if self.stamp.has_taken_all_of(record.stamp()) => {
                let found = inbound.take_record(record);
                self.hear(record);
                found
            }
            (Kind::Inline | Kind::Fragment, _) => {
                inbound.mailbox.peek(self.stamp).and_then(|mail| self.take_mail(mail))
            }
            (Kind::Wrap, _) => inbound.reader.wrap().map(|()| Found::Moved),
            (Kind::Jump, _) => inbound.reader.jump(record, inbound.segment).map(|()| Found::Moved),
            (Kind::Corrupt, _) => None,
        };
        found.unwrap_or(Found::Corrupt)
    }

    /// Gives back what was lent, if the writer could be waiting for it. Returns whether it did.
    #[inline(always)]
    pub fn give_back(&mut self) -> bool {
        let Some(inbound) = self.inbound.as_mut().filter(|inbound| inbound.reader.owes_cursor()) else {
            return false;
        };
        inbound.channel.released().store(inbound.fragments, Release);
        inbound.reader.publish();
        true
    }

    #[inline(always)]
    fn hear(&mut self, header: Header) {
        (self.heard, self.vacant) = (header, header.stamp().has_taken_all_of(self.stamp));
    }

    #[inline(always)]
    fn land_mail(&mut self, header: Header) -> Option<()> {
        self.own.landing().fill(&self.inbound.as_ref()?.mailbox.body(), &[]);
        self.stamp.count_taken();
        self.hear(header);
        Some(())
    }

    #[inline(always)]
    fn take_mail(&mut self, header: Header) -> Option<Found> {
        self.land_mail(header)?;
        let (inbound, envelope, landing) = (self.inbound.as_mut()?, header.envelope()?, self.own.landing());
        let data = match header.kind() {
            Kind::Inline => landing.get(0, envelope.len as usize)?,
            Kind::Fragment => inbound.take_fragment(landing, envelope)?,
            _ => return None,
        };
        Some(Found::Mail(Lent { envelope, data: data.lend() }))
    }
}

impl Inbound {
    #[inline(always)]
    fn take_record(&mut self, header: Header) -> Option<Found> {
        let envelope = header.envelope()?;
        let data = if header.kind() == Kind::Inline {
            self.reader.take(envelope.len as usize)?
        } else {
            let body = self.reader.take(Locator::SIZE)?;
            self.take_fragment(body, envelope)?
        };
        Some(Found::Record(Lent { envelope, data: data.lend() }))
    }

    #[inline(always)]
    fn take_fragment(&mut self, body: Span, envelope: Envelope) -> Option<Span> {
        self.fragments = self.fragments.wrapping_add(1);
        self.reader.owe_cursor();
        Locator(body.read()).resolve(self.segment, envelope.len as usize)
    }
}
