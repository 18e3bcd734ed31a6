//! Keeps a forked child from making a dead rank look alive, or a live one look closed.
//!
//! A child closes every [`Uninherited`] and `Withheld` descriptor as it starts. What it inherits of a context is
//! inert: dropping it tells no peer and removes no file.

use std::{
    cell::RefCell,
    io,
    mem::{ManuallyDrop, MaybeUninit},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::{
        Mutex, MutexGuard, Once, OnceLock, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use crate::stdio::{Placeholders, StdioGuard};

/// A descriptor, and if another library owns it, the file that it must still name.
type Entry = (RawFd, Option<FileId>);
type FileId = (libc::dev_t, libc::ino_t);
type Locks =
    (RwLockWriteGuard<'static, bool>, MutexGuard<'static, Vec<Entry>>, MutexGuard<'static, Placeholders>);

static OPEN: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
/// Whether the process is exiting. A library's thread holds it while it works.
static IS_EXITING: RwLock<bool> = RwLock::new(false);
static PREPARE: OnceLock<fn()> = OnceLock::new();
static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Holds the list and the placeholders across a fork, so that the child finds them whole.
    static FORKING: RefCell<Option<Locks>> = const { RefCell::new(None) };
}

fn open() -> MutexGuard<'static, Vec<Entry>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let idle = IS_EXITING.write().unwrap_or_else(PoisonError::into_inner);
    PREPARE.get().inspect(|prepare| prepare());
    let _ = FORKING.try_with(|held| held.replace(Some((idle, open(), Placeholders::lock()))));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(RefCell::take);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    if let Ok(Some((_idle, mut descriptors, mut placeholders))) = FORKING.try_with(RefCell::take) {
        placeholders.clear();
        for (descriptor, file) in descriptors.drain(..) {
            if file.is_none() || file == file_behind(descriptor) {
                // SAFETY: it is open, and its owner will not close it in this process.
                unsafe { libc::close(descriptor) };
            }
        }
    }
}

extern "C" fn at_exit() {
    // It gives up in the end, since a provider may call `exit` from the very work that is awaited.
    for _ in 0..10_000 {
        match IS_EXITING.try_write() {
            Ok(mut is_exiting) => return *is_exiting = true,
            Err(_) => thread::sleep(Duration::from_micros(100)),
        }
    }
}

/// Runs `work` for a thread of the library's own, unless the process is forking or exiting. Those wait for it, so a
/// child inherits nothing that is half-changed or locked, and no library is torn down under it.
#[doc(hidden)]
pub fn undisturbed<T>(work: impl FnOnce() -> T) -> Option<T> {
    IS_EXITING.try_read().ok().filter(|is_exiting| !**is_exiting).map(|_held| work())
}

/// Has each fork call `prepare`, once the library's threads have come to rest. A process has one such function.
#[doc(hidden)]
pub fn prepare_with(prepare: fn()) {
    Origin::here();
    PREPARE.get_or_init(|| prepare);
}

fn file_behind(descriptor: RawFd) -> Option<FileId> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: a call that succeeds has filled it in.
    let status =
        unsafe { (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    Some((status.st_dev, status.st_ino))
}

fn unlist(open: &mut Vec<Entry>, entry: Entry) {
    if let Some(index) = open.iter().position(|&other| other == entry) {
        open.swap_remove(index);
    }
}

/// Remembers which process made it.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u64);

impl Origin {
    /// This process.
    pub fn here() -> Self {
        static HOOKS: Once = Once::new();
        HOOKS.call_once(|| {
            // SAFETY: the hooks only take and release locks, and close descriptors.
            unsafe {
                libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
                libc::atexit(at_exit);
            }
        });
        Self(FORKS.load(Relaxed))
    }

    /// Whether this is still that process, and not a child of it.
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A descriptor that no child of this process holds.
#[derive(Debug)]
pub struct Uninherited {
    descriptor: ManuallyDrop<OwnedFd>,
    origin: Origin,
}

impl Uninherited {
    /// Makes a descriptor with `create`, while no thread can fork, and under a [`StdioGuard`].
    pub fn new(create: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<Self> {
        let (origin, _stdio) = (Origin::here(), StdioGuard::new());
        let mut open = open();
        let descriptor = create()?;
        open.push((descriptor.as_raw_fd(), None));
        Ok(Self { descriptor: ManuallyDrop::new(descriptor), origin })
    }
}

impl AsFd for Uninherited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        if self.origin.is_here() {
            let mut open = open();
            unlist(&mut open, (self.descriptor.as_raw_fd(), None));
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.descriptor) }
        }
    }
}

/// Another library's socket, which no child of this process holds and no program inherits. That library may close
/// it at any time: whatever then takes its number is left alone.
#[derive(Debug)]
#[doc(hidden)]
pub struct Withheld {
    entry: Entry,
    origin: Origin,
}

impl Withheld {
    /// Withholds `socket` from now on, unless it has been closed.
    ///
    /// # Safety
    ///
    /// Its owner neither uses nor closes it in a forked child.
    pub unsafe fn new(socket: RawFd) -> Option<Self> {
        let (entry, origin) = ((socket, Some(file_behind(socket)?)), Origin::here());
        // SAFETY: it touches no memory.
        unsafe { libc::fcntl(socket, libc::F_SETFD, libc::FD_CLOEXEC) };
        open().push(entry);
        Some(Self { entry, origin })
    }

    /// Whether its number still names the same socket.
    pub fn is_open(&self) -> bool {
        file_behind(self.entry.0) == self.entry.1
    }

    /// Ends its connection, so that its owner finds it broken.
    pub fn shut_down(&self) {
        // SAFETY: the calls touch no memory. Unlike the number, a copy cannot come to name another socket.
        unsafe {
            let copy = libc::fcntl(self.entry.0, libc::F_DUPFD_CLOEXEC, libc::STDERR_FILENO + 1);
            if copy >= 0 {
                if file_behind(copy) == self.entry.1 {
                    libc::shutdown(copy, libc::SHUT_RDWR);
                }
                libc::close(copy);
            }
        }
    }
}

impl Drop for Withheld {
    fn drop(&mut self) {
        if self.origin.is_here() {
            unlist(&mut open(), self.entry);
        }
    }
}
