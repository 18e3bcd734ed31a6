//! Matched messages.

use std::{
    ffi::c_void,
    mem::{MaybeUninit, offset_of},
    panic::{self, AssertUnwindSafe},
    ptr::{self, NonNull},
};

use corewire::{Flags, Match, OperationId, Peer, Receipt, Result, Status, raw::ReceiveTarget};

use crate::{
    CW_OK, CW_SEND_CANCELLABLE, CW_SEND_MORE, CW_SEND_NO_QUEUE, Context, arguments, call, completion,
    cw_completion, cw_context, cw_layout, cw_peer, cw_status,
    layout::{self, Use},
    note_operation, structs,
};

/// In a `cw_match`, stands for whichever peer has sent a message.
pub const CW_ANY_PEER: cw_peer = 0xffff_ffff;
/// A matched send completes only once a receive has taken it.
pub const CW_SEND_SYNCHRONOUS: u32 = 64;

const _: () = assert!(CW_SEND_SYNCHRONOUS == Flags::SYNCHRONOUS.bits());

/// Which matched messages a receive or a probe takes.
#[repr(C)]
pub struct cw_match {
    /// `sizeof(cw_match)`.
    pub size: usize,
    /// Their sender, or `CW_ANY_PEER`.
    pub peer: cw_peer,
    /// The bits that they were sent with.
    pub bits: u64,
    /// The bits that are set here are not compared.
    pub ignore: u64,
    /// 0, or a claim from `cw_match_probe`. It then takes that one message, whatever the other fields say.
    pub claim: u64,
}

/// Describes a matched message.
#[repr(C)]
pub struct cw_receipt {
    /// `sizeof(cw_receipt)`, which the caller sets.
    pub size: usize,
    /// Its sender.
    pub peer: cw_peer,
    /// As it was sent.
    pub bits: u64,
    /// As it was sent.
    pub word: u64,
    /// The bytes in its whole payload, however many of them were received.
    pub length: usize,
}

// The library fills the fields after the size as one `Receipt`.
const FIELDS: usize = offset_of!(cw_receipt, peer);
const _: () = assert!(
    FIELDS + offset_of!(Receipt, bits) == offset_of!(cw_receipt, bits)
        && FIELDS + offset_of!(Receipt, word) == offset_of!(cw_receipt, word)
        && FIELDS + offset_of!(Receipt, len) == offset_of!(cw_receipt, length)
        && FIELDS + size_of::<Receipt>() == <cw_receipt as structs::Growing>::FIRST
);

/// Sends a payload of any size, whose `layout` may be null, to the receive at `peer` that takes its `bits`. The `word`
/// travels with it. It never blocks. Messages to one peer are matched in the order of their sends.
///
/// After `CW_QUEUED` the payload must stay valid and unchanged until the send completes, and `completion` may be
/// null. That waits for its receive if the payload is large (`CW_LIMIT_SMALL`), if `peer` keeps `CW_LIMIT_UNEXPECTED`
/// of this side's messages already, or with `CW_SEND_SYNCHRONOUS`. A receive that is too short is no error here.
///
/// Only with `CW_SEND_NO_QUEUE` is the payload the caller's again on return, whatever the status. One that would have
/// to wait then gets `CW_RETRY`, or `CW_ERROR_LIMIT` if it always would. The other flags are as in `cw_send`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_match_send(
    context: *mut cw_context,
    peer: cw_peer,
    bits: u64,
    word: u64,
    payload: *const c_void,
    length: usize,
    layout: *const cw_layout,
    flags: u32,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        let is_plain = layout.is_null()
            && flags & !(CW_SEND_NO_QUEUE | CW_SEND_MORE) == 0
            && completion::is_plain(completion);
        if is_plain && push(context, (Peer(peer), bits, word), payload, length, |_| true) {
            return CW_OK;
        }
        send(context, peer, bits, word, payload, length, layout, flags, completion)
    }
}

/// Sends a message by the fast path, if its arguments are plainly right and the context `allows` it. Returns whether
/// it has.
#[inline(always)]
unsafe fn push(
    context: *mut cw_context,
    envelope: (Peer, u64, u64),
    payload: *const c_void,
    length: usize,
    allows: impl FnOnce(&Context) -> bool,
) -> bool {
    let handle = NonNull::new(context.cast::<u64>()).filter(|handle| handle.is_aligned());
    let (Some(handle), Some(payload)) = (handle, arguments::try_range(payload, length)) else { return false };
    // SAFETY: the caller's promise.
    let (context, payload) = unsafe { (Context::of_handle(handle), payload.as_ref()) };
    // A panic has poisoned the context, which the general path reports.
    panic::catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || allows(&context) && context.match_push(envelope, payload),
    ))
    .unwrap_or(false)
}

/// The general path.
#[inline(never)]
unsafe extern "C" fn send(
    context: *mut cw_context,
    peer: cw_peer,
    bits: u64,
    word: u64,
    payload: *const c_void,
    length: usize,
    layout: *const cw_layout,
    flags: u32,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let payload = layout::view((payload, length, "payload"), layout, Use::Source)?;
            let allowed = CW_SEND_NO_QUEUE | CW_SEND_MORE | CW_SEND_SYNCHRONOUS | CW_SEND_CANCELLABLE;
            let (flags, done) = (
                Flags::from_bits_retain(arguments::flags(flags, allowed)?),
                completion::callback(completion)?,
            );
            let sent = context.match_send_named_raw((Peer(peer), bits, word), payload, flags, done)?;
            Ok(if flags.contains(Flags::CANCELLABLE) { note_operation(sent) } else { sent.0 })
        })
    }
}

/// As `cw_match_send`, but makes progress until the send is complete. `flags` is 0 or `CW_SEND_SYNCHRONOUS`. Not for
/// handlers or callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_match_send_and_wait(
    context: *mut cw_context,
    peer: cw_peer,
    bits: u64,
    word: u64,
    payload: *const c_void,
    length: usize,
    layout: *const cw_layout,
    flags: u32,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        let may_wait = |context: &Context| context.check_not_in_callback().is_ok();
        if layout.is_null()
            && flags == 0
            && push(context, (Peer(peer), bits, word), payload, length, may_wait)
        {
            return CW_OK;
        }
        send_and_wait(context, peer, bits, word, payload, length, layout, flags)
    }
}

/// The general path.
#[inline(never)]
unsafe extern "C" fn send_and_wait(
    context: *mut cw_context,
    peer: cw_peer,
    bits: u64,
    word: u64,
    payload: *const c_void,
    length: usize,
    layout: *const cw_layout,
    flags: u32,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let payload = layout::view((payload, length, "payload"), layout, Use::Source)?;
            let flags = Flags::from_bits_retain(arguments::flags(flags, CW_SEND_SYNCHRONOUS)?);
            context.match_send_and_wait_raw((Peer(peer), bits, word), payload, flags)
        })
    }
}

/// Receives the oldest message that `match` takes, now or when one comes, into the start of a `buffer` whose `layout`
/// may be null. A message goes to the oldest receive that takes it. It never blocks.
/// - `CW_OK`: the message had come, and has been received.
/// - `CW_QUEUED`: `buffer` and `receipt` are the library's until `completion` runs.
///
/// `receipt` is filled once it has a message, even if it then fails. It completes with `CW_ERROR_TRUNCATED` if that
/// is longer than `capacity`, and has then got as much as fits. If it names a peer, it fails once that has ended and
/// has left no message for it. `operation` gets its number for `cw_cancel`. Either output may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_match_receive(
    context: *mut cw_context,
    r#match: *const cw_match,
    buffer: *mut c_void,
    capacity: usize,
    layout: *const cw_layout,
    completion: *const cw_completion,
    receipt: *mut cw_receipt,
    operation: *mut u64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        match layout.is_null() {
            true => {
                receive::<false>(context, r#match, (buffer, capacity, layout), completion, receipt, operation)
            }
            false => receive_with_layout(
                context, r#match, buffer, capacity, layout, completion, receipt, operation,
            ),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn receive_with_layout(
    context: *mut cw_context,
    given: *const cw_match,
    buffer: *mut c_void,
    capacity: usize,
    layout: *const cw_layout,
    completion: *const cw_completion,
    receipt: *mut cw_receipt,
    operation: *mut u64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { receive::<true>(context, given, (buffer, capacity, layout), completion, receipt, operation) }
}

/// It is compiled apart for a buffer that is one run, whose view then stays in registers.
#[inline(always)]
unsafe fn receive<const HAS_LAYOUT: bool>(
    context: *mut cw_context,
    given: *const cw_match,
    (buffer, capacity, layout): (*mut c_void, usize, *const cw_layout),
    completion: *const cw_completion,
    receipt: *mut cw_receipt,
    operation: *mut u64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(
            context,
            #[inline(always)]
            |context| {
                let layout = if HAS_LAYOUT { layout } else { ptr::null() };
                let (wanted, target) = (wanted(given)?, target(buffer, capacity, layout, receipt)?);
                let mut spare = MaybeUninit::uninit();
                let completion = structs::input(completion, &mut spare, "completion")?;
                let operation = optional(operation, "operation")?;
                let name = |OperationId(id)| operation.into_iter().for_each(|place| place.write(id));
                context.match_receive_raw(
                    wanted,
                    target,
                    #[inline(always)]
                    || completion::closure(completion),
                    name,
                )
            },
        )
    }
}

/// As `cw_match_receive`, but makes progress until the receive is complete, or fails with `CW_ERROR_TIMED_OUT` if it
/// has got no message in time. One for `CW_ANY_PEER` also fails when every other rank has ended, and for a death that
/// there is no listener to hear of. Not for handlers or callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_match_receive_and_wait(
    context: *mut cw_context,
    r#match: *const cw_match,
    buffer: *mut c_void,
    capacity: usize,
    layout: *const cw_layout,
    timeout_ns: i64,
    receipt: *mut cw_receipt,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (wanted, target) = (wanted(r#match)?, target(buffer, capacity, layout, receipt)?);
            context.match_receive_and_wait_raw(wanted, target, arguments::timeout(timeout_ns)?)
        })
    }
}

/// Describes the message that a receive would get now, or answers `CW_RETRY` if none has come. It makes no progress,
/// and fails as that receive would.
///
/// Unless `claim` is null, it also sets the message aside under the number that it stores there. Only a receive with
/// that claim gets it, and it is kept until then, or until `cw_cancel` discards it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_match_probe(
    context: *mut cw_context,
    r#match: *const cw_match,
    receipt: *mut cw_receipt,
    claim: *mut u64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (wanted, receipt) = (wanted(r#match)?, fields(receipt)?);
            let found = match optional(claim, "claim")? {
                None => context.match_probe(wanted)?,
                Some(claim) => context.match_claim(wanted)?.map(|claimed| note_claim(claimed, claim)),
            };
            Ok(found.map(|found| receipt.write(found)).map_or(Status::Retry, |()| Status::Done))
        })
    }
}

/// As `cw_match_probe`, but waits for a message as `cw_match_receive_and_wait` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_match_probe_and_wait(
    context: *mut cw_context,
    r#match: *const cw_match,
    timeout_ns: i64,
    receipt: *mut cw_receipt,
    claim: *mut u64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (wanted, receipt, timeout) =
                (wanted(r#match)?, fields(receipt)?, arguments::timeout(timeout_ns)?);
            receipt.write(match optional(claim, "claim")? {
                None => context.match_probe_and_wait(wanted, timeout)?,
                Some(claim) => note_claim(context.match_claim_and_wait(wanted, timeout)?, claim),
            });
            Ok(())
        })
    }
}

// The functions below are unsafe alike: their pointers keep to the header's contract.

#[inline(always)]
unsafe fn wanted(given: *const cw_match) -> Result<Match> {
    let mut spare = MaybeUninit::uninit();
    // SAFETY: the caller's promise.
    let &cw_match { peer, bits, ignore, claim, .. } =
        unsafe { structs::input(given, &mut spare, "match")?.assume_init_ref() };
    Ok(match (claim, peer) {
        (0, CW_ANY_PEER) => Match::any_peer(bits).ignoring(ignore),
        (0, peer) => Match::new(Peer(peer), bits).ignoring(ignore),
        (claim, _) => Match::claimed(OperationId(claim)),
    })
}

#[inline(always)]
unsafe fn target(
    buffer: *mut c_void,
    capacity: usize,
    layout: *const cw_layout,
    receipt: *mut cw_receipt,
) -> Result<ReceiveTarget> {
    // SAFETY: the caller's promise.
    unsafe {
        let view = layout::view((buffer, capacity, "buffer"), layout, Use::Sink)?;
        Ok(ReceiveTarget { view, receipt: if receipt.is_null() { None } else { Some(fields(receipt)?) } })
    }
}

#[inline(always)]
unsafe fn fields(receipt: *mut cw_receipt) -> Result<NonNull<Receipt>> {
    // SAFETY: the caller's promise, and a struct that passes has those fields.
    unsafe {
        structs::output(receipt, "receipt").map(|_| NonNull::new_unchecked(receipt).byte_add(FIELDS).cast())
    }
}

#[inline(always)]
fn optional(output: *mut u64, name: &str) -> Result<Option<NonNull<u64>>> {
    if output.is_null() { Ok(None) } else { arguments::pointer(output, name).map(Some) }
}

unsafe fn note_claim((receipt, OperationId(id)): (Receipt, OperationId), claim: NonNull<u64>) -> Receipt {
    // SAFETY: the caller's promise.
    unsafe { claim.write(id) };
    receipt
}
