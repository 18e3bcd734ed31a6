//! Imported keys.

use std::{
    ffi::c_void,
    ptr::{self, NonNull},
};

use corewire::{
    Peer,
    btl::Access,
    raw::{Handled, Imported},
};

use crate::{
    arguments, atomic::atomic_of, call, completion, cw_atomic_request, cw_completion, cw_context, cw_peer,
    cw_status, structs, transfer::one_sided_flags,
};

/// A peer's region whose key has been checked. The caller sets `size`, and `cw_import` the rest.
#[repr(C)]
pub struct cw_remote {
    /// `sizeof(cw_remote)`.
    pub size: usize,
    /// Names it to this context. It is never 0.
    pub id: u64,
    /// The address of the region in its owner.
    pub base: u64,
    /// The bytes in it.
    pub length: usize,
    /// The region in this process, or null unless it is mapped here and peers may both read and write it. It is valid
    /// until `cw_release` or `cw_close`, and is the owner's memory until that deregisters it or fails. A store through it
    /// is not counted, and wakes nobody.
    pub pointer: *mut c_void,
}

/// Checks the key of a region that `peer` owns, and maps the region if it is allocated memory on this host. An operation
/// on it is then a few plain instructions. Any other region is reached as by its key. It does not block, and the owner
/// takes no part, but nothing is mapped before it has answered the connection.
///
/// An operation that races with the region's deregistration may still land, so the owner uses that memory for nothing
/// else until every importer has released it or ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_import(
    context: *mut cw_context,
    peer: cw_peer,
    key: *const c_void,
    remote: *mut cw_remote,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (out, key) = (structs::output(remote, "remote")?, arguments::target(peer, key, 0)?.key);
            let Imported { id, memory } = context.import_raw(Peer(peer), key)?;
            let (pointer, length) = memory.map_or((ptr::null_mut(), key.region_size() as usize), |bytes| {
                (bytes.as_ptr().cast(), bytes.len())
            });
            out.fill(cw_remote { size: size_of::<cw_remote>(), id, base: key.base(), length, pointer });
            Ok(())
        })
    }
}

/// Frees an import. Operations that have started through it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_release(context: *mut cw_context, remote: u64) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.release_raw(remote)) }
}

/// As `cw_put`, to `address` in the import `remote`. `flags` is as in `cw_transfer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_remote_put(
    context: *mut cw_context,
    remote: u64,
    address: u64,
    local: *const c_void,
    length: usize,
    flags: u32,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { transfer(Access::Put, context, (remote, address), (local, length), flags, completion) }
}

/// As `cw_get`, from `address` in the import `remote`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_remote_get(
    context: *mut cw_context,
    remote: u64,
    address: u64,
    local: *mut c_void,
    length: usize,
    flags: u32,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { transfer(Access::Get, context, (remote, address), (local, length), flags, completion) }
}

/// As `cw_atomic`, in the import `remote`. The request's `peer` and `key` are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_remote_atomic(
    context: *mut cw_context,
    remote: u64,
    request: *const cw_atomic_request,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(
            context,
            #[inline(always)]
            |context| {
                let mut spare = std::mem::MaybeUninit::uninit();
                let request = structs::input(request, &mut spare, "request")?.assume_init_ref();
                let (access, fetch, flags) = (
                    atomic_of(request)?,
                    NonNull::new(request.result.cast()),
                    one_sided_flags(request.flags)?,
                );
                let operation =
                    Handled { import: remote, address: request.remote, access, fetch, local: 0, flags };
                context.operate_on_raw(operation, completion::callback(completion)?)
            },
        )
    }
}

/// # Safety
///
/// The header's contract.
#[inline(always)]
unsafe fn transfer(
    access: impl Fn(NonNull<[u8]>) -> Access,
    context: *mut cw_context,
    (import, address): (u64, u64),
    (local, length): (*const c_void, usize),
    flags: u32,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the caller's promise.
    unsafe {
        call(
            context,
            #[inline(always)]
            |context| {
                let (access, flags) =
                    (access(arguments::range(local, length, "local")?), one_sided_flags(flags)?);
                context.operate_on_raw(
                    Handled { import, address, access, fetch: None, local: 0, flags },
                    completion::callback(completion)?,
                )
            },
        )
    }
}
