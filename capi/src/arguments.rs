//! Checks on what C passes. No reference, slice or flag set is built from a value before it has passed one.
//!
//! The functions are unsafe alike: a pointer that passes the checks must be valid for what is made of it.

use std::{
    ffi::{CStr, c_char, c_void},
    mem::MaybeUninit,
    ptr::NonNull,
    slice,
    time::Duration,
};

use corewire::{Key, Peer, Result, Target, btl::error};

#[inline(always)]
pub fn pointer<T>(pointer: *const T, name: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut())
        .filter(|pointer| pointer.is_aligned())
        .ok_or_else(move || unusable(pointer.is_null(), name))
}

#[cold]
#[inline(never)]
fn unusable(null: bool, name: &str) -> corewire::Error {
    error!(Invalid, "`{name}` is {}", if null { "a null pointer" } else { "misaligned" })
}

#[inline(always)]
pub unsafe fn borrow<'a, T>(input: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the module's rule.
    pointer(input, name).map(|input| unsafe { input.as_ref() })
}

/// A place for a result.
#[inline(always)]
pub unsafe fn output<'a, T>(output: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the module's rule.
    pointer(output, name).map(|output| unsafe { output.cast().as_mut() })
}

/// A range of memory, if it could be one. An empty one may be null.
#[inline(always)]
pub fn try_range(start: *const c_void, len: usize) -> Option<NonNull<[u8]>> {
    let start =
        if len == 0 { Some(NonNull::dangling()) } else { NonNull::new(start.cast_mut().cast::<u8>()) };
    start.filter(|_| isize::try_from(len).is_ok()).map(|start| NonNull::slice_from_raw_parts(start, len))
}

#[inline(always)]
pub fn range(start: *const c_void, len: usize, name: &str) -> Result<NonNull<[u8]>> {
    try_range(start, len).ok_or_else(move || match start.is_null() {
        true => error!(Invalid, "`{name}` is a null pointer, but its length is {len}"),
        false => error!(Invalid, "`{name}` has the impossible length {len}"),
    })
}

#[inline(always)]
pub unsafe fn bytes<'a>(start: *const c_void, len: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the module's rule.
    range(start, len, name).map(|range| unsafe { range.as_ref() })
}

pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    range(start.cast(), count.saturating_mul(size_of::<T>()), name)?;
    let start = if count == 0 { NonNull::dangling() } else { pointer(start, name)? };
    // SAFETY: the module's rule.
    Ok(unsafe { slice::from_raw_parts(start.as_ptr(), count) })
}

/// As [`range`], but even an empty region keeps its address, since peers name it by that.
pub fn region(memory: *mut c_void, len: usize) -> Result<NonNull<[u8]>> {
    let checked = range(memory, len, "memory")?;
    Ok(NonNull::new(memory.cast()).map_or(checked, |start| NonNull::slice_from_raw_parts(start, len)))
}

#[inline(always)]
pub unsafe fn target<'a>(peer: u32, key: *const c_void, address: u64) -> Result<Target<'a>> {
    // SAFETY: the module's rule.
    Ok(Target { peer: Peer(peer), key: Key::unchecked(unsafe { borrow(key.cast(), "key") }?), address })
}

pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the module's rule.
    let text = unsafe { CStr::from_ptr(pointer(text, name)?.as_ptr()) };
    text.to_str().map_err(|_| error!(Invalid, "`{name}` is not UTF-8"))
}

/// Copies out as much of `text` as fits, and always ends it.
pub unsafe fn copy_text(text: &str, buffer: *mut c_char, capacity: usize) -> Result<()> {
    let buffer = pointer(buffer, "buffer")?.cast::<u8>();
    let room = capacity.checked_sub(1).ok_or_else(|| error!(Invalid, "`capacity` is 0: no text fits"))?;
    let len = text.floor_char_boundary(room);
    // SAFETY: the module's rule, and `len` is less than `capacity`.
    unsafe {
        buffer.as_ptr().copy_from_nonoverlapping(text.as_ptr(), len);
        buffer.add(len).write(0);
    }
    Ok(())
}

#[inline(always)]
pub fn flags(flags: u32, allowed: u32) -> Result<u32> {
    match flags & !allowed {
        0 => Ok(flags),
        unknown => Err(error!(Invalid, "`flags` has the bits {unknown:#x}, which this call does not know")),
    }
}

#[inline(always)]
pub fn tag(tag: u32) -> Result<u16> {
    let limit = corewire::limits::TAGS;
    u16::try_from(tag).map_err(|_| error!(Invalid, "tag {tag} is out of range: tags are below {limit}"))
}

/// Other negative times are refused: they come from a deadline that has passed, and must not wait for ever.
pub fn timeout(nanoseconds: i64) -> Result<Option<Duration>> {
    match u64::try_from(nanoseconds) {
        Ok(nanoseconds) => Ok(Some(Duration::from_nanos(nanoseconds))),
        Err(_) if nanoseconds == crate::CW_FOREVER => Ok(None),
        Err(_) => Err(error!(Invalid, "`timeout_ns` is {nanoseconds}: only `CW_FOREVER` may be negative")),
    }
}
