//! libfabric's error numbers, and which one stands for each of corewire's errors.

use std::{
    ffi::{CStr, c_int},
    fmt, process,
};

use corewire::{Error, ErrorKind};
use corewire_libfabric_sys::{
    FI_EAVAIL, FI_EBADFLAGS, FI_EDOMAIN, FI_ENOAV, FI_ENOCQ, FI_ENOKEY, FI_EOPBADSTATE, FI_EOTHER,
    FI_ETOOSMALL, FI_ETRUNC,
};

/// A positive `FI_E*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T, E = Errno> = std::result::Result<T, E>;

impl Errno {
    pub const ACCESS: Self = Self(libc::EACCES);
    pub const AGAIN: Self = Self(libc::EAGAIN);
    pub const AVAILABLE: Self = Self(FI_EAVAIL as c_int);
    pub const BAD_FLAGS: Self = Self(FI_EBADFLAGS as c_int);
    pub const BAD_STATE: Self = Self(FI_EOPBADSTATE as c_int);
    pub const BUSY: Self = Self(libc::EBUSY);
    pub const CANCELLED: Self = Self(libc::ECANCELED);
    pub const DOMAIN: Self = Self(FI_EDOMAIN as c_int);
    pub const INVALID: Self = Self(libc::EINVAL);
    pub const KEY_REJECTED: Self = Self(libc::EKEYREJECTED);
    pub const MESSAGE_SIZE: Self = Self(libc::EMSGSIZE);
    pub const NO_AV: Self = Self(FI_ENOAV as c_int);
    pub const NO_CQ: Self = Self(FI_ENOCQ as c_int);
    pub const NO_DATA: Self = Self(libc::ENODATA);
    pub const NO_KEY: Self = Self(FI_ENOKEY as c_int);
    pub const NO_MESSAGE: Self = Self(libc::ENOMSG);
    pub const NO_OPTION: Self = Self(libc::ENOPROTOOPT);
    pub const NOT_IMPLEMENTED: Self = Self(libc::ENOSYS);
    pub const NOT_SUPPORTED: Self = Self(libc::EOPNOTSUPP);
    pub const OTHER: Self = Self(FI_EOTHER as c_int);
    pub const REMOTE: Self = Self(libc::EREMOTEIO);
    pub const TIMED_OUT: Self = Self(libc::ETIMEDOUT);
    pub const TOO_SMALL: Self = Self(FI_ETOOSMALL as c_int);
    pub const TRUNCATED: Self = Self(FI_ETRUNC as c_int);

    /// The text of an error whose entries never have a [cause](Failure::cause).
    pub fn fixed_text(self) -> Option<&'static CStr> {
        match self {
            Self::TRUNCATED => Some(c"the message was longer than its receive"),
            Self::NO_MESSAGE => Some(c"no message matches"),
            Self::CANCELLED => Some(c"the operation was cancelled"),
            Self::REMOTE => Some(c"the target could not run the operation"),
            _ => None,
        }
    }

    /// Fails with this unless `condition` holds.
    #[inline(always)]
    pub fn unless(self, condition: bool) -> Result<()> {
        if condition { Ok(()) } else { Err(self) }
    }
}

impl From<&Error> for Errno {
    #[cold]
    fn from(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::Parameter | ErrorKind::Address => Self::INVALID,
            ErrorKind::Unreachable => Self(libc::EHOSTUNREACH),
            ErrorKind::PeerDied | ErrorKind::Disconnected => Self(libc::ECONNRESET),
            ErrorKind::PeerClosed => Self(libc::ENOTCONN),
            ErrorKind::Protocol | ErrorKind::Aborted(_) => Self(libc::ECONNABORTED),
            ErrorKind::Declined => Self(libc::ECONNREFUSED),
            ErrorKind::Limit => Self(libc::ENOSPC),
            ErrorKind::TimedOut => Self::TIMED_OUT,
            ErrorKind::Cancelled => Self::CANCELLED,
            ErrorKind::Unsupported => Self::NOT_SUPPORTED,
            ErrorKind::Access => Self::ACCESS,
            ErrorKind::Truncated => Self::TRUNCATED,
            _ => Self(libc::EIO),
        }
    }
}

impl From<Error> for Errno {
    #[cold]
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }
}

/// Why an operation has failed.
#[derive(Clone, Debug)]
pub struct Failure {
    pub errno: Errno,
    /// Routine outcomes, such as a cancelled receive, have none.
    pub cause: Option<Error>,
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self { errno, cause: None }
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let errno = Errno::from(&error);
        Self { errno, cause: errno.fixed_text().is_none().then_some(error) }
    }
}

/// Prints what would otherwise be lost, since a call can give only a number, and an MPI shows no more than that.
pub fn explain(reason: impl fmt::Display) {
    corewire::raw::print_line(format_args!("corewire[{}]: libfabric provider: {reason}", process::id()));
}
