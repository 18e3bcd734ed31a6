//! The memory monitor: it learns that host memory has been unmapped, moved or discarded.
//!
//! A process has one journal of such changes, which every cache reads as it is polled or used. Two sources write to
//! it: a thread that reads userfaultfd, and the host's hooks through [`forget`]. `COREWIRE_MEMORY_MONITOR` says
//! which source a cache relies on, so contexts that differ each get what they asked for.

pub(crate) mod journal;
mod mappings;
mod process;
mod seams;
mod subscriber;
mod userfaultfd;
mod watcher;

use corewire_btl::{Result, params::Config};

use crate::{params, span::Span};
pub(crate) use journal::Cursor;
use journal::JOURNAL;
use process::{Process, Share};
use seams::Seams;
pub use subscriber::Subscriber;
use userfaultfd::Userfaultfd;

/// Says that `len` bytes at `address` are about to be unmapped, moved or discarded.
///
/// Call it before the change, from any thread. It does not allocate, lock, wait or make a system call, so it is
/// safe inside an allocator, a hook or a signal handler, and at any time in the life of the process.
pub fn forget(address: usize, len: usize) {
    if len > 0 {
        JOURNAL.write(Span::at(address, len));
    }
}

/// One line for `corewire info`: the monitor that `config` leads to, or why there is none, and any conflict
/// that this process has met. It starts no thread.
pub fn describe(config: &Config) -> String {
    let monitor = match chosen(config) {
        Source::Nothing => format!("none, as {} asks", params::MONITOR.name),
        Source::Hooks => "external: the host's hooks".to_owned(),
        _ => match check_userfaultfd() {
            Ok(()) => "userfaultfd".to_owned(),
            Err(why) => format!("none, so host memory is registered only while it is in use: {why}"),
        },
    };
    match Process::this().conflict() {
        Some(conflict) => format!("{monitor}; {conflict}"),
        None => monitor,
    }
}

/// Whether `config` leads to a monitor that works here. It starts no thread.
pub fn works(config: &Config) -> bool {
    match chosen(config) {
        Source::Nothing => false,
        Source::Hooks => mappings::check().is_ok(),
        _ => check_userfaultfd().is_ok(),
    }
}

fn check_userfaultfd() -> Result<()> {
    Userfaultfd::open().and(mappings::check())
}

/// The source that `config` asks for.
fn chosen(config: &Config) -> Source {
    match (config.has(&params::MONITOR, "none"), config.has(&params::MONITOR, "external")) {
        (true, _) => Source::Nothing,
        (_, true) => Source::Hooks,
        _ => Source::Unstarted,
    }
}

/// The source that a cache relies on.
enum Source {
    /// userfaultfd, once there is something to watch.
    Unstarted,
    Watcher(Share),
    Hooks,
    Nothing,
}

/// One cache's hold on the monitor.
pub(crate) struct Monitor {
    source: Source,
    seams: Seams,
    /// Whether a hit asks the kernel.
    probes: bool,
}

impl Monitor {
    pub fn new(config: &Config) -> Result<Self> {
        if config.has(&params::MONITOR, "userfaultfd") {
            check_userfaultfd()
                .map_err(|why| why.within(format_args!("{}=userfaultfd", params::MONITOR.name)))?;
        }
        let probes = config.is_on(&params::RACE_CHECK) || config.is_on(&params::PROBE);
        Ok(Self { source: chosen(config), seams: Seams::default(), probes })
    }

    /// Sees to it that changes to the pages of `span` reach the journal, if it can. It may write there itself.
    pub fn watch(&mut self, span: Span) -> bool {
        if matches!(self.source, Source::Nothing) {
            return false;
        }
        let Some(mappings) = mappings::private_memory(span) else { return false };
        if matches!(self.source, Source::Unstarted) {
            self.source = Process::this().share().map(Source::Watcher).unwrap_or_else(|why| {
                log::info!("host memory is registered only while it is in use: {why}");
                Source::Nothing
            });
        }
        match &self.source {
            Source::Watcher(watcher) => {
                self.seams.record(&mappings);
                mappings.into_iter().all(|mapping| watcher.watch(mapping))
            }
            source => matches!(source, Source::Hooks),
        }
    }

    /// Lets go of the thread, and with it of all that was watched.
    pub fn stop(&mut self) {
        if matches!(self.source, Source::Watcher(_)) {
            self.source = Source::Unstarted;
        }
    }

    /// Waits until the journal has every change whose system call has returned.
    #[inline]
    pub fn wait_for_journal(&self) {
        if let Source::Watcher(watcher) = &self.source {
            watcher.wait_for_journal();
        }
    }

    /// Whether any change that the watched pages of `span` have seen is in the journal, or will be after
    /// [`wait_for_journal`](Self::wait_for_journal). Hooks run before their change, so they leave no doubt.
    #[inline]
    pub fn confirm(&self, span: Span) -> bool {
        match &self.source {
            Source::Watcher(watcher) => {
                !self.probes || self.seams.split(span).all(|part| watcher.still_watches(part))
            }
            source => matches!(source, Source::Hooks),
        }
    }
}
