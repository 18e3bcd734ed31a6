//! The one error type: a kind for programs to act on, and a message that names the cause.

use std::{fmt, io, sync::Arc};

/// The result of a corewire call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, broadly. The [`Error`]'s message has the particulars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong, or the call is not allowed here. Nothing changed.
    Invalid,
    /// A parameter's name or value is wrong.
    Parameter,
    /// An address or key is truncated, corrupt, or from another version.
    Address,
    /// No transport reaches the peer.
    Unreachable,
    /// The peer ended without closing its context.
    PeerDied,
    /// The peer closed its context.
    PeerClosed,
    /// The peer broke the protocol.
    Protocol,
    /// The receiver declined a large message.
    Declined,
    /// A stated limit was reached.
    Limit,
    /// The operating system refused something.
    System,
    /// The time allowed has passed.
    TimedOut,
    /// The operation was cancelled, or this context was closed before it ended.
    Cancelled,
    /// A panic has made this context unusable.
    Poisoned,
    /// The transport does not offer this operation.
    Unsupported,
    /// A one-sided operation is outside its region, misaligned or not permitted, or the region has gone. Or a server has
    /// refused this context's secret or user.
    Access,
    /// A rank has aborted the job, with this code.
    Aborted(i32),
    /// A matched message was longer than its receive, which has got as much as fits.
    Truncated,
    /// This context has disconnected the peer, or the peer has disconnected it at once.
    Disconnected,
}

/// An error. It is one pointer wide, and cheap to clone: one failed peer fails many operations.
#[derive(Clone)]
pub struct Error(Arc<(ErrorKind, String)>);

impl Error {
    /// An error whose `message` says what failed, why, and what to try.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new((kind, message.to_string())))
    }

    /// The operating system's refusal to do `action`.
    #[cold]
    pub fn system(action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let advice = if cause.raw_os_error() == Some(libc::EMFILE) { " (raise ulimit -n)" } else { "" };
        Self::new(ErrorKind::System, format_args!("cannot {action}: {cause}{advice}"))
    }

    /// The same error, with the words of `context` and a colon in front of its message.
    #[cold]
    #[must_use]
    pub fn within(&self, context: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{context}: {self}"))
    }

    /// What went wrong, broadly.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from the name of an [`ErrorKind`] and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}
