//! The sending half of a connection: cuts messages into packets, and keeps each until it is acknowledged.
//!
//! A packet is sent again only on evidence that it was lost: something that left after it, on the same
//! channel, has arrived without it. Mere delay is never evidence.

use std::{collections::VecDeque, time::Duration};

use corewire_btl::{Outgoing, Result, error};
use corewire_wire::record;
use zerocopy::IntoBytes;

use super::{
    congestion::Congestion,
    packet::{Channel, HEADER, Header, Held, Kind, SMALL, SPAN},
    pool::{Buffer, Pool},
    seq::Seq,
};

/// How many later packets must overtake one before it counts as lost.
const REORDERING: usize = 3;
/// How many packets may wait for the window to open. The message that reaches the limit is still taken whole.
const WAITING: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Unsent,
    /// It left at this place among all that was sent on its channel.
    InFlight(Seq),
    Lost,
    /// It has arrived, but an earlier one has not.
    Held,
}

#[derive(Debug)]
struct Packet {
    /// Room for the header, then the stream's bytes.
    buffer: Buffer,
    len: usize,
    /// How many of the stream's bytes lead up to the end of a record.
    whole: usize,
    /// How many messages end in it.
    messages: u32,
    urgent: bool,
    /// It starts within a record.
    continues: bool,
    fate: Fate,
    resends: u32,
    left_at: Duration,
}

impl Packet {
    /// The end of a long message stays behind its start.
    fn channel(&self) -> Channel {
        if self.len <= SMALL && !self.continues { Channel::Priority } else { Channel::Data }
    }

    fn end_message(&mut self, urgent: bool) {
        self.whole = self.len - HEADER;
        self.messages += 1;
        self.urgent |= urgent;
    }
}

/// What an acknowledgement has brought.
#[derive(Debug, Default)]
pub struct News {
    /// Whether it named a packet for the first time.
    pub progress: bool,
    /// How many messages have now arrived with all before them.
    pub departed: u32,
    /// When the last packet that it named had left, unless that was sent twice.
    pub left_at: Option<Duration>,
    /// For each channel, the latest place that is now known to have arrived.
    latest: [Option<Seq>; 2],
}

#[derive(Debug)]
pub struct Outbox {
    /// Every packet from the oldest that is not acknowledged.
    packets: VecDeque<Packet>,
    oldest: Seq,
    /// How many of them have been sent.
    sent: usize,
    in_flight: usize,
    lost: usize,
    /// Packets in flight since the last that was urgent.
    unprompted: usize,
    /// The next place on each channel.
    places: [Seq; 2],
    /// The longest packet.
    size: usize,
    pub congestion: Congestion,
}

impl Outbox {
    /// For packets of at most `size` bytes, a multiple of 8.
    pub fn new(size: usize) -> Self {
        Self {
            packets: VecDeque::new(),
            oldest: Seq::FIRST,
            sent: 0,
            in_flight: 0,
            lost: 0,
            unprompted: 0,
            places: [Seq::FIRST; 2],
            size,
            congestion: Congestion::new(),
        }
    }

    pub fn packet_size(&self) -> usize {
        self.size
    }

    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.packets.len() - self.sent
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.unsent() >= WAITING
    }

    /// Whether the peer owes an acknowledgement.
    #[inline]
    pub fn is_expecting(&self) -> bool {
        self.sent > 0
    }

    /// The first packet that has never been sent.
    pub fn end(&self) -> Seq {
        self.oldest + self.sent
    }

    /// How often the oldest packet has been sent again.
    pub fn resends_of_oldest(&self) -> u32 {
        self.packets.front().map_or(0, |packet| packet.resends)
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.packets.iter().map(|packet| &packet.buffer)
    }

    /// Frees every packet.
    pub fn clear(&mut self) {
        *self = Self { oldest: self.end(), ..Self::new(self.size) };
    }

    /// Adds `message` to the stream. With `packing` it may share a packet with the one before.
    #[inline]
    pub fn push(&mut self, message: &Outgoing<'_>, packing: bool, pool: &mut Pool) {
        let (record, size) = (record::size(message.size()), self.size);
        // A small message is never cut, so that it needs no buffer to be put together in.
        let least = if record <= SMALL - HEADER { record } else { SMALL / 4 };
        let fits = |last: &Packet| last.fate == Fate::Unsent && last.len + least <= size;
        if !(packing && self.packets.back().is_some_and(fits)) {
            self.start_packet(false, pool);
        }
        let last = self.last();
        match record::pack(&mut last.buffer.as_mut_bytes()[last.len..size], message) {
            Some(record) => last.len += record,
            None => self.push_in_fragments(message, pool),
        }
        self.last().end_message(message.urgent);
    }

    fn push_in_fragments(&mut self, message: &Outgoing<'_>, pool: &mut Pool) {
        let prefix = record::prefix(record::MESSAGE, message.envelope());
        let padding = &[0; 8][..message.size().wrapping_neg() % 8];
        for mut bytes in [&prefix, message.header, message.payload, padding] {
            while !bytes.is_empty() {
                if self.last().len == self.size {
                    self.start_packet(true, pool);
                }
                let (size, last) = (self.size, self.last());
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(size - last.len));
                last.buffer.as_mut_bytes()[last.len..][..part.len()].copy_from_slice(part);
                last.len += part.len();
            }
        }
    }

    fn start_packet(&mut self, continues: bool, pool: &mut Pool) {
        let mut buffer = pool.take();
        buffer.resize(self.size / 8, 0);
        self.packets.push_back(Packet {
            buffer,
            len: HEADER,
            whole: 0,
            messages: 0,
            urgent: false,
            continues,
            fate: Fate::Unsent,
            resends: 0,
            left_at: Duration::ZERO,
        });
    }

    #[inline(always)]
    fn last(&mut self) -> &mut Packet {
        self.packets.back_mut().expect("a packet has been started")
    }

    /// The packet that should leave next, if the window allows one, and whether it has been sent before.
    #[inline]
    pub fn next(&self) -> Option<(usize, bool)> {
        if self.in_flight >= self.congestion.window() {
            None
        } else if self.lost > 0 {
            self.packets.iter().position(|packet| packet.fate == Fate::Lost).map(|index| (index, true))
        } else {
            (self.sent < self.packets.len().min(SPAN)).then_some((self.sent, false))
        }
    }

    /// Completes `header` for the packet that [`next`](Self::next) has named, and gives the packet to
    /// `transmit`. If that returns false, so does this, and nothing has changed.
    #[inline]
    pub fn launch(
        &mut self,
        index: usize,
        mut header: Header,
        now: Duration,
        transmit: impl FnOnce(Channel, &[u8]) -> bool,
    ) -> bool {
        let (packet, window) = (&mut self.packets[index], self.congestion.window());
        let (channel, again) = (packet.channel(), packet.fate == Fate::Lost);
        // Acknowledgements must come back before the window closes.
        let unprompted = self.unprompted.min(self.in_flight) + 1;
        let urgent = packet.urgent || again || unprompted >= window.div_ceil(2);
        header.kind = if urgent { Kind::Urgent } else { Kind::Data };
        header.seq.set((self.oldest + index).0);
        header.detail.set(packet.whole as u16);
        let bytes = &mut packet.buffer.as_mut_bytes()[..packet.len];
        bytes[..HEADER].copy_from_slice(header.as_bytes());
        if !transmit(channel, bytes) {
            return false;
        }
        (packet.fate, packet.left_at) = (Fate::InFlight(self.places[channel as usize]), now);
        packet.resends += u32::from(again);
        self.places[channel as usize] += 1;
        self.unprompted = if urgent { 0 } else { unprompted };
        self.in_flight += 1;
        if again {
            self.lost -= 1;
        } else {
            self.sent += 1;
        }
        true
    }

    /// The place for a probe on `channel`, if one is called for: it follows the packets that it asks about.
    pub fn place_probe(&self, channel: Channel) -> Option<Seq> {
        let flies = |packet: &Packet| matches!(packet.fate, Fate::InFlight(_)) && packet.channel() == channel;
        let wanted = self.packets.iter().any(flies) || (self.in_flight == 0 && channel == Channel::Priority);
        wanted.then(|| self.places[channel as usize])
    }

    /// Lets go of the packets before `ack`.
    #[inline]
    pub fn acknowledge(&mut self, ack: Seq, pool: &mut Pool) -> Result<News> {
        let (mut news, count) = (News::default(), ack.since(self.oldest).unwrap_or(0));
        if count > self.sent {
            return Err(error!(Protocol, "it has acknowledged a packet that was never sent"));
        }
        for _ in 0..count {
            self.note_arrival(0, &mut news);
            self.congestion.advance(self.oldest);
            self.oldest += 1;
            self.sent -= 1;
            if let Some(packet) = self.packets.pop_front() {
                news.departed += packet.messages;
                pool.give(packet.buffer);
            }
        }
        Ok(news)
    }

    /// Takes in the rest of a full report, whose `ack` has brought `news`, and finds the losses that it shows.
    /// `probe` is the channel and place of the probe that it answers.
    pub fn review(&mut self, ack: Seq, held: &Held, probe: Option<(Channel, Seq)>, news: &mut News) {
        // A report that a later one has overtaken would make packets look lost that are not.
        if ack != self.oldest {
            return;
        }
        (0..self.sent).filter(|&index| held.contains(index)).for_each(|index| self.note_arrival(index, news));
        let end = self.end();
        for (index, packet) in self.packets.iter_mut().take(self.sent).enumerate() {
            let (Fate::InFlight(place), channel) = (packet.fate, packet.channel()) else { continue };
            let behind = |later: Seq| later.since(place).unwrap_or(0);
            if news.latest[channel as usize].is_some_and(|latest| behind(latest) >= REORDERING)
                || probe.is_some_and(|(probed, probe)| probed == channel && behind(probe) > 0)
            {
                packet.fate = Fate::Lost;
                self.in_flight -= 1;
                self.lost += 1;
                self.congestion.lose(self.oldest + index, end);
            }
        }
    }

    #[inline]
    fn note_arrival(&mut self, index: usize, news: &mut News) {
        let packet = &mut self.packets[index];
        match std::mem::replace(&mut packet.fate, Fate::Held) {
            Fate::InFlight(place) => {
                self.in_flight -= 1;
                news.left_at = (packet.resends == 0).then_some(packet.left_at);
                let latest = &mut news.latest[packet.channel() as usize];
                if latest.is_none_or(|latest| place.since(latest).is_some()) {
                    *latest = Some(place);
                }
            }
            Fate::Lost => self.lost -= 1,
            Fate::Held | Fate::Unsent => return,
        }
        news.progress = true;
    }
}
