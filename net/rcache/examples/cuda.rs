//! Checks the cache against a real CUDA driver: memory that is freed and allocated again at the same address is
//! pinned again, and memory that is not is pinned once. It needs a GPU, and no NIC.

use std::{
    error::Error,
    ffi::{c_int, c_uint},
    ptr::NonNull,
    time::Instant,
};

use corewire_btl::{Device, Gpu, params::Config};
use corewire_rcache::{Cache, PARAMS, Pinner, Refusal, Rights};
use libloading::Library;

const TRANSFERS: u32 = 10_000;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Calls a function of the driver, and returns from the caller if it fails.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: each use gives the signature in the driver's manual.
        match unsafe { $driver.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes())?($($argument),*) } {
            0 => {}
            status => return Err(format!("{} failed with {status}", stringify!($name)).into()),
        }
    };
}

/// A pin is only the range that was asked for.
struct Pretender;

impl Pinner for Pretender {
    type Pin = NonNull<[u8]>;

    fn pin(&mut self, bytes: NonNull<[u8]>, _: Rights, _: Option<Device>) -> Result<Self::Pin, Refusal> {
        Ok(bytes)
    }

    fn unpin(&mut self, _: Self::Pin) {}
}

fn main() -> Outcome {
    // SAFETY: the driver is made to be loaded.
    let driver = unsafe { Library::new("libcuda.so.1") }?;
    let (mut device, mut context) = (0, 0);
    call!(driver, cuInit(0 => c_uint));
    call!(driver, cuDeviceGet(&mut device => *mut c_int, 0 => c_int));
    call!(driver, cuDevicePrimaryCtxRetain(&mut context => *mut usize, device => c_int));
    call!(driver, cuCtxSetCurrent(context => usize));
    [1000, 300_000, 64 << 20].into_iter().try_for_each(|len| check(&driver, len))
}

fn check(driver: &Library, len: usize) -> Outcome {
    let mut cache = Cache::new(Pretender, &Config::new(PARAMS.iter().copied())?)?;
    let (mut previous, mut reused) = (0, 0);
    let started = Instant::now();
    for round in 1..=10 {
        let mut address = 0;
        call!(driver, cuMemAlloc_v2(&mut address => *mut usize, len => usize));
        let bytes = NonNull::slice_from_raw_parts(NonNull::without_provenance(address.try_into()?), len);
        for _ in 0..TRANSFERS {
            let lease = cache.acquire(bytes, Rights::LOCAL_READ, Some(Device::Gpu(Gpu::Cuda(0))), true)?;
            assert_eq!(
                (cache.start(&lease), cache.pin(&lease).len()),
                (address, len),
                "the pin is not the allocation"
            );
            cache.release(lease);
        }
        assert_eq!(cache.counters().registrations, round, "each allocation is pinned exactly once");
        call!(driver, cuMemFree_v2(address => usize));
        reused += u64::from(std::mem::replace(&mut previous, address) == address);
    }
    assert!(reused > 0, "the driver never gave the same address twice, so nothing was shown");
    assert!(cache.counters().invalidations >= reused);
    let each = started.elapsed() / (10 * TRANSFERS);
    println!(
        "{len} bytes: the address came back {reused} times, {each:?} a transfer, {:?}",
        cache.counters()
    );
    Ok(())
}
