//! Data and acknowledgements on an open link.

use std::time::Duration;

use corewire_btl::{Event, Outgoing, Result, Sent, error};
use zerocopy::{IntoBytes, TryFromBytes};

use super::{Debt, Link, Shared, State};
use crate::protocol::{
    Channel, Network,
    inbox::{Arrival, Piece},
    packet::{Header, Held, Kind, Report},
    seq::Seq,
    share::LEASE,
};

/// No acknowledgement waits longer for a ride, however few passes there are.
pub const ACK_DELAY: Duration = Duration::from_micros(100);

/// So many losses of one packet may be chance.
const BAD_LUCK: u32 = 3;

impl Link {
    /// Takes `message`, and sends what the window allows.
    #[inline]
    pub fn send(&mut self, message: &Outgoing<'_>, shared: &mut Shared<impl Network>) -> Result<Sent> {
        match &self.state {
            State::Ended(reason, _) => return Err(reason.clone()),
            State::Parting { .. } | State::Parted => {
                return Err(error!(Cancelled, "this context is closing"));
            }
            _ if self.outbox.is_full() => {
                self.wants_room = true;
                return Ok(Sent::Full);
            }
            _ => {}
        }
        let packing = shared.settings.packing;
        self.outbox.push(message, packing, &mut shared.packets);
        let held = usize::from(message.more && packing);
        if self.outbox.unsent() > held {
            self.transmit(held, shared);
        }
        Ok(Sent::Taken)
    }

    /// Sends packets while the window allows, but for the last `held`.
    fn transmit(&mut self, held: usize, shared: &mut Shared<impl Network>) {
        if !self.can_transmit() {
            return;
        }
        let now = shared.network.now();
        if !self.outbox.is_expecting() {
            self.patience.restart(now, 0);
            if now - self.patience.heard() > LEASE {
                self.outbox.congestion.lapse();
            }
        }
        let header = self.header(Kind::Data, Seq::FIRST, shared);
        while let Some((index, again)) = self.outbox.next() {
            let allowed = if again { shared.resends_left > 0 } else { self.outbox.unsent() > held };
            let transmit = |channel, packet: &[u8]| shared.network.transmit(self.peer, channel, packet);
            if !(allowed && self.outbox.launch(index, header, now, transmit)) {
                break;
            }
            if again {
                shared.resends_left -= 1;
                shared.counters.resends += 1;
            } else {
                shared.counters.packets += 1;
            }
            // A header has no room to say what lies beyond a gap.
            self.debt.take_if(|_| !self.inbox.has_gap());
        }
    }

    #[inline]
    fn can_transmit(&self) -> bool {
        matches!(self.state, State::Open) && self.outbox.next().is_some()
    }

    /// Whether the end of the next pass has something to do here.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.debt.is_some() || self.can_transmit() || (self.wants_room && !self.outbox.is_full())
    }

    /// Ends a pass. With `hurry`, there may not be another for long.
    pub fn end_pass(&mut self, now: Duration, hurry: bool, shared: &mut Shared<impl Network>) {
        self.transmit(0, shared);
        if self.wants_room && !self.outbox.is_full() {
            self.wants_room = false;
            shared.delivery.push(Event::Room(self.peer));
        }
        match &mut self.debt {
            Some(Debt { since, ticks: ticks @ 1.. }) if !hurry && now < *since + ACK_DELAY => *ticks -= 1,
            Some(_) => self.report(None, shared),
            None => {}
        }
    }

    /// Says what has arrived, perhaps in answer to `probe`.
    fn report(&mut self, probe: Option<&Header>, shared: &mut Shared<impl Network>) {
        let mut header = self.header(Kind::Ack, Seq::FIRST, shared);
        if let Some(&Header { seq, detail, .. }) = probe {
            header = Header { kind: Kind::Answer, seq, detail, ..header };
        }
        let report = Report { header, held: self.inbox.held() };
        if shared.network.transmit(self.peer, Channel::Priority, report.as_bytes()) {
            shared.counters.acks += 1;
            self.debt = None;
        }
    }

    /// Asks the peer what has arrived.
    pub(super) fn probe(&mut self, shared: &mut Shared<impl Network>) {
        for channel in Channel::BOTH {
            if let Some(place) = self.outbox.place_probe(channel) {
                let probe =
                    Header { detail: (channel as u16).into(), ..self.header(Kind::Probe, place, shared) };
                shared.counters.probes +=
                    u64::from(shared.network.transmit(self.peer, channel, probe.as_bytes()));
            }
        }
    }

    /// Takes in a packet that it [admits](Self::admits).
    #[inline]
    pub fn receive(&mut self, header: &Header, body: &[u8], shared: &mut Shared<impl Network>) {
        let now = shared.network.now();
        match self.state {
            State::Ended(_, reply) => return self.reply_from_beyond(header.kind, reply, shared),
            State::Answering => self.open(now, shared),
            _ => {}
        }
        self.patience.hear(now);
        self.outbox.congestion.allow(header.share);
        let seq = Seq(header.seq.get());
        let outcome = self.take_acknowledgement(header, body, now, shared).and_then(|()| {
            match header.kind {
                Kind::Data | Kind::Urgent => self.take_data(header, body, now, shared)?,
                Kind::Probe => self.report(Some(header), shared),
                Kind::Farewell => self.take_farewell(seq, now, shared),
                Kind::Goodbye => self.take_goodbye(),
                Kind::Reset => return Err(error!(PeerDied, "it has given up on the connection")),
                Kind::Ack | Kind::Answer | Kind::Hello | Kind::Welcome | Kind::Withdrawal => {}
            }
            Ok(())
        });
        match outcome {
            Ok(()) => self.end_if_drained(shared),
            Err(reason) => self.give_up(reason.within(self.peer), shared),
        }
    }

    #[inline]
    fn take_acknowledgement(
        &mut self,
        header: &Header,
        body: &[u8],
        now: Duration,
        shared: &mut Shared<impl Network>,
    ) -> Result<()> {
        let ack = Seq(header.ack.get());
        let mut news = self.outbox.acknowledge(ack, &mut shared.packets)?;
        if news.departed > 0 {
            shared.delivery.push(Event::Departed(self.peer, news.departed));
        }
        let is_answer = header.kind == Kind::Answer;
        if is_answer || header.kind == Kind::Ack {
            let (Ok(held), Some(&channel)) =
                (Held::try_ref_from_bytes(body), Channel::BOTH.get(usize::from(header.detail.get())))
            else {
                return Err(error!(Protocol, "it has sent a malformed acknowledgement"));
            };
            self.outbox.review(ack, held, is_answer.then_some((channel, Seq(header.seq.get()))), &mut news);
        }
        // What only an answer names has waited for a time-out, which is no part of the round trip.
        if let Some(left_at) = news.left_at.filter(|_| !is_answer) {
            self.patience.measure(now - left_at);
        }
        if news.progress || is_answer {
            // A packet that is lost time after time is tried less and less often.
            self.patience.restart(now, self.outbox.resends_of_oldest().saturating_sub(BAD_LUCK));
        }
        Ok(())
    }

    #[inline]
    fn take_data(
        &mut self,
        header: &Header,
        body: &[u8],
        now: Duration,
        shared: &mut Shared<impl Network>,
    ) -> Result<()> {
        shared.shares.count(&mut self.counted, now);
        let piece = Piece::new(body, header.detail.get().into())?;
        let deliver = |records| shared.delivery.push_records(self.peer, records);
        let arrival = self.inbox.accept(Seq(header.seq.get()), piece, &mut shared.records, deliver)?;
        shared.counters.duplicates += u64::from(arrival == Arrival::Duplicate);
        let debt = self.debt.get_or_insert(Debt { since: now, ticks: shared.settings.ack_ticks });
        if header.kind == Kind::Urgent || arrival != Arrival::InTurn {
            debt.ticks = 0;
        }
        Ok(())
    }
}
