//! Makes CUDA's synchronous copies safe beside a NIC.
//!
//! `cudaMemcpy` and its like may return before the device has the data, and rely on later CUDA calls to wait for it.
//! A NIC makes no such call, so it would read old bytes, or have its write overwritten.

use std::{
    ffi::{c_int, c_uint},
    sync::LazyLock,
};

use corewire_btl::{Result, StdioGuard, error};
use libloading::Library;

const POINTER_SYNC_MEMOPS: c_int = 6;
const CONTEXT_SYNC_MEMOPS: c_uint = 0x80;

const SUCCESS: c_int = 0;
const NOT_INITIALIZED: c_int = 3;
const NOT_SUPPORTED: c_int = 801;

/// It is never unloaded, since it starts threads.
static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| {
    let _stdio = StdioGuard::new();
    // SAFETY: the caller has memory from this driver, so the process has run its initialisers already.
    unsafe { Library::new("libcuda.so.1") }.ok()
});

/// Has every synchronous copy to or from the allocation at `address` end before its call returns.
pub fn synchronize_copies(address: usize) -> Result<()> {
    let Some(driver) = &*DRIVER else { return Ok(()) };
    // Memory from `cuMemCreate` has no such attribute, but CUDA 12.1 has a flag for a whole context.
    let status = set_for_allocation(driver, address).filter(|&status| status != NOT_SUPPORTED);
    match status.or_else(|| set_for_context(driver)).unwrap_or(NOT_SUPPORTED) {
        // A process that has not started the driver makes no copies.
        SUCCESS | NOT_INITIALIZED => Ok(()),
        status => Err(error!(
            Unsupported,
            "cannot set SYNC_MEMOPS for the memory at {address:#x}: CUDA error {status} (register device memory \
             with its context current, and memory from cuMemCreate under CUDA 12.1 or later)"
        )),
    }
}

fn set_for_allocation(driver: &Library, address: usize) -> Option<c_int> {
    type Set = unsafe extern "C" fn(*const c_uint, c_int, usize) -> c_int;
    // SAFETY: the signature is the manual's. The attribute is an unsigned integer, and the driver checks the address.
    unsafe { Some(driver.get::<Set>(b"cuPointerSetAttribute").ok()?(&1, POINTER_SYNC_MEMOPS, address)) }
}

fn set_for_context(driver: &Library) -> Option<c_int> {
    type Get = unsafe extern "C" fn(*mut c_uint) -> c_int;
    type Set = unsafe extern "C" fn(c_uint) -> c_int;
    let mut flags = 0;
    // SAFETY: the signatures are the manual's.
    unsafe {
        Some(match driver.get::<Get>(b"cuCtxGetFlags").ok()?(&mut flags) {
            SUCCESS => driver.get::<Set>(b"cuCtxSetFlags").ok()?(flags | CONTEXT_SYNC_MEMOPS),
            failure => failure,
        })
    }
}
