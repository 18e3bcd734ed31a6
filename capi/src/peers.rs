//! Connecting to peers, and hearing of them.

use std::ffi::{c_char, c_void};

use corewire::{Peer, PeerEvent, btl::error};

use crate::{CW_OK, Context, arguments, call, cw_context, cw_status, handle, report};

/// A context's own number for a peer. Numbers count from 0 and are never used again.
pub type cw_peer = u32;

/// A context that this one did not know has connected to it. This comes before any of its messages.
pub const CW_PEER_CONNECTED: u32 = 0;
/// A call for the peer that was answered `CW_RETRY` is worth making again.
pub const CW_PEER_ROOM: u32 = 1;
/// The peer has closed, died, been disconnected or broken the protocol: the status says which. All that it sent has been
/// delivered or is kept for a handler, every operation with it has completed, and later ones fail. Other peers
/// are not affected.
pub const CW_PEER_FAILED: u32 = 2;

/// Hears a `CW_PEER_*` event. It must ignore any that it does not know.
pub type cw_peer_listener = Option<
    unsafe extern "C" fn(
        context: *mut cw_context,
        peer: cw_peer,
        event: u32,
        status: cw_status,
        arg: *mut c_void,
    ),
>;

/// Connects to the context at `address`, which need do nothing. It does not block, and the peer can be
/// sent to at once. The address of a known peer gives that peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_connect(
    context: *mut cw_context,
    address: *const c_void,
    length: usize,
    peer: *mut cw_peer,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            arguments::output(peer, "peer")?
                .write(context.connect(arguments::bytes(address, length, "address")?)?.0);
            Ok(())
        })
    }
}

/// `CW_OK` if a transport reaches `address`. Otherwise the error gives each one's reason. It does not connect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_reaches(
    context: *mut cw_context,
    address: *const c_void,
    length: usize,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.reaches(arguments::bytes(address, length, "address")?)) }
}

/// The peer at `address`, if either side has connected, and otherwise `CW_ERROR_UNREACHABLE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_find_peer(
    context: *mut cw_context,
    address: *const c_void,
    length: usize,
    peer: *mut cw_peer,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (peer, found) = (
                arguments::output(peer, "peer")?,
                context.find(arguments::bytes(address, length, "address")?)?,
            );
            peer.write(
                found.ok_or_else(|| error!(Unreachable, "no peer of this context has that address"))?.0,
            );
            Ok(())
        })
    }
}

/// `CW_OK`, or the error that `peer` is known to have failed with. Of the peers outside the job, only the last 256 to
/// end keep their own error, and earlier ones give `CW_ERROR_PEER_CLOSED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_check_peer(context: *mut cw_context, peer: cw_peer) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.check_peer(Peer(peer))) }
}

/// For people: the name of the transport that reaches `peer`, a colon, and why. The text is cut to fit
/// `capacity`, and always terminated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_describe_peer(
    context: *mut cw_context,
    peer: cw_peer,
    buffer: *mut c_char,
    capacity: usize,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| arguments::copy_text(&context.describe(Peer(peer))?, buffer, capacity)) }
}

/// For people: what the context and each peer are waiting for, with the depth of each queue and its oldest entry.
/// It makes no progress, and a callback may call it. The text is cut to fit `capacity`, and always terminated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_dump(
    context: *mut cw_context,
    buffer: *mut c_char,
    capacity: usize,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| arguments::copy_text(&context.dump()?, buffer, capacity)) }
}

/// Sets the listener for peer events, or with null removes it. It also hears of the peers that failed while
/// there was none, as they may during `cw_join`.
///
/// While there is none, a peer's death is instead returned, once, from `cw_progress`, `cw_wait` or
/// `cw_wait_until`, so that a simple program does not wait for ever. For the same reason, in a job of several
/// ranks, a wait fails with `CW_ERROR_PEER_CLOSED` once every peer has ended and nothing is pending.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_on_peer(
    context: *mut cw_context,
    listener: cw_peer_listener,
    arg: *mut c_void,
) -> cw_status {
    let set = |context: &Context| {
        let Some(listener) = listener else { return context.remove_listener() };
        context.on_peer(move |context, peer, event| {
            let (event, status) = match event {
                PeerEvent::Connected => (CW_PEER_CONNECTED, CW_OK),
                PeerEvent::Room => (CW_PEER_ROOM, CW_OK),
                PeerEvent::Failed(error) => (CW_PEER_FAILED, report(Err::<(), _>(error))),
                _ => return,
            };
            // SAFETY: the header's contract.
            unsafe { listener(handle(context), peer.0, event, status, arg) }
        })
    };
    // SAFETY: the header's contract.
    unsafe { call(context, set) }
}
