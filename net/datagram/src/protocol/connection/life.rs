//! The handshake and the close on a wire that loses packets: what is repeated, when, and for how long.

use std::time::Duration;

use corewire_btl::{Error, Event, error};
use corewire_wire::{Control, State, handshake::Token, params::SILENCE};

use super::{Connection, PendingAck, Shared};
use crate::protocol::{Channel, Network, packet::Kind, seq::Seq};

/// A close message is sent this often in quick succession. It then backs off, and goes on until the peer answers or
/// counts as dead: a peer that never gets it would take the close for a death.
const QUICK_CLOSES: u32 = 10;
/// The wait for the acknowledgement of each of those.
const CLOSE_WAIT: Duration = Duration::from_millis(3);
/// Nothing answers the acknowledgement of a close, so a node that closes repeats its recent ones this often.
const CLOSE_ACKS: u32 = 8;
/// A peer that has not repeated its close for this long has had its acknowledgement.
const RECENT: Duration = Duration::from_secs(10);
/// How long packets may lag behind a close message.
const DRAIN: Duration = Duration::from_millis(200);
/// A packet that was lost this often, while the probes behind it arrived, will never get through.
const MOST_RESENDS: u32 = 40;

impl Connection {
    /// Sends the control messages that are owed. With no room for one, it is as good as lost.
    #[cold]
    pub fn send_controls(&mut self, shared: &mut Shared<impl Network>) {
        for control in self.life.owed() {
            self.life.mark_sent(control);
            match (control, self.theirs) {
                (Control::Request | Control::Reply, _) | (Control::Close, None) => {
                    let message = shared.handshaker.seal(control, self.ours, &self.life);
                    let packet = [&[Kind::Handshake as u8], &*message].concat();
                    shared.network.transmit(self.life.peer, Channel::Priority, &packet);
                }
                // Either of the peer's channels may be full.
                (Control::Close, _) => {
                    self.send_header(Kind::Close, Channel::BOTH[(self.closes as usize + 1) % 2], shared)
                }
                (Control::CloseAck, _) => self.send_header(Kind::CloseAck, Channel::Priority, shared),
                (Control::Reset, _) => self.send_header(Kind::Reset, Channel::Priority, shared),
                (Control::Probe, _) => self.probe(shared),
            }
        }
    }

    /// Takes in a handshake message that has been proved.
    pub fn receive_handshake(&mut self, control: Control, token: Token, shared: &mut Shared<impl Network>) {
        let now = shared.network.now();
        self.timer.hear(now);
        if self.theirs.replace(token).is_none() {
            self.timer.restart(now, 0);
        }
        self.receive_control(control, Seq::FIRST, now, shared);
        match self.life.state() {
            State::Connecting | State::Open if control == Control::Reply => {
                self.establish(now, shared);
                self.pending_ack = Some(PendingAck { since: now, ticks: 0 });
            }
            State::Closing => self.life.repeat(),
            _ => {}
        }
    }

    pub(super) fn establish(&mut self, now: Duration, shared: &mut Shared<impl Network>) {
        self.life.establish();
        self.life.announce(&mut shared.events);
        self.timer.restart(now, 0);
    }

    /// Takes in a control message. A close says that the peer's stream stops at `end`, and may have overtaken data.
    #[cold]
    pub(super) fn receive_control(
        &mut self,
        control: Control,
        end: Seq,
        now: Duration,
        shared: &mut Shared<impl Network>,
    ) {
        if control == Control::Close && !self.life.is_closed() {
            let peer = self.life.peer;
            let reason =
                error!(PeerDied, "{peer} has closed its context before all that it sent had arrived");
            if self.life.drain(reason) {
                (self.end, self.until) = (Some(end), Some(now + DRAIN));
            }
            return self.finish_if_drained(shared);
        }
        self.life.receive(control);
        match (control, self.life.state()) {
            (Control::CloseAck, State::Closing) => self.until = None,
            (Control::Reset, _) => self.finish(shared),
            _ => {}
        }
    }

    /// When [`expire`](Self::expire) is due.
    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        match self.life.state() {
            State::Open => Some(self.timer.deadline(self.sender.is_expecting())),
            State::Connecting => Some(self.timer.deadline(true)),
            _ => self.until,
        }
    }

    /// Does what is due at the deadline.
    pub fn expire(&mut self, now: Duration, shared: &mut Shared<impl Network>) {
        let (peer, silence, name) = (self.life.peer, shared.settings.limits.silence, SILENCE.name);
        match self.life.state() {
            // A peer that has never answered may have gone before it was called.
            State::Closing
                if self.closes >= QUICK_CLOSES && (self.theirs.is_none() || !self.timer.expire(now)) =>
            {
                self.until = None;
            }
            State::Closing => self.send_close(now, shared),
            State::Idle | State::Draining(_) | State::Closed(_) => self.finish(shared),
            _ if !self.timer.expire(now) => {
                let reason = match self.theirs {
                    None => error!(Unreachable, "{peer} did not answer a call within {silence:?} ({name})"),
                    Some(_) => error!(PeerDied, "{peer} has not answered for {silence:?} ({name})"),
                };
                self.fail(reason, shared);
            }
            State::Connecting => self.life.repeat(),
            State::Open if self.sender.resends_of_oldest() >= MOST_RESENDS => {
                let size = self.sender.queue.limit();
                let reason = error!(
                    Unreachable,
                    "{peer} gets probes but no data: check that the network carries packets of {size} bytes"
                );
                self.fail(reason, shared);
            }
            State::Open => self.life.owe(Control::Probe),
        }
    }

    /// Goes on with closing. Returns whether the peer still needs this side.
    pub fn linger(&mut self, shared: &mut Shared<impl Network>) -> bool {
        match self.life.state() {
            State::Connecting | State::Open if !self.sender.queue.packets().is_empty() => true,
            State::Connecting | State::Open if self.life.identity != shared.settings.identity => {
                self.send_close(shared.network.now(), shared);
                true
            }
            State::Closing => self.until.is_some(),
            _ => false,
        }
    }

    /// Sends what lingering has left unsent, without waiting.
    pub fn close(&mut self, shared: &mut Shared<impl Network>) {
        if self.life.is_alive() && (self.closes == 0 || self.until.is_some()) {
            (0..2).for_each(|_| self.send_close(Duration::ZERO, shared));
        } else if self.life.has_received(Control::Close) && shared.network.now() - self.timer.heard() < RECENT
        {
            (0..CLOSE_ACKS).for_each(|_| self.send_header(Kind::CloseAck, Channel::Priority, shared));
        }
    }

    fn send_close(&mut self, now: Duration, shared: &mut Shared<impl Network>) {
        self.until = Some(now + if self.closes < QUICK_CLOSES { CLOSE_WAIT } else { self.timer.timeout() });
        self.closes += 1;
        self.life.close();
        self.life.repeat();
        self.send_controls(shared);
    }

    #[inline]
    pub(super) fn finish_if_drained(&mut self, shared: &mut Shared<impl Network>) {
        if self.end == Some(self.receiver.next) {
            self.life.receive(Control::Close);
            self.finish(shared);
        }
    }

    /// Ends the connection at once.
    #[cold]
    pub fn fail(&mut self, reason: Error, shared: &mut Shared<impl Network>) {
        self.life.abort(reason);
        self.finish(shared);
    }

    /// Ends a connection that is draining.
    #[cold]
    fn finish(&mut self, shared: &mut Shared<impl Network>) {
        let Some(reason) = self.life.finish() else { return };
        // A caller that never got through has been given a number all the same, which its end frees.
        self.life.announce(&mut shared.events);
        shared.events.push(Event::Failed(self.life.peer, reason));
        self.release(shared);
    }

    /// Gives back its buffers.
    pub fn release(&mut self, shared: &mut Shared<impl Network>) {
        self.sender.clear(&mut shared.packets);
        self.receiver.clear(&mut shared.records);
        (self.pending_ack, self.end, self.until) = (None, None, None);
    }
}
