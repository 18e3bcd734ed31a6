//! Closing: what is waited for, and for how long.
//!
//! A close first *drains* what the context holds for each peer, and then *lingers* while the transports close their
//! connections. Each peer has a clock of its own, which any sign of progress with that peer sets back.

use std::time::{Duration, Instant};

use corewire_btl::{Error, Peer, PeerMap, error};

use super::Worker;
use crate::{endpoint::Stage, params, proto::Stack};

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

/// Changes with each sign of progress.
type Signs = ([u64; 3], [u64; 2], u64, u64);

struct Clock {
    signs: Signs,
    since: Instant,
    has_run_out: bool,
}

#[derive(Default)]
pub(super) struct Close {
    clocks: PeerMap<Clock>,
    /// The first loss.
    loss: Option<Error>,
}

impl Worker {
    /// Refuses new operations and messages. Those that have started go on.
    pub fn begin_close(&mut self) {
        self.resume();
        self.am.send_all_postponed(&mut self.stack);
        self.matching
            .begin_close(&mut self.stack, &error!(Cancelled, "the context was closed before a message came"));
        let Stack { endpoints, rendezvous } = &mut self.stack;
        endpoints.stage = Stage::Serving;
        endpoints.halt(error!(Cancelled, "the context is closing"));
        if let Some(manager) = &mut self.manager {
            manager.begin_close(endpoints, &error!(Cancelled, "the context was closed"));
        }
        self.job.begin_close(endpoints);
        self.am.begin_close(endpoints);
        self.coll.begin_close(endpoints);
        self.rma.close_imports(None);
        rendezvous.decline_all(endpoints);
        rendezvous.inquire(endpoints);
    }

    /// Takes the close as far as it goes. Returns a peer that its present stage is still waiting for.
    pub fn advance_close(&mut self) -> Option<Peer> {
        let Stack { endpoints, rendezvous } = &mut self.stack;
        let peers = endpoints.numbers();
        if endpoints.stage == Stage::Serving
            && !rendezvous.has_own_offers()
            && !peers.iter().any(|&peer| self.rma.is_open(peer))
        {
            endpoints.stage = Stage::Refusing;
        }
        if endpoints.stage >= Stage::Refusing {
            peers
                .iter()
                .filter(|&&peer| !rendezvous.is_busy(peer))
                .for_each(|&peer| endpoints.dismiss_if_refused(peer));
        }
        match endpoints.stage {
            Stage::Lingering => endpoints.linger().pop(),
            _ => peers.into_iter().find(|&peer| self.is_draining(peer)),
        }
    }

    /// Gives up on the peers whose time has run out. Returns whether the present stage has any other to wait for.
    pub fn check_deadlines(&mut self, patience: Patience) -> bool {
        let (now, peers) = (Instant::now(), self.stack.endpoints.numbers());
        peers.iter().for_each(|&peer| self.wind_clock(peer, now));
        if self.stack.endpoints.stage == Stage::Lingering {
            return self.check_lingering(now, patience);
        }
        for peer in peers {
            if self.is_draining(peer) && self.is_overdue(peer, now, patience) {
                self.stop_draining(peer, patience.timeout);
            }
        }
        true
    }

    /// Closes the transports, and fails whatever is unfinished. The error is that of a loss.
    pub fn end_close(&mut self) -> Option<Error> {
        let reason = error!(Cancelled, "the context was closed before the operation ended");
        self.stack.endpoints.transports.close();
        self.stack.endpoints.cancel_all(&reason);
        self.hand_back_finished();
        for peer in self.stack.endpoints.numbers() {
            if !self.stack.endpoints[peer].has_failed() {
                self.fail(peer, &reason);
            }
        }
        self.rma.pump_retiring(&mut self.stack.endpoints);
        self.close.loss.take()
    }

    /// Whether the context itself holds anything that involves `peer`.
    fn has_unfinished(&self, peer: Peer) -> bool {
        self.stack.endpoints[peer].has_queued()
            || self.stack.rendezvous.is_busy(peer)
            || self.rma.is_open(peer)
    }

    fn is_draining(&self, peer: Peer) -> bool {
        (self.has_unfinished(peer) || self.stack.endpoints[peer].is_sending())
            && self.close.clocks.get(peer).is_none_or(|clock| !clock.has_run_out)
    }

    /// What a transport has taken is left to the transport, which may yet deliver it while it lingers.
    fn stop_draining(&mut self, peer: Peer, timeout: Duration) {
        self.clock(peer).has_run_out = true;
        if self.stack.endpoints[peer].is_open() && self.has_unfinished(peer) {
            let what = match self.neglected_offers(peer) {
                Some(_) => "has left an offer unanswered",
                None => "has taken nothing more",
            };
            let loss = self.note_loss(format_args!("messages were lost: {peer} {what}"), timeout);
            self.stack.endpoints.abandon(peer, loss);
        }
    }

    fn check_lingering(&mut self, now: Instant, patience: Patience) -> bool {
        // A transport names one peer at a time, and may be keeping quiet about another that still has time.
        let anyone_has_time = self.stack.endpoints.numbers().into_iter().any(|peer| {
            self.stack.endpoints[peer].is_open()
                && peer != self.stack.endpoints.own
                && self.has_time_to_linger(peer, now, patience)
        });
        let mut goes_on = false;
        for peer in self.stack.endpoints.linger() {
            self.wind_clock(peer, now);
            if !self.stack.endpoints[peer].is_open() {
                goes_on |= now - self.clock(peer).since < LET_GO.min(patience.timeout);
            } else if self.has_time_to_linger(peer, now, patience) {
                goes_on = true;
            } else {
                let loss = match self.stack.endpoints.unacknowledged(peer) {
                    Some(0) => error!(Cancelled, "this context has closed"),
                    _ => self.note_loss(
                        format_args!("messages may be lost: {peer} has confirmed nothing more"),
                        patience.timeout,
                    ),
                };
                if anyone_has_time {
                    self.stack.endpoints.abandon(peer, loss);
                    (self.clock(peer).since, goes_on) = (now, true);
                }
            }
        }
        goes_on
    }

    fn has_time_to_linger(&mut self, peer: Peer, now: Instant, patience: Patience) -> bool {
        match self.stack.endpoints.unacknowledged(peer) {
            Some(0) => now - self.clock(peer).since < patience.courtesy,
            _ => !self.is_overdue(peer, now, patience),
        }
    }

    fn note_loss(&mut self, what: std::fmt::Arguments<'_>, timeout: Duration) -> Error {
        let loss = error!(TimedOut, "{what} for {timeout:?} ({})", params::CLOSE_TIMEOUT.name);
        log::warn!("{loss}");
        self.close.loss.get_or_insert_with(|| loss.clone());
        loss
    }

    fn is_overdue(&mut self, peer: Peer, now: Instant, patience: Patience) -> bool {
        let endpoints = &self.stack.endpoints;
        let is_exempt = match patience.exempt {
            _ if endpoints.is_aborted || !endpoints[peer].is_open() => false,
            Exempt::Nobody => false,
            Exempt::Ranks => endpoints.is_rank(peer) && self.neglected_offers(peer).is_none(),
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
            return ([u64::MAX; 3], [0; 2], offers as u64, 0);
        }
        let Stack { endpoints, rendezvous } = &mut self.stack;
        let unacknowledged = endpoints.unacknowledged(peer).unwrap_or(0);
        (
            endpoints[peer].signs_of_progress(),
            self.rma.signs_of_progress(peer),
            rendezvous.progress(peer),
            unacknowledged,
        )
    }

    /// How many offers `peer` has seen and left unanswered, if nothing else of this context's own waits for it.
    fn neglected_offers(&self, peer: Peer) -> Option<usize> {
        self.stack.rendezvous.neglected(peer).filter(|_| !self.rma.is_open(peer))
    }
}
