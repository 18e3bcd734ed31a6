//! A clock that can be stopped, in place of the C library's.
//!
//! A context reads its socket now and then, by the clock and whatever the traffic. With the clock stopped,
//! any system call that remains is a message's, however slowly the machine runs the test.

use std::cell::Cell;

use libc::{c_int, clockid_t, timespec};

thread_local! {
    static STOPPED_AT: Cell<Option<timespec>> = const { Cell::new(None) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    match STOPPED_AT.get().filter(|_| clock == libc::CLOCK_MONOTONIC) {
        Some(then) => {
            // SAFETY: the caller's promise, as for the C library's function.
            unsafe { time.write(then) };
            0
        }
        // SAFETY: as above.
        None => unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int },
    }
}

/// Stops this thread's monotonic clock.
pub fn stop() {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    STOPPED_AT.set(Some(timespec { tv_sec: now.tv_sec, tv_nsec: now.tv_nsec }));
}

pub fn resume() {
    STOPPED_AT.set(None);
}
