//! What the caches of one process share: the watcher, while any of them needs it.

use std::{
    ops::Deref,
    ptr,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicPtr, Ordering::SeqCst},
    },
};

use corewire_btl::{Result, fork::Origin};

use super::watcher::Watcher;
use crate::span::Span;

pub struct Process {
    origin: Origin,
    watcher: Mutex<Option<Arc<Watcher>>>,
    conflict: OnceLock<String>,
}

impl Process {
    /// A forked child makes its own: it has no watcher thread, and may have inherited a held lock.
    pub fn this() -> &'static Self {
        static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
        loop {
            let current = CURRENT.load(SeqCst);
            // SAFETY: what has been published is never freed.
            if let Some(process) = unsafe { current.as_ref() }.filter(|process| process.origin.is_here()) {
                return process;
            }
            let fresh = Self { origin: Origin::here(), watcher: Mutex::default(), conflict: OnceLock::new() };
            let fresh = Box::into_raw(Box::new(fresh));
            if CURRENT.compare_exchange(current, fresh, SeqCst, SeqCst).is_err() {
                // SAFETY: it was not published.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// A share in the watcher, which starts if it is not running.
    pub fn share(&'static self) -> Result<Share> {
        let mut running = self.watcher();
        let watcher = match &*running {
            Some(watcher) => watcher,
            None => running.insert(Arc::new(Watcher::start()?)),
        };
        Ok(Share { process: self, watcher: Some(watcher.clone()) })
    }

    /// Notes that another userfaultfd has `mapping`. Only the first is kept, and logged.
    pub fn note_conflict(&self, mapping: Span) {
        self.conflict.get_or_init(|| {
            let conflict = format!(
                "another library's userfaultfd watches {:#x}-{:#x}, so that memory is registered only while it is \
                 in use (turn that monitor off, or connect it with COREWIRE_MEMORY_MONITOR=external)",
                mapping.start, mapping.end
            );
            log::warn!("{conflict}");
            conflict
        });
    }

    pub fn conflict(&self) -> Option<&str> {
        self.conflict.get().map(String::as_str)
    }

    fn watcher(&self) -> MutexGuard<'_, Option<Arc<Watcher>>> {
        self.watcher.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps the watcher running. The last to be dropped stops it, so the library can be unloaded.
pub struct Share {
    process: &'static Process,
    watcher: Option<Arc<Watcher>>,
}

impl Deref for Share {
    type Target = Watcher;

    #[inline]
    fn deref(&self) -> &Watcher {
        self.watcher.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        // In a child the inherited `Process` holds a reference for ever, so nothing tries to stop the thread.
        if self.process.origin.is_here() {
            // Stopping under the lock keeps the next watcher from meeting this one as a rival.
            let mut running = self.process.watcher();
            self.watcher = None;
            running.take_if(|watcher| Arc::strong_count(watcher) == 1);
        }
    }
}
