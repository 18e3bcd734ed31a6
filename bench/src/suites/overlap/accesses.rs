//! One-sided operations of the leader on the heap of a rank that computes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{
    computing::{self, Cues},
    sample,
};
use crate::{buffer::Buffer, figure::Figure, pair::Pair, suites::rma};

/// How long the target polls before it computes: long enough for its helper to step back.
const POLLING: Duration = Duration::from_millis(10);
/// The pause before a later operation: long enough for the helper to fall asleep again.
const PAUSE: Duration = Duration::from_millis(1);

pub fn measure(pair: &Pair<'_>, cues: Cues) -> Result<Vec<Figure>> {
    let (&Pair { context, peer, .. }, region) = (pair, pair.context.register(8)?);
    let (remote, word, mut figures) = (rma::share(pair, &region)?, Buffer::new(8), Vec::new());
    // Each operation raises the target's word by 1, to the number that it is given.
    let put = |number| {
        word.set(0, number);
        context.put(word, &remote)?;
        context.flush(peer)
    };
    let fetch_add = |number| {
        context.add(&remote, 1, Some(word), 0)?;
        context.flush(peer)?;
        ensure!(word.get(0) + 1 == number, "wrong data: addition {number} fetched {}", word.get(0));
        Ok(())
    };
    region.memory.set(0, 0);
    let mut done = 0;
    for (name, operation) in [("put_flush_8", &put as &dyn Fn(u64) -> _), ("fetch_add_8", &fetch_add)] {
        for (prefix, untimed) in [("busy_first", 0), ("busy", 1)] {
            figures.extend(sample(pair, &format!("{prefix}_{name}"), "ns", || {
                let first = done + 1;
                done = first + untimed;
                let time = if pair.leads {
                    cues.poll(pair)?;
                    (first..done)
                        .try_for_each(|number| operation(number).and_then(|()| poll(pair, PAUSE)))?;
                    computing::time(|| operation(done)).inspect(|_| cues.give(pair))?
                } else {
                    poll(pair, POLLING)?;
                    cues.give(pair);
                    let time = computing::time(|| cues.compute(pair))?;
                    ensure!(region.memory.get(0) == done, "wrong data: the word is not from the last access");
                    time
                };
                pair.finish().map(|()| time)
            })?);
        }
    }
    Ok(figures)
}

fn poll(pair: &Pair<'_>, span: Duration) -> Result<()> {
    let start = Instant::now();
    pair.context.poll_until(|| start.elapsed() > span)
}
