//! Small messages, of every size at which a transport might change its way, and in a burst that fills queues.

use anyhow::Result;
use corewire::{Flags, limits};

use super::{job::TAG, round::Round, sample::Shape};

const BURST: usize = 2000;

pub fn check(round: &Round<'_>) -> Result<()> {
    let Round { job, to, .. } = *round;
    for (number, shape) in shapes().enumerate() {
        let sample = round.outgoing(number, shape);
        let flags = [Flags::empty(), Flags::MORE, Flags::empty(), Flags::NO_QUEUE][number / 64 % 4];
        job.start(|| job.context.send_with(to, TAG, &sample.header, &sample.payload, flags))?;
    }
    shapes().enumerate().try_for_each(|(number, shape)| round.receive_small(number, shape))
}

fn shapes() -> impl Iterator<Item = Shape> {
    let near_powers = (0..=limits::SMALL.ilog2()).map(|bit| 1 << bit).flat_map(|n| [n - 1, n, n + 1]);
    let edges = near_powers
        .filter(|&payload| payload <= limits::SMALL)
        .flat_map(|payload| [0, 7, limits::HEADER].map(|header| Shape { header, payload }));
    edges.chain((0..BURST).map(|n| Shape { header: 8, payload: n % 61 }))
}
