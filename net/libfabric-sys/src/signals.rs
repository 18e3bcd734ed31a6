//! Undoes what libfabric does to signal dispositions. Its dependencies install handlers as they load, and its
//! providers as they are listed or open an endpoint.

use std::{
    ffi::c_int,
    mem, ptr,
    sync::{Mutex, PoisonError},
};

fn disposition(signal: c_int) -> Option<libc::sigaction> {
    // SAFETY: zeroes are a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action = mem::zeroed();
        (libc::sigaction(signal, ptr::null(), &mut action) == 0).then_some(action)
    }
}

/// Runs `work`, then puts back every handler that has changed. Calls must not nest.
pub(crate) fn keeping_signals<T>(work: impl FnOnce() -> T) -> T {
    // Otherwise one thread could note the handler that another is about to remove, and put it back.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let before: Vec<_> =
        (1..=libc::SIGRTMAX()).filter_map(|signal| Some((signal, disposition(signal)?))).collect();
    let result = work();
    for (signal, action) in before {
        if disposition(signal).is_some_and(|now| now.sa_sigaction != action.sa_sigaction) {
            // SAFETY: it is the action that the process had.
            unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disposition_that_the_work_changes_is_put_back() {
        let handler = || disposition(libc::SIGUSR2).unwrap().sa_sigaction;
        let before = handler();
        keeping_signals(|| {
            // SAFETY: ignoring a signal runs no code.
            unsafe { libc::signal(libc::SIGUSR2, libc::SIG_IGN) };
            assert_ne!(handler(), before);
        });
        assert_eq!(handler(), before);
    }
}
