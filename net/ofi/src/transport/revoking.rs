//! Ends peers' access to this side's memory: by [grants](crate::grants) while a link is open, and once it has ended,
//! by breaking its connection.

use std::mem;

use corewire_btl::{Error, Event, Peer, Request, Result, error};
use corewire_wire::params::CONTROL_BUFFER;
use zerocopy::{IntoBytes, TryFromBytes};

use super::{Open, ending::PARTING};
use crate::{
    buffer::Task,
    grants::{Name, Note, Verb, Verdict},
    memory::Target,
    packet::{HEADER, Kind},
};

/// A peer asks for one grant at a time, so only a flood makes this many answers wait.
const MOST_NOTES: usize = 1 << 20;

/// A link that has ended while its peer had a grant or a loan.
#[derive(Debug)]
pub struct Severance {
    peer: Peer,
    /// Its failure, until that is reported. The context then gives lent memory back to the user.
    unreported: Option<Error>,
    is_cut: bool,
}

impl Open {
    /// Whether `request` may start. If its grant is pending, it has been asked for.
    pub(super) fn vet_request(&mut self, peer: Peer, request: &Request) -> Verdict {
        let target = Target::from(&request.registration);
        if !mem::replace(&mut self.links[peer].has_told_port, true)
            && let Some(port) = self.sockets.as_mut().and_then(|sockets| sockets.port_towards(peer))
        {
            self.grants.tell(peer, Verb::Port, Name::new(port.into(), 0));
        }
        // A loan lasts until its borrower says that it has finished.
        let needs_grant = !request.lent && request.access.size() >= self.port.memory.granted_from;
        let (region, address) = (target.name(), target.address.wrapping_add(request.offset));
        let verdict = match needs_grant.then(|| self.grants.claim(peer, region)) {
            Some(Verdict::Granted) if !self.grants.covers(peer, region, address, &request.access) => {
                Verdict::Forbidden
            }
            verdict => verdict.unwrap_or(Verdict::Granted),
        };
        self.send_notes();
        verdict
    }

    /// Ends a region or a loan, unless it may be in use. Returns whether it has.
    pub(super) fn withdraw(&mut self, target: Target) -> bool {
        if self.port.memory.close(target) {
            self.grants.recall(target.name());
            self.send_notes();
        }
        self.grants.retire(target.name()) && self.port.memory.withdraw(target)
    }

    pub(super) fn hear_note(&mut self, peer: Peer, body: &[u8]) -> Result<()> {
        let note = Note::try_read_from_bytes(body).map_err(|_| error!(Protocol, "its note is malformed"))?;
        if self.grants.notes.len() >= MOST_NOTES {
            return Err(error!(Protocol, "it asks for grants without reading the answers"));
        }
        match (note.verb, &mut self.sockets) {
            (Verb::Port, Some(sockets)) => sockets.add_caller(peer, note.region.number.get() as u16),
            _ => self.grants.hear(peer, note, self.port.memory.terms(note.region)),
        }
        // A request or a deregistration may be waiting for it, so there must be a pass before the next sleep.
        self.report(Event::Served);
        Ok(())
    }

    /// Sends as many as the provider has room for.
    #[inline]
    pub(super) fn send_notes(&mut self) {
        if self.grants.notes.is_empty() {
            return;
        }
        for _ in 0..self.grants.notes.len() {
            let Some((peer, note)) = self.grants.notes.pop_front() else { break };
            if self.links.get(peer).is_some_and(|link| link.is_open()) && !self.send_note(peer, note) {
                self.grants.notes.push_back((peer, note));
            }
        }
        // Some providers send only while they make progress, and the user may now stop calling.
        self.port.endpoint.nudge();
    }

    fn send_note(&mut self, peer: Peer, note: Note) -> bool {
        // An ask can pass the welcome that has its sender's route.
        let buffer = self.links[peer].route.and_then(|_| self.port.take(CONTROL_BUFFER).ok());
        let Some(mut buffer) = buffer else { return false };
        let (start, len) = (self.port.prefix + HEADER, self.port.prefix + HEADER + size_of::<Note>());
        buffer.bytes()[start..len].copy_from_slice(note.as_bytes());
        let sent = self.transmit(peer, Kind::Note, (buffer, len), Task::Signal(peer), 0);
        sent.map_err(|buffer| self.port.give(buffer)).is_ok()
    }

    /// Reports that the link to `peer` has ended: now, or once the provider can no longer read what was lent to it.
    #[cold]
    pub(super) fn sever(&mut self, peer: Peer, reason: Error) {
        self.grants.abandon(peer);
        self.severances.push(Severance { peer, unreported: Some(reason), is_cut: false });
        self.pursue_severances();
    }

    /// Reports every failure that has been held back, as the endpoint is about to close.
    pub(super) fn report_severed(&mut self) {
        for Severance { peer, unreported, .. } in mem::take(&mut self.severances) {
            unreported.into_iter().for_each(|reason| self.report(Event::Failed(peer, reason)));
        }
    }

    /// A transfer that was under way has half of the parting time to end by itself, and the provider has the other half
    /// to find its connection broken. Only time in which this side polls is counted.
    #[cold]
    pub(super) fn pursue_severances(&mut self) {
        let mut all = mem::take(&mut self.severances);
        all.retain_mut(|Severance { peer, unreported, is_cut }| {
            let peer = *peer;
            let (quiet, was_gone) =
                self.links.get(peer).map_or((PARTING, true), |link| (link.quiet, link.was_gone));
            // What a peer wrote before it went may still be in a socket, but it reads nothing more.
            let is_reading = !was_gone && self.port.memory.has_lent_to(peer);
            let is_over = quiet >= PARTING && *is_cut || !(is_reading || self.grants.is_held_by(peer));
            if quiet >= PARTING / 2 && !is_over && !mem::replace(is_cut, true) {
                let is_open = |other| self.links[other].is_open();
                self.sockets.iter_mut().for_each(|sockets| _ = sockets.cut(peer, is_open));
            }
            if is_over {
                self.grants.revoke(peer);
            }
            if let Some(reason) = unreported.take_if(|_| is_over || !is_reading) {
                self.report(Event::Failed(peer, reason));
            }
            !is_over
        });
        self.severances = all;
    }
}
