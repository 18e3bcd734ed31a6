//! Segments: the sparse file that a context owns, and the mapping through which anyone sees it.

use std::{
    fs::File,
    io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr::{self, NonNull},
};

use corewire_btl::{Error, Result, StdioGuard, error, fork::Origin};
use memfd::{FileSeal, MemfdOptions};
use rustix::{
    fs::{self, FallocateFlags, SealFlags},
    io::retry_on_intr,
    mm::{self, Advice, MapFlags, MremapFlags, ProtFlags},
    param::page_size,
    process::{Resource, getrlimit},
};
use shared_memory::{Shmem, ShmemConf};

use crate::{layout::Front, memory::Span, names::Name, params};

/// What holds a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// An anonymous file, sealed against shrinking.
    Memfd = 1,
    /// A file in /dev/shm.
    Named = 2,
}

impl Backing {
    /// The backing that a peer calls `code`.
    pub fn decode(code: u32) -> Option<Self> {
        [Self::Memfd, Self::Named].into_iter().find(|&backing| backing as u32 == code)
    }
}

/// A shared mapping of a segment. It costs no descriptor.
#[derive(Debug)]
pub struct Mapping(Span);

// SAFETY: its methods are system calls on values that never change.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the segment that a peer passed as `file`, if it is fit to be one.
    pub fn attach(file: &OwnedFd, backing: Backing, size: u64) -> Result<Self> {
        if backing == Backing::Memfd
            && !fs::fcntl_get_seals(file).is_ok_and(|s| s.contains(SealFlags::SHRINK))
        {
            return Err(error!(Protocol, "its segment is not sealed against shrinking"));
        }
        let length = fs::fstat(file).map_err(|cause| Error::system("examine its segment", cause))?.st_size;
        if !(Front::SIZE as u64..=u64::from(u32::MAX).min(length as u64)).contains(&size) {
            return Err(error!(
                Protocol,
                "its segment has the impossible size {size}, in a file of {length}"
            ));
        }
        Self::new(file.as_fd(), 0..size as usize)
    }

    /// Another mapping of the same file, of at least `size` bytes. It needs no descriptor.
    #[cold]
    pub fn widened(&self, size: usize) -> Option<Self> {
        let size = size.max(self.0.size()).checked_next_power_of_two()?;
        // SAFETY: with an old size of 0, the kernel leaves this mapping alone and makes a new one.
        let base =
            unsafe { mm::mremap(self.0.base().as_ptr().cast(), 0, size, MremapFlags::MAYMOVE) }.ok()?;
        // SAFETY: it is page-aligned, and mapped until this is dropped.
        Some(Self(unsafe { Span::new(NonNull::new(base.cast())?, size) }))
    }

    /// All of the segment.
    #[inline(always)]
    pub fn span(&self) -> Span {
        self.0
    }

    fn new(file: BorrowedFd<'_>, offsets: Range<usize>) -> Result<Self> {
        let size = offsets.len();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let base =
            unsafe { mm::mmap(ptr::null_mut(), size, access, MapFlags::SHARED, file, offsets.start as u64) }
                .map_err(|cause| {
                    Error::system(format_args!("map a shared segment of {size} bytes"), cause)
                })?;
        // SAFETY: as above. A core dump would otherwise commit every page of every peer's sparse file.
        let _ = unsafe { mm::madvise(base, size, Advice::LinuxDontDump) };
        // SAFETY: it is page-aligned, and mapped until this is dropped.
        Ok(Self(unsafe { Span::new(NonNull::new(base.cast()).expect("mmap never chooses page 0"), size) }))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whoever holds a span of this mapping holds the mapping too.
        let _ = unsafe { mm::munmap(self.0.base().as_ptr().cast(), self.0.size()) };
    }
}

/// Owns a named segment's file, and removes it when the process that made it drops this.
struct NamedFile(Shmem, Origin);

// SAFETY: nothing is done with the `Shmem` but to drop it, which any thread may.
unsafe impl Send for NamedFile {}

impl Drop for NamedFile {
    fn drop(&mut self) {
        self.0.set_owner(self.1.is_here());
    }
}

/// A context's own segment.
pub struct Segment {
    mapping: Mapping,
    file: OwnedFd,
    named: Option<NamedFile>,
}

// SAFETY: its methods are system calls on values that never change.
unsafe impl Sync for Segment {}

impl Segment {
    /// `wanted`, or less under a limit on the size of files. Half of that limit is left for the heap.
    pub fn size_within_limit(wanted: usize) -> Result<usize> {
        let (least, limit) = (params::LEAST_SEGMENT_SIZE.next_multiple_of(page_size()), file_limit());
        if limit < least {
            return Err(error!(
                Limit,
                "cannot make a segment of {least} bytes: files are limited to {limit} (raise ulimit -f)"
            ));
        }
        Ok(wanted.min(limit / 2 / page_size() * page_size()).max(least))
    }

    /// A segment of `size` bytes, [within the limit](Self::size_within_limit), with none of them committed. A named one's `name` must have been claimed.
    pub fn create(name: Name, size: usize, backing: Backing) -> Result<Self> {
        let size = size.next_multiple_of(page_size());
        let _stdio = StdioGuard::new();
        let (file, named) = match backing {
            Backing::Memfd => create_memfd(name, size).map(|file| (file, None)),
            Backing::Named => create_named(name, size).map(|(file, named)| (file, Some(named))),
        }
        .map_err(|cause| Error::system(format_args!("create the {backing:?} segment {name}"), cause))?;
        Ok(Self { mapping: Mapping::new(file.as_fd(), 0..size)?, file: file.into(), named })
    }

    /// All of the segment.
    pub fn span(&self) -> Span {
        self.mapping.span()
    }

    /// What holds it.
    pub fn backing(&self) -> Backing {
        if self.named.is_some() { Backing::Named } else { Backing::Memfd }
    }

    /// Puts pages behind `range`, which starts a page. Returns where the last of them ends.
    pub fn commit(&self, range: Range<usize>) -> Result<usize> {
        let end = range.end.next_multiple_of(page_size());
        self.commit_at(range.start, self.span().part(range.start, end - range.start)).map(|()| end)
    }

    /// How far the file may grow.
    pub fn most_size() -> usize {
        file_limit() / page_size() * page_size()
    }

    /// Grows the file to hold `offsets`, which lie beyond the segment, and maps them.
    pub fn extend(&self, offsets: Range<usize>) -> Result<Mapping> {
        let (end, limit) = (offsets.end, file_limit());
        if end > limit {
            return Err(error!(
                Limit,
                "cannot grow a segment to {end} bytes: files are limited to {limit} (raise ulimit -f)"
            ));
        }
        retry_on_intr(|| fs::ftruncate(&self.file, offsets.end as u64))
            .map_err(|cause| Error::system(format_args!("grow a segment to {} bytes", offsets.end), cause))?;
        Mapping::new(self.file.as_fd(), offsets)
    }

    /// Frees whole pages of the file, which then read as zero. Returns whether that worked.
    pub fn discard(&self, pages: Range<usize>) -> bool {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        retry_on_intr(|| fs::fallocate(&self.file, punch, pages.start as u64, pages.len() as u64)).is_ok()
    }

    /// Commits the whole `pages` that map the file at `offset`.
    pub fn commit_at(&self, offset: usize, pages: Span) -> Result<()> {
        retry_on_intr(|| {
            fs::fallocate(&self.file, FallocateFlags::empty(), offset as u64, pages.size() as u64)
        })
        .map_err(|cause| {
            let place = if self.named.is_some() { "/dev/shm" } else { "memory" };
            Error::system(format_args!("commit {} bytes of a segment in {place}", pages.size()), cause)
        })?;
        // SAFETY: it changes no byte. It saves a fault for each page, on the kernels that know it.
        let _ =
            unsafe { mm::madvise(pages.base().as_ptr().cast(), pages.size(), Advice::LinuxPopulateWrite) };
        Ok(())
    }
}

impl AsFd for Segment {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl std::fmt::Debug for Segment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {:?}", self.backing(), self.mapping)
    }
}

/// Past this limit the kernel answers with a signal.
fn file_limit() -> usize {
    getrlimit(Resource::Fsize).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

fn create_memfd(name: Name, size: usize) -> io::Result<File> {
    let memfd = MemfdOptions::new().allow_sealing(true).create(name.to_string()).map_err(with_source)?;
    memfd.as_file().set_len(size as u64)?;
    memfd.add_seals(&[FileSeal::SealShrink, FileSeal::SealSeal]).map_err(with_source)?;
    Ok(memfd.into_file())
}

fn create_named(name: Name, size: usize) -> io::Result<(File, NamedFile)> {
    use shared_memory::ShmemError::{MapCreateFailed, UnknownOsError};
    let shmem =
        ShmemConf::new().os_id(format!("/{name}")).size(size).create().map_err(|error| match error {
            MapCreateFailed(code) | UnknownOsError(code) => io::Error::from_raw_os_error(code as i32),
            other => with_source(other),
        })?;
    let named = NamedFile(shmem, Origin::here());
    // `shared_memory` does not lend its descriptor, and one is needed to commit pages and to pass to peers.
    Ok((File::options().read(true).write(true).open(name.segment_file())?, named))
}

fn with_source(error: impl std::error::Error) -> io::Error {
    io::Error::other(error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}")))
}
