//! The end of an operation that its caller waits for, kept on that caller's stack.

use std::{
    cell::UnsafeCell,
    sync::atomic::{
        AtomicBool,
        Ordering::{Acquire, Release},
    },
};

use corewire_btl::{Error, Result};

use super::{Context, Mode, timeout::Stake};
use crate::completion::Completion;

#[derive(Default)]
pub(super) struct Verdict {
    is_in: AtomicBool,
    /// The completion's to write until the verdict is in.
    error: UnsafeCell<Option<Error>>,
}

impl Verdict {
    /// # Safety
    ///
    /// It is called once. If an operation takes the completion, this stays where it is and is
    /// [awaited](Context::await_verdict).
    #[inline(always)]
    pub unsafe fn completion(&self) -> Completion {
        let (is_in, error) = (&raw const self.is_in, self.error.get());
        // SAFETY: the caller's promise. It may be gone as soon as the flag is set.
        Completion::new(move |_, result| unsafe {
            error.write(result.err());
            (*is_in).store(true, Release);
        })
    }

    #[inline(always)]
    pub fn is_in(&self) -> bool {
        self.is_in.load(Acquire)
    }

    /// The outcome, once it is in. It is given once.
    #[inline(always)]
    fn take(&self) -> Option<Result<()>> {
        // SAFETY: the completion has done with it.
        self.is_in().then(|| unsafe { (*self.error.get()).take() }.map_or(Ok(()), Err))
    }
}

impl<M: Mode> Context<M> {
    /// Does what comes `first`, and waits for the `verdict` on an operation that borrows the caller's memory. If
    /// either is cut short, the context is poisoned, which takes that memory back.
    #[inline(always)]
    pub(super) fn await_verdict(
        &self,
        verdict: &Verdict,
        first: impl FnOnce() -> Result<()>,
        stake: impl FnOnce() -> Result<Stake>,
    ) -> Result<()> {
        self.core().lending(
            #[inline(always)]
            || {
                first().and_then(|()| self.core().wait_for_answers(|| Ok(verdict.is_in())))?;
                verdict.take().map_or_else(|| self.take_back(stake()?, || verdict.take()), Ok)
            },
        )?
    }
}
