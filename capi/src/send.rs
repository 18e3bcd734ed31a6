//! Sending.

use std::{ffi::c_void, hint, ptr::NonNull, slice};

use corewire::{
    Flags, Peer, Tag, limits,
    raw::{Outgoing, Pushed},
};

use crate::{CW_OK, Context, arguments, call, completion, cw_completion, cw_context, cw_peer, cw_status};

/// Answer `CW_RETRY` where the message would be queued. Only for a small payload.
pub const CW_SEND_NO_QUEUE: u32 = 1;
/// Another message follows at once. A network transport may hold this one until the next progress call.
pub const CW_SEND_MORE: u32 = 2;

/// Parts shorter than this are copied without a call, so the path that takes them needs no stack frame.
const SHORT: usize = 32;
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
    // SAFETY: the header's contract.
    unsafe {
        // A word or two with no header is the finest grain that runtimes send, and needs half the instructions.
        if header_length == 0
            && (8..=16).contains(&payload_length)
            && let Some(status) =
                push(context, peer, tag, [(header, 0), (payload, payload_length)], flags, completion)
        {
            return status;
        }
        send_short(context, peer, tag, header, header_length, payload, payload_length, flags, completion)
    }
}

/// Has the signature of `cw_send`, so that it is reached by a jump.
#[inline(never)]
unsafe extern "C" fn send_short(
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
        if (header_length | payload_length) < SHORT
            && let Some(status) = push(
                context,
                peer,
                tag,
                [(header, header_length), (payload, payload_length)],
                flags,
                completion,
            )
        {
            return status;
        }
        send_carefully(context, peer, tag, header, header_length, payload, payload_length, flags, completion)
    }
}

/// Sends the two parts of a short message, if every argument is plainly right and nothing stands in the way.
///
/// # Safety
///
/// The header's contract.
#[inline(always)]
unsafe fn push(
    context: *mut cw_context,
    peer: cw_peer,
    tag: u32,
    [header, payload]: [(*const c_void, usize); 2],
    flags: u32,
    completion: *const cw_completion,
) -> Option<cw_status> {
    // SAFETY: the caller's promise, and each pointer is checked before it is used.
    unsafe {
        let bytes = |(start, len): (*const c_void, usize)| match len {
            0 => Some(&[][..]),
            _ => {
                NonNull::new(start.cast_mut()).map(|start| slice::from_raw_parts(start.as_ptr().cast(), len))
            }
        };
        let open = context.cast_const().cast::<Context>();
        let sound_completion = || completion.is_aligned() && (*completion).size == size_of::<cw_completion>();
        if flags & !SEND_FLAGS != 0 || !open.is_aligned() || !(completion.is_null() || sound_completion()) {
            hint::cold_path();
            return None;
        }
        match open
            .as_ref()?
            .push(Peer(peer), Outgoing::new(tag.try_into().ok()?, bytes(header)?, bytes(payload)?))
        {
            Pushed::Yes => Some(CW_OK),
            Pushed::Unheard => Some(alert(context, peer)),
            Pushed::No => {
                hint::cold_path();
                None
            }
        }
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn alert(context: *mut cw_context, peer: cw_peer) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.alert(Peer(peer))) }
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
        if (header_length | payload_length) <= limits::SMALL
            && let Some(status) = push(
                context,
                peer,
                tag,
                [(header, header_length), (payload, payload_length)],
                flags,
                completion,
            )
        {
            return status;
        }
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
