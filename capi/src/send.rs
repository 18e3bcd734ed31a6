//! Sending.

use std::{ffi::c_void, hint, ptr, slice};

use corewire::{
    Flags, Peer, Tag, limits,
    raw::{Outgoing, Pushed},
};

use crate::{CW_OK, Context, arguments, call, completion, cw_completion, cw_context, cw_peer, cw_status};

/// Answer `CW_RETRY` where the message would have to wait for room. Only for a small payload. On a network the
/// answer may still be `CW_QUEUED`, if the message needs progress to arrive.
pub const CW_SEND_NO_QUEUE: u32 = 1;
/// Another message follows at once. A network may hold this one until the next progress call, even after `CW_OK`.
pub const CW_SEND_MORE: u32 = 2;

/// Parts shorter than this are copied without a call.
const SHORT: usize = 32;
const WORD: usize = 8;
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
        // One word and no header is the finest grain that runtimes send, and takes half the instructions.
        if header_length == 0 && payload_length == WORD && completion.is_null() {
            return send_word(context, peer, tag, flags, payload);
        }
        send_short(context, peer, tag, header, header_length, payload, payload_length, flags, completion)
    }
}

/// Has all its arguments in registers, so that it and its fallback are both reached by jumps.
#[inline(never)]
unsafe extern "C" fn send_word(
    context: *mut cw_context,
    peer: cw_peer,
    tag: u32,
    flags: u32,
    word: *const c_void,
) -> cw_status {
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn carefully(
        context: *mut cw_context,
        peer: cw_peer,
        tag: u32,
        flags: u32,
        word: *const c_void,
    ) -> cw_status {
        // SAFETY: the header's contract.
        unsafe { send_carefully(context, peer, tag, ptr::null(), 0, word, WORD, flags, ptr::null()) }
    }
    // SAFETY: the header's contract.
    unsafe {
        match push(context, peer, tag, [(ptr::null(), 0), (word, WORD)], flags, ptr::null()) {
            Pushed::Yes => CW_OK,
            Pushed::Unheard => alert(context, peer),
            Pushed::No => carefully(context, peer, tag, flags, word),
        }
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
        let parts = [(header, header_length), (payload, payload_length)];
        let short = (header_length | payload_length) < SHORT;
        match if short { push(context, peer, tag, parts, flags, completion) } else { Pushed::No } {
            Pushed::Yes => CW_OK,
            Pushed::Unheard => alert(context, peer),
            Pushed::No => send_carefully(
                context,
                peer,
                tag,
                header,
                header_length,
                payload,
                payload_length,
                flags,
                completion,
            ),
        }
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
) -> Pushed {
    /// Keeps each check a branch of its own that is never taken, which is cheaper than combining them.
    macro_rules! require {
        ($($condition:expr),+) => {$(
            if !$condition {
                hint::cold_path();
                return Pushed::No;
            }
        )+};
    }
    let (open, given) = (context.cast_const().cast::<Context>(), |(start, len): (*const c_void, usize)| {
        len == 0 || !start.is_null()
    });
    require!(
        !open.is_null(),
        open.is_aligned(),
        flags & !SEND_FLAGS == 0,
        (tag as usize) < limits::TAGS,
        given(header),
        given(payload)
    );
    // SAFETY: the caller's promise, and each pointer is checked before it is used.
    unsafe {
        require!(
            completion.is_null()
                || (completion.is_aligned() && (*completion).size == size_of::<cw_completion>())
        );
        let bytes = |(start, len): (*const c_void, usize)| {
            if len == 0 { &[] } else { slice::from_raw_parts(start.cast(), len) }
        };
        (*open).push(Peer(peer), Outgoing::new(tag as u16, bytes(header), bytes(payload)))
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
        if (SHORT..=limits::SMALL).contains(&(header_length | payload_length)) {
            match push(
                context,
                peer,
                tag,
                [(header, header_length), (payload, payload_length)],
                flags,
                completion,
            ) {
                Pushed::Yes => return CW_OK,
                Pushed::Unheard => return alert(context, peer),
                Pushed::No => {}
            }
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
