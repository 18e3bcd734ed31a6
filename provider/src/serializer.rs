//! The lock of a domain's endpoints, queues and counters.
//!
//! It is the kind that a context has, so its usual caller enters with plain stores. `FI_THREAD_DOMAIN` needs it too, since
//! any thread may make a control call, and an endpoint may have a progress thread.

use std::sync::Arc;

use corewire::raw::{Held, Lock};

#[derive(Clone)]
pub struct Serializer(Arc<Shareable>);

struct Shareable(Lock);

// SAFETY: it is a lock, and only its holder touches its cell.
unsafe impl Send for Shareable {}
// SAFETY: as above.
unsafe impl Sync for Shareable {}

/// Leaves the lock when it is dropped, on the thread that entered.
pub struct Guard<'a>(&'a Lock, Option<Held>);

impl Serializer {
    pub fn new() -> Self {
        let lock = Lock::new(true);
        lock.admit_helper();
        Self(Arc::new(Shareable(lock)))
    }

    #[inline(always)]
    pub fn enter(&self) -> Guard<'_> {
        let lock = &self.0.0;
        // SAFETY: the guard borrows the lock.
        let held = lock.try_enter().or_else(|| unsafe { lock.enter() });
        Guard(lock, Some(held.expect("no call is made inside another")))
    }

    /// A progress thread's way in, which never waits. `None` means that another thread is inside.
    pub fn try_enter_as_helper(&self) -> Option<Guard<'_>> {
        // SAFETY: as above.
        unsafe { self.0.0.try_enter_as_helper() }.map(|held| Guard(&self.0.0, Some(held)))
    }

    /// Whether the user has come for the lock since a progress thread last entered.
    pub fn is_wanted(&self) -> bool {
        self.0.0.is_wanted()
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|held| self.0.leave(held));
    }
}
