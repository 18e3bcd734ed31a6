//! The user's buffers, as the context takes them.

use std::{
    ffi::c_void,
    ptr::{self, NonNull},
};

use corewire::raw::View;
use corewire_libfabric_sys::iovec;

use crate::{
    errno::{Errno, Result},
    object::array,
    offer::{IOV_LIMIT, MESSAGE_SIZE},
};

/// It may be null only if it is empty.
#[inline(always)]
pub fn run(start: *const c_void, len: usize) -> Result<NonNull<[u8]>> {
    Errno::MESSAGE_SIZE.unless(len <= MESSAGE_SIZE)?;
    let start = NonNull::new(start.cast_mut().cast()).or((len == 0).then(NonNull::dangling));
    Ok(NonNull::slice_from_raw_parts(start.ok_or(Errno::INVALID)?, len))
}

#[inline(always)]
pub fn single(start: *const c_void, len: usize) -> Result<View> {
    run(start, len).map(View::from)
}

/// # Safety
///
/// As [`array`].
#[inline(always)]
pub unsafe fn vector(entries: *const iovec, count: usize) -> Result<View> {
    // SAFETY: the caller's promise.
    gather(unsafe { array(entries, count, IOV_LIMIT) }?, |entry| run(entry.iov_base, entry.iov_len))
}

/// Only several runs need an allocation.
#[inline(always)]
pub fn gather<T>(entries: &[T], run_of: impl Fn(&T) -> Result<NonNull<[u8]>>) -> Result<View> {
    match entries {
        [] => single(ptr::null(), 0),
        [only] => run_of(only).map(View::from),
        _ => several(entries, &run_of),
    }
}

#[inline(never)]
fn several<T>(entries: &[T], run_of: &dyn Fn(&T) -> Result<NonNull<[u8]>>) -> Result<View> {
    entries.iter().try_for_each(|entry| run_of(entry).map(drop))?;
    Ok(View::vector(entries.iter().flat_map(run_of))?)
}

/// Adds the bytes of `view` to `copy`.
///
/// # Safety
///
/// The view is valid.
pub unsafe fn append(view: &View, copy: &mut Vec<u8>) {
    // SAFETY: the caller's promise.
    view.runs(0..view.size()).for_each(|run| copy.extend_from_slice(unsafe { run.as_ref() }));
}
