//! Sending: the payload goes with its envelope, or else waits here while the envelope goes as an offer.

use corewire_btl::{Peer, Result, error};

use super::{Matching, wire::Envelope};
use crate::{
    completion::{Completion, Status},
    endpoint::{Endpoints, Flags, Unpacked, wire::Record},
    limits,
    memory::view::View,
    proto::{Stack, rendezvous::Source},
};

impl Matching {
    /// The fast path, for a [small](limits::SMALL) payload. It does nothing if anything stands in the way. Returns
    /// whether the message has been sent.
    #[inline(always)]
    pub fn push(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        envelope: &Envelope,
        payload: &[u8],
    ) -> bool {
        self.accounts.spend_on(
            peer,
            payload.len(),
            #[inline(always)]
            || endpoints.push_covered(peer, envelope.with(payload)),
        )
    }

    /// Whether a payload of `len` bytes would wait here for want of credit alone.
    pub fn lacks_credit(&self, peer: Peer, len: usize) -> bool {
        len <= limits::SMALL && !self.accounts.can_afford(peer, len)
    }

    /// Sends a message of any size and layout. It takes `completion` if, and only if, it answers queued, and answers
    /// retry only with [`Flags::NO_QUEUE`]. With `is_urgent`, the caller is going to wait for it.
    ///
    /// # Safety
    ///
    /// The payload stays valid and unchanged until the send completes, or with that flag until this returns.
    pub unsafe fn send(
        &mut self,
        Stack { endpoints, rendezvous }: &mut Stack,
        peer: Peer,
        (envelope, payload): (&Envelope, View),
        (flags, is_urgent): (Flags, bool),
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let (len, is_network) = (payload.size(), endpoints.check_destination(peer)?.route.is_network());
        let is_short = len <= limits::SMALL
            && (!is_network || (size_of::<Envelope>() + len) as isize <= endpoints.eager_max(peer));
        let is_synchronous = flags.contains(Flags::SYNCHRONOUS);
        let mut message = envelope.with(&[]).more(flags.contains(Flags::MORE)).urgent(is_urgent);
        if is_short && !is_synchronous && self.accounts.can_afford(peer, len) {
            // SAFETY: the caller's promise, and this is the owner's call.
            let status = unsafe {
                match payload.as_contiguous() {
                    Some(bytes) => {
                        message.payload = bytes.as_ref();
                        endpoints.send_covered(peer, message, completion)
                    }
                    None => {
                        let pack = |to| payload.pack(0, to);
                        endpoints.send_packed(peer, &Unpacked { front: message, len, pack }, completion)
                    }
                }
            };
            return status.inspect(|_| self.accounts.spend(peer, len));
        }
        if flags.contains(Flags::NO_QUEUE) {
            return refuse_to_hold(endpoints, peer, len, is_short, is_synchronous);
        }
        let source = Source {
            is_for_messages_only: len <= limits::SMALL,
            is_expected: is_short && is_synchronous,
            is_revocable: flags.contains(Flags::CANCELLABLE),
            ..payload.into()
        };
        self.held_back += u64::from(is_short && !is_synchronous);
        endpoints.transports.count_protocol(endpoints[peer].route, |protocols| &mut protocols.rendezvous);
        // SAFETY: the caller's promise.
        unsafe { rendezvous.offer_anyway(endpoints, peer, (message, source), completion.take()) };
        Ok(Status::Queued)
    }
}

/// The answer for a payload that would have to wait at its sender, and may not.
#[cold]
fn refuse_to_hold(
    endpoints: &mut Endpoints,
    peer: Peer,
    len: usize,
    is_short: bool,
    is_synchronous: bool,
) -> Result<Status> {
    if is_synchronous {
        Err(error!(Invalid, "`flags` asks for a send that is synchronous, and is not queued"))
    } else if is_short {
        endpoints.owe_room(peer);
        Ok(Status::Retry)
    } else {
        Err(error!(
            Limit,
            "a payload of {len} bytes has to be queued: it is too long to go to {peer} unasked"
        ))
    }
}
