//! The barrier. In each pass a different rank enters late, and must not hear that another has already left.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use corewire::{ErrorKind, Peer};

use super::job::{Job, TAG};

const DELAY: Duration = Duration::from_millis(5);
const LEFT: &[u8] = b"left the barrier";

pub fn check(job: &Job, pass: u64) -> Result<()> {
    let context = &job.context;
    let late = Peer((pass % u64::from(context.size())) as u32);
    // The first one lines the ranks up, so that the others are in the second throughout the delay.
    context.barrier()?;
    if context.rank() == late {
        match context.wait_for(DELAY, || job.peers().any(|peer| job.has_arrival(peer))) {
            Ok(()) => bail!("another rank left before this one had entered"),
            Err(error) => ensure!(error.kind() == ErrorKind::TimedOut, error),
        }
    }
    context.barrier()?;
    context.send_and_wait(late, TAG, LEFT, &[])?;
    if context.rank() == late {
        for peer in job.peers() {
            ensure!(job.receive(peer)?.header == LEFT, "rank {} sent an extra message", peer.0);
        }
    }
    Ok(())
}
