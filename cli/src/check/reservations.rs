//! Reservations: several open at once, committed whole or short and out of order, or aborted.

use anyhow::Result;
use corewire::{Reservation, Single, limits};

use super::{job::TAG, round::Round, sample::Shape};

/// The bytes to reserve, and the message to commit in them. Together they fit the least backlog.
const CASES: [(usize, Shape); 4] = [
    (0, Shape { header: 0, payload: 0 }),
    (24, Shape { header: 8, payload: 16 }),
    (4096, Shape { header: 3, payload: 1000 }),
    (limits::RESERVATION, Shape { header: limits::HEADER, payload: limits::SMALL }),
];

pub fn check(round: &Round<'_>) -> Result<()> {
    let mut aborted = reserve(round, 512)?;
    aborted.fill(0xff);
    let open = CASES.iter().map(|&(len, _)| reserve(round, len)).collect::<Result<Vec<_>>>()?;
    drop(aborted);

    let backwards = || CASES.iter().map(|&(_, shape)| shape).enumerate().rev();
    for (mut reservation, (number, shape)) in open.into_iter().rev().zip(backwards()) {
        let (sample, len) = (round.outgoing(number, shape), shape.header + shape.payload);
        reservation[..shape.header].copy_from_slice(&sample.header);
        reservation[shape.header..len].copy_from_slice(&sample.payload);
        // Done and queued are both right, and a commit has no retry.
        let _ = reservation.commit(TAG, shape.header, len)?;
    }
    backwards().try_for_each(|(number, shape)| round.receive_small(number, shape))
}

fn reserve<'a>(round: &Round<'a>, len: usize) -> Result<Reservation<'a, Single>> {
    let Round { job, to, .. } = *round;
    Ok(job.wait_for(|| job.context.reserve(to, len).transpose())??)
}
