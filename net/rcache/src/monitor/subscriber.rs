//! The monitor as another library's cache sees it, in the shape of libfabric's `fi_ops_mem_monitor`.
//!
//! That library's notify takes its locks, and a thread that holds them may be asleep in `munmap` or inside a
//! hook. So neither the watcher nor a hook ever notifies. The transport does, from its poll, and until then
//! [`Subscriber::is_valid`] refuses whatever the pending news touches.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use corewire_btl::{Result, params::Config};

use super::{Monitor, journal::JOURNAL};
use crate::span::Span;

/// Serves a foreign cache that asks before each hit. Any thread may use it. It has no unsubscribe, since a watch
/// is shared and ends with its mapping.
pub struct Subscriber {
    monitor: Mutex<Monitor>,
    /// How much of the journal the foreign cache has been told.
    delivered: AtomicU64,
}

impl Subscriber {
    /// It fails only if `config` demands a monitor that the system denies. It starts no thread.
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self { monitor: Mutex::new(Monitor::new(config)?), delivered: AtomicU64::new(JOURNAL.end()) })
    }

    /// Watches a range. If the answer is no, the range must not be cached.
    pub fn subscribe(&self, address: usize, len: usize) -> bool {
        self.monitor().watch(pages(address, len))
    }

    /// Whether a subscribed range that has not been notified is unchanged. The foreign cache may hold its locks.
    pub fn is_valid(&self, address: usize, len: usize) -> bool {
        let span = pages(address, len);
        let monitor = self.monitor();
        let mut valid = monitor.confirm(span);
        monitor.wait_for_journal();
        JOURNAL.read(self.delivered.load(SeqCst), |gone| valid &= !gone.overlaps(span));
        valid
    }

    /// Gives `notify` the address and length of each range that has gone. With no news it costs two loads.
    ///
    /// Call it from the poll, and never from inside a call that the foreign library makes. Threads that call it at
    /// once may each notify the same range.
    #[inline]
    pub fn deliver(&self, mut notify: impl FnMut(usize, usize)) {
        let from = self.delivered.load(SeqCst);
        if from != JOURNAL.end() {
            // The cursor moves only afterwards, so `is_valid` covers each record until it has been acted on.
            self.delivered.fetch_max(JOURNAL.read(from, |gone| notify(gone.start, gone.len())), SeqCst);
        }
    }

    /// Ends every subscription, so that the monitor's thread can end. Call it when the foreign cache is empty.
    pub fn stop(&self) {
        self.monitor().stop();
    }

    fn monitor(&self) -> MutexGuard<'_, Monitor> {
        self.monitor.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn pages(address: usize, len: usize) -> Span {
    Span::at(address, len).rounded(rustix::param::page_size())
}
