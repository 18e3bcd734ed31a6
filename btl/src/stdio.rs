//! Keeps new descriptors off the numbers of the standard streams.
//!
//! The kernel gives out the lowest free number. In a host that has closed descriptor 1 or 2, a new socket or segment
//! would take it, and the host's logging would then write there. Moving the descriptor afterwards is too late if
//! another thread logs, and impossible if another library owns it. So the free numbers are filled beforehand, with
//! `O_PATH` placeholders, on which a read or a write fails with `EBADF` just as on a closed descriptor.

use std::{
    fs::File,
    mem,
    os::{
        fd::{AsRawFd, IntoRawFd},
        unix::fs::OpenOptionsExt,
    },
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::fork::Origin;

/// The placeholders. All guards share them, since one thread's guard may end while another's is still needed.
pub(crate) struct Placeholders {
    guards: usize,
    is_filled: [bool; 3],
}

static PLACEHOLDERS: Mutex<Placeholders> = Mutex::new(Placeholders { guards: 0, is_filled: [false; 3] });

impl Placeholders {
    pub(crate) fn lock() -> MutexGuard<'static, Self> {
        PLACEHOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A process that cannot open a placeholder is out of descriptors or memory, and can open nothing else.
    fn fill(&mut self) {
        // SAFETY: it touches no memory.
        let is_free = |number| unsafe { libc::fcntl(number, libc::F_GETFD) } < 0;
        // It opens nothing without need: a host that is in another thread may count on getting some number.
        while (0..3).any(is_free)
            && let Ok(placeholder) = File::options().read(true).custom_flags(libc::O_PATH).open("/")
        {
            let Some(is_filled) = self.is_filled.get_mut(placeholder.as_raw_fd() as usize) else { break };
            *is_filled = true;
            _ = placeholder.into_raw_fd();
        }
    }

    /// Forgets every guard, and closes the placeholders that the host has not replaced with streams of its own.
    pub(crate) fn clear(&mut self) {
        self.guards = 0;
        for (number, _) in (0..).zip(mem::take(&mut self.is_filled)).filter(|&(_, is_filled)| is_filled) {
            // SAFETY: the calls touch no memory, and no stream is opened with `O_PATH`.
            unsafe {
                let flags = libc::fcntl(number, libc::F_GETFL);
                if flags >= 0 && flags & libc::O_PATH != 0 {
                    libc::close(number);
                }
            }
        }
    }
}

/// While this lives, no new descriptor of any thread is 0, 1 or 2.
///
/// Hold one around each call that makes or receives a descriptor. [`Uninherited::new`](crate::fork::Uninherited::new)
/// does so itself. For a library that opens descriptors when it likes, as from its own threads, hold one for as long
/// as the library is in use. A stream that the host closes meanwhile is covered once any further guard is made.
///
/// Making one takes a lock and three system calls.
#[derive(Debug)]
#[must_use = "it guards only while it lives"]
pub struct StdioGuard(Origin);

impl StdioGuard {
    /// Fills those of the three numbers that are free, until the last guard is dropped.
    #[expect(clippy::new_without_default, reason = "it acts on the process, so it is no default value")]
    pub fn new() -> Self {
        let origin = Origin::here();
        let mut placeholders = Placeholders::lock();
        placeholders.guards += 1;
        placeholders.fill();
        Self(origin)
    }
}

impl Drop for StdioGuard {
    fn drop(&mut self) {
        if self.0.is_here() {
            let mut placeholders = Placeholders::lock();
            placeholders.guards -= 1;
            if placeholders.guards == 0 {
                placeholders.clear();
            }
        }
    }
}
