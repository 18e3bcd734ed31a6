//! The user's memory: regions that peers reach, and the local ends of puts and gets. All go through the cache.

use std::{collections::HashMap, io, mem, ptr::NonNull};

use corewire_btl::{Device, Exposure, Registration, Result, params::Config};
use corewire_fabric::{Descriptor, Endpoint, Local, Region, Registrar, sys::*};
use corewire_rcache::{Cache, Lease, Pinner, Refusal, Rights};

use crate::{atomics::Atomics, defects};

/// The words of a [`Registration`].
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub key: u64,
    /// What the provider calls the first byte.
    pub address: u64,
    /// The owner's name for it, which a counted put carries as immediate data.
    pub number: u32,
    /// Whether puts go natively. They do not if they must be counted and cannot be.
    pub takes_puts: bool,
    pub atomics: Atomics,
}

impl From<&Registration> for Target {
    fn from(&[key, address, packed, atomics]: &Registration) -> Self {
        Self { key, address, number: packed as u32, takes_puts: packed >> 32 != 0, atomics: Atomics(atomics) }
    }
}

impl From<Target> for Registration {
    fn from(Target { key, address, number, takes_puts, atomics }: Target) -> Self {
        [key, address, u64::from(number) | u64::from(takes_puts) << 32, atomics.0]
    }
}

pub struct Regions {
    registrar: Registrar,
    /// The endpoint has been left open, and may be using them.
    pub are_leaked: bool,
}

impl Pinner for Regions {
    type Pin = Region;

    fn pin(
        &mut self,
        bytes: NonNull<[u8]>,
        rights: Rights,
        device: Option<Device>,
    ) -> Result<Region, Refusal> {
        // A local buffer is the source of a write, and the destination of a read.
        let grants = [
            (Rights::LOCAL_READ, FI_WRITE),
            (Rights::LOCAL_WRITE, FI_READ),
            (Rights::REMOTE_READ, FI_REMOTE_READ),
            (Rights::REMOTE_WRITE, FI_REMOTE_WRITE),
            (Rights::REMOTE_ATOMIC, FI_REMOTE_READ | FI_REMOTE_WRITE),
        ];
        let access =
            grants.iter().filter(|(right, _)| rights.contains(*right)).fold(0, |all, (_, one)| all | one);
        // SAFETY: the port keeps the cache beside the endpoint, and pins nothing once that is closed.
        unsafe { self.registrar.register(bytes, device, access) }.map_err(|code| {
            Refusal::system("register memory with libfabric", io::Error::from_raw_os_error(code.0))
        })
    }

    fn unpin(&mut self, region: Region) {
        if self.are_leaked {
            mem::forget(region);
        }
    }
}

pub struct Memory {
    pub cache: Cache<Regions>,
    exposed: HashMap<u32, (Lease, u64)>,
    next_number: u32,
    /// How many counted puts have landed in all the regions that there have been.
    landed: u64,
    /// What the provider has.
    pub atomics: Atomics,
    pub has_rma: bool,
    has_immediate_data: bool,
    pins_host_buffers: bool,
    pins_device_buffers: bool,
}

impl Memory {
    pub fn new(endpoint: &Endpoint, config: &Config) -> Result<Self> {
        let info = endpoint.info();
        Ok(Self {
            cache: Cache::new(Regions { registrar: endpoint.registrar(), are_leaked: false }, config)?,
            exposed: HashMap::new(),
            next_number: u32::MAX - 2,
            landed: 0,
            atomics: Atomics::of(endpoint),
            has_rma: info.can(FI_RMA),
            has_immediate_data: info.domain().cq_data_size >= size_of::<u32>()
                && !defects::has_broken_immediate_data(info),
            pins_host_buffers: info.demands(FI_MR_LOCAL),
            pins_device_buffers: info.demands(FI_MR_HMEM),
        })
    }

    /// Whether the provider moves data to and from memory in that place.
    pub fn reaches(&self, device: Option<Device>) -> bool {
        self.has_rma && device.is_none_or(|device| self.cache.pinner().registrar.reaches(device))
    }

    pub fn expose(&mut self, exposure: &Exposure) -> Result<Option<Target>> {
        let Exposure { bytes, device, .. } = *exposure;
        let is_target = exposure.readable || exposure.writable || exposure.atomics;
        if !is_target || bytes.is_empty() || !self.reaches(device) {
            return Ok(None);
        }
        let lease = self.cache.acquire(bytes, Rights::of(exposure), device, exposure.reusable)?;
        while self.exposed.contains_key(&self.next_number) {
            self.next_number = self.next_number.wrapping_add(1);
        }
        let region = self.cache.pin(&lease);
        let target = Target {
            key: region.key(),
            address: region.remote_address(bytes.addr().get()),
            number: self.next_number,
            takes_puts: !exposure.counted || self.has_immediate_data,
            atomics: if exposure.atomics { self.atomics } else { Atomics::default() },
        };
        self.exposed.insert(target.number, (lease, 0));
        self.next_number = self.next_number.wrapping_add(1);
        Ok(Some(target))
    }

    pub fn withdraw(&mut self, target: Target) {
        if let Some((lease, _)) = self.exposed.remove(&target.number) {
            self.cache.release(lease);
        }
    }

    /// Counts a put that carried `number`.
    pub fn count(&mut self, number: u32) {
        if let Some((_, landed)) = self.exposed.get_mut(&number) {
            *landed += 1;
            self.landed += 1;
        }
    }

    pub fn landed(&self, target: Option<Target>) -> u64 {
        target.map_or(self.landed, |target| self.exposed.get(&target.number).map_or(0, |&(_, landed)| landed))
    }

    pub fn landed_by_region(&self) -> HashMap<u32, u64> {
        self.exposed.iter().map(|(&number, &(_, landed))| (number, landed)).collect()
    }

    /// Makes `bytes` the local end of a put or a get, registering them if the provider demands it.
    pub fn lend(
        &mut self,
        bytes: NonNull<[u8]>,
        rights: Rights,
        device: Option<Device>,
    ) -> Result<(Local, Option<Lease>)> {
        let (is_needed, rights) = match device {
            None => (false, rights),
            // Its addresses mean nothing to the provider without its descriptor.
            Some(Device::DmaBuf { .. }) => (true, rights),
            // A device's pages are writable, so one registration can serve both puts and gets.
            Some(_) => (self.pins_device_buffers, Rights::LOCAL_WRITE),
        };
        // `FI_MR_LOCAL` speaks of every local buffer.
        if !(is_needed || self.pins_host_buffers) {
            return Ok((Local { bytes, descriptor: Descriptor::NONE }, None));
        }
        let lease = self.cache.acquire(bytes, rights, device, true)?;
        Ok((Local { bytes, descriptor: self.cache.pin(&lease).descriptor() }, Some(lease)))
    }
}
