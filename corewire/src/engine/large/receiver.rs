//! The receiving side of a transfer.

use std::{ops::Range, ptr::NonNull, time::Instant};

use corewire_btl::{Access, Error, Peer, Registration, Request, Result, SingleCopy, error, racy};
use slotmap::Key;

use super::{BUDGET, Ending, InboundKey, chooser::Method};
use crate::{
    engine::{
        Engine,
        closing::Stage,
        flights::Purpose,
        gather::Contribution,
        handlers::Arrived,
        key_named,
        notices::Completion,
        wire::{Answer, Control, DECLINED, Data, Finish, Offer, Parcel, Part, Pull, Put, Written, parse},
    },
    limits, memcheck,
};

/// Transfers from one peer run at once up to about this many bytes, and at least two do: enough to hide the
/// round trips, and so few that a method's trial soon ends.
const MOST_RUNNING: usize = 2 << 20;
/// A peer's own messages, and as many again of the library's.
const MOST_OFFERED: usize = 2 * limits::OFFERS;
const PAGE: usize = 4096;

pub struct Inbound {
    peer: Peer,
    /// The sender's name for it.
    outbound: u64,
    source: u64,
    /// Where to fetch it from, until that has been tried.
    loan: Option<Registration>,
    len: usize,
    /// `None` until the offer is accepted.
    sink: Option<Sink>,
}

struct Sink {
    buffer: NonNull<u8>,
    /// How many bytes are still to come. 0 until the transfer starts.
    missing: usize,
    /// What this side has yet to read by itself.
    unread: Range<usize>,
    ending: Ending,
}

impl Engine {
    pub(in crate::engine) fn hear_offer(
        &mut self,
        peer: Peer,
        offer: Offer,
        header: &[u8],
    ) -> Result<Option<Arrived>> {
        let len = isize::try_from(offer.len).ok().filter(|&len| len > 0).map(isize::unsigned_abs);
        let in_limits = header.len() <= limits::HEADER && self.peers[peer].lanes.offered < MOST_OFFERED;
        let (len, tag) = len
            .zip(u16::try_from(offer.tag).ok())
            .filter(|_| in_limits)
            .ok_or_else(|| error!(Protocol, "an offer is beyond the limits"))?;
        // A parcel or an answer holds up its sender's backlog, and so perhaps that sender's own close.
        if self.close.stage >= Stage::Refusing && !matches!(tag, Parcel::TAG | Answer::TAG) {
            self.refuse_service(peer);
            return Ok(None);
        }
        let by_messages = self.rma.emulate && matches!(tag, Put::TAG | Answer::TAG);
        let source = if by_messages || tag == Parcel::TAG { 0 } else { offer.source };
        // A loan means something only to the transport that it came by.
        let is_lent = offer.lent != 0 && !by_messages && self.polling == self.peers[peer].route;
        let loan = is_lent.then_some(offer.loan);
        let key = self.large.inbound.insert(Inbound {
            peer,
            outbound: offer.outbound,
            source,
            loan,
            len,
            sink: None,
        });
        self.peers[peer].lanes.offered += 1;
        self.large.unanswered += 1;
        self.dispatch_offer(key, tag, header).inspect_err(|_| self.refuse(key, DECLINED))
    }

    /// Answers an offer of the library's, or returns a user's. An error leaves it unanswered.
    fn dispatch_offer(&mut self, key: InboundKey, tag: u16, header: &[u8]) -> Result<Option<Arrived>> {
        let Inbound { peer, len, .. } = self.large.inbound[key];
        match tag {
            Put::TAG => self.hear_large_put(parse(header)?, key, len),
            Answer::TAG => self.hear_large_answer(peer, parse(header)?, key, len)?,
            Parcel::TAG => self.hear_parcel(peer, parse(header)?, key, len)?,
            _ if self.close.stage != Stage::Open => self.refuse(key, DECLINED),
            Part::TAG => self.hear_part(peer, Contribution::Large(key, len))?,
            _ if usize::from(tag) < limits::TAGS => {
                let (header_len, data) = (header.len() as u8, NonNull::from(header).cast());
                return Ok(Some(Arrived { peer, tag, header_len, data, len, offer: key.data().as_ffi() }));
            }
            _ => return Err(error!(Protocol, "an offer has the unknown tag {tag}")),
        }
        Ok(None)
    }

    /// Starts to receive an offer, and takes `completion` unless it fails. A buffer that is too short
    /// leaves the offer open. A failed peer ends it.
    ///
    /// # Safety
    ///
    /// On success `buffer` stays writable, and is otherwise untouched, until the transfer completes.
    pub unsafe fn accept(
        &mut self,
        id: u64,
        buffer: NonNull<[u8]>,
        completion: &mut Option<Completion>,
    ) -> Result<()> {
        self.check_running()?;
        let key = self.unanswered_key(id)?;
        let Inbound { peer, len, .. } = self.large.inbound[key];
        if buffer.len() < len {
            return Err(error!(
                Invalid,
                "a buffer of {} bytes is too short for a message of {len}",
                buffer.len()
            ));
        }
        self.check_host_memory(buffer)?;
        if let Err(error) = self.peers[peer].check() {
            return self.decline(id).and(Err(error));
        }
        // SAFETY: the caller's promise.
        unsafe { self.receive_into(key, buffer.cast(), Ending::Message(completion.take())) };
        Ok(())
    }

    pub fn decline(&mut self, id: u64) -> Result<()> {
        self.unanswered_key(id).map(|key| self.refuse(key, DECLINED))
    }

    /// Accepts an unanswered offer from a peer that has not failed.
    ///
    /// # Safety
    ///
    /// `buffer` is writable for the offer's length until the transfer ends.
    pub(in crate::engine) unsafe fn receive_into(
        &mut self,
        key: InboundKey,
        buffer: NonNull<u8>,
        ending: Ending,
    ) {
        if matches!(ending, Ending::Message(_)) {
            self.note_accepted(self.large.inbound[key].peer);
        }
        let inbound = &mut self.large.inbound[key];
        inbound.sink = Some(Sink { buffer, missing: 0, unread: 0..0, ending });
        let bytes = NonNull::slice_from_raw_parts(buffer, inbound.len);
        memcheck::written_from_outside(bytes);
        let (peer, whole) = (inbound.peer, Access::Get(bytes));
        self.large.unanswered -= 1;
        match inbound.loan.take() {
            Some(loan) => {
                self.peers[peer].lanes.fetching += 1;
                // SAFETY: the caller's promise, and the peer has lent so many bytes.
                unsafe {
                    self.fly(
                        peer,
                        self.peers[peer].route,
                        Request::new(0, loan, 0, whole),
                        Purpose::Fetch(key),
                    )
                }
            }
            None => self.line_up(peer, key),
        }
    }

    /// Ends a transfer whose data has been `fetched`, or else turns it over to the pipeline.
    pub(in crate::engine) fn end_fetch(&mut self, peer: Peer, key: InboundKey, fetched: bool) {
        self.peers[peer].lanes.fetching -= 1;
        if fetched {
            self.large.fetched += 1;
            self.finish(key, 0);
        } else {
            self.line_up(peer, key);
        }
    }

    fn line_up(&mut self, peer: Peer, key: InboundKey) {
        self.peers[peer].lanes.waiting.push_back(key);
        self.start_waiting(peer);
    }

    /// Turns an unanswered offer down.
    pub(in crate::engine) fn refuse(&mut self, key: InboundKey, outcome: u64) {
        self.large.unanswered -= 1;
        self.finish(key, outcome);
    }

    pub(in crate::engine) fn decline_dropped_offers(&mut self) {
        while self.large.unanswered > 0
            && let Some(id) = self.large.dropped.pop()
        {
            let _ = self.decline(id);
        }
    }

    pub(in crate::engine) fn decline_all_offers(&mut self) {
        for key in self.large.inbound.keys().collect::<Vec<_>>() {
            let _ = self.decline(key.data().as_ffi());
        }
    }

    pub(in crate::engine) fn hear_data(&mut self, peer: Peer, data: Data, payload: &[u8]) -> Result<()> {
        let (key, buffer) = self.expecting(peer, data.inbound, payload.len() as u64)?;
        if data.offset > (buffer.len() - payload.len()) as u64 {
            return Err(error!(Protocol, "it sends data past the end of a message"));
        }
        // SAFETY: the range is within the buffer, which the user has lent until the transfer completes.
        unsafe {
            racy::copy(NonNull::from(payload).cast(), buffer.cast().add(data.offset as usize), payload.len())
        };
        self.count_arrived(key, payload.len());
        Ok(())
    }

    pub(in crate::engine) fn hear_written(&mut self, peer: Peer, written: Written) -> Result<()> {
        let (key, _) = self.expecting(peer, written.inbound, written.len)?;
        self.count_arrived(key, written.len as usize);
        Ok(())
    }

    /// Reads this side's parts from the peer's memory. Returns whether more are left.
    pub(super) fn pump_reads(&mut self, peer: Peer) -> bool {
        let mut budget = BUDGET;
        while let Some(&key) = self.peers[peer].lanes.reads.front() {
            if budget == 0 {
                return true;
            }
            let Inbound { outbound, source, sink, .. } = &mut self.large.inbound[key];
            let (outbound, sink) = (*outbound, sink.as_mut().expect("a transfer with a read was accepted"));
            let Range { start, end } = sink.unread;
            let len = (end - start).min(BUDGET);
            let (btl, traffic) = self.transports.with_traffic(self.peers[peer].route);
            // SAFETY: the range is within the user's buffer, and the sender has lent its own with the offer.
            let read = unsafe {
                let local = NonNull::slice_from_raw_parts(sink.buffer.add(start), len);
                btl.read(peer, local.as_ptr(), source.wrapping_add(start as u64))
            };
            sink.unread.start = if read.is_ok() { start + len } else { end };
            if sink.unread.is_empty() {
                self.peers[peer].lanes.reads.pop_front();
            }
            if read.is_ok() {
                traffic.bytes += len as u64;
                self.count_arrived(key, len);
            } else {
                let inbound = key.data().as_ffi();
                self.steer(
                    peer,
                    &Pull { outbound, inbound, start: start as u64, end: end as u64, target: 0, tight: 0 },
                    None,
                );
            }
            budget = budget.saturating_sub(len);
            self.busy += 1;
        }
        false
    }

    pub(super) fn fail_inbound(&mut self, peer: Peer, reason: &Error) {
        // An unanswered offer stays, so that the user's answer to it gets the peer's error.
        let accepted =
            self.large.inbound.iter().filter(|(_, inbound)| inbound.peer == peer && inbound.sink.is_some());
        for key in accepted.map(|(key, _)| key).collect::<Vec<_>>() {
            if let Some(Inbound { sink: Some(sink), .. }) = self.large.inbound.remove(key) {
                self.end_transfer(peer, sink.ending, Err(reason.clone()));
            }
        }
    }

    /// Starts accepted transfers, while they would not spoil the timing of those that are running.
    fn start_waiting(&mut self, peer: Peer) {
        while let Some(&key) = self.peers[peer].lanes.waiting.front() {
            let state = &mut self.peers[peer];
            let (inbound, lanes) = (&mut self.large.inbound[key], &mut state.lanes);
            let single_copy = if inbound.source == 0 {
                SingleCopy::No
            } else {
                self.transports.get(state.route).single_copy(peer)
            };
            let chooser = lanes.chooser.get_or_insert_default();
            let method = chooser.choose(inbound.len, single_copy);
            match &mut lanes.started {
                Some((count, running))
                    if *running == method && *count < (MOST_RUNNING / inbound.len).max(2) =>
                {
                    *count += 1
                }
                Some(_) => return,
                None => (lanes.started, lanes.clock) = (Some((1, method)), Some(Instant::now())),
            }
            lanes.waiting.pop_front();

            let (len, sink) = (inbound.len, inbound.sink.as_mut().expect("a waiting transfer was accepted"));
            let (own_part, target) = match method {
                Method::Pipeline | Method::Tight => (0, 0),
                Method::Split => (len / 2 / PAGE * PAGE, sink.buffer.as_ptr().expose_provenance() as u64),
                Method::Read => (len, 0),
            };
            (sink.missing, sink.unread) = (len, 0..own_part);
            let (outbound, inbound) = (inbound.outbound, key.data().as_ffi());
            if own_part > 0 {
                lanes.reads.push_back(key);
                self.activate(peer);
            }
            if own_part < len {
                self.steer(
                    peer,
                    &Pull {
                        outbound,
                        inbound,
                        start: own_part as u64,
                        end: len as u64,
                        target,
                        tight: (method == Method::Tight).into(),
                    },
                    None,
                );
            }
        }
    }

    fn count_arrived(&mut self, key: InboundKey, bytes: usize) {
        let Inbound { peer, len, sink: Some(ref mut sink), .. } = self.large.inbound[key] else { return };
        sink.missing -= bytes;
        self.peers[peer].lanes.progress += 1;
        if sink.missing > 0 {
            return;
        }
        let (lanes, now) = (&mut self.peers[peer].lanes, Instant::now());
        if let (Some((count, method)), Some(since), Some(chooser)) =
            (lanes.started, lanes.clock, &mut lanes.chooser)
        {
            chooser.record(len, method, now - since);
            (lanes.started, lanes.clock) = ((count > 1).then(|| (count - 1, method)), Some(now));
            self.large.received[method as usize] += 1;
        }
        self.start_waiting(peer);
        self.finish(key, 0);
    }

    fn finish(&mut self, key: InboundKey, outcome: u64) {
        let Some(Inbound { peer, outbound, sink, .. }) = self.large.inbound.remove(key) else { return };
        let offered = &mut self.peers[peer].lanes.offered;
        *offered = offered.saturating_sub(1);
        let was_accepted = matches!(sink, Some(Sink { ending: Ending::Message(_), .. }));
        let succeeded = match sink.map(|sink| sink.ending) {
            Some(Ending::Message(completion)) => completion,
            Some(ending) => {
                self.end_transfer(peer, ending, Ok(()));
                None
            }
            None => None,
        };
        self.steer(peer, &Finish { outbound, outcome }, succeeded);
        if was_accepted {
            self.note_received(peer);
        }
    }

    /// The transfer that `peer` calls `name`, and its buffer, if the peer owes it `bytes` or more.
    fn expecting(&self, peer: Peer, name: u64, bytes: u64) -> Result<(InboundKey, NonNull<[u8]>)> {
        let key = key_named(name);
        match self.large.inbound.get(key) {
            Some(inbound @ Inbound { sink: Some(sink), .. })
                if inbound.peer == peer
                    && (1..=(sink.missing - sink.unread.len()) as u64).contains(&bytes) =>
            {
                Ok((key, NonNull::slice_from_raw_parts(sink.buffer, inbound.len)))
            }
            _ => Err(error!(Protocol, "it sends data that was not asked for")),
        }
    }

    fn unanswered_key(&self, id: u64) -> Result<InboundKey> {
        let key = key_named(id);
        let open = self.large.inbound.get(key).is_some_and(|inbound| inbound.sink.is_none());
        open.then_some(key)
            .ok_or_else(|| error!(Invalid, "offer {id:#x} is not open: it was answered, or never made"))
    }
}
