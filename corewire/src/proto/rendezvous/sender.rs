//! The sending side of a transfer, and the pipeline of fragments.

use std::{
    ops::Range,
    ptr::NonNull,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Exposure, Outgoing, Peer, Registration, Result, Sent, error};

use super::{
    BUDGET, Lanes, OutboundKey, Owner, Rendezvous, Transfers,
    chooser::{Method, class_of},
    refusal,
    wire::{Data, Eager, Finish, LENT, MAY_BE_REVOKED, Offer, Pull, REVOCABLE, SCATTERED, Written},
};
use crate::{
    completion::{Completion, Status, Token},
    endpoint::{
        Endpoints, Flags, Ticket, Unpacked,
        wire::{Record, is_users},
    },
    limits,
    memory::view::View,
    proto::lane::{self, BRIEF, LEAST_CLAIM, MOST_CLAIM},
    table::{id_of, key_of},
};

/// A receiver asks once, and again for each direct copy of its own that fails. Only so many of those are short.
const SHORT_PULLS: usize = 4;
/// How much is claimed at once for the pipeline. The receiver cannot take that over.
const PIPELINE_CLAIM: usize = 256 << 10;
/// A receiver that makes no room for so long is not polling.
const STALL: Duration = Duration::from_micros(50);
/// The most bytes of a transfer that go unasked. They are wasted if the receiver is not ready.
const MOST_EAGER: usize = 256 << 10;
/// A pass stops sending at this many bytes while transfers go both ways, so that it has read as much in between.
const INTERLEAVED_BUDGET: usize = 32 << 10;

/// The data of a transfer.
#[derive(Clone, Debug)]
pub struct Source {
    pub view: View,
    /// Others may write it meanwhile.
    pub is_in_region: bool,
    /// It is neither lent, nor copied by the kernel.
    pub is_for_messages_only: bool,
    /// It answers a peer's request, so a close need not wait for it before it stops serving.
    pub is_reply: bool,
    /// It is small, and likely to be accepted as it arrives.
    pub is_expected: bool,
    /// It may be [taken back](super::revocation), and has yet to be claimed.
    pub is_revocable: bool,
}

impl<T: Into<View>> From<T> for Source {
    fn from(view: T) -> Self {
        let view = view.into();
        let (is_in_region, is_for_messages_only, is_reply, is_expected, is_revocable) = Default::default();
        Self { view, is_in_region, is_for_messages_only, is_reply, is_expected, is_revocable }
    }
}

pub(super) struct Outbound {
    pub peer: Peer,
    pub source: Source,
    /// How the peer's transport has lent the data.
    pub loan: Option<Registration>,
    pulls: usize,
    /// The receiver's library answers it, and no handler.
    pub is_for_library: bool,
    owner: Owner,
}

impl Outbound {
    /// Its receiver, if it is a user's message.
    pub fn addressee(&self) -> Option<Peer> {
        matches!(self.owner, Owner::User(_)).then_some(self.peer)
    }

    pub fn awaits_library(&self) -> bool {
        self.pulls > 0 || self.is_for_library
    }
}

/// A transfer that its receiver has asked for.
#[derive(Clone, Copy)]
pub(super) struct Pulled {
    outbound: OutboundKey,
    /// The receiver's name for it.
    inbound: u64,
    target: u64,
    method: Method,
}

impl Pulled {
    fn push(self, range: Range<usize>) -> Push {
        let Self { outbound, inbound, target, method } = self;
        Push {
            outbound,
            occasion: Occasion::Pull(inbound),
            range,
            target: (target != 0).then_some(target),
            method,
        }
    }
}

/// A range that is to be sent.
pub(super) struct Push {
    outbound: OutboundKey,
    occasion: Occasion,
    range: Range<usize>,
    /// Where byte 0 goes in the receiver's memory, while this side may write there.
    target: Option<u64>,
    method: Method,
}

#[derive(Clone, Copy)]
enum Occasion {
    /// The receiver has asked, and has this name for the transfer.
    Pull(u64),
    /// Data passes the backlog, but eager bytes must wait for the offer with this ticket.
    Eager(Ticket),
}

impl Push {
    /// Up to `most` of its next bytes, in the transfer's `data`.
    fn next(&self, data: NonNull<[u8]>, most: usize) -> NonNull<[u8]> {
        // SAFETY: a pull is refused unless its range is within the data.
        let first = unsafe { data.cast().add(self.range.start) };
        NonNull::slice_from_raw_parts(first, self.range.len().min(most))
    }
}

/// A short transfer that is on its own takes small fragments, so that the reader starts sooner. So does one that is
/// packed, whose every byte takes longer.
fn fragment_size(data: &View, transfers: usize) -> usize {
    let is_short = data.size() <= 256 << 10 && transfers == 1;
    if is_short || data.as_contiguous().is_none() { 16 << 10 } else { 64 << 10 }
}

impl Transfers {
    /// Whether the pipeline has been full for so long that the data had better be written directly.
    fn has_stalled_long(&mut self, endpoints: &Endpoints, peer: Peer) -> bool {
        endpoints[peer].is_stalled && self.stalled_since.get_or_insert_with(Instant::now).elapsed() >= STALL
    }
}

impl Rendezvous {
    /// Offers a user's `message`, whose payload is in `source`. It takes `completion` if it answers queued.
    ///
    /// # Safety
    ///
    /// If it answers queued, the payload stays valid and unchanged until the transfer ends.
    pub unsafe fn offer(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        (message, source): (Outgoing<'_>, Source),
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        if !self.has_room(endpoints, peer) {
            return Ok(Status::Retry);
        }
        let (key, offer) = self.prepare(endpoints, peer, message.tag, source, Owner::User(None));
        match endpoints.send(peer, offer.with(message.header).more(message.more), Flags::empty(), &mut None) {
            Ok(Status::Done | Status::Queued) => {
                self.outbound[key].owner = Owner::User(completion.take());
                endpoints
                    .transports
                    .count_protocol(endpoints[peer].route, |protocols| &mut protocols.rendezvous);
                self.follow_offer(endpoints, key, &offer);
                Ok(Status::Queued)
            }
            refused => {
                self.end_loan(endpoints, key);
                self.outbound.remove(key);
                refused
            }
        }
    }

    /// Offers a user's message that has been accepted already, to a peer that has not failed.
    ///
    /// # Safety
    ///
    /// The payload stays valid and unchanged until the transfer ends.
    pub unsafe fn offer_anyway(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        (message, source): (Outgoing<'_>, Source),
        completion: Option<Completion>,
    ) {
        let (key, offer) = self.prepare(endpoints, peer, message.tag, source, Owner::User(completion));
        endpoints.send_control(peer, offer.with(message.header), None);
        self.follow_offer(endpoints, key, &offer);
    }

    /// Offers one of the library's own messages, to a peer that has not failed. Its end is reported under `token`.
    ///
    /// # Safety
    ///
    /// The data stays valid until then.
    pub unsafe fn offer_record<R: Record>(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        (header, source): (&R, Source),
        token: Token,
    ) {
        let (key, offer) = self.prepare(endpoints, peer, R::TAG, source, Owner::Protocol(token));
        endpoints.send_control(peer, offer.with(header.as_bytes()), None);
        self.follow_offer(endpoints, key, &offer);
    }

    /// Whether the user may start another transfer to `peer`. If not, they are owed word of room.
    #[inline]
    pub fn has_room(&self, endpoints: &mut Endpoints, peer: Peer) -> bool {
        let has_room = self.sending(peer) < limits::OFFERS;
        if !has_room {
            endpoints.owe_room(peer);
        }
        has_room
    }

    /// Whether a transfer is leaving that is no reply.
    pub fn has_own_offers(&self) -> bool {
        self.outbound.values().any(|outbound| !outbound.source.is_reply)
    }

    fn prepare(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        tag: u16,
        source: Source,
        owner: Owner,
    ) -> (OutboundKey, Offer) {
        let (len, transfers, route) = (source.view.size(), self.peers.of(peer), endpoints[peer].route);
        let is_prompt = len <= limits::SMALL && source.is_expected;
        // Bytes that follow unasked are not lent as well.
        let (address, loan) =
            if is_prompt || source.is_revocable { (0, None) } else { expose(endpoints, peer, &source) };
        let advice = match () {
            () if source.is_revocable => None,
            // The helper could not send them, and they would then hold up the next offer's.
            () if source.view.needs_owner() || !transfers.pushes.is_empty() => None,
            () if is_prompt => Some(Method::Pipeline),
            // Behind other transfers the round trip costs nothing.
            () if transfers.sending > 0 => None,
            () if route.is_local() => transfers.advice[class_of(len)].filter(|_| len > limits::SMALL),
            // A reply is accepted as it arrives.
            () => (source.is_reply && loan.is_none() && route.is_network()).then_some(Method::Pipeline),
        };
        let flags = if source.view.as_contiguous().is_none() { SCATTERED } else { loan.map_or(0, |_| LENT) };
        let flags = flags | if source.is_revocable { REVOCABLE } else { 0 };
        let key = self.outbound.insert(Outbound {
            peer,
            source,
            loan,
            pulls: 0,
            is_for_library: !is_users(tag),
            owner,
        });
        let offer = Offer {
            outbound: id_of(key),
            len: len as u64,
            source: address,
            tag,
            flags,
            method: advice.unwrap_or_default() as u8,
            eager: advice.map_or(0, |_| len.min(MOST_EAGER) as u32),
            loan: loan.unwrap_or_default(),
        };
        (key, offer)
    }

    /// Counts an offer that has been sent or queued, and sends its eager bytes.
    fn follow_offer(&mut self, endpoints: &mut Endpoints, key: OutboundKey, offer: &Offer) {
        let peer = self.outbound[key].peer;
        let transfers = self.peers.of(peer);
        transfers.sending += 1;
        if self.outbound[key].source.is_revocable {
            self.last_revocable = Some(key);
        }
        transfers.awaiting_library += usize::from(self.outbound[key].awaits_library());
        if let Some(method) = Method::of_messages(offer.method.into()).filter(|_| offer.eager > 0) {
            let range = 0..offer.eager as usize;
            transfers.pushes.push_back(Push {
                outbound: key,
                occasion: Occasion::Eager(endpoints.ticket(peer)),
                range,
                target: None,
                method,
            });
            self.pump_pushes(endpoints, peer);
            if !self.peers.of(peer).pushes.is_empty() {
                endpoints.activate(peer);
            }
        }
    }

    /// Returns false if the transport is still reading the data.
    fn end_loan(&mut self, endpoints: &mut Endpoints, key: OutboundKey) -> bool {
        let Outbound { peer, loan, .. } = &mut self.outbound[key];
        let route = endpoints[*peer].route;
        loan.take_if(|loan| {
            // SAFETY: it is that transport's registration, and is forgotten as soon as this returns true.
            endpoints.transports.is_closed || unsafe { endpoints.transports.get(route).deregister(loan) }
        });
        loan.is_none()
    }

    pub(super) fn hear_pull(&mut self, endpoints: &mut Endpoints, peer: Peer, pull: Pull) -> Result<()> {
        let key = self.outbound_key(peer, pull.outbound)?;
        let (outbound, transfers) = (&mut self.outbound[key], self.peers.of(peer));
        let (Pull { inbound, start, middle, end, target, .. }, len) = (pull, outbound.source.view.size());
        let is_sound = outbound.pulls < SHORT_PULLS + len / LEAST_CLAIM
            && [start, middle, end, len as u64].is_sorted()
            && start < end
            && !outbound.source.is_revocable;
        let method = Method::numbered(pull.method).filter(|_| is_sound);
        let method = method.ok_or_else(|| error!(Protocol, "it asks for bytes that it was not offered"))?;
        transfers.awaiting_library += usize::from(!outbound.awaits_library());
        outbound.pulls += 1;
        let (pulled, own) =
            (Pulled { outbound: key, inbound, target, method }, middle as usize..end as usize);
        if pull.is_shared != 0 {
            transfers.lanes.to_be_read.add(pulled, start as usize..own.start);
            transfers.lanes.to_push.add(pulled, own);
        } else {
            transfers.pushes.push_back(pulled.push(own));
        }
        endpoints.activate(peer);
        Ok(())
    }

    pub(super) fn hear_finish(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        finish: Finish,
    ) -> Result<()> {
        let key = match self.outbound_key(peer, finish.outbound) {
            Err(_) if finish.advice == MAY_BE_REVOKED => return Ok(()),
            key => key?,
        };
        if !self.end_loan(endpoints, key) {
            return Err(error!(Protocol, "it has finished a transfer that it is still fetching"));
        }
        let (len, transfers) = (self.outbound[key].source.view.size(), self.peers.of(peer));
        if len > limits::SMALL {
            transfers.two_way = transfers.two_way.saturating_sub(1);
            transfers.advice[class_of(len)] = Method::of_messages(finish.advice);
        }
        self.end_outbound(
            endpoints,
            key,
            if finish.outcome == 0 { Ok(()) } else { Err(refusal(peer, finish.outcome)) },
        );
        Ok(())
    }

    /// Ends a transfer that has no loan.
    #[inline]
    pub(super) fn end_outbound(&mut self, endpoints: &mut Endpoints, key: OutboundKey, result: Result<()>) {
        let outbound = self.outbound.remove(key).expect("it has just been found");
        let (peer, transfers) = (outbound.peer, self.peers.of(outbound.peer));
        transfers.awaiting_library -= usize::from(outbound.awaits_library());
        (transfers.sending, transfers.progress) = (transfers.sending - 1, transfers.progress + 1);
        outbound.owner.report(endpoints, peer, result);
        endpoints.announce_room(peer);
    }

    /// Moves what the peer is to be sent. Returns whether more could be moved at once.
    pub(super) fn pump_pushes(&mut self, endpoints: &mut Endpoints, peer: Peer) -> bool {
        let is_interleaved = self.peers.of(peer).two_way > 0 && endpoints[peer].route.is_local();
        let mut budget = if is_interleaved { INTERLEAVED_BUDGET } else { BUDGET };
        while budget > 0 {
            let next = self.peers.of(peer).pushes.pop_front().or_else(|| self.claim_push(endpoints, peer));
            let Some(mut push) = next else { return false };
            let Some(Outbound { source, .. }) = self.outbound.get(push.outbound) else { continue };
            if source.view.needs_owner() && endpoints.is_helper {
                self.peers.of(peer).owners_pushes.push(push);
                endpoints.leave_to_owner(peer);
                continue;
            }
            let contiguous = source.view.as_contiguous();
            push.target = push.target.filter(|_| contiguous.is_some());
            while !push.range.is_empty() {
                let is_direct =
                    push.method.is_direct() || self.peers.of(peer).has_stalled_long(endpoints, peer);
                let moved = match (push.target, push.occasion) {
                    _ if budget == 0 => 0,
                    (Some(target), Occasion::Pull(inbound)) if is_direct && let Some(bytes) = contiguous => {
                        let moved = write_part(endpoints, peer, &mut push, bytes, (inbound, target));
                        self.taken_over += if push.method.is_direct() { 0 } else { moved as u64 };
                        moved
                    }
                    _ if endpoints[peer].is_stalled => 0,
                    (_, Occasion::Eager(offer)) if endpoints.is_queued(offer) => 0,
                    _ => {
                        self.peers.of(peer).stalled_since = None;
                        self.send_part(endpoints, peer, &push)
                    }
                };
                let transfers = self.peers.of(peer);
                if moved == 0 {
                    // A stall that it can write past is watched by the clock.
                    let has_more = !endpoints[peer].is_stalled || push.target.is_some();
                    transfers.pushes.push_front(push);
                    return has_more;
                }
                push.range.start += moved;
                transfers.progress += 1;
                budget = budget.saturating_sub(moved);
                endpoints.work_done += 1;
            }
        }
        !self.peers.of(peer).pushes.is_empty()
    }

    /// Claims the next bytes to send: this side's own, or else those that the receiver has left lying.
    fn claim_push(&mut self, endpoints: &mut Endpoints, peer: Peer) -> Option<Push> {
        let transfers = self.peers.of(peer);
        let is_stalled = transfers.has_stalled_long(endpoints, peer);
        let patience = |pulled: Pulled| self.outbound.contains_key(pulled.outbound).then_some(BRIEF);
        let Lanes { to_push, to_be_read, .. } = &mut transfers.lanes;
        [(to_push, false), (to_be_read, true)].into_iter().find_map(|(lane, is_receivers)| {
            let (pulled, rest) = lane.next(endpoints, peer, patience)?;
            let most = if pulled.method.is_direct() || is_stalled { MOST_CLAIM } else { PIPELINE_CLAIM };
            let range =
                Some(lane::first(rest, most)).filter(|range| lane.claim(endpoints, peer, range.len()))?;
            self.taken_over += if is_receivers { range.len() as u64 } else { 0 };
            Some(pulled.push(range))
        })
    }

    /// Sends the next fragment, which is never copied into the backlog. Returns its length, or 0.
    fn send_part(&mut self, endpoints: &mut Endpoints, peer: Peer, push: &Push) -> usize {
        let (sending, source) = (self.sending(peer), &self.outbound[push.outbound].source);
        let limits = *endpoints.transports.attributes(endpoints[peer].route);
        let data = match push.occasion {
            Occasion::Pull(inbound) => Some(Data { inbound, offset: push.range.start as u64 }),
            Occasion::Eager(_) => None,
        };
        let wanted = push.range.len().min(fragment_size(&source.view, sending));
        // A transport that is short of memory for its longest messages may still have some for half of that.
        for longest in [limits.max_message, limits.max_message / 2, limits.sure_message] {
            let len = wanted.min(longest.max(limits.sure_message) - size_of::<Data>());
            // Parts that are shorter than a fragment are packed, where the transport can.
            let front = data.as_ref().map_or(Eager {}.with(&[]), |data| data.with(&[]));
            let mut message = front.more(len < push.range.len()).bulk(push.method.bulk());
            // SAFETY: the sender has lent the data until the transfer completes, and the helper packs none by callback.
            let sent = unsafe {
                match source.view.as_contiguous() {
                    Some(bytes) => {
                        message.payload = self.staging.steady(push.next(bytes, len), source.is_in_region);
                        endpoints.transmit(peer, message)
                    }
                    None => {
                        let pack = |to| source.view.pack(push.range.start, to);
                        endpoints.transmit_packed(peer, &Unpacked { front: message, len, pack })
                    }
                }
            };
            match sent {
                Ok(Sent::Done | Sent::Taken) => return len,
                Ok(Sent::Scarce) => {}
                Ok(Sent::Full) | Err(_) => break,
            }
        }
        endpoints.stall(peer);
        0
    }

    pub(super) fn fail_outbound(&mut self, endpoints: &mut Endpoints, peer: Peer, reason: &Error) {
        let keys = self.outbound.iter().filter(|(_, outbound)| outbound.peer == peer).map(|(key, _)| key);
        for key in keys.collect::<Vec<_>>() {
            self.end_loan(endpoints, key);
            if let Some(Outbound { owner, .. }) = self.outbound.remove(key) {
                owner.report(endpoints, peer, Err(reason.clone()));
            }
        }
    }

    fn outbound_key(&self, peer: Peer, id: u64) -> Result<OutboundKey> {
        let key = key_of(id);
        let is_known = self.outbound.get(key).is_some_and(|outbound| outbound.peer == peer);
        is_known.then_some(key).ok_or_else(|| error!(Protocol, "it answers an offer that it was not made"))
    }
}

/// Where `peer` can read a `source` by itself, or else 0, and its loan if it has one.
pub(super) fn expose(endpoints: &mut Endpoints, peer: Peer, source: &Source) -> (u64, Option<Registration>) {
    match source.view.as_contiguous().filter(|_| !source.is_for_messages_only) {
        None => (0, None),
        Some(bytes) => (bytes.as_ptr().expose_provenance() as u64, lend(endpoints, peer, bytes)),
    }
}

/// Has a network lend `data` to `peer`. What cannot be lent, perhaps for want of memory to pin, goes in messages.
fn lend(endpoints: &mut Endpoints, peer: Peer, data: NonNull<[u8]>) -> Option<Registration> {
    let route = endpoints[peer].takes_loans().then(|| endpoints[peer].route)?;
    let mut exposure = Exposure::new(data);
    (exposure.writable, exposure.atomics, exposure.reusable, exposure.lent_to) =
        (false, false, true, Some(peer));
    // SAFETY: the data is lent until the transfer ends, and the loan ends first.
    let loan = unsafe { endpoints.transports.get(route).register(&exposure) };
    loan.inspect_err(|error| log::debug!("{} B go to {peer} in messages: {error}", data.len())).ok().flatten()
}

/// Writes the next part straight to the receiver, or else turns the rest over to the pipeline. Returns its length, or 0.
fn write_part(
    endpoints: &mut Endpoints,
    peer: Peer,
    push: &mut Push,
    data: NonNull<[u8]>,
    (inbound, target): (u64, u64),
) -> usize {
    let (part, route) = (push.next(data, BUDGET), endpoints[peer].route);
    let (btl, traffic) = endpoints.transports.with_traffic(route);
    // SAFETY: the sender has lent the data, and the receiver this range with its pull.
    if unsafe { btl.write(peer, part.as_ptr(), target.wrapping_add(push.range.start as u64)) }.is_err() {
        push.target = None;
        return 0;
    }
    traffic.bytes += part.len() as u64;
    endpoints.send_record(peer, &Written { inbound, len: part.len() as u64 });
    part.len()
}
