//! Waiting as a runtime's own event loop does: arm, sleep in `poll`, and make progress.

use std::time::Instant;

use anyhow::{Result, ensure};
use nix::poll::{PollFd, PollFlags, ppoll};

use super::{
    job::{PATIENCE, TAG},
    round::Round,
    sample::Shape,
};

const SHAPE: Shape = Shape { header: 8, payload: 8 };

pub fn check(round: &Round<'_>) -> Result<()> {
    let (context, sample) = (&round.job.context, round.outgoing(0, SHAPE));
    let (descriptor, started) = (context.descriptor()?, Instant::now());
    context.send_and_wait(round.to, TAG, &sample.header, &sample.payload)?;
    while !round.job.has_arrival(round.from) {
        round.job.check_peers()?;
        if context.arm()? {
            ppoll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], Some(PATIENCE.into()), None)?;
        }
        ensure!(started.elapsed() < PATIENCE, "no message woke this rank within {PATIENCE:?}");
        context.progress()?;
    }
    round.receive_small(0, SHAPE)
}
