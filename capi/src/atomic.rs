//! Atomics, and waiting on a word.

use std::{ffi::c_void, mem::MaybeUninit, ptr::NonNull};

use corewire::{
    AtomicOp, Peer, Result, Scalar,
    btl::{Access, Atomic, error, racy},
    raw::Operation,
};

use crate::{
    arguments, call, completion, cw_completion, cw_context, cw_peer, cw_status, structs,
    transfer::one_sided_flags,
};

/// Adds the operand. Integers wrap.
pub const CW_ATOMIC_ADD: u32 = 0;
/// Bitwise and.
pub const CW_ATOMIC_AND: u32 = 1;
/// Bitwise or.
pub const CW_ATOMIC_OR: u32 = 2;
/// Bitwise exclusive or.
pub const CW_ATOMIC_XOR: u32 = 3;
/// Stores the operand.
pub const CW_ATOMIC_SWAP: u32 = 4;
/// Keeps the lesser. A NaN loses to a number.
pub const CW_ATOMIC_MIN: u32 = 5;
/// Keeps the greater. A NaN loses to a number.
pub const CW_ATOMIC_MAX: u32 = 6;
/// Stores the operand if the word holds the expected value.
pub const CW_ATOMIC_COMPARE_SWAP: u32 = 7;

/// `uint32_t`.
pub const CW_TYPE_U32: u32 = 0;
/// `int32_t`.
pub const CW_TYPE_I32: u32 = 1;
/// `uint64_t`.
pub const CW_TYPE_U64: u32 = 2;
/// `int64_t`.
pub const CW_TYPE_I64: u32 = 3;
/// `float`, which has only add, swap, min and max.
pub const CW_TYPE_F32: u32 = 4;
/// `double`, which has only add, swap, min and max.
pub const CW_TYPE_F64: u32 = 5;

/// The word equals the value.
pub const CW_COMPARE_EQ: u32 = 0;
/// It differs from the value.
pub const CW_COMPARE_NE: u32 = 1;
/// It is less.
pub const CW_COMPARE_LT: u32 = 2;
/// It is less or equal.
pub const CW_COMPARE_LE: u32 = 3;
/// It is greater.
pub const CW_COMPARE_GT: u32 = 4;
/// It is greater or equal.
pub const CW_COMPARE_GE: u32 = 5;

/// An atomic operation. Only the place for its result need outlast the call. What `cw_transfer` says of order
/// and failure holds here too. It is atomic against every other on the word, whatever their paths,
/// and against the owner's own C11 atomics unless a NIC runs the region's: see `CW_REGION_NIC_ATOMICS`.
#[repr(C)]
pub struct cw_atomic_request {
    /// `sizeof(cw_atomic_request)`.
    pub size: usize,
    /// The owner of the region.
    pub peer: cw_peer,
    /// As in `cw_transfer`.
    pub flags: u32,
    /// The region's key, at any alignment.
    pub key: *const c_void,
    /// The word's address in the owner: a multiple of its size.
    pub remote: u64,
    /// One of `CW_ATOMIC_*`.
    pub op: u32,
    /// One of `CW_TYPE_*`. The three pointers below are to that type.
    pub r#type: u32,
    /// The operand.
    pub operand: *const c_void,
    /// For `CW_ATOMIC_COMPARE_SWAP`, the expected value. Otherwise it may be null.
    pub expected: *const c_void,
    /// Where the old value goes, or null if it is not wanted.
    pub result: *mut c_void,
}

#[inline(always)]
pub(crate) fn atomic_op(op: u32) -> Result<AtomicOp> {
    AtomicOp::ALL
        .get(op as usize)
        .copied()
        .ok_or_else(|| error!(Invalid, "`op` is {op}, which is no CW_ATOMIC_*"))
}

#[inline(always)]
fn scalar(code: u32) -> Result<Scalar> {
    Scalar::ALL
        .get(code as usize)
        .copied()
        .ok_or_else(|| error!(Invalid, "`type` is {code}, which is no CW_TYPE_*"))
}

/// # Safety
///
/// `value` is null, or readable for the type's width.
#[inline(always)]
unsafe fn bits(value: *const c_void, scalar: Scalar, name: &str) -> Result<u64> {
    let value = arguments::pointer(value.cast::<u8>(), name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe {
        if scalar.width() == 4 {
            value.cast::<u32>().read_unaligned().into()
        } else {
            value.cast().read_unaligned()
        }
    })
}

/// # Safety
///
/// The header's contract.
#[inline(always)]
pub(crate) unsafe fn atomic_of(request: &cw_atomic_request) -> Result<Access> {
    let (op, scalar) = (atomic_op(request.op)?, scalar(request.r#type)?);
    // SAFETY: the caller's promise.
    unsafe {
        let expected =
            if op == AtomicOp::CompareSwap { bits(request.expected, scalar, "expected")? } else { 0 };
        Ok(Access::Atomic(Atomic {
            op,
            scalar,
            operand: bits(request.operand, scalar, "operand")?,
            expected,
        }))
    }
}

/// # Safety
///
/// The header's contract.
#[inline(always)]
unsafe fn operation<'a>(request: *const cw_atomic_request) -> Result<Operation<'a>> {
    let mut spare = MaybeUninit::uninit();
    // SAFETY: the caller's promise.
    unsafe {
        let request = structs::input(request, &mut spare, "request")?.assume_init_ref();
        let access = atomic_of(request)?;
        let (fetch, flags) = (NonNull::new(request.result.cast()), one_sided_flags(request.flags)?);
        let target = arguments::target(request.peer, request.key, request.remote)?;
        Ok(Operation { fetch, flags, ..Operation::new(target, access) })
    }
}

/// Starts an atomic. It never blocks. After `CW_OK` any result is there. After `CW_QUEUED` its place is the
/// library's until `completion` runs, or if that is null until a flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_atomic(
    context: *mut cw_context,
    request: *const cw_atomic_request,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(
            context,
            #[inline(always)]
            |context| context.operate_raw(&operation(request)?, completion::callback(completion)?),
        )
    }
}

/// As `cw_atomic`, but makes progress until any result is there. It answers `CW_OK` or an error. Not for handlers or
/// callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_fetch_and_wait(
    context: *mut cw_context,
    request: *const cw_atomic_request,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.operate_and_wait_raw(&operation(request)?)) }
}

/// As `cw_transfer_is_native`, for one of `CW_ATOMIC_*` on one of `CW_TYPE_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_atomic_is_native(
    context: *mut cw_context,
    peer: cw_peer,
    key: *const c_void,
    op: u32,
    r#type: u32,
) -> i32 {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let atomic = Some((atomic_op(op)?, scalar(r#type)?));
            context.is_native(Peer(peer), arguments::target(peer, key, 0)?.key, atomic).map(i32::from)
        })
    }
}

/// # Safety
///
/// `word` is null, misaligned, or valid while the test is used. `value` is null or readable.
unsafe fn test(
    word: *const c_void,
    r#type: u32,
    compare: u32,
    value: *const c_void,
) -> Result<impl Fn() -> bool> {
    let holds = [i128::eq, i128::ne, i128::lt, i128::le, i128::gt, i128::ge].get(compare as usize).copied();
    let holds = holds.ok_or_else(|| error!(Invalid, "`compare` is {compare}, which is no CW_COMPARE_*"))?;
    let scalar = scalar(r#type)?;
    let number: fn(u64) -> i128 = match scalar {
        Scalar::U32 | Scalar::U64 => i128::from,
        Scalar::I32 => |bits| (bits as i32).into(),
        Scalar::I64 => |bits| (bits as i64).into(),
        _ => return Err(error!(Invalid, "`type` is a float, and only an integer can be watched")),
    };
    let word = match scalar.width() {
        4 => arguments::pointer(word.cast::<u32>(), "word")?.cast(),
        _ => arguments::pointer(word.cast::<u64>(), "word")?.cast(),
    };
    // SAFETY: the caller's promise.
    let value = number(unsafe { bits(value, scalar, "value") }?);
    // SAFETY: as above.
    Ok(move || holds(&number(unsafe { racy::load(word, scalar.width()) }), &value))
}

/// Makes progress once, and returns 1 if a word in one of this context's regions compares with `value` as one
/// of `CW_COMPARE_*` says; else 0, or an error. After 1, the data that a signal there stands for is visible.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_test_word(
    context: *mut cw_context,
    word: *const u64,
    compare: u32,
    value: u64,
) -> i32 {
    // SAFETY: the header's contract.
    unsafe { cw_test_integer(context, word.cast(), CW_TYPE_U64, compare, (&raw const value).cast()) }
}

/// Makes progress, as `cw_wait_until` does, until `cw_test_word` would return 1. Any put or atomic wakes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_wait_word(
    context: *mut cw_context,
    word: *const u64,
    compare: u32,
    value: u64,
    timeout_ns: i64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        cw_wait_integer(context, word.cast(), CW_TYPE_U64, compare, (&raw const value).cast(), timeout_ns)
    }
}

/// As `cw_test_word`, for a `type` that is any integer among `CW_TYPE_*`. `word` and `value` point to that type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_test_integer(
    context: *mut cw_context,
    word: *const c_void,
    r#type: u32,
    compare: u32,
    value: *const c_void,
) -> i32 {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            test(word, r#type, compare, value)
                .and_then(|holds| context.progress().map(|_| i32::from(holds())))
        })
    }
}

/// As `cw_wait_word`, until `cw_test_integer` would return 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_wait_integer(
    context: *mut cw_context,
    word: *const c_void,
    r#type: u32,
    compare: u32,
    value: *const c_void,
    timeout_ns: i64,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            context.wait_raw(arguments::timeout(timeout_ns)?, &mut test(word, r#type, compare, value)?)
        })
    }
}
