//! Ending links: when the peer closes or dies, when it writes nonsense, and when this context closes.

use std::{mem, sync::atomic::Ordering::Relaxed, thread, time::Duration};

use corewire_btl::{Error, ErrorKind, Event, Peer, error};

use super::Shm;
use crate::link::{Attention, Farewell, State};

impl Shm {
    /// Starts to end the link if the peer has said farewell.
    #[inline]
    pub(super) fn heed_farewell(&mut self, peer: Peer) {
        if let Some(error) = self.links.get(peer).and_then(|link| link.farewell(peer)) {
            self.drain(peer, error);
        }
    }

    /// Tests now, and not at the next tick, whether `peer` has died.
    pub fn check_on(&mut self, peer: Peer) {
        if self.links.get(peer).is_some_and(|link| link.check_open().is_ok() && !link.lives(&self.socket)) {
            self.mourn(peer);
        }
    }

    /// Starts to end the link to a peer whose socket has gone.
    #[cold]
    pub(super) fn mourn(&mut self, peer: Peer) {
        // Its hello may still be in the queue, and messages behind it.
        if self.links.get(peer).is_some_and(|link| link.remote.is_none()) {
            self.read_socket();
        }
        self.heed_farewell(peer);
        let attached = self.links.get(peer).is_some_and(|link| link.remote.is_some());
        let how = if attached {
            "has died: it ended without closing its context"
        } else {
            "ended before it answered"
        };
        self.drain(peer, error!(PeerDied, "{peer} {how}"));
    }

    /// Delivers what an absent peer sent, and then fails it for `reason`.
    #[cold]
    pub(super) fn drain(&mut self, peer: Peer, reason: Error) {
        if let Some(link) = self.links.get(peer).filter(|link| matches!(link.state, State::Open)) {
            link.state = State::Draining(reason);
            // This side may have begun to watch just after the peer's farewell, which let it send again.
            link.show_watched(false);
            link.clear_mark();
            self.wind_down(peer);
        }
    }

    /// Stops reading a peer that may well be alive, and fails it for `reason`.
    #[cold]
    pub(super) fn sever(&mut self, peer: Peer, reason: Error) {
        let Some(link) = self.links.get(peer) else { return };
        link.state = match mem::replace(&mut link.state, State::Open) {
            State::Open => State::Severed(reason),
            // Its death is the better explanation.
            State::Draining(cause) => State::Severed(cause),
            ended => {
                link.state = ended;
                return;
            }
        };
        // The farewell waits for the next poll, because a message may be lent from the peer's segment.
        link.set_readable(false);
        self.wind_down(peer);
    }

    /// Takes a link off the fast paths, and has the next pass find it empty.
    fn wind_down(&mut self, peer: Peer) {
        self.enlist(peer);
        if let Some(link) = self.links.get(peer) {
            link.attention = Attention::Rung;
            link.set_blocked(None);
            link.stream.own().watched().store(0, Relaxed);
        }
    }

    /// Reports the failure of a link that is ending, and is no longer polled.
    pub(super) fn report_end(&mut self, peer: Peer) {
        let Some(link) = self.links.get(peer) else { return };
        match &link.state {
            State::Open | State::Ended(_) | State::Quarantined(_) => {}
            // It is released when that event is taken.
            State::Draining(reason) => {
                self.events.push_back(Event::Failed(peer, reason.clone()));
                link.state = State::Ended(reason.clone());
            }
            State::Severed(reason) => {
                self.events.push_back(Event::Failed(peer, reason.clone()));
                link.state = State::Quarantined(reason.clone());
            }
        }
    }

    /// Frees a link that is not polled, and whose peer will not touch it again.
    pub(super) fn release(&mut self, peer: Peer) {
        if let Some(link) = self.links.remove(peer) {
            // A peer that has given up on this side keeps its channel until it hears this.
            if link.farewell(peer).is_some_and(|reason| reason.kind() != ErrorKind::PeerClosed) {
                link.say_farewell(Farewell::Failed, &self.socket);
            }
            self.doorbell.reset(link.button);
            self.supplies.pool.give(link.stream.own().span());
            link.imports.release(&self.supplies.pool);
            link.outbox.release(link.stream, &mut self.supplies);
        }
    }

    /// Says farewell to every peer, and waits until none is writing to this process.
    pub(super) fn leave_all(&mut self) {
        self.cells.revoke_all();
        for link in self.links.all() {
            match &link.state {
                State::Open => link.say_farewell(Farewell::Closed, &self.socket),
                State::Severed(reason) => link.say_farewell(Farewell::after(reason), &self.socket),
                State::Draining(_) | State::Ended(_) | State::Quarantined(_) => {}
            }
        }
        // A hello in the socket may hide a mark, and its sender deserves to hear that this was no death.
        self.read_socket();
        self.send_notes(self.ungreeted.len());
        for link in self.links.all() {
            // Once its failure is reported, a peer can only be writing to the segment, which its own mapping keeps.
            while !matches!(link.state, State::Quarantined(_)) && link.is_being_written_by_peer(&self.socket)
            {
                thread::sleep(Duration::from_micros(50));
            }
        }
    }
}
