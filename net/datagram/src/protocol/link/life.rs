//! How a link begins and ends, and what its timer does.

use std::time::Duration;

use corewire_btl::{Error, Event, Result, error};
use corewire_wire::{Secret, params::SILENCE};
use zerocopy::IntoBytes;

use super::{Debt, Link, Shared, State};
use crate::protocol::{
    Channel, Network,
    greeting::Greeting,
    packet::{Header, Kind},
    seq::Seq,
};

/// A closer says farewell this often in quick succession. It then backs off, and goes on until the peer answers or
/// counts as dead: a peer that never hears it would take the close for a death.
const FAREWELLS: u32 = 10;
/// The wait for the reply to each of those.
const FAREWELL_WAIT: Duration = Duration::from_millis(3);
/// Nothing answers a goodbye, so a station that closes repeats its recent ones this often.
const GOODBYES: u32 = 8;
/// A peer that has said no farewell for this long has had its goodbye.
const RECENT: Duration = Duration::from_secs(10);
/// How long packets may lag behind a farewell.
const DRAIN: Duration = Duration::from_millis(200);
/// A packet that was lost this often, while the probes behind it arrived, will never get through.
const HOPELESS: u32 = 40;

impl Link {
    /// Starts to connect, unless either side has.
    pub fn call(&mut self, secret: Secret, shared: &mut Shared<impl Network>) -> Result<()> {
        let is_first = self.secret.replace(secret).is_none();
        match &self.state {
            State::Ended(reason, _) => return Err(reason.clone()),
            State::Calling if is_first => self.greet(Kind::Hello, shared),
            _ => {}
        }
        self.known = true;
        Ok(())
    }

    /// The secret that proves the peer's welcome.
    pub fn secret(&self) -> Option<&Secret> {
        self.secret.as_ref()
    }

    fn greet(&self, kind: Kind, shared: &mut Shared<impl Network>) {
        let (from, own) = (shared.settings.identity, &shared.settings.address);
        let secret = self.secret.as_ref().filter(|_| kind != Kind::Welcome).unwrap_or(&own.secret);
        let header = Header { ticket: self.ours, ..self.header(kind, Seq::FIRST, shared) };
        let greeting = Greeting::new(header, from, own.card, self.identity, secret);
        shared.network.transmit(self.peer, Channel::Priority, greeting.as_bytes());
    }

    /// Takes in the header of a greeting that has been proved.
    pub fn take_greeting(&mut self, header: &Header, shared: &mut Shared<impl Network>) {
        let now = shared.network.now();
        self.theirs = Some(header.ticket);
        self.patience.hear(now);
        if matches!(self.state, State::Calling) {
            self.state = State::Answering;
            self.patience.restart(now, 0);
        }
        match (&self.state, header.kind) {
            (&State::Ended(_, reply), kind) => self.reply_from_beyond(kind, reply, shared),
            (_, Kind::Withdrawal) => self.take_farewell(Seq::FIRST, now, shared),
            (State::Answering | State::Open, Kind::Hello) => self.greet(Kind::Welcome, shared),
            (State::Answering | State::Open, _) => {
                self.open(now, shared);
                self.debt = Some(Debt { since: now, ticks: 0 });
            }
            (State::Parting { .. } | State::Parted, _) => {
                self.signal(Kind::Farewell, Channel::Priority, shared)
            }
            _ => {}
        }
    }

    pub(super) fn open(&mut self, now: Duration, shared: &mut Shared<impl Network>) {
        self.state = State::Open;
        self.patience.restart(now, 0);
        if !std::mem::replace(&mut self.known, true) {
            shared.delivery.push(Event::Connected(self.peer));
        }
    }

    /// When [`expire`](Self::expire) is due.
    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Open => Some(self.patience.deadline(self.outbox.is_expecting())),
            State::Calling | State::Answering => Some(self.patience.deadline(true)),
            State::Parting { again, .. } => Some(again),
            State::Draining { until, .. } => Some(until),
            State::Parted | State::Ended(..) => None,
        }
    }

    /// Does what is due at the deadline.
    pub fn expire(&mut self, now: Duration, shared: &mut Shared<impl Network>) {
        let (peer, silence, name) = (self.peer, shared.settings.limits.silence, SILENCE.name);
        match self.state {
            State::Parted | State::Ended(..) => {}
            // A peer that has never answered may have gone before it was called.
            State::Parting { said: FAREWELLS.., .. }
                if self.theirs.is_none() || !self.patience.expire(now) =>
            {
                self.state = State::Parted
            }
            State::Parting { said, .. } => self.part(said, now, shared),
            State::Draining { .. } => {
                let reason =
                    error!(PeerDied, "{peer} has closed its context before all that it sent had arrived");
                self.end(reason, Kind::Goodbye, shared);
            }
            State::Calling if !self.patience.expire(now) => {
                let reason = error!(Unreachable, "{peer} did not answer a call within {silence:?} ({name})");
                self.end(reason, Kind::Reset, shared);
            }
            State::Calling => self.greet(Kind::Hello, shared),
            _ if !self.patience.expire(now) => {
                self.give_up(error!(PeerDied, "{peer} has not answered for {silence:?} ({name})"), shared);
            }
            State::Answering => self.greet(Kind::Welcome, shared),
            State::Open if self.outbox.resends_of_oldest() >= HOPELESS => {
                let size = self.packet_size();
                let reason = error!(
                    Unreachable,
                    "{peer} gets probes but no data: check that the network carries packets of {size} bytes"
                );
                self.give_up(reason, shared);
            }
            State::Open => self.probe(shared),
        }
    }

    /// Goes on with closing. Returns whether the peer still needs this side.
    pub fn linger(&mut self, shared: &mut Shared<impl Network>) -> bool {
        match self.state {
            State::Calling | State::Answering | State::Open if !self.outbox.is_empty() => true,
            State::Calling | State::Answering | State::Open if self.identity != shared.settings.identity => {
                self.part(0, shared.network.now(), shared);
                true
            }
            State::Parting { .. } => true,
            _ => false,
        }
    }

    /// Says farewell without waiting, if lingering has not done so.
    pub fn close(&mut self, shared: &mut Shared<impl Network>) {
        match self.state {
            State::Calling | State::Answering | State::Open | State::Parting { .. } => {
                (0..2).for_each(|said| self.part(said, Duration::ZERO, shared))
            }
            State::Ended(_, Kind::Goodbye) if shared.network.now() - self.patience.heard() < RECENT => {
                (0..GOODBYES).for_each(|_| self.signal(Kind::Goodbye, Channel::Priority, shared))
            }
            _ => {}
        }
    }

    /// Says farewell once more.
    fn part(&mut self, said: u32, now: Duration, shared: &mut Shared<impl Network>) {
        match self.theirs {
            None => self.greet(Kind::Withdrawal, shared),
            // Either of the peer's channels may be full.
            Some(_) => self.signal(Kind::Farewell, Channel::BOTH[said as usize % 2], shared),
        }
        let wait = if said < FAREWELLS { FAREWELL_WAIT } else { self.patience.timeout() };
        self.state = State::Parting { said: said + 1, again: now + wait };
    }

    pub(super) fn take_goodbye(&mut self) {
        if matches!(self.state, State::Parting { .. }) {
            self.state = State::Parted;
        }
    }

    /// Takes in that the peer has closed, and that its stream stops at `end`.
    pub(super) fn take_farewell(&mut self, end: Seq, now: Duration, shared: &mut Shared<impl Network>) {
        if !matches!(self.state, State::Draining { .. }) {
            self.state = State::Draining { end, until: now + DRAIN };
        }
        self.end_if_drained(shared);
    }

    #[inline]
    pub(super) fn end_if_drained(&mut self, shared: &mut Shared<impl Network>) {
        if matches!(self.state, State::Draining { end, .. } if end == self.inbox.next()) {
            self.signal(Kind::Goodbye, Channel::Priority, shared);
            self.end(error!(PeerClosed, "{} has closed its context", self.peer), Kind::Goodbye, shared);
        }
    }

    /// Ends the link, and tells the peer so.
    #[cold]
    pub fn give_up(&mut self, reason: Error, shared: &mut Shared<impl Network>) {
        if matches!(self.state, State::Parting { .. } | State::Parted) {
            // The peer has all that was sent, so for it this is still a close.
            self.end(reason, Kind::Farewell, shared);
        } else if !matches!(self.state, State::Ended(..)) {
            self.signal(Kind::Reset, Channel::Priority, shared);
            self.end(reason, Kind::Reset, shared);
        }
    }

    #[cold]
    fn end(&mut self, reason: Error, reply: Kind, shared: &mut Shared<impl Network>) {
        // A caller that never got through has been given a number all the same, which its end frees.
        if !std::mem::replace(&mut self.known, true) {
            shared.delivery.push(Event::Connected(self.peer));
        }
        shared.delivery.push(Event::Failed(self.peer, reason.clone()));
        self.state = State::Ended(reason, reply);
        self.outbox.clear();
        self.inbox.clear();
        (self.debt, self.wants_room) = (None, false);
    }

    /// Repeats the last word on an ended link, in case it was lost. Last words get no reply.
    #[cold]
    pub(super) fn reply_from_beyond(&self, heard: Kind, reply: Kind, shared: &mut Shared<impl Network>) {
        if !matches!(heard, Kind::Goodbye | Kind::Reset) {
            let reply =
                if (heard, reply) == (Kind::Farewell, Kind::Farewell) { Kind::Goodbye } else { reply };
            self.signal(reply, Channel::Priority, shared);
        }
    }
}
