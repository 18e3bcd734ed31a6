//! Data and acknowledgements on an open connection.

use std::time::Duration;

use corewire_btl::{Outgoing, Result, Sent, error};
use corewire_wire::{Control, State};
use zerocopy::{IntoBytes, TryFromBytes};

use super::{Connection, PendingAck, Shared};
use crate::protocol::{
    Channel, Network,
    packet::{Header, Kind, Report, Sack},
    receiver::{Arrival, Fragment},
    seq::Seq,
    share::LEASE,
};

/// No acknowledgement waits longer for a ride, however few passes there are.
pub const ACK_DELAY: Duration = Duration::from_micros(100);

/// So many losses of one packet may be chance.
const CHANCE_LOSSES: u32 = 3;

impl Connection {
    /// Takes `message`, and sends what the window allows.
    #[inline]
    pub fn send(&mut self, message: &Outgoing<'_>, shared: &mut Shared<impl Network>) -> Result<Sent> {
        self.life.check_send()?;
        if self.sender.is_full() {
            return Ok(self.sender.queue.refuse());
        }
        let packing = shared.settings.packing;
        self.sender.push(message, packing, &mut shared.packets);
        let held = usize::from(message.more && packing);
        if self.sender.queue.held() > held {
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
        if !self.sender.is_expecting() {
            self.timer.restart(now, 0);
            if now - self.timer.heard() > LEASE {
                self.sender.congestion.lapse();
            }
        }
        let header = self.header(Kind::Data, Seq::FIRST, shared);
        while let Some((index, again)) = self.sender.next() {
            let allowed = if again { shared.resends_left > 0 } else { self.sender.queue.held() > held };
            let send = |channel, packet: &[u8]| shared.network.transmit(self.life.peer, channel, packet);
            if !(allowed && self.sender.transmit(index, header, now, send)) {
                break;
            }
            if again {
                shared.resends_left -= 1;
                shared.counters.resends += 1;
            } else {
                shared.counters.packets += 1;
            }
            // A header has no room to say what lies beyond a gap.
            self.pending_ack.take_if(|_| !self.receiver.has_gap());
        }
    }

    #[inline]
    fn can_transmit(&self) -> bool {
        self.life.is_open() && self.sender.next().is_some()
    }

    /// Whether the end of the next pass has something to do here.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.pending_ack.is_some()
            || self.can_transmit()
            || (self.sender.queue.wants_room() && !self.sender.is_full())
    }

    /// Ends a pass. With `hurry`, there may not be another for long.
    pub fn end_pass(&mut self, now: Duration, hurry: bool, shared: &mut Shared<impl Network>) {
        self.transmit(0, shared);
        self.sender.queue.report(self.life.peer, !self.sender.is_full(), &mut shared.events);
        match &mut self.pending_ack {
            Some(PendingAck { since, ticks: ticks @ 1.. }) if !hurry && now < *since + ACK_DELAY => {
                *ticks -= 1
            }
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
        let report = Report { header, sack: self.receiver.sack() };
        if shared.network.transmit(self.life.peer, Channel::Priority, report.as_bytes()) {
            shared.counters.acks += 1;
            self.pending_ack = None;
        }
    }

    /// Asks the peer what has arrived.
    pub(super) fn probe(&mut self, shared: &mut Shared<impl Network>) {
        for channel in Channel::BOTH {
            if let Some(place) = self.sender.place_probe(channel) {
                let probe =
                    Header { detail: (channel as u16).into(), ..self.header(Kind::Probe, place, shared) };
                shared.counters.probes +=
                    u64::from(shared.network.transmit(self.life.peer, channel, probe.as_bytes()));
            }
        }
    }

    /// Takes in a packet that it [admits](Self::admits).
    #[inline]
    pub fn receive(&mut self, header: &Header, body: &[u8], shared: &mut Shared<impl Network>) {
        let (now, seq) = (shared.network.now(), Seq(header.seq.get()));
        let control = match header.kind {
            Kind::Close => Some(Control::Close),
            Kind::CloseAck => Some(Control::CloseAck),
            Kind::Reset => Some(Control::Reset),
            _ => None,
        };
        match self.life.state() {
            State::Closed(_) => return self.life.receive(control.unwrap_or(Control::Probe)),
            State::Idle | State::Connecting if self.theirs.is_some() => self.establish(now, shared),
            _ => {}
        }
        self.timer.hear(now);
        self.sender.congestion.allow(header.share);
        let outcome = self.take_acknowledgement(header, body, now, shared).and_then(|()| {
            match (header.kind, control) {
                (Kind::Data | Kind::Urgent, _) => self.take_data(header, body, now, shared)?,
                (Kind::Probe, _) => self.report(Some(header), shared),
                (_, Some(control)) => self.receive_control(control, seq, now, shared),
                _ => {}
            }
            Ok(())
        });
        match outcome {
            Ok(()) => self.finish_if_drained(shared),
            Err(reason) => self.fail(reason.within(self.life.peer), shared),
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
        let mut acked = self.sender.acknowledge(ack, &mut shared.packets)?;
        self.sender.queue.report(self.life.peer, false, &mut shared.events);
        let is_answer = header.kind == Kind::Answer;
        if is_answer || header.kind == Kind::Ack {
            let (Ok(sack), Some(&channel)) =
                (Sack::try_ref_from_bytes(body), Channel::BOTH.get(usize::from(header.detail.get())))
            else {
                return Err(error!(Protocol, "it has sent a malformed acknowledgement"));
            };
            self.sender.review(ack, sack, is_answer.then_some((channel, Seq(header.seq.get()))), &mut acked);
        }
        // What only an answer names has waited for a time-out, which is no part of the round trip.
        if let Some(left_at) = acked.left_at.filter(|_| !is_answer) {
            self.timer.measure(now - left_at);
        }
        if acked.progress || is_answer {
            // A packet that is lost time after time is tried less and less often.
            self.timer.restart(now, self.sender.resends_of_oldest().saturating_sub(CHANCE_LOSSES));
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
        let fragment = Fragment::new(body, header.detail.get().into())?;
        let deliver = |(buffer, len)| shared.events.push_packet(self.life.peer, buffer, 0..len);
        let arrival = self.receiver.accept(Seq(header.seq.get()), fragment, &mut shared.records, deliver)?;
        shared.counters.duplicates += u64::from(arrival == Arrival::Duplicate);
        let pending_ack =
            self.pending_ack.get_or_insert(PendingAck { since: now, ticks: shared.settings.ack_ticks });
        if header.kind == Kind::Urgent || arrival != Arrival::InTurn {
            pending_ack.ticks = 0;
        }
        Ok(())
    }
}
