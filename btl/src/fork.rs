//! Keeps a forked child from making a dead rank look alive, or a live one look closed.
//!
//! A child closes every [`Uninherited`] descriptor as it starts. What it inherits of a context is inert:
//! dropping it tells no peer and removes no file.

use std::{
    cell::RefCell,
    io,
    mem::ManuallyDrop,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::{
        Mutex, MutexGuard, Once, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

static OPEN: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());
static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Holds the list across a fork, so that the child finds it whole.
    static FORKING: RefCell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { RefCell::new(None) };
}

fn open() -> MutexGuard<'static, Vec<RawFd>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let _ = FORKING.try_with(|held| held.replace(Some(open())));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(RefCell::take);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    if let Ok(Some(mut descriptors)) = FORKING.try_with(RefCell::take) {
        for descriptor in descriptors.drain(..) {
            // SAFETY: it is open, and its owner will not close it in this process.
            unsafe { libc::close(descriptor) };
        }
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
            // SAFETY: the hooks only take and release a lock, and close descriptors.
            _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) }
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
    /// Makes a descriptor with `create`, while no thread can fork.
    pub fn new(create: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<Self> {
        let origin = Origin::here();
        let mut open = open();
        let descriptor = create()?;
        open.push(descriptor.as_raw_fd());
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
            open.retain(|&descriptor| descriptor != self.descriptor.as_raw_fd());
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.descriptor) }
        }
    }
}
