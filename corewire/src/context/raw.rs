//! What the C interface and the provider need beyond the safe one: borrowed buffers, and plain numbers for handles.
//! It is no part of the stable Rust interface.

use std::{marker::PhantomData, mem::ManuallyDrop, ptr::NonNull, sync::Arc, time::Duration};

pub use corewire_btl::Outgoing;
use corewire_btl::{Peer, Result, params::Config};
pub use corewire_wire::Sighting;

use super::{Context, Mode, mode::sealed, receive::accept};
use crate::{
    Counts, Flags, Group, Key, OperationId, Options, ProgressThread, Region, RegionFlags, Signal, Status,
    Tag, Target, Window, endpoint::network, progress::Worker, proto::rma::Memory,
};
pub use crate::{
    endpoint::{Pushed, Sender, network::Survey},
    logging::print_line,
    memory::view::{Packer, View},
    params::{CLOSE_TIMEOUT, HELPER_THREAD, LOG, NETWORK, TRANSPORTS},
    progress::lock::{Held, Lock},
    proto::{
        am::{Arrived, Packed, Reserved},
        coll::{
            reducer::{Function, Number, Reducer},
            request::{Arguments, Kind, Request, Side, Signature},
        },
        matching::Target as ReceiveTarget,
        rma::{Direction, Handled, Imported, LaidOut, Operation},
    },
};

/// The mode of a context whose caller answers for its threads.
#[derive(Debug)]
pub enum Foreign {}

impl sealed::Mode for Foreign {
    const SHARED: bool = false;
}

impl<T> sealed::Fits<Foreign> for T {}

impl Options {
    /// A copy of the parameters, without the added transports.
    #[doc(hidden)]
    pub fn copy_params(&self) -> Self {
        Self { config: self.config.clone(), openers: Vec::new() }
    }

    /// The parameters, as they were parsed.
    #[doc(hidden)]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What this machine has for each built-in network transport. It loads their libraries.
    #[doc(hidden)]
    pub fn survey(&self) -> Vec<Survey> {
        network::KINDS.iter().map(|kind| kind.survey(&self.config)).collect()
    }

    /// For people: the memory monitor that a registration cache would get, or why there is none.
    #[doc(hidden)]
    pub fn memory_monitor(&self) -> String {
        corewire_rcache::monitor::describe(&self.config)
    }
}

impl Region {
    /// Names the region to its context.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.key().region()
    }
}

impl<M: Mode> Context<M> {
    /// [`counts`](Self::counts), by [`Region::id`].
    #[doc(hidden)]
    pub fn counts_by_id(&self, id: Option<u64>) -> Result<Counts> {
        self.core().with(|worker| worker.rma.counts(&mut worker.stack.endpoints, id))
    }

    /// [`wait_counts`](Self::wait_counts), by [`Region::id`].
    #[doc(hidden)]
    pub fn wait_counts_by_id(&self, id: Option<u64>, least: Counts, timeout: Option<Duration>) -> Result<()> {
        let reached = |counts: Counts| counts.sent >= least.sent && counts.received >= least.received;
        self.try_wait_within(timeout, || self.counts_by_id(id).map(reached))
    }

    /// [`flush_region`](Self::flush_region), by [`Region::id`].
    #[doc(hidden)]
    pub fn flush_region_by_id(&self, id: u64) -> Result<()> {
        let core = self.core();
        let mut is_flushed =
            || core.with(|worker| Ok(worker.rma.regions[worker.rma.regions.named(id)?].outstanding == 0));
        core.wait_until(core.timeout(), &mut is_flushed)?.then_some(()).ok_or_else(|| self.timed_out())
    }

    /// The common case of a send: a message that [a sender takes](Sender::LONGEST), which cannot panic, or with `LONG`
    /// any small one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn push<const LONG: bool>(&self, peer: Peer, message: Outgoing<'_>) -> Pushed {
        self.core()
            .briefly(
                #[inline(always)]
                |worker| worker.push::<LONG>(peer, message),
            )
            .unwrap_or(Pushed::No)
    }

    /// Follows [`Pushed::Unheard`].
    #[doc(hidden)]
    #[cold]
    pub fn alert(&self, peer: Peer) -> Result<Status> {
        self.core().with(|worker| {
            worker.stack.endpoints.alert(peer);
            Ok(Status::Done)
        })
    }
}

#[doc(hidden)]
impl Context<Foreign> {
    /// Opens or joins.
    ///
    /// # Safety
    ///
    /// Nothing writes the bytes of a region while a put or a get is reading them.
    pub unsafe fn start_foreign(options: Options, shared: bool, join: bool) -> Result<Self> {
        Self::start(options, shared, true, join)
    }

    /// Starts a [`ProgressThread`] that lasts until the close.
    ///
    /// # Safety
    ///
    /// The context is shared.
    pub unsafe fn start_progress_thread(&self) -> Result<()> {
        // SAFETY: the caller's promise, and a close stops the thread.
        self.threads().1 = Some(unsafe { ProgressThread::spawn(self, Arc::new(())) }?);
        Ok(())
    }

    /// The address that stands for this context, wherever it moves.
    #[inline(always)]
    pub fn handle(&self) -> NonNull<u64> {
        self.state.cast()
    }

    /// The context of a [`handle`](Self::handle).
    ///
    /// # Safety
    ///
    /// It has not been dropped.
    #[inline(always)]
    pub unsafe fn of_handle(handle: NonNull<u64>) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self { state: handle.cast(), mode: PhantomData })
    }

    /// Closes the context, and does not free it.
    ///
    /// # Safety
    ///
    /// No handler of it is running, since a peer may then reuse the bytes of the message.
    pub unsafe fn close_in_place(&self) -> Result<()> {
        self.shut_down()
    }

    /// Fails inside a handler or callback.
    #[inline(always)]
    pub fn check_not_in_callback(&self) -> Result<()> {
        self.core().check_not_in_callback()
    }

    /// Fails if freeing the window would be refused, while the caller still has it.
    pub fn check_may_free(&self, window: &Window) -> Result<()> {
        self.core().check_not_in_callback()?;
        // A poisoned context can no longer tell, and must not keep the window alive.
        self.core().with(|worker| Ok(worker.rma.own_id(window.region().key()).map(drop))).unwrap_or(Ok(()))
    }

    /// Makes every later call fail.
    ///
    /// # Safety
    ///
    /// This thread is not inside the context, as a logger would be.
    pub unsafe fn poison(&self) {
        self.core().poison();
    }

    /// Sets a handler that is given offers by their ids.
    pub fn on_raw(&self, tag: Tag, handler: impl FnMut(&Self, Arrived) + 'static) -> Result<()> {
        self.set_handler(tag, handler)
    }

    /// Removes the listener.
    pub fn remove_listener(&self) -> Result<()> {
        self.core().with(|worker| {
            worker.set_listener(None);
            Ok(())
        })
    }

    /// Waits until `done`, perhaps with a timeout.
    pub fn wait_raw(&self, timeout: Option<Duration>, done: &mut dyn FnMut() -> bool) -> Result<()> {
        self.wait_within(timeout, done)
    }

    /// Sends a message of any size. `done` runs only if it is queued.
    ///
    /// # Safety
    ///
    /// If it is queued, a large payload stays valid and unchanged until it completes.
    #[inline(always)]
    pub unsafe fn send_raw(
        &self,
        peer: Peer,
        message: Outgoing<'_>,
        flags: Flags,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        let mut completion = done.map(Self::completion);
        // SAFETY: the caller's promise.
        self.core().with(
            #[inline(always)]
            |worker| unsafe { worker.send(peer, message, flags, &mut completion) },
        )
    }

    /// As [`send_raw`](Self::send_raw), for a message with no payload of its own and a payload in any layout.
    ///
    /// # Safety
    ///
    /// As that.
    pub unsafe fn send_view_raw(
        &self,
        peer: Peer,
        message: (Outgoing<'_>, View),
        flags: Flags,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        let mut completion = done.map(Self::completion);
        // SAFETY: the caller's promise.
        self.core().with(|worker| unsafe { worker.send_view(peer, message, flags, &mut completion) })
    }

    /// The same with [`Flags::CANCELLABLE`], which the others do not take.
    ///
    /// # Safety
    ///
    /// As that.
    pub unsafe fn send_cancellable_raw(
        &self,
        peer: Peer,
        message: (Outgoing<'_>, View),
        flags: Flags,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<(Status, OperationId)> {
        let (flags, mut completion) = (flags | Flags::CANCELLABLE, done.map(Self::completion));
        // SAFETY: the caller's promise.
        let send = |worker: &mut Worker| unsafe { worker.send_view(peer, message, flags, &mut completion) };
        self.core().with(|worker| worker.name_send((peer, flags), send))
    }

    /// Accepts an offer, or the `part` of it from an offset. `done` runs only on success.
    ///
    /// # Safety
    ///
    /// On success the view's memory stays writable, and is otherwise untouched, until it completes.
    pub unsafe fn accept_raw(
        &self,
        offer: u64,
        part: (Option<usize>, View),
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<()> {
        let mut completion = done.map(Self::completion);
        // SAFETY: the caller's promise.
        self.core().with(|worker| unsafe { accept(worker, offer, part, &mut completion) })
    }

    /// Declines an offer.
    pub fn decline_raw(&self, offer: u64) -> Result<()> {
        self.core().with(|worker| worker.stack.rendezvous.decline(&mut worker.stack.endpoints, offer))
    }

    /// Makes a reservation. `None` means retry.
    #[inline]
    pub fn reserve_raw(&self, peer: Peer, len: usize) -> Result<Option<Reserved>> {
        self.core().with(|worker| worker.am.reserve(&mut worker.stack, peer, len))
    }

    /// Commits a reservation. `done` runs only if it is queued.
    ///
    /// # Safety
    ///
    /// No [`Reservation`](crate::Reservation) has this `id`.
    #[inline]
    pub unsafe fn commit_raw(
        &self,
        id: u64,
        packed: Packed,
        flags: Flags,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        let mut completion = done.map(Self::completion);
        self.core().with(|worker| worker.am.commit(&mut worker.stack, id, packed, flags, &mut completion))
    }

    /// Frees what is left of a reservation.
    ///
    /// # Safety
    ///
    /// As [`commit_raw`](Self::commit_raw).
    pub unsafe fn abort_raw(&self, id: u64) -> Result<()> {
        self.core().with(|worker| worker.am.abort(&mut worker.stack.endpoints, id))
    }

    /// Registers memory that the caller keeps.
    ///
    /// # Safety
    ///
    /// It stays valid until it is deregistered or the context closes, and while the region is read or written.
    pub unsafe fn register_raw(&self, memory: NonNull<[u8]>, flags: RegionFlags) -> Result<Region> {
        self.make_region(Memory::Borrowed(memory, None), flags)
    }

    /// Makes a window over memory that the caller keeps.
    ///
    /// # Safety
    ///
    /// As [`register_raw`](Self::register_raw).
    pub unsafe fn register_window_raw(
        &self,
        group: &[Peer],
        memory: NonNull<[u8]>,
        flags: RegionFlags,
    ) -> Result<Window> {
        self.make_window(group, Memory::Borrowed(memory, None), flags)
    }

    /// Deregisters a region. `done` runs only if that is queued.
    pub fn deregister_raw(
        &self,
        id: u64,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        let mut completion = done.map(Self::completion);
        self.core().with(|worker| worker.rma.deregister(&mut worker.stack.endpoints, id, &mut completion))
    }

    /// Starts a one-sided operation. `done` runs only if it is queued.
    ///
    /// # Safety
    ///
    /// Its buffers stay valid until it is locally complete.
    #[inline(always)]
    pub unsafe fn operate_raw(
        &self,
        operation: &Operation<'_>,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        let mut completion = done.map(Self::completion);
        // SAFETY: the caller's promise.
        self.core().with(
            #[inline(always)]
            |worker| unsafe { worker.rma.operate(&mut worker.stack, operation, &mut completion) },
        )
    }

    /// Runs a one-sided operation, and makes progress until it is complete.
    ///
    /// # Safety
    ///
    /// Its buffers are valid for the call.
    pub unsafe fn operate_and_wait_raw(&self, operation: &Operation<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.operate_and_wait(operation) }
    }

    /// Starts a put or a get with a layout on each side. `done` runs only if it is queued.
    ///
    /// # Safety
    ///
    /// As [`operate_raw`](Self::operate_raw).
    pub unsafe fn operate_laid_out_raw(
        &self,
        operation: LaidOut<'_>,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        let mut completion = done.map(Self::completion);
        // SAFETY: the caller's promise.
        self.core().with(|worker| unsafe {
            worker.rma.operate_laid_out(&mut worker.stack, operation, &mut completion)
        })
    }

    /// The owner and the key of an import.
    pub fn imported_key(&self, id: u64) -> Result<(Peer, Key)> {
        self.core().with(|worker| worker.rma.imported_key(id))
    }

    /// Imports a key. It must be [released](Self::release_raw).
    pub fn import_raw(&self, peer: Peer, key: &Key) -> Result<Imported> {
        self.import_key(peer, key)
    }

    /// Releases an import.
    pub fn release_raw(&self, id: u64) -> Result<()> {
        self.core().with(|worker| worker.rma.release(&mut worker.stack.endpoints, id))
    }

    /// Starts a one-sided operation through an import. `done` runs only if it is queued.
    ///
    /// # Safety
    ///
    /// As [`operate_raw`](Self::operate_raw).
    #[inline(always)]
    pub unsafe fn operate_on_raw<F: FnOnce(&Self, Result<()>) + 'static>(
        &self,
        operation: Handled,
        done: Option<F>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        unsafe { self.operate_on(operation, move || done.map(Self::completion)) }
    }

    /// Starts a put with a signal in the region of a key.
    ///
    /// # Safety
    ///
    /// As [`operate_raw`](Self::operate_raw).
    pub unsafe fn put_signal_raw(
        &self,
        put: &Operation<'_>,
        signal: (&Key, Signal),
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        unsafe { self.put_and_signal(put, signal, done.map(Self::completion)) }
    }

    /// Starts a broadcast.
    ///
    /// # Safety
    ///
    /// As [`operate_raw`](Self::operate_raw).
    pub unsafe fn broadcast_raw(
        &self,
        source: NonNull<[u8]>,
        local: u64,
        targets: &[(Target<'_>, Signal)],
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        unsafe { self.put_to_all(source, local, targets, done.map(Self::completion)) }
    }

    /// Starts a collective. `done` runs only if it is queued.
    ///
    /// # Safety
    ///
    /// The memory that it uses stays valid, and is otherwise untouched, until it ends.
    #[inline(always)]
    pub unsafe fn collect_raw(
        &self,
        group: Group,
        arguments: &impl Arguments,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        let started =
            unsafe { self.start_collective(group, arguments, (&mut done.map(Self::completion), false)) }?;
        Ok(started.map_or(Status::Done, |_| Status::Queued))
    }

    /// Runs a collective to its end.
    ///
    /// # Safety
    ///
    /// As [`collect_raw`](Self::collect_raw).
    #[inline(always)]
    pub unsafe fn collect_and_wait_raw(&self, group: Group, arguments: &impl Arguments) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_collective(group, arguments) }
    }

    /// Gathers from and into memory that may overlap.
    ///
    /// # Safety
    ///
    /// Both are valid for the call.
    pub unsafe fn allgatherv_raw(
        &self,
        group: &[Peer],
        part: NonNull<[u8]>,
        lengths: &[usize],
        all: NonNull<[u8]>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.gather(group, part, lengths, all) }
    }
}
