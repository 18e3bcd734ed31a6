//! Models that run the real queues under loom, which tries their interleavings and their stale reads.
//!
//! ```text
//! RUSTFLAGS="--cfg loom" cargo test -p corewire-shm --lib --target-dir target/loom loom
//! ```

mod doorbell;
mod ring;
mod stream;
mod wake;

use std::ptr::NonNull;

use crate::memory::Span;

/// Runs `model` in each execution that has at most this many `preemptions`.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    // A thread that would wait for ever runs into this.
    builder.max_branches = 5000;
    builder.check(model);
}

/// Zeroed memory, which outlives the threads that are given its span.
struct Memory {
    span: Span,
    _words: Vec<u64>,
}

impl Memory {
    fn new(size: usize) -> Self {
        let mut words = vec![0u64; size / 8];
        // SAFETY: the words are aligned, and from now on are reached only through the span.
        let span = unsafe { Span::new(NonNull::new(words.as_mut_ptr()).unwrap().cast(), size) };
        span.clear();
        Self { span, _words: words }
    }
}

/// Tries `attempt` until it gives something.
fn spin<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}
