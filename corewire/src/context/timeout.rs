//! The time-out of the calls that block and have none of their own.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use corewire_btl::{Error, ErrorKind, Peer, Result, error};

use super::{Context, Mode};
use crate::{Flags, OperationId};

/// What a blocking call has to take back if it runs out of time.
#[derive(Clone, Copy)]
pub(super) struct Stake {
    /// Who may be using the caller's memory.
    pub peer: Option<Peer>,
    pub operation: OperationId,
}

impl Stake {
    pub fn with(peer: Peer) -> Self {
        Self { peer: Some(peer), operation: OperationId::NONE }
    }
}

impl<M: Mode> Context<M> {
    /// Has every later call that blocks, and has no time-out of its own, fail with [`TimedOut`](ErrorKind::TimedOut) once
    /// it has waited for `timeout`. At first there is none. Its buffers are the caller's again by then:
    ///
    /// | A call that waits for | Then |
    /// |---|---|
    /// | a send, an accept, a matched receive, a put, a get or an atomic | [cancels](Self::cancel) it, or if it is too late [disconnects](Self::disconnect) the peer at once |
    /// | a collective, a barrier, a window or a channel | breaks the group |
    /// | a flush or a deregistration | leaves the operations to go on |
    /// | the close | gives up on any peer that has shown no progress for so long |
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        let nanoseconds = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok());
        self.core().timeout.store(nanoseconds.unwrap_or(u64::MAX), Relaxed);
    }

    /// The flag that a blocking send needs.
    pub(super) fn cancellable_if_timed(&self) -> Flags {
        self.core().timeout().map_or(Flags::empty(), |_| Flags::CANCELLABLE)
    }

    #[cold]
    pub(super) fn timed_out(&self) -> Error {
        error!(TimedOut, "the call did not end within {:?}", self.core().timeout().unwrap_or_default())
    }

    /// Ends an operation that has run out of time, and waits for its `outcome`.
    #[cold]
    pub(super) fn take_back(
        &self,
        Stake { peer, operation }: Stake,
        mut outcome: impl FnMut() -> Option<Result<()>>,
    ) -> Result<Result<()>> {
        self.core().with(|worker| {
            let is_cancelled = worker.cancel(operation, |_| self.timed_out())?;
            match peer.filter(|&peer| !is_cancelled && peer != worker.stack.endpoints.own) {
                Some(peer) => worker
                    .disconnect(peer, ("it has not answered in time", Some(Duration::ZERO)), &mut None)
                    .map(drop),
                None => Ok(()),
            }
        })?;
        let mut ended = None;
        self.core().wait_until(None, &mut || Ok((ended = outcome(), ended.is_some()).1))?;
        Ok(ended.expect("the wait has ended").map_err(|error| match error.kind() {
            ErrorKind::Disconnected => error!(TimedOut, "{}, and {error}", self.timed_out()),
            _ => error,
        }))
    }
}
