//! Shields the host from the floating-point exceptions of libfabric and its dependencies, which are not written for
//! a host that traps them.

use std::{ffi::c_int, mem::MaybeUninit};

/// Room for a `fenv_t`, which has at most 32 bytes on any architecture that Linux runs on.
type Environment = MaybeUninit<[u64; 8]>;

#[link(name = "m")]
unsafe extern "C" {
    fn feholdexcept(saved: *mut Environment) -> c_int;
    fn fesetenv(saved: *const Environment) -> c_int;
}

/// Runs `work` with every trap off, then puts back the traps and the flags. A thread that it starts has no traps.
pub(crate) fn without_traps<T>(work: impl FnOnce() -> T) -> T {
    let mut saved = Environment::zeroed();
    // SAFETY: it has room, and Rust code assumes that the traps are off.
    unsafe { feholdexcept(&mut saved) };
    let result = work();
    // SAFETY: it is what this thread had.
    unsafe { fesetenv(&saved) };
    result
}
