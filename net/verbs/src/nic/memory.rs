//! Registered memory.

use std::{ptr::NonNull, sync::Arc};

use corewire_btl::{self as btl, Result, error};
use corewire_ibverbs_sys::*;

use super::{Device, Owned};

/// Pinned pages. The device names them by their addresses in this process.
pub type MemoryRegion = Owned<ibv_mr>;

impl MemoryRegion {
    /// Registers host memory, a part of a dma-buf, or a device's memory if its driver has told the kernel how.
    ///
    /// # Safety
    ///
    /// The caller may let the device, and whoever learns the keys, do to the memory what `access` allows.
    pub unsafe fn register(
        device: &Arc<Device>,
        bytes: NonNull<[u8]>,
        owner: Option<btl::Device>,
        access: ibv_access_flags,
    ) -> Result<Self> {
        let (library, domain, len) = (device.library, device.domain.as_ptr(), bytes.len());
        // It is made first, since making it could change `errno`.
        let mut action = format!("register {len} bytes");
        // SAFETY: the domain is open, and the kernel checks the descriptor and the range.
        unsafe {
            let raw = if let Some(btl::Device::DmaBuf { descriptor, base, .. }) = owner {
                let too_old = || error!(Unsupported, "a dma-buf needs rdma-core 34 or later");
                let (register, start) =
                    (library.ibv_reg_dmabuf_mr.ok_or_else(too_old)?, bytes.addr().get() as u64);
                let offset = start
                    .checked_sub(base)
                    .ok_or_else(|| error!(Invalid, "the bytes lie before the dma-buf"))?;
                action += " of a dma-buf";
                register(domain, offset, len, start, descriptor, access)
            } else {
                (library.ibv_reg_mr)(domain, bytes.as_ptr().cast(), len, access)
            };
            Ok(Self::new(raw, library.ibv_dereg_mr, &action)?.on(device))
        }
    }
}
