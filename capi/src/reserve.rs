//! Packing a message in place.

use std::ffi::c_void;

use corewire::{Flags, Peer, Status, raw::Packed};

use crate::{
    CW_SEND_MORE, arguments, call, completion, cw_completion, cw_context, cw_peer, cw_status, structs,
};

/// The reservation's scratch outlives the commit, until `cw_unreserve` is called with its id.
pub const CW_COMMIT_KEEP_SCRATCH: u32 = 4;
const _: () = assert!(CW_COMMIT_KEEP_SCRATCH == Flags::KEEP_SCRATCH.bits());

/// Memory to pack a message into. The caller sets `size`, and `cw_reserve` the rest.
#[repr(C)]
pub struct cw_reservation {
    /// `sizeof(cw_reservation)`.
    pub size: usize,
    /// Names it to `cw_commit` and `cw_unreserve`. It is never 0.
    pub id: u64,
    /// Where the header goes, and the payload straight after it. Aligned to 8.
    pub data: *mut c_void,
    /// `CW_LIMIT_SCRATCH` private bytes for the caller, which are not sent. Aligned to 16.
    pub scratch: *mut c_void,
}

/// Reserves `length` bytes, up to `CW_LIMIT_RESERVATION`, for a message to `peer`: in the transport's own
/// memory, where it has some to spare. It answers `CW_OK`, `CW_RETRY` or an error.
///
/// The memory is the caller's until `cw_commit`, `cw_unreserve` or `cw_close`. Any number of reservations may be
/// open, and later messages pass them. They count against `COREWIRE_BACKLOG`, so while they fill it, a send that
/// would have been queued answers `CW_RETRY`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_reserve(
    context: *mut cw_context,
    peer: cw_peer,
    length: usize,
    reservation: *mut cw_reservation,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let out = structs::output(reservation, "reservation")?;
            let Some(reserved) = context.reserve_raw(Peer(peer), length)? else { return Ok(Status::Retry) };
            let (data, scratch) = (reserved.data.as_ptr().cast(), reserved.scratch.as_ptr().cast());
            out.fill(cw_reservation { size: size_of::<cw_reservation>(), id: reserved.id, data, scratch });
            Ok(Status::Done)
        })
    }
}

/// Sends the first `length` bytes of a reservation, of which `header_length` are header, ordered as a send
/// made now. The handler is lent them all, as for a small payload.
///
/// It answers `CW_OK` or `CW_QUEUED` as `cw_send` does, and never `CW_RETRY`. The reservation has then ended.
/// After an error it is still open. `flags` is any of `CW_SEND_MORE` and `CW_COMMIT_KEEP_SCRATCH`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_commit(
    context: *mut cw_context,
    reservation: u64,
    tag: u32,
    header_length: usize,
    length: usize,
    flags: u32,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract. No safe reservation is ever made on this context.
    unsafe {
        call(context, |context| {
            let packed = Packed { tag: arguments::tag(tag)?, header_len: header_length, len: length };
            let flags =
                Flags::from_bits_retain(arguments::flags(flags, CW_SEND_MORE | CW_COMMIT_KEEP_SCRATCH)?);
            context.commit_raw(reservation, packed, flags, completion::callback(completion)?)
        })
    }
}

/// Frees a reservation unsent, or the scratch that its commit kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_unreserve(context: *mut cw_context, reservation: u64) -> cw_status {
    // SAFETY: as in `cw_commit`.
    unsafe { call(context, |context| context.abort_raw(reservation)) }
}
