//! Small messages with a header and a payload: the work of `yardstick/uct_yardstick.c`. The sender writes, and the
//! receiver checks, the first word of every cache line.

use std::{cell::Cell, slice};

use anyhow::{Result, ensure};

use crate::{
    api::{Handler, Message},
    buffer::Buffer,
    figure::Figure,
    pair::{Pair, WORK},
    slices::{self, Work},
};

/// The bytes in the header, and in the payload.
const SHAPES: [(usize, usize); 7] = [(0, 8), (8, 8), (16, 16), (16, 48), (16, 240), (16, 1008), (16, 4080)];
const WORDS_IN_LINE: usize = 8;

/// One rank's counts of messages, and the length that they have just now.
#[derive(Default)]
struct Counts {
    length: Cell<usize>,
    sent: Cell<u64>,
    received: Cell<u64>,
    awaited: Cell<u64>,
}

impl Handler for Counts {
    #[inline(always)]
    fn handle(&self, message: Message<'_>) -> Result<()> {
        let ((start, length), number) = (message.whole(), self.received.get() + 1);
        ensure!(length == self.length.get(), "wrong data: a message has the wrong length");
        // SAFETY: a small message is aligned, and lasts until the handler returns.
        let words = unsafe { slice::from_raw_parts(start.cast::<u64>(), length / 8) };
        ensure!(
            words.iter().step_by(WORDS_IN_LINE).all(|&word| word == number),
            "wrong data: a line is not from its message"
        );
        self.received.set(number);
        Ok(())
    }
}

pub fn measure(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    let &Pair { context, peer, leads, remote, .. } = pair;
    let (counts, memory, mut figures) =
        (context.on_message(WORK, Counts::default())?, Buffer::new(4096), Vec::new());
    for (header, payload) in SHAPES {
        let message = memory.prefix(header + payload);
        counts.length.set(message.size());
        pair.finish()?;
        let send = || {
            counts.sent.update(|sent| sent + 1);
            message.stamp(WORDS_IN_LINE, counts.sent.get());
            context.send_parts(peer, WORK, message, header)
        };
        let receive = |count| {
            counts.awaited.update(|awaited| awaited + count);
            context.poll_until(|| counts.received.get() >= counts.awaited.get())
        };
        let exchange = |_| send().and_then(|()| receive(1));
        let round_trip = |trip| if leads { exchange(trip) } else { receive(1).and_then(|()| send()) };
        let stream = |count| if leads { (0..count).try_for_each(|_| send()) } else { receive(count) };

        let mut measure = |stem, work, iterations, run: &dyn Fn(u64) -> Result<()>| {
            let run = |count| run(count).and_then(|()| if remote { pair.finish() } else { Ok(()) });
            slices::measure(pair, &format!("{stem}_{header}_{payload}"), work, iterations, run)
                .map(|more| figures.extend(more))
        };
        let trips = (1 << 20) / (message.size() + 400);
        measure("latency", Work::Latency(2), trips, &|trips| (0..trips).try_for_each(round_trip))?;
        measure("exchange", Work::Latency(1), trips, &|trips| (0..trips).try_for_each(exchange))?;
        measure("rate", Work::Rate(1), 8 * trips, &stream)?;
    }
    Ok(figures)
}
