//! For servers and their clients: listening and connecting by name, disconnecting, and cancelling.

use std::{cell::Cell, ffi::c_char};

use corewire::{OperationId, Peer, Status, btl::error};

use crate::{arguments, call, completion, cw_completion, cw_context, cw_peer, cw_status};

/// Room for any name that `cw_listen` gives, with its terminator.
pub const CW_NAME_SIZE: usize = 128;

thread_local! {
    static LAST_OPERATION: Cell<u64> = const { Cell::new(0) };
}

/// Keeps the number of an operation that has just been started for `cw_last_operation`.
pub(crate) fn note_operation((status, OperationId(number)): (Status, OperationId)) -> Status {
    if status == Status::Queued {
        LAST_OPERATION.set(number);
    }
    status
}

/// Lets clients `cw_connect_to` this context at `name`, until it closes. Each is announced as `CW_PEER_CONNECTED`.
///
/// A name is `HOST:PORT`, `[IPV6]:PORT`, or the path of a Unix socket, which has a slash in it. Port 0 asks for a free
/// one. Unless `bound` is null, it gets the name as it is bound, and `capacity` is at least `CW_NAME_SIZE`. Both sides
/// need the same `COREWIRE_SECRET`. Without one, only a path is allowed, and only for the same user.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_listen(
    context: *mut cw_context,
    name: *const c_char,
    bound: *mut c_char,
    capacity: usize,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            if !bound.is_null() && capacity < CW_NAME_SIZE {
                return Err(error!(Invalid, "`capacity` is {capacity}, and a name needs `CW_NAME_SIZE`"));
            }
            let name = context.listen(arguments::text(name, "name")?)?;
            if bound.is_null() { Ok(()) } else { arguments::copy_text(&name, bound, capacity) }
        })
    }
}

/// Connects to the server that listens at `name`, by the best transport between the two. It never blocks, and answers
/// `CW_QUEUED`. `peer` is the library's until `completion` runs, and on success then has the server's number.
///
/// A server that is a live peer already gives that peer. One that has restarted, or has been disconnected, is a new one.
/// It completes with `CW_ERROR_UNREACHABLE` if nobody listens, `CW_ERROR_ACCESS` for a wrong secret or user, and
/// `CW_ERROR_TIMED_OUT` after `COREWIRE_HANDSHAKE_TIMEOUT`. `cw_last_operation` gives its number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_connect_to(
    context: *mut cw_context,
    name: *const c_char,
    peer: *mut cw_peer,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (name, peer) = (arguments::text(name, "name")?, arguments::pointer(peer, "peer")?);
            let done = completion::callback(arguments::pointer(completion, "completion")?.as_ptr())?;
            context.connect_to_raw(name, peer.cast(), done).map(|id| note_operation((Status::Queued, id)))
        })
    }
}

/// As `cw_connect_to`, but makes progress until it has connected or failed. Not for handlers or callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_connect_to_and_wait(
    context: *mut cw_context,
    name: *const c_char,
    timeout_ns: i64,
    peer: *mut cw_peer,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (name, peer) = (arguments::text(name, "name")?, arguments::output(peer, "peer")?);
            peer.write(context.connect_to_and_wait(name, arguments::timeout(timeout_ns)?)?.0);
            Ok(())
        })
    }
}

/// Ends one peer, and tells it the `reason`, which may be null (`CW_LIMIT_REASON`). It never blocks.
///
/// It goes in order for up to `timeout_ns`: neither side may start anything, and all that either has started is finished.
/// The peer then sees `CW_ERROR_PEER_CLOSED`. After that time, which may be 0, it ends at once whatever the peer does, and
/// messages may be lost. The peer and the unfinished operations then get `CW_ERROR_DISCONNECTED`, as this side's listener does
/// either way.
/// - `CW_OK`: the peer had ended already.
/// - `CW_QUEUED`: `completion`, which may be null, runs when every operation with that peer has completed. It gets
///   `CW_ERROR_TIMED_OUT` if a time above 0 has run out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_disconnect(
    context: *mut cw_context,
    peer: cw_peer,
    timeout_ns: i64,
    reason: *const c_char,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let reason = if reason.is_null() { "" } else { arguments::text(reason, "reason")? };
            let terms = (reason, arguments::timeout(timeout_ns)?);
            context.disconnect_raw(Peer(peer), terms, completion::callback(completion)?)
        })
    }
}

/// The number, for `cw_cancel`, of this thread's last connect or send with `CW_SEND_CANCELLABLE` that was answered
/// `CW_QUEUED`.
#[unsafe(no_mangle)]
pub extern "C" fn cw_last_operation() -> u64 {
    LAST_OPERATION.get()
}

/// Has an operation complete with `CW_ERROR_CANCELLED`, with no help from any peer. It also answers `CW_OK` when it is too
/// late, so only the completion says what became of the operation.
/// - A send with `CW_SEND_CANCELLABLE`, until it hears of an accept or a receive. One that comes later fails with the same
///   error. A small send, until it has left this context's backlog.
/// - An accept, by its offer's number, until its data begins to move. The send is declined.
/// - A matched receive, until it has a message.
/// - A connect by name.
///
/// Given a claim, it discards that message, whose send succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_cancel(context: *mut cw_context, operation: u64) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.cancel(OperationId(operation)).map(drop)) }
}

/// Has every later call that blocks, and has no time-out of its own, fail with `CW_ERROR_TIMED_OUT` once it has waited for
/// `timeout_ns`. At first that is `CW_FOREVER`. Its buffers are the caller's again by then:
/// - A send, a receive that has its message, a put, a get or an atomic is cancelled. If it is too late for that, the
///   peer is disconnected at once.
/// - A collective, a barrier, or a call on a window or a channel breaks its group.
/// - A flush leaves its operations to go on, and they keep their buffers. So does a deregistration.
/// - `cw_close` gives up on any peer that has shown no progress for so long.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_set_timeout(context: *mut cw_context, timeout_ns: i64) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| arguments::timeout(timeout_ns).map(|timeout| context.set_timeout(timeout)))
    }
}
