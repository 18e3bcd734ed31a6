//! The receiving side of a transfer.

use std::{
    ops::Range,
    ptr::{self, NonNull},
    time::Instant,
};

use corewire_btl::{Access, Error, Peer, Registration, Request, Result, SingleCopy, error};

use super::{
    BUDGET, InboundKey, Lanes, Offered, Owner, Rendezvous,
    chooser::Method,
    revocation::Standing,
    wire::{
        DECLINED, Data, FAMILY, Finish, LENT, MAY_BE_REVOKED, NO_ADVICE, Offer, Pull, REVOCABLE, SCATTERED,
        Written,
    },
};
use crate::{
    completion::{Completion, Finished, Outcome, Token},
    endpoint::{
        Endpoints, Stage,
        transports::Route,
        wire::{Record, is_users},
    },
    limits,
    memory::{memcheck, view::View},
    proto::lane::{self, BRIEF, LONG, MOST_CLAIM},
    table::{id_of, key_of},
};

/// Transfers from one peer run at once up to about this many bytes, and at least two do: enough to hide the
/// round trips, and so few that a method's trial soon ends.
const MOST_RUNNING: usize = 2 << 20;
const PAGE: usize = 4096;

pub(super) struct Inbound {
    pub peer: Peer,
    /// The sender's name for it.
    pub outbound: u64,
    pub source: u64,
    pub standing: Standing,
    /// It is for a handler, so the user may name it.
    pub is_users: bool,
    /// Its sender has to pack it.
    is_scattered: bool,
    /// Where to fetch it from, until that has been tried.
    pub loan: Option<Registration>,
    len: usize,
    /// The eager bytes that are still to come. Once one has been dropped there are none, and the end is 0.
    eager: Range<usize>,
    method: Method,
    /// `None` until the offer is accepted.
    pub sink: Option<Sink>,
}

/// Some bytes of an offer, and the user's memory that they go to the start of.
pub struct Part {
    pub range: Range<usize>,
    pub view: View,
}

pub(super) struct Sink {
    pub part: Part,
    /// How many bytes are still to come, in whatever way.
    missing: usize,
    /// How many of those the sender has been asked for, or may take on.
    pub pulled: usize,
    /// If it runs [apart](super::apart), the bytes that it has yet to ask for.
    pub unasked: Option<Range<usize>>,
    /// It came alone, and was accepted as it arrived, so eager bytes would have been of use.
    is_prompt: bool,
    pub owner: Owner,
}

impl Sink {
    /// Where byte 0 of the offer would go, if the memory is one run.
    fn origin(&self) -> *mut u8 {
        let start = self.part.view.as_contiguous().expect("only such a transfer is copied directly");
        start.as_ptr().cast::<u8>().wrapping_sub(self.part.range.start)
    }
}

impl Rendezvous {
    pub(super) fn hear_offer<'a>(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        route: Route,
        offer: Offer,
        header: &'a [u8],
    ) -> Result<Offered<'a>> {
        let (len, transfers) = (offer.len as usize, self.peers.of(peer));
        let is_sound = offer.len <= isize::MAX as u64
            && u64::from(offer.eager) <= offer.len
            && (offer.eager == 0 || offer.flags & (LENT | REVOCABLE) == 0)
            && header.len() <= limits::HEADER;
        let is_revocable = offer.flags & REVOCABLE != 0;
        let is_sound = is_sound && !(is_revocable && transfers.revocable.contains_key(&offer.outbound));
        let method = Method::of_messages(offer.method.into()).filter(|_| is_sound);
        let key = self.inbound.insert(Inbound {
            peer,
            outbound: offer.outbound,
            source: offer.source,
            standing: if is_revocable { Standing::Revocable } else { Standing::Firm },
            is_users: is_users(offer.tag),
            is_scattered: offer.flags & SCATTERED != 0,
            // A loan means something only to the transport that it came by.
            loan: (offer.flags & LENT != 0 && route == endpoints[peer].route).then_some(offer.loan),
            len,
            eager: 0..offer.eager as usize,
            method: method.ok_or_else(|| error!(Protocol, "an offer is beyond the limits"))?,
            sink: None,
        });
        (transfers.offered, transfers.fresh) = (transfers.offered + 1, Some(key));
        if is_revocable {
            transfers.revocable.insert(offer.outbound, key);
        } else if offer.eager > 0 {
            transfers.eager = Some(key);
        }
        if len > limits::SMALL {
            endpoints.activate(peer);
        }
        Ok(Offered { peer, key, tag: offer.tag, header, len })
    }

    /// Starts to receive a user's offer: all of it, or with an `offset` as much from there as `view` holds. It takes
    /// `completion` unless it fails. A view that does not fit leaves the offer open. A failed peer ends it.
    ///
    /// # Safety
    ///
    /// On success the view's memory stays writable, and is otherwise untouched, until the transfer completes.
    pub unsafe fn accept(
        &mut self,
        endpoints: &mut Endpoints,
        id: u64,
        (offset, view): (Option<usize>, View),
        completion: &mut Option<Completion>,
    ) -> Result<()> {
        endpoints.check_running()?;
        let key = self.unanswered_key(id)?;
        let (&Inbound { peer, len, .. }, room) = (&self.inbound[key], view.size());
        let range = match offset {
            None if room >= len => 0..len,
            None => {
                return Err(error!(Invalid, "a buffer of {room} bytes is too short for a message of {len}"));
            }
            Some(offset) if offset <= len && room <= len - offset => offset..offset + room,
            Some(offset) => {
                return Err(error!(
                    Invalid,
                    "{room} bytes at `offset` {offset} are no part of a message of {len}"
                ));
            }
        };
        endpoints[peer].check().inspect_err(|_| self.refuse(endpoints, key, DECLINED))?;
        // SAFETY: the caller's promise.
        unsafe { self.receive_part(endpoints, key, Part { range, view }, Owner::User(completion.take())) };
        Ok(())
    }

    /// Declines a user's offer.
    pub fn decline(&mut self, endpoints: &mut Endpoints, id: u64) -> Result<()> {
        self.unanswered_key(id).map(|key| self.refuse(endpoints, key, DECLINED))
    }

    pub fn decline_all(&mut self, endpoints: &mut Endpoints) {
        let unanswered =
            self.inbound.iter().filter_map(|(key, inbound)| inbound.sink.is_none().then_some(key));
        Vec::from_iter(unanswered).into_iter().for_each(|key| self.refuse(endpoints, key, DECLINED));
    }

    /// Turns an unanswered offer down.
    pub fn refuse(&mut self, endpoints: &mut Endpoints, key: InboundKey, outcome: u32) {
        self.finish(endpoints, key, outcome);
    }

    /// Turns an offer away if the context is closing, and returns whether it has. One that `is_request` is served for
    /// as long as any is.
    pub fn turn_away(&mut self, endpoints: &mut Endpoints, offer: &Offered<'_>, is_request: bool) -> bool {
        match endpoints.stage {
            Stage::Open => return false,
            Stage::Serving if is_request => return false,
            Stage::Serving => self.refuse(endpoints, offer.key, DECLINED),
            Stage::Refusing | Stage::Lingering => {
                self.inbound.remove(offer.key);
                self.peers.of(offer.peer).offered -= 1;
                endpoints.refuse_service(offer.peer);
            }
        }
        true
    }

    /// Has an unanswered offer's data come in messages, whatever its sender allows.
    pub fn insist_on_messages(&mut self, key: InboundKey) {
        (self.inbound[key].source, self.inbound[key].loan) = (0, None);
    }

    /// Accepts an unanswered offer from a peer that has not failed.
    ///
    /// # Safety
    ///
    /// `buffer` is writable for the offer's length until the transfer ends.
    pub unsafe fn receive_into(
        &mut self,
        endpoints: &mut Endpoints,
        key: InboundKey,
        buffer: NonNull<u8>,
        owner: Owner,
    ) {
        let range = 0..self.inbound[key].len;
        let view = NonNull::slice_from_raw_parts(buffer, range.end).into();
        // SAFETY: the caller's promise.
        unsafe { self.receive_part(endpoints, key, Part { range, view }, owner) }
    }

    /// The same for a `part`, which may be empty. The sender is not told that the rest was left.
    ///
    /// # Safety
    ///
    /// The range is within the offer, and the view is writable for its length until the transfer ends.
    pub unsafe fn receive_part(
        &mut self,
        endpoints: &mut Endpoints,
        key: InboundKey,
        part: Part,
        owner: Owner,
    ) {
        let inbound = &mut self.inbound[key];
        let (peer, range) = (inbound.peer, part.range.clone());
        if range.len() < inbound.len {
            inbound.eager = 0..0;
        }
        let transfers = self.peers.of(peer);
        if !matches!(owner, Owner::Protocol(_)) {
            transfers.neglect.accepted += 1;
            transfers.report_neglect(endpoints, peer);
        }
        let is_prompt = transfers.fresh == Some(key) && transfers.offered == 1;
        inbound.sink = Some(Sink { part, missing: range.len(), pulled: 0, unasked: None, is_prompt, owner });
        match inbound.standing {
            Standing::Firm => self.begin(endpoints, key),
            Standing::Revocable | Standing::Revoked => self.claim(endpoints, key),
        }
    }

    /// Sets the data of an accepted offer moving.
    #[inline]
    pub(super) fn begin(&mut self, endpoints: &mut Endpoints, key: InboundKey) {
        let inbound = &mut self.inbound[key];
        let sink = inbound.sink.as_mut().expect("it has been accepted");
        let (peer, range, transfers) = (inbound.peer, sink.part.range.clone(), self.peers.of(inbound.peer));
        let bytes = sink
            .part
            .view
            .as_contiguous()
            .map(|bytes| NonNull::slice_from_raw_parts(bytes.cast(), range.len()));
        bytes.into_iter().for_each(memcheck::written_from_outside);
        if range.is_empty() {
            self.finish(endpoints, key, 0);
        } else if let (Some(loan), Some(bytes)) =
            (inbound.loan.take().filter(|_| endpoints[peer].takes_loans()), bytes)
        {
            let mut fetch = Request::new(0, loan, range.start as u64, Access::Get(bytes));
            (fetch.lent, transfers.untimed) = (true, transfers.untimed + 1);
            // SAFETY: the promise given with the part, and the peer has lent so many bytes.
            unsafe {
                endpoints.start_request(
                    peer,
                    endpoints[peer].route,
                    fetch,
                    Token { family: FAMILY, id: id_of(key) },
                )
            }
        } else if range.len() <= limits::SMALL || bytes.is_none() || inbound.is_scattered {
            sink.unasked = Some(inbound.eager.end.max(range.start)..range.end);
            transfers.untimed += 1;
            if range.len() > limits::SMALL {
                transfers.note_direction(Method::Pipeline);
            }
            self.ask_for_more(endpoints, key);
        } else if inbound.eager.end == inbound.len {
            transfers.start(inbound.method);
        } else {
            transfers.waiting.push_back(key);
            self.start_waiting(endpoints, peer);
        }
    }

    /// Ends a transfer whose data has been fetched, or else turns it over to the pipeline.
    pub fn finished(&mut self, endpoints: &mut Endpoints, Finished { peer, token, outcome }: Finished) {
        let (key, transfers) = (key_of(token.id), self.peers.of(peer));
        transfers.untimed -= 1;
        if matches!(outcome, Outcome::Done(_)) {
            self.fetched += 1;
            self.finish(endpoints, key, 0);
        } else {
            transfers.waiting.push_back(key);
            self.start_waiting(endpoints, peer);
        }
    }

    pub(super) fn hear_data(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        data: Data,
        payload: &[u8],
    ) -> Result<()> {
        let key = self.take_pulled(peer, data.inbound, payload.len() as u64)?;
        self.store(endpoints, key, data.offset, payload)
    }

    pub(super) fn hear_eager(&mut self, endpoints: &mut Endpoints, peer: Peer, payload: &[u8]) -> Result<()> {
        let Some(key) = self.peers.of(peer).eager else { return Err(unasked()) };
        match self.inbound.get_mut(key) {
            Some(Inbound { sink: Some(_), eager, .. }) if eager.end > 0 => {
                let offset =
                    (1..=eager.len()).contains(&payload.len()).then_some(eager.start).ok_or_else(unasked)?;
                eager.start += payload.len();
                self.store(endpoints, key, offset as u64, payload)?;
            }
            Some(Inbound { sink: None, eager, .. }) => (*eager, self.peers.of(peer).fresh) = (0..0, None),
            // It has been declined, or is being pulled whole.
            _ => {}
        }
        Ok(())
    }

    pub(super) fn hear_written(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        written: Written,
    ) -> Result<()> {
        let key = self.take_pulled(peer, written.inbound, written.len)?;
        self.count_arrived(endpoints, key, written.len as usize);
        Ok(())
    }

    /// Reads this side's parts from the peer's memory. Returns whether more are left.
    pub(super) fn pump_reads(&mut self, endpoints: &mut Endpoints, peer: Peer) -> bool {
        let mut budget = BUDGET;
        while budget > 0 {
            let next = self.peers.of(peer).reads.pop_front().or_else(|| self.claim_read(endpoints, peer));
            let Some((key, range)) = next else { return false };
            let Inbound { outbound, source, sink, .. } = &mut self.inbound[key];
            let sink = sink.as_mut().expect("a transfer with a read was accepted");
            let (part, route) = (lane::first(range.clone(), BUDGET), endpoints[peer].route);
            let (btl, traffic) = endpoints.transports.with_traffic(route);
            // SAFETY: the range is within the user's buffer, and the sender has lent its own with the offer.
            let read = unsafe {
                let local = ptr::slice_from_raw_parts_mut(sink.origin().wrapping_add(part.start), part.len());
                btl.read(peer, local, source.wrapping_add(part.start as u64))
            };
            if read.is_ok() {
                traffic.bytes += part.len() as u64;
                if part.end < range.end {
                    self.peers.of(peer).reads.push_front((key, part.end..range.end));
                }
                self.count_arrived(endpoints, key, part.len());
            } else {
                sink.pulled += range.len();
                endpoints.send_record(peer, &pull((*outbound, key), range.start..range.start, range.end));
            }
            budget = budget.saturating_sub(part.len());
            endpoints.work_done += 1;
        }
        !self.peers.of(peer).reads.is_empty()
    }

    /// Claims the next bytes to read: this side's own, or else those that the sender has left lying.
    fn claim_read(&mut self, endpoints: &mut Endpoints, peer: Peer) -> Option<(InboundKey, Range<usize>)> {
        let Lanes { to_read, to_be_pushed, .. } = &mut self.peers.of(peer).lanes;
        // A sender whose eager bytes are still coming has not left its call.
        let patience =
            |key| self.inbound.get(key).map(|inbound| if inbound.eager.is_empty() { BRIEF } else { LONG });
        let ((key, range), is_senders) =
            [(to_read, false), (to_be_pushed, true)].into_iter().find_map(|(lane, is_senders)| {
                let (key, rest) = lane.next(endpoints, peer, patience)?;
                let range = lane::first(rest, MOST_CLAIM);
                lane.claim(endpoints, peer, range.len()).then_some(((key, range), is_senders))
            })?;
        self.taken_over += if is_senders { range.len() as u64 } else { 0 };
        let taken = self.take_pulled(peer, id_of(key), range.len() as u64);
        taken.map(|key| (key, range)).map_err(|error| endpoints.give_up_on(peer, error)).ok()
    }

    pub(super) fn fail_inbound(&mut self, endpoints: &mut Endpoints, peer: Peer, reason: &Error) {
        // An unanswered offer stays, so that the user's answer to it gets the peer's error.
        let accepted =
            self.inbound.iter().filter(|(_, inbound)| inbound.peer == peer && inbound.sink.is_some());
        for key in accepted.map(|(key, _)| key).collect::<Vec<_>>() {
            if let Some(Inbound { sink: Some(sink), .. }) = self.inbound.remove(key) {
                sink.owner.report(endpoints, peer, Err(reason.clone()));
            }
        }
    }

    /// Starts accepted transfers, while they would not spoil the timing of those that are running.
    fn start_waiting(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        let (transfers, route) = (self.peers.of(peer), endpoints[peer].route);
        while let Some(&key) = transfers.waiting.front() {
            let Inbound { outbound, source, len, eager, method, sink, .. } = &mut self.inbound[key];
            let sink = sink.as_mut().expect("a waiting transfer was accepted");
            let single_copy =
                if *source == 0 { SingleCopy::No } else { endpoints.transports.get(route).single_copy(peer) };
            *method = transfers.chooser.get_or_insert_default().choose(*len, single_copy);
            let is_shared = single_copy != SingleCopy::No && lane::can_share(endpoints, peer);
            if is_shared && endpoints.is_helper {
                // The sender then writes it all, where the helper would have to copy each fragment.
                *method = Method::Read;
            } else if transfers.sending > 0 && single_copy != SingleCopy::Preferred && route.is_local() {
                *method = Method::Pipeline;
            }
            let (count, running) = transfers.running;
            if count > 0 && (running != *method || count >= (MOST_RUNNING / *len).max(2)) {
                return;
            }
            transfers.waiting.pop_front();
            transfers.start(*method);

            let (start, end) = (eager.end.max(sink.part.range.start), sink.part.range.end);
            let middle = match method {
                Method::Split => start + (end - start) / 2 / PAGE * PAGE,
                Method::Read => end,
                _ => start,
            };
            let (own, names) = (start..middle, (*outbound, key));
            let mut pull =
                Pull { method: *method as u32, is_shared: is_shared.into(), ..pull(names, own.clone(), end) };
            if (is_shared || *method == Method::Split) && endpoints.admits_writes_by(peer) {
                pull.target = sink.origin().expose_provenance() as u64;
            }
            if is_shared {
                sink.pulled += end - start;
                transfers.lanes.to_read.add(key, own);
                transfers.lanes.to_be_pushed.add(key, middle..end);
            } else {
                sink.pulled += end - middle;
                transfers.reads.extend((!own.is_empty()).then_some((key, own)));
            }
            if sink.pulled > 0 {
                endpoints.send_record(peer, &pull);
            }
            endpoints.activate(peer);
        }
    }

    fn store(
        &mut self,
        endpoints: &mut Endpoints,
        key: InboundKey,
        offset: u64,
        payload: &[u8],
    ) -> Result<()> {
        let Inbound { peer, sink: Some(Sink { part: Part { range, view }, .. }), .. } = &self.inbound[key]
        else {
            return Err(unasked());
        };
        if !(range.start as u64..=(range.end - payload.len()) as u64).contains(&offset) {
            return Err(error!(Protocol, "it sends data past the end of a message"));
        }
        let (peer, offset) = (*peer, offset as usize - range.start);
        match view.needs_owner() && self.peers.of(peer).keep_for_owner(endpoints, peer, key, offset, payload)
        {
            true => {}
            // SAFETY: that has just been checked.
            false => unsafe { self.unpack(endpoints, key, offset, payload) },
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The transfer is accepted, and `payload` fits at `offset` of its view. If that needs the owner, this is it.
    pub(super) unsafe fn unpack(
        &mut self,
        endpoints: &mut Endpoints,
        key: InboundKey,
        offset: usize,
        payload: &[u8],
    ) {
        if let Some(sink) = &self.inbound[key].sink {
            // SAFETY: the caller's promise, and the user has lent the memory until the transfer completes.
            unsafe { sink.part.view.unpack(offset, payload.into()) };
        }
        self.count_arrived(endpoints, key, payload.len());
    }

    fn count_arrived(&mut self, endpoints: &mut Endpoints, key: InboundKey, bytes: usize) {
        let Inbound { peer, len, method, sink: Some(ref mut sink), .. } = self.inbound[key] else { return };
        let transfers = self.peers.of(peer);
        (sink.missing, transfers.progress) = (sink.missing - bytes, transfers.progress + 1);
        match (sink.missing, sink.unasked.is_some()) {
            (0, false) => {}
            (_, false) => return,
            (0, true) => {
                transfers.untimed -= 1;
                self.received[Method::Pipeline as usize] += 1;
                return self.finish(endpoints, key, 0);
            }
            (_, true) => return self.ask_for_more(endpoints, key),
        }
        let now = Instant::now();
        if let (Some(since), Some(chooser)) = (transfers.clock.replace(now), &mut transfers.chooser)
            && transfers.two_way == 0
            && sink.part.range.len() == len
        {
            chooser.record(len, method, now - since);
        }
        transfers.running.0 -= 1;
        self.received[method as usize] += 1;
        self.start_waiting(endpoints, peer);
        self.finish(endpoints, key, 0);
    }

    fn finish(&mut self, endpoints: &mut Endpoints, key: InboundKey, outcome: u32) {
        let Some(Inbound { peer, outbound, len, standing, sink, .. }) = self.inbound.remove(key) else {
            return;
        };
        // The peer may have failed, and have been forgotten.
        let Some(transfers) = self.peers.get_mut(peer) else { return };
        transfers.offered -= 1;
        if standing != Standing::Firm {
            if transfers.revocable.remove(&outbound).is_some() {
                endpoints.send_control(
                    peer,
                    Finish { outbound, outcome, advice: MAY_BE_REVOKED }.with(&[]).urgent(true),
                    None,
                );
            }
            return;
        }
        let advice = match (&sink, &mut transfers.chooser) {
            (Some(Sink { is_prompt: true, unasked: Some(_), .. }), _) => Some(Method::Pipeline),
            (Some(Sink { is_prompt: true, .. }), Some(chooser)) => {
                Some(if transfers.two_way > 0 { Method::Pipeline } else { chooser.foresee(len) })
            }
            _ => None,
        };
        let finish = Finish { outbound, outcome, advice: advice.map_or(NO_ADVICE, |method| method as u32) };
        let finish = finish.with(&[]).urgent(true);
        let (is_users, completion) = match sink.map(|sink| sink.owner) {
            Some(Owner::User(completion)) => (true, completion),
            Some(owner) => {
                let is_users = matches!(owner, Owner::Proxy(_));
                owner.report(endpoints, peer, Ok(()));
                (is_users, None)
            }
            None => (false, None),
        };
        endpoints.send_control(peer, finish, completion);
        if is_users {
            transfers.neglect.accepted -= 1;
            transfers.report_neglect(endpoints, peer);
        }
    }

    /// The transfer that `peer` calls `id`, if it owes it `bytes` or more. It then owes so many fewer.
    fn take_pulled(&mut self, peer: Peer, id: u64, bytes: u64) -> Result<InboundKey> {
        let key = key_of(id);
        let sink = self
            .inbound
            .get_mut(key)
            .filter(|inbound| inbound.peer == peer)
            .and_then(|inbound| inbound.sink.as_mut());
        sink.filter(|sink| (1..=sink.pulled as u64).contains(&bytes)).ok_or_else(unasked)?.pulled -=
            bytes as usize;
        Ok(key)
    }

    fn unanswered_key(&self, id: u64) -> Result<InboundKey> {
        let key = key_of(id);
        let is_open = self.inbound.get(key).is_some_and(|inbound| inbound.is_users && inbound.sink.is_none());
        is_open
            .then_some(key)
            .ok_or_else(|| error!(Invalid, "offer {id:#x} is not open: it was answered, or never made"))
    }
}

impl super::Transfers {
    fn start(&mut self, method: Method) {
        if self.running.0 == 0 {
            self.clock = Some(Instant::now());
        }
        self.running = (self.running.0 + 1, method);
        self.note_direction(method);
    }

    /// Notes that a transfer starts to come by `method`.
    fn note_direction(&mut self, method: Method) {
        self.two_way = if self.sending > 0 && !method.is_direct() { 2 } else { 0 };
    }
}

/// Asks for messages with the bytes from this side's `own` up to `end`, of the transfer that has these two names.
pub(super) fn pull((outbound, key): (u64, InboundKey), own: Range<usize>, end: usize) -> Pull {
    let [start, middle, end] = [own.start, own.end, end].map(|offset| offset as u64);
    Pull {
        outbound,
        inbound: id_of(key),
        start,
        middle,
        end,
        target: 0,
        method: Method::Pipeline as u32,
        is_shared: 0,
    }
}

#[cold]
fn unasked() -> Error {
    error!(Protocol, "it sends data that was not asked for")
}
