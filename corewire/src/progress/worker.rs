//! [`Worker`]: all of a context's state, and the dispatch among its protocols.
//!
//! It takes no lock, never blocks, and never runs or drops user code.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use corewire_btl::{
    Envelope, Error, ErrorKind, Identity, Incoming, Outgoing, Peer, Result, Sleep, params::Config,
};

use super::{backoff::Backoff, closing::Close, listener::Listening};
use crate::{
    cm::Manager,
    completion::{Completion, Notice, PeerEvent, Status},
    endpoint::{
        self, Endpoints, Flags, Pending, Pushed, mark_of,
        transports::{Opener, Route},
        wire::{Received, Record, family_of, is_users, parse, unknown},
    },
    limits,
    memory::{staging::Staging, view::View},
    params,
    proto::{
        Protocol, Stack,
        am::{self, Am, Delivery},
        coll::{self, Collectives},
        job::{self, Job},
        matching::{self, Matching},
        rendezvous::{
            self, Offered, Rendezvous,
            wire::{DECLINED, Revoke},
        },
        rma::{self, Rma},
    },
};

bitflags::bitflags! {
    /// Who sleeps on a context, and so must hear of work that another thread starts.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Sleepers: u8 {
        /// A thread that is in a wait.
        const WAITER = 1;
        /// The user's event loop, on the descriptor.
        const EVENT_LOOP = 2;
        /// The helper thread, which is standing in for the owner.
        const HELPER = 4;
    }
}

#[repr(C)]
pub struct Worker {
    pub sleepers: Sleepers,
    pub(super) backoff: Backoff,
    pub stack: Stack,
    pub rma: Rma,
    pub am: Am,
    pub matching: Matching,
    pub job: Job,
    pub coll: Collectives,
    pub listening: Listening,
    pub(super) manager: Option<Box<Manager>>,
    pub(super) close: Close,
    /// The tags of the questions that wait until the owner has seen their senders' earlier messages.
    pub(super) deferred: BTreeSet<(Peer, u16)>,
}

/// The dispatch table: each protocol's field, and its family of tags.
macro_rules! protocols {
    ($($field:ident: $family:path,)*) => {
        pub(super) fn protocols(&mut self) -> (&mut Stack, impl Iterator<Item = &mut dyn Protocol>) {
            (&mut self.stack, [$(&mut self.$field as &mut dyn Protocol),*].into_iter())
        }

        #[inline(always)]
        fn protocol(&mut self, family: u8) -> Option<(&mut Stack, &mut dyn Protocol)> {
            match family {
                $($family => Some((&mut self.stack, &mut self.$field)),)*
                _ => None,
            }
        }
    };
}

impl Worker {
    /// With `is_race_free`, the user answers for races on regions, as in C.
    pub fn open(
        identity: Identity,
        config: &Config,
        openers: Vec<Opener>,
        is_race_free: bool,
    ) -> Result<Self> {
        let endpoints = Endpoints::open(identity, config, openers)?;
        let (sleepers, backoff, job, coll, listening, manager, close, deferred) = Default::default();
        Ok(Self {
            sleepers,
            backoff,
            stack: Stack { endpoints, rendezvous: Rendezvous::new(Staging::new(is_race_free)) },
            rma: Rma::new(mark_of(identity), config.is_on(&params::EMULATE), Staging::new(is_race_free)),
            am: Am::new(config.number(&params::UNCLAIMED_MAX)),
            matching: Matching::new(config.number(&params::UNCLAIMED_MAX)),
            job,
            coll,
            listening,
            manager,
            close,
            deferred,
        })
    }

    protocols! {
        rma: rma::wire::FAMILY,
        am: am::wire::FAMILY,
        matching: matching::wire::FAMILY,
        job: job::FAMILY,
        coll: coll::wire::FAMILY,
    }

    /// The fast path of a user's send: see [`Endpoints::push_with_credit`]. It leaves anything unusual to
    /// [`send`](Self::send).
    #[inline(always)]
    pub fn push<const LONG: bool>(&mut self, peer: Peer, message: Outgoing<'_>) -> Pushed {
        let is_usual = am::is_label(message.tag, message.header.len())
            && message.payload.len() <= limits::SMALL
            && !self.rma.regions.may_be_on_device([message.header.into(), message.payload.into()]);
        if is_usual { self.stack.endpoints.push_with_credit::<LONG>(peer, message) } else { Pushed::No }
    }

    /// # Safety
    ///
    /// As [`Am::send`].
    #[inline(never)]
    pub unsafe fn send(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        match self.push::<true>(peer, message) {
            Pushed::Yes => return Ok(Status::Done),
            Pushed::Unheard => {
                self.stack.endpoints.alert(peer);
                return Ok(Status::Done);
            }
            Pushed::No => {}
        }
        self.rma.regions.check_host_memory(message.header.into())?;
        self.rma.regions.check_host_memory(message.payload.into())?;
        // SAFETY: the caller's promise.
        unsafe {
            self.am.send(&mut self.stack, peer, message.more(flags.contains(Flags::MORE)), flags, completion)
        }
    }

    /// As [`send`](Self::send), for a message with no payload of its own and a `payload` in any layout.
    ///
    /// # Safety
    ///
    /// As that.
    pub unsafe fn send_view(
        &mut self,
        peer: Peer,
        (mut message, payload): (Outgoing<'_>, View),
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(bytes) = payload.as_contiguous() {
                message.payload = bytes.as_ref();
                return self.send(peer, message, flags, completion);
            }
            self.rma.regions.check_host_memory(message.header.into())?;
            self.rma.regions.check_host_view(&payload)?;
            let front = message.more(flags.contains(Flags::MORE));
            self.am.send_view(&mut self.stack, peer, (front, payload), flags, completion)
        }
    }

    /// Gives a message that has come by `route` to its protocol. Returns it, or one that it completes, if that is for a
    /// user's handler.
    #[inline(always)]
    pub(super) fn dispatch(&mut self, incoming: Incoming, route: Route) -> Option<Delivery> {
        let Incoming { peer, envelope: Envelope { tag, .. }, .. } = incoming;
        if !self.stack.endpoints.accepts(peer, tag, route) {
            return None;
        }
        let error = match self.protocol(family_of(tag)) {
            // SAFETY: a transport lends the bytes until its next poll.
            Some((stack, protocol)) => protocol.receive(stack, unsafe { Received::new(incoming) }).err()?,
            None => match self.receive(incoming, route) {
                Ok(delivery) => return delivery,
                Err(error) => error,
            },
        };
        self.reject(peer, error);
        None
    }

    /// Acts on a user's message, or one for the stack.
    #[inline(never)]
    fn receive(&mut self, incoming: Incoming, route: Route) -> Result<Option<Delivery>> {
        if self.defer(incoming.peer, incoming.envelope.tag) {
            return Ok(None);
        }
        // SAFETY: as in `dispatch`.
        let (message, Stack { endpoints, rendezvous }) =
            (unsafe { Received::new(incoming) }, &mut self.stack);
        match family_of(message.tag) {
            _ if is_users(message.tag) => self.am.arrive(endpoints, incoming.into()),
            endpoint::wire::FAMILY => {
                Ok(endpoints.receive(message, route)?.and_then(|whole| self.dispatch(whole, route)))
            }
            _ if message.tag == Revoke::TAG => {
                let unanswered = rendezvous.hear_revoke(endpoints, message.peer, parse(message.header)?);
                unanswered.into_iter().for_each(|key| self.matching.withdraw(&mut self.stack, key));
                Ok(None)
            }
            rendezvous::wire::FAMILY => rendezvous
                .receive(endpoints, message, route)?
                .map_or(Ok(None), |offer| self.receive_offer(offer)),
            _ => Err(unknown(message.tag)),
        }
    }

    #[cold]
    pub(super) fn reject(&mut self, peer: Peer, error: Error) {
        self.stack.endpoints.give_up_on(peer, error.within(format_args!("from {peer}")));
    }

    fn receive_offer(&mut self, offer: Offered<'_>) -> Result<Option<Delivery>> {
        let received = match self.protocol(family_of(offer.tag)) {
            Some((stack, protocol)) => protocol.receive_offer(stack, offer).map(|()| None),
            None if is_users(offer.tag) => self.am.arrive_offer(&mut self.stack, offer),
            None => Err(unknown(offer.tag)),
        };
        received.inspect_err(|_| self.stack.rendezvous.refuse(&mut self.stack.endpoints, offer.key, DECLINED))
    }

    /// Gives each finished operation back to the protocol that started it.
    #[inline]
    pub(super) fn hand_back_finished(&mut self) {
        while let Some(finished) = self.stack.endpoints.completions.finished.pop_front() {
            match self.protocol(finished.token.family) {
                Some((stack, protocol)) => protocol.finished(stack, finished),
                None => self.stack.rendezvous.finished(&mut self.stack.endpoints, finished),
            }
        }
        self.stack.endpoints.pending -= Pending::FINISHED;
    }

    /// Gives each protocol, and each peer that has work, a bounded turn. It follows the transports' passes.
    pub fn pump(&mut self) {
        // Another thread may have set a handler since this pass last looked.
        self.stack.endpoints.pending.set(Pending::PROTOCOL, self.am.has_claimed());
        self.stack.rendezvous.decline_dropped_offers(&mut self.stack.endpoints);
        if self.stack.endpoints.has_chores() {
            self.do_chores();
        }
        self.stack.endpoints.pump();
        self.hand_back_finished();
        self.rma.pump_retiring(&mut self.stack.endpoints);
        for _ in 0..self.stack.endpoints.active_count() {
            if let Some(peer) =
                self.stack.endpoints.take_active().filter(|&peer| self.stack.endpoints[peer].is_open())
            {
                self.pump_peer(peer);
            }
        }
        self.hand_back_finished();
        while let Some((peer, reason)) = self.stack.endpoints.take_gone() {
            let reason = self.hang_up(peer, reason);
            self.fail(peer, &reason);
            self.report_end(peer, reason);
            // A new connection may have been waiting for this.
            if self.manager.is_some() {
                self.do_chores();
            }
        }
        for peer in self.stack.endpoints.forget_departed() {
            self.protocols().1.for_each(|protocol| protocol.forget(peer));
            self.listening.forget(peer);
        }
    }

    fn pump_peer(&mut self, peer: Peer) {
        let (stack, protocols) = self.protocols();
        protocols.for_each(|protocol| protocol.pump(stack, peer));
        let Stack { endpoints, rendezvous } = stack;
        // Messages and large data take turns at going first, so that neither starves the other of room.
        if endpoints.take_turn(peer) {
            endpoints.pump_backlog(peer);
        }
        rendezvous.pump(endpoints, peer);
        endpoints.pump_backlog(peer);
    }

    /// Ends every operation with a peer that can no longer touch this process's memory.
    pub(super) fn fail(&mut self, peer: Peer, reason: &Error) {
        self.stack.endpoints.fail(peer, reason);
        self.stack.rendezvous.fail(&mut self.stack.endpoints, peer, reason);
        self.hand_back_finished();
        let (stack, protocols) = self.protocols();
        protocols.for_each(|protocol| protocol.fail(stack, peer, reason));
        stack.endpoints.end_leave(peer, reason);
    }

    fn report_end(&mut self, peer: Peer, reason: Error) {
        match reason.kind() {
            _ if self.stack.endpoints.is_own_end(&reason) => return,
            ErrorKind::PeerClosed => log::debug!("{peer} has closed"),
            _ if self.stack.endpoints[peer].is_dismissed() => log::debug!("{reason}"),
            _ => log::warn!("{peer} has failed: {reason}"),
        }
        self.stack.endpoints.notify(Notice::Peer(peer, PeerEvent::Failed(reason)));
    }

    /// Begins a pass. Returns whether it has anything to do before it reads shm's streams.
    #[inline(always)]
    pub(super) fn begin_pass(&mut self) -> bool {
        self.stack.endpoints.begin_pass() || !self.sleepers.is_empty()
    }

    /// Does that.
    pub(super) fn tend(&mut self) {
        if self.stack.endpoints.tend_local() {
            self.wake_helpers();
        }
    }

    /// Wakes the helper threads of local peers that owe an answer, and seem to be computing. Returns when to look again.
    pub(super) fn wake_helpers(&mut self) -> Option<Instant> {
        let Stack { endpoints, rendezvous } = &mut self.stack;
        endpoints.wake_helpers(self.rma.awaited().chain(rendezvous.awaited()).chain(self.coll.awaited()))
    }

    /// Whether a pass has anything to do after it has read shm's streams.
    #[inline(always)]
    pub(super) fn has_pending(&self) -> bool {
        let Stack { endpoints, rendezvous } = &self.stack;
        !endpoints.pending.is_empty() || endpoints.has_local_events() || rendezvous.has_dropped_offers()
    }

    /// How many callbacks are due, if they are all that it has to do.
    #[inline(always)]
    pub(super) fn lone_notices(&self) -> Option<usize> {
        let Stack { endpoints, rendezvous } = &self.stack;
        let has_more = endpoints.has_local_events() || rendezvous.has_dropped_offers();
        (endpoints.pending == Pending::NOTICES && !has_more).then_some(endpoints.completions.notices.len())
    }

    /// Whether a pass is due even if no transport has an event.
    pub fn needs_pass(&self) -> bool {
        !(self.stack.endpoints.pending - Pending::NETWORK_AWAKE).is_empty()
            || self.stack.rendezvous.has_dropped_offers()
    }

    /// Whether a pass is due for more than the user's callbacks.
    pub(super) fn has_work_under_way(&self) -> bool {
        let work = Pending::PEERS | Pending::FINISHED | Pending::LOOPBACK | Pending::NETWORK_WORK;
        self.stack.endpoints.pending.intersects(work)
    }

    /// The terms on which a thread may sleep until the next pass.
    pub(super) fn arm(&mut self) -> Sleep {
        let mut sleep = Sleep::default();
        self.arm_chores(&mut sleep);
        if self.needs_pass() {
            sleep.wake_after(Duration::ZERO);
        }
        self.stack.endpoints.arm(&mut sleep, self.rma.is_open_to_nic());
        self.wake_helpers().inspect(|&due| sleep.wake_after(due - Instant::now()));
        sleep
    }

    /// A peer to which an operation is not locally complete, if there is one.
    pub fn awaited_peer(&self) -> Option<Peer> {
        let mut all = self.stack.endpoints.all();
        all.find(|&(peer, endpoint)| {
            endpoint.is_sending() || self.stack.rendezvous.sending(peer) > 0 || self.rma.is_holding(peer)
        })
        .map(|(peer, _)| peer)
    }
}
