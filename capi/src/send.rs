//! Sending.

use std::ffi::c_void;

use corewire::{Flags, Peer, Tag, raw::Outgoing};

use crate::{CW_OK, Context, arguments, call, completion, cw_completion, cw_context, cw_peer, cw_status};

/// Answer `CW_RETRY` where the message would be queued. Only for a small payload.
pub const CW_SEND_NO_QUEUE: u32 = 1;
/// Another message follows at once. A network transport may hold this one until the next progress call.
pub const CW_SEND_MORE: u32 = 2;

const SEND_FLAGS: u32 = CW_SEND_NO_QUEUE | CW_SEND_MORE;
const _: () = assert!(CW_SEND_NO_QUEUE == Flags::NO_QUEUE.bits() && CW_SEND_MORE == Flags::MORE.bits());

/// Sends a header and a payload of any size to the handler for `tag` at `peer`, all or nothing. It never
/// blocks. A peer's handlers run in the order of the sends and commits to it.
///
/// The header, and a small payload (`CW_LIMIT_SMALL`), are the caller's again on return, whatever the status.
/// - `CW_OK`: the message arrives when the peer makes progress, whatever this side does.
/// - `CW_QUEUED`: it leaves when both sides make progress, and `completion`, which may be null, then runs.
///
/// A larger payload is always `CW_QUEUED`, and reaches the handler as an offer. It must stay valid and
/// unchanged until the send completes: when the receiver has it all, has declined it, or has failed.
/// Both sides must be making progress.
///
/// After `CW_RETRY` or an error, nothing was sent and no callback comes. `flags` is 0 or `CW_SEND_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_send(
    context: *mut cw_context,
    peer: cw_peer,
    tag: u32,
    header: *const c_void,
    header_length: usize,
    payload: *const c_void,
    payload_length: usize,
    flags: u32,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract, and each pointer is checked before it is used.
    unsafe {
        if flags & !SEND_FLAGS == 0
            && (completion.is_null()
                || (completion.is_aligned() && (*completion).size == size_of::<cw_completion>()))
            && let Some(open) =
                context.cast::<Context>().is_aligned().then(|| context.cast::<Context>().as_ref()).flatten()
            && let Ok(tag) = u16::try_from(tag)
            && let Some(header) = arguments::try_range(header, header_length)
            && let Some(payload) = arguments::try_range(payload, payload_length)
            && open.send_at_once(Peer(peer), Outgoing::new(tag, header.as_ref(), payload.as_ref()))
        {
            return CW_OK;
        }
        send_carefully(context, peer, tag, header, header_length, payload, payload_length, flags, completion)
    }
}

/// Has the signature of `cw_send`, so that it is reached by a jump.
#[inline(never)]
unsafe extern "C" fn send_carefully(
    context: *mut cw_context,
    peer: cw_peer,
    tag: u32,
    header: *const c_void,
    header_length: usize,
    payload: *const c_void,
    payload_length: usize,
    flags: u32,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let header = arguments::bytes(header, header_length, "header")?;
            let message = Outgoing::new(
                arguments::tag(tag)?,
                header,
                arguments::bytes(payload, payload_length, "payload")?,
            );
            let flags = Flags::from_bits_retain(arguments::flags(flags, SEND_FLAGS)?);
            context.send_raw(Peer(peer), message, flags, completion::callback(completion)?)
        })
    }
}

/// As `cw_send`, but makes progress until the send is complete, so that both buffers are the caller's again
/// on return. It answers `CW_OK` or an error. Not for handlers or callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_send_and_wait(
    context: *mut cw_context,
    peer: cw_peer,
    tag: u32,
    header: *const c_void,
    header_length: usize,
    payload: *const c_void,
    payload_length: usize,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (header, tag) =
                (arguments::bytes(header, header_length, "header")?, Tag(arguments::tag(tag)?));
            context.send_and_wait(
                Peer(peer),
                tag,
                header,
                arguments::bytes(payload, payload_length, "payload")?,
            )
        })
    }
}
