//! Status codes, the message of the last error, and the boundary that no panic crosses.

use std::{
    cell::{Cell, RefCell},
    ffi::{CStr, CString, c_char},
    mem::discriminant,
    panic::{self, AssertUnwindSafe},
};

use corewire::{Error, ErrorKind, Result, Status};

use crate::{Context, arguments, cw_context};

/// What a call returns: `CW_OK`, `CW_QUEUED`, `CW_RETRY`, or an error, which is negative.
pub type cw_status = i32;

/// Done. Any buffer is the caller's again, no callback comes, and a message needs no further call to leave.
pub const CW_OK: cw_status = 0;
/// Started. Its completion, if one was given, runs exactly once.
pub const CW_QUEUED: cw_status = 1;
/// Nothing happened. Make progress and call again. For a call that names a peer, `CW_PEER_ROOM` says when.
pub const CW_RETRY: cw_status = 2;
/// An argument is wrong, or the call is not allowed here. Nothing changed.
pub const CW_ERROR_INVALID: cw_status = -1;
/// A parameter's name or value is wrong.
pub const CW_ERROR_PARAMETER: cw_status = -2;
/// An address or key is truncated, corrupt, or from another version.
pub const CW_ERROR_ADDRESS: cw_status = -3;
/// No transport reaches the peer.
pub const CW_ERROR_UNREACHABLE: cw_status = -4;
/// The peer ended without closing its context.
pub const CW_ERROR_PEER_DIED: cw_status = -5;
/// The peer closed its context.
pub const CW_ERROR_PEER_CLOSED: cw_status = -6;
/// The peer broke the protocol.
pub const CW_ERROR_PROTOCOL: cw_status = -7;
/// The receiver declined a large message.
pub const CW_ERROR_DECLINED: cw_status = -8;
/// A stated limit was reached.
pub const CW_ERROR_LIMIT: cw_status = -9;
/// The operating system refused something.
pub const CW_ERROR_SYSTEM: cw_status = -10;
/// The time allowed has passed.
pub const CW_ERROR_TIMED_OUT: cw_status = -11;
/// The operation was cancelled, or this context was closed before it ended.
pub const CW_ERROR_CANCELLED: cw_status = -12;
/// A fault inside the library has made this context unusable. It has let go of every buffer, runs no more
/// callbacks, and can only be closed.
pub const CW_ERROR_POISONED: cw_status = -13;
/// The path to the peer does not offer this operation.
pub const CW_ERROR_UNSUPPORTED: cw_status = -14;
/// A one-sided operation is outside its region, misaligned or not permitted, or the region has gone. Or a server has refused
/// this context's secret or user.
pub const CW_ERROR_ACCESS: cw_status = -15;
/// A rank has aborted the job. `cw_last_abort_code` gives its code.
pub const CW_ERROR_ABORTED: cw_status = -16;
/// A matched message was longer than its receive, which has got as much as fits.
pub const CW_ERROR_TRUNCATED: cw_status = -17;
/// This context has disconnected the peer, or the peer has disconnected it at once.
pub const CW_ERROR_DISCONNECTED: cw_status = -18;

const ERRORS: &[(ErrorKind, cw_status, &CStr)] = &[
    (ErrorKind::Invalid, CW_ERROR_INVALID, c"CW_ERROR_INVALID"),
    (ErrorKind::Parameter, CW_ERROR_PARAMETER, c"CW_ERROR_PARAMETER"),
    (ErrorKind::Address, CW_ERROR_ADDRESS, c"CW_ERROR_ADDRESS"),
    (ErrorKind::Unreachable, CW_ERROR_UNREACHABLE, c"CW_ERROR_UNREACHABLE"),
    (ErrorKind::PeerDied, CW_ERROR_PEER_DIED, c"CW_ERROR_PEER_DIED"),
    (ErrorKind::PeerClosed, CW_ERROR_PEER_CLOSED, c"CW_ERROR_PEER_CLOSED"),
    (ErrorKind::Protocol, CW_ERROR_PROTOCOL, c"CW_ERROR_PROTOCOL"),
    (ErrorKind::Declined, CW_ERROR_DECLINED, c"CW_ERROR_DECLINED"),
    (ErrorKind::Limit, CW_ERROR_LIMIT, c"CW_ERROR_LIMIT"),
    (ErrorKind::System, CW_ERROR_SYSTEM, c"CW_ERROR_SYSTEM"),
    (ErrorKind::TimedOut, CW_ERROR_TIMED_OUT, c"CW_ERROR_TIMED_OUT"),
    (ErrorKind::Cancelled, CW_ERROR_CANCELLED, c"CW_ERROR_CANCELLED"),
    (ErrorKind::Poisoned, CW_ERROR_POISONED, c"CW_ERROR_POISONED"),
    (ErrorKind::Unsupported, CW_ERROR_UNSUPPORTED, c"CW_ERROR_UNSUPPORTED"),
    (ErrorKind::Access, CW_ERROR_ACCESS, c"CW_ERROR_ACCESS"),
    (ErrorKind::Aborted(0), CW_ERROR_ABORTED, c"CW_ERROR_ABORTED"),
    (ErrorKind::Truncated, CW_ERROR_TRUNCATED, c"CW_ERROR_TRUNCATED"),
    (ErrorKind::Disconnected, CW_ERROR_DISCONNECTED, c"CW_ERROR_DISCONNECTED"),
];

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    static LAST_ABORT_CODE: Cell<i32> = const { Cell::new(0) };
}

/// The message of the last error that this thread was given, by a call or in a callback. It names the
/// cause. It is never null, and lasts until this thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn cw_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The code of the last `CW_ERROR_ABORTED` that this thread was given, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn cw_last_abort_code() -> i32 {
    LAST_ABORT_CODE.get()
}

/// The name of a status, such as "CW_RETRY". It is never null, and lasts for ever.
#[unsafe(no_mangle)]
pub extern "C" fn cw_status_name(status: cw_status) -> *const c_char {
    match status {
        CW_OK => c"CW_OK",
        CW_QUEUED => c"CW_QUEUED",
        CW_RETRY => c"CW_RETRY",
        _ => ERRORS.iter().find(|error| error.1 == status).map_or(c"unknown status", |error| error.2),
    }
    .as_ptr()
}

/// The library's version, such as "0.1.0". It lasts for ever.
#[unsafe(no_mangle)]
pub extern "C" fn cw_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// A success that has a status code.
pub(crate) trait Outcome {
    fn code(self) -> cw_status;
}

impl Outcome for () {
    fn code(self) -> cw_status {
        CW_OK
    }
}

impl Outcome for cw_status {
    fn code(self) -> cw_status {
        self
    }
}

impl Outcome for Status {
    fn code(self) -> cw_status {
        match self {
            Self::Done => CW_OK,
            Self::Queued => CW_QUEUED,
            Self::Retry => CW_RETRY,
        }
    }
}

/// The status code of `result`. An error's message is kept for `cw_last_error`.
#[inline(always)]
pub(crate) fn report(result: Result<impl Outcome>) -> cw_status {
    result.map_or_else(record, Outcome::code)
}

#[cold]
fn record(error: Error) -> cw_status {
    let message = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    if let ErrorKind::Aborted(code) = error.kind() {
        LAST_ABORT_CODE.set(code);
    }
    ERRORS
        .iter()
        .find(|known| discriminant(&known.0) == discriminant(&error.kind()))
        .map_or(CW_ERROR_SYSTEM, |known| known.1)
}

/// Runs the body of a call that has no context. `on_panic` runs if it panics.
#[inline(always)]
pub(crate) fn boundary<T: Outcome>(body: impl FnOnce() -> Result<T>, on_panic: impl FnOnce()) -> cw_status {
    panic::catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || report(body()),
    ))
    .unwrap_or_else(|panic| {
        on_panic();
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        record(Error::new(
            ErrorKind::Poisoned,
            format_args!("corewire has a bug: {}", text.unwrap_or("a panic")),
        ))
    })
}

/// Runs the body of a call on `context`, which a panic poisons.
///
/// # Safety
///
/// `context` is null, misaligned or open.
#[inline(always)]
pub(crate) unsafe fn call<T: Outcome>(
    context: *mut cw_context,
    body: impl FnOnce(&Context) -> Result<T>,
) -> cw_status {
    match arguments::pointer(context.cast_const().cast(), "context") {
        // SAFETY: the caller's promise, and a panic has left the context.
        Ok(handle) => unsafe {
            boundary(
                #[inline(always)]
                || body(&Context::of_handle(handle)),
                || Context::of_handle(handle).poison(),
            )
        },
        Err(error) => record(error),
    }
}
