//! Put, get and atomics, and their order and completion.

use std::{
    ptr::NonNull,
    sync::{Arc, Mutex, PoisonError},
};

use corewire_btl::{Access, Atomic, AtomicOp, Error, Peer, Result, Scalar, error};

use super::{Context, Fits, Mode, region::Slice, send::Pinned, timeout::Stake};
use crate::{
    Flags, Key, Status, Target,
    completion::{Caller, Completion},
    progress::Worker,
    proto::rma::Operation,
};

/// A type that atomics work on: the integers and floats of 32 and 64 bits.
pub trait Word: Copy + Send + 'static + sealed::Bits {}

pub(super) mod sealed {
    pub trait Bits {
        const SCALAR: corewire_btl::Scalar;
        fn bits(self) -> u64;
        fn of_bits(bits: u64) -> Self;
        fn zero() -> Self;
    }
}

macro_rules! words {
    ($($type:ty: $scalar:ident, $unsigned:ty;)*) => {$(
        impl Word for $type {}

        impl sealed::Bits for $type {
            const SCALAR: Scalar = Scalar::$scalar;

            fn bits(self) -> u64 {
                <$unsigned>::from_ne_bytes(self.to_ne_bytes()).into()
            }

            fn of_bits(bits: u64) -> Self {
                Self::from_ne_bytes((bits as $unsigned).to_ne_bytes())
            }

            fn zero() -> Self {
                Self::default()
            }
        }
    )*};
}

words! { u32: U32, u32; i32: I32, u32; u64: U64, u64; i64: I64, u64; f32: F32, u32; f64: F64, u64; }

/// Changes a 64-bit word of a put's target, once the put's data is visible there.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    /// The word's address in the owner.
    pub address: u64,
    /// [`AtomicOp::Add`] counts, and [`AtomicOp::Swap`] sets.
    pub op: AtomicOp,
    /// The operand.
    pub value: u64,
}

impl Signal {
    /// Adds 1 to the word at `offset` in the region of `key`.
    pub fn bump(key: &Key, offset: usize) -> Self {
        Self { address: key.base().wrapping_add(offset as u64), op: AtomicOp::Add, value: 1 }
    }

    fn after<'a>(self, put: &Operation<'a>, key: &'a Key) -> Operation<'a> {
        let atomic = Atomic { op: self.op, scalar: Scalar::U64, operand: self.value, expected: 0 };
        Operation {
            flags: put.flags,
            ..Operation::new(Target { address: self.address, key, ..put.target }, Access::Atomic(atomic))
        }
    }
}

pub(super) fn atomic<T: Word>(op: AtomicOp, operand: T) -> Result<Atomic> {
    if op == AtomicOp::CompareSwap {
        return Err(error!(Invalid, "a compare-and-swap needs an expected value: use compare_swap_and_wait"));
    }
    Ok(Atomic { op, scalar: T::SCALAR, operand: operand.bits(), expected: 0 })
}

fn compare_swap<T: Word>(expected: T, new: T) -> Atomic {
    Atomic { op: AtomicOp::CompareSwap, scalar: T::SCALAR, operand: new.bits(), expected: expected.bits() }
}

/// One-sided operations have no order among themselves, or with messages, but what [`fence`](Self::fence) and
/// [`flush`](Self::flush) give. They complete while the target computes. A
/// failure that no callback hears is returned by the next flush.
impl<M: Mode> Context<M> {
    /// Starts to copy `source` to `target`. The source may be written again after [`Status::Done`], or else
    /// after a [`flush`](Self::flush).
    #[inline]
    pub fn put(&self, source: Slice<'_>, target: Target<'_>) -> Result<Status> {
        self.transfer(source, target, Access::Put, Flags::empty(), None)
    }

    /// As [`put`](Self::put). If it is queued, `done` runs when the source may be written again. With
    /// [`Flags::REMOTE`], that and [`Status::Done`] both mean that the data is visible at the target.
    pub fn put_then<F>(&self, source: Slice<'_>, target: Target<'_>, flags: Flags, done: F) -> Result<Status>
    where
        F: FnOnce(&Self, Result<()>) + Fits<M>,
    {
        self.transfer(source, target, Access::Put, flags, Some(Self::completion(done)))
    }

    /// As [`put`](Self::put), and then `signal` in the same region. It also [fences](Self::fence) the peer between the two.
    pub fn put_signal(&self, source: Slice<'_>, target: Target<'_>, signal: Signal) -> Result<Status> {
        self.put_signal_in(source, target, target.key, signal)
    }

    /// As [`put_signal`](Self::put_signal), with the signal in the region of `key`, which the same peer owns. If the put
    /// fails, so does the signal. If only `key` is stale, the data still lands.
    pub fn put_signal_in(
        &self,
        source: Slice<'_>,
        target: Target<'_>,
        key: &Key,
        signal: Signal,
    ) -> Result<Status> {
        let local = self.id_of_own(source.region)?;
        let put = Operation { local, ..Operation::new(target, Access::Put(source.bytes)) };
        // SAFETY: the context keeps a local region's memory while an operation uses it.
        unsafe { self.put_and_signal(&put, (key, signal), None) }
    }

    /// Puts bytes that need not be in a region, and makes progress until they may be written again.
    pub fn put_and_wait(&self, source: &[u8], target: Target<'_>) -> Result<()> {
        // SAFETY: the bytes are borrowed for the call.
        unsafe { self.operate_and_wait(&Operation::new(target, Access::Put(source.into()))) }
    }

    /// Starts to copy from `target` to `destination`. The data is there after [`Status::Done`], or else after a
    /// [`flush`](Self::flush).
    #[inline]
    pub fn get(&self, destination: Slice<'_>, target: Target<'_>) -> Result<Status> {
        self.transfer(destination, target, Access::Get, Flags::empty(), None)
    }

    /// As [`get`](Self::get). If it is queued, `done` runs when the data is there.
    pub fn get_then<F>(&self, destination: Slice<'_>, target: Target<'_>, done: F) -> Result<Status>
    where
        F: FnOnce(&Self, Result<()>) + Fits<M>,
    {
        self.transfer(destination, target, Access::Get, Flags::empty(), Some(Self::completion(done)))
    }

    /// Gets into bytes that need not be in a region, and makes progress until the data is there.
    pub fn get_and_wait(&self, destination: &mut [u8], target: Target<'_>) -> Result<()> {
        // SAFETY: the bytes are borrowed for the call.
        unsafe { self.operate_and_wait(&Operation::new(target, Access::Get(destination.into()))) }
    }

    /// Starts an atomic whose old value is not wanted.
    #[inline]
    pub fn atomic<T: Word>(&self, target: Target<'_>, op: AtomicOp, operand: T) -> Result<Status> {
        self.atomic_with(target, op, operand, Flags::empty())
    }

    /// [`atomic`](Self::atomic), with [`Flags::MORE`] or without.
    #[inline]
    pub fn atomic_with<T: Word>(
        &self,
        target: Target<'_>,
        op: AtomicOp,
        operand: T,
        flags: Flags,
    ) -> Result<Status> {
        let operation = Operation { flags, ..Operation::new(target, Access::Atomic(atomic(op, operand)?)) };
        // SAFETY: it has no buffer.
        self.core().with(|worker| unsafe { worker.rma.operate(&mut worker.stack, &operation, &mut None) })
    }

    /// Runs an atomic, making progress if it must, and returns the old value.
    pub fn fetch_and_wait<T: Word>(&self, target: Target<'_>, op: AtomicOp, operand: T) -> Result<T> {
        self.await_old_value(target, atomic(op, operand)?)
    }

    /// Starts an atomic. Unless it answers retry or fails, `done` runs during progress with the old value.
    pub fn fetch_then<T: Word, F>(
        &self,
        target: Target<'_>,
        op: AtomicOp,
        operand: T,
        done: F,
    ) -> Result<Status>
    where
        F: FnOnce(&Self, Result<T>) + Fits<M>,
    {
        self.start_fetch(target, atomic(op, operand)?, done)
    }

    fn start_fetch<T: Word, F>(&self, target: Target<'_>, atomic: Atomic, done: F) -> Result<Status>
    where
        F: FnOnce(&Self, Result<T>) + Fits<M>,
    {
        let (access, old) = (Access::Atomic(atomic), Pinned::new(T::zero()));
        let (operation, spare) =
            (Operation { fetch: Some(old.get().cast()), ..Operation::new(target, access) }, old.alias());
        let mut completion = Some(Self::completion(move |context, result| {
            let old = old.into_inner();
            done(context, result.map(|()| old));
        }));
        // SAFETY: the place for the result is pinned until the completion runs.
        let status = self
            .core()
            .with(|worker| unsafe { worker.rma.operate(&mut worker.stack, &operation, &mut completion) });
        match status {
            Ok(Status::Done) => self.settle(completion, Ok(())),
            Ok(Status::Queued) => {}
            Ok(Status::Retry) | Err(_) => {
                spare.into_inner();
                return status;
            }
        }
        Ok(Status::Queued)
    }

    /// Stores `new` if the word holds `expected`, making progress if it must. Returns the old value.
    pub fn compare_swap_and_wait<T: Word>(&self, target: Target<'_>, expected: T, new: T) -> Result<T> {
        self.await_old_value(target, compare_swap(expected, new))
    }

    /// Starts a [compare-and-swap](Self::compare_swap_and_wait), and ends as [`fetch_then`](Self::fetch_then) does.
    pub fn compare_swap_then<T: Word, F>(
        &self,
        target: Target<'_>,
        expected: T,
        new: T,
        done: F,
    ) -> Result<Status>
    where
        F: FnOnce(&Self, Result<T>) + Fits<M>,
    {
        self.start_fetch(target, compare_swap(expected, new), done)
    }

    /// Whether this atomic, or with `None` a put or a get, would just now be run by the transport. On shm and
    /// verbs it then takes none of the target's CPU time. Nothing is native before the peer has answered the connection.
    pub fn is_native(&self, peer: Peer, key: &Key, atomic: Option<(AtomicOp, Scalar)>) -> Result<bool> {
        let atomic = atomic.map(|(op, scalar)| Atomic { op, scalar, operand: 0, expected: 0 });
        self.core().with(|worker| worker.rma.is_native(&mut worker.stack.endpoints, peer, key, atomic))
    }

    /// Has later operations to `peer`, or with `None` to each peer, take effect after the earlier ones to
    /// the same peer, whatever their paths. It does not block.
    pub fn fence(&self, peer: Option<Peer>) -> Result<()> {
        self.core().with(|worker| worker.rma.fence(&worker.stack.endpoints, peer))
    }

    /// Makes progress until the earlier operations to `peer`, or with `None` to all, are complete at their
    /// targets, and their callbacks have returned.
    #[inline(always)]
    pub fn flush(&self, peer: Option<Peer>) -> Result<()> {
        self.core().check_not_in_callback()?;
        let is_done = self.core().briefly(
            #[inline(always)]
            |worker| {
                worker.rma.complete_stores();
                worker.rma.is_quiet(&worker.stack.endpoints, peer) && self.core().is_settled(worker)
            },
        );
        if is_done == Some(true) { Ok(()) } else { self.await_flush(peer) }
    }

    /// For BSP programs: a flush to all, and then a barrier.
    pub fn sync(&self) -> Result<()> {
        // The barrier comes even after a failure, so that the other ranks are not left waiting.
        let flushed = self.flush(None);
        flushed.and(self.barrier())
    }

    /// Puts `source` to every target, each with its signal, or answers retry and puts nothing. It does not
    /// block. If it is queued, `done` runs when the source may be written again, with the first failure. A bad
    /// target stops it all, but one whose key is stale, or that fails later, fails alone.
    pub fn broadcast<F>(&self, source: Slice<'_>, targets: &[(Target<'_>, Signal)], done: F) -> Result<Status>
    where
        F: FnOnce(&Self, Result<()>) + Fits<M>,
    {
        let local = self.id_of_own(source.region)?;
        // SAFETY: the context keeps a local region's memory while an operation uses it.
        unsafe { self.put_to_all(source.bytes, local, targets, Some(Self::completion(done))) }
    }

    /// # Safety
    ///
    /// As [`Rma::operate`](crate::proto::rma::Rma::operate).
    pub(super) unsafe fn put_and_signal(
        &self,
        put: &Operation<'_>,
        (key, signal): (&Key, Signal),
        mut completion: Option<Completion>,
    ) -> Result<Status> {
        let signal = signal.after(put, key);
        self.core().with(|worker| {
            match worker.rma.admits_signalled(&mut worker.stack.endpoints, put, &signal)? {
                // SAFETY: the caller's promise.
                true => unsafe {
                    worker.rma.start_signalled(&mut worker.stack, put, &signal, &mut completion)
                },
                false => Ok(Status::Retry),
            }
        })
    }

    /// # Safety
    ///
    /// `source` stays valid until the completion runs, if this answers queued.
    pub(super) unsafe fn put_to_all(
        &self,
        source: NonNull<[u8]>,
        local: u64,
        targets: &[(Target<'_>, Signal)],
        completion: Option<Completion>,
    ) -> Result<Status> {
        let puts = targets.iter().map(|&(target, signal)| {
            let put = Operation { local, ..Operation::new(target, Access::Put(source)) };
            (put, signal.after(&put, target.key))
        });
        let is_heard = completion.is_some();
        let (countdown, mut queued, mut refusal) = (Countdown::new(completion), false, None);
        let started = self.core().with(|worker: &mut Worker| {
            for (put, signal) in puts.clone() {
                if !worker.rma.admits_signalled(&mut worker.stack.endpoints, &put, &signal)? {
                    return Ok(false);
                }
            }
            for (put, signal) in puts {
                let share = is_heard.then(|| countdown.clone());
                let mut completion =
                    share.map(|share| Completion::new(move |caller, result| share.report(caller, result)));
                // SAFETY: the caller's promise.
                match unsafe { worker.rma.start_signalled(&mut worker.stack, &put, &signal, &mut completion) }
                {
                    Ok(status) => queued |= status == Status::Queued,
                    Err(error) => _ = refusal.get_or_insert((put.target.peer, error)),
                }
            }
            match refusal.take() {
                Some((peer, error)) if queued && !is_heard => worker.rma.leave_to_flush(peer, error),
                refusal => countdown.note(refusal.map(|(_, error)| error)),
            }
            Ok(true)
        })?;
        match countdown.finish() {
            _ if !started => Ok(Status::Retry),
            Some((_, result)) if is_heard || !queued => result.map(|()| Status::Done),
            _ => Ok(Status::Queued),
        }
    }

    #[inline(always)]
    fn transfer(
        &self,
        local: Slice<'_>,
        target: Target<'_>,
        access: fn(NonNull<[u8]>) -> Access,
        flags: Flags,
        mut completion: Option<Completion>,
    ) -> Result<Status> {
        self.core().with(|worker| {
            let (access, local) = (access(local.bytes), worker.rma.own_id(local.region.key())?);
            // SAFETY: the context keeps a local region's memory while an operation uses it.
            unsafe {
                worker.rma.operate(
                    &mut worker.stack,
                    &Operation { local, flags, ..Operation::new(target, access) },
                    &mut completion,
                )
            }
        })
    }

    fn await_old_value<T: Word>(&self, target: Target<'_>, atomic: Atomic) -> Result<T> {
        let mut old = T::zero();
        let operation = Operation {
            fetch: NonNull::new((&raw mut old).cast()),
            ..Operation::new(target, Access::Atomic(atomic))
        };
        // SAFETY: `old` outlives the call, and has the atomic's width.
        unsafe { self.operate_and_wait(&operation) }.map(|()| old)
    }

    /// # Safety
    ///
    /// The operation's buffers are valid for the call.
    pub(super) unsafe fn operate_and_wait(&self, operation: &Operation<'_>) -> Result<()> {
        let start = |completion: &mut _| {
            // SAFETY: `block_on` does not return or unwind while the context holds the buffers.
            self.core()
                .with(|worker| unsafe { worker.rma.operate(&mut worker.stack, operation, completion) })
                .map(|status| (status, Stake::with(operation.target.peer)))
        };
        self.block_on(start)
    }

    #[inline(never)]
    fn await_flush(&self, peer: Option<Peer>) -> Result<()> {
        let (mut point, mut settled) = (None, false);
        let flushed = self.core().wait_for_answers(
            #[inline(always)]
            || {
                let mut is_flushed = false;
                self.core()
                    .with(
                        #[inline(always)]
                        |worker| {
                            worker.rma.complete_stores();
                            let point = *point.get_or_insert(worker.rma.flush_point());
                            settled = self.core().is_settled(worker);
                            worker
                                .rma
                                .is_flushed(&worker.stack.endpoints, peer, point)
                                .map(|flushed| is_flushed = flushed)
                        },
                    )
                    .map(|()| is_flushed)
            },
        );
        match flushed {
            Ok(true) if settled => Ok(()),
            Ok(true) => self.await_callbacks(),
            Ok(false) => Err(self.timed_out()),
            Err(error) => self.fail_after_callbacks(error),
        }
    }

    /// A flush that fails has ended its operations too, so its caller may free what their callbacks use.
    #[cold]
    fn fail_after_callbacks(&self, error: Error) -> Result<()> {
        self.await_callbacks().and(Err(error))
    }
}

/// One completion that several operations share. Whoever lets go of it last has it.
#[derive(Clone)]
struct Countdown(Arc<Mutex<(Option<Completion>, Result<()>)>>);

impl Countdown {
    #[expect(
        clippy::arc_with_non_send_sync,
        reason = "a shared context takes only callbacks that are `Send`"
    )]
    fn new(completion: Option<Completion>) -> Self {
        Self(Arc::new(Mutex::new((completion, Ok(())))))
    }

    fn note(&self, failure: Option<Error>) {
        let (_, result) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let (Ok(()), Some(failure)) = (&result, failure) {
            *result = Err(failure);
        }
    }

    fn finish(self) -> Option<(Option<Completion>, Result<()>)> {
        Arc::into_inner(self.0).map(|last| last.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    fn report(self, caller: Caller, result: Result<()>) {
        self.note(result.err());
        if let Some((Some(completion), result)) = self.finish() {
            completion.run(caller, result);
        }
    }
}
