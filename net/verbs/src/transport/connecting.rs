//! Makes connections, as [`meeting`](crate::meeting) describes.

use std::{mem::take, time::Instant};

use corewire_btl::{ErrorKind, Event, Identity, Peer, Result, error};
use corewire_wire::{Secret, params::SILENCE};

use super::Verbs;
use crate::{
    connection::{Connection, Link, Phase},
    endpoint::Endpoint,
    greeting::{Greeting, Kind},
    meeting::Meeting,
};

impl Verbs {
    /// Calls `peer`, if this is the first use of it. The error is that of a peer that cannot be used.
    #[cold]
    pub(super) fn dial(&mut self, peer: Peer) -> Result<()> {
        match *self.links.get(peer) {
            Link::Known(identity, address) => {
                self.begin_meeting((peer, identity, address.endpoint), Some(address.secret));
                self.greet(peer);
                Ok(())
            }
            Link::Open(_) => Ok(()),
            Link::Gone(ref reason) => Err(reason.clone()),
            Link::Unknown => Err(error!(Invalid, "verbs has no address for {peer}")),
        }
    }

    /// Acts on a datagram, if it is a greeting with the right proof.
    #[cold]
    pub(super) fn hear(&mut self, datagram: &[u8]) {
        let Some((greeting, kind, from)) = Greeting::parse(datagram) else {
            return self.counts.strangers += 1;
        };
        let secret = match kind {
            Kind::Call => self.address.secret,
            Kind::HangUp => return self.hear_hang_up(&greeting, from),
            Kind::Answer => {
                match self.directory.find(from).and_then(|peer| self.meeting_with(peer)?.secret) {
                    Some(secret) => secret,
                    // Calls are repeated, so answers come after they are needed.
                    None => return,
                }
            }
        };
        let Some(other) = greeting.open(self.identity, &secret) else { return self.counts.strangers += 1 };

        let peer = self.directory.number(from);
        if let link @ (Link::Unknown | Link::Known(..)) = self.links.get(peer) {
            if matches!(link, Link::Unknown) {
                self.events.push_back(Event::Connected(peer));
            }
            self.begin_meeting((peer, from, other.endpoint), None);
        }
        let Some(connection) = self.links.connection(peer) else { return };
        if let Err(error) = connection.pair(&self.address.endpoint, &other, &self.port, &self.patience) {
            return self.fail(peer, error.within(format_args!("cannot connect to {peer}")));
        }
        match (kind, &mut connection.phase) {
            (Kind::Call, Phase::Meeting(meeting)) => {
                meeting.owes_answer = true;
                self.greet(peer);
            }
            (Kind::Answer, Phase::Meeting(_)) => match connection.outbox.hello(&mut self.commons) {
                Ok(()) => self.stand(peer),
                Err(error) => self.fail(peer, error),
            },
            _ => {}
        }
    }

    /// Tells `peer` that its connection is about to end, which its NIC would take a minute to find. It still does, if
    /// this is lost.
    #[cold]
    pub(super) fn hang_up(&mut self, peer: Peer) {
        let Some(connection) = self.links.connection(peer) else { return };
        let (end, other) = (connection.end(self.address.endpoint), connection.endpoint);
        let secret = connection.secret.unwrap_or(self.address.secret);
        let greeting = Greeting::new(Kind::HangUp, self.identity, connection.identity, end, &secret);
        if let Err(error) =
            self.switchboard.send(self.port.path(&other.place), other.switchboard.get(), greeting)
        {
            log::debug!("verbs: cannot hang up on {peer}: {error}");
        }
    }

    fn hear_hang_up(&mut self, greeting: &Greeting, from: Identity) {
        let Some(peer) = self.directory.find(from) else { return };
        let Some(connection) = self.links.connection(peer) else { return };
        // Either side may have been called, or both.
        let mut secrets = [self.address.secret].into_iter().chain(connection.secret);
        if secrets.any(|secret| greeting.open(self.identity, &secret).is_some()) {
            self.fail(peer, error!(PeerDied, "{peer} has given up on this context"));
        } else {
            self.counts.strangers += 1;
        }
    }

    /// Both ends are known to be ready.
    #[cold]
    pub(super) fn stand(&mut self, peer: Peer) {
        let Some(connection) = self.links.connection(peer) else { return };
        connection.phase = Phase::Standing;
        self.counts.connections += 1;
        if take(&mut connection.wants_room) {
            self.events.push_back(Event::Room(peer));
        }
    }

    /// Sends the greetings that are due, and gives up on peers that have been silent for too long.
    pub(super) fn pursue_meetings(&mut self, now: Instant) {
        let (mut peers, silence) = (take(&mut self.meeting), self.patience.silence);
        peers.retain(|&peer| {
            let Some(meeting) = self.meeting_with(peer) else { return false };
            if meeting.advance(now) < silence {
                self.greet(peer);
            } else {
                let cause = "it has died, makes no progress, or cannot be reached from";
                let (port, limit) = (&self.port.name, SILENCE.name);
                self.fail(
                    peer,
                    error!(PeerDied, "{peer} did not connect within {silence:?} ({limit}): {cause} {port}"),
                );
            }
            true
        });
        self.meeting = peers;
    }

    pub(super) fn meeting_with(&mut self, peer: Peer) -> Option<&mut Meeting> {
        match &mut self.links.connection(peer)?.phase {
            Phase::Meeting(meeting) => Some(meeting),
            _ => None,
        }
    }

    /// Makes this side's queue pairs. With the peer's `secret`, this side calls.
    fn begin_meeting(&mut self, other @ (peer, ..): (Peer, Identity, Endpoint), secret: Option<Secret>) {
        let completions = self.budget.greetings() + (self.owners.len() / 2 + 1) * Connection::COMPLETIONS;
        let make = || {
            self.breakdown.clone().map_or(Ok(()), Err)?;
            self.queues.local.reserve(completions)?;
            Connection::new(other, Meeting::new(secret, Instant::now()), &self.queues, &self.inbox)
        };
        let made = make().or_else(|error| {
            if error.kind() == ErrorKind::Limit && self.regions.cache.evict_idle() {
                make()
            } else {
                Err(error)
            }
        });
        match made {
            Ok(connection) => {
                self.owners.extend(connection.pairs().map(|pair| (pair.number(), peer)));
                *self.links.get(peer) = Link::Open(Box::new(connection));
                self.meeting.push(peer);
            }
            Err(error) => self.fail(peer, error.within(format_args!("cannot connect to {peer}"))),
        }
    }

    /// Sends the greetings that `peer` is owed, as far as the switchboard has room.
    fn greet(&mut self, peer: Peer) {
        let Some(connection) = self.links.connection(peer) else { return };
        let (end, to, other) =
            (connection.end(self.address.endpoint), connection.identity, connection.endpoint);
        let Phase::Meeting(meeting) = &mut connection.phase else { return };
        let debts = [
            (&mut meeting.owes_answer, Kind::Answer, Some(self.address.secret)),
            (&mut meeting.owes_call, Kind::Call, meeting.secret),
        ];
        for (is_owed, kind, secret) in debts {
            let Some(secret) = secret.filter(|_| *is_owed) else { continue };
            let greeting = Greeting::new(kind, self.identity, to, end, &secret);
            match self.switchboard.send(self.port.path(&other.place), other.switchboard.get(), greeting) {
                Ok(is_sent) => *is_owed = !is_sent,
                // As good as lost. RoCE asks for the peer's Ethernet address here, and may get it next time.
                Err(error) => {
                    log::debug!("verbs: cannot greet {peer} at {}: {error}", other.place);
                    *is_owed = false;
                }
            }
        }
    }
}
