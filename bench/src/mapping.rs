//! Memory that the benchmark's own processes share, apart from the library.

use std::{fs::File, ptr};

use anyhow::{Context as _, Result, ensure};
use rustix::mm::{self, MapFlags, ProtFlags};

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A type that may lie in shared memory.
///
/// # Safety
///
/// It holds nothing but atomic integers.
pub unsafe trait Atomics {}

/// `count` zeroed values, shared with the children that this process goes on to fork. It is never unmapped.
pub fn anonymous<T: Atomics>(count: usize) -> Result<&'static [T]> {
    // SAFETY: a new mapping overlaps nothing, and any bytes are a valid `T`.
    unsafe {
        let start = mm::mmap_anonymous(ptr::null_mut(), count * size_of::<T>(), ACCESS, MapFlags::SHARED);
        Ok(std::slice::from_raw_parts(start.context("cannot map shared memory")?.cast(), count))
    }
}

/// The value that fills `file`. It is never unmapped.
pub fn of_file<T: Atomics>(file: &File) -> Result<&'static T> {
    ensure!(file.metadata()?.len() == size_of::<T>() as u64, "a shared file has the wrong size");
    let flags = MapFlags::SHARED | MapFlags::POPULATE;
    // SAFETY: a new mapping overlaps nothing, and any bytes are a valid `T`.
    unsafe {
        let start = mm::mmap(ptr::null_mut(), size_of::<T>(), ACCESS, flags, file, 0);
        Ok(&*start.context("cannot map a shared file")?.cast())
    }
}
