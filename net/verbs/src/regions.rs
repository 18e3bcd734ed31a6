//! The user's memory as the NIC knows it: the registration cache, the keys that peers get, and the counts.

use std::{collections::HashMap, ptr::NonNull, sync::Arc};

use corewire_btl::{self as btl, ErrorKind, Exposure, Registration, Result, error, params::Config};
use corewire_ibverbs_sys::*;
use corewire_rcache::{Cache, Lease, Pinner, Refusal, Rights};

use crate::nic::{Device, MemoryRegion, Remote};

/// What a peer needs to reach a region.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub start: Remote,
    /// Names the region to its owner, in the immediate word of a counted put.
    pub id: u32,
    pub has_atomics: bool,
}

impl From<&Registration> for Key {
    #[inline(always)]
    fn from(&[address, key, id, has_atomics]: &Registration) -> Self {
        Self { start: Remote { address, key: key as u32 }, id: id as u32, has_atomics: has_atomics != 0 }
    }
}

impl From<Key> for Registration {
    fn from(Key { start, id, has_atomics }: Key) -> Self {
        [start.address, start.key.into(), id.into(), has_atomics.into()]
    }
}

pub struct Registrar {
    device: Arc<Device>,
    /// The bytes of host memory that it may yet pin. It stops short of the limit, so that peers can still connect.
    allowance: usize,
}

impl Pinner for Registrar {
    /// With what it takes of the allowance.
    type Pin = (MemoryRegion, usize);

    fn pin(
        &mut self,
        bytes: NonNull<[u8]>,
        rights: Rights,
        owner: Option<btl::Device>,
    ) -> Result<Self::Pin, Refusal> {
        let flags = [
            (Rights::LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE),
            (Rights::REMOTE_READ, IBV_ACCESS_REMOTE_READ),
            (Rights::REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE),
            (Rights::REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC),
        ];
        let access =
            flags.into_iter().filter(|(right, _)| rights.contains(*right)).map(|(_, flag)| flag).sum();
        let cost = if owner.is_none() { bytes.len() } else { 0 };
        if cost > self.allowance {
            return Err(Refusal::Shortage(error!(Limit, "the rest is kept for the transport's own buffers")));
        }
        let start = bytes.as_ptr().expose_provenance();
        let range = start..start + bytes.len();
        // SAFETY: the cache pins only what a caller has lent, with the rights that it has given.
        let region = unsafe {
            match owner {
                Some(btl::Device::DmaBuf { descriptor, base, .. }) => {
                    MemoryRegion::of_dma_buf(&self.device, (descriptor, base), range, access)
                }
                _ => MemoryRegion::new(&self.device, range, access),
            }
        };
        let region = region.map_err(|error| match (error.kind(), owner) {
            (ErrorKind::Limit, _) => Refusal::Shortage(error),
            (_, None) => Refusal::Final(error),
            (_, Some(owner)) => Refusal::Final(error.within(format_args!("the NIC does not reach {owner}"))),
        })?;
        self.allowance -= cost;
        Ok((region, cost))
    }

    fn unpin(&mut self, (_, cost): Self::Pin) {
        self.allowance += cost;
    }
}

struct Exposed {
    lease: Lease,
    landed: u64,
}

pub struct Regions {
    pub cache: Cache<Registrar>,
    exposed: HashMap<u32, Exposed>,
    last_id: u32,
    landed: u64,
}

impl Regions {
    /// They pin at most `allowance` bytes of host memory.
    pub fn new(device: &Arc<Device>, allowance: usize, config: &Config) -> Result<Self> {
        let cache = Cache::new(Registrar { device: device.clone(), allowance }, config)?;
        // Ids start near their wrap, so that every run crosses it.
        Ok(Self { cache, exposed: HashMap::new(), last_id: u32::MAX - 2, landed: 0 })
    }

    pub fn expose(&mut self, exposure: &Exposure) -> Result<Key> {
        let has_atomics = exposure.atomics && self.cache.pinner().device.has_atomics();
        let mut rights = Rights::of(exposure);
        rights.set(Rights::REMOTE_ATOMIC, has_atomics);
        let lease = self.cache.acquire(exposure.bytes, rights, exposure.device, exposure.reusable)?;
        let start = Remote {
            address: exposure.bytes.addr().get() as u64,
            key: self.cache.pin(&lease).0.remote_key(),
        };
        // An id is not used again soon, so a count that arrives late goes to no other region.
        self.last_id = self.last_id.wrapping_add(1);
        while self.exposed.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        self.exposed.insert(self.last_id, Exposed { lease, landed: 0 });
        Ok(Key { start, id: self.last_id, has_atomics })
    }

    pub fn withdraw(&mut self, key: Key) {
        if let Some(region) = self.exposed.remove(&key.id) {
            self.cache.release(region.lease);
        }
    }

    /// Counts a put to the region `id`, which is a peer's input.
    pub fn count(&mut self, id: u32) {
        self.landed += 1;
        if let Some(region) = self.exposed.get_mut(&id) {
            region.landed += 1;
        }
    }

    /// The counted puts to one region, or to all that there have been.
    pub fn landed(&self, key: Option<Key>) -> u64 {
        key.map_or(self.landed, |key| self.exposed.get(&key.id).map_or(0, |region| region.landed))
    }
}
