//! The user's memory as the NIC knows it: the registration cache, the keys that peers get, and the counts.
//!
//! Each region or loan has a key of its own, which ends with it: a window's, or else a whole registration's.

use std::{
    collections::{HashMap, hash_map::Entry},
    ptr::NonNull,
    sync::Arc,
};

use corewire_btl::{self as btl, ErrorKind, Exposure, Registration, Result, error, params::Config};
use corewire_ibverbs_sys::*;
use corewire_rcache::{Cache, Lease, Pinner, Rights};

use crate::{
    nic::{Device, MemoryRegion, Remote},
    windows::{Pooled, Windows},
};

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
    /// Whether a fork leaves the user's pinned pages where they are.
    is_fork_safe: bool,
}

fn access_flags(rights: Rights) -> ibv_access_flags {
    let flags = [
        (Rights::LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE),
        (Rights::REMOTE_READ, IBV_ACCESS_REMOTE_READ),
        (Rights::REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE),
        (Rights::REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC),
        (Rights::WINDOWS, IBV_ACCESS_MW_BIND),
    ];
    flags.into_iter().filter(|(right, _)| rights.contains(*right)).map(|(_, flag)| flag).sum()
}

impl Pinner for Registrar {
    /// With what it takes of the allowance.
    type Pin = (MemoryRegion, usize);

    fn pin(&mut self, bytes: NonNull<[u8]>, rights: Rights, owner: Option<btl::Device>) -> Result<Self::Pin> {
        let cost = if owner.is_none() { bytes.len() } else { 0 };
        if owner.is_none() && !self.is_fork_safe {
            return Err(error!(Unsupported, "a fork could corrupt registered memory"));
        } else if cost > self.allowance {
            return Err(error!(Limit, "the rest is kept for the transport's own buffers"));
        }
        // SAFETY: the cache pins only what a caller has lent, with the rights that it has given.
        let region = unsafe { MemoryRegion::register(&self.device, bytes, owner, access_flags(rights)) };
        let region = region.map_err(|error| match owner.filter(|_| error.kind() != ErrorKind::Limit) {
            Some(owner) => error.within(format_args!("the NIC does not reach {owner}")),
            None => error,
        })?;
        self.allowance -= cost;
        Ok((region, cost))
    }

    fn unpin(&mut self, (_, cost): Self::Pin) {
        self.allowance += cost;
    }
}

struct Exposed {
    /// Without one, the key is the registration's.
    window: Option<Pooled>,
    lease: Lease,
    /// The registration is the cache's, and gives peers no right.
    is_cached: bool,
    landed: u64,
}

pub struct Regions {
    /// It comes first, since a registration cannot end while a window is open on it.
    exposed: HashMap<u32, Exposed>,
    pub windows: Windows,
    pub cache: Cache<Registrar>,
    last_id: u32,
    landed: u64,
}

impl Regions {
    /// They pin at most `allowance` bytes of host memory.
    pub fn new(device: &Arc<Device>, windows: Windows, allowance: usize, config: &Config) -> Result<Self> {
        let is_fork_safe = corewire_rcache::fork::may_pin_user_memory()?;
        let cache = Cache::new(Registrar { device: device.clone(), allowance, is_fork_safe }, config)?;
        // Ids start near their wrap, so that every run crosses it.
        Ok(Self { exposed: HashMap::new(), windows, cache, last_id: u32::MAX - 2, landed: 0 })
    }

    pub fn expose(&mut self, exposure: &Exposure) -> Result<Key> {
        let has_atomics = exposure.atomics && self.cache.pinner.device.has_atomics();
        let mut rights = Rights::of(exposure);
        rights.set(Rights::REMOTE_ATOMIC, has_atomics);
        let (window, lease, is_cached) = match (self.expose_cached(exposure, rights), exposure.lent_to) {
            (Some((window, lease)), _) => (window, lease, true),
            (None, Some(_)) => (None, self.cache.lend(exposure.bytes)?, false),
            (None, None) => (None, self.cache.expose(exposure.bytes, rights, exposure.device)?, false),
        };
        let key = window.as_ref().map_or(self.cache.pin(&lease).0.rkey, |pooled| pooled.window.rkey);
        let start = Remote { address: exposure.bytes.addr().get() as u64, key };
        // An id is not used again soon, so a count that arrives late goes to no other region.
        self.last_id = self.last_id.wrapping_add(1);
        while self.exposed.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        self.exposed.insert(self.last_id, Exposed { window, lease, is_cached, landed: 0 });
        Ok(Key { start, id: self.last_id, has_atomics })
    }

    /// Exposes memory by a registration that outlasts the key, if the cache can keep one.
    fn expose_cached(&mut self, exposure: &Exposure, rights: Rights) -> Option<(Option<Pooled>, Lease)> {
        let (bytes, remote) = (exposure.bytes, rights & Rights::REMOTE);
        if !exposure.reusable || exposure.device.is_some() || !self.windows.may_cover(bytes.len()) {
            return None;
        }
        // The kernel pins for writing whatever may have a window, so it may as well serve every use.
        let lease = self.cache.acquire_kept(bytes, Rights::LOCAL_WRITE | Rights::WINDOWS)?;
        if remote.is_empty() {
            return Some((None, lease));
        }
        // SAFETY: the caller has given these rights, and the window is closed before the lease ends.
        let window = unsafe { self.windows.open(&self.cache.pin(&lease).0, bytes, access_flags(remote)) };
        if window.is_none() {
            self.cache.release(lease);
            return None;
        }
        Some((window, lease))
    }

    /// Ends a key. Returns false while it cannot, because puts and gets of this side's are using its registration.
    pub fn withdraw(&mut self, key: Key) -> bool {
        let Entry::Occupied(entry) = self.exposed.entry(key.id) else { return true };
        if !entry.get().is_cached && !self.cache.revoke(&entry.get().lease) {
            return false;
        }
        let Exposed { window, lease, .. } = entry.remove();
        if let Some(window) = window {
            self.windows.close(window, &self.cache.pin(&lease).0);
        }
        self.cache.release(lease);
        true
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
