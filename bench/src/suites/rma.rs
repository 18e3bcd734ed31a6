//! Put, get and fetch-and-add from rank 0 to a region of rank 1, which polls meanwhile: the work of
//! `yardstick/mpi_yardstick.c`. It is done on heap memory by its key, and then on library memory through an import.

use std::hint::black_box;

use anyhow::{Result, ensure};
use corewire_capi::CW_SEND_MORE;

use super::small::BURST;
use crate::{
    api::{Region, Remote},
    buffer::Buffer,
    figure::Figure,
    pair::Pair,
    slices::{self, Work},
};

const SIZE: usize = 1 << 20;
/// The transfers between two flushes: 16 MiB, as in the `bandwidth` suite.
const WINDOW: usize = 16;
/// A strided put writes every other word of the region.
const STRIDED_WORDS: usize = SIZE / 16;

pub fn measure(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    // SAFETY: it is used only within this call, for which the context is borrowed.
    let mapped = unsafe { pair.context.allocate(SIZE) }?;
    let mut figures = Vec::new();
    // An operation on mapped memory is so short that a slice needs many more.
    for (prefix, region, operations) in
        [("", pair.context.register(SIZE)?, 5000), ("mapped_", mapped, 50_000)]
    {
        let mut ends = Ends::meet(pair, &region)?;
        if !prefix.is_empty() {
            pair.context.import(&mut ends.remote)?;
        }
        figures.extend(ends.put_flush(&format!("{prefix}put_flush_8"), operations)?);
        figures.extend(ends.fetch_add(&format!("{prefix}fetch_add_8"), operations)?);
        figures.extend(ends.put_bandwidth(&format!("{prefix}put_bandwidth_{SIZE}"))?);
        figures.extend(ends.get_bandwidth(&format!("{prefix}get_bandwidth_{SIZE}"))?);
        figures.extend(ends.strided_put(&format!("{prefix}strided_put_{STRIDED_WORDS}"))?);
    }
    figures.extend(strided_loop(pair)?);
    Ok(figures)
}

/// The stores of a strided put, by a plain loop within the leader's heap.
fn strided_loop(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    let (source, mut target) = (vec![1u64; STRIDED_WORDS], vec![[0u64; 2]; STRIDED_WORDS]);
    slices::measure(pair, &format!("strided_loop_{STRIDED_WORDS}"), Work::Latency(1), 32, |loops| {
        for _ in 0..if pair.leads { loops } else { 0 } {
            black_box(&mut target)
                .iter_mut()
                .zip(black_box(&source))
                .for_each(|(pair, word)| pair[0] = *word);
        }
        pair.finish()
    })
}

/// A stream of additions. On a network, all but the last of each burst say that more follow. The target checks the sum.
pub fn atomic_rate(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    let (Ends { memory, remote, .. }, mut sum) = (Ends::meet(pair, &pair.context.register(8)?)?, 0);
    memory.set(0, 0);
    slices::measure(pair, "atomic_rate_8", Work::Rate(1), 1 << 14, |adds| {
        if pair.leads {
            (1..adds + 1).try_for_each(|number| {
                let is_last = number % BURST == 0 || number == adds;
                pair.context.add(&remote, 1, None, if is_last { 0 } else { CW_SEND_MORE })
            })?;
            pair.context.flush(pair.peer)?;
        }
        sum += adds;
        pair.finish()?;
        ensure!(pair.leads || memory.get(0) == sum, "wrong data: the word is not the sum");
        pair.finish()
    })
}

/// Shows the other rank `region`, and returns the one that it has shown.
pub fn share(pair: &Pair<'_>, region: &Region) -> Result<Remote> {
    let (mut key, address) = (region.key, pair.swap(region.memory.start().addr() as u64)?);
    for word in key.as_chunks_mut().0 {
        *word = pair.swap(u64::from_ne_bytes(*word))?.to_ne_bytes();
    }
    Ok(Remote { peer: pair.peer, key, address, import: 0 })
}

/// The two ends of the operations. The leader is the origin.
struct Ends<'a> {
    pair: &'a Pair<'a>,
    /// This rank's end: heap memory at the origin, and the region at the target.
    memory: Buffer,
    /// The other rank's region.
    remote: Remote,
}

impl<'a> Ends<'a> {
    fn meet(pair: &'a Pair<'a>, region: &Region) -> Result<Self> {
        let memory = if pair.leads { Buffer::new(SIZE) } else { region.memory };
        Ok(Self { pair, memory, remote: share(pair, region)? })
    }

    /// Each put holds its own number. The target checks the last of each slice.
    fn put_flush(&self, name: &str, operations: usize) -> Result<Vec<Figure>> {
        let (&Pair { context, peer, leads, .. }, word, mut done) = (self.pair, self.memory.prefix(8), 0);
        slices::measure(self.pair, name, Work::Latency(1), operations, |puts| {
            if leads {
                for number in done + 1..done + puts + 1 {
                    word.set(0, number);
                    context.put(word, &self.remote)?;
                    context.flush(peer)?;
                }
            }
            done += puts;
            self.pair.finish()?;
            ensure!(word.get(0) == done, "wrong data: the word is not from the last put");
            Ok(())
        })
    }

    /// The origin checks every old value.
    fn fetch_add(&self, name: &str, operations: usize) -> Result<Vec<Figure>> {
        let (&Pair { context, peer, leads, .. }, word, mut sum) = (self.pair, self.memory.prefix(8), 0);
        word.set(0, if leads { u64::MAX } else { 0 });
        slices::measure(self.pair, name, Work::Latency(1), operations, |adds| {
            if leads {
                for expected in sum..sum + adds {
                    context.add(&self.remote, 1, Some(word), 0)?;
                    context.flush(peer)?;
                    ensure!(word.get(0) == expected, "wrong data: fetched {}, not {expected}", word.get(0));
                }
                sum += adds;
            }
            self.pair.finish()
        })
    }

    /// Each put is flushed. The target checks the last word of each slice, and all once the timing is over.
    fn strided_put(&self, name: &str) -> Result<Vec<Figure>> {
        let (&Pair { context, peer, leads, .. }, memory, mut done) = (self.pair, self.memory, 0);
        let (source, last) = (memory.prefix(8 * STRIDED_WORDS), STRIDED_WORDS - 1);
        (0..memory.words()).for_each(|word| memory.set(word, if leads { word as u64 } else { 0 }));
        let figures = slices::measure(self.pair, name, Work::Latency(1), 32, |puts| {
            for number in (done + 1..done + puts + 1).filter(|_| leads) {
                source.set(last, number);
                context.put_strided(source, &self.remote, 16)?;
                context.flush(peer)?;
            }
            done += puts;
            self.pair.finish()?;
            ensure!(leads || memory.get(2 * last) == done, "wrong data: the word is not from the last put");
            Ok(())
        })?;
        let intact =
            (0..last).all(|word| [memory.get(2 * word), memory.get(2 * word + 1)] == [word as u64, 0]);
        ensure!(leads || intact, "{name}: wrong data: the words are not where the stride puts them");
        Ok(figures)
    }

    fn put_bandwidth(&self, name: &str) -> Result<Vec<Figure>> {
        self.bandwidth(name, self.pair.leads, || self.pair.context.put(self.memory, &self.remote))
    }

    fn get_bandwidth(&self, name: &str) -> Result<Vec<Figure>> {
        self.bandwidth(name, !self.pair.leads, || self.pair.context.get(self.memory, &self.remote))
    }

    /// Windows of transfers of one unchanged buffer, each ended by a flush.
    ///
    /// The first word is checked after each window, and the others once the timing is over.
    fn bandwidth(&self, name: &str, is_source: bool, start: impl Fn() -> Result<()>) -> Result<Vec<Figure>> {
        let (pair, memory, mut stamp) = (self.pair, self.memory, 0);
        let pattern = |word| (word + SIZE) as u64;
        (0..memory.words()).for_each(|word| memory.set(word, if is_source { pattern(word) } else { 0 }));
        let figures = slices::measure(pair, name, Work::Bandwidth(WINDOW * SIZE), 1, |windows| {
            for _ in 0..windows {
                stamp += 1;
                if is_source {
                    memory.set(0, stamp);
                }
                pair.finish()?;
                if pair.leads {
                    (0..WINDOW).try_for_each(|_| start())?;
                    pair.context.flush(pair.peer)?;
                }
                pair.finish()?;
                ensure!(memory.get(0) == stamp, "wrong data: the first word is not from this window");
            }
            Ok(())
        })?;
        let intact = (1..memory.words()).all(|word| memory.get(word) == pattern(word));
        ensure!(intact, "{name}: wrong data: the last transfer differs from its source");
        Ok(figures)
    }
}
