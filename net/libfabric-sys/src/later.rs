//! What libfabric added after the headers that the bindings come from.

use std::ffi::{c_int, c_void};

/// From 1.20: `fi_mr_attr::mr_iov` points to a [`fi_mr_dmabuf`].
pub const FI_MR_DMABUF: u64 = 1 << 40;

/// This option and the next seven are an endpoint's limits.
pub const FI_OPT_MAX_MSG_SIZE: u32 = 12;
/// The last of the three limits on transfers, after that for tagged messages.
pub const FI_OPT_MAX_RMA_SIZE: u32 = 14;
/// The limit on atomics.
pub const FI_OPT_MAX_ATOMIC_SIZE: u32 = 15;
/// The first of the three limits on injected transfers.
pub const FI_OPT_INJECT_MSG_SIZE: u32 = 16;
/// The last of those.
pub const FI_OPT_INJECT_RMA_SIZE: u32 = 18;
/// The limit on injected atomics.
pub const FI_OPT_INJECT_ATOMIC_SIZE: u32 = 19;

/// From 1.20: a range of a dma-buf.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fi_mr_dmabuf {
    /// The dma-buf.
    pub fd: c_int,
    /// Where the range starts in it.
    pub offset: u64,
    /// The length of the range.
    pub len: usize,
    /// The address that stands for the dma-buf's first byte.
    pub base_addr: *mut c_void,
}

/// A struct that libfabric does not allocate and later versions have made longer, with zeroes for the new fields.
#[repr(C)]
#[derive(Default)]
pub struct Padded<T> {
    /// The fields of 1.17.
    pub known: T,
    later: [u64; 16],
}

impl<T> Padded<T> {
    /// Pads `known`.
    pub const fn new(known: T) -> Self {
        Self { known, later: [0; 16] }
    }

    /// What libfabric is given. It may reach the padding through it.
    pub const fn as_mut_ptr(&mut self) -> *mut T {
        std::ptr::from_mut(self).cast()
    }
}
