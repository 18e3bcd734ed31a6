//! Tells one device allocation from the next at the same address.
//!
//! Freeing device memory unmaps nothing, so no monitor sees it. Drivers number their allocations instead.
//! Each driver is loaded when its kind of memory is first seen, and nothing here touches the memory.

mod cuda;
mod dma_buf;
mod level_zero;

use corewire_btl::{Device, Gpu};

use crate::span::Span;

/// GPUs map their memory for a NIC in units of this size.
pub const PAGE: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub id: u64,
    pub span: Span,
}

/// The id of the allocation at `address`, if its driver gives one.
pub fn id(device: Device, address: usize) -> Option<u64> {
    match device {
        Device::Gpu(Gpu::Cuda(_)) => cuda::CUDA.as_ref()?.id(address),
        Device::Gpu(Gpu::Rocm(_)) => cuda::HIP.as_ref()?.id(address),
        Device::Gpu(Gpu::LevelZero(_)) => level_zero::DRIVER.as_ref()?.id(address),
        Device::DmaBuf { descriptor, base, .. } => Some(dma_buf::allocation(descriptor, base)?.id),
        _ => None,
    }
}

/// The one allocation that holds all of `span`, if there is such.
pub fn allocation(device: Device, span: Span) -> Option<Allocation> {
    let extent = match device {
        Device::Gpu(Gpu::Cuda(_)) => cuda::CUDA.as_ref()?.extent(span.start)?,
        Device::Gpu(Gpu::Rocm(_)) => cuda::HIP.as_ref()?.extent(span.start)?,
        Device::Gpu(Gpu::LevelZero(_)) => level_zero::DRIVER.as_ref()?.extent(span.start)?,
        Device::DmaBuf { descriptor, base, .. } => dma_buf::allocation(descriptor, base)?.span,
        _ => return None,
    };
    // A dma-buf's addresses are the user's invention and may start at 0, which no pointer can name.
    let extent = Span { start: extent.start.max(span.start.min(PAGE)), ..extent };
    // One reserved range of virtual addresses can hold several allocations.
    let first = id(device, span.start)?;
    (extent.contains(span) && id(device, span.end - 1) == Some(first))
        .then_some(Allocation { id: first, span: extent })
}

/// Loads the first of `names` that exists. It is never unloaded, since drivers start threads.
fn load(names: &[&str]) -> Option<&'static libloading::Library> {
    // SAFETY: the caller has memory from this driver, so the process has run its initialisers already.
    let library = names.iter().find_map(|name| unsafe { libloading::Library::new(name) }.ok());
    if library.is_none() {
        log::info!("cannot load {}: its memory is registered only while it is in use", names[0]);
    }
    Some(Box::leak(Box::new(library?)))
}
