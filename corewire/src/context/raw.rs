//! What the C interface needs beyond the safe one: borrowed buffers, and plain numbers for handles.
//! It is no part of the stable Rust interface.

use std::{ptr::NonNull, time::Duration};

pub use corewire_btl::Outgoing;
use corewire_btl::{Peer, Result};
pub use corewire_shm::Pushed;
pub use corewire_wire::Sighting;

use super::{Context, Mode, mode::sealed};
pub use crate::engine::reservations::{Packed, Reserved};
pub use crate::engine::rma::Operation;
pub use crate::network::Survey;
use crate::{
    Counts, Flags, Options, Region, RegionFlags, Signal, Status, Target, Window, engine::rma::Memory, network,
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
        self.core.query(|engine| engine.counts(id))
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
        self.exposed().wait_until(None, &mut || self.core.with(|engine| engine.is_region_idle(id))).map(drop)
    }

    /// The common case of a send. It cannot fail or panic.
    #[doc(hidden)]
    #[inline(always)]
    pub fn push(&self, peer: Peer, message: Outgoing<'_>) -> Pushed {
        self.core
            .with_if_single(
                #[inline(always)]
                |engine| engine.push(peer, message),
            )
            .unwrap_or(Pushed::No)
    }

    /// Follows [`Pushed::Unheard`].
    #[doc(hidden)]
    #[cold]
    pub fn alert(&self, peer: Peer) -> Result<Status> {
        self.core.with(|engine| {
            engine.alert(peer);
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
        let context = Self::start(options, shared, join)?;
        context.core.with(|engine| {
            engine.rule_out_races();
            Ok(())
        })?;
        Ok(context)
    }

    /// Closes the context where it is, since its callbacks know it by its address.
    ///
    /// # Safety
    ///
    /// No handler of it is running, since a peer may then reuse the bytes of the message.
    pub unsafe fn close_in_place(&self) -> Result<()> {
        self.shut_down()
    }

    /// Fails inside a handler or callback.
    pub fn check_not_in_callback(&self) -> Result<()> {
        self.core.check_not_in_callback()
    }

    /// Fails if freeing the window would be refused, while the caller still has it.
    pub fn check_may_free(&self, window: &Window) -> Result<()> {
        self.core.check_not_in_callback()?;
        // A poisoned context can no longer tell, and must not keep the window alive.
        self.core.with(|engine| Ok(engine.own_id(window.region().key()).map(drop))).unwrap_or(Ok(()))
    }

    /// Makes every later call fail.
    ///
    /// # Safety
    ///
    /// This thread is not inside the engine, as a logger would be.
    pub unsafe fn poison(&self) {
        self.core.poison();
    }

    /// Removes the listener.
    pub fn remove_listener(&self) -> Result<()> {
        self.core.with(|engine| {
            engine.set_listener(None);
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
    #[inline]
    pub unsafe fn send_raw(
        &self,
        peer: Peer,
        message: Outgoing<'_>,
        flags: Flags,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        let mut completion = done.map(Self::completion);
        // SAFETY: the caller's promise.
        self.core.with(|engine| unsafe { engine.send(peer, message, flags, &mut completion) })
    }

    /// Accepts an offer. `done` runs only on success.
    ///
    /// # Safety
    ///
    /// On success `buffer` stays writable, and is otherwise untouched, until it completes.
    pub unsafe fn accept_raw(
        &self,
        offer: u64,
        buffer: NonNull<[u8]>,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<()> {
        let mut completion = done.map(Self::completion);
        // SAFETY: the caller's promise.
        self.core.with(|engine| unsafe { engine.accept(offer, buffer, &mut completion) })
    }

    /// Declines an offer.
    pub fn decline_raw(&self, offer: u64) -> Result<()> {
        self.core.with(|engine| engine.decline(offer))
    }

    /// Makes a reservation. `None` means retry.
    #[inline]
    pub fn reserve_raw(&self, peer: Peer, len: usize) -> Result<Option<Reserved>> {
        self.core.with(|engine| engine.reserve(peer, len))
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
        self.core.with(|engine| engine.commit(id, packed, flags, &mut completion))
    }

    /// Frees what is left of a reservation.
    ///
    /// # Safety
    ///
    /// As [`commit_raw`](Self::commit_raw).
    pub unsafe fn abort_raw(&self, id: u64) -> Result<()> {
        self.core.with(|engine| engine.abort(id))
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
        self.core.with(|engine| engine.deregister(id, &mut completion))
    }

    /// The common cases of [`operate_raw`](Self::operate_raw). `None` means that nothing has happened.
    ///
    /// # Safety
    ///
    /// As that.
    #[inline(always)]
    pub unsafe fn operate_at_once<F: FnOnce(&Self, Result<()>) + 'static>(
        &self,
        operation: &Operation<'_>,
        done: impl FnOnce() -> Option<F>,
    ) -> Option<Status> {
        self.core.with_if_single(
            #[inline(always)]
            // SAFETY: the caller's promise.
            |engine| unsafe { engine.operate_at_once(operation, || done().map(Self::completion)) },
        )?
    }

    /// Starts a one-sided operation. `done` runs only if it is queued.
    ///
    /// # Safety
    ///
    /// Its buffers stay valid until it is locally complete.
    #[inline(never)]
    pub unsafe fn operate_raw(
        &self,
        operation: &Operation<'_>,
        done: Option<impl FnOnce(&Self, Result<()>) + 'static>,
    ) -> Result<Status> {
        let mut completion = done.map(Self::completion);
        // SAFETY: the caller's promise.
        self.core.with(
            #[inline(always)]
            |engine| unsafe { engine.operate(operation, &mut completion) },
        )
    }

    /// Starts a put with a signal.
    ///
    /// # Safety
    ///
    /// As [`operate_raw`](Self::operate_raw).
    pub unsafe fn put_signal_raw(
        &self,
        put: &Operation<'_>,
        signal: Signal,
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
