//! The pool of memory windows. A region or a loan opens one on a cached registration, and closes it at its end, so
//! that the key goes and the pinning stays.

use std::{collections::VecDeque, ptr::NonNull, sync::Arc};

use corewire_btl::Result;
use corewire_ibverbs_sys::*;

use crate::{
    nic::{Binder, Channel, Device, MemoryRegion, Window},
    port::Port,
};

const MOST_IDLE: usize = 256;
/// A key has 256 values, and a use takes two. One more use would bring a stale key back to life.
const USES: u8 = 128;

pub struct Pooled {
    pub window: Window,
    uses: u8,
}

pub struct Windows {
    device: Arc<Device>,
    /// The channel, port and path for the binder. There are none if the device has no windows, or has failed at them.
    route: Option<(Arc<Channel>, u8, ibv_ah_attr)>,
    /// It is made at the first use.
    binder: Option<Binder>,
    idle: VecDeque<Pooled>,
    /// How often one has been opened.
    pub opened: u64,
}

impl Windows {
    pub fn new(port: &Port, channel: &Arc<Channel>) -> Self {
        let route = port.device.has_windows().then(|| (channel.clone(), port.number, port.path(&port.place)));
        Self { device: port.device.clone(), route, binder: None, idle: VecDeque::new(), opened: 0 }
    }

    /// Whether it is worth trying to open one on so many bytes.
    pub fn may_cover(&self, len: usize) -> bool {
        self.route.is_some() && len <= Window::LONGEST
    }

    /// Opens one on `bytes`, which lie in `region`.
    ///
    /// # Safety
    ///
    /// As [`Binder::bind`], until it is closed or dropped, which comes before the region's drop.
    pub unsafe fn open(
        &mut self,
        region: &MemoryRegion,
        bytes: NonNull<[u8]>,
        access: u32,
    ) -> Option<Pooled> {
        let fresh = || Window::allocate(&self.device).ok().map(|window| Pooled { window, uses: 0 });
        let mut pooled = self.idle.pop_front().or_else(fresh)?;
        // SAFETY: the caller's promise.
        self.with_binder(|binder| unsafe { binder.bind(&mut pooled.window, region, bytes, access) })?;
        pooled.uses += 1;
        self.opened += 1;
        Some(pooled)
    }

    /// Ends its key before it returns.
    pub fn close(&mut self, mut pooled: Pooled, region: &MemoryRegion) {
        // SAFETY: it gives no access.
        let unbind = |binder: &Binder| unsafe { binder.bind(&mut pooled.window, region, [][..].into(), 0) };
        if pooled.uses < USES && self.idle.len() < MOST_IDLE && self.with_binder(unbind).is_some() {
            self.idle.push_back(pooled);
        }
    }

    /// Runs `bind`, and gives up on windows if anything fails.
    fn with_binder(&mut self, bind: impl FnOnce(&Binder) -> Result<()>) -> Option<()> {
        let (channel, port, path) = self.route.as_ref()?;
        let binder = self.binder.take().map_or_else(|| Binder::new(channel, *port, *path), Ok);
        match binder.and_then(|binder| bind(&binder).map(|()| binder)) {
            Ok(binder) => self.binder = Some(binder),
            Err(error) => {
                log::warn!("verbs registers each region and large message anew from now on: {error}");
                self.route = None;
                self.idle.clear();
            }
        }
        self.binder.as_ref().map(drop)
    }
}
