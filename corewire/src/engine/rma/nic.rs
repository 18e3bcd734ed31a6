//! Operations that a network runs, and those that nothing else may run: atomics on a region whose domain is the
//! NIC, and all that touches device memory. These take the NIC even to a local peer, or to this context.

use std::ptr::NonNull;

use corewire_btl::{Access, Atomic, Device, Error, Peer, Registration, Request, Result, error};

use super::{
    Path, Pending, Place, RegionKey,
    origin::{Role, store_fetched},
};
use crate::{
    Key,
    engine::{
        Engine,
        flights::{Landing, Purpose},
        swaps::as_compare_swap,
        transports::Route,
    },
};

impl Engine {
    /// The path of an operation that only the NIC may run.
    #[cold]
    pub(super) fn bound_path(&mut self, peer: Peer, key: &Key, atomic: Option<&Atomic>) -> Result<Path> {
        let by_nic = atomic.is_some() && key.has_nic_atomics();
        let what =
            if by_nic { "the region's atomics are its NIC's" } else { "the CPU cannot touch device memory" };
        let refuse = |why: &dyn std::fmt::Display| error!(Unsupported, "{what}, and {why}");
        if !by_nic && atomic.is_some() {
            return Err(refuse(&"no NIC runs the region's atomics"));
        } else if !by_nic && self.rma.emulate {
            return Err(refuse(&"COREWIRE_EMULATE is on"));
        }
        let (route, registration) = self.registrar(key).ok_or_else(|| {
            refuse(&"no network that is open here has registered the region (see COREWIRE_NETWORK)")
        })?;
        let name = self.transports.attributes(route).name;
        self.connect_aside(peer, route)
            .map_err(|why| refuse(&format_args!("{name} does not reach {peer}: {why}")))?;
        let btl = self.transports.get(route);
        let mut runs = |atomic: &Atomic| btl.is_native(peer, &registration, Some(atomic));
        match atomic {
            Some(atomic) if !runs(atomic) && !runs(&as_compare_swap(atomic, 0)) => {
                Err(refuse(&format_args!("{name} has none of {} bytes", atomic.scalar.width())))
            }
            _ => Ok(Path::Bound(route, registration)),
        }
    }

    /// The transport that made the key's registration, if it is open here.
    pub(in crate::engine) fn registrar(&self, key: &Key) -> Option<(Route, Registration)> {
        self.transports
            .added_routes()
            .find_map(|route| Some((route, key.registration(self.transports.mark(route))?)))
    }

    /// The device region that `bytes` reach into, if there is one.
    #[inline]
    pub(super) fn device_region_at(&self, bytes: NonNull<[u8]>) -> Option<RegionKey> {
        let extent =
            |bytes: NonNull<[u8]>| (bytes.addr().get(), bytes.addr().get().saturating_add(bytes.len()));
        let (start, end) = extent(bytes);
        self.rma.on_devices.iter().copied().find(|&key| {
            let (first, last) = extent(self.rma.regions[key].block.bytes);
            start.max(first) < end.min(last)
        })
    }

    /// Fails if `bytes`, which the CPU is about to touch, are known to be device memory.
    #[inline]
    pub(in crate::engine) fn check_host_memory(&self, bytes: NonNull<[u8]>) -> Result<()> {
        self.device_of(self.device_region_at(bytes)).map_or(Ok(()), |device| {
            Err(error!(
                Unsupported,
                "the buffer is on {device}, and only a put or a get can move device memory"
            ))
        })
    }

    #[inline]
    pub(super) fn device_of(&self, region: Option<RegionKey>) -> Option<Device> {
        self.rma.regions[region?].device
    }

    /// Gives an operation to the transport on `route`.
    pub(super) fn post_operation(
        &mut self,
        peer: Peer,
        (route, registration): (Route, Registration),
        place: &Place,
        pending: Pending,
    ) {
        let mut request = Request::new(0, registration, place.offset, pending.access);
        request.device = self.device_of(pending.local);
        request.counted = place.counted && matches!(pending.access, Access::Put(_));
        // SAFETY: the operation has passed the checks, and its user has lent its buffers until it ends.
        unsafe { self.fly(peer, route, request, Purpose::Operation(*place, pending)) }
    }

    pub(in crate::engine) fn land_operation(
        &mut self,
        peer: Peer,
        place: &Place,
        pending: Pending,
        landing: Landing,
    ) {
        let result = match (landing, place.path) {
            (Landing::Complete(old), _) => {
                // SAFETY: the user has lent the place for the result until the operation ends.
                unsafe { store_fetched(&pending.access, pending.fetch, old) };
                Ok(())
            }
            (Landing::Failed(error), _) => self.peers[peer].check().and(Err(error)),
            (Landing::Declined, Path::Bound(route, _)) => Err(self.cannot_run(route, &pending)),
            (Landing::Declined, _) => return self.emulate_queued(peer, place, pending),
        };
        if place.role == Role::Put {
            self.peers[peer].ledger.lost_put = result.clone().err();
        }
        self.end_operation(peer, pending, result);
    }

    #[cold]
    fn cannot_run(&self, route: Route, pending: &Pending) -> Error {
        let name = self.transports.attributes(route).name;
        match self.device_of(pending.local) {
            Some(device) => {
                error!(Unsupported, "{name} cannot reach {device}, and the CPU must not touch it")
            }
            None => error!(Unsupported, "{name} has declined an operation that only it may run"),
        }
    }
}
