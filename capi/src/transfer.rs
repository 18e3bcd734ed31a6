//! Put and get, and the order and completion of one-sided operations.

use std::{ffi::c_void, mem::MaybeUninit, ptr::NonNull};

use corewire::{
    Flags, Key, Peer, RemoteLayout, Result, Signal, Target,
    btl::{Access, error},
    raw::{Direction, LaidOut, Operation},
};

use crate::{
    CW_SEND_MORE, Context, arguments, atomic_op, call, completion, cw_completion, cw_context, cw_layout,
    cw_peer, cw_status,
    layout::{self, Use},
    structs,
};

/// `CW_OK` and the completion mean that the operation is complete at the target, and not only that its
/// local buffer is free.
pub const CW_REMOTE: u32 = 8;
const _: () = assert!(CW_REMOTE == Flags::REMOTE.bits());

/// In place of a peer: every peer.
pub const CW_ALL_PEERS: cw_peer = 0xffff_ffff;

/// A put or a get. Only the local bytes need outlast the call.
///
/// One-sided operations have no order among themselves, or with messages, but what `cw_fence` and `cw_flush`
/// give. An access that is out
/// of bounds, not permitted or too late changes nothing, and fails at the origin with `CW_ERROR_ACCESS`: from
/// its call, or else in its completion, or else from the next `cw_flush`.
#[repr(C)]
pub struct cw_transfer {
    /// `sizeof(cw_transfer)`.
    pub size: usize,
    /// The owner of the remote region.
    pub peer: cw_peer,
    /// Any of `CW_REMOTE` and `CW_SEND_MORE`, which lets a network pack small operations that are emulated.
    pub flags: u32,
    /// The remote region's key, at any alignment.
    pub key: *const c_void,
    /// The remote bytes, by their address in the owner.
    pub remote: u64,
    /// The local bytes: any memory.
    pub local: *mut c_void,
    /// Any number of bytes.
    pub length: usize,
    /// 0, or the id of a region that holds the local bytes, for its counts and for `cw_flush_region`.
    pub local_region: u64,
}

/// # Safety
///
/// The header's contract.
#[inline(always)]
pub(crate) unsafe fn operation<'a>(
    transfer: *const cw_transfer,
    access: impl Fn(NonNull<[u8]>) -> Access,
) -> Result<Operation<'a>> {
    // SAFETY: the caller's promise.
    unsafe {
        let mut spare = MaybeUninit::uninit();
        let transfer = structs::input(transfer, &mut spare, "transfer")?.assume_init_ref();
        let target = arguments::target(transfer.peer, transfer.key, transfer.remote)?;
        let access = access(arguments::range(transfer.local, transfer.length, "local")?);
        let flags = one_sided_flags(transfer.flags)?;
        Ok(Operation { local: transfer.local_region, flags, ..Operation::new(target, access) })
    }
}

/// The flags of a one-sided operation.
#[inline(always)]
pub(crate) fn one_sided_flags(flags: u32) -> Result<Flags> {
    arguments::flags(flags, CW_REMOTE | CW_SEND_MORE).map(Flags::from_bits_retain)
}

/// # Safety
///
/// The header's contract.
#[inline(always)]
unsafe fn transfer_by(
    access: impl Fn(NonNull<[u8]>) -> Access,
    context: *mut cw_context,
    transfer: *const cw_transfer,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the caller's promise.
    unsafe {
        call(
            context,
            #[inline(always)]
            |context| context.operate_raw(&operation(transfer, access)?, completion::callback(completion)?),
        )
    }
}

fn one_or_all(peer: cw_peer) -> Option<Peer> {
    (peer != CW_ALL_PEERS).then_some(Peer(peer))
}

/// Starts to copy the local bytes to the remote ones, at once. It never blocks.
/// - `CW_OK`: the local bytes are the caller's again, and the put needs no further call to leave.
/// - `CW_QUEUED`: they must stay valid and unchanged until `completion` runs, or if that is null until a flush.
/// - `CW_RETRY` or an error: nothing happened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_put(
    context: *mut cw_context,
    transfer: *const cw_transfer,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { transfer_by(Access::Put, context, transfer, completion) }
}

/// Starts to copy the remote bytes to the local ones. After `CW_OK` the data is there. After `CW_QUEUED` the
/// local bytes are the library's until `completion` runs, or if that is null until a flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_get(
    context: *mut cw_context,
    transfer: *const cw_transfer,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { transfer_by(Access::Get, context, transfer, completion) }
}

/// As `cw_put`, but makes progress until the local bytes are the caller's again, or with `CW_REMOTE` until the data is
/// visible. It answers `CW_OK` or an error. Not for handlers or callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_put_and_wait(
    context: *mut cw_context,
    transfer: *const cw_transfer,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.operate_and_wait_raw(&operation(transfer, Access::Put)?)) }
}

/// As `cw_get`, but makes progress until the data is there. It answers `CW_OK` or an error. Not for handlers or callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_get_and_wait(
    context: *mut cw_context,
    transfer: *const cw_transfer,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.operate_and_wait_raw(&operation(transfer, Access::Get)?)) }
}

/// As `cw_put`, with a layout for the transfer's `local` bytes and one for its `remote` ones. Either may be null. The remote
/// one is strided, or a vector of up to `CW_LIMIT_REMOTE_SPANS` spans that start at addresses in the owner. It is one put,
/// for fences, flushes and counts, and if any of its bytes is outside the region, none moves.
///
/// `import` is 0, or else the `id` of a `cw_remote`, which then takes the place of the transfer's `peer` and `key`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_put_layout(
    context: *mut cw_context,
    import: u64,
    transfer: *const cw_transfer,
    local_layout: *const cw_layout,
    remote_layout: *const cw_layout,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        transfer_laid_out(
            Direction::Put,
            context,
            import,
            transfer,
            [local_layout, remote_layout],
            completion,
        )
    }
}

/// As `cw_get`, with the arguments of `cw_put_layout`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_get_layout(
    context: *mut cw_context,
    import: u64,
    transfer: *const cw_transfer,
    local_layout: *const cw_layout,
    remote_layout: *const cw_layout,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        transfer_laid_out(
            Direction::Get,
            context,
            import,
            transfer,
            [local_layout, remote_layout],
            completion,
        )
    }
}

/// # Safety
///
/// The header's contract.
unsafe fn transfer_laid_out(
    direction: Direction,
    context: *mut cw_context,
    import: u64,
    transfer: *const cw_transfer,
    [local_layout, remote_layout]: [*const cw_layout; 2],
    completion: *const cw_completion,
) -> cw_status {
    let usage = if direction == Direction::Put { Use::Source } else { Use::Sink };
    // SAFETY: the caller's promise.
    unsafe {
        call(context, |context| {
            let (mut spare, mut ranges) = (MaybeUninit::uninit(), Vec::new());
            let transfer = structs::input(transfer, &mut spare, "transfer")?.assume_init_ref();
            let view = layout::view((transfer.local, transfer.length, "local"), local_layout, usage)?;
            let layout = layout::remote(remote_layout, &mut ranges)
                .map_err(|error| error.within(format_args!("the layout of `remote` is wrong")))?;
            let address = if matches!(layout, RemoteLayout::Vector(_)) { 0 } else { transfer.remote };
            let imported = (import != 0).then(|| context.imported_key(import)).transpose()?;
            let target = match imported {
                Some((peer, ref key)) => Target { peer, key, address },
                None => arguments::target(transfer.peer, transfer.key, address)?,
            };
            let (local, flags) = (transfer.local_region, one_sided_flags(transfer.flags)?);
            let operation = LaidOut { direction, view, local, target, layout, flags };
            context.operate_laid_out_raw(operation, completion::callback(completion)?)
        })
    }
}

/// As `cw_put`, and once the data is visible, applies `op` with `value` to the 64-bit word at the address
/// `signal` in the same region. `op` is usually `CW_ATOMIC_ADD` or `CW_ATOMIC_SWAP`. It also fences the peer
/// between the two.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_put_signal(
    context: *mut cw_context,
    transfer: *const cw_transfer,
    signal: u64,
    op: u32,
    value: u64,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let signal = Signal { address: signal, op: atomic_op(op)?, value };
            let put = operation(transfer, Access::Put)?;
            context.put_signal_raw(&put, (put.target.key, signal), completion::callback(completion)?)
        })
    }
}

/// As `cw_put_signal`, with the word in the region of `signal_key`, which the same peer owns. If the put fails, so does the
/// signal. If only that key is stale, the data still lands.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_put_signal_in(
    context: *mut cw_context,
    transfer: *const cw_transfer,
    signal_key: *const c_void,
    signal: u64,
    op: u32,
    value: u64,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let key = Key::unchecked(arguments::borrow(signal_key.cast(), "signal_key")?);
            let signal = Signal { address: signal, op: atomic_op(op)?, value };
            context.put_signal_raw(
                &operation(transfer, Access::Put)?,
                (key, signal),
                completion::callback(completion)?,
            )
        })
    }
}

/// 1 if a put or a get with this key would just now be native, which means that the transport runs it; else 0,
/// or an error. On shm and verbs it then takes none of the target's CPU time.
/// Nothing is native before the peer has answered the connection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_transfer_is_native(
    context: *mut cw_context,
    peer: cw_peer,
    key: *const c_void,
) -> i32 {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            context.is_native(Peer(peer), arguments::target(peer, key, 0)?.key, None).map(i32::from)
        })
    }
}

/// Has later one-sided operations to `peer`, or to each of `CW_ALL_PEERS`, take effect after the earlier ones to
/// the same peer, whatever their paths. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_fence(context: *mut cw_context, peer: cw_peer) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.fence(one_or_all(peer))) }
}

/// Makes progress until the earlier one-sided operations to `peer`, or to `CW_ALL_PEERS`, are complete at their
/// targets. It returns a failure among them that no
/// completion has heard. Their completions have returned by then, on whichever thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_flush(context: *mut cw_context, peer: cw_peer) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(
            context,
            #[inline(always)]
            |context| context.flush(one_or_all(peer)),
        )
    }
}

/// Makes progress until all that had arrived has been taken in. It waits for no peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_flush_received(context: *mut cw_context) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, Context::flush_received) }
}

/// For BSP programs: `cw_flush` to all peers, and then `cw_barrier`. Every rank must call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_sync(context: *mut cw_context) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, Context::sync) }
}

/// Where a broadcast goes at one target.
#[repr(C)]
pub struct cw_destination {
    /// `sizeof(cw_destination)`.
    pub size: usize,
    /// The target.
    pub peer: cw_peer,
    /// The key of its region.
    pub key: *const c_void,
    /// The address there for the data.
    pub remote: u64,
    /// The address, in the same region, of a 64-bit counter that grows by 1 once the data is visible.
    pub counter: u64,
}

/// Puts `source` to each of `count` destinations with a signal, or does nothing. It never blocks, and no
/// other rank makes a call for it. The statuses and `local_region` are as for
/// `cw_put_signal`: `completion` says when `source` may be reused, and gets the first failure. A bad argument
/// stops it all, but a destination whose key is stale, or that fails later, fails alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_broadcast(
    context: *mut cw_context,
    source: *const c_void,
    length: usize,
    local_region: u64,
    destinations: *const cw_destination,
    count: usize,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract. Each struct's own size leads to the next.
    unsafe {
        call(context, |context| {
            if count > i32::MAX as usize {
                return Err(error!(Invalid, "`count` has the impossible value {count}"));
            }
            let (mut next, mut targets) = (destinations, Vec::new());
            for _ in 0..count {
                let &cw_destination { size, peer, key, remote, counter, .. } =
                    structs::input(next, &mut MaybeUninit::uninit(), "destinations")?.assume_init_ref();
                let signal = Signal { address: counter, op: corewire::AtomicOp::Add, value: 1 };
                targets.push((arguments::target(peer, key, remote)?, signal));
                next = next.byte_add(size);
            }
            context.broadcast_raw(
                arguments::range(source, length, "source")?,
                local_region,
                &targets,
                completion::callback(completion)?,
            )
        })
    }
}
