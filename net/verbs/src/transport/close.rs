//! How connections end: by a close message, or by a failure.
//!
//! The queue pairs are halted first. When they have let go of the shared receives, whatever has arrived is
//! delivered, which may yet show that a peer taken for dead had closed. Then they are destroyed, and only
//! then are the requests failed and their buffers given back.

use std::time::Duration;

use corewire_btl::{Error, ErrorKind, Event, Peer, error};
use corewire_ibverbs_sys::*;
use corewire_wire::{Control, State};

use super::Verbs;
use crate::{
    connection::{Connection, Pairs},
    nic::{AsyncEvent, CompletionQueue, Failure},
    params::RNR_RETRIES,
    sender::Sender,
};

/// How long halted queue pairs get to drain, on a device that does not say when they have.
const DRAINING: Duration = Duration::from_millis(50);

impl Verbs {
    /// Starts to end the connection to `peer`. The first `reason` stands.
    #[cold]
    pub(super) fn fail(&mut self, peer: Peer, reason: Error) {
        if self.connections.get_mut(peer).is_some_and(|connection| connection.life.drain(reason)) {
            self.halt(peer);
        }
    }

    /// Halts the queue pairs of a connection that has begun to drain.
    #[cold]
    pub(super) fn halt(&mut self, peer: Peer) {
        let deadline = self.now() + DRAINING;
        let Connection { life, pairs, .. } = &mut self.connections[peer];
        let State::Draining(reason) = life.state() else { return };
        log::debug!("verbs: {reason}");
        let Some(pairs) = pairs else { return self.finish(peer) };
        if pairs.halted.is_none() {
            // If that is refused the device is lost, and so are they.
            pairs.halted =
                Some((pairs.both().iter().filter(|pair| pair.halt().is_ok()).count() as u8, deadline));
            self.halted += 1;
            self.connections.set_alarm(peer, deadline);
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

    /// Ends a connection, and delivers nothing more of it.
    #[cold]
    pub(super) fn abort(&mut self, peer: Peer, reason: Error) {
        let Some(connection) = self.connections.get(peer) else { return };
        if connection.life.is_alive() {
            // The peer's NIC would take a minute to find out. It still does, if this is lost.
            self.send_control(peer, Control::Reset);
        }
        self.connections[peer].life.abort(reason);
        self.events.discard(peer);
        self.halt(peer);
    }

    /// Ends every connection, for a fault in what they share.
    #[cold]
    pub(super) fn fail_all(&mut self, cause: Error) {
        let reason = cause.within(format_args!("{} has failed", self.port.name));
        self.connected_peers().into_iter().for_each(|peer| self.fail(peer, reason.clone()));
        self.fatal.get_or_insert(reason);
    }

    pub(super) fn read_async_events(&mut self) {
        while let Some(async_event) = self.port.device.async_event() {
            match async_event {
                AsyncEvent::Broken(number, cause) => {
                    if let Some(&peer) = self.owners.get(&number) {
                        self.fail(peer, error!(Protocol, "the connection to {peer} has broken ({cause})"));
                    }
                }
                AsyncEvent::Drained(number) => {
                    if let Some(&peer) = self.owners.get(&number)
                        && let Some(Pairs { halted: Some((left, deadline)), .. }) =
                            self.connections[peer].pairs.as_deref_mut()
                    {
                        *left = left.saturating_sub(1);
                        if *left == 0 {
                            *deadline = Duration::ZERO;
                            self.connections.set_alarm(peer, Duration::ZERO);
                        }
                    }
                }
                AsyncEvent::Fatal(cause) => self.fail_all(Error::new(ErrorKind::System, cause)),
                AsyncEvent::Notice(what) => log::debug!("verbs: {}: {what}", self.port.name),
            }
        }
    }

    /// Ends a connection that has drained, behind all that it has brought.
    pub(super) fn finish_draining(&mut self, peer: Peer) {
        // There is an end to the local completions, since nothing is posted meanwhile.
        while self.poll_local() == CompletionQueue::BATCH {}
        // Only the listener's receives are posted again meanwhile, so this many batches take all that was there.
        let batches = self.budget.all_receives() / CompletionQueue::BATCH + 1;
        (0..batches).any(|_| self.poll_remote() < CompletionQueue::BATCH);
        self.finish(peer);
    }

    /// Destroys the queue pairs of a connection that is draining, and reports its end.
    #[cold]
    pub(super) fn finish(&mut self, peer: Peer) {
        let connection = &mut self.connections[peer];
        let Some(reason) = connection.life.finish() else { return };
        if let Some(pairs) = connection.pairs.take() {
            pairs.both().iter().for_each(|pair| _ = self.owners.remove(&pair.number()));
            self.halted -= usize::from(pairs.halted.is_some());
            let unfinished = pairs.requests.dismantle(&mut self.regions.cache);
            pairs.sender.dismantle(&mut self.shared);
            unfinished.into_iter().for_each(|token| self.events.push(Event::Faulted(token, reason.clone())));
        }
        self.events.push(Event::Failed(peer, reason));
    }

    /// Sends a close message on every open connection. Returns a peer whose NIC has yet to acknowledge it.
    pub(super) fn close_connections(&mut self) -> Option<Peer> {
        for peer in self.connections.select(|connection| connection.life.is_open()) {
            self.with_sender(peer, Sender::close);
            self.connections[peer].life.close();
        }
        let is_awaited = |Connection { life, pairs, .. }: &Connection| match (life.state(), pairs) {
            (State::Closing, Some(pairs)) => !pairs.sender.queue.packets().is_empty(),
            (state, _) => matches!(state, State::Connecting),
        };
        self.connections.select(is_awaited).first().copied()
    }

    /// Those that have queue pairs.
    pub(super) fn connected_peers(&self) -> Vec<Peer> {
        self.connections.select(|connection| connection.pairs.is_some())
    }
}
