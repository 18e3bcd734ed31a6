//! The sending half of a connection: cuts messages into packets, and keeps each until it is acknowledged.
//!
//! A packet is sent again only on evidence that it was lost: something that left after it, on the same
//! channel, has arrived without it. Mere delay is never evidence.

use std::time::Duration;

use corewire_btl::{Outgoing, Result, error};
use corewire_wire::{Pool, SendQueue, record};
use zerocopy::IntoBytes;

use super::{
    congestion::Congestion,
    packet::{Channel, HEADER, Header, Kind, SMALL, SPAN, Sack},
    seq::Seq,
};

/// How many later packets must overtake one before it counts as lost.
const REORDERING: usize = 3;
/// How many packets may wait for the window to open. The message that reaches the limit is still taken whole.
const WAITING: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Status {
    #[default]
    Unsent,
    /// It left at this place among all that was sent on its channel.
    InFlight(Seq),
    Lost,
    /// It has arrived, but an earlier one has not.
    Selected,
}

/// Room for the header, and then the stream's bytes.
type Packet = corewire_wire::Packet<(), Meta>;

#[derive(Debug, Default)]
pub struct Meta {
    /// How many of the stream's bytes lead up to the end of a record.
    whole: usize,
    urgent: bool,
    /// It starts within a record.
    continues: bool,
    status: Status,
    resends: u32,
    left_at: Duration,
}

/// The end of a long message stays behind its start.
fn channel_of(packet: &Packet) -> Channel {
    if packet.len <= SMALL && !packet.meta.continues { Channel::Priority } else { Channel::Data }
}

/// What an acknowledgement has brought.
#[derive(Debug, Default)]
pub struct Acked {
    /// Whether it named a packet for the first time.
    pub progress: bool,
    /// When the last packet that it named had left, unless that was sent twice.
    pub left_at: Option<Duration>,
    /// For each channel, the latest place that is now known to have arrived.
    latest: [Option<Seq>; 2],
}

#[derive(Debug)]
pub struct Sender {
    /// Every packet from the oldest that is not acknowledged. Those that are posted have been sent at least once.
    pub queue: SendQueue<(), Meta>,
    oldest: Seq,
    in_flight: usize,
    lost: usize,
    /// Packets in flight since the last that was urgent.
    unprompted: usize,
    /// The next place on each channel.
    places: [Seq; 2],
    pub congestion: Congestion,
}

impl Sender {
    /// For packets of at most `size` bytes, a multiple of 8.
    pub fn new(size: usize) -> Self {
        Self {
            queue: SendQueue::new(size),
            oldest: Seq::FIRST,
            in_flight: 0,
            lost: 0,
            unprompted: 0,
            places: [Seq::FIRST; 2],
            congestion: Congestion::new(),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.queue.held() >= WAITING
    }

    /// Whether the peer owes an acknowledgement.
    #[inline]
    pub fn is_expecting(&self) -> bool {
        self.queue.posted() > 0
    }

    /// The first packet that has never been sent.
    pub fn end(&self) -> Seq {
        self.oldest + self.queue.posted()
    }

    /// How often the oldest packet has been sent again.
    pub fn resends_of_oldest(&self) -> u32 {
        self.queue.packets().front().map_or(0, |packet| packet.meta.resends)
    }

    /// Frees every packet.
    pub fn clear(&mut self, pool: &mut Pool) {
        let end = self.end();
        pool.extend(self.queue.clear());
        *self = Self { oldest: end, ..Self::new(self.queue.limit()) };
    }

    /// Adds `message` to the stream. With `packing` it may share a packet with the one before.
    #[inline]
    pub fn push(&mut self, message: &Outgoing<'_>, packing: bool, pool: &mut Pool) {
        let (record, size) = (record::size(message.size()), self.queue.limit());
        // A small message is never cut, so that it needs no buffer to be put together in.
        let least = if record <= SMALL - HEADER { record } else { SMALL / 4 };
        if !(packing && self.queue.last_held().is_some_and(|last| last.len + least <= size)) {
            self.start_packet(false, pool);
        }
        if !self.queue.append(record::MESSAGE, message) {
            self.push_in_fragments(message, pool);
        }
        let Packet { len, meta, .. } = self.last();
        (meta.whole, meta.urgent) = (*len - HEADER, meta.urgent | message.urgent);
    }

    fn push_in_fragments(&mut self, message: &Outgoing<'_>, pool: &mut Pool) {
        let prefix = record::prefix(record::MESSAGE, message.envelope());
        let padding = &[0; 8][..message.size().wrapping_neg() % 8];
        for mut bytes in [&prefix, message.header, message.payload, padding] {
            while !bytes.is_empty() {
                if self.last().len == self.queue.limit() {
                    self.start_packet(true, pool);
                }
                let (size, last) = (self.queue.limit(), self.last());
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(size - last.len));
                let start = last.len;
                last.len += part.len();
                last.bytes()[start..].copy_from_slice(part);
            }
        }
        self.queue.count_message();
    }

    fn start_packet(&mut self, continues: bool, pool: &mut Pool) {
        self.queue.push(Some(pool.take_or_allocate(0)), HEADER, Meta { continues, ..Meta::default() });
    }

    #[inline(always)]
    fn last(&mut self) -> &mut Packet {
        self.queue.last_held().expect("a packet has been started")
    }

    /// The packet that should leave next, if the window allows one, and whether it has been sent before.
    #[inline]
    pub fn next(&self) -> Option<(usize, bool)> {
        if self.in_flight >= self.congestion.window() {
            None
        } else if self.lost > 0 {
            let is_lost = |packet: &Packet| packet.meta.status == Status::Lost;
            self.queue.packets().iter().position(is_lost).map(|index| (index, true))
        } else {
            (self.queue.posted() < self.queue.packets().len().min(SPAN))
                .then_some((self.queue.posted(), false))
        }
    }

    /// Completes `header` for the packet that [`next`](Self::next) has named, and gives the packet to
    /// `transmit`. If that returns false, so does this, and nothing has changed.
    #[inline]
    pub fn transmit(
        &mut self,
        index: usize,
        mut header: Header,
        now: Duration,
        transmit: impl FnOnce(Channel, &[u8]) -> bool,
    ) -> bool {
        let (packet, window) = (self.queue.packet(index), self.congestion.window());
        let (channel, again) = (channel_of(packet), packet.meta.status == Status::Lost);
        // Acknowledgements must come back before the window closes.
        let unprompted = self.unprompted.min(self.in_flight) + 1;
        let urgent = packet.meta.urgent || again || unprompted >= window.div_ceil(2);
        header.kind = if urgent { Kind::Urgent } else { Kind::Data };
        header.seq.set((self.oldest + index).0);
        header.detail.set(packet.meta.whole as u16);
        let bytes = packet.bytes();
        bytes[..HEADER].copy_from_slice(header.as_bytes());
        if !transmit(channel, bytes) {
            return false;
        }
        (packet.meta.status, packet.meta.left_at) = (Status::InFlight(self.places[channel as usize]), now);
        packet.meta.resends += u32::from(again);
        self.places[channel as usize] += 1;
        self.unprompted = if urgent { 0 } else { unprompted };
        self.in_flight += 1;
        if again {
            self.lost -= 1;
        } else {
            self.queue.post();
        }
        true
    }

    /// The place for a probe on `channel`, if one is called for: it follows the packets that it asks about.
    pub fn place_probe(&self, channel: Channel) -> Option<Seq> {
        let flies = |packet: &Packet| {
            matches!(packet.meta.status, Status::InFlight(_)) && channel_of(packet) == channel
        };
        let wanted =
            self.queue.packets().iter().any(flies) || (self.in_flight == 0 && channel == Channel::Priority);
        wanted.then(|| self.places[channel as usize])
    }

    /// Lets go of the packets before `ack`.
    #[inline]
    pub fn acknowledge(&mut self, ack: Seq, pool: &mut Pool) -> Result<Acked> {
        let (mut acked, count) = (Acked::default(), ack.since(self.oldest).unwrap_or(0));
        if count > self.queue.posted() {
            return Err(error!(Protocol, "it has acknowledged a packet that was never sent"));
        }
        for _ in 0..count {
            self.note_arrival(0, &mut acked);
            self.congestion.advance(self.oldest);
            self.oldest += 1;
            pool.extend(self.queue.pop_if(|_| true).and_then(|packet| packet.buffer));
        }
        Ok(acked)
    }

    /// Takes in the rest of a full report, whose `ack` has been taken in, and finds the losses that it shows.
    /// `probe` is the channel and place of the probe that it answers.
    pub fn review(&mut self, ack: Seq, sack: &Sack, probe: Option<(Channel, Seq)>, acked: &mut Acked) {
        // A report that a later one has overtaken would make packets look lost that are not.
        if ack != self.oldest {
            return;
        }
        (0..self.queue.posted())
            .filter(|&index| sack.contains(index))
            .for_each(|index| self.note_arrival(index, acked));
        let end = self.end();
        for index in 0..self.queue.posted() {
            let packet = self.queue.packet(index);
            let (Status::InFlight(place), channel) = (packet.meta.status, channel_of(packet)) else {
                continue;
            };
            let behind = |later: Seq| later.since(place).unwrap_or(0);
            if acked.latest[channel as usize].is_some_and(|latest| behind(latest) >= REORDERING)
                || probe.is_some_and(|(probed, probe)| probed == channel && behind(probe) > 0)
            {
                packet.meta.status = Status::Lost;
                self.in_flight -= 1;
                self.lost += 1;
                self.congestion.lose(self.oldest + index, end);
            }
        }
    }

    #[inline]
    fn note_arrival(&mut self, index: usize, acked: &mut Acked) {
        let packet = self.queue.packet(index);
        match std::mem::replace(&mut packet.meta.status, Status::Selected) {
            Status::InFlight(place) => {
                self.in_flight -= 1;
                acked.left_at = (packet.meta.resends == 0).then_some(packet.meta.left_at);
                let latest = &mut acked.latest[channel_of(packet) as usize];
                if latest.is_none_or(|latest| place.since(latest).is_some()) {
                    *latest = Some(place);
                }
            }
            Status::Lost => self.lost -= 1,
            Status::Selected | Status::Unsent => return,
        }
        acked.progress = true;
    }
}
