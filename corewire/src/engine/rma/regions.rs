//! This context's own regions, and their counts.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
    sync::Arc,
};

use corewire_btl::{Block, Device, Exposure, Peer, Registration, Result, error};
use slotmap::Key as _;

use super::RegionKey;
use crate::{
    Counts, Key, RegionFlags, Status,
    engine::{
        Engine, key_named,
        notices::{Completion, Notices},
        transports::Route,
    },
    key::{Domain, Reach},
};

/// What a region is made of.
pub enum Memory {
    /// So many zeroed bytes of the library's.
    Allocate(usize),
    /// Handed over by the caller, and freed with the region.
    Given(Block),
    /// The caller's own, perhaps on a device.
    Borrowed(NonNull<[u8]>, Option<Device>),
}

/// A new region, as its user sees it.
#[derive(Clone, Debug)]
pub struct Registered {
    pub key: Key,
    pub block: Arc<Block>,
}

pub struct Region {
    pub block: Arc<Block>,
    pub flags: RegionFlags,
    pub device: Option<Device>,
    /// By shm, and by one other transport.
    registrations: [Option<(Route, Registration)>; 2],
    /// Without the puts that the transport has counted.
    counts: Counts,
    /// This context's operations that have it as their local buffer.
    pub outstanding: usize,
    /// Peers' transfers into or out of it.
    pub serving: usize,
    /// Set once it is deregistered. It is gone when nothing uses it any more.
    pub farewell: Option<Option<Completion>>,
}

/// Memory from the global allocator.
struct Private(NonNull<u8>, Layout);

// SAFETY: it only frees the memory, which any thread may.
unsafe impl Send for Private {}
// SAFETY: it has no methods.
unsafe impl Sync for Private {}

impl Private {
    fn allocate(len: usize) -> Result<Block> {
        let layout = Layout::from_size_align(len.max(1), 64).ok();
        // SAFETY: the layout is not empty.
        let owner = layout
            .and_then(|layout| Some(Self(NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?, layout)));
        let owner = owner.ok_or_else(|| error!(System, "cannot allocate {len} bytes: out of memory"))?;
        Ok(Block { bytes: NonNull::slice_from_raw_parts(owner.0, len), place: 0, owner: Box::new(owner) })
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

impl Engine {
    /// # Safety
    ///
    /// Given memory stays valid until the block is dropped.
    pub unsafe fn register(&mut self, memory: Memory, flags: RegionFlags) -> Result<Registered> {
        self.check_running()?;
        let (device, reusable) = match memory {
            Memory::Borrowed(_, device) => (device, true),
            _ => (None, false),
        };
        let (block, allocator) = self.block_for(memory)?;
        if device.is_none() {
            self.check_host_memory(block.bytes)?;
        }
        let mut exposure = Exposure::new(block.bytes);
        (exposure.device, exposure.reusable) = (device, reusable);
        [exposure.readable, exposure.writable, exposure.atomics, exposure.counted, exposure.unattended] = [
            RegionFlags::READ,
            RegionFlags::WRITE,
            RegionFlags::ATOMIC,
            RegionFlags::COUNTED,
            RegionFlags::UNATTENDED,
        ]
        .map(|flag| flags.contains(flag));
        // SAFETY: the region holds the block until the transports have let go of it.
        let registrations = unsafe { self.expose(exposure, allocator.map(|route| (route, block.place))) }?;

        let [shm, native] = registrations;
        // No CPU can run atomics on device memory, so there the NIC needs no invitation.
        let by_nic =
            (flags.contains(RegionFlags::NIC_ATOMICS) || device.is_some()) && self.runs_atomics(native);
        let reach = Reach {
            shm: shm.map(|(_, registration)| registration),
            native: native.map(|(route, registration)| (self.transports.mark(route), registration)),
            on_device: device.is_some(),
        };
        let block = Arc::new(block);
        let region = self.rma.regions.insert(Region {
            block: block.clone(),
            flags,
            device,
            registrations,
            counts: Counts::default(),
            outstanding: 0,
            serving: 0,
            farewell: None,
        });
        self.rma.on_networks += usize::from(native.is_some());
        // A thread that sleeps on this context has to arm again, since a NIC's write will not wake it.
        self.vigil.stirred |= native.is_some();
        if device.is_some() {
            self.rma.on_devices.push(region);
            self.peers.allow_direct_sends(false);
        }
        let extent = (block.bytes.as_ptr().expose_provenance() as u64, block.bytes.len() as u64);
        let key = Key::new(self.rma.mark, region.data().as_ffi(), extent, flags, reach);
        Ok(Registered { key: key.in_domain(if by_nic { Domain::Nic } else { Domain::Cpu }), block })
    }

    /// The block, and the transport that allocated it.
    fn block_for(&mut self, memory: Memory) -> Result<(Block, Option<Route>)> {
        match memory {
            Memory::Given(block) => Ok((block, None)),
            Memory::Borrowed(bytes, _) => Ok((Block { bytes, place: 0, owner: Box::new(()) }, None)),
            Memory::Allocate(len) => {
                let allocated = self.transports.routes().into_iter().find_map(|route| {
                    Some(
                        self.transports
                            .get(route)
                            .allocate(len)
                            .transpose()?
                            .map(|block| (block, Some(route))),
                    )
                });
                allocated.unwrap_or_else(|| Ok((Private::allocate(len)?, None)))
            }
        }
    }

    /// Registers memory with shm, and with the best other transport that takes it.
    ///
    /// # Safety
    ///
    /// As [`Btl::register`](corewire_btl::Btl::register).
    unsafe fn expose(
        &mut self,
        mut exposure: Exposure,
        allocation: Option<(Route, u64)>,
    ) -> Result<[Option<(Route, Registration)>; 2]> {
        let (on_host, networks) =
            (exposure.device.is_none(), self.transports.added_routes().collect::<Vec<_>>());
        let by_shm = on_host && self.transports.shm.is_some();
        let mut register = |route| -> Result<_> {
            exposure.place = allocation.filter(|&(allocator, _)| allocator == route).map(|(_, place)| place);
            // SAFETY: the caller's promise.
            let registration = unsafe { self.transports.get(route).register(&exposure) }?;
            Ok(registration.map(|registration| (route, registration)))
        };
        let shm = if by_shm { register(Route::SHM)? } else { None };
        // Host memory that a network refuses, perhaps for want of memory to pin, is still reached by messages.
        let mut natives = networks.into_iter().filter_map(|route| {
            register(route)
                .inspect_err(|error| log::warn!("a network has refused a region: {error}"))
                .transpose()
        });
        Ok([shm, natives.find(|native| native.is_ok() || !on_host).transpose()?])
    }

    fn runs_atomics(&mut self, registration: Option<(Route, Registration)>) -> bool {
        !self.rma.emulate
            && registration
                .is_some_and(|(route, registration)| self.transports.get(route).offers_atomics(&registration))
    }

    /// The mark and the name of the transport that would be the primary of a window over `group`, as far as this
    /// member can tell: one that runs atomics on its region, and reaches every member. A NIC is not proposed for
    /// members that all have another route.
    pub fn primary_for(
        &mut self,
        group: &[Peer],
        own: Peer,
        key: &Key,
    ) -> Result<(u64, &'static str), String> {
        let mut why = "no transport runs atomics on its memory".to_owned();
        for registration in [key.shm_registration().map(|native| (Route::SHM, native)), self.registrar(key)] {
            let Some((route, _)) = registration.filter(|_| self.runs_atomics(registration)) else { continue };
            let name = self.transports.attributes(route).name;
            let is_routed =
                |engine: &Self, peer| engine.peers.find(peer).is_some_and(|state| state.route == route);
            let aside = route != Route::SHM && group.iter().any(|&peer| is_routed(self, peer));
            let stray = group.iter().position(|&peer| {
                let reached = is_routed(self, peer)
                    || (route == Route::SHM && peer == own)
                    || (aside && self.reach_aside(peer, route).is_ok());
                !reached
            });
            match stray {
                Some(member) => why = format!("{name} does not reach member {member} from it"),
                None => return Ok((self.transports.mark(route), name)),
            }
        }
        Err(why)
    }

    /// Ends access to a region. It takes `completion` if it answers queued.
    pub fn deregister(&mut self, id: u64, completion: &mut Option<Completion>) -> Result<Status> {
        let key = self.own_region(id)?;
        self.rma.regions[key].farewell = Some(None);
        if self.retire(key) {
            return Ok(Status::Done);
        }
        self.rma.regions[key].farewell = Some(completion.take());
        Ok(Status::Queued)
    }

    /// The name of the region that `key` is for, if it is this context's.
    pub fn own_id(&self, key: &Key) -> Result<u64> {
        (key.owner() == self.rma.mark)
            .then(|| key.region())
            .ok_or_else(|| error!(Invalid, "the region belongs to another context"))
    }

    /// The counts of one region, or of all that there have ever been.
    pub fn counts(&mut self, id: Option<u64>) -> Result<Counts> {
        let (counts, landed) = match id {
            None => {
                let routes = self.transports.routes().into_iter();
                (self.rma.total, routes.map(|route| self.transports.get(route).landed(None)).sum::<u64>())
            }
            Some(id) => {
                let region = &self.rma.regions[self.own_region(id)?];
                if !region.flags.contains(RegionFlags::COUNTED) {
                    return Err(error!(
                        Invalid,
                        "the region keeps no counts: it was not made with the counted flag"
                    ));
                }
                let registrations = region.registrations.iter().flatten();
                (
                    region.counts,
                    registrations
                        .map(|(route, native)| self.transports.get(*route).landed(Some(native)))
                        .sum(),
                )
            }
        };
        Ok(Counts { received: counts.received + landed, ..counts })
    }

    /// Whether every operation that has the region as its local buffer is complete.
    pub fn is_region_idle(&self, id: u64) -> Result<bool> {
        Ok(self.rma.regions[self.own_region(id)?].outstanding == 0)
    }

    #[inline]
    pub(super) fn own_region(&self, id: u64) -> Result<RegionKey> {
        self.live_region(id).ok_or_else(|| error!(Invalid, "region {id:#x} is not registered"))
    }

    #[inline]
    pub(super) fn live_region(&self, id: u64) -> Option<RegionKey> {
        let key = key_named(id);
        self.rma.regions.get(key).is_some_and(|region| region.farewell.is_none()).then_some(key)
    }

    /// Adds one to the count that `which` picks, if the region keeps counts.
    #[inline]
    pub(super) fn count(&mut self, key: RegionKey, which: fn(&mut Counts) -> &mut u64) {
        let region = &mut self.rma.regions[key];
        if region.flags.contains(RegionFlags::COUNTED) {
            *which(&mut region.counts) += 1;
            *which(&mut self.rma.total) += 1;
        }
    }

    /// Whether another thread may be asleep on this context, waiting for the region's counts.
    #[inline]
    pub(super) fn may_be_awaited(&self, key: RegionKey) -> bool {
        matches!(self.notices, Notices::Shared { .. })
            && self.rma.regions[key].flags.contains(RegionFlags::COUNTED)
    }

    /// Goes on with a deregistration, if an operation that has just ended was holding one up.
    #[inline]
    pub(super) fn let_go_of(&mut self, key: RegionKey) {
        if self.rma.regions[key].farewell.is_some() {
            self.retire(key);
        }
    }

    pub(in crate::engine) fn pump_retiring(&mut self) {
        for key in std::mem::take(&mut self.rma.retiring) {
            if self.rma.regions.contains_key(key) {
                self.retire(key);
            }
        }
    }

    /// Removes a deregistered region, unless something still uses it. Returns whether it has gone.
    #[cold]
    fn retire(&mut self, key: RegionKey) -> bool {
        let region = &mut self.rma.regions[key];
        let closed = self.transports.closed;
        let [_, native] = region.registrations.each_mut().map(|registration| {
            registration.take_if(|(route, native)| {
                // SAFETY: it is that transport's registration, and is forgotten as soon as this returns true.
                closed || unsafe { self.transports.get(*route).deregister(native) }
            })
        });
        self.rma.on_networks -= usize::from(native.is_some());
        let exposed = region.registrations.iter().any(Option::is_some);
        if exposed && !self.rma.retiring.contains(&key) {
            self.rma.retiring.push(key);
        }
        let unused = !exposed && region.outstanding + region.serving == 0;
        if unused {
            if region.device.is_some() {
                self.rma.on_devices.retain(|&other| other != key);
                self.peers.allow_direct_sends(self.rma.on_devices.is_empty() && self.halt.is_none());
            }
            let completion = self.rma.regions.remove(key).and_then(|region| region.farewell.flatten());
            self.notices.complete(completion, Ok(()));
        }
        unused
    }
}
