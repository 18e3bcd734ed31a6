//! Receiving: posting, probing and cancelling, and the meeting of a receive and its message.

use std::{mem, ptr::NonNull};

use corewire_btl::{Error, Outgoing, Peer, Result, error, racy};

use super::{Match, Matching, Receipt, pattern::Pattern, slab::Number, unexpected::Message, wire::Envelope};
use crate::{
    completion::{Completion, Notice, Status},
    endpoint::{
        Endpoints, Stage,
        wire::{Received, parse},
    },
    memory::{buffers::Buffer, view::View},
    operation::{Kind, OperationId},
    proto::{
        Stack,
        rendezvous::{InboundKey, Offered, Owner, Part, wire::DECLINED},
    },
};

/// The longest payload that is kept with no buffer of its own.
const INLINE: usize = 24;

/// Where a receive puts its message.
#[derive(Clone)]
pub struct Target {
    /// Its memory.
    pub view: View,
    /// It is filled as the message is matched.
    pub receipt: Option<NonNull<Receipt>>,
}

pub(super) struct Receive {
    target: Target,
    completion: Option<Completion>,
}

/// The payload of a message that has come before its receive.
pub(super) enum Body {
    Inline([u64; INLINE / 8]),
    Buffer(Buffer),
    Offer(InboundKey),
}

impl Target {
    /// Fills the receipt. Returns how many bytes of the message fit, and the error if that is not all.
    #[inline(always)]
    fn admit(&self, receipt: Receipt) -> (usize, Result<()>) {
        if let Some(place) = self.receipt {
            // SAFETY: the promise given to `Matching::post`.
            unsafe { place.write(receipt) };
        }
        match self.view.size() {
            room if room < receipt.len => (room, Err(truncated(receipt.peer, receipt.len, room))),
            _ => (receipt.len, Ok(())),
        }
    }

    /// Stores a whole message.
    ///
    /// # Safety
    ///
    /// If the view needs the owner, this is it.
    #[inline(always)]
    unsafe fn fill(&self, receipt: Receipt, payload: NonNull<u8>) -> Result<()> {
        let (len, result) = self.admit(receipt);
        // SAFETY: the caller's promise, and the one given to `Matching::post`.
        unsafe { self.view.unpack(0, NonNull::slice_from_raw_parts(payload, len)) };
        result
    }
}

impl Receive {
    /// Takes a message whose payload waits at its sender.
    #[inline(never)]
    fn accept(self, Stack { endpoints, rendezvous }: &mut Stack, receipt: Receipt, key: InboundKey) {
        let ((len, result), mut completion) = (self.target.admit(receipt), self.completion);
        if let Err(reason) = endpoints[receipt.peer].check() {
            rendezvous.refuse(endpoints, key, DECLINED);
            return endpoints.complete(completion, Err(reason));
        }
        if result.is_err() {
            completion = completion
                .map(|then| Completion::new(move |caller, moved| then.run(caller, moved.and(result))));
        }
        let part = Part { range: 0..len, view: self.target.view };
        // SAFETY: the range is within both, and the view is lent until the completion runs.
        unsafe { rendezvous.receive_part(endpoints, key, part, Owner::User(completion)) }
    }
}

impl Matching {
    /// Starts a receive. It makes its `completion` if, and only if, it answers queued.
    ///
    /// # Safety
    ///
    /// The target stays writable, and is otherwise untouched, until the receive completes.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        stack: &mut Stack,
        wanted: Match,
        target: Target,
        completion: impl FnOnce() -> Option<Completion>,
    ) -> Result<(Status, OperationId)> {
        stack.endpoints.check_running()?;
        let message = match wanted.claim {
            Some(id) => Some(self.claimed(id)?),
            None => self.claim_oldest(&mut stack.endpoints, wanted.pattern()),
        };
        let Some(number) = message else {
            check_source(&stack.endpoints, wanted)?;
            let id = self.posted.post(
                wanted.pattern(),
                #[inline(always)]
                || Receive { target, completion: completion() },
            );
            return Ok((Status::Queued, OperationId::new(Kind::Receive, id)));
        };
        let &mut Message { receipt, ref body, .. } = self.unexpected.get_mut(number);
        let payload = match body {
            Body::Inline(bytes) => NonNull::from(bytes).cast(),
            Body::Buffer(buffer) => buffer.data(),
            &Body::Offer(key) => {
                self.unexpected.remove(number);
                Receive { target, completion: completion() }.accept(stack, receipt, key);
                return Ok((Status::Queued, OperationId::NONE));
            }
        };
        // SAFETY: only the owner posts a receive.
        let result = unsafe { target.fill(receipt, payload) };
        self.discard(stack, number, 0);
        if result.is_ok() {
            return Ok((Status::Done, OperationId::NONE));
        }
        // An error from the call itself would say that nothing has happened.
        stack.endpoints.complete(completion(), result);
        Ok((Status::Queued, OperationId::NONE))
    }

    /// The message that a receive would get now, if there is one. With `claim`, no receive gets it but by that id.
    pub fn probe(
        &mut self,
        endpoints: &mut Endpoints,
        wanted: Match,
        claim: bool,
    ) -> Result<Option<(Receipt, OperationId)>> {
        endpoints.check_running()?;
        let found = match wanted.claim {
            Some(id) => Some(self.claimed(id)?),
            None if claim => self.claim_oldest(endpoints, wanted.pattern()),
            None => self.unexpected.find(wanted.pattern()),
        };
        let Some(number) = found else { return check_source(endpoints, wanted).map(|()| None) };
        Ok(Some((
            self.unexpected.get_mut(number).receipt,
            OperationId::new(Kind::Claim, self.unexpected.id(number)),
        )))
    }

    /// Ends a receive that has no message yet for `reason`, or discards a claimed message. Returns whether `id` names
    /// either.
    pub fn cancel(&mut self, stack: &mut Stack, id: OperationId, reason: impl FnOnce() -> Error) -> bool {
        if let Some(number) = id.of(Kind::Receive).and_then(|id| self.posted.named(id)) {
            self.fail_receive(&mut stack.endpoints, number, reason());
        } else if let Some(number) = id.of(Kind::Claim).and_then(|id| self.unexpected.named(id)) {
            self.discard(stack, number, 0);
        } else {
            return false;
        }
        true
    }

    /// Acts on a message that has come with its payload. A receive that it fills with success gives its completion to
    /// `succeed`.
    #[inline(always)]
    pub fn hear_message(
        &mut self,
        endpoints: &mut Endpoints,
        Received { peer, header, payload, .. }: Received<'_>,
        succeed: impl FnOnce(&mut Endpoints, &mut Option<Completion>),
    ) -> Result<()> {
        let Envelope { bits, word } = parse(header)?;
        let Some(number) = self.posted.find(peer, bits) else {
            return self.keep(endpoints, peer, Envelope { bits, word }, payload);
        };
        let receipt = Receipt { peer, bits, word, len: payload.len() };
        let Receive { target, completion } = self.posted.get_mut(number);
        if target.view.size() < payload.len() || (target.view.needs_owner() && endpoints.is_helper) {
            self.fill_unusual(endpoints, number, peer, Envelope { bits, word }, payload);
        } else {
            // SAFETY: that has just been tested.
            let _fits = unsafe { target.fill(receipt, NonNull::from(payload).cast()) };
            succeed(endpoints, completion);
            self.posted.remove(number);
        }
        self.accounts.pass(endpoints, peer, payload.len());
        Ok(())
    }

    pub(super) fn hear_offer(
        &mut self,
        stack: &mut Stack,
        offer: Offered<'_>,
        Envelope { bits, word }: Envelope,
    ) -> Result<()> {
        let Offered { peer, key, len, .. } = offer;
        if stack.rendezvous.turn_away(&mut stack.endpoints, &offer, false) {
            return Ok(());
        }
        let receipt = Receipt { peer, bits, word, len };
        match self.posted.find(peer, bits) {
            Some(number) => self.take_receive(number).accept(stack, receipt, key),
            None => {
                self.accounts.keep(&mut stack.endpoints, peer, None)?;
                self.unexpected.push(receipt, Body::Offer(key));
            }
        }
        Ok(())
    }

    pub(super) fn fail_receive(&mut self, endpoints: &mut Endpoints, number: Number, reason: Error) {
        endpoints.complete(self.take_receive(number).completion, Err(reason));
    }

    /// Takes a message out of the queue, and off its sender's account.
    #[inline(never)]
    pub(super) fn claim(&mut self, endpoints: &mut Endpoints, number: Number) {
        let Message { receipt, body, .. } = self.unexpected.claim(number);
        let kept = (!matches!(body, Body::Offer(_))).then_some(receipt.len);
        self.accounts.release(endpoints, receipt.peer, kept);
    }

    /// Drops a claimed message. If it is an offer, its send ends with `outcome`.
    #[inline(always)]
    pub(super) fn discard(&mut self, stack: &mut Stack, number: Number, outcome: u32) {
        let body = &mut self.unexpected.get_mut(number).body;
        if !matches!(body, Body::Inline(_)) {
            match mem::replace(body, Body::Inline([0; _])) {
                Body::Buffer(buffer) => stack.endpoints.buffers.give(buffer),
                Body::Offer(key) => stack.rendezvous.refuse(&mut stack.endpoints, key, outcome),
                Body::Inline(_) => {}
            }
        }
        self.unexpected.remove(number);
    }

    fn take_receive(&mut self, number: Number) -> Receive {
        let Receive { target, completion } = self.posted.get_mut(number);
        let receive = Receive { target: target.clone(), completion: completion.take() };
        self.posted.remove(number);
        receive
    }

    /// Fills a receive that is too short, or else has the owner unpack a copy of the `payload`, since the helper
    /// thread may not.
    #[cold]
    fn fill_unusual(
        &mut self,
        endpoints: &mut Endpoints,
        number: Number,
        peer: Peer,
        Envelope { bits, word }: Envelope,
        payload: &[u8],
    ) {
        let Receive { target, completion } = self.take_receive(number);
        let is_owners = target.view.needs_owner() && endpoints.is_helper;
        let receipt = Receipt { peer, bits, word, len: payload.len() };
        // SAFETY: the helper does not call it if the view needs the owner, and runs no completion.
        let fill = move |payload: &[u8]| unsafe { target.fill(receipt, NonNull::from(payload).cast()) };
        if !is_owners {
            return endpoints.complete(completion, fill(payload));
        }
        let payload = Box::<[u8]>::from(payload);
        endpoints.notify(Notice::Unpack(Box::new(move || (completion, fill(&payload)))));
    }

    /// Keeps a copy of a message that no receive takes.
    #[inline(never)]
    fn keep(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        Envelope { bits, word }: Envelope,
        payload: &[u8],
    ) -> Result<()> {
        let receipt @ Receipt { len, .. } = Receipt { peer, bits, word, len: payload.len() };
        // A close receives nothing more.
        if endpoints.stage != Stage::Open {
            return Ok(());
        }
        self.accounts.keep(endpoints, peer, Some(len))?;
        if len > INLINE {
            let copy = endpoints.buffers.copy(Outgoing::new(0, &[], payload));
            let buffer = copy.inspect_err(|_| self.accounts.release(endpoints, peer, Some(len)))?;
            self.unexpected.push(receipt, Body::Buffer(buffer));
        } else if let Body::Inline(bytes) = self.unexpected.push(receipt, Body::Inline([0; _])) {
            // SAFETY: it fits.
            unsafe { racy::copy(NonNull::from(payload).cast(), NonNull::from(bytes).cast(), len) };
        }
        Ok(())
    }

    #[inline(always)]
    fn claim_oldest(&mut self, endpoints: &mut Endpoints, pattern: Pattern) -> Option<Number> {
        let number = self.unexpected.find(pattern)?;
        self.claim(endpoints, number);
        Some(number)
    }

    #[inline(never)]
    fn claimed(&self, id: OperationId) -> Result<Number> {
        id.of(Kind::Claim).and_then(|id| self.unexpected.named(id)).ok_or_else(|| {
            error!(
                Invalid,
                "`claim` {:#x} names no message: it was received or discarded, or never claimed", id.0
            )
        })
    }
}

/// Fails if `wanted` names a peer that can send nothing more.
#[inline(always)]
fn check_source(endpoints: &Endpoints, wanted: Match) -> Result<()> {
    match wanted.peer() {
        Some(peer) => endpoints.get(peer)?.check(),
        None => Ok(()),
    }
}

#[cold]
fn truncated(peer: Peer, len: usize, room: usize) -> Error {
    error!(
        Truncated,
        "a message of {len} bytes from {peer} was cut to the {room} that its receive has room for"
    )
}
