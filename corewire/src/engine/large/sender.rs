//! The sending side of a transfer, and the fragment pipeline.

use std::{ops::Range, ptr::NonNull};

use corewire_btl::{Error, Exposure, Outgoing, Peer, Registration, Result, Sent, error};
use slotmap::Key;
use zerocopy::IntoBytes;

use super::{BUDGET, Ending, OutboundKey};
use crate::{
    Flags, Status,
    engine::{
        Engine,
        backlog::Line,
        key_named,
        notices::Completion,
        rma::refusal,
        transports::Route,
        wire::{Control, Data, Finish, Offer, Pull, Written},
    },
    limits,
};

/// A receiver asks once, and once more if its own direct copy fails.
const MOST_PULLS: u8 = 2;

pub struct Outbound {
    peer: Peer,
    data: NonNull<[u8]>,
    /// How the peer's transport has lent the data.
    loan: Option<Registration>,
    pulls: u8,
    ending: Ending,
}

impl Outbound {
    pub fn is_own(&self) -> bool {
        !matches!(self.ending, Ending::Served { .. } | Ending::ParcelSent)
    }

    fn is_in_region(&self) -> bool {
        match &self.ending {
            Ending::Operation(pending) => pending.has_local_region(),
            ending => matches!(ending, Ending::Served { .. }),
        }
    }

    /// Its receiver, if it is a user's message.
    pub fn addressee(&self) -> Option<Peer> {
        matches!(self.ending, Ending::Message(_)).then_some(self.peer)
    }
}

/// A range that the receiver has asked for.
pub struct Push {
    outbound: OutboundKey,
    inbound: u64,
    range: Range<usize>,
    /// Where byte 0 goes in the receiver's memory, while this side writes there.
    target: Option<u64>,
    tight: bool,
}

impl Push {
    /// Up to `most` of its next bytes, in the transfer's `data`.
    fn next(&self, data: NonNull<[u8]>, most: usize) -> NonNull<[u8]> {
        // SAFETY: a pull is refused unless its range is within the data.
        let first = unsafe { data.cast().add(self.range.start) };
        NonNull::slice_from_raw_parts(first, self.range.len().min(most))
    }
}

/// A short transfer that is on its own takes small fragments, so that the reader starts sooner.
fn fragment_size(transfer: usize, transfers: usize) -> usize {
    if transfer <= 256 << 10 && transfers == 1 { 16 << 10 } else { 64 << 10 }
}

impl Engine {
    /// # Safety
    ///
    /// As [`Engine::send`].
    pub(in crate::engine) unsafe fn offer(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        if self.peers[peer].lanes.sending >= limits::OFFERS {
            self.peers[peer].wants_room = true;
            return Ok(Status::Retry);
        }
        let (key, offer) =
            self.new_outbound(peer, message.tag, message.payload.into(), Ending::Message(None));
        let offer = Outgoing::new(Offer::TAG, offer.as_bytes(), message.header).more(message.more);
        match self.send_in_order(peer, offer, Flags::empty(), &mut None) {
            Ok(Status::Done | Status::Queued) => {
                self.large.outbound[key].ending = Ending::Message(completion.take());
                self.peers[peer].lanes.sending += 1;
                self.transports.count_protocol(self.peers[peer].route, |protocols| &mut protocols.rendezvous);
                Ok(Status::Queued)
            }
            refused => {
                self.end_loan(key);
                self.large.outbound.remove(key);
                refused
            }
        }
    }

    /// Sends one of the library's own messages, with a large payload. `peer` has not failed.
    ///
    /// # Safety
    ///
    /// `data` stays valid until the transfer ends.
    pub(in crate::engine) unsafe fn offer_control<C: Control>(
        &mut self,
        peer: Peer,
        header: &C,
        data: NonNull<[u8]>,
        ending: Ending,
    ) {
        // A parcel's offer takes the place of the entry that the backlog is held up by.
        let line = if matches!(ending, Ending::ParcelSent) { Line::Express } else { Line::Ordered };
        let (_, offer) = self.new_outbound(peer, C::TAG, data, ending);
        self.peers[peer].lanes.sending += 1;
        self.send_reply_in(peer, line, Outgoing::new(Offer::TAG, offer.as_bytes(), header.as_bytes()), None);
    }

    fn new_outbound(
        &mut self,
        peer: Peer,
        tag: u16,
        data: NonNull<[u8]>,
        ending: Ending,
    ) -> (OutboundKey, Offer) {
        let by_messages = self.rma.emulate && matches!(ending, Ending::Operation(_) | Ending::Served { .. });
        let by_kernel = !by_messages && !matches!(ending, Ending::ParcelSent);
        let source = if by_kernel { data.as_ptr().expose_provenance() as u64 } else { 0 };
        let loan = if by_messages { None } else { self.start_loan(peer, data) };
        let key = self.large.outbound.insert(Outbound { peer, data, loan, pulls: 0, ending });
        let (outbound, len, lent) = (key.data().as_ffi(), data.len() as u64, loan.is_some().into());
        (key, Offer { outbound, len, source, tag: tag.into(), lent, loan: loan.unwrap_or_default() })
    }

    /// Data that cannot be lent, perhaps for want of memory to pin, goes through the pipeline.
    fn start_loan(&mut self, peer: Peer, data: NonNull<[u8]>) -> Option<Registration> {
        let state = &self.peers[peer];
        let route =
            Some(state.route).filter(|&route| route >= Route::FIRST_ADDED && state.negotiation.is_none())?;
        let mut exposure = Exposure::new(data);
        (exposure.writable, exposure.atomics, exposure.reusable, exposure.lent_to) =
            (false, false, true, Some(peer));
        // SAFETY: the data is lent until the transfer ends, and the loan ends first.
        let loan = unsafe { self.transports.get(route).register(&exposure) };
        loan.inspect_err(|error| log::debug!("{} B go to {peer} in messages: {error}", data.len()))
            .ok()
            .flatten()
    }

    /// Returns false if the transport is still reading the data.
    fn end_loan(&mut self, key: OutboundKey) -> bool {
        let Outbound { peer, loan, .. } = &mut self.large.outbound[key];
        let (closed, btl) = (self.transports.closed, self.transports.get(self.peers[*peer].route));
        // SAFETY: it is that transport's registration, and is forgotten as soon as this returns true.
        loan.take_if(|loan| closed || unsafe { btl.deregister(loan) });
        loan.is_none()
    }

    pub(in crate::engine) fn hear_pull(&mut self, peer: Peer, pull: Pull) -> Result<()> {
        let key = self.outbound_key(peer, pull.outbound)?;
        let outbound = &mut self.large.outbound[key];
        if outbound.pulls == MOST_PULLS || pull.start >= pull.end || pull.end > outbound.data.len() as u64 {
            return Err(error!(Protocol, "it asks for bytes that it was not offered"));
        }
        outbound.pulls += 1;
        let (range, target) =
            (pull.start as usize..pull.end as usize, (pull.target != 0).then_some(pull.target));
        self.peers[peer].lanes.pushes.push_back(Push {
            outbound: key,
            inbound: pull.inbound,
            range,
            target,
            tight: pull.tight != 0,
        });
        self.activate(peer);
        Ok(())
    }

    pub(in crate::engine) fn hear_finish(&mut self, peer: Peer, finish: Finish) -> Result<()> {
        let key = self.outbound_key(peer, finish.outbound)?;
        if !self.end_loan(key) {
            return Err(error!(Protocol, "it has finished a transfer that it is still fetching"));
        }
        if let Some(Outbound { ending, .. }) = self.large.outbound.remove(key) {
            self.end_transfer(
                peer,
                ending,
                if finish.outcome == 0 { Ok(()) } else { Err(refusal(peer, finish.outcome)) },
            );
        }
        let lanes = &mut self.peers[peer].lanes;
        lanes.sending -= 1;
        lanes.progress += 1;
        self.announce_room(peer);
        Ok(())
    }

    /// Moves what the peer has asked for. Returns whether more could be moved at once.
    pub(super) fn pump_pushes(&mut self, peer: Peer) -> bool {
        let mut budget = BUDGET;
        while let Some(mut push) = self.peers[peer].lanes.pushes.pop_front() {
            let Some(outbound) = self.large.outbound.get(push.outbound) else { continue };
            let (data, in_region) = (outbound.data, outbound.is_in_region());
            while !push.range.is_empty() {
                let moved = match push.target {
                    _ if budget == 0 || self.peers[peer].stalled => 0,
                    Some(target) => self.write_part(peer, &mut push, data, target),
                    None => self.send_part(peer, &push, data, in_region),
                };
                if moved == 0 {
                    self.peers[peer].lanes.pushes.push_front(push);
                    return !self.peers[peer].stalled;
                }
                push.range.start += moved;
                self.peers[peer].lanes.progress += 1;
                budget = budget.saturating_sub(moved);
                self.busy += 1;
            }
        }
        false
    }

    /// Writes the next part straight to the receiver, or else turns the rest over to the pipeline.
    fn write_part(&mut self, peer: Peer, push: &mut Push, data: NonNull<[u8]>, target: u64) -> usize {
        let part = push.next(data, BUDGET);
        let (btl, traffic) = self.transports.with_traffic(self.peers[peer].route);
        // SAFETY: the sender has lent the data, and the receiver this range with its pull.
        if unsafe { btl.write(peer, part.as_ptr(), target.wrapping_add(push.range.start as u64)) }.is_err() {
            push.target = None;
            return 0;
        }
        traffic.bytes += part.len() as u64;
        self.steer(peer, &Written { inbound: push.inbound, len: part.len() as u64 }, None);
        part.len()
    }

    /// Sends the next fragment. Data needs no order, so it passes the backlog, and is never copied into it.
    fn send_part(&mut self, peer: Peer, push: &Push, data: NonNull<[u8]>, in_region: bool) -> usize {
        let limits = *self.transports.attributes(self.peers[peer].route);
        let header = Data { inbound: push.inbound, offset: push.range.start as u64 };
        let wanted = push.range.len().min(fragment_size(data.len(), self.peers[peer].lanes.sending));
        // A transport that is short of memory for its longest messages may still have some for half of that.
        for longest in [limits.max_message, limits.max_message / 2, limits.sure_message] {
            let len = wanted.min(longest.max(limits.sure_message) - size_of::<Data>());
            // Parts that are shorter than a fragment are packed, where the transport can.
            let more = len < push.range.len();
            let transmit = |engine: &mut Self, payload: &[u8]| {
                engine.transmit(
                    peer,
                    Outgoing::new(Data::TAG, header.as_bytes(), payload).tight(push.tight).more(more),
                )
            };
            // SAFETY: the sender has lent the data until the transfer completes.
            match unsafe { self.with_steady(push.next(data, len), in_region, transmit) } {
                Ok(Sent::Done | Sent::Taken) => return len,
                Ok(Sent::Scarce) => {}
                Ok(Sent::Full) | Err(_) => break,
            }
        }
        self.peers[peer].stalled = true;
        0
    }

    pub(super) fn fail_outbound(&mut self, peer: Peer, reason: &Error) {
        let keys =
            self.large.outbound.iter().filter(|(_, outbound)| outbound.peer == peer).map(|(key, _)| key);
        for key in keys.collect::<Vec<_>>() {
            self.end_loan(key);
            if let Some(Outbound { ending, .. }) = self.large.outbound.remove(key) {
                self.end_transfer(peer, ending, Err(reason.clone()));
            }
        }
    }

    fn outbound_key(&self, peer: Peer, name: u64) -> Result<OutboundKey> {
        let key = key_named(name);
        let known = self.large.outbound.get(key).is_some_and(|outbound| outbound.peer == peer);
        known.then_some(key).ok_or_else(|| error!(Protocol, "it answers an offer that it was not made"))
    }
}
