//! Device memory, with a fake driver. Its addresses are not mapped, so the CPU cannot touch them unnoticed.

use std::{ops::Range, os::fd::AsRawFd, process::Command};

use corewire::btl::{Device, Gpu};
use corewire_conformance::{Job, Outcome, Rank};
use corewire_rcache::Rights;
use libloading::Library;
use rustix::fs::{self, MemfdFlags};

use crate::{guest::threads, jobs, recorder::*};

const BASE: usize = 1 << 32;
/// An allocation whose ends are on no page boundary.
const ALLOCATION: Range<usize> = BASE + 512..BASE + 300_000;

pub fn all() -> Vec<Job> {
    let mut all = jobs![a_dma_buf_is_known_by_its_inode_and_not_its_descriptor];
    for (name, soname, device) in [
        ("cuda", "libcuda.so.1", Device::Gpu(Gpu::Cuda(0))),
        ("rocm", "libamdhip64.so", Device::Gpu(Gpu::Rocm(0))),
        ("level_zero", "libze_loader.so.1", Device::Gpu(Gpu::LevelZero(0))),
    ] {
        let name = format!("rcache::devices::{name}_memory_is_kept_for_as_long_as_its_allocation");
        all.push(Job::new(name, 1, move |rank| follows_the_allocation(&driver(rank, soname)?, device)));
    }
    all
}

/// Once it is loaded, its soname leads to it and not to a real driver.
fn driver(rank: &Rank, soname: &str) -> Outcome<Library> {
    let (source, library) = (rank.directory().join("driver.c"), rank.directory().join(soname));
    std::fs::write(&source, include_str!("driver.c"))?;
    let flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", &format!("-Wl,-soname,{soname}"), "-o"];
    assert!(Command::new("cc").args(flags).arg(&library).arg(source).status()?.success());
    // SAFETY: it has no initialisers.
    Ok(unsafe { Library::new(library) }?)
}

fn follows_the_allocation(driver: &Library, device: Device) -> Outcome {
    // SAFETY: that is its signature.
    let allocate = unsafe { driver.get::<extern "C" fn(u64, usize, usize)>(b"set_allocation") }?;
    let mut cache = cache(&[])?;
    let mut transfer = |addresses| transfer_on(&mut cache, bytes_at(addresses), Some(device));

    allocate(1, ALLOCATION.start, ALLOCATION.len());
    let old = transfer(ALLOCATION.start + 1..ALLOCATION.end - 1)?;
    assert_eq!(old.addresses, ALLOCATION);
    for skip in 0..10_000 {
        assert_eq!(transfer(ALLOCATION.start + skip..ALLOCATION.end)?, old);
    }

    allocate(2, ALLOCATION.start, ALLOCATION.len());
    let fresh = transfer(ALLOCATION)?;
    assert!(fresh != old && transfer(ALLOCATION)? == fresh);

    // A miss must not merge with what is left of an earlier allocation.
    allocate(3, BASE + (256 << 10), 1 << 20);
    let moved = BASE + (256 << 10)..BASE + (640 << 10);
    assert_eq!(transfer(moved.clone())?.addresses, moved);

    // The driver knows nothing of these addresses, so they are pinned as asked, and only while leased.
    let unknown = BASE + 1..BASE + 100;
    assert_eq!(transfer(unknown.clone())?.addresses, unknown);
    assert_eq!((cache.counters().entries, cache.counters().uncached, threads()?.len()), (1, 1, 1));
    let region = cache.acquire(bytes_at(unknown.clone()), Rights::all(), Some(device), true)?;
    assert_eq!(&transfer_on(&mut cache, bytes_at(unknown), Some(device))?, cache.pin(&region));
    Ok(())
}

/// A memfd stands in for it: both have an inode of their own, and a size.
fn a_dma_buf_is_known_by_its_inode_and_not_its_descriptor() -> Outcome {
    let [mut first, second] = [(); 2].map(|()| fs::memfd_create("dma-buf", MemfdFlags::CLOEXEC).unwrap());
    [&first, &second].into_iter().try_for_each(|buffer| fs::ftruncate(buffer, 8192))?;
    let device = Some(Device::DmaBuf { descriptor: first.as_raw_fd(), base: BASE as u64, exporter: None });
    let mut cache = cache(&[])?;
    let mut transfer = || transfer_on(&mut cache, bytes_at(BASE + 8..BASE + 16), device);
    let old = transfer()?;
    assert!(old.addresses == (BASE..BASE + 8192) && transfer()? == old);
    rustix::io::dup2(second, &mut first)?;
    assert_ne!(transfer()?, old);
    Ok(())
}
