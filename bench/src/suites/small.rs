//! Latency and rate of 8-byte messages: the work of `yardstick/uct_yardstick.c`. Each message holds its own
//! number, which the handler checks.

use std::cell::Cell;

use anyhow::{Error, Result, anyhow};
use corewire_capi::{CW_OPEN_SHARED, CW_SEND_MORE, CW_SEND_NO_QUEUE};

use crate::{
    api::{Handler, Message},
    crew,
    figure::Figure,
    pair::{Pair, WORK},
    slices::{self, Work},
};

/// The messages in a burst on a network: as many as in a window of `yardstick/mpi_yardstick.c`.
pub const BURST: u64 = 64;

/// How many messages have arrived.
#[derive(Default)]
pub struct Received(pub Cell<u64>);

impl Handler for Received {
    #[inline(always)]
    fn handle(&self, message: Message<'_>) -> Result<()> {
        let expected = self.0.get() + 1;
        if message.word() != Some(expected) {
            return Err(wrong(message, expected));
        }
        self.0.set(expected);
        Ok(())
    }
}

#[cold]
#[inline(never)]
fn wrong(message: Message<'_>, expected: u64) -> Error {
    anyhow!("wrong data: message {expected} has {} bytes, and holds {:?}", message.length(), message.word())
}

/// Half a round trip.
pub fn latency(pair: &Pair<'_>, name: &str) -> Result<Vec<Figure>> {
    let (received, mut next) = (pair.context.on_message(WORK, Received::default())?, 1);
    slices::measure(pair, name, Work::Latency(2), 5000, move |trips| {
        for number in next..next + trips {
            round_trip(pair, received, number)?;
        }
        next += trips;
        Ok(())
    })
}

/// The same between contexts that threads may share.
pub fn shared_latency() -> Result<Vec<Figure>> {
    let ranks = crew::launch(2, |seat| {
        let context = seat.open_with(CW_OPEN_SHARED)?;
        latency(&Pair::meet(context, seat.rank, seat.connect(context, 1 - seat.rank)?)?, "shared_latency_8")
    });
    Ok(ranks?.swap_remove(0))
}

/// The leader sends message `number`, and the other rank answers it.
#[inline(always)]
pub fn round_trip(
    &Pair { context, peer, leads, .. }: &Pair<'_>,
    received: &Received,
    number: u64,
) -> Result<()> {
    if leads {
        context.send_word(peer, WORK, number)?;
    }
    context.poll_until(|| received.0.get() >= number)?;
    if !leads {
        context.send_word(peer, WORK, number)?;
    }
    Ok(())
}

/// A one-way stream. In shared memory each message has left when its send returns. On a network, all but the
/// last of each burst say that more follow.
pub fn rate(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    let &Pair { context, peer, leads, remote, .. } = pair;
    let (received, mut done) = (context.on_message(WORK, Received::default())?, 0);
    slices::measure(pair, "rate_8", Work::Rate(1), 1 << 15, move |messages| {
        let (first, last) = (done + 1, done + messages);
        done = last;
        if leads && remote {
            (first..last + 1).try_for_each(|number| {
                let more = if number % BURST == 0 || number == last { 0 } else { CW_SEND_MORE };
                context.send_word_with(peer, WORK, number, CW_SEND_NO_QUEUE | more)
            })
        } else if leads {
            (first..last + 1).try_for_each(|number| context.send_word(peer, WORK, number))
        } else {
            context.poll_until(|| received.0.get() >= last)
        }
    })
}
