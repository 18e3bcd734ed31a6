//! Opening, closing and querying a context.

use std::{
    ffi::{c_char, c_void},
    mem::ManuallyDrop,
};

use corewire::{Options, btl::error, limits, raw::Foreign};

use crate::{arguments, boundary, call, cw_options, cw_status};

/// cbindgen:ignore
pub(crate) type Context = corewire::Context<Foreign>;

/// One end of any number of connections. One thread at a time may call it, unless it is opened with
/// `CW_OPEN_SHARED`. Contexts are independent, so one for each thread scales.
pub struct cw_context {
    _opaque: (),
}

/// Any thread may call the context at any time. Callbacks still run one at a time.
pub const CW_OPEN_SHARED: u32 = 1;
/// As `CW_OPEN_SHARED`, and a thread named "corewire" makes progress until the context closes, so that handlers and
/// callbacks run while the caller computes. They may run on that thread, at any time. It sleeps when
/// there is nothing to do, and takes no signals. Without this flag, callbacks run only on the caller's threads.
pub const CW_OPEN_PROGRESS_THREAD: u32 = 2;

/// Tags are below this. At least 256.
pub const CW_LIMIT_TAGS: u32 = 0;
/// The longest header. At least 64.
pub const CW_LIMIT_HEADER: u32 = 1;
/// The longest small payload. At least 32 KiB.
pub const CW_LIMIT_SMALL: u32 = 2;
/// The longest reservation, header included. At least 32 KiB + 64.
pub const CW_LIMIT_RESERVATION: u32 = 3;
/// The scratch bytes of a reservation. At least 256.
pub const CW_LIMIT_SCRATCH: u32 = 4;
/// How many large messages to one peer may be unfinished before a send answers `CW_RETRY`.
pub const CW_LIMIT_OFFERS: u32 = 5;
/// How many one-sided operations may wait for their turn to go to one peer before one answers `CW_RETRY`.
pub const CW_LIMIT_OPERATIONS: u32 = 6;
/// How many bytes of one peer's matched messages are kept for receives that have yet to be posted. Each counts as its payload
/// and 128 bytes.
pub const CW_LIMIT_UNEXPECTED: u32 = 7;
/// How many spans a vector may have on the remote side of a put or a get.
pub const CW_LIMIT_REMOTE_SPANS: u32 = 8;
/// The longest element of a reduction's own function. At least 16 KiB.
pub const CW_LIMIT_ELEMENT: u32 = 9;
/// The bytes in the longest reason for a disconnect. At least 160.
pub const CW_LIMIT_REASON: u32 = 10;

/// The handle that C knows a context by.
#[inline(always)]
pub(crate) fn handle(context: &Context) -> *mut cw_context {
    context.handle().as_ptr().cast()
}

unsafe fn start(
    options: *const cw_options,
    flags: u32,
    join: bool,
    context: *mut *mut cw_context,
) -> cw_status {
    // SAFETY: the header's contract.
    let body = || unsafe {
        let context = arguments::output(context, "context")?;
        let shared = arguments::flags(flags, CW_OPEN_SHARED | CW_OPEN_PROGRESS_THREAD)? != 0;
        let options = if options.is_null() {
            Options::new()?
        } else {
            arguments::borrow(options, "options")?.0.copy_params()
        };
        let opened = Context::start_foreign(options, shared, join)?;
        if flags & CW_OPEN_PROGRESS_THREAD != 0 {
            opened.start_progress_thread()?;
        }
        context.write(handle(&ManuallyDrop::new(opened)));
        Ok(())
    };
    boundary(body, || ())
}

/// Opens a context whose only peer is itself, as peer 0. The caller passes addresses around, and calls
/// `cw_connect`. `options` may be null. `flags` is 0 or `CW_OPEN_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_open(
    options: *const cw_options,
    flags: u32,
    context: *mut *mut cw_context,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { start(options, flags, false, context) }
}

/// As `cw_open`, but as one rank of the job that `COREWIRE_RANK`, `COREWIRE_SIZE` and `COREWIRE_RENDEZVOUS`
/// describe, which `corewire run` sets, or else of the one that mpirun or srun has started. PMIx then runs a
/// thread until the process exits. With neither, the job has one rank. It waits until every rank has
/// joined. Each rank's peer number is then its rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_join(
    options: *const cw_options,
    flags: u32,
    context: *mut *mut cw_context,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { start(options, flags, true, context) }
}

/// Closes and frees a context, which no other thread may be using.
///
/// It declines the open offers, and delivers no more messages. It waits until what was accepted for each live peer
/// would survive this process's exit, but not until handlers have run.
///
/// For the ranks of its job there is no deadline. Any other peer is given up after 30 s without a sign of progress,
/// and so is a rank that leaves an offer unanswered, or any rank after an abort, or while this process is also in
/// another job. `COREWIRE_CLOSE_TIMEOUT` sets one deadline for all. When one passes, the status is
/// `CW_ERROR_TIMED_OUT`, the peer sees a death, and unfinished operations complete with `CW_ERROR_CANCELLED`.
///
/// Every buffer is the caller's again afterwards, and the context is gone whatever the status, unless that is
/// `CW_ERROR_INVALID`. So it also waits, with no limit, for a local peer that was stopped in the middle of a write to
/// this process.
///
/// Once its own large sends and one-sided operations have ended, it serves no emulated put, get or atomic. A peer
/// that asks for one sees the close at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_close(context: *mut cw_context) -> cw_status {
    // SAFETY: the header's contract, and the context came from `start`.
    let body = || unsafe {
        let owned = Context::of_handle(arguments::pointer(context.cast_const().cast(), "context")?);
        owned.check_not_in_callback()?;
        // A panic is caught here, so that the context is freed all the same.
        let status = call(context, |context| context.close_in_place());
        drop(ManuallyDrop::into_inner(owned));
        Ok(status)
    };
    boundary(body, || ())
}

/// Aborts the job, with no help from any other rank: each peer sees this context fail with
/// `CW_ERROR_ABORTED` and `code`, and so does every later operation here. It does not exit. Close the context
/// next, so that the word gets out to peers that are slow to take it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_abort_job(context: *mut cw_context, code: i32) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.abort_job(code)) }
}

/// This context's own peer number, or an error: its rank after `cw_join`, and 0 after `cw_open`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_rank(context: *mut cw_context) -> i32 {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| Ok(context.rank().0 as i32)) }
}

/// The number of ranks in the job, or an error. It is 1 after `cw_open`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_size(context: *mut cw_context) -> i32 {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| Ok(context.size() as i32)) }
}

/// The plain bytes that another context needs to connect to this one. Whoever has them is trusted.
/// The context owns them, until it is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_address(
    context: *mut cw_context,
    address: *mut *const c_void,
    length: *mut usize,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (address, length) =
                (arguments::output(address, "address")?, arguments::output(length, "length")?);
            address.write(context.address().as_ptr().cast());
            length.write(context.address().len());
            Ok(())
        })
    }
}

/// The value of one of the `CW_LIMIT_*` limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_limit(context: *mut cw_context, limit: u32, value: *mut usize) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |_| {
            arguments::output(value, "value")?.write(match limit {
                CW_LIMIT_TAGS => limits::TAGS,
                CW_LIMIT_HEADER => limits::HEADER,
                CW_LIMIT_SMALL => limits::SMALL,
                CW_LIMIT_RESERVATION => limits::RESERVATION,
                CW_LIMIT_SCRATCH => limits::SCRATCH,
                CW_LIMIT_OFFERS => limits::OFFERS,
                CW_LIMIT_OPERATIONS => limits::OPERATIONS,
                CW_LIMIT_UNEXPECTED => limits::UNEXPECTED,
                CW_LIMIT_REMOTE_SPANS => limits::REMOTE_RUNS,
                CW_LIMIT_ELEMENT => limits::ELEMENT,
                CW_LIMIT_REASON => limits::REASON,
                _ => {
                    return Err(error!(
                        Invalid,
                        "`limit` is {limit}, which is no CW_LIMIT_* of this version"
                    ));
                }
            });
            Ok(())
        })
    }
}

/// A counter, by a name such as "shm.sent" or "shm.committed". The error for an unknown name lists them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_counter(
    context: *mut cw_context,
    name: *const c_char,
    value: *mut u64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            arguments::output(value, "value")?.write(context.counter(arguments::text(name, "name")?)?);
            Ok(())
        })
    }
}
