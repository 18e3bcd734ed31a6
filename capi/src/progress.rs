//! Making progress, and waiting.

use std::{
    ffi::{c_int, c_void},
    os::fd::AsRawFd,
};

use corewire::{Status, btl::error};

use crate::{Context, arguments, call, cw_context, cw_status};

/// As a timeout: wait for as long as it takes.
pub const CW_FOREVER: i64 = -1;

/// Says whether a wait is over. It must not make progress.
pub type cw_condition = Option<unsafe extern "C" fn(arg: *mut c_void) -> c_int>;

/// Does a bounded amount of work, fairly between peers, and runs the handlers and callbacks that are due.
/// Returns how many things happened, or an error. It returns 0 at once if another thread is making progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_progress(context: *mut cw_context) -> i32 {
    // SAFETY: the header's contract.
    unsafe {
        call(
            context,
            #[inline(always)]
            |context| context.progress().map(|events| events.min(i32::MAX as usize) as i32),
        )
    }
}

/// Makes progress until something has happened or `cw_wake` is called, or else fails with
/// `CW_ERROR_TIMED_OUT`. It polls for `COREWIRE_SPIN`, and then sleeps. Threads that share a context should
/// use `cw_wait_until`: what one awaits may happen on another just before this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_wait(context: *mut cw_context, timeout_ns: i64) -> cw_status {
    let wait = |context: &Context| match context.wait(arguments::timeout(timeout_ns)?)? {
        true => Ok(()),
        false => Err(error!(TimedOut, "nothing happened within {timeout_ns} ns")),
    };
    // SAFETY: the header's contract.
    unsafe { call(context, wait) }
}

/// As `cw_wait`, but until `condition(arg)` is not 0. If that depends on anything but this context's
/// callbacks and regions, call `cw_wake` when it changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_wait_until(
    context: *mut cw_context,
    condition: cw_condition,
    arg: *mut c_void,
    timeout_ns: i64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let condition = condition.ok_or_else(|| error!(Invalid, "`condition` is a null pointer"))?;
            context.wait_raw(arguments::timeout(timeout_ns)?, &mut || condition(arg) != 0)
        })
    }
}

/// Ends a `cw_wait`, has each `cw_wait_until` look at its condition, and makes the descriptor readable.
/// Any thread may call it, on any open context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_wake(context: *mut cw_context) -> cw_status {
    let wake = |context: &Context| {
        context.wake();
        Ok(())
    };
    // SAFETY: the header's contract.
    unsafe { call(context, wake) }
}

/// A descriptor for the caller's own epoll or poll loop. Call `cw_arm` before each sleep, and `cw_progress`
/// when it is readable. The context owns it: never read from it or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_descriptor(context: *mut cw_context, descriptor: *mut c_int) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            arguments::output(descriptor, "descriptor")?.write(context.descriptor()?.as_raw_fd());
            Ok(())
        })
    }
}

/// Makes the descriptor readable as soon as there is work. It must be this thread's last call on the context
/// before it sleeps. `CW_RETRY` means that there is work now: make progress, and arm again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_arm(context: *mut cw_context) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| Ok(if context.arm()? { Status::Done } else { Status::Retry })) }
}

/// Makes progress until every send, put, get and atomic is locally complete, so that each buffer is the
/// caller's again. A large send is so only when its receiver has answered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_flush_sent(context: *mut cw_context) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, Context::flush_sent) }
}

/// Makes progress until every rank of the job has entered the barrier. It does not flush. It fails, from then
/// on, if a rank has died, or has closed without entering.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_barrier(context: *mut cw_context) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, Context::barrier) }
}
