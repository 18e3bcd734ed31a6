//! libfabric's error numbers.

use std::{ffi::CStr, fmt};

use corewire_btl::{Error, error};

use crate::sys::{FI_EBADFLAGS, FI_EDOMAIN, FI_ENOCQ, FI_ETOOSMALL, Library};

/// A positive `fi_errno`. Those below 256 are the system's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub i32);

impl Code {
    /// Nothing happened: read the completion queue, and try again.
    pub const AGAIN: Self = Self(libc::EAGAIN);

    /// The provider does not have the operation.
    pub const UNSUPPORTED: Self = Self(libc::EOPNOTSUPP);

    /// Whether it says that, in either of the two ways.
    pub fn is_unsupported(self) -> bool {
        matches!(self.0, libc::EOPNOTSUPP | libc::ENOSYS)
    }

    /// Whether it says that this side is short of memory, which may pass.
    pub fn is_shortage(self) -> bool {
        matches!(self.0, libc::ENOMEM | libc::ENOBUFS | libc::ENOSPC | libc::EBUSY)
    }

    /// Whether an operation that ends with it has failed for a reason on this side, whatever the peer's health.
    pub fn is_local(self) -> bool {
        self.is_unsupported()
            || self.is_shortage()
            || matches!(self.0, libc::EMSGSIZE | libc::E2BIG | libc::EMFILE | libc::ENFILE)
            || matches!(self.0 as u32, FI_EBADFLAGS | FI_ETOOSMALL | FI_EDOMAIN | FI_ENOCQ)
    }

    /// The same of a call that returns it. In a completion, these two more may be the peer's verdict.
    pub fn is_local_refusal(self) -> bool {
        self.is_local() || matches!(self.0, libc::EINVAL | libc::EFAULT)
    }

    /// Whether it blames the key, the bounds or the rights of an access.
    pub fn is_denial(self) -> bool {
        matches!(self.0, libc::EACCES | libc::EPERM | libc::EKEYREJECTED | libc::EINVAL | libc::EFAULT)
    }

    /// Splits what a call returned into a count and an error.
    #[inline(always)]
    pub fn check(returned: isize) -> Result<usize, Self> {
        usize::try_from(returned).map_err(|_| Self(returned.wrapping_neg() as i32))
    }

    /// The same for a call that returns no count.
    #[inline(always)]
    pub fn status(returned: isize) -> Result<(), Self> {
        Self::check(returned).map(drop)
    }

    /// As the reason that libfabric cannot do `action`.
    #[cold]
    pub fn during(self, action: impl fmt::Display) -> Error {
        error!(System, "libfabric cannot {action}: {self}")
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(library) = Library::first() else { return write!(f, "error {}", self.0) };
        // SAFETY: it has a text for every number.
        f.write_str(&unsafe { CStr::from_ptr((library.fi_strerror)(self.0)) }.to_string_lossy())?;
        if self.0 == libc::EMFILE { f.write_str(" (raise ulimit -n)") } else { Ok(()) }
    }
}
