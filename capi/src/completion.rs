//! Completions.

use std::{ffi::c_void, mem::MaybeUninit};

use corewire::Result;

use crate::{Context, cw_context, cw_status, handle, report, structs};

/// How many words of the caller's own a completion carries.
pub const CW_COMPLETION_WORDS: usize = 6;

/// What to call when a queued operation ends. The library copies it, without allocating, so it can be a
/// local variable: `cw_completion done = { sizeof done, on_done, { request } };`
#[repr(C)]
pub struct cw_completion {
    /// `sizeof(cw_completion)`.
    pub size: usize,
    /// Runs exactly once, during progress, with `CW_OK` or an error, and with a copy of `state` that lasts
    /// until it returns. It may be null.
    pub callback:
        Option<unsafe extern "C" fn(context: *mut cw_context, status: cw_status, state: *const *mut c_void)>,
    /// The caller's own.
    pub state: [*mut c_void; CW_COMPLETION_WORDS],
}

/// The closure that `completion` stands for.
///
/// # Safety
///
/// `completion` is null, misaligned or valid.
#[inline(always)]
pub(crate) unsafe fn callback(
    completion: *const cw_completion,
) -> Result<Option<impl FnOnce(&Context, Result<()>) + 'static>> {
    if completion.is_null() {
        return Ok(None);
    }
    let mut spare = MaybeUninit::uninit();
    // SAFETY: the caller's promise. C may have left part of the state unset.
    let (callback, state) = unsafe {
        let completion = structs::input(completion, &mut spare, "completion")?.as_ptr();
        (
            (*completion).callback,
            (&raw const (*completion).state).cast::<[MaybeUninit<*mut c_void>; CW_COMPLETION_WORDS]>().read(),
        )
    };
    Ok(callback.map(|callback| {
        // SAFETY: the header's contract.
        move |context: &Context, result| unsafe {
            callback(handle(context), report(result), state.as_ptr().cast())
        }
    }))
}
