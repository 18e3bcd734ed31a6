//! Packs messages, and gives packets to the provider.
//!
//! A link holds at most one packet back: for a burst to join, or until it has credit and the provider has room.

use std::{fmt::Display, mem};

use corewire_btl::{Event, Outgoing, Peer, Result, Sent, error};
use corewire_fabric::{Code, sys::FI_TRANSMIT_COMPLETE};
use corewire_wire::{params::CONTROL_BUFFER, record};
use zerocopy::IntoBytes;

use super::{Open, ending::PARTING, polling::now};
use crate::{
    buffer::{Buffer, Task},
    link::{Held, Signals},
    packet::{HEADER, Header, Kind},
};

/// With more bytes than this on their way to a peer, or behind a request, a send is complete only when the peer's
/// provider has it. Once a socket is full, the TCP providers complete a plain send that they have only buffered.
const TRUSTED_BYTES: usize = 64 << 10;

impl Open {
    #[inline]
    pub(super) fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        let link = self.links.get(peer).ok_or_else(|| error!(Invalid, "ofi is not connected to {peer}"))?;
        let joined = link.held.as_mut().filter(|_| self.packs).is_some_and(|held| held.append(message));
        if !joined && !self.start_packet(peer, message)? {
            self.links[peer].wants_room = true;
            self.links.list(peer);
            return Ok(Sent::Full);
        }
        if !(message.more && self.packs) && self.flush(peer) {
            // A provider that only had to write to a socket has finished by now.
            self.harvest();
            let link = &mut self.links[peer];
            if link.is_open() && link.outflow.claim_last() {
                return Ok(Sent::Done);
            }
        }
        self.links.list(peer);
        Ok(Sent::Taken)
    }

    /// Holds a new packet with `message` in it, unless the last one cannot go.
    #[inline]
    fn start_packet(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<bool> {
        if self.links[peer].held.is_some() && !self.flush(peer) {
            return Ok(false);
        }
        let link = &mut self.links[peer];
        if let Some(reason) = link.ending() {
            return Err(reason.clone());
        }
        let needed = HEADER + record::size(message.size());
        if needed > self.port.packet_size {
            return Err(error!(Invalid, "a message of {} bytes is too long for ofi", message.size()));
        }
        let may_be_joined = self.packs && (message.more || !link.is_clear());
        // With no memory for more buffers, one of those in use will come back.
        let Ok(buffer) = self.port.take(if may_be_joined { self.port.packet_size } else { needed }) else {
            return Ok(false);
        };
        Ok(link.held.insert(Held { buffer, len: self.port.prefix + HEADER, messages: 0 }).append(message))
    }

    /// Returns whether there was a held packet, and it has gone to the provider.
    #[inline]
    fn flush(&mut self, peer: Peer) -> bool {
        let link = &mut self.links[peer];
        let is_clear = link.is_clear();
        let Some(Held { buffer, len, messages }) = link.held.take_if(|_| is_clear) else { return false };
        let task = Task::Data(peer, link.outflow.next());
        let may_be_full = link.outflow.unread_bytes() + len > TRUSTED_BYTES || link.requests > 0;
        let flags = if may_be_full { FI_TRANSMIT_COMPLETE } else { 0 };
        match self.transmit(peer, Kind::Data, (buffer, len), task, flags) {
            Ok(()) => {
                self.links[peer].outflow.post(len, messages);
                self.counters.packets += 1;
                true
            }
            Err(buffer) => {
                self.links[peer].held = Some(Held { buffer, len, messages });
                false
            }
        }
    }

    /// Puts the header on the first `len` bytes of `buffer` and sends them, or gives the buffer back.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        peer: Peer,
        kind: Kind,
        (mut buffer, len): (Buffer, usize),
        task: Task,
        flags: u64,
    ) -> Result<(), Buffer> {
        if self.allowance == 0 {
            return Err(buffer);
        }
        let link = &mut self.links[peer];
        let header = Header {
            route: link.route.unwrap_or_default(),
            sequence: link.outflow.next().into(),
            credit: if kind == Kind::Hello { 0 } else { link.inflow.owed() },
            kind,
        };
        buffer.bytes()[self.port.prefix..][..HEADER].copy_from_slice(header.as_bytes());
        buffer.replace_task(task);
        // SAFETY: the handle is given up, and the destination is removed only when nothing more is to be sent.
        match unsafe { self.port.endpoint.send(link.destination, buffer.first(len), flags, buffer.context()) }
        {
            Ok(()) => {
                if header.credit > 0 {
                    link.inflow.settle();
                    link.owed.remove(Signals::CREDIT);
                }
                link.packets += 1;
                link.short_since = None;
                self.allowance -= 1;
                self.in_flight += usize::from(link.ending().is_none());
                Ok(())
            }
            Err(code) => {
                buffer.replace_task(Task::None);
                if code != Code::AGAIN {
                    self.after_refusal_to_send(peer, code);
                }
                Err(buffer)
            }
        }
    }

    /// A shortage is waited out, but not for so long that either side would take the silence for a death.
    #[cold]
    fn after_refusal_to_send(&mut self, peer: Peer, code: Code) {
        if !code.is_local_refusal() {
            self.lose(peer, &code);
        } else if !code.is_shortage()
            || now().saturating_sub(*self.links[peer].short_since.get_or_insert_with(now)) >= self.silence / 2
        {
            self.fail_locally(peer, &code);
        }
    }

    /// Dooms a link on which a packet cannot be sent, through no fault of the peer's.
    #[cold]
    pub(super) fn fail_locally(&mut self, peer: Peer, cause: &dyn Display) {
        if self.has_gone(peer) {
            self.lose(peer, cause);
        } else {
            self.links[peer].owed = Signals::empty();
            self.doom(peer, error!(System, "libfabric cannot send to {peer}: {cause}"));
        }
    }

    /// Has `signal` sent when the link is next served.
    pub(super) fn signal(&mut self, peer: Peer, signal: Signals) {
        self.links[peer].owed |= signal;
        self.links.list(peer);
    }

    /// Serves every link that has asked for it.
    #[inline]
    pub(super) fn serve_listed(&mut self) {
        if self.links.any_listed() {
            let mut peers = mem::take(&mut self.serving);
            self.links.take_listed(&mut peers);
            peers.drain(..).for_each(|peer| self.serve(peer));
            self.serving = peers;
        }
    }

    /// Sends what a link can, and reports what it has to. It stays listed if the provider had no room.
    pub(super) fn serve(&mut self, peer: Peer) {
        self.flush(peer);
        let refused_signal = !self.links[peer].owed.is_empty() && !self.send_signals(peer);
        let link = &mut self.links[peer];
        let refused_data = link.held.is_some() && link.is_clear();
        if link.ending().is_none() {
            let has_room = link.held.is_none() && mem::take(&mut link.wants_room);
            self.report_departures(peer);
            if has_room {
                self.report(Event::Room(peer));
            }
        }
        // A mere probe waits for the next tick: each try at a dead peer costs the provider a connection.
        let link = &self.links[peer];
        if refused_data || refused_signal && (link.owed != Signals::CREDIT || link.inflow.is_overdue()) {
            self.links.list(peer);
        }
    }

    pub(super) fn report_departures(&mut self, peer: Peer) {
        let departed = self.links[peer].outflow.take_departed();
        if departed > 0 {
            self.report(Event::Departed(peer, departed));
        }
    }

    /// Sends the signals whose time has come. Returns false if there was no room for one.
    #[cold]
    fn send_signals(&mut self, peer: Peer) -> bool {
        let kinds = [
            (Signals::HELLO, Kind::Hello),
            (Signals::WELCOME, Kind::Welcome),
            (Signals::CREDIT, Kind::Credit),
            (Signals::GOODBYE, Kind::Goodbye),
            (Signals::FAREWELL, Kind::Farewell),
        ];
        for (signal, kind) in kinds {
            let link = &mut self.links[peer];
            let must_wait = match kind {
                Kind::Hello => false,
                _ if link.route.is_none() => true,
                Kind::Goodbye => link.held.is_some(),
                // The peer closes its endpoint on hearing this.
                Kind::Farewell => link.has_requests() && link.quiet < PARTING / 2,
                _ => false,
            };
            if !link.owed.contains(signal) || must_wait {
                continue;
            }
            let Ok(mut buffer) = self.port.take(CONTROL_BUFFER) else { return false };
            let body = match kind {
                Kind::Hello => &link.hello,
                Kind::Welcome => link.own_route.as_bytes(),
                _ => &[],
            };
            let (start, len) = (self.port.prefix + HEADER, self.port.prefix + HEADER + body.len());
            buffer.bytes()[start..len].copy_from_slice(body);
            let task = if kind == Kind::Hello { Task::Hello(peer) } else { Task::Signal(peer) };
            if let Err(buffer) = self.transmit(peer, kind, (buffer, len), task, 0) {
                self.port.give(buffer);
                return false;
            }
            let link = &mut self.links[peer];
            (link.owed, link.sent) = (link.owed - signal, link.sent | signal);
            self.counters.signals += 1;
        }
        true
    }
}
