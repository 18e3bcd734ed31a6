//! Groups, and collectives on them.

use std::{
    ffi::c_void,
    mem::MaybeUninit,
    ptr::{self, NonNull},
};

use corewire::{
    Extent, Group, ReduceOp, Result,
    btl::error,
    raw::{Arguments, Function, Kind, Number, Reducer, Request, Side, Signature},
};

use crate::{
    arguments, call, completion, cw_completion, cw_context, cw_peer, cw_status, structs, window::members,
};

/// Some peers of one context, in an order. Each is a member, and is named by its index.
pub type cw_group = u64;

/// The group of the job's ranks, in order. Every context has it.
pub const CW_JOB: cw_group = 1;

/// Ends once every member has started it.
pub const CW_BARRIER: u32 = 1;
/// Copies the root's input to every output.
pub const CW_BROADCAST: u32 = 2;
/// Combines the inputs into the root's output.
pub const CW_REDUCE: u32 = 3;
/// Combines the inputs into every output.
pub const CW_ALLREDUCE: u32 = 4;
/// Combines the inputs, which have a part for each member, and gives each member its part of the result.
pub const CW_REDUCE_SCATTER: u32 = 5;
/// Copies each input to its part of the root's output.
pub const CW_GATHER: u32 = 6;
/// Copies each part of the root's input to that member's output.
pub const CW_SCATTER: u32 = 7;
/// Copies each input to its part of every output.
pub const CW_ALLGATHER: u32 = 8;
/// Copies each part of each input to that member's output, as the sender's part.
pub const CW_ALLTOALL: u32 = 9;
/// Added to one of the last five, by every member: the parts lie where the extents say.
pub const CW_VARYING: u32 = 256;

/// Integers wrap.
pub const CW_OP_SUM: u32 = 1;
/// Integers wrap.
pub const CW_OP_PRODUCT: u32 = 2;
/// A NaN loses to a number.
pub const CW_OP_MIN: u32 = 3;
/// A NaN loses to a number.
pub const CW_OP_MAX: u32 = 4;
/// Bitwise and.
pub const CW_OP_AND: u32 = 5;
/// Bitwise or.
pub const CW_OP_OR: u32 = 6;
/// Bitwise exclusive or.
pub const CW_OP_XOR: u32 = 7;
/// 1 if neither is 0, and otherwise 0.
pub const CW_OP_LOGICAL_AND: u32 = 8;
/// 0 if both are 0, and otherwise 1.
pub const CW_OP_LOGICAL_OR: u32 = 9;
/// 1 if just one is 0, and otherwise 0.
pub const CW_OP_LOGICAL_XOR: u32 = 10;
/// The collective's own `function`.
pub const CW_OP_FUNCTION: u32 = 11;

/// `uint8_t`. This and the next five are only for reductions.
pub const CW_TYPE_U8: u32 = 6;
/// `int8_t`.
pub const CW_TYPE_I8: u32 = 7;
/// `uint16_t`.
pub const CW_TYPE_U16: u32 = 8;
/// `int16_t`.
pub const CW_TYPE_I16: u32 = 9;
/// IEEE 754's float of 16 bits.
pub const CW_TYPE_F16: u32 = 10;
/// The upper half of a `float`.
pub const CW_TYPE_BF16: u32 = 11;

/// Where one member's part lies in a buffer, in bytes.
#[repr(C)]
pub struct cw_extent {
    /// Of its first byte.
    pub offset: usize,
    /// It may be 0.
    pub length: usize,
}

/// One member's arguments to a collective. Fields that its kind does not use are ignored. The library copies the struct and
/// its extents. The data need not be aligned or registered.
///
/// If `input` equals `output`, and there are no `input_extents`, it runs in place: a member's data is in its output, where the
/// result would have it. The output of a reduce-scatter, or of a scatter's root, then holds every part, at any
/// `output_extents`. The former's result is at its start.
#[repr(C)]
pub struct cw_collective {
    /// `sizeof(cw_collective)`.
    pub size: usize,
    /// One from `CW_BARRIER` to `CW_ALLTOALL`, perhaps with `CW_VARYING`.
    pub kind: u32,
    /// The index of the member that has all the data, or is to have it.
    pub root: u32,
    /// This member's data. In a broadcast or a scatter only the root needs one.
    pub input: *const c_void,
    /// Where the result goes. In a reduce or a gather only the root needs one.
    pub output: *mut c_void,
    /// The bytes in this member's part. A buffer with a part for each member has them end to end, unless they vary.
    pub length: usize,
    /// With `CW_VARYING`, an entry for each member, if the input has a part for each.
    pub input_extents: *const cw_extent,
    /// The same for the output.
    pub output_extents: *const cw_extent,
    /// One of `CW_OP_*`. Integers have them all, `float` and `double` the first four, and the 16-bit floats sum, min and max.
    pub operation: u32,
    /// The `CW_TYPE_*` of the elements, unless the operation is `CW_OP_FUNCTION`.
    pub r#type: u32,
    /// The bytes in an element of `function`: at most `CW_LIMIT_ELEMENT`.
    pub element_size: usize,
    /// Sets each of `count` elements of `right` from itself and `left`'s. It must be associative and commutative. It runs only
    /// inside this member's own calls, while the context is locked, and must not call it.
    pub function: Option<
        unsafe extern "C" fn(left: *const c_void, right: *mut c_void, count: usize, argument: *mut c_void),
    >,
    /// Is passed on to `function`.
    pub argument: *mut c_void,
}

const _: () =
    assert!(CW_JOB == Group::JOB.0 && CW_TYPE_U8 == Number::U8 as u32 && CW_TYPE_BF16 == Number::Bf16 as u32);

const KINDS: [Kind; 9] = {
    use Kind::*;
    [Barrier, Broadcast, Reduce, Allreduce, ReduceScatter, Gather, Scatter, Allgather, Alltoall]
};
const OPERATIONS: [ReduceOp; 10] = {
    use ReduceOp::*;
    [Sum, Product, Min, Max, And, Or, Xor, LogicalAnd, LogicalOr, LogicalXor]
};
const NUMBERS: [Number; 12] = {
    use Number::*;
    [U32, I32, U64, I64, F32, F64, U8, I8, U16, I16, F16, Bf16]
};

/// Makes a group of `count` `members`, this context among them. Null `members`, with a `count` of 0 or the job's size, are the
/// whole job. It does not block, and the group can be used at once.
///
/// Each member makes this call with the same members in the same order, and the same `id`. Groups that have both in common
/// are told apart by the order in which they are made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_group_create(
    context: *mut cw_context,
    members: *const cw_peer,
    count: usize,
    id: u64,
    group: *mut cw_group,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let (members, group) =
                (self::members(context, members, count, "members")?, arguments::output(group, "group")?);
            group.write(context.group(&members, id)?.0);
            Ok(())
        })
    }
}

/// Frees this member's side of a group. It does not block, and the collectives that are under way go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_group_free(context: *mut cw_context, group: cw_group) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.free_group(Group(group))) }
}

/// Breaks a group, for a member that cannot take part in its next collective. This member's collectives on it fail, now and
/// later, with `CW_ERROR_INVALID`. So do the others', where they would have waited for it. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_group_break(context: *mut cw_context, group: cw_group) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.break_group(Group(group))) }
}

/// Starts a collective. It never blocks. `CW_OK` means that it has ended. After `CW_QUEUED` the buffers are the library's until
/// `completion`, which may be null, runs, or `cw_group_check` says that it has ended.
///
/// Every member of a group starts the same collectives on it, in the same order, and they run in that order. Those of different
/// groups are independent. Every member gets the same bits from a reduction.
///
/// One that fails on the way, as when a member dies, breaks its group: all later ones fail. Wrong arguments only fail the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_collect(
    context: *mut cw_context,
    group: cw_group,
    collective: *const cw_collective,
    completion: *const cw_completion,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            let mut spare = MaybeUninit::uninit();
            let given = Given::new(collective, &mut spare)?;
            context.collect_raw(Group(group), &given, completion::callback(completion)?)
        })
    }
}

/// `CW_OK` if every collective that has been started on `group` has succeeded, the error if one has failed, and otherwise
/// `CW_QUEUED`. It makes no progress. For a caller that waits in a loop of its own, it is quicker than a completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_group_check(context: *mut cw_context, group: cw_group) -> cw_status {
    // SAFETY: the header's contract.
    unsafe { call(context, |context| context.check_group(Group(group))) }
}

/// As `cw_collect`, but makes progress until it has ended. Not for handlers or callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_collect_and_wait(
    context: *mut cw_context,
    group: cw_group,
    collective: *const cw_collective,
) -> cw_status {
    // SAFETY: the header's contract.
    unsafe {
        call(context, |context| {
            context.collect_and_wait_raw(Group(group), &Given::new(collective, &mut MaybeUninit::uninit())?)
        })
    }
}

/// The caller's arguments, which keep the header's contract.
struct Given<'a>(&'a cw_collective);

impl<'a> Given<'a> {
    /// # Safety
    ///
    /// The header's contract.
    #[inline(always)]
    unsafe fn new(
        collective: *const cw_collective,
        spare: &'a mut MaybeUninit<cw_collective>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self(unsafe { structs::input(collective, spare, "collective")?.assume_init_ref() }))
    }

    #[inline(always)]
    fn has_extents(&self) -> bool {
        !(self.0.input_extents.is_null() && self.0.output_extents.is_null())
    }
}

impl Arguments for Given<'_> {
    #[inline(always)]
    fn signature(&self) -> Option<Signature> {
        /// The caller has just stored each field, and a wider load would have to wait for that to reach the cache.
        #[inline(always)]
        fn load<T: Copy>(field: &T) -> T {
            // SAFETY: it is a reference.
            unsafe { ptr::read_volatile(field) }
        }
        let given = self.0;
        if self.has_extents() {
            return None;
        }
        Some(Signature::new([
            u64::from(load(&given.root)) << 32 | u64::from(load(&given.kind)),
            load(&given.input).addr() as u64,
            load(&given.output).addr() as u64,
            load(&given.length) as u64,
            u64::from(load(&given.r#type)) << 32 | u64::from(load(&given.operation)),
            load(&given.element_size) as u64,
            load(&given.function).map_or(0, |function| function as usize) as u64,
            load(&given.argument).addr() as u64,
        ]))
    }

    #[inline(always)]
    fn request(&self, own: usize, size: usize) -> Result<Request<'_>> {
        let given = self.0;
        let (kind, is_varying) =
            (KINDS.get(((given.kind & !CW_VARYING) as usize).wrapping_sub(1)), given.kind & CW_VARYING != 0);
        let &kind =
            kind.ok_or_else(|| error!(Invalid, "`kind` is {}, which is no collective", given.kind))?;
        let [input_extents, output_extents] = match self.has_extents() {
            // SAFETY: the promise to `new`.
            true => unsafe { extents((own, size), kind, given) }?,
            false => [&[][..]; 2],
        };
        let is_in_place = given.input == given.output && input_extents.is_empty();
        Ok(Request {
            kind,
            is_varying,
            root: given.root as usize,
            len: given.length,
            unit: 1,
            input: (!is_in_place).then(|| side(given.input, input_extents)),
            output: side(given.output, output_extents),
            reducer: if kind.reduces() { Some(reducer(given)?) } else { None },
        })
    }
}

/// C does not say how long a buffer is.
#[inline(always)]
fn side(start: *const c_void, extents: &[Extent]) -> Side<'_> {
    let (start, len) = NonNull::new(start.cast_mut().cast())
        .map_or((NonNull::dangling(), 0), |start| (start, isize::MAX as usize));
    Side { bytes: NonNull::slice_from_raw_parts(start, len), extents }
}

/// Those of the input and the output. The ones that this member has no use for may be anything.
///
/// # Safety
///
/// The header's contract.
#[inline(always)]
unsafe fn extents((own, size): (usize, usize), kind: Kind, given: &cw_collective) -> Result<[&[Extent]; 2]> {
    let is_root = given.root as usize == own;
    let splits = matches!(kind, Kind::ReduceScatter | Kind::Alltoall) || (kind == Kind::Scatter && is_root);
    let joins = matches!(kind, Kind::Allgather | Kind::Alltoall) || (kind == Kind::Gather && is_root);
    let splits_output = splits && given.input == given.output && given.input_extents.is_null();
    let array = |start: *const cw_extent, is_used: bool, name| {
        // SAFETY: the caller's promise, and the two structs have the same layout.
        unsafe { arguments::array(start.cast(), if is_used && !start.is_null() { size } else { 0 }, name) }
    };
    Ok([
        array(given.input_extents, splits, "input_extents")?,
        array(given.output_extents, joins || splits_output, "output_extents")?,
    ])
}

#[inline(always)]
fn reducer(
    &cw_collective { operation, r#type, element_size, function, argument, .. }: &cw_collective,
) -> Result<Reducer> {
    match (OPERATIONS.get((operation as usize).wrapping_sub(1)), NUMBERS.get(r#type as usize)) {
        (Some(&operation), Some(&number)) => Reducer::new(number, operation),
        (Some(_), None) => Err(error!(Invalid, "`type` is {type}, which is no CW_TYPE_*")),
        (None, _) if operation == CW_OP_FUNCTION => {
            let function = function.ok_or_else(|| error!(Invalid, "`function` is a null pointer"))?;
            // SAFETY: a C function may be called as one that could unwind.
            Reducer::users(
                unsafe { std::mem::transmute::<*const (), Function>(function as *const ()) },
                argument,
                element_size,
            )
        }
        (None, _) => Err(error!(Invalid, "`operation` is {operation}, which is no CW_OP_*")),
    }
}
