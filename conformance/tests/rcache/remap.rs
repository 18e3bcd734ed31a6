//! The ways in which a process puts other pages at an address, for tests of a registration cache.
//!
//! Use a [`Victim`], [replace](Victim::replace) its pages, and use it again: the first registration must not
//! serve the second use. Run [`Change::Brk`] on the main thread. It and [`Change::Free`] retune `malloc`.

use std::{
    ffi::c_void,
    hint::black_box,
    io,
    ptr::{self, NonNull},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use corewire_conformance::Outcome;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

/// One way to lose pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// `munmap`, then `mmap`.
    Munmap,
    /// `mmap(MAP_FIXED)` over them.
    MapFixed,
    /// `mremap` moves them away, and `mmap` fills the gap.
    Mremap,
    /// The break shrinks, and grows again.
    Brk,
    /// `madvise(MADV_DONTNEED)`.
    MadvDontNeed,
    /// `madvise(MADV_FREE)`. The kernel takes the pages only when it wants to, so the old ones may well stay.
    MadvFree,
    /// `shmat(SHM_REMAP)` over them. userfaultfd sends no event.
    ShmRemap,
    /// They are a System V segment: `shmdt`, then `shmat` of another.
    Shmdt,
    /// `free`, then `malloc`, which nearly always gives the same address.
    Free,
}

impl Change {
    /// Each change, with a name for its test.
    pub const ALL: [(&str, Self); 9] = [
        ("munmap", Self::Munmap),
        ("map_fixed", Self::MapFixed),
        ("mremap", Self::Mremap),
        ("brk", Self::Brk),
        ("madv_dontneed", Self::MadvDontNeed),
        ("madv_free", Self::MadvFree),
        ("shm_remap", Self::ShmRemap),
        ("shmdt", Self::Shmdt),
        ("free", Self::Free),
    ];
}

/// Writable memory, of the kind that its [`Change`] applies to.
#[derive(Debug)]
pub struct Victim {
    change: Change,
    start: *mut c_void,
    len: usize,
}

impl Victim {
    /// `len` is a multiple of the page size, from 256 KiB to 16 MiB.
    pub fn new(change: Change, len: usize) -> Outcome<Self> {
        let start = match change {
            Change::Brk => {
                make_room_below_the_break();
                let gap = move_break(0)?.align_offset(rustix::param::page_size());
                move_break((gap + len) as isize)?.wrapping_byte_add(gap)
            }
            Change::Free => allocate(len)?,
            // SAFETY: it replaces nothing.
            Change::Shmdt => unsafe { attach(quiet_address(), len, 0) }?,
            _ => map(quiet_address(), len, MapFlags::FIXED_NOREPLACE)?,
        };
        Ok(Self { change, start, len })
    }

    /// The memory. Only [`Change::Free`] can move it.
    pub fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(NonNull::new(self.start.cast()).expect("it is mapped"), self.len)
    }

    /// Sets every byte.
    pub fn fill(&mut self, byte: u8) {
        // SAFETY: the memory is this victim's.
        unsafe { self.start.write_bytes(byte, self.len) }
    }

    /// Makes the change. The contents are then unspecified.
    pub fn replace(&mut self) -> Outcome {
        let Self { start, len, .. } = *self;
        // SAFETY: the memory is this victim's, which lends no reference to it.
        unsafe {
            match self.change {
                Change::Munmap => {
                    mm::munmap(start, len)?;
                    map(start, len, MapFlags::FIXED_NOREPLACE)?;
                }
                Change::MapFixed => _ = map(start, len, MapFlags::FIXED)?,
                Change::Mremap => {
                    let moved = mm::mremap_fixed(start, len, len, MremapFlags::MAYMOVE, quiet_address())?;
                    map(start, len, MapFlags::FIXED_NOREPLACE)?;
                    mm::munmap(moved, len)?;
                }
                Change::Brk if !self.is_at_the_break() => return Err("malloc has moved the break".into()),
                Change::Brk => _ = move_break(-(len as isize)).and_then(|_| move_break(len as isize))?,
                Change::MadvDontNeed => mm::madvise(start, len, Advice::LinuxDontNeed)?,
                Change::MadvFree => mm::madvise(start, len, Advice::LinuxFree)?,
                Change::ShmRemap => _ = attach(start, len, libc::SHM_REMAP)?,
                Change::Shmdt => {
                    libc::shmdt(start);
                    attach(start, len, 0)?;
                }
                Change::Free => {
                    libc::free(std::mem::take(&mut self.start));
                    self.start = allocate(len)?;
                }
            }
        }
        Ok(())
    }

    fn is_at_the_break(&self) -> bool {
        move_break(0).is_ok_and(|end| end == self.start.wrapping_byte_add(self.len))
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        // SAFETY: the memory is this victim's.
        unsafe {
            match self.change {
                Change::Brk if self.is_at_the_break() => _ = move_break(-(self.len as isize)),
                Change::Brk => {}
                Change::Free => libc::free(self.start),
                _ => _ = mm::munmap(self.start, self.len),
            }
        }
    }
}

/// Runs `work` while a second thread maps and unmaps without a pause. That thread first gives each mapping to
/// `touch`, which should have it watched, so that the monitor is always busy.
pub fn while_unmapping<T>(
    mut touch: impl FnMut(NonNull<[u8]>) + Send,
    work: impl FnOnce() -> Outcome<T>,
) -> Outcome<T> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (started, stopped) = (AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|scope| {
        let unmapper = scope.spawn(|| {
            let mut victim = Victim::new(Change::Munmap, 256 << 10).expect("a mapping");
            while !stopped.load(Relaxed) {
                touch(victim.bytes());
                victim.replace().expect("a new mapping");
                started.store(true, Relaxed);
            }
        });
        let _stop = Stop(&stopped);
        while !started.load(Relaxed) && !unmapper.is_finished() {
            thread::yield_now();
        }
        work()
    })
}

/// A free address far from where the kernel puts mappings, so that no other thread takes it while it is unmapped.
fn quiet_address() -> *mut c_void {
    static NEXT: AtomicUsize = AtomicUsize::new(64 << 30);
    ptr::without_provenance_mut(NEXT.fetch_add(32 << 20, Relaxed))
}

/// The addresses are free, or the caller's.
fn map(start: *mut c_void, len: usize, flags: MapFlags) -> io::Result<*mut c_void> {
    // SAFETY: it replaces only a victim's memory.
    Ok(unsafe {
        mm::mmap_anonymous(start, len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | flags)
    }?)
}

/// Attaches a new System V segment, which ends when it is detached.
///
/// # Safety
///
/// Nothing refers to the memory that it replaces.
pub unsafe fn attach(start: *mut c_void, len: usize, flags: i32) -> io::Result<*mut c_void> {
    // SAFETY: the caller's promise.
    unsafe {
        let segment = libc::shmget(libc::IPC_PRIVATE, len, 0o600);
        let attached = unless_failed(libc::shmat(segment, start, flags));
        libc::shmctl(segment, libc::IPC_RMID, ptr::null_mut());
        attached
    }
}

/// A block that `free` gives back to the kernel.
fn allocate(len: usize) -> io::Result<*mut c_void> {
    // SAFETY: neither call has a precondition.
    let block = unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::malloc(len)
    };
    if block.is_null() { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(block) }
}

/// Has `malloc` take so much, once, that it will not move the break again.
fn make_room_below_the_break() {
    // SAFETY: the settings are valid, and the block is freed once.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::free(black_box(libc::malloc(256 << 20)));
        libc::mallopt(libc::M_MMAP_MAX, 1 << 16);
    }
}

/// Returns the old break.
fn move_break(by: isize) -> io::Result<*mut c_void> {
    // SAFETY: it shrinks only by a victim that lies at the end.
    unless_failed(unsafe { libc::sbrk(by) })
}

fn unless_failed(address: *mut c_void) -> io::Result<*mut c_void> {
    if address.addr() == usize::MAX { Err(io::Error::last_os_error()) } else { Ok(address) }
}
