//! The boundary with C: an object's life, and the way into a call.
//!
//! The user's handle is one count of an [`Arc`], and each object that depends on another holds one more. So an object is
//! busy exactly while its count is above one.

use std::{
    cell::UnsafeCell,
    ffi::{c_char, c_int, c_void},
    panic::{self, AssertUnwindSafe},
    ptr, slice,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use corewire_libfabric_sys::{fi_ops, fid};

use crate::errno::{Errno, Result};

/// One of libfabric's objects.
///
/// # Safety
///
/// It is `repr(C)`, and starts with a [`Head`] of [`Self::Public`], which starts with [`Self::fid`].
pub unsafe trait Object: Sized {
    /// What C sees of it.
    type Public;
    /// Its `FI_CLASS_*`.
    const CLASS: u32;

    /// The table that tells it from other objects, and other providers'.
    fn operations() -> &'static fi_ops;

    fn fid(context: *mut c_void) -> fid {
        fid { fclass: Self::CLASS as usize, context, ops: table(Self::operations()) }
    }
}

/// The part of an object that C reads and writes.
#[repr(transparent)]
pub struct Head<T>(pub UnsafeCell<T>);

// SAFETY: it changes only before its object is shared.
unsafe impl<T> Send for Head<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Head<T> {}

impl<T> From<T> for Head<T> {
    fn from(public: T) -> Self {
        Self(public.into())
    }
}

/// A panic has failed its own call, and leaves every table whole.
#[inline(always)]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// libfabric's pointers to tables are not `const`, but it never writes through them.
pub const fn table<T>(table: &'static T) -> *mut T {
    ptr::from_ref(table).cast_mut()
}

/// Gives a new `object` to the user.
pub fn publish<T: Object>(object: impl Into<Arc<T>>, handle: &mut *mut T::Public) {
    *handle = Arc::into_raw(object.into()).cast_mut().cast();
}

/// One more count of an object that the user has.
///
/// # Safety
///
/// `handle` is null, or an open object of any provider.
pub unsafe fn share<T: Object>(handle: *const fid) -> Result<Arc<T>> {
    // SAFETY: the caller's promise, and only a published `T` has that table.
    unsafe {
        Errno::INVALID.unless(ptr::eq(given(handle)?.ops, T::operations()))?;
        Arc::increment_strong_count(handle.cast::<T>());
        Ok(Arc::from_raw(handle.cast()))
    }
}

/// `fi_close`, for an object that needs only to be dropped.
pub unsafe extern "C" fn close<T: Object>(handle: *mut fid) -> c_int {
    // SAFETY: the user gives up their count, unless the object is busy.
    guarded(|| unsafe {
        Errno::BUSY.unless(Arc::strong_count(&share::<T>(handle)?) == 2)?;
        Arc::decrement_strong_count(handle.cast::<T>());
        Ok(())
    }) as c_int
}

/// What a call returns when it succeeds.
pub trait Success {
    fn number(self) -> isize;
}

impl Success for () {
    #[inline(always)]
    fn number(self) -> isize {
        0
    }
}

impl Success for usize {
    #[inline(always)]
    fn number(self) -> isize {
        self as isize
    }
}

/// Runs a call, and lets no panic out of it.
#[inline(always)]
pub fn guarded<T: Success>(call: impl FnOnce() -> Result<T>) -> isize {
    match panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(Errno::OTHER)) {
        Ok(success) => success.number(),
        Err(Errno(errno)) => -(errno as isize),
    }
}

/// Defines entries of a table. Each names its object first, and gives a [`Result`]. With `holding FIELD`, each runs inside
/// that [serializer](crate::serializer). The bodies are unsafe code, which relies on the manual's terms for the arguments.
macro_rules! calls {
    (impl $object:ty as $handle:ty => $returned:ty $(, holding $lock:ident)?;) => {};
    (impl $object:ty as $handle:ty => $returned:ty $(, holding $lock:ident)?;
     $visibility:vis fn $name:ident($this:ident $(, $argument:tt: $type:ty)* $(,)?) $body:block
     $($rest:tt)*) => {
        #[allow(unused_unsafe, reason = "most bodies need it")]
        $visibility unsafe extern "C" fn $name(handle: *mut $handle $(, $argument: $type)*) -> $returned {
            // SAFETY: the table is reached only through such an object, which is open.
            let $this = unsafe { &*handle.cast::<$object>() };
            $crate::object::guarded(
                #[inline(always)]
                || {
                    $(let _guard = $this.$lock.enter();)?
                    // SAFETY: the manual's terms.
                    unsafe { $body }
                },
            ) as $returned
        }
        $crate::object::calls! { impl $object as $handle => $returned $(, holding $lock)?; $($rest)* }
    };
}
pub(crate) use calls;

macro_rules! absent {
    ($($name:ident($($type:ident)*))*) => {$(
        /// An entry that is not implemented. The headers call most entries without looking.
        pub extern "C" fn $name<$($type,)* R: From<i16>>($(_: $type),*) -> R {
            R::from(-(Errno::NOT_IMPLEMENTED.0 as i16))
        }
    )*};
}

absent! {
    absent1(A)
    absent2(A B)
    absent3(A B C)
    absent4(A B C D)
    absent5(A B C D E)
    absent6(A B C D E F)
    absent8(A B C D E F G H)
}

/// The table of an object that can only be closed.
pub const fn only_close<T: Object>() -> fi_ops {
    fi_ops {
        size: size_of::<fi_ops>(),
        close: Some(close::<T>),
        bind: Some(absent3),
        control: Some(absent3),
        ops_open: Some(absent5),
        tostr: None,
        ops_set: None,
    }
}

/// An argument that must be there.
///
/// # Safety
///
/// It is null or valid.
#[inline(always)]
pub unsafe fn given<'a, T>(argument: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { argument.as_ref() }.ok_or(Errno::INVALID)
}

/// The same for one that is written.
///
/// # Safety
///
/// As [`given`].
#[inline(always)]
pub unsafe fn output<'a, T>(argument: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { argument.as_mut() }.ok_or(Errno::INVALID)
}

/// An array of at most `limit` entries.
///
/// # Safety
///
/// It is null, or has `count` entries.
#[inline(always)]
pub unsafe fn array<'a, T>(first: *const T, count: usize, limit: usize) -> Result<&'a [T]> {
    Errno::INVALID.unless(count <= limit && (count == 0 || !first.is_null()))?;
    // SAFETY: the caller's promise.
    Ok(if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } })
}

/// Copies as much of `bytes` as fits, and returns how much that is.
///
/// # Safety
///
/// `buffer` is null, or has `room` bytes.
pub unsafe fn copy_out(bytes: &[u8], buffer: *mut c_void, room: usize) -> usize {
    let len = if buffer.is_null() { 0 } else { bytes.len().min(room) };
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(bytes.as_ptr(), buffer.cast(), len) };
    len
}

/// The same for text, which it ends with a null. That is counted.
///
/// # Safety
///
/// As [`copy_out`].
pub unsafe fn copy_text(text: &[u8], buffer: *mut c_char, room: usize) -> usize {
    let Some(last) = room.checked_sub(1).filter(|_| !buffer.is_null()) else { return 0 };
    // SAFETY: the caller's promise.
    unsafe {
        let len = copy_out(text, buffer.cast(), last);
        buffer.add(len).write(0);
        len + 1
    }
}
