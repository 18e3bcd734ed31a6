//! Regions, and their counts.

use std::{ffi::c_void, mem::MaybeUninit};

use corewire::{Counts, Device, Gpu, Key, Region, RegionFlags, Result, btl::error};

use crate::{arguments, call, completion, cw_completion, cw_context, cw_status, structs};

/// The bytes in a key.
pub const CW_KEY_SIZE: usize = 128;

/// Peers may get from the region.
pub const CW_REGION_READ: u32 = 1;
/// Peers may put to it.
pub const CW_REGION_WRITE: u32 = 2;
/// Peers may run atomics on it, and signal in it.
pub const CW_REGION_ATOMIC: u32 = 4;
/// All three rights.
pub const CW_REGION_ALL_RIGHTS: u32 = 7;
/// It keeps counts: see `cw_counts`.
pub const CW_REGION_COUNTED: u32 = 8;
/// The NIC runs its atomics, if one can, so they need no help from the owner's CPU. That binds every origin, the
/// owner too, and widths that the NIC lacks are refused. A window makes this choice by itself.
pub const CW_REGION_NIC_ATOMICS: u32 = 32;

/// Memory from CUDA.
pub const CW_DEVICE_CUDA: u32 = 1;
/// Memory from ROCm.
pub const CW_DEVICE_ROCM: u32 = 2;
/// Memory from Level Zero's first driver.
pub const CW_DEVICE_LEVEL_ZERO: u32 = 3;
/// A dma-buf. Add the driver that exported it, or libfabric takes it for memory that it may copy by the CPU.
pub const CW_DEVICE_DMA_BUF: u32 = 256;

const _: () = assert!(
    CW_KEY_SIZE == Key::SIZE
        && CW_REGION_READ == RegionFlags::READ.bits()
        && CW_REGION_WRITE == RegionFlags::WRITE.bits()
        && CW_REGION_ATOMIC == RegionFlags::ATOMIC.bits()
        && CW_REGION_COUNTED == RegionFlags::COUNTED.bits()
        && CW_REGION_NIC_ATOMICS == RegionFlags::NIC_ATOMICS.bits()
);

/// Memory that peers can reach. The caller sets `size`, and the library the rest.
#[repr(C)]
pub struct cw_region {
    /// `sizeof(cw_region)`.
    pub size: usize,
    /// Names it to this context. It is never 0.
    pub id: u64,
    /// Its first byte. Peers name a place in it by its address here.
    pub base: *mut c_void,
    /// The bytes in it.
    pub length: usize,
    /// What a peer needs to reach it: plain bytes, to be sent in any way.
    pub key: [u8; CW_KEY_SIZE],
}

/// Says where some device memory is.
#[repr(C)]
pub struct cw_device {
    /// `sizeof(cw_device)`.
    pub size: usize,
    /// The driver's `CW_DEVICE_*`, or `CW_DEVICE_DMA_BUF`, or both.
    pub kind: u32,
    /// The device's number in that driver.
    pub ordinal: u32,
    /// For a dma-buf, its descriptor, which stays open while it is registered. Otherwise 0.
    pub descriptor: i64,
    /// For a dma-buf, how far into it the region starts. Otherwise 0.
    pub offset: u64,
}

impl cw_device {
    fn check(&self, memory: *mut c_void) -> Result<Device> {
        let gpu = match self.kind & !CW_DEVICE_DMA_BUF {
            CW_DEVICE_CUDA => Some(Gpu::Cuda(self.ordinal)),
            CW_DEVICE_ROCM => Some(Gpu::Rocm(self.ordinal)),
            CW_DEVICE_LEVEL_ZERO => Some(Gpu::LevelZero(self.ordinal)),
            _ if self.kind == CW_DEVICE_DMA_BUF => None,
            _ => {
                return Err(error!(Invalid, "`device->kind` is {}, which is none of CW_DEVICE_*", self.kind));
            }
        };
        if self.kind & CW_DEVICE_DMA_BUF == 0 {
            let device = gpu.map(Device::Gpu).filter(|_| (self.descriptor, self.offset) == (0, 0));
            return device.ok_or_else(|| {
                error!(Invalid, "`device` has a descriptor or an offset, which are only for a dma-buf")
            });
        }
        let descriptor = i32::try_from(self.descriptor).ok().filter(|&descriptor| descriptor >= 0);
        match descriptor.zip((memory.addr() as u64).checked_sub(self.offset)) {
            Some((descriptor, base)) => Ok(Device::DmaBuf { descriptor, base, exporter: gpu }),
            None => {
                Err(error!(Invalid, "`device` has an impossible descriptor, or an offset above the address"))
            }
        }
    }
}

pub(crate) fn region_flags(flags: u32) -> Result<RegionFlags> {
    arguments::flags(flags, RegionFlags::all().bits()).map(RegionFlags::from_bits_retain)
}

pub(crate) fn describe_region(region: &Region, out: structs::Output<cw_region>) {
    out.fill(cw_region {
        size: size_of::<cw_region>(),
        id: region.id(),
        base: region.as_ptr().cast(),
        length: region.size(),
        key: region.key().as_bytes().try_into().expect("a key has `CW_KEY_SIZE` bytes"),
    });
}

/// Makes a region of `length` zeroed bytes, aligned to 64, which the library frees when it is deregistered or
/// the context closes. Local peers map it, so their puts, gets and atomics are native: plain instructions that
/// need no help from this side. `flags` is any of `CW_REGION_*`. No other rank takes part.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_allocate(
    context: *mut cw_context,
    length: usize,
    flags: u32,
    region: *mut cw_region,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let out = structs::output(region, "region")?;
            context.allocate(length, region_flags(flags)?).map(|region| describe_region(&region, out))
        })
    }
}

/// Makes a region of the caller's memory, which must stay valid until it is deregistered or the context
/// closes. Regions may overlap. Peers may reach it at any time, also while this side computes. No other rank takes
/// part.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_register(
    context: *mut cw_context,
    memory: *mut c_void,
    length: usize,
    flags: u32,
    region: *mut cw_region,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (out, memory) = (structs::output(region, "region")?, arguments::region(memory, length)?);
            context.register_raw(memory, region_flags(flags)?).map(|region| describe_region(&region, out))
        })
    }
}

/// As `cw_register`, for memory on a device, which the CPU never touches. Only a network that reaches such memory
/// can put to it, get from it, or use it as the local region of a put or a get, also between ranks on one host,
/// whose join then needs `COREWIRE_NETWORK=on`. Anything else fails with `CW_ERROR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_register_device(
    context: *mut cw_context,
    memory: *mut c_void,
    length: usize,
    device: *const cw_device,
    flags: u32,
    region: *mut cw_region,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (out, mut spare) = (structs::output(region, "region")?, MaybeUninit::uninit());
            let device = structs::input(device, &mut spare, "device")?.assume_init_ref();
            let (device, memory) = (device.check(memory)?, arguments::region(memory, length)?);
            context
                .register_device(memory, device, region_flags(flags)?)
                .map(|region| describe_region(&region, out))
        })
    }
}

/// Makes a region's key stale. After `CW_OK`, no peer touches the memory again. `CW_QUEUED` means that an
/// operation is still using it, and that `completion`, which may be null, runs when none is. A peer's large
/// put or get that has started ends first.
///
/// Where a NIC runs the access, as on `verbs`, the owner cannot see it. One that is under way or starts later then
/// fails, and may end its connection, so have each peer flush first. `cw_window_free` sees to that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_deregister(
    context: *mut cw_context,
    region: u64,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.deregister_raw(region, completion::callback(completion)?)) }
}

/// Tells every registration cache in the process that `length` bytes at `address` are about to be unmapped, moved
/// or discarded. With `COREWIRE_MEMORY_MONITOR=external`, the host's own hooks must call it before each such change.
/// It does not allocate, lock or fail, so any thread may call it at any time, even inside an allocator.
#[unsafe(no_mangle)]
pub extern "C" fn cw_memory_released(address: *const c_void, length: usize) {
    corewire::memory_released(address.addr(), length);
}

/// The counts of a region made with `CW_REGION_COUNTED`, or with 0 of all that the context has ever had.
/// It makes no progress. Both only grow, and each put or get counts once. Atomics do not count.
/// - `sent`: the puts that name it as their local region, once they are locally complete.
/// - `received`: the puts to it, and the gets that name it as their local region, once the data is visible.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_counts(
    context: *mut cw_context,
    region: u64,
    sent: *mut u64,
    received: *mut u64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (sent, received) =
                (arguments::output(sent, "sent")?, arguments::output(received, "received")?);
            let counts = context.counts_by_id((region != 0).then_some(region))?;
            sent.write(counts.sent);
            received.write(counts.received);
            Ok(())
        })
    }
}

/// Makes progress, as `cw_wait_until` does, until the counts are at least `sent` and `received`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_wait_counts(
    context: *mut cw_context,
    region: u64,
    sent: u64,
    received: u64,
    timeout_ns: i64,
) -> cw_status {
    let (region, least) = ((region != 0).then_some(region), Counts { sent, received });
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| context.wait_counts_by_id(region, least, arguments::timeout(timeout_ns)?))
    }
}

/// Makes progress until every operation that names `region` as its local one is complete at its target.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_flush_region(context: *mut cw_context, region: u64) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.flush_region_by_id(region)) }
}
