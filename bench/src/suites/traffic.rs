//! Messages of any size between two heap buffers: the work of `yardstick/mpi_yardstick.c`. Each rank sends from
//! one buffer and receives into another. As in MPI, a small payload is copied there too.

use std::cell::Cell;

use anyhow::{Result, ensure};

use crate::{
    api::{Handler, Message},
    buffer::Buffer,
    pair::{Pair, WORK},
};

/// The most bytes in a window of several messages.
pub const WINDOW_BYTES: usize = 16 << 20;
/// The most messages in a window.
const WINDOW: usize = 64;
/// As a stride: only the first word of a message is written and read.
pub const FIRST_WORD: usize = usize::MAX;

/// How many messages of `size` bytes a stream has in flight.
pub fn window(size: usize) -> usize {
    (WINDOW_BYTES / size.max(1)).clamp(1, WINDOW)
}

/// How many round trips of `size` bytes make a slice.
pub fn trips_in_slice(size: usize) -> usize {
    (4 << 20) / (size + 4096)
}

/// One rank's buffers, and how many transfers of them it has finished.
pub struct Traffic {
    outgoing: Buffer,
    incoming: Buffer,
    /// The bytes in a message just now.
    size: Cell<usize>,
    /// The number of the last round trip or window.
    stamp: Cell<u64>,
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
    pub fn start(pair: &Pair<'_>, largest: usize) -> Result<&'static Self> {
        let [outgoing, incoming] = [largest.max(1); 2].map(Buffer::new);
        let [stamp, sent, received, awaited] = Default::default();
        pair.context
            .on_message(WORK, Self { outgoing, incoming, size: 0.into(), stamp, sent, received, awaited })
    }

    /// Sets the size of the messages, and gives them contents that no other size has.
    pub fn resize(&self, size: usize) {
        self.size.set(size);
        (0..size / 8).for_each(|word| self.outgoing.set(word, (word + size) as u64));
    }

    /// Checks the words of the last message that arrived, other than the first, which has had the only stamps.
    pub fn check_unstamped(&self) -> Result<()> {
        let size = self.size.get();
        let intact = (1..size / 8).all(|word| self.incoming.get(word) == (word + size) as u64);
        ensure!(intact, "wrong data: the last message of {size} bytes differs from what was sent");
        Ok(())
    }

    /// A slice of round trips. One word in each `stride` is written by the sender, and read by the receiver.
    pub fn round_trips(&'static self, pair: &Pair<'_>, trips: u64, stride: usize) -> Result<()> {
        let (outgoing, incoming) = self.messages();
        for stamp in self.stamps(trips) {
            for sends in [pair.leads, !pair.leads] {
                if sends {
                    outgoing.stamp(stride, stamp);
                    self.send(pair, 1)?;
                } else {
                    self.receive(pair, 1)?;
                    ensure!(incoming.bears(stride, stamp), "wrong data: a line is not from this round trip");
                }
            }
        }
        pair.finish()
    }

    /// A slice of windows of messages in flight from one unchanged buffer, as in the OSU benchmarks.
    pub fn stream(&'static self, pair: &Pair<'_>, windows: u64) -> Result<()> {
        let ((outgoing, incoming), window) = (self.messages(), window(self.size.get()));
        for stamp in self.stamps(windows) {
            if pair.leads {
                outgoing.stamp(FIRST_WORD, stamp);
                self.send(pair, window)?;
                pair.hear()?;
            } else {
                self.receive(pair, window)?;
                ensure!(incoming.bears(FIRST_WORD, stamp), "wrong data: a message is not from this window");
                pair.tell(stamp)?;
            }
        }
        pair.finish()
    }

    /// The outgoing and the incoming message.
    fn messages(&self) -> (Buffer, Buffer) {
        (self.outgoing.prefix(self.size.get()), self.incoming.prefix(self.size.get()))
    }

    fn stamps(&self, count: u64) -> impl Iterator<Item = u64> {
        let first = self.stamp.replace(self.stamp.get() + count) + 1;
        first..first + count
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
