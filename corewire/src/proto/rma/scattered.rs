//! Puts and gets that are not one run of bytes on both sides, at their origin.
//!
//! Each is one operation in the ledger, with one answer, and counts once. Where the region is in this process or mapped, it
//! is a copy from layout to layout. A network is given [long runs](super::series). Anything else goes as one message or one
//! transfer, packed straight into the transport's memory, and the target unpacks it.

use std::{
    ptr::NonNull,
    rc::Rc,
    sync::atomic::{Ordering::SeqCst, fence},
};

use corewire_btl::{Access, Peer, Request, Result, error};
use zerocopy::IntoBytes;

use super::{
    Form, Operation, Pending, Rma,
    origin::{breach, check_key, permits},
    path::{Path, Place, Role},
    places::{Places, RemoteLayout},
    right_for,
    target::outcome_of,
    wire::{Runs, ScatteredGet},
};
use crate::{
    completion::{Completion, Status},
    endpoint::{Endpoints, Flags, Unpacked, wire::Record},
    limits,
    memory::{
        key::{RegionFlags, Target},
        regions::RegionKey,
        view::View,
    },
    proto::{Stack, rendezvous::refusal},
};

/// Runs that are shorter on average cost a network more as requests of their own than packed into fragments.
const LEAST_REQUEST: usize = 16 << 10;

/// Which way the bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the target.
    Put,
    /// From it.
    Get,
}

impl Direction {
    pub(super) fn access(self, bytes: NonNull<[u8]>) -> Access {
        match self {
            Self::Put => Access::Put(bytes),
            Self::Get => Access::Get(bytes),
        }
    }

    /// Stands for so many scattered bytes, wherever only an access's kind and size count.
    fn sized(self, len: usize) -> Access {
        self.access(NonNull::slice_from_raw_parts(NonNull::dangling(), len))
    }
}

/// A put or a get with a layout on each side, as its user states it.
#[derive(Clone, Debug)]
pub struct LaidOut<'a> {
    /// Which of the two it is.
    pub direction: Direction,
    /// The local bytes.
    pub view: View,
    /// The region that holds them, or 0.
    pub local: u64,
    /// Where the remote bytes are counted from.
    pub target: Target<'a>,
    /// How they lie.
    pub layout: RemoteLayout<'a>,
    /// [`Flags::REMOTE`] and [`Flags::MORE`] count.
    pub flags: Flags,
}

/// What such an operation has beyond a plain one.
pub(super) struct Scattered {
    pub direction: Direction,
    pub view: View,
    pub places: Places,
}

impl Scattered {
    /// # Safety
    ///
    /// The local bytes are valid, and so is the hull of the places at `lowest`. If a callback runs, this is the owner.
    unsafe fn copy(&self, lowest: NonNull<u8>) {
        let remote = self.places.view(lowest);
        // SAFETY: the caller's promise, and the places were made for the view's size.
        unsafe {
            match self.direction {
                Direction::Put => self.view.copy_to(&remote),
                Direction::Get => remote.copy_to(&self.view),
            }
        }
    }

    /// Sends the runs of a vector, which go just ahead of the request.
    pub fn send_runs(&self, endpoints: &mut Endpoints, peer: Peer) {
        for part in self.places.runs().as_bytes().chunks(limits::SMALL) {
            endpoints.send_control(peer, Runs {}.with(part).more(true), None);
        }
    }

    /// Sends a get, or a put that is no transfer. Returns whether it has left.
    #[inline(never)]
    pub fn send_request(
        &self,
        endpoints: &mut Endpoints,
        peer: Peer,
        region: u64,
        form: Form,
        more: bool,
    ) -> bool {
        self.send_runs(endpoints, peer);
        let (shape, len) = (self.places.record(region), self.view.size());
        match self.direction {
            Direction::Put => {
                // SAFETY: the user has lent the data until the operation is locally complete, and on the helper thread
                // one that has a callback is a transfer.
                let pack = |to| unsafe { self.view.pack(0, to) };
                endpoints
                    .send_packed_control(peer, &Unpacked { front: shape.with(&[]).more(more), len, pack })
            }
            Direction::Get => {
                let get = ScatteredGet {
                    shape,
                    len: len as u64,
                    wants_transfer: (form == Form::ScatteredTransfer).into(),
                };
                endpoints.send_control(peer, get.with(&[]).more(more), None)
            }
        }
    }
}

impl Rma {
    /// As [`operate`](Self::operate). It is the owner that calls.
    ///
    /// # Safety
    ///
    /// The local bytes stay valid until it is locally complete.
    pub unsafe fn operate_laid_out(
        &mut self,
        stack: &mut Stack,
        LaidOut { direction, view, local, target, layout, flags }: LaidOut<'_>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let (Target { peer, key, address }, len) = (target, view.size());
        let places = Places::of_layout((address, key.base()), len, layout)?;
        let lowest = match &places {
            Some(places) => key.base().wrapping_add(places.offset),
            None if matches!(layout, RemoteLayout::Vector(_)) => key.base(),
            None => address,
        };
        let is_one_run = len == 0 || places.as_ref().is_some_and(Places::are_contiguous);
        if let Some(bytes) = view.as_contiguous().filter(|_| is_one_run) {
            let plain = Operation::new(Target { address: lowest, ..target }, direction.access(bytes));
            // SAFETY: the caller's promise.
            return unsafe {
                self.operate_out_of_line(stack, &Operation { local, flags, ..plain }, completion)
            };
        }

        check_key(&stack.endpoints, peer, key)?;
        let places = places.ok_or_else(|| error!(Access, "the remote layout leads outside the region"))?;
        if !permits(key, lowest, &direction.sized(places.extent)) {
            return Err(breach(key, lowest, direction.sized(places.extent)));
        }
        let local = self.regions.holding_view(local, &view)?;
        let form = if view.needs_owner() && direction == Direction::Get {
            Form::ScatteredTransfer
        } else {
            Form::Scattered
        };
        let scattered = Scattered { direction, view, places };
        let mut place = Place {
            region: key.region(),
            offset: scattered.places.offset,
            path: self.scattered_path(&mut stack.endpoints, target, local, &scattered)?,
            is_counted: key.flags().contains(RegionFlags::COUNTED),
            role: Role::Alone,
        };
        if !self.has_room(&mut stack.endpoints, peer) {
            return Ok(Status::Retry);
        }

        let access = direction.sized(len);
        if self.ledgers.get(peer).is_none_or(|ledger| ledger.is_clear_for(place.path))
            // SAFETY: the caller's promise.
            && unsafe { self.copy_directly(&mut stack.endpoints, peer, &mut place, &scattered) }?
        {
            self.count_in_call(&mut stack.endpoints, peer, local, &access);
            return Ok(Status::Done);
        }
        let pending = Pending { serial: self.next_serial, form, ..Pending::new(access, local, flags) };
        self.ledgers.of(peer).scattered.insert(pending.serial, Rc::new(scattered));
        Ok(self.submit(stack, peer, place, pending, completion))
    }

    #[inline(never)]
    unsafe fn operate_out_of_line(
        &mut self,
        stack: &mut Stack,
        operation: &Operation<'_>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        unsafe { self.operate(stack, operation, completion) }
    }

    fn scattered_path(
        &self,
        endpoints: &mut Endpoints,
        Target { peer, key, .. }: Target<'_>,
        local: Option<RegionKey>,
        Scattered { view, places, .. }: &Scattered,
    ) -> Result<Path> {
        if key.is_on_device() || self.device_of(local).is_some() {
            return match view.needs_owner() {
                true => {
                    Err(error!(Unsupported, "only a NIC can move device memory, and it runs no callback"))
                }
                false => self.bound_path(endpoints, peer, key, None),
            };
        }
        Ok(match self.path(&endpoints[peer], key, false) {
            Path::Network { .. } if view.mean_run().min(places.mean_run()) < LEAST_REQUEST => Path::Messages,
            path => path,
        })
    }

    /// As [`run_directly`](Self::run_directly), and returns whether it has run.
    ///
    /// # Safety
    ///
    /// As that.
    pub(super) unsafe fn copy_directly(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        place: &mut Place,
        scattered: &Scattered,
    ) -> Result<bool> {
        let Scattered { direction, ref view, ref places } = *scattered;
        let hull = direction.sized(places.extent);
        match place.path {
            _ if view.needs_owner() && endpoints.is_helper => place.path = Path::Messages,
            Path::Messages | Path::Shared(_) | Path::Network { .. } => {}
            Path::Own => {
                let located =
                    self.regions.locate(place.region, place.offset, places.extent as u64, right_for(&hull));
                let (region, bytes) = located.map_err(|denial| refusal(peer, outcome_of(denial)))?;
                // SAFETY: the caller's promise, and the hull is within a live region.
                unsafe { scattered.copy(bytes.cast()) };
                if direction == Direction::Put {
                    self.regions.count(region, |counts| &mut counts.received);
                }
                fence(SeqCst);
                // Another thread may be asleep on this context, waiting for the change.
                endpoints.activate(peer);
                return Ok(true);
            }
            Path::Local(registration) => {
                place.path = Path::Messages;
                let request = Request::new(0, registration, place.offset, hull);
                // SAFETY: the caller's promise, and the transport lends the hull.
                let copy = |lowest| unsafe { scattered.copy(lowest) };
                return endpoints.run_in_place(peer, &request, view.size(), copy);
            }
        }
        Ok(false)
    }
}
