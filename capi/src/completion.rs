//! Completions.

use std::{array, ffi::c_void, mem::MaybeUninit};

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

/// Whether `completion` is null or plainly right, so that a call that has no use for it need not look further.
///
/// # Safety
///
/// It is null, misaligned or valid.
#[inline(always)]
pub(crate) unsafe fn is_plain(completion: *const cw_completion) -> bool {
    // SAFETY: the caller's promise.
    completion.is_null()
        || (completion.is_aligned() && unsafe { (*completion).size } == size_of::<cw_completion>())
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
    // SAFETY: the caller's promise.
    unsafe {
        structs::input(completion, &mut MaybeUninit::uninit(), "completion").map(|checked| closure(checked))
    }
}

/// The same for one that has been checked.
///
/// # Safety
///
/// It is set, but perhaps for part of its state.
#[inline(always)]
pub(crate) unsafe fn closure(
    completion: &MaybeUninit<cw_completion>,
) -> Option<impl FnOnce(&Context, Result<()>) + 'static + use<>> {
    let completion = completion.as_ptr();
    // SAFETY: the caller's promise.
    let (callback, state) = unsafe {
        // The caller has just stored these words, and a wider load would have to wait for that to reach the cache.
        let first = (&raw const (*completion).state).cast::<MaybeUninit<*mut c_void>>();
        (
            (*completion).callback?,
            array::from_fn::<_, CW_COMPLETION_WORDS, _>(|word| first.add(word).read_volatile()),
        )
    };
    // SAFETY: the header's contract.
    Some(move |context: &Context, result| unsafe {
        callback(handle(context), report(result), state.as_ptr().cast())
    })
}
