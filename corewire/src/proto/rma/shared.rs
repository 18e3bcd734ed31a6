//! A large get from a local peer's own memory. The target answers with a transfer, which is fastest while both poll. If no
//! answer comes, the origin reads through the kernel. The request is in a [lane](crate::proto::lane), so the target
//! answers only for what is left.

use std::ptr::NonNull;

use corewire_btl::{Access, Peer, Posted, Registration, Request, SingleCopy};

use super::{Rma, ledger::Ledger, path::Path};
use crate::{
    endpoint::{Endpoints, transports::Route},
    memory::key::Key,
    proto::{
        Stack,
        lane::{self, BRIEF, Kind, Lane},
    },
};

#[derive(Clone, Copy)]
pub(super) struct SharedGet {
    pub serial: u64,
    pub registration: Registration,
    pub offset: u64,
    pub buffer: NonNull<[u8]>,
}

/// This side's gets from one peer, and that peer's from this side.
pub(super) struct SharedGets {
    pub own: Lane<SharedGet>,
    pub peers: Lane<()>,
}

impl Default for SharedGets {
    fn default() -> Self {
        Self { own: Lane::new(Kind::Requested, false), peers: Lane::new(Kind::Requested, true) }
    }
}

impl Rma {
    #[inline(never)]
    pub(super) fn large_get_path(&self, endpoints: &mut Endpoints, peer: Peer, key: &Key) -> Path {
        let path = self.path(&endpoints[peer], key, false);
        let may_read = matches!(path, Path::Messages)
            && !self.emulate
            && endpoints[peer].route.is_local()
            && endpoints.transports.get(Route::LOCAL).single_copy(peer) != SingleCopy::No
            && lane::can_share(endpoints, peer);
        key.private_registration().filter(|_| may_read).map_or(path, Path::Shared)
    }

    /// Reads the next part of the oldest such get to `peer`, if that has not answered in time.
    pub(super) fn pump_shared_gets(&mut self, Stack { endpoints, rendezvous }: &mut Stack, peer: Peer) {
        let Ledger { shared: SharedGets { own: lane, .. }, unanswered, .. } = self.ledgers.of(peer);
        let is_open = |get: SharedGet| unanswered.front().is_some_and(|oldest| oldest.serial <= get.serial);
        let next = lane.next(endpoints, peer, |get| is_open(get).then_some(BRIEF));
        if !lane.is_empty() {
            endpoints.activate(peer);
        }
        let Some((SharedGet { serial, registration, offset, buffer }, part)) = next else { return };
        let Some(place) = unanswered.iter().position(|pending| pending.serial == serial) else {
            return lane.give_up();
        };
        let (btl, traffic) = endpoints.transports.with_traffic(Route::LOCAL);
        // SAFETY: the part is within the buffer, which the user has lent until the operation ends.
        let read = unsafe {
            let access =
                Access::Get(NonNull::slice_from_raw_parts(buffer.cast().add(part.start), part.len()));
            btl.post(peer, &Request::new(0, registration, offset + part.start as u64, access))
        };
        // It reads before it claims, so that whatever it cannot read is still the target's to answer for.
        if !matches!(read, Ok(Posted::Done(_))) {
            return lane.give_up();
        }
        traffic.bytes += part.len() as u64;
        endpoints.work_done += 1;
        if lane.claim(endpoints, peer, part.len()) {
            rendezvous.taken_over += part.len() as u64;
            if part.end == buffer.len()
                && let Some(pending) = unanswered.remove(place)
            {
                self.end_operation(endpoints, peer, pending, Ok(()));
            }
        }
    }
}
