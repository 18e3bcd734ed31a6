//! This context's own regions, from their registration with the transports until nothing uses them.

use std::{ptr::NonNull, sync::Arc};

use corewire_btl::{Block, Device, Exposure, Registration, Result, error};

use super::Rma;
use crate::{
    completion::{Completion, Status},
    endpoint::{Endpoints, Pending, transports::Route},
    limits,
    memory::{
        blocks::Private,
        key::{Domain, Key, Reach, RegionFlags},
        memcheck,
        regions::{Counts, RegionKey},
    },
    table::id_of,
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

/// A region's registrations: for local peers, and with one network.
type Registrations = [Option<(Route, Registration)>; 2];

pub(super) struct Exposed {
    registrations: Registrations,
    /// Runs when a deregistration that was queued has ended.
    completion: Option<Completion>,
}

impl Rma {
    /// # Safety
    ///
    /// Given memory stays valid until the block is dropped.
    pub unsafe fn register(
        &mut self,
        endpoints: &mut Endpoints,
        memory: Memory,
        flags: RegionFlags,
    ) -> Result<(Key, Arc<Block>)> {
        endpoints.check_running()?;
        let (device, is_reusable) = match memory {
            Memory::Borrowed(_, device) => (device, true),
            _ => (None, false),
        };
        let (block, allocator) = block_for(endpoints, memory)?;
        if device.is_none() {
            self.regions.check_host_memory(block.bytes)?;
        }
        let mut exposure = Exposure::new(block.bytes);
        (exposure.device, exposure.reusable) = (device, is_reusable);
        [exposure.readable, exposure.writable, exposure.atomics, exposure.counted] =
            [RegionFlags::READ, RegionFlags::WRITE, RegionFlags::ATOMIC, RegionFlags::COUNTED]
                .map(|flag| flags.contains(flag));
        // SAFETY: the region holds the block until the transports have let go of it.
        let registrations @ [local, native] =
            unsafe { expose(endpoints, exposure, allocator.map(|route| (route, block.place))) }?;
        if device.is_none() && flags.intersects(RegionFlags::WRITE | RegionFlags::ATOMIC) {
            memcheck::written_from_outside(block.bytes);
        }
        if native.is_some() {
            self.on_networks += 1;
            // A thread that sleeps on this context has to arm again, since a NIC's write will not wake it.
            endpoints.pending |= Pending::NETWORK_WORK;
        }

        let block = Arc::new(block);
        let region = self.regions.insert(block.clone(), flags, device);
        self.exposed.insert(region, Exposed { registrations, completion: None });
        let reach = Reach {
            local: local.map(|(_, registration)| registration),
            is_mapped: allocator == Some(Route::LOCAL),
            native: native.map(|(route, registration)| (endpoints.transports.mark(route), registration)),
            on_device: device.is_some(),
        };
        // No CPU can run atomics on device memory, so there the NIC needs no invitation.
        let by_nic = (flags.contains(RegionFlags::NIC_ATOMICS) || device.is_some())
            && self.runs_atomics(endpoints, native);
        let extent = (block.bytes.as_ptr().expose_provenance() as u64, block.bytes.len() as u64);
        let key = Key::new(self.mark, id_of(region), extent, flags, reach);
        Ok((key.in_domain(if by_nic { Domain::Nic } else { Domain::Cpu }), block))
    }

    /// Ends access to a region. It takes `completion` if it answers queued.
    pub fn deregister(
        &mut self,
        endpoints: &mut Endpoints,
        id: u64,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let key = self.regions.named(id)?;
        self.regions[key].is_retired = true;
        if self.retire(endpoints, key) {
            return Ok(Status::Done);
        }
        self.exposed[key].completion = completion.take();
        Ok(Status::Queued)
    }

    /// The id of the region that `key` is for, if it is this context's.
    #[inline]
    pub fn own_id(&self, key: &Key) -> Result<u64> {
        (key.owner() == self.mark)
            .then(|| key.region())
            .ok_or_else(|| error!(Invalid, "the region belongs to another context"))
    }

    /// The counts of one region, or of all that there have ever been, with the puts that the transports have landed.
    pub fn counts(&self, Endpoints { transports, .. }: &mut Endpoints, id: Option<u64>) -> Result<Counts> {
        let (counts, landed): (_, u64) = match id.map(|id| self.regions.named(id)).transpose()? {
            None => (
                self.regions.total,
                transports.routes().into_iter().map(|route| transports.get(route).landed(None)).sum(),
            ),
            Some(key) if self.regions[key].flags.contains(RegionFlags::COUNTED) => {
                let registrations = self.exposed[key].registrations.iter().flatten();
                (
                    self.regions[key].counts,
                    registrations.map(|(route, own)| transports.get(*route).landed(Some(own))).sum(),
                )
            }
            Some(_) => {
                return Err(error!(
                    Invalid,
                    "the region keeps no counts: it was not made with the counted flag"
                ));
            }
        };
        Ok(Counts { received: counts.received + landed, ..counts })
    }

    /// Goes on with the deregistrations that wait for a transport.
    pub fn pump_retiring(&mut self, endpoints: &mut Endpoints) {
        for key in std::mem::take(&mut self.retiring) {
            if self.exposed.contains_key(key) {
                self.retire(endpoints, key);
            }
        }
    }

    /// Goes on with a deregistration, if an operation that has just ended was holding one up.
    #[inline]
    pub(super) fn let_go_of(&mut self, endpoints: &mut Endpoints, key: RegionKey) {
        if self.regions[key].is_retired {
            self.retire(endpoints, key);
        }
    }

    /// Removes a deregistered region, unless something still uses it. Returns whether it has gone.
    #[cold]
    fn retire(&mut self, endpoints: &mut Endpoints, key: RegionKey) -> bool {
        let (region, registrations) = (&self.regions[key], &mut self.exposed[key].registrations);
        let is_closed = endpoints.transports.is_closed;
        // Operations that have yet to be posted share a network's registration. The last of them comes back here.
        if !is_closed && region.outstanding > 0 && registrations[1].is_some() {
            return false;
        }
        let [_, native] = registrations.each_mut().map(|registration| {
            registration.take_if(|(route, own)| {
                // SAFETY: it is that transport's registration, and is forgotten as soon as this returns true.
                is_closed || unsafe { endpoints.transports.get(*route).deregister(own) }
            })
        });
        self.on_networks -= usize::from(native.is_some());
        if registrations.iter().any(Option::is_some) {
            endpoints.pending |= Pending::PROTOCOL;
            self.retiring.extend((!self.retiring.contains(&key)).then_some(key));
            return false;
        }
        let is_unused = region.outstanding + region.serving == 0;
        if is_unused {
            self.regions.remove(key);
            endpoints.complete(self.exposed.remove(key).and_then(|exposed| exposed.completion), Ok(()));
        }
        is_unused
    }
}

/// The block, and the transport that allocated it.
fn block_for(Endpoints { transports, .. }: &mut Endpoints, memory: Memory) -> Result<(Block, Option<Route>)> {
    let len = match memory {
        Memory::Given(block) => return Ok((block, None)),
        Memory::Borrowed(bytes, _) => return Ok((Block { bytes, place: 0, owner: Box::new(()) }, None)),
        Memory::Allocate(len) => len,
    };
    for route in transports.routes() {
        if let Some(block) = transports.get(route).allocate(len)? {
            return Ok((block, Some(route)));
        }
    }
    Ok((Private::allocate(len)?, None))
}

/// Registers memory for local peers, and with the best network that takes it.
///
/// # Safety
///
/// As [`Btl::register`](corewire_btl::Btl::register).
unsafe fn expose(
    Endpoints { transports, .. }: &mut Endpoints,
    mut exposure: Exposure,
    allocation: Option<(Route, u64)>,
) -> Result<Registrations> {
    let is_on_host = exposure.device.is_none();
    // Other memory than its own is of use to that transport only for large gets.
    let is_of_use = |&local: &Route| {
        allocation.is_some_and(|(allocator, _)| allocator == local) || exposure.bytes.len() > limits::SMALL
    };
    let (local, networks) =
        (transports.local().filter(|_| is_on_host).filter(is_of_use), Vec::from_iter(transports.networks()));
    let mut register = |route| -> Result<_> {
        exposure.place = allocation.filter(|&(allocator, _)| allocator == route).map(|(_, place)| place);
        // SAFETY: the caller's promise.
        Ok(unsafe { transports.get(route).register(&exposure) }?.map(|registration| (route, registration)))
    };
    let (local, mut refusal) = (local.map_or(Ok(None), &mut register)?, None);
    for route in networks {
        match register(route) {
            Ok(None) => {}
            Ok(native) => return Ok([local, native]),
            Err(error) => {
                log::warn!("a network has refused a region: {error}");
                refusal.get_or_insert(error);
            }
        }
    }
    // Host memory that is refused, perhaps for want of memory to pin, is still reached by messages.
    refusal.filter(|_| !is_on_host).map_or(Ok([local, None]), Err)
}
