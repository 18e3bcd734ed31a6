//! Groups, and collectives on them.

use std::{ffi::c_void, mem, ptr::NonNull, slice};

use corewire_btl::{Peer, Result, error};
use half::{bf16, f16};

use super::{Context, Fits, Mode, send::Pinned};
use crate::{
    completion::{Completion, Status},
    proto::coll::{
        self, Purpose, Started,
        reducer::{Number, ReduceOp, Reducer},
        request::{Arguments, Extent, Kind, Request, Side},
    },
};

/// Some peers of one context, in an order. Each is a *member*, and is named by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group(#[doc(hidden)] pub u64);

impl Group {
    /// The ranks of the job, in order.
    pub const JOB: Self = Self(coll::JOB);
}

/// Plain data, which a collective moves as bytes.
///
/// # Safety
///
/// It has no padding, and any bytes are a value of it.
pub unsafe trait Element: Copy + 'static {
    #[doc(hidden)]
    const NUMBER: Option<Number> = None;
}

macro_rules! numbers {
    ($($type:ty: $number:ident),*) => {$(
        // SAFETY: it is a number.
        unsafe impl Element for $type {
            const NUMBER: Option<Number> = Some(Number::$number);
        }
    )*};
}
numbers!(u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, u64: U64, i64: I64, f16: F16, bf16: Bf16, f32: F32, f64: F64);

// SAFETY: an array has no padding of its own.
unsafe impl<T: Element, const N: usize> Element for [T; N] {}

/// How a reduction combines the members' elements.
#[derive(Clone, Copy, Debug)]
pub enum Reduction<T> {
    /// Integers have every operation, `f32` and `f64` have sum, product, min and max, and `f16` and `bf16` have sum, min
    /// and max.
    Op(ReduceOp),
    /// Sets each element of the second slice from itself and the first's. It must be associative and commutative. It runs
    /// only inside this member's own calls, while the context is locked, and must not call it.
    With(fn(&[T], &mut [T])),
}

impl<T> From<ReduceOp> for Reduction<T> {
    fn from(operation: ReduceOp) -> Self {
        Self::Op(operation)
    }
}

/// Where the members' parts lie, in a buffer that has one for each.
#[derive(Clone, Copy, Debug)]
pub enum Parts<'a> {
    /// They are all as long, and fill it in the members' order.
    Equal,
    /// Each is at its own extent. Where only the root has such a buffer, the others may give none.
    Varying(&'a [Extent]),
}

/// What the members of a group do together. Each has an input and an output.
///
/// With no input a collective runs *in place*: a member's data is in its output, where the result would have it. The
/// output of a reduce-scatter, or of a scatter's root, then holds every part. The former's result is at its start.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Collective<'a, T> {
    /// Ends once every member has started it.
    Barrier,
    /// Copies the input of this member, the root, to every output.
    Broadcast(usize),
    /// Combines the inputs into the output of the root.
    Reduce(usize, Reduction<T>),
    /// Combines the inputs into every output.
    Allreduce(Reduction<T>),
    /// Combines the inputs, and gives each member its part of the result.
    ReduceScatter(Reduction<T>, Parts<'a>),
    /// Copies each input to its part of the root's output.
    Gather(usize, Parts<'a>),
    /// Copies each part of the root's input to that member's output.
    Scatter(usize, Parts<'a>),
    /// Copies each input to its part of every output.
    Allgather(Parts<'a>),
    /// Copies each part of each input to that member's output, as the sender's part. The input's parts come first.
    Alltoall(Parts<'a>, Parts<'a>),
}

impl<T: Element> Reduction<T> {
    fn reducer(self) -> Result<Reducer> {
        unsafe extern "C-unwind" fn call<T>(
            left: *const c_void,
            right: *mut c_void,
            count: usize,
            function: *mut c_void,
        ) {
            // SAFETY: the argument is that function, and the library lends two aligned arrays of its own.
            unsafe {
                let function = mem::transmute::<*mut c_void, fn(&[T], &mut [T])>(function);
                function(
                    slice::from_raw_parts(left.cast(), count),
                    slice::from_raw_parts_mut(right.cast(), count),
                );
            }
        }
        const { assert!(align_of::<T>() <= 64, "an element may be aligned to at most 64 bytes") };
        match (self, T::NUMBER) {
            (Self::Op(operation), Some(number)) => Reducer::new(number, operation),
            (Self::Op(operation), None) => Err(error!(Invalid, "{operation:?} is only for numbers")),
            (Self::With(function), _) => Reducer::users(call::<T>, function as *mut c_void, size_of::<T>()),
        }
    }
}

impl<'a, T: Element> Collective<'a, T> {
    /// The request of the member `own` of a group of that `size`.
    fn request(
        self,
        input: Option<&[T]>,
        output: &mut [T],
        (own, size): (usize, usize),
    ) -> Result<Request<'a>> {
        use Parts::{Equal, Varying};
        let (kind, root, reduction, [sent, received]) = match self {
            Self::Barrier => return Ok(Request::barrier()),
            Self::Broadcast(root) => (Kind::Broadcast, root, None, [Equal; 2]),
            Self::Reduce(root, by) => (Kind::Reduce, root, Some(by), [Equal; 2]),
            Self::Allreduce(by) => (Kind::Allreduce, 0, Some(by), [Equal; 2]),
            Self::ReduceScatter(by, parts) => (Kind::ReduceScatter, 0, Some(by), [parts; 2]),
            Self::Gather(root, parts) => (Kind::Gather, root, None, [parts; 2]),
            Self::Scatter(root, parts) => (Kind::Scatter, root, None, [parts; 2]),
            Self::Allgather(parts) => (Kind::Allgather, 0, None, [parts; 2]),
            Self::Alltoall(sent, received) => (Kind::Alltoall, 0, None, [sent, received]),
        };
        let is_varying = matches!(sent, Varying(_)) || matches!(received, Varying(_));
        let has_all_parts = !matches!(kind, Kind::Broadcast | Kind::Reduce | Kind::Allreduce)
            && (own == root || !matches!(kind, Kind::Gather | Kind::Scatter));
        let count = match (kind, input) {
            (Kind::Reduce | Kind::Allreduce | Kind::Gather | Kind::Allgather, Some(input)) => input.len(),
            (Kind::ReduceScatter | Kind::Scatter, Some(_)) => output.len(),
            _ if !has_all_parts => output.len(),
            _ if is_varying || output.len().is_multiple_of(size) => output.len() / size,
            _ => {
                return Err(error!(
                    Invalid,
                    "`output` has {} elements, which are not {size} equal parts",
                    output.len()
                ));
            }
        };
        let side = |start: NonNull<u8>, len, parts| {
            let extents = if let Varying(extents) = parts { extents } else { &[] };
            Side { bytes: NonNull::slice_from_raw_parts(start, len), extents }
        };
        let output_len = size_of_val(output);
        Ok(Request {
            kind,
            is_varying,
            root,
            len: count * size_of::<T>(),
            unit: size_of::<T>(),
            input: input.map(|input| side(NonNull::from(input).cast(), size_of_val(input), sent)),
            output: side(NonNull::from(output).cast(), output_len, received),
            reducer: reduction.map(Reduction::reducer).transpose()?,
        })
    }
}

/// Every member of a group starts the same collectives on it, in the same order, and they run in that order. Those of
/// different groups are independent.
///
/// One that fails on the way, as when a member dies, breaks its group: all later ones fail. Wrong arguments only fail the call.
impl<M: Mode> Context<M> {
    /// Makes a group of these `members`, this context among them. It does not block, and the group can be used at once.
    ///
    /// Each member makes this call with the same members in the same order, and the same `id`. Groups that have both in
    /// common are told apart by the order in which they are made.
    pub fn group(&self, members: &[Peer], id: u64) -> Result<Group> {
        self.make_group(members, Purpose::User(id))
    }

    /// Frees this member's side of a group. The collectives that are under way go on.
    pub fn free_group(&self, group: Group) -> Result<()> {
        self.core().with(|worker| worker.coll.free(&mut worker.stack.endpoints, group.0))
    }

    /// Breaks a group, for a member that cannot take part in its next collective. This member's collectives on it fail, now
    /// and later, with [`Invalid`](crate::ErrorKind::Invalid). So do the others', where they would have waited for it.
    pub fn break_group(&self, group: Group) -> Result<()> {
        self.core().with(|worker| worker.coll.break_up(&mut worker.stack.endpoints, group.0))
    }

    /// Starts a collective, and owns its buffers meanwhile. It never blocks. `done` runs exactly once, during progress, with
    /// the buffers and the outcome.
    pub fn collect<T, B, F>(
        &self,
        group: Group,
        collective: Collective<'_, T>,
        input: Option<B>,
        output: B,
        done: F,
    ) where
        T: Element,
        B: AsMut<[T]> + Fits<M>,
        F: FnOnce(&Self, Option<B>, B, Result<()>) + Fits<M>,
    {
        let buffers = Pinned::new((input, output));
        // SAFETY: the buffers are pinned, and untouched until the completion runs.
        let (input, output) = unsafe { buffers.get().as_mut() };
        let input = input.as_mut().map(|input| &*input.as_mut());
        let request = self.shape(group).and_then(|shape| collective.request(input, output.as_mut(), shape));
        let mut completion = Some(Self::completion(move |context, result| {
            let (input, output) = buffers.into_inner();
            done(context, input, output, result);
        }));
        // SAFETY: as above.
        let start = |request| unsafe { self.start_collective(group, &request, (&mut completion, false)) };
        match request.and_then(start) {
            Ok(Some(_)) => {}
            ended => self.settle(completion, ended.map(drop)),
        }
    }

    /// [Done](Status::Done) if every collective that has been started on a group has succeeded, the error if one has failed,
    /// and otherwise [queued](Status::Queued). It makes no progress.
    #[inline(always)]
    pub fn check_group(&self, group: Group) -> Result<Status> {
        let has_ended = self.core().with(
            #[inline(always)]
            |worker| worker.coll.has_ended(&mut worker.stack.endpoints, group.0),
        )?;
        Ok(if has_ended { Status::Done } else { Status::Queued })
    }

    /// Runs a collective, and makes progress until it has ended.
    pub fn collect_and_wait<T: Element>(
        &self,
        group: Group,
        collective: Collective<'_, T>,
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        let request = collective.request(input, output, self.shape(group)?)?;
        // SAFETY: the buffers are borrowed for the call.
        unsafe { self.run_collective(group, &request) }
    }

    /// Waits until every rank has entered the barrier, which is a collective on [`Group::JOB`]. It does not flush.
    ///
    /// It fails, from then on, if a rank has died, or has closed without entering.
    pub fn barrier(&self) -> Result<()> {
        self.core().check_not_in_callback()?;
        let broken = |error: crate::Error| error.within("the barrier is broken");
        // SAFETY: it has no memory. So it may also go on after a handler's panic has cut the wait short.
        let started = unsafe { self.start_collective(Group::JOB, &Request::barrier(), (&mut None, true)) };
        self.await_collective(started.map_err(broken)?)?.map_err(broken)
    }

    pub(super) fn make_group(&self, members: &[Peer], purpose: Purpose) -> Result<Group> {
        self.core()
            .with(|worker| worker.coll.create(&mut worker.stack.endpoints, members, purpose))
            .map(Group)
    }

    /// This member's index in a group, and its size.
    fn shape(&self, group: Group) -> Result<(usize, usize)> {
        self.core().with(|worker| worker.coll.shape(&mut worker.stack.endpoints, group.0))
    }

    /// # Safety
    ///
    /// As [`Collectives::start`](coll::Collectives::start).
    #[inline(always)]
    pub(super) unsafe fn start_collective(
        &self,
        group: Group,
        arguments: &impl Arguments,
        completion: (&mut Option<Completion>, bool),
    ) -> Result<Option<Started>> {
        self.core().with(
            #[inline(always)]
            |worker| {
                // SAFETY: the caller's promise.
                unsafe {
                    worker.coll.start(
                        &mut worker.stack.endpoints,
                        (group.0, arguments),
                        &worker.rma.regions,
                        completion,
                    )
                }
            },
        )
    }

    /// # Safety
    ///
    /// The memory that they name is valid for the call.
    #[inline(always)]
    pub(super) unsafe fn run_collective(&self, group: Group, arguments: &impl Arguments) -> Result<()> {
        self.core().check_not_in_callback()?;
        // SAFETY: the caller's promise, and the memory is only lent.
        let started = unsafe { self.start_collective(group, arguments, (&mut None, true)) }?;
        self.core().lending(
            #[inline(always)]
            || self.await_collective(started),
        )?
    }

    /// Gives a collective's outcome. The outer error is that of a wait that has been cut short.
    #[inline(always)]
    fn await_collective(&self, started: Option<Started>) -> Result<Result<()>> {
        let (mut failure, mut is_behind) = (None, true);
        while let Some(started) = started
            && !self.core().wait_for_answers(
                #[inline(always)]
                || {
                    self.core().quietly(
                        #[inline(always)]
                        |worker| {
                            match worker.coll.take_outcome(&mut worker.stack.endpoints, started) {
                                None => return false,
                                Some(Ok(())) => is_behind = worker.am.has_claimed(),
                                Some(Err(error)) => failure = Some(error),
                            }
                            true
                        },
                    )
                },
            )?
        {
            let reason = self.timed_out();
            self.core().with(|worker| {
                worker.coll.give_up(&mut worker.stack.endpoints, started, reason);
                Ok(())
            })?;
        }
        Ok(match failure {
            None if is_behind => self.catch_up(),
            None => Ok(()),
            Some(error) => Err(error),
        })
    }
}
