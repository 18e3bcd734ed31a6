//! Closing: what is waited for, and for how long.
//!
//! A close first *drains* what the engine holds for each peer, and then *lingers* while the transports take their
//! leave. Each peer has a clock of its own, which any sign of progress with that peer sets back.

use std::time::{Duration, Instant};

use corewire_btl::{Error, Peer, PeerMap, error};

use super::{
    Engine,
    peers::{Health, PeerState},
    transports::Route,
};
use crate::params;

/// How long a transport may go on asking for a peer after it was told to give that peer up.
const LET_GO: Duration = Duration::from_secs(5);

/// Which live peers are waited for with no deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exempt {
    Nobody,
    /// The job's ranks, unless they leave an offer unanswered.
    Ranks,
    Everybody,
}

/// How long a close waits.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub exempt: Exempt,
    /// For any other peer, from its last sign of progress.
    pub timeout: Duration,
    /// In its place, for any peer that lacks nothing but word of the close.
    pub courtesy: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Open,
    /// No operation may start. Peers are served, since they may need that to answer this context's own.
    Serving,
    /// Nothing of this context's own awaits an answer. A peer that asks for more is dismissed: one that always had
    /// another request would hold up the close.
    Refusing,
    /// The networks are taking their leave, so nothing more is sent on them.
    Lingering,
}

/// What has become of a peer's requests once the close refuses them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dismissal {
    #[default]
    None,
    Due,
    Sent,
}

/// Changes with each sign of progress.
type Signs = [u64; 7];

struct Clock {
    signs: Signs,
    since: Instant,
    has_run_out: bool,
}

#[derive(Default)]
pub struct Close {
    pub stage: Stage,
    clocks: PeerMap<Clock>,
    /// The first loss.
    loss: Option<Error>,
}

impl PeerState {
    /// Whether the engine itself holds anything that involves the peer.
    fn has_unfinished(&self) -> bool {
        !self.backlog.is_empty()
            || self.lanes.is_sending()
            || self.lanes.is_receiving()
            || self.ledger.is_open()
            || self.negotiation.as_ref().is_some_and(|negotiation| negotiation.has_heard())
    }
}

impl Engine {
    /// Refuses new operations and messages. Those that have started go on.
    pub fn begin_close(&mut self) {
        self.close.stage = Stage::Serving;
        self.halt(error!(Cancelled, "the context is closing"));
        self.remove_handlers();
        self.decline_all_offers();
        self.ask_after_offers();
        for peer in self.handlers.unclaimed.held().collect::<Vec<_>>() {
            self.refuse_service(peer);
        }
    }

    pub fn begin_lingering(&mut self) {
        self.close.stage = Stage::Lingering;
    }

    /// Whether the transport on `route` has begun to take its leave.
    #[inline]
    pub(super) fn is_leaving(&self, route: Route) -> bool {
        self.close.stage == Stage::Lingering && route >= Route::FIRST_ADDED
    }

    /// Notes that `peer` is waiting for an answer that it will not get.
    #[cold]
    pub(super) fn refuse_service(&mut self, peer: Peer) {
        let dismissal = &mut self.peers[peer].dismissal;
        if *dismissal == Dismissal::None {
            *dismissal = Dismissal::Due;
        }
    }

    /// Takes the close as far as it goes. Returns a peer that its present stage is still waiting for.
    pub fn advance_close(&mut self) -> Option<Peer> {
        if self.close.stage == Stage::Serving
            && !self.large.has_own_offers()
            && self.peers.all().all(|(_, state)| !state.ledger.is_open())
        {
            self.close.stage = Stage::Refusing;
        }
        if self.close.stage >= Stage::Refusing {
            self.dismiss_the_refused();
        }
        match self.close.stage {
            Stage::Lingering => self.linger().pop(),
            _ => self.peers.all().find(|&(peer, state)| self.is_draining(peer, state)).map(|(peer, _)| peer),
        }
    }

    /// Gives up on the peers whose time has run out. Returns whether the present stage has any other to wait for.
    pub fn check_deadlines(&mut self, patience: Patience) -> bool {
        let (now, peers) = (Instant::now(), self.peers.numbers());
        peers.iter().for_each(|&peer| self.wind_clock(peer, now));
        if self.close.stage == Stage::Lingering {
            return self.check_lingering(now, patience);
        }
        for peer in peers {
            if self.is_draining(peer, &self.peers[peer]) && self.is_overdue(peer, now, patience) {
                self.stop_draining(peer, patience.timeout);
            }
        }
        true
    }

    /// Cuts every peer off from this process's memory.
    pub fn close_transports(&mut self) {
        self.transports.closed = true;
        for route in self.transports.routes() {
            self.transports.get(route).close();
        }
    }

    /// Keeps the peers whose messages a poisoned engine will never send from taking its end for a clean close.
    pub fn disown_backlogs(&mut self) {
        for (peer, state) in self.peers.all().filter(|(_, state)| !state.backlog.is_empty()) {
            let loss = error!(TimedOut, "a panic has cut the close short");
            self.transports.get(state.route).disconnect(peer, loss);
        }
    }

    /// Fails whatever is unfinished, after the transports have closed. The error is that of a loss.
    pub fn end_close(&mut self) -> Option<Error> {
        let reason = error!(Cancelled, "the context was closed before the operation ended");
        let peers = self.peers.numbers();
        peers.iter().for_each(|&peer| _ = self.peers[peer].doom(&reason));
        self.cancel_flights(&reason);
        for peer in peers {
            if !matches!(self.peers[peer].health, Health::Failed(_)) {
                self.fail(peer, &reason);
            }
        }
        self.pump_retiring();
        self.close.loss.take()
    }

    fn dismiss_the_refused(&mut self) {
        let is_due = |state: &PeerState| {
            state.dismissal == Dismissal::Due && !state.lanes.is_sending() && !state.lanes.is_receiving()
        };
        for peer in
            self.peers.all().filter(|(_, state)| is_due(state)).map(|(peer, _)| peer).collect::<Vec<_>>()
        {
            self.peers[peer].dismissal = Dismissal::Sent;
            self.dismiss(peer);
        }
    }

    fn is_draining(&self, peer: Peer, state: &PeerState) -> bool {
        (state.has_unfinished() || !state.departures.is_empty())
            && self.close.clocks.get(peer).is_none_or(|clock| !clock.has_run_out)
    }

    /// What a transport has taken is left to the transport, which may yet deliver it while it lingers.
    fn stop_draining(&mut self, peer: Peer, timeout: Duration) {
        self.clock(peer).has_run_out = true;
        let state = &self.peers[peer];
        if state.check().is_ok() && state.has_unfinished() {
            let what = match self.neglected_offers(peer) {
                Some(_) => "has left an offer unanswered",
                None => "has taken nothing more",
            };
            let loss = self.note_loss(format_args!("messages were lost: {peer} {what}"), timeout);
            self.abandon(peer, loss);
        }
    }

    /// Has the transports take their leave. Returns a peer for each that is still waiting.
    fn linger(&mut self) -> Vec<Peer> {
        self.end_network_rest();
        let routes = self.transports.routes().into_iter();
        routes.filter_map(|route| self.transports.get(route).linger()).collect()
    }

    fn check_lingering(&mut self, now: Instant, patience: Patience) -> bool {
        let patience_with = |engine: &mut Self, peer| match engine.unacknowledged(peer) {
            Some(0) => Patience { exempt: Exempt::Nobody, timeout: patience.courtesy, ..patience },
            _ => patience,
        };
        // A transport names one peer at a time, and may be keeping quiet about another that still has time.
        let anyone_has_time = self.peers.numbers().into_iter().any(|peer| {
            let patience = patience_with(self, peer);
            self.peers[peer].check().is_ok()
                && peer != self.job.own()
                && !self.is_overdue(peer, now, patience)
        });
        let mut goes_on = false;
        for peer in self.linger() {
            self.wind_clock(peer, now);
            let its_patience = patience_with(self, peer);
            if self.peers[peer].check().is_err() {
                goes_on |= now - self.clock(peer).since < LET_GO.min(patience.timeout);
            } else if !self.is_overdue(peer, now, its_patience) {
                goes_on = true;
            } else {
                let loss = match self.unacknowledged(peer) {
                    Some(0) => error!(Cancelled, "this context has closed"),
                    _ => self.note_loss(
                        format_args!("messages may be lost: {peer} has confirmed nothing more"),
                        patience.timeout,
                    ),
                };
                if anyone_has_time {
                    self.abandon(peer, loss);
                    (self.clock(peer).since, goes_on) = (now, true);
                }
            }
        }
        goes_on
    }

    fn note_loss(&mut self, what: std::fmt::Arguments<'_>, timeout: Duration) -> Error {
        let loss = error!(TimedOut, "{what} for {timeout:?} ({})", params::CLOSE_TIMEOUT.name);
        log::warn!("{loss}");
        self.close.loss.get_or_insert_with(|| loss.clone());
        loss
    }

    fn is_overdue(&mut self, peer: Peer, now: Instant, patience: Patience) -> bool {
        let is_exempt = match patience.exempt {
            _ if self.job.is_aborted || self.peers[peer].check().is_err() => false,
            Exempt::Nobody => false,
            Exempt::Ranks => self.job.has_rank(peer) && self.neglected_offers(peer).is_none(),
            Exempt::Everybody => true,
        };
        !is_exempt && now - self.clock(peer).since >= patience.timeout
    }

    fn wind_clock(&mut self, peer: Peer, now: Instant) {
        let signs = self.signs(peer);
        match self.close.clocks.get_mut(peer) {
            Some(clock) if clock.signs == signs => {}
            Some(clock) => (clock.signs, clock.since) = (signs, now),
            None => self.close.clocks.insert(peer, Clock { signs, since: now, has_run_out: false }),
        }
    }

    fn clock(&mut self, peer: Peer) -> &mut Clock {
        self.close.clocks.get_mut(peer).expect("a clock is wound before it is read")
    }

    fn signs(&mut self, peer: Peer) -> Signs {
        // Serving such a peer's own requests brings the close no nearer.
        if let Some(offers) = self.neglected_offers(peer) {
            return [offers as u64; 7];
        }
        let unacknowledged = self.unacknowledged(peer).unwrap_or(0);
        let PeerState { backlog, departures, lanes, ledger, runway, .. } = &self.peers[peer];
        let counts = [ledger.spent(), ledger.deferred_count(), runway.flying()].map(|count| count as u64);
        [
            backlog.gone(),
            departures.departed(),
            lanes.progress(),
            unacknowledged,
            counts[0],
            counts[1],
            counts[2],
        ]
    }

    /// How many offers `peer` has seen and left unanswered, if nothing else of this context's own waits for it.
    fn neglected_offers(&self, peer: Peer) -> Option<usize> {
        let state = &self.peers[peer];
        (state.lanes.is_neglected() && !state.ledger.is_open())
            .then(|| self.large.messages_to(peer))
            .filter(|&count| count > 0)
    }

    fn unacknowledged(&mut self, peer: Peer) -> Option<u64> {
        let state = self.peers.find(peer).filter(|state| state.check().is_ok())?;
        // Until the route is settled, every message waits in the backlog.
        if state.negotiation.is_some() {
            Some(0)
        } else {
            self.transports.get(state.route).unacknowledged(peer)
        }
    }
}
