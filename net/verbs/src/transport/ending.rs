//! How connections end: by a farewell, or by a failure.
//!
//! The queue pairs are halted first. When they have let go of the shared receives, whatever has arrived is
//! delivered, which may yet show that a peer taken for dead had closed. Then they are destroyed, and only
//! then are the requests failed and their buffers given back.

use std::{
    mem::{replace, take},
    time::{Duration, Instant},
};

use corewire_btl::{Error, Event, Peer, error};
use corewire_ibverbs_sys::*;

use super::{Verbs, polling::Arrival};
use crate::{
    connection::{Connection, Ending, Link, Phase},
    nic::{CompletionQueue, Failure, Incident},
    outbox::Outbox,
    params::RNR_RETRIES,
};

/// How long halted queue pairs get to drain, on a device that does not say when they have.
const DRAINING: Duration = Duration::from_millis(50);

impl Verbs {
    /// Starts to end the connection to `peer`. The first `reason` stands.
    #[cold]
    pub(super) fn fail(&mut self, peer: Peer, reason: Error) {
        match self.links.get(peer) {
            Link::Open(connection) if !matches!(connection.phase, Phase::Ending(_)) => {
                log::debug!("verbs: {reason}");
                // If that is refused the device is lost, and so are they.
                let draining = connection.pairs().iter().filter(|pair| pair.halt().is_ok()).count() as u8;
                let deadline = Instant::now() + DRAINING;
                connection.phase = Phase::Ending(Ending { reason, is_muted: false, draining, deadline });
                self.ending.push(peer);
            }
            link @ (Link::Unknown | Link::Known(..)) => {
                *link = Link::Gone(reason.clone());
                self.events.push_back(Event::Failed(peer, reason));
            }
            Link::Open(_) | Link::Gone(_) => {}
        }
    }

    /// Ends the connection whose work has failed.
    #[cold]
    pub(super) fn fail_by(&mut self, peer: Peer, failure: Failure) {
        let reason = match failure.status {
            IBV_WC_RETRY_EXC_ERR => {
                error!(PeerDied, "{peer} has died or is cut off: its NIC does not answer ({failure})")
            }
            IBV_WC_RNR_RETRY_EXC_ERR => {
                error!(
                    TimedOut,
                    "{peer} has taken no messages for too long ({}; {failure})", RNR_RETRIES.name
                )
            }
            // The kernel may take a dying process's keys before its queue pairs, so the two look alike.
            IBV_WC_REM_ACCESS_ERR => {
                error!(
                    PeerDied,
                    "{peer} has died, or was sent a stale key, which ends a connection ({failure})"
                )
            }
            _ => error!(PeerDied, "the connection to {peer} has broken ({failure})"),
        };
        self.fail(peer, reason);
    }

    /// Ends the connection to a peer that broke the protocol, and delivers nothing more of it.
    #[cold]
    pub(super) fn expel(&mut self, peer: Peer, reason: Error) {
        if self.ending_of(peer).is_none() {
            self.hang_up(peer);
        }
        self.fail(peer, reason.clone());
        if let Some(ending) = self.ending_of(peer) {
            (ending.reason, ending.is_muted) = (reason, true);
        }
        if let Some(reading) = self.reading.as_mut().filter(|reading| reading.peer == peer) {
            reading.messages = None;
        }
    }

    /// Takes a farewell. It explains any failure that came of the peer's going.
    #[cold]
    pub(super) fn see_off(&mut self, peer: Peer) {
        let reason = error!(PeerClosed, "{peer} has closed");
        self.fail(peer, reason.clone());
        if let Some(ending) = self.ending_of(peer).filter(|ending| !ending.is_muted) {
            ending.reason = reason;
        }
    }

    /// Ends every connection, for a fault in what they share.
    #[cold]
    pub(super) fn break_down(&mut self, cause: Error) {
        let reason = cause.within(format_args!("{} has failed", self.port.name));
        self.links.open().into_iter().for_each(|peer| self.fail(peer, reason.clone()));
        self.breakdown.get_or_insert(reason);
    }

    pub(super) fn read_incidents(&mut self) {
        while let Some(incident) = self.port.device.incident() {
            match incident {
                Incident::Broken(number, cause) => {
                    if let Some(&peer) = self.owners.get(&number) {
                        self.fail(peer, error!(Protocol, "the connection to {peer} has broken ({cause})"));
                    }
                }
                Incident::Drained(number) => {
                    if let Some(ending) =
                        self.owners.get(&number).copied().and_then(|peer| self.ending_of(peer))
                    {
                        ending.draining = ending.draining.saturating_sub(1);
                        if ending.draining == 0 {
                            ending.deadline = Instant::now();
                        }
                    }
                }
                Incident::Fatal(cause) => self.break_down(Error::new(corewire_btl::ErrorKind::System, cause)),
                Incident::Notice(what) => log::debug!("verbs: {}: {what}", self.port.name),
            }
        }
    }

    /// Marks the end of each connection that has drained, behind all that it has brought.
    pub(super) fn pursue_endings(&mut self, now: Instant) {
        for peer in take(&mut self.ending) {
            if self.ending_of(peer).is_some_and(|ending| now < ending.deadline) {
                self.ending.push(peer);
            } else {
                self.reap_all();
                // Only greetings are posted again meanwhile, so this many batches take all that was there.
                let receives = self.budget.receives + self.budget.tallies() + self.budget.greetings();
                (0..=receives / CompletionQueue::BATCH).any(|_| self.gather() < CompletionQueue::BATCH);
                self.arrivals.push_back(Arrival::End(peer));
            }
        }
    }

    /// Destroys the connection, and reports its end.
    #[cold]
    pub(super) fn bury(&mut self, peer: Peer) {
        let closed = || error!(Cancelled, "this context has closed");
        let reason = self.ending_of(peer).map_or_else(closed, |ending| ending.reason.clone());
        let Link::Open(connection) = replace(self.links.get(peer), Link::Gone(reason.clone())) else {
            return;
        };
        connection.pairs().iter().for_each(|pair| _ = self.owners.remove(&pair.number()));
        let Connection { requests, outbox, .. } = *connection;
        let unfinished = requests.dismantle(&mut self.regions.cache);
        outbox.dismantle(&mut self.commons);
        self.events.extend(unfinished.into_iter().map(|token| Event::Faulted(token, reason.clone())));
        self.events.push_back(Event::Failed(peer, reason));
    }

    /// Says farewell on every connection that stands. Returns a peer whose NIC has yet to take it.
    pub(super) fn take_leave(&mut self) -> Option<Peer> {
        let mut awaited = None;
        for peer in self.links.open() {
            self.with_outbox(peer, Outbox::farewell);
            let Some(connection) = self.links.connection(peer) else { continue };
            if matches!(connection.phase, Phase::Standing) {
                connection.phase = Phase::Leaving;
            }
            if matches!(connection.phase, Phase::Meeting(_))
                || matches!(connection.phase, Phase::Leaving) && !connection.outbox.is_empty()
            {
                awaited.get_or_insert(peer);
            }
        }
        awaited
    }

    fn ending_of(&mut self, peer: Peer) -> Option<&mut Ending> {
        match &mut self.links.connection(peer)?.phase {
            Phase::Ending(ending) => Some(ending),
            _ => None,
        }
    }
}
