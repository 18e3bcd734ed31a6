//! Shields the host from the floating-point exceptions of libfabric and its dependencies, which are not written for
//! a host that traps them.

use std::{
    ffi::{CStr, c_int},
    mem::{self, MaybeUninit},
};

/// Room for a `fenv_t`, which has at most 32 bytes on any architecture that Linux runs on.
type Environment = MaybeUninit<[u64; 8]>;
type Function = unsafe extern "C" fn(*mut Environment) -> c_int;

/// A function of the maths library. That is loaded here, so that a program need not be linked with it.
fn function(name: &CStr) -> Option<Function> {
    // SAFETY: the library is the system's, and is never unloaded. The callers name functions of this type.
    unsafe {
        let library = libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW).as_mut()?;
        mem::transmute(libc::dlsym(library, name.as_ptr()))
    }
}

/// Runs `work` with every trap off, then puts back the traps and the flags. A thread that it starts has no traps.
pub(crate) fn without_traps<T>(work: impl FnOnce() -> T) -> T {
    let Some((hold, restore)) = function(c"feholdexcept").zip(function(c"fesetenv")) else { return work() };
    let mut saved = Environment::zeroed();
    // SAFETY: it has room, and Rust code assumes that the traps are off.
    unsafe { hold(&mut saved) };
    let result = work();
    // SAFETY: it is what this thread had.
    unsafe { restore(&mut saved) };
    result
}
