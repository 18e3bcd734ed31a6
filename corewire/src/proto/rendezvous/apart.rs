//! Transfers that run apart from the timed ones: those that are small, and those that either side packs or unpacks. They
//! go through the pipeline, and wait for no turn.
//!
//! The helper thread runs no pack or unpack callback. It sets such work aside, and so holds up no other transfer. A
//! receiver with a callback asks for a window at a time, which bounds the fragments that are kept meanwhile.

use corewire_btl::Peer;

use super::{
    InboundKey, Rendezvous, Transfers,
    receiver::{Inbound, pull},
};
use crate::{endpoint::Endpoints, proto::lane};

/// Up to two of these have been asked for at once.
const WINDOW: usize = 512 << 10;

/// Part of a transfer, and where in its view that goes.
pub(super) struct Fragment {
    key: InboundKey,
    offset: usize,
    bytes: Box<[u8]>,
}

impl Transfers {
    /// Keeps a fragment that a callback is to unpack, if that cannot run just now. Returns whether it has.
    pub(super) fn keep_for_owner(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        key: InboundKey,
        offset: usize,
        bytes: &[u8],
    ) -> bool {
        let must_wait = endpoints.is_helper || !self.owners_fragments.is_empty();
        if must_wait {
            self.owners_fragments.push_back(Fragment { key, offset, bytes: bytes.into() });
            endpoints.leave_to_owner(peer);
        }
        must_wait
    }
}

impl Rendezvous {
    /// Asks for the next bytes of such a transfer, if it is time.
    pub(super) fn ask_for_more(&mut self, endpoints: &mut Endpoints, key: InboundKey) {
        let Inbound { peer, outbound, sink: Some(ref mut sink), .. } = self.inbound[key] else { return };
        let window = if sink.part.view.needs_owner() { WINDOW } else { usize::MAX };
        while let Some(unasked) = sink.unasked.as_mut().filter(|unasked| unasked.start < unasked.end)
            && sink.pulled <= window
        {
            let range = lane::first(unasked.clone(), window);
            (unasked.start, sink.pulled) = (range.end, sink.pulled + range.len());
            endpoints.send_record(peer, &pull((outbound, key), range.start..range.start, range.end));
        }
    }

    /// Goes on with what the helper has set aside.
    #[cold]
    pub(super) fn take_over_from_helper(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        let Transfers { owners_pushes, pushes, .. } = self.peers.of(peer);
        owners_pushes.drain(..).rev().for_each(|push| pushes.push_front(push));
        while let Some(Fragment { key, offset, bytes }) = self.peers.of(peer).owners_fragments.pop_front() {
            // SAFETY: it was checked as it came, and its transfer cannot end without it.
            unsafe { self.unpack(endpoints, key, offset, &bytes) };
        }
    }
}
