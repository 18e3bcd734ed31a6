//! Ends peers' access to this side's memory: by [grants](crate::grants) while a connection is open, and once it has
//! ended, by breaking its connection.

use std::mem;

use corewire_btl::{Error, Event, Peer, Request, Result, error};
use zerocopy::{IntoBytes, TryFromBytes};

use super::{Open, close::LINGER};
use crate::{
    grants::{GrantKind, GrantMessage, Name, Verdict},
    memory::Target,
    packet::Kind,
    task::Content,
};

/// A peer asks for one grant at a time, so only a flood makes this many answers wait.
const MOST_GRANT_MESSAGES: usize = 1 << 20;

/// A connection that has ended while its peer had a grant or a loan.
#[derive(Debug)]
pub struct Revocation {
    peer: Peer,
    /// Its failure, until that is reported. The context then gives lent memory back to the user.
    unreported: Option<Error>,
    is_cut: bool,
}

impl Open {
    /// Whether `request` may start. If its grant is pending, it has been asked for.
    pub(super) fn check_grant(&mut self, peer: Peer, request: &Request) -> Verdict {
        let target = Target::from(&request.registration);
        if !mem::replace(&mut self.connections[peer].has_told_port, true)
            && let Some(port) = self.sockets.as_mut().and_then(|sockets| sockets.port_towards(peer))
        {
            self.grants.send(peer, GrantKind::Port, Name::new(port.into(), 0));
        }
        // A loan lasts until its borrower says that it has finished.
        let needs_grant = !request.lent && request.access.size() >= self.memory.granted_from;
        let (region, address) = (target.name(), target.address.wrapping_add(request.offset));
        let verdict = match needs_grant.then(|| self.grants.claim(peer, region)) {
            Some(Verdict::Granted) if !self.grants.covers(peer, region, address, &request.access) => {
                Verdict::Forbidden
            }
            verdict => verdict.unwrap_or(Verdict::Granted),
        };
        self.send_grant_messages();
        verdict
    }

    /// Ends a region or a loan, unless it may be in use. Returns whether it has.
    pub(super) fn withdraw(&mut self, target: Target) -> bool {
        if self.memory.close(target) {
            self.grants.recall(target.name());
            self.send_grant_messages();
        }
        self.grants.retire(target.name()) && self.memory.withdraw(target)
    }

    pub(super) fn receive_grant_message(&mut self, peer: Peer, body: &[u8]) -> Result<()> {
        let message = GrantMessage::try_read_from_bytes(body)
            .map_err(|_| error!(Protocol, "its grant message is malformed"))?;
        if self.grants.unsent.len() >= MOST_GRANT_MESSAGES {
            return Err(error!(Protocol, "it asks for grants without reading the answers"));
        }
        match (message.kind, &mut self.sockets) {
            (GrantKind::Port, Some(sockets)) => sockets.add_caller(peer, message.region.number.get() as u16),
            _ => self.grants.receive(peer, message, self.memory.permissions(message.region)),
        }
        // A request or a deregistration may be waiting for it, so there must be a pass before the next sleep.
        self.events.push(Event::Served);
        Ok(())
    }

    /// Sends as many as the provider has room for.
    #[inline]
    pub(super) fn send_grant_messages(&mut self) {
        if self.grants.unsent.is_empty() {
            return;
        }
        for _ in 0..self.grants.unsent.len() {
            let Some((peer, message)) = self.grants.unsent.pop_front() else { break };
            let Some(connection) = self.connections.get(peer).filter(|connection| connection.life.is_alive())
            else {
                continue;
            };
            // An ask can pass the reply that has its sender's token.
            if connection.token.is_none()
                || !self.send_packet(peer, Kind::Grant, message.as_bytes(), Content::Other)
            {
                self.grants.unsent.push_back((peer, message));
            }
        }
        // Some providers send only while they make progress, and the user may now stop calling.
        self.port.endpoint.nudge();
    }

    /// Reports that the connection to `peer` has ended: now, or once the provider can no longer read what was lent to
    /// it.
    #[cold]
    pub(super) fn revoke(&mut self, peer: Peer, reason: Error) {
        self.grants.abandon(peer);
        self.revocations.push(Revocation { peer, unreported: Some(reason), is_cut: false });
        self.advance_revocations();
    }

    /// Reports every failure that has been held back, as the endpoint is about to close.
    pub(super) fn report_revoked(&mut self) {
        for Revocation { peer, unreported, .. } in mem::take(&mut self.revocations) {
            unreported.into_iter().for_each(|reason| self.events.push(Event::Failed(peer, reason)));
        }
    }

    /// A transfer that was under way has half of the linger time to end by itself, and the provider has the other half
    /// to find its connection broken. Only time in which this side polls is counted.
    #[cold]
    pub(super) fn advance_revocations(&mut self) {
        let mut all = mem::take(&mut self.revocations);
        all.retain_mut(|Revocation { peer, unreported, is_cut }| {
            let peer = *peer;
            let connection = self.connections.get(peer);
            let (quiet, was_gone) = connection.map_or((LINGER, true), |ended| (ended.quiet, ended.was_gone));
            // What a peer wrote before it went may still be in a socket, but it reads nothing more.
            let is_reading = !was_gone && self.memory.has_lent_to(peer);
            let is_over = quiet >= LINGER && *is_cut || !(is_reading || self.grants.is_held_by(peer));
            if quiet >= LINGER / 2 && !is_over && !mem::replace(is_cut, true) {
                let is_open = |other| self.connections[other].life.is_alive();
                self.sockets.iter_mut().for_each(|sockets| _ = sockets.cut(peer, is_open));
            }
            if is_over {
                self.grants.revoke(peer);
            }
            if let Some(reason) = unreported.take_if(|_| is_over || !is_reading) {
                self.events.push(Event::Failed(peer, reason));
            }
            !is_over
        });
        self.revocations = all;
    }
}
