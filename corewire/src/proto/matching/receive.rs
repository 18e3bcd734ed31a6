//! Receiving: posting, probing and cancelling, and the meeting of a receive and its message.

use std::ptr::NonNull;

use corewire_btl::{Error, Outgoing, Peer, Result, error};
use slotmap::DefaultKey as Key;

use super::{Match, Matching, OperationId, Receipt, pattern::Kind, wire::Envelope};
use crate::{
    completion::{Completion, Status},
    endpoint::{Endpoints, Stage},
    limits,
    memory::{buffers::Buffer, view::View},
    proto::{
        Stack,
        rendezvous::{InboundKey, Offered, Owner, Part, wire::DECLINED},
    },
};

/// The longest payload that is kept with no buffer of its own.
const INLINE: usize = 24;

/// Where a receive puts its message.
pub struct Target {
    /// Its memory.
    pub view: View,
    /// It is filled as the message is matched.
    pub receipt: Option<NonNull<Receipt>>,
}

pub(super) struct Receive {
    target: Target,
    pub completion: Option<Completion>,
}

/// The payload of a message that has come before its receive.
pub(super) enum Body {
    Inline([u8; INLINE]),
    Buffer(Buffer),
    Offer(InboundKey),
}

impl Body {
    /// How many bytes of its message's `len` are here, unless it is an offer.
    fn kept(&self, len: usize) -> Option<usize> {
        (!matches!(self, Self::Offer(_))).then_some(len)
    }

    /// Drops it. An offer's send ends with `outcome`.
    pub fn discard(self, Stack { endpoints, rendezvous }: &mut Stack, outcome: u32) {
        match self {
            Self::Inline(_) => {}
            Self::Buffer(buffer) => endpoints.buffers.give(buffer),
            Self::Offer(key) => rendezvous.refuse(endpoints, key, outcome),
        }
    }
}

impl Target {
    /// Fills the receipt. Returns how many bytes of the message fit, and the error if that is not all.
    #[inline(always)]
    fn admit(&self, receipt: Receipt) -> (usize, Result<()>) {
        // SAFETY: the promise given to `Matching::post`.
        self.receipt.inspect(|place| unsafe { place.write(receipt) });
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

    /// Has the owner unpack a copy of the `payload`, since the helper thread may not.
    #[cold]
    fn leave_to_owner(self, endpoints: &mut Endpoints, receipt: Receipt, payload: &[u8]) {
        let (Self { target, completion }, payload) = (self, Box::<[u8]>::from(payload));
        let unpack = Completion::new(move |caller, _| {
            // SAFETY: only the owner runs completions.
            let result = unsafe { target.fill(receipt, NonNull::from(&*payload).cast()) };
            completion.into_iter().for_each(|completion| completion.run(caller, result.clone()));
        });
        endpoints.complete(Some(unpack), Ok(()));
    }
}

impl Matching {
    /// Starts a receive. It takes `completion` if, and only if, it answers queued.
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
        completion: &mut Option<Completion>,
    ) -> Result<(Status, OperationId)> {
        stack.endpoints.check_running()?;
        if (wanted.claim.is_some() || self.unexpected.len() > 0)
            && let Some(message) = self.take(&mut stack.endpoints, wanted)?
        {
            return Ok((meet(stack, message, target, completion), OperationId::NONE));
        }
        check_source(&stack.endpoints, wanted)?;
        let key = self.posted.post(wanted.pattern(), Receive { target, completion: completion.take() });
        Ok((Status::Queued, OperationId::new(Kind::Receive, key)))
    }

    /// The message that a receive would get now, if there is one. With `claim`, no receive gets it but by that id.
    pub fn probe(
        &mut self,
        endpoints: &mut Endpoints,
        wanted: Match,
        claim: bool,
    ) -> Result<Option<(Receipt, OperationId)>> {
        endpoints.check_running()?;
        if let Some(id) = wanted.claim {
            return Ok(Some((self.claimed[self.claimed_key(id)?].0, id)));
        }
        let Some(key) = self.unexpected.find(wanted.pattern()) else {
            return check_source(endpoints, wanted).map(|()| None);
        };
        let receipt = self.unexpected.receipt(key);
        if !claim {
            return Ok(Some((receipt, OperationId::NONE)));
        }
        let message = self.remove_unexpected(endpoints, key);
        Ok(Some((receipt, OperationId::new(Kind::Claim, self.claimed.insert(message)))))
    }

    /// Ends a receive that has no message yet for `reason`, or discards a claimed message. Returns whether `id` names either.
    pub fn cancel(&mut self, stack: &mut Stack, id: OperationId, reason: impl FnOnce() -> Error) -> bool {
        if let Some(receive) = id.key(Kind::Receive).and_then(|key| self.posted.remove(key)) {
            stack.endpoints.complete(receive.completion, Err(reason()));
        } else if let Some((_, body)) = id.key(Kind::Claim).and_then(|key| self.claimed.remove(key)) {
            body.discard(stack, 0);
        } else {
            return false;
        }
        true
    }

    #[inline(always)]
    pub(super) fn hear_message(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        Envelope { bits, word }: Envelope,
        payload: &[u8],
    ) -> Result<()> {
        let receipt = Receipt { peer, bits, word, len: payload.len() };
        let Some(receive) = self.posted.take(peer, bits) else {
            return self.keep(endpoints, receipt, payload);
        };
        if receive.target.view.needs_owner() && endpoints.is_helper {
            receive.leave_to_owner(endpoints, receipt, payload);
        } else {
            // SAFETY: that has just been tested.
            let result = unsafe { receive.target.fill(receipt, NonNull::from(payload).cast()) };
            endpoints.complete(receive.completion, result);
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
        self.accounts.settle(&mut stack.endpoints, peer);
        let receipt = Receipt { peer, bits, word, len };
        match self.posted.take(peer, bits) {
            Some(receive) => receive.accept(stack, receipt, key),
            None => {
                self.accounts.keep(peer, None).map(|()| self.unexpected.push(receipt, Body::Offer(key)))?
            }
        }
        Ok(())
    }

    /// Keeps a copy of a message that no receive takes.
    #[inline(never)]
    fn keep(&mut self, endpoints: &mut Endpoints, receipt: Receipt, payload: &[u8]) -> Result<()> {
        let body = match payload.len() {
            // A close receives nothing more.
            _ if endpoints.stage != Stage::Open => return Ok(()),
            len @ ..=INLINE => {
                let mut bytes = [0; INLINE];
                bytes[..len].copy_from_slice(payload);
                Body::Inline(bytes)
            }
            ..=limits::SMALL => Body::Buffer(endpoints.buffers.copy(Outgoing::new(0, &[], payload))?),
            len => return Err(error!(Protocol, "it sends a matched message of {len} bytes unasked")),
        };
        match (self.accounts.keep(receipt.peer, Some(payload.len())), body) {
            (Ok(()), body) => self.unexpected.push(receipt, body),
            (Err(error), Body::Buffer(buffer)) => {
                return Err(error).inspect_err(|_| endpoints.buffers.give(buffer));
            }
            (Err(error), _) => return Err(error),
        }
        Ok(())
    }

    /// Takes out the message that has come for `wanted`, if there is one.
    #[inline(never)]
    fn take(&mut self, endpoints: &mut Endpoints, wanted: Match) -> Result<Option<(Receipt, Body)>> {
        match wanted.claim {
            Some(id) => self.claimed_key(id).map(|key| self.claimed.remove(key)),
            None => {
                Ok(self.unexpected.find(wanted.pattern()).map(|key| self.remove_unexpected(endpoints, key)))
            }
        }
    }

    #[inline]
    pub(super) fn remove_unexpected(&mut self, endpoints: &mut Endpoints, key: Key) -> (Receipt, Body) {
        let (receipt, body) = self.unexpected.remove(key);
        self.accounts.release(endpoints, receipt.peer, body.kept(receipt.len));
        (receipt, body)
    }

    fn claimed_key(&self, id: OperationId) -> Result<Key> {
        id.key(Kind::Claim).filter(|&key| self.claimed.contains_key(key)).ok_or_else(|| {
            error!(
                Invalid,
                "`claim` {:#x} names no message: it was received or discarded, or never claimed", id.0
            )
        })
    }
}

/// Gives a new receive the message that was waiting for it. It takes `completion` if, and only if, it answers queued.
#[inline(never)]
fn meet(
    stack: &mut Stack,
    (receipt, body): (Receipt, Body),
    target: Target,
    completion: &mut Option<Completion>,
) -> Status {
    let payload = match &body {
        Body::Inline(bytes) => NonNull::from(bytes).cast(),
        Body::Buffer(buffer) => buffer.data(),
        &Body::Offer(key) => {
            Receive { target, completion: completion.take() }.accept(stack, receipt, key);
            return Status::Queued;
        }
    };
    // SAFETY: only the owner posts a receive.
    let result = unsafe { target.fill(receipt, payload) };
    body.discard(stack, 0);
    // An error from the call itself would say that nothing has happened.
    result.map_or_else(
        |error| {
            stack.endpoints.complete(completion.take(), Err(error));
            Status::Queued
        },
        |()| Status::Done,
    )
}

/// Fails if `wanted` names a peer that can send nothing more.
#[inline(always)]
fn check_source(endpoints: &Endpoints, wanted: Match) -> Result<()> {
    wanted.peer().map_or(Ok(()), |peer| endpoints.get(peer)?.check())
}

#[cold]
fn truncated(peer: Peer, len: usize, room: usize) -> Error {
    error!(
        Truncated,
        "a message of {len} bytes from {peer} was cut to the {room} that its receive has room for"
    )
}
