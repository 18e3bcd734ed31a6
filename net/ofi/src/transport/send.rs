//! Packs messages, and gives packets to the provider.
//!
//! A connection holds at most one packet back: for a burst to join, or until it has credit and the provider has room.

use std::fmt::Display;

use corewire_btl::{Outgoing, Peer, Result, Sent, error};
use corewire_fabric::{Buffer, Code, Endpoint, Local, sys::*};
use corewire_wire::{
    Control,
    params::CONTROL_BUFFER,
    record::{self, MESSAGE},
};
use zerocopy::IntoBytes;

use super::{Open, close::LINGER, poll::now};
use crate::{
    packet::{HEADER, Header, Kind},
    task::{Content, Task},
};

/// With more bytes than this on their way to a peer, or behind a request, a send is complete only when the peer's
/// provider has it. Once a socket is full, the TCP providers complete a plain send that they have only buffered.
const TRUSTED_BYTES: usize = 64 << 10;

impl Open {
    #[inline]
    pub(super) fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        let connection = self
            .connections
            .get_mut(peer)
            .ok_or_else(|| error!(Invalid, "ofi is not connected to {peer}"))?;
        let joined = self.packs && connection.outgoing.queue.append(MESSAGE, message);
        if !joined && !self.start_packet(peer, message)? {
            self.connections.schedule(peer);
            return Ok(self.connections[peer].outgoing.queue.refuse());
        }
        if !(message.more && self.packs) && self.flush(peer) {
            // A provider that only had to write to a socket has finished by now.
            self.poll_completions();
            let connection = &mut self.connections[peer];
            if connection.life.is_alive() && connection.outgoing.queue.accept() == Sent::Done {
                return Ok(Sent::Done);
            }
        }
        self.connections.schedule(peer);
        Ok(Sent::Taken)
    }

    /// Holds a new packet with `message` in it, unless the last one cannot go.
    #[inline]
    fn start_packet(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<bool> {
        if self.connections[peer].holds_data() && !self.flush(peer) {
            return Ok(false);
        }
        self.connections[peer].life.check()?;
        let needed = HEADER + record::size(message.size());
        if needed > self.packet_size {
            return Err(error!(Invalid, "a message of {} bytes is too long for ofi", message.size()));
        }
        let may_be_joined = self.packs && (message.more || !self.connections[peer].is_clear());
        // With no memory for more buffers, one of those in use will come back.
        let Ok(buffer) = self.take_buffer(if may_be_joined { self.packet_size } else { needed }) else {
            return Ok(false);
        };
        let queue = &mut self.connections[peer].outgoing.queue;
        queue.push(Some(buffer), self.port.prefix + HEADER, false);
        Ok(queue.append(MESSAGE, message))
    }

    /// A buffer with room for `len` bytes after the prefix. `len` is at most the size of a packet.
    #[inline]
    pub(super) fn take_buffer(&mut self, len: usize) -> Result<Buffer> {
        self.port.take(len).map_or_else(|| self.grow(len), Ok)
    }

    #[cold]
    fn grow(&mut self, len: usize) -> Result<Buffer> {
        let count = if len > CONTROL_BUFFER { 8 } else { 64 };
        let mut grow = || self.port.grow(len, count, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
        let grown = grow().or_else(|code| if self.memory.cache.evict_idle() { grow() } else { Err(code) });
        grown.map_err(|code| {
            error!(Limit, "cannot register {count} packet buffers: {code} (check ulimit -l)")
        })?;
        self.take_buffer(len)
    }

    /// Returns whether there was a held packet, and it has gone to the provider.
    #[inline]
    fn flush(&mut self, peer: Peer) -> bool {
        let connection = &mut self.connections[peer];
        let (is_clear, index) = (connection.is_clear(), connection.outgoing.queue.posted());
        let Some(packet) = connection.outgoing.queue.last_held().filter(|_| is_clear) else { return false };
        let (buffer, len) = (packet.buffer.take().expect("a held packet has its buffer"), packet.len);
        let content = Content::Data(connection.outgoing.next());
        let may_be_full = connection.outgoing.unread_bytes + len > TRUSTED_BYTES || connection.requests > 0;
        let flags = if may_be_full { FI_TRANSMIT_COMPLETE } else { 0 };
        if let Err(buffer) = self.transmit(peer, Kind::Data, (buffer, len), content, flags) {
            self.connections[peer].outgoing.queue.packet(index).buffer = Some(buffer);
            return false;
        }
        self.connections[peer].outgoing.post();
        self.counters.packets += 1;
        true
    }

    /// Sends a packet that is not data. Returns false if there is no room for it.
    pub(super) fn send_packet(&mut self, peer: Peer, kind: Kind, body: &[u8], content: Content) -> bool {
        let Ok(mut buffer) = self.take_buffer(CONTROL_BUFFER) else { return false };
        let (start, len) = (self.port.prefix + HEADER, self.port.prefix + HEADER + body.len());
        buffer.bytes()[start..len].copy_from_slice(body);
        self.transmit(peer, kind, (buffer, len), content, 0).map_err(|buffer| self.port.give(buffer)).is_ok()
    }

    /// Puts the header on the first `len` bytes of `buffer` and sends them, or gives the buffer back.
    #[inline]
    fn transmit(
        &mut self,
        peer: Peer,
        kind: Kind,
        (mut buffer, len): (Buffer, usize),
        content: Content,
        flags: u64,
    ) -> Result<(), Buffer> {
        let connection = &mut self.connections[peer];
        let Some(destination) = connection.destination.filter(|_| self.allowance > 0) else {
            return Err(buffer);
        };
        let header = Header {
            token: connection.token.unwrap_or_default(),
            sequence: connection.outgoing.next().into(),
            credit: if kind == Kind::Handshake { 0 } else { connection.incoming.owed },
            kind,
        };
        buffer.bytes()[self.port.prefix..][..HEADER].copy_from_slice(header.as_bytes());
        let local = Local::of(&buffer, len);
        // SAFETY: the operation keeps the buffer and the context, and the destination has not been removed.
        let send =
            |endpoint: &Endpoint, context| unsafe { endpoint.send(destination, local, flags, context) };
        if let Err((code, buffer, _)) = self.port.start(buffer, Some(Task::Packet(peer, content)), send) {
            if code != Code::AGAIN {
                self.after_refusal_to_send(peer, code);
            }
            return Err(buffer);
        }
        if header.credit > 0 {
            connection.incoming.owed = 0;
            connection.life.cancel(Control::Probe);
        }
        connection.packets += 1;
        connection.short_since = None;
        self.allowance -= 1;
        self.in_flight += usize::from(!connection.life.is_closed());
        Ok(())
    }

    /// A shortage is waited out, but not for so long that either side would take the silence for a death.
    #[cold]
    fn after_refusal_to_send(&mut self, peer: Peer, code: Code) {
        if !code.is_local_refusal() {
            self.lose(peer, &code);
        } else if !code.is_shortage()
            || now().saturating_sub(*self.connections[peer].short_since.get_or_insert_with(now))
                >= self.silence / 2
        {
            self.fail_locally(peer, &code);
        }
    }

    /// Drains a connection on which a packet cannot be sent, through no fault of the peer's.
    #[cold]
    pub(super) fn fail_locally(&mut self, peer: Peer, cause: &dyn Display) {
        if self.has_gone(peer) {
            self.lose(peer, cause);
        } else {
            self.drain(peer, error!(System, "libfabric cannot send to {peer}: {cause}"));
        }
    }

    /// Has `control` sent when the connection is next served.
    pub(super) fn owe(&mut self, peer: Peer, control: Control) {
        self.connections[peer].life.owe(control);
        self.connections.schedule(peer);
    }

    #[inline]
    pub(super) fn serve_scheduled(&mut self) {
        for _ in 0..self.connections.scheduled().len() {
            self.connections.next_scheduled().into_iter().for_each(|peer| self.serve(peer));
        }
    }

    /// Sends what a connection can, and reports what it has to. It stays scheduled if the provider had no room.
    pub(super) fn serve(&mut self, peer: Peer) {
        self.flush(peer);
        let refused_control = self.connections[peer].life.owes_any() && !self.send_controls(peer);
        let connection = &mut self.connections[peer];
        connection.outgoing.queue.report(peer, !connection.holds_data(), &mut self.events);
        // A mere probe waits for the next tick: each try at a dead peer costs the provider a connection.
        let is_pressing =
            || connection.life.owed().any(|owed| owed != Control::Probe) || connection.incoming.is_overdue();
        if connection.holds_data() && connection.is_clear() || refused_control && is_pressing() {
            self.connections.schedule(peer);
        }
    }

    /// Sends the control messages whose time has come. Returns false if there was no room for one.
    #[cold]
    fn send_controls(&mut self, peer: Peer) -> bool {
        for control in self.connections[peer].life.owed() {
            let connection = &self.connections[peer];
            let (kind, must_wait) = match control {
                Control::Request | Control::Reply => (Kind::Handshake, false),
                _ if connection.token.is_none() => continue,
                Control::Probe => (Kind::Probe, false),
                Control::Close => (Kind::Close, connection.holds_data()),
                // The peer closes its endpoint when it gets this.
                Control::CloseAck | Control::Reset => {
                    (Kind::End, connection.has_requests() && connection.quiet < LINGER / 2)
                }
            };
            if must_wait {
                continue;
            }
            let body = match kind {
                Kind::Handshake => self.handshaker.seal(control, connection.own_token, &connection.life),
                _ => Vec::new(),
            };
            let content = if control == Control::Request { Content::Request } else { Content::Other };
            if !self.send_packet(peer, kind, &body, content) {
                return false;
            }
            self.connections[peer].life.mark_sent(control);
            self.counters.signals += 1;
        }
        true
    }
}
