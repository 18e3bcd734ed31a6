//! Latency with fresh data, and bandwidth: the work of `yardstick/mpi_yardstick.c`. Each rank sends from one
//! heap buffer and receives into another. As in MPI, a small payload is copied there too.

use std::{cell::Cell, iter};

use anyhow::{Result, ensure};

use crate::{
    api::{Handler, Message},
    buffer::Buffer,
    figure::Figure,
    pair::{Pair, WORK},
    slices::{self, Work},
};

const LARGEST: usize = 16 << 20;
/// The most messages in flight.
const WINDOW: usize = 64;
const WORDS_IN_LINE: usize = 8;
/// The sizes that a network may send eagerly or by rendezvous.
const MEDIUM: [usize; 4] = [4 << 10, 8 << 10, 16 << 10, 32 << 10];

/// One rank's buffers, and how many transfers of them it has finished.
struct Traffic {
    outgoing: Buffer,
    incoming: Buffer,
    /// The bytes in a message just now.
    size: Cell<usize>,
    sent: Cell<u64>,
    received: Cell<u64>,
    awaited: Cell<u64>,
}

impl Handler for Traffic {
    fn handle(&'static self, message: Message<'_>) -> Result<()> {
        let (length, buffer) = (message.length(), self.incoming.prefix(self.size.get()));
        ensure!(length == buffer.size(), "wrong data: {length} bytes arrived, not {}", buffer.size());
        let Some(payload) = message.payload() else { return message.accept(buffer, &self.received) };
        buffer.copy_from(payload);
        self.received.update(|received| received + 1);
        Ok(())
    }
}

impl Traffic {
    fn start(pair: &Pair<'_>) -> Result<&'static Self> {
        let (outgoing, incoming) = (Buffer::new(LARGEST), Buffer::new(LARGEST));
        let [sent, received, awaited] = Default::default();
        pair.context.on_message(WORK, Self { outgoing, incoming, size: 0.into(), sent, received, awaited })
    }

    /// Sets the size of the messages, and returns the outgoing and the incoming one.
    fn resize(&self, size: usize) -> (Buffer, Buffer) {
        self.size.set(size);
        (self.outgoing.prefix(size), self.incoming.prefix(size))
    }

    /// Starts `count` sends of the outgoing buffer, and waits for them all.
    fn send(&'static self, pair: &Pair<'_>, count: usize) -> Result<()> {
        let (buffer, all) = (self.outgoing.prefix(self.size.get()), self.sent.get() + count as u64);
        (0..count).try_for_each(|_| pair.context.send_buffer(pair.peer, WORK, buffer, &self.sent))?;
        pair.context.poll_until(|| self.sent.get() >= all)
    }

    /// Waits for `count` more messages.
    fn receive(&self, pair: &Pair<'_>, count: usize) -> Result<()> {
        self.awaited.update(|awaited| awaited + count as u64);
        pair.context.poll_until(|| self.received.get() >= self.awaited.get())
    }
}

fn sizes_from(smallest: usize) -> impl Iterator<Item = usize> {
    iter::successors(Some(smallest), |size| Some(size * 16)).take_while(|&size| size <= LARGEST)
}

/// Round trips as an application makes them: the sender writes every line, and the receiver reads every line.
pub fn fresh(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    round_trips(pair, "fresh_latency", sizes_from(256), WORDS_IN_LINE)
}

/// Round trips as `fi_pingpong` makes them, of data that stays as it is but for its first word.
pub fn pingpong(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    round_trips(pair, "latency", MEDIUM.into_iter().chain([1 << 20]), usize::MAX)
}

pub fn bandwidth(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    streams(pair, sizes_from(64 << 10))
}

pub fn medium(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    streams(pair, MEDIUM.into_iter())
}

/// One word in each `stride` is written by the sender, and read by the receiver.
fn round_trips(
    pair: &Pair<'_>,
    name: &str,
    sizes: impl Iterator<Item = usize>,
    stride: usize,
) -> Result<Vec<Figure>> {
    let (traffic, mut stamp, mut figures) = (Traffic::start(pair)?, 0, Vec::new());
    for size in sizes {
        let (outgoing, incoming) = traffic.resize(size);
        let lines = move || (0..size / 8).step_by(stride);
        let (name, trips) = (format!("{name}_{size}"), (4 << 20) / (size + 4096));
        figures.extend(slices::measure(pair, &name, Work::Latency(2), trips, |trips| {
            let first = stamp + 1;
            stamp += trips;
            for stamp in first..first + trips {
                for sends in [pair.leads, !pair.leads] {
                    if sends {
                        lines().for_each(|word| outgoing.set(word, stamp));
                        traffic.send(pair, 1)?;
                    } else {
                        traffic.receive(pair, 1)?;
                        let wrong = lines().fold(0, |wrong, word| wrong | (incoming.get(word) ^ stamp));
                        ensure!(wrong == 0, "wrong data: a line is not from this round trip");
                    }
                }
            }
            pair.finish()
        })?);
    }
    Ok(figures)
}

/// Windows of messages in flight from one unchanged buffer, as in the OSU benchmarks.
///
/// The first word of each window is checked as it arrives, and the others once the timing is over.
fn streams(pair: &Pair<'_>, sizes: impl Iterator<Item = usize>) -> Result<Vec<Figure>> {
    let (traffic, mut stamp, mut figures) = (Traffic::start(pair)?, 0, Vec::new());
    for size in sizes {
        let (outgoing, incoming) = traffic.resize(size);
        let pattern = |word| (word + size) as u64;
        (0..outgoing.words()).for_each(|word| outgoing.set(word, pattern(word)));
        let (name, window) = (format!("bandwidth_{size}"), WINDOW.min(LARGEST / size));
        let work = Work::Bandwidth(window * size);
        figures.extend(slices::measure(pair, &name, work, LARGEST / size / window, |windows| {
            for _ in 0..windows {
                stamp += 1;
                if pair.leads {
                    outgoing.set(0, stamp);
                    traffic.send(pair, window)?;
                    pair.hear()?;
                } else {
                    traffic.receive(pair, window)?;
                    ensure!(incoming.get(0) == stamp, "wrong data: the first word is not from this window");
                    pair.tell(stamp)?;
                }
            }
            pair.finish()
        })?);
        let intact = pair.leads || (1..incoming.words()).all(|word| incoming.get(word) == pattern(word));
        ensure!(intact, "{name}: wrong data: the last message differs from what was sent");
    }
    Ok(figures)
}
