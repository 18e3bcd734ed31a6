//! Signals, read one at a time from a descriptor, so that none interrupts anything.

use std::{os::fd::AsFd, time::Instant};

use nix::{
    Result, libc,
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        signal::{
            SigHandler, SigSet, SigmaskHow,
            Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
            signal,
        },
        signalfd::{SfdFlags, SignalFd},
    },
};

const CAPTURED: [Signal; 7] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub enum Event {
    /// A signal that is meant for the ranks, and has not reached them.
    Forward(Signal),
    /// The deadline has passed.
    Deadline,
    /// Anything else, such as the end of a child.
    Other,
}

/// After a fork, each process reads its own signals from it.
pub struct Signals {
    descriptor: SignalFd,
    original_mask: SigSet,
}

impl Signals {
    pub fn capture() -> Result<Self> {
        // SAFETY: no handler is installed. Were it inherited as ignored, children would leave no status.
        unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
        let captured = SigSet::from_iter(CAPTURED);
        Ok(Self {
            original_mask: captured.thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
            descriptor: SignalFd::with_flags(&captured, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
        })
    }

    /// The mask from before the capture, which ranks should start with.
    pub fn original_mask(&self) -> SigSet {
        self.original_mask
    }

    /// Waits for a signal, or for `deadline`.
    pub fn next(&self, deadline: Option<Instant>) -> Result<Event> {
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
        ppoll(&mut [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLIN)], timeout, None)?;
        let Some(info) = self.descriptor.read_signal()? else { return Ok(Event::Deadline) };
        Ok(match Signal::try_from(info.ssi_signo.cast_signed())? {
            SIGCHLD => Event::Other,
            // A key on the terminal signals the whole process group.
            SIGINT | SIGQUIT if info.ssi_code == libc::SI_KERNEL => Event::Other,
            signal => Event::Forward(signal),
        })
    }
}
