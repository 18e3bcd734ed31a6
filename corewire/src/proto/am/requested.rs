//! Small messages that a network sends only when their receiver asks, since they are above its eager limit.
//!
//! The sender offers a copy by rendezvous, and the receiver accepts it into a buffer of its own. Later messages go the
//! same way until it has arrived, and the receiver hands them on in the order of their offers.

use std::{collections::VecDeque, ptr::NonNull};

use corewire_btl::{Envelope, ErrorKind, Incoming, Outgoing, Peer, Result, error};
use slotmap::DefaultKey;

use self::wire::{FAMILY, Whole};
use super::{is_label, unclaimed::Kept};
use crate::{
    completion::{Completion, Finished, Status, Token},
    endpoint::{
        Flags, Stage, Storage,
        wire::{Record, parse, unknown},
    },
    limits,
    memory::buffers::Buffer,
    proto::{
        Stack,
        rendezvous::{InboundKey, Offered, Owner, wire::DECLINED},
    },
    table::{PerPeer, Table, id_of, key_of},
};

pub mod wire {
    use crate::endpoint::wire::{Label, records};

    records! {
        family 0xf2;
        /// The header of an offer whose data is a whole message.
        Whole = 0 {
            label: Label,
        }
    }
}

/// How many of one peer's messages are fetched at once.
const WINDOW: usize = 16;

enum Transfer {
    Outgoing {
        storage: Storage,
        charge: usize,
        completion: Option<Completion>,
    },
    /// It has this place in its sender's line.
    Incoming {
        place: u64,
        envelope: Envelope,
        buffer: Buffer,
    },
}

enum Place {
    Offered(InboundKey, Envelope),
    Fetching,
    Arrived(Kept),
}

#[derive(Default)]
struct Line {
    /// How many messages to the peer have not arrived.
    sending: usize,
    /// The peer's, in order.
    places: VecDeque<Place>,
    /// How many have left that line.
    passed: u64,
}

#[derive(Default)]
pub(super) struct Requested {
    transfers: Table<DefaultKey, Transfer>,
    lines: PerPeer<Line>,
}

/// The bytes that a message's transfer moves. A transfer is never empty, and neither is its storage.
fn transfer_len(envelope: Envelope) -> usize {
    (envelope.len as usize).max(1)
}

impl Requested {
    /// Whether a message of `len` bytes must go to `peer` this way.
    #[inline(always)]
    pub fn is_needed(&self, stack: &Stack, peer: Peer, len: usize) -> bool {
        stack.endpoints[peer].route.is_network()
            && (len as isize > stack.endpoints.eager_max(peer)
                || self.lines.get(peer).is_some_and(|line| line.sending > 0))
    }

    /// Offers a copy of `message`, and takes `completion` unless it answers retry.
    pub fn send(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        message: Outgoing<'_>,
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let Stack { endpoints, rendezvous } = stack;
        if flags.contains(Flags::NO_QUEUE) && self.lines.of(peer).sending > 0 {
            endpoints.owe_room(peer);
            return Ok(Status::Retry);
        }
        let charge = rendezvous.has_room(endpoints, peer).then(|| endpoints.charge(peer, message.size()));
        let Some(charge) = charge.flatten() else { return Ok(Status::Retry) };
        let copy = endpoints.buffers.copy(message).inspect_err(|_| endpoints.refund(peer, charge))?;
        self.offer(stack, peer, message.envelope(), (Storage::Buffer(copy), charge), completion.take());
        Ok(Status::Queued)
    }

    /// Offers a message that is in `storage`, and has been charged for.
    pub fn offer(
        &mut self,
        Stack { endpoints, rendezvous }: &mut Stack,
        peer: Peer,
        envelope: Envelope,
        (storage, charge): (Storage, usize),
        completion: Option<Completion>,
    ) {
        let source = NonNull::slice_from_raw_parts(storage.data(), transfer_len(envelope)).into();
        let id = id_of(self.transfers.insert(Transfer::Outgoing { storage, charge, completion }));
        self.lines.of(peer).sending += 1;
        endpoints.transports.count_protocol(endpoints[peer].route, |protocols| &mut protocols.rendezvous);
        // SAFETY: the storage is kept until the transfer ends.
        unsafe {
            rendezvous.offer_record(
                endpoints,
                peer,
                (&Whole { label: envelope.into() }, source),
                Token { family: FAMILY, id },
            )
        }
    }

    pub fn hear_offer(&mut self, stack: &mut Stack, offer: Offered<'_>) -> Result<()> {
        if offer.tag != Whole::TAG {
            return Err(unknown(offer.tag));
        }
        let envelope = parse::<Whole>(offer.header)?.label.envelope()?;
        let is_sound = is_label(envelope.tag, envelope.header_len.into()) && offer.len <= limits::RESERVATION;
        if !is_sound || offer.len != transfer_len(envelope) {
            return Err(error!(Protocol, "it offers a small message that is malformed"));
        }
        if stack.endpoints.stage == Stage::Open {
            self.lines.of(offer.peer).places.push_back(Place::Offered(offer.key, envelope));
            self.fetch(stack, offer.peer);
        } else {
            stack.rendezvous.refuse(&mut stack.endpoints, offer.key, DECLINED);
        }
        Ok(())
    }

    /// Whether a message from `peer` is on its way that a new one must not pass.
    pub fn is_ahead_of(&self, peer: Peer) -> bool {
        self.lines.get(peer).is_some_and(|line| !line.places.is_empty())
    }

    pub fn line_up(&mut self, kept: Kept) {
        self.lines.of(kept.message.peer).places.push_back(Place::Arrived(kept));
    }

    pub fn finished(
        &mut self,
        Stack { endpoints, .. }: &mut Stack,
        Finished { peer, token, outcome }: Finished,
    ) {
        let line = self.lines.of(peer);
        match (self.transfers.remove(key_of(token.id)), outcome.check()) {
            (Some(Transfer::Outgoing { storage, charge, completion }), result) => {
                line.sending -= 1;
                endpoints.release_storage(peer, storage);
                // A receiver that is closing declines it, as it would have dropped an eager one.
                endpoints.complete(
                    completion,
                    result.or_else(
                        |error| if error.kind() == ErrorKind::Declined { Ok(()) } else { Err(error) },
                    ),
                );
                endpoints.refund(peer, charge);
            }
            (Some(Transfer::Incoming { place, envelope, buffer }), Ok(())) => {
                let message = Incoming { peer, envelope, data: buffer.data() }.into();
                line.places[(place - line.passed) as usize] =
                    Place::Arrived(Kept { message, buffer, serial: 0 });
            }
            (Some(Transfer::Incoming { buffer, .. }), Err(_)) => endpoints.buffers.give(buffer),
            (None, _) => {}
        }
    }

    /// The next message from `peer`, if it has arrived.
    pub fn take_next(&mut self, stack: &mut Stack, peer: Peer) -> Option<Kept> {
        let line = self.lines.of(peer);
        let Place::Arrived(kept) = line.places.pop_front_if(|place| matches!(place, Place::Arrived(_)))?
        else {
            return None;
        };
        line.passed += 1;
        self.fetch(stack, peer);
        Some(kept)
    }

    /// Drops what lies behind a message that will never arrive.
    pub fn fail(&mut self, stack: &mut Stack, peer: Peer) {
        for place in self.lines.remove(peer).into_iter().flat_map(|line| line.places) {
            match place {
                Place::Offered(key, _) => stack.rendezvous.refuse(&mut stack.endpoints, key, DECLINED),
                Place::Fetching => {}
                Place::Arrived(kept) => kept.discard(stack),
            }
        }
    }

    /// Accepts the offers within the window. A close has declined those that were outside it.
    fn fetch(&mut self, Stack { endpoints, rendezvous }: &mut Stack, peer: Peer) {
        let line = self.lines.of(peer);
        for (place, slot) in (line.passed..).zip(line.places.iter_mut().take(WINDOW)) {
            let &mut Place::Offered(key, envelope) = slot else { continue };
            if endpoints.stage != Stage::Open || !endpoints[peer].is_open() {
                return;
            }
            let buffer = match endpoints.buffers.take(transfer_len(envelope)) {
                Ok(buffer) => buffer,
                Err(error) => return endpoints.give_up_on(peer, error),
            };
            let data = buffer.data();
            let id = id_of(self.transfers.insert(Transfer::Incoming { place, envelope, buffer }));
            *slot = Place::Fetching;
            // SAFETY: the buffer is long enough, and is kept until the transfer ends.
            unsafe {
                rendezvous.receive_into(endpoints, key, data, Owner::Proxy(Token { family: FAMILY, id }))
            };
        }
    }
}
