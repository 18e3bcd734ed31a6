//! The thread `corewire-memory`, which copies userfaultfd's events into the journal.
//!
//! A thread that unmaps watched memory sleeps until its event is read, perhaps holding the allocator's lock. So
//! from the first watch until the userfaultfd is closed, this thread never allocates, frees or takes a lock.

use std::{
    os::fd::{AsFd, AsRawFd},
    sync::{
        Arc, Barrier,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use corewire_btl::{
    Error, Result,
    fork::{Origin, Uninherited},
    thread::spawn_without_signals,
};
use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, eventfd, poll},
    io::{self, Errno},
};

use super::{journal::JOURNAL, process::Process, userfaultfd::Userfaultfd};
use crate::span::Span;

/// How often to ask the kernel again while events are on their way. Threads that unmap without a pause could
/// keep a caller waiting for ever, and it can always pin afresh.
const TRIES: u32 = 16;

pub struct Watcher {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    origin: Origin,
}

struct Shared {
    events: Userfaultfd,
    stop: Uninherited,
    /// The busy flag: odd from before an event is read until it is in the journal. It counts, so that a waiter
    /// need not catch it between two events.
    phase: AtomicU64,
    started: Barrier,
}

impl Watcher {
    pub fn start() -> Result<Self> {
        let failed = |cause| Error::system("start the memory monitor's thread", cause);
        let events = Userfaultfd::open()?;
        let stop = Uninherited::new(|| Ok(eventfd(0, EventfdFlags::CLOEXEC)?)).map_err(failed)?;
        let shared = Arc::new(Shared { events, stop, phase: AtomicU64::new(0), started: Barrier::new(2) });
        let theirs = shared.clone();
        let thread = spawn_without_signals("corewire-memory", move || theirs.run()).map_err(failed)?;
        // A new thread allocates, so nothing may be watched until it is past that.
        shared.started.wait();
        Ok(Self { shared, thread: Some(thread), origin: Origin::here() })
    }

    /// Watches a whole mapping. Watching a part would split it, and the host's `mremap` of it would then fail.
    pub fn watch(&self, mapping: Span) -> bool {
        // If it is not watched now, an entry there is left from memory that went without an event. Once it is
        // watched, no probe could tell.
        if !self.still_watches(mapping) {
            JOURNAL.write(mapping);
        }
        let registered = self.shared.events.register(mapping);
        if registered == Err(Errno::BUSY) {
            Process::this().note_conflict(mapping);
        }
        registered.is_ok()
    }

    /// Reading an event releases its thread before the journal has it. This waits out that gap.
    #[inline]
    pub fn wait_for_journal(&self) {
        let phase = self.shared.phase.load(SeqCst);
        if phase % 2 == 1 {
            self.wait_beyond(phase);
        }
    }

    /// Whether `span` lies in one watched mapping, at a moment when every event has been read.
    ///
    /// `shmat(SHM_REMAP)` sends no event, but leaves a mapping that is not watched. And until its event is read, an
    /// address that one thread is unmapping can already be mapped by another.
    #[inline]
    pub fn still_watches(&self, span: Span) -> bool {
        for round in 0..TRIES {
            match self.shared.events.is_registered(span) {
                Err(Errno::AGAIN) => give_way(round),
                answer => return answer == Ok(true),
            }
        }
        false
    }

    #[cold]
    fn wait_beyond(&self, phase: u64) {
        let mut round = 0;
        while self.shared.phase.load(SeqCst) == phase && self.origin.is_here() {
            give_way(round);
            round = round.saturating_add(1);
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if io::write(&self.shared.stop, &1u64.to_ne_bytes()).is_ok() {
            _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

impl Shared {
    fn run(&self) {
        self.started.wait();
        loop {
            let mut ready =
                [PollFd::new(&self.events, PollFlags::IN), PollFd::new(&self.stop, PollFlags::IN)];
            _ = poll(&mut ready, None);
            if ready[1].revents() == PollFlags::IN {
                return self.close_events();
            }
            if ready.iter().any(|ready| ready.revents().contains(PollFlags::NVAL)) {
                // The host has closed descriptors that are not its own, so nothing is watched any more.
                return JOURNAL.write(Span::EVERYTHING);
            }
            self.phase.fetch_add(1, SeqCst);
            _ = self.events.read(|gone| JOURNAL.write(gone));
            self.phase.fetch_add(1, SeqCst);
        }
    }

    /// Ends every watch, before the thread's exit frees memory. A plain close would take the fork lock, so this
    /// puts another file under the descriptor's number, and leaves that for its owner to close.
    fn close_events(&self) {
        // SAFETY: both descriptors are ours, and no cache is left to use the userfaultfd.
        unsafe {
            libc::dup3(self.stop.as_fd().as_raw_fd(), self.events.as_fd().as_raw_fd(), libc::O_CLOEXEC)
        };
    }
}

/// Lets the watcher run. Yielding is not enough if the caller has a real-time priority.
fn give_way(round: u32) {
    if round < TRIES / 2 { thread::yield_now() } else { thread::sleep(Duration::from_micros(10)) }
}
