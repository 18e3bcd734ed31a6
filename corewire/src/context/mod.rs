//! [`Context`]: the safe interface. Each module here holds one group of its methods.

mod census;
pub mod channel;
mod close;
pub mod collective;
mod driving;
pub mod layout;
mod life;
pub mod matching;
pub mod mode;
pub mod one_sided;
pub mod options;
pub mod raw;
pub mod receive;
pub mod region;
pub mod remote;
pub mod reserve;
mod scattered;
pub mod send;
mod service;
#[cfg(test)]
mod tests;
pub mod thread;
mod timeout;
mod verdict;
mod wait;
pub mod window;

use std::{
    fmt,
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr::NonNull,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use corewire_btl::{Peer, Result};

use self::{
    mode::{Fits, Mode, Shared, Single},
    thread::ProgressThread,
};
use crate::{
    completion::{Caller, Completion, PeerEvent},
    progress::{Core, closing::Patience, helper::HelperThread},
    proto::rendezvous::DroppedOffers,
};

/// One end of any number of connections. It belongs to one thread, unless `M` is [`Shared`].
///
/// Handlers and callbacks run only inside [`progress`](Self::progress) and the calls that wait, unless there is a
/// [`ProgressThread`](crate::ProgressThread). They run one at a time, with no lock held. They may start any operation,
/// and may not make progress or wait.
///
/// Everything else goes on while the owner computes: a helper thread, which otherwise sleeps, sends what is queued, serves
/// peers' operations, and keeps their messages for the owner. `COREWIRE_HELPER_THREAD=off` does without it.
///
/// | To | Use |
/// |---|---|
/// | start and end | [`join`](Context::join), or [`open`](Context::open) and [`connect`](Self::connect); [`close`](Self::close) |
/// | serve clients, or be one | [`listen`](Self::listen), [`connect_to`](Self::connect_to), [`disconnect`](Self::disconnect), [`cancel`](Self::cancel), [`set_timeout`](Self::set_timeout) |
/// | send | [`send`](Self::send), [`post`](Self::post), [`send_and_wait`](Self::send_and_wait), [`reserve`](Self::reserve) |
/// | receive | [`on`](Self::on), [`accept`](Self::accept) |
/// | send and receive by matching | [`match_send`](Self::match_send), [`match_receive`](Self::match_receive), [`match_probe`](Self::match_probe) |
/// | wait | [`progress`](Self::progress), [`wait_until`](Self::wait_until), [`descriptor`](Self::descriptor) |
/// | expose memory | [`allocate`](Self::allocate), [`register`](Self::register), [`allocate_window`](Self::allocate_window) |
/// | reach a peer's | [`import`](Self::import), [`put`](Self::put), [`get`](Self::get), [`atomic`](Self::atomic), [`flush`](Self::flush) |
/// | work as a group | [`barrier`](Self::barrier), [`group`](Self::group), [`collect`](Self::collect) |
/// | hear of failures | [`on_peer`](Self::on_peer) |
pub struct Context<M: Mode = Single> {
    state: NonNull<State>,
    mode: PhantomData<*const M>,
}

/// It is on the heap, since the helper thread uses it wherever the context moves.
#[repr(C)]
struct State {
    /// First, so that a callback finds its context from the core.
    core: Core,
    dropped_offers: Arc<DroppedOffers>,
    address: Vec<u8>,
    rank: Peer,
    size: u32,
    patience: Patience,
    /// The rank to print statistics under, if they are wanted.
    stats: Option<usize>,
    closed: AtomicBool,
    /// They end as the close begins.
    threads: Mutex<(Option<HelperThread>, Option<ProgressThread>)>,
}

// SAFETY: a shared context locks its worker, and takes only callbacks that are `Send`.
unsafe impl Send for Context<Shared> {}
// SAFETY: as above.
unsafe impl Sync for Context<Shared> {}

impl<M: Mode> Context<M> {
    /// This context's own number: its rank after a join, and 0 after an open.
    pub fn rank(&self) -> Peer {
        self.state().rank
    }

    /// The number of ranks in the job: 1 after an open. Their peer numbers are their ranks.
    pub fn size(&self) -> u32 {
        self.state().size
    }

    /// What another context needs to [`connect`](Self::connect) to this one. Whoever has it is trusted.
    pub fn address(&self) -> &[u8] {
        &self.state().address
    }

    /// Connects to the context at `address`, which need do nothing. It does not block, and the peer can
    /// be sent to at once. The address of a known peer gives that peer.
    pub fn connect(&self, address: &[u8]) -> Result<Peer> {
        self.core().with(|worker| worker.stack.endpoints.connect(address))
    }

    /// Succeeds if a transport reaches `address`, and otherwise gives each one's reason. It does not connect.
    pub fn reaches(&self, address: &[u8]) -> Result<()> {
        self.core().with(|worker| worker.stack.endpoints.reaches(address))
    }

    /// The peer at `address`, if either side has connected.
    pub fn find(&self, address: &[u8]) -> Result<Option<Peer>> {
        self.core().with(|worker| worker.stack.endpoints.find(address))
    }

    /// A number that stands for `peer` in every context, and is no secret. It is random, and is in the peer's
    /// [`ShortAddress`](crate::ShortAddress) too. A peer that has been forgotten has 0.
    pub fn mark(&self, peer: Peer) -> Result<u64> {
        self.core().with(|worker| Ok(worker.stack.endpoints.get(peer)?.mark))
    }

    /// Succeeds unless `peer` is known to have failed, and then gives that error.
    pub fn check_peer(&self, peer: Peer) -> Result<()> {
        self.core().with(|worker| {
            // The helper may have seen its end while its last messages still wait.
            let health = worker.stack.endpoints.get(peer)?.check();
            health.or_else(|error| if worker.am.has_claimed_from(peer) { Ok(()) } else { Err(error) })
        })
    }

    /// For people: the name of the transport that reaches `peer`, a colon, and why.
    pub fn describe(&self, peer: Peer) -> Result<String> {
        self.core().with(|worker| worker.stack.endpoints.describe(peer))
    }

    /// For people: what the context and each peer are waiting for, with the depth of each queue and its oldest
    /// entry. It makes no progress, and a callback may call it.
    pub fn dump(&self) -> Result<String> {
        self.core().with(|worker| Ok(worker.dump()))
    }

    /// Sets the listener for [`PeerEvent`]s. It also hears of the peers that failed before it was set, as they
    /// may during a join.
    ///
    /// While there is none, a peer's death is instead returned, once, from [`progress`](Self::progress) or
    /// a wait, so that a simple program does not wait for ever. For the same reason, in a job of several ranks, a wait
    /// fails with [`PeerClosed`](crate::ErrorKind::PeerClosed) once every peer has ended and nothing is pending.
    pub fn on_peer<F>(&self, mut listener: F) -> Result<()>
    where
        F: FnMut(&Self, Peer, PeerEvent) + Fits<M>,
    {
        let mut listener =
            Some(Box::new(move |caller, peer, event| listener(&Self::around(caller), peer, event)) as _);
        self.core().with(|worker| {
            worker.set_listener(listener.take());
            Ok(())
        })
    }

    /// Aborts the job, with no help from any other rank: each peer sees this context fail with
    /// [`Aborted`](crate::ErrorKind::Aborted) and `code`, and so does every later operation here. It does not
    /// exit. Close the context next, so that the word gets out to peers that are slow to take it.
    pub fn abort_job(&self, code: i32) -> Result<()> {
        self.core().with(|worker| {
            worker.job.abort_job(&mut worker.stack.endpoints, code).map(|()| worker.rma.close_imports(None))
        })
    }

    /// Every counter, by names such as `shm.sent` and `backlog.bytes`.
    pub fn counters(&self) -> Result<Vec<(String, u64)>> {
        let groups = self.core().with(|worker| Ok(worker.counters()))?.into_iter();
        Ok(groups
            .chain([("helper", self.core().standby.counters())])
            .flat_map(|(group, all)| all.into_iter().map(move |(name, n)| (format!("{group}.{name}"), n)))
            .collect())
    }

    /// One of the [`counters`](Self::counters).
    pub fn counter(&self, name: &str) -> Result<u64> {
        let all = self.counters()?;
        all.iter().find(|(other, _)| other == name).map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|(name, _)| name.as_str()).collect();
            corewire_btl::error!(Invalid, "there is no counter {name:?}: there are {}", names.join(", "))
        })
    }

    /// The context that is running a callback.
    #[inline(always)]
    fn around(Caller(address): Caller) -> ManuallyDrop<Self> {
        // SAFETY: only this context's own callbacks come here, and for their call. They are given the address of the
        // state's first field, and the whole was exposed when it was made.
        let state = unsafe { NonNull::new_unchecked(std::ptr::with_exposed_provenance_mut(address)) };
        ManuallyDrop::new(Self { state, mode: PhantomData })
    }

    #[inline(always)]
    fn state(&self) -> &State {
        // SAFETY: the context owns it.
        unsafe { self.state.as_ref() }
    }

    #[inline(always)]
    fn core(&self) -> &Core {
        &self.state().core
    }

    #[inline]
    fn completion(callback: impl FnOnce(&Self, Result<()>) + 'static) -> Completion {
        Completion::new(move |caller, result| callback(&Self::around(caller), result))
    }

    /// Has the next pass report `result`, if the context has not taken `completion` to report it later.
    fn settle(&self, mut completion: Option<Completion>, result: Result<()>) {
        let queued = self.core().with(|worker| {
            worker.stack.endpoints.complete(completion.take(), result);
            Ok(())
        });
        if let Some(completion) = completion {
            completion.run(self.core().caller(), queued);
        }
    }
}

impl<M: Mode> fmt::Debug for Context<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("rank", &self.rank().0)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
