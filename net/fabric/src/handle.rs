//! Ownership of one libfabric object.

use std::ptr::{self, NonNull};

use corewire_btl::fork::Origin;

use crate::{
    Code,
    sys::{call, fid},
};

/// An open object, whose type starts with a `fid`. Dropping it closes it, except in a forked child, which would
/// tear down what its parent is using.
#[derive(Debug)]
pub(crate) struct Handle<T> {
    object: NonNull<T>,
    origin: Origin,
}

// SAFETY: libfabric ties no object to a thread. Whoever calls through the pointer keeps the calls in turn.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes the object that `open` stores.
    ///
    /// # Safety
    ///
    /// If `open` succeeds, it has stored an open object. That object's parents outlive the handle.
    pub unsafe fn open(open: impl FnOnce(*mut *mut T) -> isize) -> Result<Self, Code> {
        let mut object = ptr::null_mut();
        Code::check(open(&mut object))?;
        Ok(Self { object: NonNull::new(object).ok_or(Code(libc::EINVAL))?, origin: Origin::here() })
    }

    #[inline(always)]
    pub fn get(&self) -> *mut T {
        self.object.as_ptr()
    }

    pub fn fid(&self) -> *mut fid {
        self.get().cast()
    }

    /// `fi_ep_bind` and its like.
    pub fn bind(&self, other: *mut fid, flags: u64) -> Result<(), Code> {
        // SAFETY: both are open.
        Code::status(unsafe { call!((*self.fid()).ops, bind(self.fid(), other, flags)) })
    }

    /// `fi_control`.
    ///
    /// # Safety
    ///
    /// `argument` is what `command` takes.
    pub unsafe fn control<A>(&self, command: u32, argument: *mut A) -> Result<(), Code> {
        // SAFETY: the caller's promise.
        Code::status(unsafe {
            call!((*self.fid()).ops, control(self.fid(), command as i32, argument.cast()))
        })
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if self.origin.is_here() {
            // SAFETY: it is open, and this is its last use.
            if let Err(code) = Code::check(unsafe { call!((*self.fid()).ops, close(self.fid())) }) {
                log::warn!("libfabric cannot close a {}: {code}", std::any::type_name::<T>());
            }
        }
    }
}
