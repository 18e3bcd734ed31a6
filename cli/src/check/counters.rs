//! Counted regions: a count alone tells that data is there, and each transfer counts exactly once.

use anyhow::{Result, ensure};
use corewire::{AtomicOp, Counts, RegionFlags};

use super::{
    memory::{Exposed, read},
    round::Round,
    sample::compare,
};

/// A region has what its rank puts, then what it is put, then a word for an atomic.
const HALF: usize = 200_000;
/// Where each put ends. The last is too long for one message.
const ENDS: [usize; 4] = [0, 8, 5000, HALF];
const PUTS: u64 = ENDS.len() as u64;

pub fn check(round: &Round<'_>) -> Result<()> {
    let context = &round.job.context;
    Exposed::each(round, 2 * HALF + 8, RegionFlags::COUNTED, |exposed| {
        let (own, name) = (&exposed.own, ("counted", exposed.memory));
        let reach = |Counts { sent, received }| {
            round
                .job
                .wait_for(|| match context.counts(Some(own)) {
                    Ok(counts) if counts.sent < sent || counts.received < received => None,
                    counts => Some(counts),
                })?
                .map_err(anyhow::Error::from)
        };
        let data = round.outgoing_data(name, HALF);
        own.write(0, &data);
        for (start, end) in [0].into_iter().chain(ENDS).zip(ENDS) {
            exposed.start(|| context.put(own.slice(start..end), exposed.at(HALF + start)))?;
        }
        exposed.start(|| context.atomic(exposed.at(2 * HALF), AtomicOp::Add, 1u64))?;
        reach(Counts { sent: PUTS, received: PUTS })?;
        compare("counted put", &read(own, HALF, HALF), &round.incoming_data(name, HALF))?;

        own.write(0, &vec![0; HALF]);
        context.fence(Some(round.to))?;
        exposed.start(|| context.get(own.slice(..HALF), exposed.at(HALF)))?;
        let expected = Counts { sent: PUTS, received: PUTS + 1 };
        reach(expected)?;
        compare("counted get", &read(own, 0, HALF), &data)?;

        exposed.await_origin()?;
        context.flush_received()?;
        let found = context.counts(Some(own))?;
        ensure!(found == expected, "the region has {found:?}, not {expected:?}");
        Ok(())
    })
}
