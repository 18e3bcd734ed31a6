//! Sending.

use std::{
    ffi::c_void,
    hint,
    mem::ManuallyDrop,
    panic::{self, AssertUnwindSafe},
    ptr::{self, NonNull},
    slice,
};

use corewire::{
    Flags, Peer, Tag, limits,
    raw::{Outgoing, Pushed, Sender},
};

use crate::{
    CW_OK, Context, arguments, call, completion, cw_completion, cw_context, cw_layout, cw_peer, cw_status,
    layout::{self, Use},
    note_operation,
};

/// Answer `CW_RETRY` where the message would have to wait for room. Only for a small payload. On a network the
/// answer may still be `CW_QUEUED`, if the message has yet to leave this process.
pub const CW_SEND_NO_QUEUE: u32 = 1;
/// Another message or one-sided operation follows at once. A network may hold this one until the next progress call,
/// even after `CW_OK`. Nothing is held without this flag.
pub const CW_SEND_MORE: u32 = 2;
/// If the send is queued, `cw_last_operation` gives its number for `cw_cancel`. A payload that waits at its sender then
/// costs one more round trip.
pub const CW_SEND_CANCELLABLE: u32 = 128;

const SEND_FLAGS: u32 = CW_SEND_NO_QUEUE | CW_SEND_MORE | CW_SEND_CANCELLABLE;
const _: () = assert!(CW_SEND_CANCELLABLE == Flags::CANCELLABLE.bits());
const _: () = assert!(CW_SEND_NO_QUEUE == Flags::NO_QUEUE.bits() && CW_SEND_MORE == Flags::MORE.bits());

/// Sends a header and a payload of any size to the handler for `tag` at `peer`, all or nothing. It never
/// blocks. A peer's handlers run in the order of the sends and commits to it.
///
/// The header, and a small payload (`CW_LIMIT_SMALL`), are the caller's again on return, whatever the status.
/// - `CW_OK`: the message arrives when the peer makes progress, whatever this side does.
/// - `CW_QUEUED`: it leaves when there is room, and `completion`, which may be null, then runs during progress.
///
/// A larger payload is always `CW_QUEUED`, and reaches the handler as an offer. It must stay valid and
/// unchanged until the send completes: when the receiver has it all, has declined it, or has failed.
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
        let general = |header, payload| {
            send(context, peer, tag, header, header_length, payload, payload_length, flags, completion)
        };
        let parts = [(header, header_length), (payload, payload_length)];
        let Some((open, message)) = plain(context, tag, parts, flags, completion) else {
            return general(header, payload);
        };
        let pushed = match payload_length <= Sender::LONGEST {
            true => open.push::<false>(Peer(peer), message),
            false => push_long(open, peer, message.tag, message.header, message.payload),
        };
        match pushed {
            Pushed::Yes => CW_OK,
            Pushed::Unheard => alert(context, peer),
            Pushed::No => general(message.header.as_ptr().cast(), message.payload.as_ptr().cast()),
        }
    }
}

/// The context and the message of a send, if every argument is plainly right.
///
/// # Safety
///
/// The header's contract.
#[inline(always)]
unsafe fn plain<'a>(
    context: *mut cw_context,
    tag: u32,
    [header, payload]: [(*const c_void, usize); 2],
    flags: u32,
    completion: *const cw_completion,
) -> Option<(ManuallyDrop<Context>, Outgoing<'a>)> {
    /// Keeps each check a branch of its own that is never taken, which is cheaper than combining them.
    macro_rules! require {
        ($($condition:expr),+) => {$(
            if !$condition {
                hint::cold_path();
                return None;
            }
        )+};
    }
    let open = context.cast::<u64>();
    require!(!open.is_null(), open.is_aligned(), flags & !SEND_FLAGS == 0);
    require!((tag as usize) < limits::TAGS, header.1 <= limits::HEADER, payload.1 <= limits::SMALL);
    // SAFETY: the caller's promise, and each pointer is checked before it is used.
    unsafe {
        require!(completion::is_plain(completion));
        let bytes = |(start, len): (*const c_void, usize)| match start.is_null() {
            false => Some(slice::from_raw_parts(start.cast(), len)),
            true => (len == 0).then_some(&[][..]),
        };
        Some((
            Context::of_handle(NonNull::new_unchecked(open)),
            Outgoing::new(tag as u16, bytes(header)?, bytes(payload)?),
        ))
    }
}

/// Out of line, so that a short send saves no registers for it.
#[inline(never)]
fn push_long(
    context: ManuallyDrop<Context>,
    peer: cw_peer,
    tag: u16,
    header: &[u8],
    payload: &[u8],
) -> Pushed {
    let push = || context.push::<true>(Peer(peer), Outgoing::new(tag, header, payload));
    // A panic has poisoned the context, which the general path reports.
    panic::catch_unwind(AssertUnwindSafe(push)).unwrap_or(Pushed::No)
}

#[cold]
#[inline(never)]
unsafe extern "C" fn alert(context: *mut cw_context, peer: cw_peer) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.alert(Peer(peer))) }
}

/// The general path.
#[inline(never)]
unsafe extern "C" fn send(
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
        if flags & CW_SEND_CANCELLABLE != 0 {
            let layout = ptr::null();
            return cw_send_layout(
                context,
                peer,
                tag,
                header,
                header_length,
                payload,
                payload_length,
                layout,
                flags,
                completion,
            );
        }
        call(
            context,
            #[inline(always)]
            |context| {
                let header = arguments::bytes(header, header_length, "header")?;
                let message = Outgoing::new(
                    arguments::tag(tag)?,
                    header,
                    arguments::bytes(payload, payload_length, "payload")?,
                );
                let flags = Flags::from_bits_retain(arguments::flags(flags, SEND_FLAGS)?);
                context.send_raw(Peer(peer), message, flags, completion::callback(completion)?)
            },
        )
    }
}

/// As `cw_send`, for a payload that has a `layout`, which may be null. The handler gets it as one run of bytes, or as an
/// offer. `CW_SEND_NO_QUEUE` answers `CW_RETRY` only once an earlier message is waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_send_layout(
    context: *mut cw_context,
    peer: cw_peer,
    tag: u32,
    header: *const c_void,
    header_length: usize,
    payload: *const c_void,
    payload_length: usize,
    layout: *const cw_layout,
    flags: u32,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let front =
                Outgoing::new(arguments::tag(tag)?, arguments::bytes(header, header_length, "header")?, &[]);
            let payload = layout::view((payload, payload_length, "payload"), layout, Use::Source)?;
            let flags = Flags::from_bits_retain(arguments::flags(flags, SEND_FLAGS)?);
            let (message, done) = ((front, payload), completion::callback(completion)?);
            match flags.contains(Flags::CANCELLABLE) {
                true => context.send_cancellable_raw(Peer(peer), message, flags, done).map(note_operation),
                false => context.send_view_raw(Peer(peer), message, flags, done),
            }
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
