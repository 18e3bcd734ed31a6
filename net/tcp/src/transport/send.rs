//! Sends and gets. A message is done once the kernel has all of it, since the kernel needs no help to deliver it.

use std::{io, mem};

use corewire_btl::{Access, Event, Outgoing, Peer, Posted, Request, Result, Sent, error};
use corewire_wire::{Vigil, record};
use zerocopy::IntoBytes;

use super::Tcp;
use crate::{
    frame::{GET, Get},
    link::Stage,
    outflow::Flow,
    poller::{Interest, Token},
};

/// From this size on, gathering a message in the kernel is cheaper than packing it first.
const WRITE_THROUGH: usize = 4 << 10;
/// How many chunks a link may write in one turn.
const CHUNKS: usize = 4;

impl Tcp {
    #[inline]
    pub(super) fn send_message(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        if message.size() > record::longest_in(self.pool.size) {
            return Err(error!(Limit, "a message of {} bytes does not fit a buffer", message.size()));
        }
        if !self.make_room(peer, record::size(message.size()))? {
            self.links[peer].owes_room = true;
            return Ok(Sent::Full);
        }
        let link = &mut self.links[peer];
        match &link.stage {
            _ if message.more && self.packing => {
                link.outflow.pack(message, &mut self.pool);
                self.list(peer);
            }
            Stage::Open(socket) if message.size() >= WRITE_THROUGH && link.outflow.is_empty() => {
                self.written.calls += 1;
                let flow = link.outflow.write_through(socket, message, &mut self.pool);
                self.follow_write(peer, flow);
            }
            _ => {
                link.outflow.pack(message, &mut self.pool);
                self.flush(peer, 0);
            }
        }
        let link = &mut self.links[peer];
        if !link.outflow.holds_frames() {
            return link.check().map(|()| Sent::Done);
        }
        link.taken += 1;
        Ok(Sent::Taken)
    }

    /// # Safety
    ///
    /// The local bytes stay valid until the request ends.
    pub(super) unsafe fn post_get(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        let (Access::Get(buffer), None) = (request.access, request.device) else {
            return Ok(Posted::Declined);
        };
        if !self.make_room(peer, record::size(size_of::<Get>()))? || !self.links[peer].inflow.may_get() {
            return Ok(Posted::Full);
        }
        let (loan, offset, len) = (request.registration[0], request.offset, buffer.len() as u64);
        let get = Get { loan: loan.into(), offset: offset.into(), len: len.into() };
        let link = &mut self.links[peer];
        link.outflow.pack_frame(GET, get.as_bytes(), &mut self.pool);
        // SAFETY: the caller's promise.
        unsafe { link.inflow.expect(request.token, buffer) };
        match self.packing && self.pass.is_under_way() {
            true => self.list(peer),
            false => self.flush(peer, 0),
        }
        Ok(Posted::Started)
    }

    /// Whether the outflow takes a frame of `size` bytes, if need be after a write.
    #[inline]
    pub(super) fn make_room(&mut self, peer: Peer, size: usize) -> Result<bool> {
        if self.links.find(peer).is_none_or(|link| link.socket().is_none()) {
            self.need_connection(peer)?;
        }
        let has_room = |this: &Self| {
            let link = &this.links[peer];
            let may_pack = this.packing || !link.outflow.holds_frames();
            may_pack && !link.is_leaving && link.outflow.has_room(size, &this.pool)
        };
        if has_room(self) {
            return Ok(true);
        }
        self.flush(peer, 0);
        self.links[peer].check().map(|()| has_room(self))
    }

    /// Has the link flushed in this pass, or at the start of the next.
    #[inline]
    pub(super) fn list(&mut self, peer: Peer) {
        let link = &mut self.links[peer];
        if !link.is_listed && !link.is_blocked && link.socket().is_some() {
            link.is_listed = true;
            self.to_flush.push(peer);
        }
    }

    /// Gives each listed link a turn.
    #[inline]
    pub(super) fn flush_listed(&mut self) {
        if !self.to_flush.is_empty() {
            self.flush_each_listed();
        }
    }

    fn flush_each_listed(&mut self) {
        let (count, before) = (self.to_flush.len(), self.written.lent_bytes);
        for index in 0..count {
            let peer = self.to_flush[index];
            self.links[peer].is_listed = false;
            self.flush(peer, CHUNKS);
        }
        self.to_flush.drain(..count);
        if self.written.lent_bytes > before {
            self.events.push_back(Event::Served);
        }
    }

    /// The kernel takes bytes again.
    pub(super) fn unblock(&mut self, peer: Peer) {
        let link = &mut self.links[peer];
        if let Stage::Open(socket) = &link.stage
            && link.fault.is_none()
        {
            link.is_blocked = false;
            self.poller.change(socket, Token::Link(peer), Interest::Read);
            self.list(peer);
        }
    }

    /// Writes the link's frames, and up to so many `chunks`, if the kernel may take them.
    #[inline]
    pub(super) fn flush(&mut self, peer: Peer, chunks: usize) {
        let link = &mut self.links[peer];
        if let Stage::Open(socket) = &link.stage
            && !link.is_blocked
            && !link.outflow.is_empty()
        {
            let flow = link.outflow.flush(socket, chunks, &mut self.pool, &mut self.written);
            self.follow_write(peer, flow);
        }
    }

    #[inline]
    fn follow_write(&mut self, peer: Peer, flow: io::Result<Flow>) {
        let link = &mut self.links[peer];
        if link.vigil.is_none() {
            link.vigil = Some(Vigil::default());
            self.poller.wake_within(self.silence.tick());
        }
        if !link.outflow.holds_frames() {
            if link.taken > 0 {
                self.events.push_back(Event::Departed(peer, mem::take(&mut link.taken)));
            }
            if mem::take(&mut link.owes_room) {
                self.events.push_back(Event::Room(peer));
            }
        }
        match flow {
            Ok(Flow::Drained) => {}
            Ok(Flow::Paused) => self.list(peer),
            Ok(Flow::Blocked) => self.block(peer, None),
            Err(cause) => self.block(peer, Some(cause)),
        }
    }

    #[cold]
    pub(super) fn block(&mut self, peer: Peer, fault: Option<io::Error>) {
        self.lose_focus();
        let link = &mut self.links[peer];
        let Stage::Open(socket) = &link.stage else { return };
        link.is_blocked = true;
        match fault {
            None => self.poller.change(socket, Token::Link(peer), Interest::ReadAndWrite),
            // What the peer has sent is still to be read, and only that tells a close from a death.
            Some(cause) => {
                socket.shut();
                link.fault.get_or_insert(cause);
            }
        }
    }
}
