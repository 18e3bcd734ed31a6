//! Owners for the objects of libibverbs. Each keeps alive those that it was made from, so they are destroyed
//! in the order that the library demands. Only posting work, registering memory and binding windows are left `unsafe`.

mod completion;
mod device;
mod fork;
mod memory;
mod queue_pair;
mod window;
mod work;

use std::{
    ffi::{CStr, c_char, c_int},
    io,
    ops::Deref,
    os::fd::BorrowedFd,
    ptr::NonNull,
    sync::Arc,
};

use corewire_btl::{Error, Result, error, fork::Origin};
use corewire_ibverbs_sys::Library;
use rustix::process::{Resource, getrlimit};

pub use self::{
    completion::{Channel, Completion, CompletionQueue, Failure},
    device::{AsyncEvent, Device},
    memory::MemoryRegion,
    queue_pair::{AddressHandle, QueuePair, Queues, SharedQueue},
    window::{Binder, Window},
    work::{CHAIN, Operation, Purpose, Remote, Span, Work, WorkId},
};

fn library() -> Result<&'static Library> {
    Library::get().map_err(|cause| error!(Unsupported, "cannot load libibverbs: {cause}"))
}

type Destructor<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// One object, and the call that destroys it. A forked child leaves it alone, since it is the parent's too.
pub struct Owned<T> {
    raw: NonNull<T>,
    destroy: Destructor<T>,
    origin: Origin,
    /// The device that it keeps open, unless its owner does that.
    device: Option<Arc<Device>>,
}

// SAFETY: libibverbs is thread-safe, and no object belongs to a thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a call has just returned. Null means that it could not do `action`, and has set `errno`.
    ///
    /// # Safety
    ///
    /// `raw` is null, or a new object that `destroy` destroys.
    unsafe fn new(raw: *mut T, destroy: Destructor<T>, action: &str) -> Result<Self> {
        let raw = NonNull::new(raw).ok_or_else(|| refusal(action, io::Error::last_os_error()))?;
        Ok(Self { raw, destroy, origin: Origin::here(), device: None })
    }

    /// Keeps `device` open for as long as this is.
    fn on(mut self, device: &Arc<Device>) -> Self {
        self.device = Some(device.clone());
        self
    }

    fn device(&self) -> &Arc<Device> {
        self.device.as_ref().expect("it was made on a device")
    }

    fn as_ptr(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it is open, and the library changes it only during a call on it.
        unsafe { self.raw.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.origin.is_here() {
            // SAFETY: this is its last use.
            unsafe { (self.destroy)(self.as_ptr()) };
        }
    }
}

/// The result of a call that returns 0 or an error number. Some providers return it negated.
#[inline]
fn check(status: c_int, action: &str) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(refusal(action, io::Error::from_raw_os_error(status.abs()))) }
}

/// Its kind is `Limit` if less locked memory might cure it. Hardware pins its queues too.
#[cold]
fn refusal(action: &str, cause: io::Error) -> Error {
    match (cause.kind(), getrlimit(Resource::Memlock).current) {
        (io::ErrorKind::OutOfMemory, Some(limit)) => {
            error!(Limit, "cannot {action}: the locked-memory limit is {} KiB (raise ulimit -l)", limit >> 10)
        }
        (io::ErrorKind::OutOfMemory, None) => error!(Limit, "cannot {action}: {cause}"),
        _ => Error::system(action, cause),
    }
}

fn never_block(descriptor: BorrowedFd<'_>) -> Result<()> {
    rustix::io::ioctl_fionbio(descriptor, true).map_err(|cause| Error::system("unblock a descriptor", cause))
}

/// # Safety
///
/// `text` is terminated.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
