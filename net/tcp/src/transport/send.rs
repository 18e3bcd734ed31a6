//! Sends and gets. A message is done once the kernel has all of it, since the kernel needs no help to deliver it.

use std::io;

use corewire_btl::{Access, Event, Outgoing, Peer, Posted, Request, Result, Sent, error};
use corewire_wire::{
    Control, Watchdog,
    record::{self, MESSAGE},
};
use zerocopy::IntoBytes;

use super::Tcp;
use crate::{
    frame::{GET, Get},
    keepalive::TICKS,
    poller::{READ, Token, WRITE},
    writer::Flow,
};

/// From this size on, gathering a message in the kernel is cheaper than packing it first.
const WRITE_THROUGH: usize = 4 << 10;
/// How many chunks a connection may write in one turn.
const CHUNKS: usize = 4;

impl Tcp {
    #[inline]
    pub(super) fn send_message(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        if message.size() > record::longest_in(self.pool.size()) {
            return Err(error!(Limit, "a message of {} bytes does not fit a buffer", message.size()));
        }
        if !self.make_room(peer, record::size(message.size()))? {
            return Ok(self.connections[peer].writer.queue.refuse());
        }
        let connection = &mut self.connections[peer];
        match &connection.socket {
            _ if message.more && self.packing => {
                connection.writer.pack(MESSAGE, message, &mut self.pool);
                self.connections.schedule(peer);
                return Ok(Sent::Taken);
            }
            Some(socket) if message.size() >= WRITE_THROUGH && connection.writer.is_empty() => {
                self.written.calls += 1;
                let flow = connection.writer.write_through(socket, message, &mut self.pool);
                let sent = if connection.writer.holds_frames() { Sent::Taken } else { Sent::Done };
                self.follow_write(peer, flow);
                return self.connections[peer].life.check().map(|()| sent);
            }
            _ => connection.writer.pack(MESSAGE, message, &mut self.pool),
        }
        self.write(peer, 0);
        let connection = &mut self.connections[peer];
        let sent = connection.life.check().map(|()| connection.writer.queue.accept());
        self.report(peer);
        sent
    }

    /// # Safety
    ///
    /// The local bytes stay valid until the request ends.
    pub(super) unsafe fn post_get(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        let (Access::Get(buffer), None) = (request.access, request.device) else {
            return Ok(Posted::Declined);
        };
        if !self.make_room(peer, record::size(size_of::<Get>()))? || !self.connections[peer].reader.may_get()
        {
            return Ok(Posted::Full);
        }
        let (loan, offset, len) = (request.registration[0], request.offset, buffer.len() as u64);
        let get = Get { loan: loan.into(), offset: offset.into(), len: len.into() };
        let connection = &mut self.connections[peer];
        connection.writer.pack(GET, &Outgoing::new(0, &[], get.as_bytes()), &mut self.pool);
        // SAFETY: the caller's promise.
        unsafe { connection.reader.expect(request.token, buffer) };
        self.flush(peer, 0);
        Ok(Posted::Started)
    }

    /// Whether the writer takes a frame of `size` bytes, if need be after a write.
    #[inline]
    pub(super) fn make_room(&mut self, peer: Peer, size: usize) -> Result<bool> {
        if self.connections.get(peer).is_none_or(|connection| connection.socket.is_none()) {
            self.need_socket(peer)?;
        }
        let has_room = |this: &Self| {
            let connection = &this.connections[peer];
            let may_pack = this.packing || !connection.writer.holds_frames();
            may_pack && !connection.life.has_sent(Control::Close) && connection.writer.has_room(size)
        };
        if has_room(self) {
            return Ok(true);
        }
        self.flush(peer, 0);
        self.connections[peer].life.check().map(|()| has_room(self))
    }

    /// Gives each scheduled connection a turn.
    #[inline]
    pub(super) fn flush_scheduled(&mut self) {
        let before = self.written.lent_bytes;
        for _ in 0..self.connections.scheduled().len() {
            self.connections.next_scheduled().into_iter().for_each(|peer| self.flush(peer, CHUNKS));
        }
        if self.written.lent_bytes > before {
            self.events.push(Event::Served);
        }
    }

    /// The kernel takes bytes again.
    pub(super) fn unblock(&mut self, peer: Peer) {
        let connection = &mut self.connections[peer];
        if let Some(socket) = connection.socket.as_ref().filter(|_| connection.life.is_alive()) {
            connection.is_blocked = false;
            self.poller.change(socket, Token::Connection(peer), READ);
            self.connections.schedule(peer);
        }
    }

    /// Writes the connection's frames and up to so many `chunks`, if the kernel may take them, and reports that.
    #[inline]
    pub(super) fn flush(&mut self, peer: Peer, chunks: usize) {
        self.write(peer, chunks);
        self.report(peer);
    }

    #[inline]
    fn report(&mut self, peer: Peer) {
        let queue = &mut self.connections[peer].writer.queue;
        queue.report(peer, queue.held() == 0, &mut self.events);
    }

    #[inline]
    fn write(&mut self, peer: Peer, chunks: usize) {
        let connection = &mut self.connections[peer];
        if connection.can_write()
            && let Some(socket) = &connection.socket
        {
            let flow = connection.writer.flush(socket, chunks, &mut self.pool, &mut self.written);
            self.follow_write(peer, flow);
        }
    }

    #[inline]
    fn follow_write(&mut self, peer: Peer, flow: io::Result<Flow>) {
        let connection = &mut self.connections[peer];
        if connection.watchdog.is_none() {
            connection.watchdog = Some(Watchdog::default());
            self.poller.wake_within(self.silence / TICKS);
        }
        match flow {
            Ok(Flow::Drained) => {}
            Ok(Flow::Paused) => self.connections.schedule(peer),
            Ok(Flow::Blocked) => self.block(peer),
            Err(cause) => self.drain(peer, &cause),
        }
    }

    #[cold]
    fn block(&mut self, peer: Peer) {
        self.stop_busy_polling();
        let connection = &mut self.connections[peer];
        if let Some(socket) = &connection.socket {
            connection.is_blocked = true;
            self.poller.change(socket, Token::Connection(peer), READ | WRITE);
        }
    }
}
