//! Whether contexts are independent: threads that each send to themselves, on a context and a CPU of their own.

use std::{sync::Barrier, thread, time::Instant};

use anyhow::{Context as _, Result};
use corewire_capi::cw_peer;

use super::small::Received;
use crate::{
    api::Context,
    cpus, crew,
    figure::{Figure, Placement},
    pair::WORK,
    slices,
};

const ROUNDS: usize = 15;
/// Enough that the time which a thread takes to wake from the barrier does not show.
const MESSAGES: u64 = 1 << 18;
const BURST: u64 = 64;
const ITSELF: cw_peer = 0;

/// The rate of two threads over that of one. Each round times both, so that a drift in speed cancels out.
pub fn speedup() -> Result<Figure> {
    let name = "self_rate_2_threads";
    let ratios = crew::launch(1, |_| (0..ROUNDS).map(|_| Ok(rate(2)? / rate(1)?)).collect());
    let value = slices::median(ratios.context(name)?.swap_remove(0));
    Ok(Figure { name: name.into(), value, unit: "x".into(), placement: Placement::Any })
}

/// Messages a second, from the first thread's start to the last one's end.
fn rate(threads: usize) -> Result<f64> {
    let start_line = &Barrier::new(threads);
    let spans = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|cpu| scope.spawn(move || run(cpu, start_line))).collect();
        running
            .into_iter()
            .map(|thread| thread.join().expect("a thread panicked"))
            .collect::<Result<Vec<_>>>()
    })?;
    let (start, end) = spans.iter().fold(spans[0], |all, one| (all.0.min(one.0), all.1.max(one.1)));
    Ok((threads as u64 * MESSAGES) as f64 / (end - start).as_secs_f64())
}

/// Returns when this thread's stream began and ended.
fn run(cpu: usize, start_line: &Barrier) -> Result<(Instant, Instant)> {
    // A thread that has failed still comes to the line, or the other would wait there for ever.
    let opened = cpus::pin(cpu).and_then(|_| Context::open(0));
    start_line.wait();
    let context = opened?;
    let (received, start) = (context.on_message(WORK, Received::default())?, Instant::now());
    for sent in (0..MESSAGES).step_by(BURST as usize) {
        (sent + 1..sent + BURST + 1).try_for_each(|number| context.send_word(ITSELF, WORK, number))?;
        context.poll_until(|| received.0.get() >= sent + BURST)?;
    }
    Ok((start, Instant::now()))
}
