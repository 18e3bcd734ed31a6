//! Registered memory.

use std::{ops::Range, os::fd::RawFd, sync::Arc};

use corewire_btl::{Result, error};
use corewire_ibverbs_sys::*;

use super::{Device, Owned};

/// Local bytes, as a work request names them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub address: u64,
    pub len: u32,
    /// The local key of a region that covers them. Inline bytes need none.
    pub key: u32,
}

impl From<Span> for ibv_sge {
    #[inline(always)]
    fn from(Span { address, len, key }: Span) -> Self {
        Self { addr: address, length: len, lkey: key }
    }
}

/// Pinned pages. The device names them by their addresses in this process.
pub struct MemoryRegion {
    pub(super) raw: Owned<ibv_mr>,
    _device: Arc<Device>,
}

impl MemoryRegion {
    /// Registers host memory, or a device's if its driver has told the kernel how.
    ///
    /// # Safety
    ///
    /// The caller may let the device, and whoever learns the keys, do to the memory what `access` allows.
    pub unsafe fn new(device: &Arc<Device>, range: Range<usize>, access: ibv_access_flags) -> Result<Self> {
        let action = format!("register {} bytes", range.len());
        let register = device.library.ibv_reg_mr;
        // SAFETY: the domain is open, and the kernel checks the range.
        unsafe {
            Self::own(
                device,
                register(device.domain.as_ptr(), range.start as _, range.len(), access),
                &action,
            )
        }
    }

    /// Registers the part of a dma-buf that `range` stands for, where `base` stands for its first byte.
    ///
    /// # Safety
    ///
    /// As [`new`](Self::new).
    pub unsafe fn of_dma_buf(
        device: &Arc<Device>,
        (descriptor, base): (RawFd, u64),
        range: Range<usize>,
        access: ibv_access_flags,
    ) -> Result<Self> {
        let register = device.library.ibv_reg_dmabuf_mr;
        let register =
            register.ok_or_else(|| error!(Unsupported, "a dma-buf needs rdma-core 34 or later"))?;
        let (start, action) = (range.start as u64, format!("register {} bytes of a dma-buf", range.len()));
        let offset =
            start.checked_sub(base).ok_or_else(|| error!(Invalid, "the bytes lie before the dma-buf"))?;
        // SAFETY: the domain is open, and the kernel checks the descriptor and the range.
        unsafe {
            Self::own(
                device,
                register(device.domain.as_ptr(), offset, range.len(), start, descriptor, access),
                &action,
            )
        }
    }

    /// # Safety
    ///
    /// `raw` is what a registration has just returned.
    unsafe fn own(device: &Arc<Device>, raw: *mut ibv_mr, action: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        let raw = unsafe { Owned::new(raw, device.library.ibv_dereg_mr, action) }?;
        Ok(Self { raw, _device: device.clone() })
    }

    pub fn local_key(&self) -> u32 {
        // SAFETY: it is registered.
        unsafe { (*self.raw.as_ptr()).lkey }
    }

    pub fn remote_key(&self) -> u32 {
        // SAFETY: it is registered.
        unsafe { (*self.raw.as_ptr()).rkey }
    }
}
