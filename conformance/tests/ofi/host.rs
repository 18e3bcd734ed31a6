//! Hosts in an unusual state, which must be none the worse for libfabric.

use std::{
    ffi::c_int,
    io,
    os::fd::{AsFd, AsRawFd},
};

use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter},
};

#[link(name = "m")]
unsafe extern "C" {
    safe fn feenableexcept(exceptions: c_int) -> c_int;
    safe fn fegetexcept() -> c_int;
    safe fn fetestexcept(exceptions: c_int) -> c_int;
}

/// `FE_INVALID`, `FE_DIVBYZERO` and `FE_OVERFLOW`.
const EXCEPTIONS: c_int = if cfg!(target_arch = "x86_64") { 0b1101 } else { 0b111 };

/// Joins, trades a small and a large message, runs `check`, and closes.
fn talk(seat: &Seat<'_>, check: impl FnOnce()) -> Outcome {
    let shape = |number| (4, [100, 20_000][number]);
    let context = seat.join()?;
    let inbox = Inbox::open(&context, shape)?;
    for number in 0..2 {
        Letter::new(context.rank(), number, shape(number)).send(&context, seat.partner())?;
    }
    inbox.wait(&context, 2)?;
    check();
    seat.finish(context)
}

pub fn no_floating_point_trap_is_sprung(seat: &Seat<'_>) -> Outcome {
    // Some CPUs have no traps, and only raise the flags.
    feenableexcept(EXCEPTIONS);
    let traps = fegetexcept();
    talk(seat, || {})?;
    assert_eq!((fegetexcept(), fetestexcept(EXCEPTIONS)), (traps, 0));
    Ok(())
}

pub fn nothing_takes_the_place_of_a_closed_stream(seat: &Seat<'_>) -> Outcome {
    // SAFETY: the call touches no memory.
    let flags = || [0, 1, 2].map(|stream| unsafe { libc::fcntl(stream, libc::F_GETFL) });
    let (errors, mut during) = (io::stderr().as_fd().try_clone_to_owned()?, [0; 3]);
    for stream in 0..3 {
        // SAFETY: the standard library allows for closed streams.
        unsafe { libc::close(stream) };
    }
    let (outcome, after) = (talk(seat, || during = flags()), flags());
    // SAFETY: it only puts the stream back.
    unsafe { libc::dup2(errors.as_raw_fd(), 2) };
    outcome?;
    // Nothing can be read from or written to a placeholder.
    assert!(during.iter().all(|&flags| flags == -1 || flags & libc::O_PATH != 0), "{during:?}");
    assert_eq!(after, [-1; 3]);
    Ok(())
}
