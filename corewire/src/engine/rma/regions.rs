//! This context's own regions, and their counts.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
    sync::Arc,
};

use corewire_btl::{Block, Exposure, Registration, Result, error};
use slotmap::Key as _;

use super::RegionKey;
use crate::{
    Counts, Key, RegionFlags, Status,
    engine::{
        Engine, key_named,
        notices::{Completion, Notices},
        transports::Route,
    },
};

/// What a region is made of.
pub enum Memory {
    /// So many zeroed bytes of the library's.
    Allocate(usize),
    /// The caller's.
    Given(Block),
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
    native: Option<(Route, Registration)>,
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
        let routes = self.transports.routes();
        let (block, allocator) = match memory {
            Memory::Given(block) => (block, None),
            Memory::Allocate(len) => {
                let mut allocate =
                    |route| self.transports.get(route).allocate(len).transpose().map(|block| (block, route));
                match routes.iter().copied().find_map(&mut allocate) {
                    Some((block, route)) => (block?, Some(route)),
                    None => (Private::allocate(len)?, None),
                }
            }
        };
        let mut native = None;
        for route in routes {
            let mut exposure = Exposure::new(block.bytes);
            exposure.place = (allocator == Some(route)).then_some(block.place);
            exposure.unattended = flags.contains(RegionFlags::UNATTENDED);
            exposure.counted = flags.contains(RegionFlags::COUNTED);
            // SAFETY: the region holds the block until the transport has let go of it.
            if let Some(registration) = unsafe { self.transports.get(route).register(&exposure) }? {
                native = Some((route, registration));
                break;
            }
        }
        let (block, counts) = (Arc::new(block), Counts::default());
        let region = Region {
            block: block.clone(),
            flags,
            native,
            counts,
            outstanding: 0,
            serving: 0,
            farewell: None,
        };
        let id = self.rma.regions.insert(region).data().as_ffi();
        let extent = (block.bytes.as_ptr().expose_provenance() as u64, block.bytes.len() as u64);
        let native = native.map(|(route, registration)| (self.transports.mark(route), registration));
        Ok(Registered { key: Key::new(self.rma.mark, id, extent, flags, native), block })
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
                (self.rma.total, routes.map(|route| self.transports.get(route).landed(None)).sum())
            }
            Some(id) => {
                let region = &self.rma.regions[self.own_region(id)?];
                if !region.flags.contains(RegionFlags::COUNTED) {
                    return Err(error!(
                        Invalid,
                        "the region keeps no counts: it was not made with the counted flag"
                    ));
                }
                let landed =
                    region.native.map(|(route, native)| self.transports.get(route).landed(Some(&native)));
                (region.counts, landed.unwrap_or(0))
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

    /// Completes the deregistrations that were waiting for a transport, which has now closed.
    pub(in crate::engine) fn cancel_retiring(&mut self) {
        for region in self.rma.regions.values_mut() {
            region.native = None;
        }
        self.pump_retiring();
    }

    /// Removes a deregistered region, unless something still uses it. Returns whether it has gone.
    #[cold]
    fn retire(&mut self, key: RegionKey) -> bool {
        let region = &mut self.rma.regions[key];
        // SAFETY: it is that transport's registration, and is forgotten as soon as this returns true.
        region.native.take_if(|(route, native)| unsafe { self.transports.get(*route).deregister(native) });
        if region.native.is_some() && !self.rma.retiring.contains(&key) {
            self.rma.retiring.push(key);
        }
        let unused = region.native.is_none() && region.outstanding + region.serving == 0;
        if unused {
            let completion = self.rma.regions.remove(key).and_then(|region| region.farewell.flatten());
            self.notices.complete(completion, Ok(()));
        }
        unused
    }
}
