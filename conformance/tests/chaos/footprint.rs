//! [`Footprint`]: what a process holds, and whether that grows.

use std::{fmt, fs, os::unix::fs::MetadataExt};

use corewire_conformance::Outcome;

#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// The bytes that `malloc` has given out, to libfabric too.
    pub heap: u64,
    /// The bytes that are committed to its own segment.
    pub shared: u64,
    pub mappings: u64,
    pub descriptors: u64,
}

impl Footprint {
    pub fn take() -> Outcome<Self> {
        // SAFETY: it has no precondition.
        let malloc = unsafe { libc::mallinfo2() };
        let mut footprint = Self { heap: (malloc.uordblks + malloc.hblkhd) as u64, ..Self::default() };
        // `malloc` maps some blocks by themselves, so only the mappings of files say anything new.
        footprint.mappings = fs::read_to_string("/proc/self/maps")?.matches(" /").count() as u64;
        for descriptor in fs::read_dir("/proc/self/fd")? {
            let path = descriptor?.path();
            footprint.descriptors += 1;
            if fs::read_link(&path).is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:")) {
                footprint.shared += fs::metadata(path)?.blocks() * 512;
            }
        }
        Ok(footprint)
    }

    /// The most of each thing that any of `samples` holds.
    pub fn peak(samples: &[Self]) -> Self {
        Self::each(|field| samples.iter().map(field).max().unwrap_or(0))
    }

    /// The least of each. A leak raises it, and a passing load does not.
    pub fn floor(samples: &[Self]) -> Self {
        Self::each(|field| samples.iter().map(field).min().unwrap_or(0))
    }

    /// How much more of each thing this holds than `earlier`.
    pub fn beyond(&self, earlier: &Self) -> Self {
        Self::each(|field| field(self).saturating_sub(field(earlier)))
    }

    pub fn is_within(&self, limit: &Self) -> bool {
        matches!(self.beyond(limit), Self { heap: 0, shared: 0, mappings: 0, descriptors: 0 })
    }

    fn each(figure: impl Fn(fn(&Self) -> u64) -> u64) -> Self {
        Self {
            heap: figure(|one| one.heap),
            shared: figure(|one| one.shared),
            mappings: figure(|one| one.mappings),
            descriptors: figure(|one| one.descriptors),
        }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { heap, shared, mappings, descriptors } = self;
        let (heap, shared) = (heap >> 10, shared >> 10);
        write!(
            f,
            "{heap} KiB of heap, {shared} KiB of segment, {mappings} mappings, {descriptors} descriptors"
        )
    }
}
