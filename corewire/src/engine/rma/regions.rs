//! This context's own regions, from their registration until nothing uses them.

use std::sync::Arc;

use corewire_btl::{Block, Device, Exposure, Registration, Result, error};
use slotmap::Key as _;

use super::{Memory, RegionKey};
use crate::{
    Counts, Key, RegionFlags, Status,
    engine::{Engine, key_named, notices::Completion, transports::Route},
    key::{Domain, Reach},
};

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
    pub registrations: [Option<(Route, Registration)>; 2],
    /// Without the puts that the transport has counted.
    pub counts: Counts,
    /// This context's operations that have it as their local buffer.
    pub outstanding: usize,
    /// Peers' transfers into or out of it.
    pub serving: usize,
    /// Set once it is deregistered. It is gone when nothing uses it any more.
    pub farewell: Option<Option<Completion>>,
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

        if device.is_none() && flags.intersects(RegionFlags::WRITE | RegionFlags::ATOMIC) {
            crate::memcheck::written_from_outside(block.bytes);
        }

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
        let mut refusal = None;
        for route in networks {
            match register(route) {
                Ok(None) => {}
                Ok(native) => return Ok([shm, native]),
                Err(error) => {
                    log::warn!("a network has refused a region: {error}");
                    refusal.get_or_insert(error);
                }
            }
        }
        // Host memory that is refused, perhaps for want of memory to pin, is still reached by messages.
        refusal.filter(|_| !on_host).map_or(Ok([shm, None]), Err)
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
        // Operations that have yet to be posted share a network's registration. The last of them comes back here.
        if !closed && region.outstanding > 0 && region.registrations[1].is_some() {
            return false;
        }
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
