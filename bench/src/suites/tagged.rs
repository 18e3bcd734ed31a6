//! Matched messages: the halos, columns and deep queues of `yardstick/mpi_patterns.c`. Each round writes its input afresh,
//! and checks its result.

use std::cell::Cell;

use anyhow::{Result, ensure};

use crate::{
    api::{Data, words_at},
    buffer::Buffer,
    figure::Figure,
    pair::Pair,
    slices::{self, Work},
};

const HALOS: [usize; 5] = [8, 1024, 16384, 131_072, 1 << 20];
const COLUMNS: [usize; 2] = [1024, 131_072];
const DEPTH: usize = 1024;
const GREAT_DEPTH: usize = 100_000;
const LINE: usize = 64;
const WORDS_IN_LINE: usize = LINE / 8;
/// The bits of the messages that stand for `MPI_Barrier`.
const BARRIER: u64 = u64::MAX;

struct Patterns<'a> {
    pair: &'a Pair<'a>,
    out: Buffer,
    input: Buffer,
    stamp: Cell<u64>,
    /// How many sends and receives have been started.
    started: Cell<u64>,
    done: &'static Cell<u64>,
}

impl Patterns<'_> {
    #[inline(always)]
    fn next_stamp(&self) -> u64 {
        self.stamp.update(|stamp| stamp + 1);
        self.stamp.get()
    }

    /// Waits for the `count` operations that have been started since the last wait.
    #[inline(always)]
    fn wait_all(&self, count: usize) -> Result<()> {
        let due = self.started.get() + count as u64;
        self.started.set(due);
        self.pair.context.poll_until(|| self.done.get() >= due)
    }

    /// Swaps `length` bytes, which are spread over the first `span` of each buffer.
    #[inline(always)]
    fn swap(&self, span: usize, length: usize, layout: Option<&corewire_capi::cw_layout>) -> Result<()> {
        let (&Pair { context, peer, .. }, stamp) = (self.pair, self.next_stamp());
        let (out, input) = (self.out.prefix(span), self.input.prefix(span));
        out.stamp(WORDS_IN_LINE, stamp);
        context.match_receive(peer, 0, Data { buffer: input, length, layout }, self.done)?;
        context.match_send(peer, 0, Data { buffer: out, length, layout }, self.done)?;
        self.wait_all(2)?;
        ensure!(input.bears(WORDS_IN_LINE, stamp), "wrong data: a line is not from its round");
        Ok(())
    }

    /// It leaves other operations under way, so it has a count of its own.
    fn barrier(&self, met: &'static Cell<u64>) -> Result<()> {
        let (&Pair { context, peer, .. }, nothing) = (self.pair, self.out.prefix(0).into());
        met.set(0);
        context.match_receive(peer, BARRIER, nothing, met)?;
        context.match_send(peer, BARRIER, nothing, met)?;
        context.poll_until(|| met.get() == 2)
    }

    /// Rank 1 receives on `depth` different bits, and their messages come in the opposite order: after the receives are
    /// posted, or if they are `unexpected` before.
    fn queue(&self, depth: usize, unexpected: bool, met: &'static Cell<u64>) -> Result<()> {
        let (&Pair { context, peer, leads, .. }, stamp) = (self.pair, self.next_stamp());
        let (word, input) = (self.out.prefix(8), self.input.prefix(depth * LINE));
        let post = || {
            (0..depth).try_for_each(|bits| {
                context.match_receive(peer, bits as u64, input.part(bits * LINE, 8).into(), self.done)
            })
        };
        let mut all_bits = (0..depth as u64).rev();
        word.set(0, stamp);
        match (leads, unexpected) {
            (true, false) => {
                self.barrier(met)?;
                return all_bits.try_for_each(|bits| context.match_send_and_wait(peer, bits, word.into()));
            }
            (true, true) => {
                all_bits.try_for_each(|bits| context.match_send(peer, bits, word.into(), self.done))?;
                return self.barrier(met).and_then(|()| self.wait_all(depth));
            }
            (false, false) => post().and_then(|()| self.barrier(met))?,
            (false, true) => self.barrier(met).and_then(|()| post())?,
        }
        self.wait_all(depth)?;
        ensure!(input.bears(WORDS_IN_LINE, stamp), "wrong data: a receive has a word of another round");
        Ok(())
    }
}

pub fn measure(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    let ([out, input], [done, met]) =
        ([8 << 20; 2].map(Buffer::new), [0; 2].map(|_| &*Box::leak(Box::default())));
    let patterns = Patterns { pair, out, input, stamp: Cell::new(0), started: Cell::new(0), done };
    let (column, mut figures) = (words_at(LINE), Vec::new());
    let mut report = |name: &str, work, rounds, run: &dyn Fn(u64) -> Result<()>| {
        let run = |rounds| run(rounds).and_then(|()| patterns.barrier(met));
        slices::measure(pair, name, Work::Latency(work), rounds, run).map(|more| figures.extend(more))
    };
    let rounds = |bytes: usize| (2 << 20) / (bytes + 1024);
    for size in HALOS {
        let run = |rounds| (0..rounds).try_for_each(|_| patterns.swap(size, size, None));
        report(&format!("halo_{size}"), 1, rounds(size), &run)?;
    }
    for size in COLUMNS {
        let run =
            |rounds| (0..rounds).try_for_each(|_| patterns.swap(WORDS_IN_LINE * size, size, Some(&column)));
        report(&format!("column_{size}"), 1, rounds(WORDS_IN_LINE * size), &run)?;
    }
    // On a network, one round at the great depth would be as long as hundreds of slices.
    let great = (!pair.remote).then(|| (format!("{GREAT_DEPTH}_8"), GREAT_DEPTH, 1));
    for (suffix, depth, rounds) in [("8".to_owned(), DEPTH, 2)].into_iter().chain(great) {
        for (stem, unexpected) in [("deep_queue", false), ("unexpected_queue", true)] {
            let run = |rounds| (0..rounds).try_for_each(|_| patterns.queue(depth, unexpected, met));
            report(&format!("{stem}_{suffix}"), depth, rounds, &run)?;
        }
    }
    Ok(figures)
}
