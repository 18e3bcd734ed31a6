//! The table of this context's regions: their memory, rights and counts, and what is using each.

use std::{
    ops::{Index, IndexMut},
    ptr::NonNull,
    sync::Arc,
};

use corewire_btl::{Block, Device, Error, Result, error};
use slotmap::{SecondaryMap, new_key_type};

use super::key::RegionFlags;
use crate::{
    limits,
    memory::view::View,
    table::{Table, key_of},
};

new_key_type! {
    pub struct RegionKey;
}

/// What a counted region has been through. Both counts only grow, and each operation counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The puts from it that are locally complete.
    pub sent: u64,
    /// The puts to it, and the gets into it, whose data is visible.
    pub received: u64,
}

pub struct Region {
    pub block: Arc<Block>,
    pub flags: RegionFlags,
    pub device: Option<Device>,
    /// Without the puts that a transport has counted.
    pub counts: Counts,
    /// This context's operations that have it as their local buffer.
    pub outstanding: usize,
    /// Peers' transfers into or out of it.
    pub serving: usize,
    /// It has been deregistered, and is gone once nothing uses it.
    pub is_retired: bool,
}

/// Why a peer's access is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    Stale,
    Forbidden,
}

#[derive(Default)]
pub struct Regions {
    /// The start and the length of a range in which every small buffer starts that reaches into device memory.
    device_hull: (usize, usize),
    table: Table<RegionKey, Region>,
    on_devices: SecondaryMap<RegionKey, ()>,
    /// The counts of all regions that there have ever been.
    pub total: Counts,
}

impl Regions {
    pub fn insert(&mut self, block: Arc<Block>, flags: RegionFlags, device: Option<Device>) -> RegionKey {
        let counts = Counts::default();
        let region = Region { block, flags, device, counts, outstanding: 0, serving: 0, is_retired: false };
        let key = self.table.insert(region);
        if device.is_some() {
            self.on_devices.insert(key, ());
            self.measure_devices();
        }
        key
    }

    pub fn remove(&mut self, key: RegionKey) {
        self.table.remove(key);
        if self.on_devices.remove(key).is_some() {
            self.measure_devices();
        }
    }

    /// The region that the user calls `id`.
    #[inline]
    pub fn named(&self, id: u64) -> Result<RegionKey> {
        self.live(id).ok_or_else(|| error!(Invalid, "region {id:#x} is not registered"))
    }

    /// The region called `id`, which must hold the local `bytes` of an operation. With 0 there is none, and they
    /// must be host memory.
    #[inline(always)]
    pub fn holding(&self, id: u64, bytes: NonNull<[u8]>) -> Result<Option<RegionKey>> {
        if id == 0 {
            let unnamed =
                |_| error!(Invalid, "the local buffer is device memory, so its region must be named");
            return self.device_at(bytes).map(unnamed).map_or(Ok(None), Err);
        }
        let key = self.named(id)?;
        let whole = self[key].block.bytes;
        let offset = bytes.addr().get().wrapping_sub(whole.addr().get());
        match bytes.is_empty() || (offset <= whole.len() && bytes.len() <= whole.len() - offset) {
            true => Ok(Some(key)),
            false => Err(error!(Access, "the local buffer is not within the local region")),
        }
    }

    /// The same for each run of a `view`.
    pub fn holding_view(&self, id: u64, view: &View) -> Result<Option<RegionKey>> {
        match id {
            0 if self.device_hull.1 == 0 => Ok(None),
            0 => view.runs(0..view.size()).try_for_each(|run| self.holding(0, run).map(drop)).map(|()| None),
            _ => self.holding(id, view.hull()),
        }
    }

    /// Whether the local `bytes` of an operation, in the region called `id` or with 0 in none, are surely host memory for
    /// which nothing is counted.
    #[inline(always)]
    pub fn is_plain(&self, id: u64, bytes: NonNull<[u8]>) -> bool {
        if id == 0 {
            return self.device_hull.1 == 0
                || (bytes.len() <= limits::SMALL && !self.may_be_on_device([bytes]));
        }
        let is_plain =
            |region: &Region| region.device.is_none() && !region.flags.contains(RegionFlags::COUNTED);
        self.holding(id, bytes).is_ok_and(|key| key.is_some_and(|key| is_plain(&self[key])))
    }

    /// The `len` bytes at `offset` in the region `id`, if a peer may reach them with this `right`.
    #[inline(always)]
    pub fn locate(
        &self,
        id: u64,
        offset: u64,
        len: u64,
        right: RegionFlags,
    ) -> Result<(RegionKey, NonNull<[u8]>), Denial> {
        let key = self.live(id).ok_or(Denial::Stale)?;
        let Region { block, flags, device, .. } = &self[key];
        let is_within = offset.checked_add(len).is_some_and(|end| end <= block.bytes.len() as u64);
        if !is_within || !flags.contains(right) || device.is_some() {
            return Err(Denial::Forbidden);
        }
        // SAFETY: the offset is within the region.
        let first = unsafe { block.bytes.cast::<u8>().add(offset as usize) };
        Ok((key, NonNull::slice_from_raw_parts(first, len as usize)))
    }

    /// Adds one to the count that `which` picks, if the region keeps counts.
    #[inline]
    pub fn count(&mut self, key: RegionKey, which: fn(&mut Counts) -> &mut u64) {
        let region = &mut self.table[key];
        if region.flags.contains(RegionFlags::COUNTED) {
            *which(&mut region.counts) += 1;
            *which(&mut self.total) += 1;
        }
    }

    /// False if `buffers`, which are [small](limits::SMALL), are surely not device memory. It calls nothing.
    #[inline(always)]
    pub fn may_be_on_device<const N: usize>(&self, buffers: [NonNull<[u8]>; N]) -> bool {
        let (start, len) = self.device_hull;
        len > 0 && {
            std::hint::cold_path();
            buffers.iter().any(|bytes| bytes.addr().get().wrapping_sub(start) < len)
        }
    }

    /// Fails if `bytes`, which the CPU is about to touch, are known to be device memory.
    #[inline(always)]
    pub fn check_host_memory(&self, bytes: NonNull<[u8]>) -> Result<()> {
        self.device_at(bytes).map(not_for_the_cpu).map_or(Ok(()), Err)
    }

    /// The same for each run of a `view`.
    #[inline(always)]
    pub fn check_host_view(&self, view: &View) -> Result<()> {
        if self.device_hull.1 == 0 { Ok(()) } else { self.check_each_run(view) }
    }

    #[cold]
    fn check_each_run(&self, view: &View) -> Result<()> {
        view.runs(0..view.size()).try_for_each(|run| self.check_host_memory(run))
    }

    #[inline(always)]
    pub fn has_devices(&self) -> bool {
        self.device_hull.1 > 0
    }

    #[inline(always)]
    fn device_at(&self, bytes: NonNull<[u8]>) -> Option<Device> {
        self.has_devices().then(|| self.search_devices(bytes))?
    }

    #[cold]
    fn search_devices(&self, bytes: NonNull<[u8]>) -> Option<Device> {
        let mut regions = self.on_devices.keys().map(|key| &self[key]);
        regions.find(|region| overlap(extent(region.block.bytes), extent(bytes)))?.device
    }

    #[inline(always)]
    fn live(&self, id: u64) -> Option<RegionKey> {
        let key = key_of(id);
        self.table.get(key).is_some_and(|region| !region.is_retired).then_some(key)
    }

    fn measure_devices(&mut self) {
        let extents = || self.on_devices.keys().map(|key| extent(self[key].block.bytes));
        let start = extents().map(|(start, _)| start).min().unwrap_or(0).saturating_sub(limits::SMALL);
        let end = extents().map(|(start, len)| start.saturating_add(len)).max().unwrap_or(0);
        self.device_hull = (start, end - start);
    }
}

impl Index<RegionKey> for Regions {
    type Output = Region;

    #[inline(always)]
    fn index(&self, key: RegionKey) -> &Region {
        &self.table[key]
    }
}

impl IndexMut<RegionKey> for Regions {
    #[inline(always)]
    fn index_mut(&mut self, key: RegionKey) -> &mut Region {
        &mut self.table[key]
    }
}

#[inline(always)]
fn extent(bytes: NonNull<[u8]>) -> (usize, usize) {
    (bytes.addr().get(), bytes.len())
}

#[inline(always)]
fn overlap(one: (usize, usize), other: (usize, usize)) -> bool {
    one.0.max(other.0) < one.0.saturating_add(one.1).min(other.0.saturating_add(other.1))
}

#[cold]
fn not_for_the_cpu(device: Device) -> Error {
    error!(Unsupported, "the buffer is on {device}, and only a put or a get can move device memory")
}

#[cfg(test)]
mod tests {
    use corewire_btl::Gpu;

    use super::*;
    use crate::table::id_of;

    fn bytes(start: usize, len: usize) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(NonNull::without_provenance(start.try_into().unwrap()), len)
    }

    fn add(regions: &mut Regions, start: usize, device: Option<Device>) -> RegionKey {
        let block = Block { bytes: bytes(start, 100), place: 0, owner: Box::new(()) };
        regions.insert(Arc::new(block), RegionFlags::READ, device)
    }

    #[test]
    fn host_memory_between_two_device_regions_is_host_memory() {
        let (mut regions, gpu) = (Regions::default(), Some(Device::Gpu(Gpu::Cuda(0))));
        let (low, _) = (add(&mut regions, 1000, gpu), add(&mut regions, 2000, gpu));
        let is_host = |regions: &Regions, start, len| regions.check_host_memory(bytes(start, len)).is_ok();
        assert!(is_host(&regions, 1100, 900) && is_host(&regions, 1, 999) && is_host(&regions, 1050, 0));
        assert!(!is_host(&regions, 1099, 1) && !is_host(&regions, 1, 1000) && !is_host(&regions, 1500, 501));
        regions.remove(low);
        assert!(is_host(&regions, 1000, 100) && !is_host(&regions, 2099, 5));
    }

    #[test]
    fn a_peer_is_held_to_the_bounds_the_rights_and_the_life_of_a_region() {
        let mut regions = Regions::default();
        let key = add(&mut regions, 1000, None);
        let denial =
            |regions: &Regions, offset, len, right| regions.locate(id_of(key), offset, len, right).err();
        assert_eq!(denial(&regions, 0, 100, RegionFlags::READ), None);
        assert_eq!(denial(&regions, 1, 100, RegionFlags::READ), Some(Denial::Forbidden));
        assert_eq!(denial(&regions, u64::MAX, 2, RegionFlags::READ), Some(Denial::Forbidden));
        assert_eq!(denial(&regions, 0, 1, RegionFlags::WRITE), Some(Denial::Forbidden));
        regions[key].is_retired = true;
        assert_eq!(denial(&regions, 0, 1, RegionFlags::READ), Some(Denial::Stale));
    }
}
