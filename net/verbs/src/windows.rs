//! The pool of memory windows. A region or a loan opens one on a cached registration, and closes it at its end, so
//! that the key goes and the pinning stays.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use corewire_btl::{Error, Result};
use corewire_ibverbs_sys::*;

use crate::{
    nic::{Binder, Channel, Device, MemoryRegion, Window},
    port::Port,
};

const MOST_IDLE: usize = 256;
/// A key has 256 values, and a use takes two. One more use would bring a stale key back to life.
const USES: u8 = 128;

pub struct Pooled {
    window: Window,
    uses: u8,
}

impl Pooled {
    pub fn key(&self) -> u32 {
        self.window.key()
    }
}

enum State {
    /// It is made at the first use, with this channel, port and path.
    Unmade(Arc<Channel>, u8, ibv_ah_attr),
    Ready(Binder),
    /// The device has no windows, or has failed at them.
    Unavailable,
}

pub struct Windows {
    device: Arc<Device>,
    state: State,
    idle: VecDeque<Pooled>,
    /// How often one has been opened.
    pub opened: u64,
}

impl Windows {
    pub fn new(port: &Port, channel: &Arc<Channel>) -> Self {
        let state = match port.device.has_windows() {
            true => State::Unmade(channel.clone(), port.number, port.path(&port.place)),
            false => State::Unavailable,
        };
        Self { device: port.device.clone(), state, idle: VecDeque::new(), opened: 0 }
    }

    /// Whether it is worth trying to open one on so many bytes.
    pub fn may_cover(&self, len: usize) -> bool {
        !matches!(self.state, State::Unavailable) && len <= Window::LONGEST
    }

    /// Opens one on `range`, which lies in `region`.
    ///
    /// # Safety
    ///
    /// As [`Binder::bind`], until it is closed or dropped, which comes before the region's drop.
    pub unsafe fn open(
        &mut self,
        region: &MemoryRegion,
        range: Range<usize>,
        access: ibv_access_flags,
    ) -> Option<Pooled> {
        let fresh = || Window::new(&self.device).ok().map(|window| Pooled { window, uses: 0 });
        let mut pooled = self.idle.pop_front().or_else(fresh)?;
        // SAFETY: the caller's promise.
        unsafe { self.bind(&mut pooled.window, region, range, access) }?;
        pooled.uses += 1;
        self.opened += 1;
        Some(pooled)
    }

    /// Ends its key before it returns.
    pub fn close(&mut self, mut pooled: Pooled, region: &MemoryRegion) {
        let is_wanted = pooled.uses < USES && self.idle.len() < MOST_IDLE;
        // SAFETY: it gives no access.
        if is_wanted && unsafe { self.bind(&mut pooled.window, region, 0..0, 0) }.is_some() {
            self.idle.push_back(pooled);
        }
    }

    /// # Safety
    ///
    /// As [`Binder::bind`].
    unsafe fn bind(
        &mut self,
        window: &mut Window,
        region: &MemoryRegion,
        range: Range<usize>,
        access: ibv_access_flags,
    ) -> Option<()> {
        if let State::Unmade(channel, port, path) = &self.state {
            let made = Binder::new(&self.device, channel, *port, *path);
            self.state = State::Ready(self.unless_failed(made)?);
        }
        let State::Ready(binder) = &self.state else { return None };
        // SAFETY: the caller's promise.
        let bound = unsafe { binder.bind(window, region, range, access) };
        self.unless_failed(bound)
    }

    fn unless_failed<T>(&mut self, result: Result<T>) -> Option<T> {
        let give_up = |error: Error| {
            log::warn!("verbs registers each region and large message anew from now on: {error}");
            self.state = State::Unavailable;
            self.idle.clear();
        };
        result.map_err(give_up).ok()
    }
}
