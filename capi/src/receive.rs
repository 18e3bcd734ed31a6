//! Receiving.

use std::{ffi::c_void, ptr};

use corewire::{Status, Tag, raw::Arrived};

use crate::{
    Context, arguments, call, completion, cw_completion, cw_context, cw_layout, cw_peer, cw_status, handle,
    layout::{self, Use},
};

/// What a handler is given. It, and the bytes that it points to, last until the handler returns.
#[repr(C)]
pub struct cw_message {
    /// How many bytes of this struct the library has set.
    pub size: usize,
    /// The sender. It may be a peer that this side never connected to.
    pub peer: cw_peer,
    /// The tag that it was sent with.
    pub tag: u32,
    /// Aligned to 8.
    pub header: *const c_void,
    /// The bytes in the header.
    pub header_length: usize,
    /// A small payload, which follows the header directly. Null for an offer.
    pub payload: *const c_void,
    /// The bytes in the payload, small or offered.
    pub payload_length: usize,
    /// 0, or else the payload is large and still with the sender. Pass this to `cw_accept` or `cw_decline`,
    /// now or later, even if its sender has failed. Until then it holds back no other message.
    pub offer: u64,
}

/// Handles a message.
pub type cw_handler =
    Option<unsafe extern "C" fn(context: *mut cw_context, message: *const cw_message, arg: *mut c_void)>;

/// Sets the handler for `tag`, or with null removes it. Messages that find no handler are kept until there
/// is one. Past `COREWIRE_UNCLAIMED_MAX`, their senders get `CW_RETRY` for such messages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_on_message(
    context: *mut cw_context,
    tag: u32,
    handler: cw_handler,
    arg: *mut c_void,
) -> cw_status {
    let set = |context: &Context| {
        let tag = arguments::tag(tag)?;
        let Some(handler) = handler else { return context.off(Tag(tag)) };
        context.on_raw(Tag(tag), move |context, Arrived { peer, tag, header_len, data, len, offer }| {
            let (header, header_length) =
                (data.as_ptr().cast_const().cast::<c_void>(), usize::from(header_len));
            let payload = if offer == 0 { header.wrapping_byte_add(header_length) } else { ptr::null() };
            let message = cw_message {
                size: size_of::<cw_message>(),
                peer: peer.0,
                tag: tag.into(),
                header,
                header_length,
                payload,
                payload_length: len,
                offer,
            };
            // SAFETY: the header's contract.
            unsafe { handler(handle(context), &raw const message, arg) }
        })
    };
    // SAFETY: the header's contract.
    unsafe { call(context, set) }
}

/// Receives an offer into the start of `buffer`, whose `capacity` is at least the payload's length.
///
/// It answers `CW_QUEUED`, and the buffer is the library's until `completion` runs. After
/// `CW_ERROR_INVALID` the offer is as it was; any other error ends it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_accept(
    context: *mut cw_context,
    offer: u64,
    buffer: *mut c_void,
    capacity: usize,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let buffer = arguments::range(buffer, capacity, "buffer")?;
            let done = completion::callback(arguments::pointer(completion, "completion")?.as_ptr())?;
            context.accept_raw(offer, (None, buffer.into()), done).map(|()| Status::Queued)
        })
    }
}

/// As `cw_accept`, but receives the `length` bytes of the payload from `offset` on, into a `buffer` whose `layout` may be
/// null. Any other bytes are left, and the send succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_accept_part(
    context: *mut cw_context,
    offer: u64,
    offset: usize,
    buffer: *mut c_void,
    length: usize,
    layout: *const cw_layout,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let view = layout::view((buffer, length, "buffer"), layout, Use::Sink)?;
            let done = completion::callback(arguments::pointer(completion, "completion")?.as_ptr())?;
            context.accept_raw(offer, (Some(offset), view), done).map(|()| Status::Queued)
        })
    }
}

/// Declines an offer. Its send completes with `CW_ERROR_DECLINED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_decline(context: *mut cw_context, offer: u64) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.decline_raw(offer)) }
}
