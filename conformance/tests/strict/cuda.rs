//! Device memory through CUDA's driver interface, so that the real driver and the fake one both serve.

use std::{
    env,
    ffi::{c_int, c_uint},
    ptr::{self, NonNull},
    sync::LazyLock,
};

use corewire::{Context, Device, Gpu, Region, RegionFlags, Result};
use libloading::Library;

/// Names the driver in a rank's environment. Once it is loaded, `libcuda.so.1` leads to it.
pub const DRIVER: &str = "CONFORMANCE_CUDA_DRIVER";

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: it is a CUDA driver.
    unsafe { Library::new(env::var_os(DRIVER).expect("the job names a driver")) }.unwrap()
});

macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        let name = stringify!($name);
        // SAFETY: the types are those of the driver's manual, and each pointer is valid for its length.
        let result = unsafe {
            LIBRARY.get::<unsafe extern "C" fn($($type),*) -> c_int>(name.as_bytes()).unwrap()($($argument),*)
        };
        assert_eq!(result, 0, "{name} has failed");
    }};
}

/// Makes the first device current. It comes before a context opens, since libfabric looks for devices then.
pub fn start() {
    let mut context = 0;
    call!(cuInit(0 => c_uint));
    call!(cuDevicePrimaryCtxRetain(&mut context => *mut usize, 0 => c_int));
    call!(cuCtxSetCurrent(context => usize));
}

/// Memory on the first device. Dropping it frees it.
pub struct Allocation {
    pub address: usize,
    len: usize,
}

impl Allocation {
    pub fn holding(bytes: &[u8]) -> Self {
        let (mut address, len) = (0, bytes.len());
        call!(cuMemAlloc_v2(&mut address => *mut usize, len => usize));
        let memory = Self { address, len };
        memory.copy_in(bytes);
        call!(cuCtxSynchronize());
        memory
    }

    /// It may return before the device has the data, unless the memory has `SYNC_MEMOPS`.
    pub fn copy_in(&self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.len);
        call!(cuMemcpyHtoD_v2(self.address => usize, bytes.as_ptr() => *const u8, self.len => usize));
    }

    pub fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        call!(cuMemcpyDtoH_v2(bytes.as_mut_ptr() => *mut u8, self.address => usize, self.len => usize));
        bytes
    }

    /// # Safety
    ///
    /// The region is deregistered, or its context closed, before this is dropped.
    pub unsafe fn region(&self, context: &Context, flags: RegionFlags) -> Result<Region> {
        let start = NonNull::new(ptr::with_exposed_provenance_mut(self.address)).expect("it is allocated");
        // SAFETY: the caller's promise.
        unsafe {
            context.register_device(
                NonNull::slice_from_raw_parts(start, self.len),
                Device::Gpu(Gpu::Cuda(0)),
                flags,
            )
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        call!(cuMemFree_v2(self.address => usize));
    }
}
