//! The sending side of a connection's messages: packs them, rings one doorbell for a burst, and signals few.
//!
//! A connection has a few small buffers of its own, so it can always advance. It borrows eager buffers only
//! while it holds fewer than are free, so peers that have stopped cannot take them all.

use corewire_btl::{Outgoing, Peer, Result, Sent};
use corewire_wire::{
    Packet, Pool, SendQueue,
    params::CONTROL_BUFFER,
    record::{self, MESSAGE},
};

use crate::{
    nic::{CHAIN, Operation, Purpose, QueuePair, Remote, Span, Work, WorkId},
    slab::{self, Buffer, Key},
};

/// The immediate word of the empty message that ends a connection.
pub const CLOSE: u32 = u32::from_be_bytes(*b"bye.");
/// A burst goes to the NIC when it has this many bytes, so that the wire works while the rest is packed.
const BURST: usize = 32 << 10;

/// What the senders share.
pub struct Shared {
    /// There is none with eager off.
    pub eager: Option<Pool<Key>>,
    pub packing: bool,
    pub doorbells: u64,
}

/// One place in the NIC's send queue.
pub struct Meta {
    operation: Operation<'static>,
    signalled: bool,
}

pub struct Sender {
    pub pair: QueuePair,
    own: Pool<Key>,
    peer: Peer,
    /// What has not been seen to complete. An inline packet has no buffer once it is posted.
    pub queue: SendQueue<Key, Meta>,
    held_bytes: usize,
    /// The packets since the last one that was signalled, and the signalled ones in flight.
    unsignalled: usize,
    signals: usize,
    borrowed: usize,
}

impl Sender {
    /// The places in the send queue.
    pub const DEPTH: usize = 64;
    /// Messages leave room for a probe and a close message.
    const FOR_MESSAGES: usize = Self::DEPTH - 2;

    /// `own` has buffers of `CONTROL_BUFFER` bytes, and the peer's have `limit`.
    pub fn new(peer: Peer, pair: QueuePair, own: Pool<Key>, limit: usize) -> Self {
        let queue = SendQueue::new(limit);
        Self { pair, own, peer, queue, held_bytes: 0, unsignalled: 0, signals: 0, borrowed: 0 }
    }

    /// Takes a message. One that says "more" may wait for the next [`flush`](Self::flush). After `Full`, a completion
    /// is due.
    #[inline]
    pub fn send(&mut self, message: &Outgoing<'_>, shared: &mut Shared) -> Result<Sent> {
        let size = record::size(message.size());
        if size > self.queue.limit() {
            return Ok(Sent::Scarce);
        }
        while !(shared.packing && self.queue.append(MESSAGE, message)) {
            if self.begin_packet(size, message.more && shared.packing, shared) {
                assert!(self.queue.append(MESSAGE, message), "a message is longer than the transport allows");
                break;
            } else if self.queue.held() == 0 {
                return self.refuse(size, shared);
            }
            // That frees the buffers of those that go inline.
            self.flush(shared)?;
        }
        self.held_bytes += size;
        if message.more && self.queue.held() < CHAIN - 1 && self.held_bytes + size <= BURST {
            return Ok(Sent::Taken);
        }
        self.flush(shared).map(|()| self.queue.accept())
    }

    /// Tells the peer that this end is ready.
    pub fn ready(&mut self, shared: &mut Shared) -> Result<()> {
        self.signal(Operation::Send(None), shared)
    }

    /// Tells the peer that nothing follows.
    pub fn close(&mut self, shared: &mut Shared) -> Result<()> {
        self.signal(Operation::Send(Some(CLOSE)), shared)
    }

    /// Makes sure that a completion is due. The peer's NIC answers an empty write with no help from its process.
    pub fn probe(&mut self, shared: &mut Shared) -> Result<()> {
        if self.signals > 0 { Ok(()) } else { self.signal(Operation::Write(Remote::default(), None), shared) }
    }

    /// Posts the packets that are held, with one doorbell.
    pub fn flush(&mut self, shared: &mut Shared) -> Result<()> {
        if self.queue.held() == 0 {
            return Ok(());
        }
        let (held, inline) = (self.queue.posted()..self.queue.packets().len(), self.pair.inline);
        // Others may be waiting for a borrowed buffer, and this side soon will be for its own.
        let is_wanted = |packet: &Packet<Key, Meta>| {
            packet.len > inline && (packet.buffer.as_ref().is_some_and(is_eager) || self.own.free() < 3)
        };
        self.unsignalled += held.len();
        let signalled =
            self.unsignalled >= Self::DEPTH / 2 || self.queue.packets().range(held.clone()).any(is_wanted);
        let last = &mut self.queue.packet(held.end - 1).meta;
        last.signalled |= signalled;
        if last.signalled {
            (self.unsignalled, self.signals) = (0, self.signals + 1);
        }

        let work = |Packet { buffer, len, meta, .. }: &Packet<Key, Meta>| Work {
            id: WorkId(Purpose::Send, self.peer.0),
            operation: meta.operation,
            local: buffer.as_ref().map_or(Span::default(), |buffer| slab::span(buffer, *len)),
            inline: (1..=inline).contains(len),
            signalled: meta.signalled,
        };
        // SAFETY: a buffer is freed only when its packet has gone inline or completed, or the queue pair is gone.
        unsafe { self.pair.post(self.queue.packets().range(held.clone()).map(work)) }?;
        (shared.doorbells, self.held_bytes) = (shared.doorbells + 1, 0);
        for index in held {
            // The NIC needs no progress to deliver it.
            self.queue.post();
            self.queue.depart(index);
            let Packet { buffer, len, .. } = self.queue.packet(index);
            let buffer = buffer.take_if(|_| *len <= inline);
            self.free(buffer, shared);
        }
        Ok(())
    }

    /// Takes a successful completion, which stands for every packet up to the first that was signalled.
    pub fn complete(&mut self, shared: &mut Shared) {
        while let Some(Packet { buffer, meta, .. }) = self.queue.pop_if(|_| true) {
            self.free(buffer, shared);
            if meta.signalled {
                return self.signals -= 1;
            }
        }
    }

    /// Destroys the queue pair, and then returns the buffers that it had borrowed.
    pub fn dismantle(mut self, shared: &mut Shared) {
        drop(self.pair);
        if let Some(eager) = &mut shared.eager {
            eager.extend(self.queue.clear().filter(is_eager));
        }
    }

    /// Holds an empty packet with room for `size` bytes, and for many more if it `will_grow`.
    #[inline]
    fn begin_packet(&mut self, size: usize, will_grow: bool, shared: &mut Shared) -> bool {
        if self.queue.packets().len() >= Self::FOR_MESSAGES {
            return false;
        }
        let eager = shared.eager.as_mut().filter(|eager| eager.free() > self.borrowed);
        let own_will_do = size <= CONTROL_BUFFER && self.own.free() > 0;
        let buffer = match eager {
            Some(eager) if will_grow || !own_will_do => eager.take().inspect(|_| self.borrowed += 1),
            _ if own_will_do => self.own.take(),
            _ => return false,
        };
        self.queue.push(buffer, 0, Meta { operation: Operation::Send(None), signalled: false });
        true
    }

    #[cold]
    fn refuse(&mut self, size: usize, shared: &mut Shared) -> Result<Sent> {
        if size > CONTROL_BUFFER && self.borrowed == 0 && self.queue.packets().len() < Self::FOR_MESSAGES {
            return Ok(Sent::Scarce);
        }
        self.probe(shared).map(|()| Sent::Full)
    }

    /// Posts an operation that has no bytes, behind all that is held.
    fn signal(&mut self, operation: Operation<'static>, shared: &mut Shared) -> Result<()> {
        self.queue.push(None, 0, Meta { operation, signalled: true });
        self.flush(shared)
    }

    #[inline]
    fn free(&mut self, buffer: Option<Buffer>, shared: &mut Shared) {
        match (buffer, &mut shared.eager) {
            (Some(buffer), Some(eager)) if is_eager(&buffer) => {
                self.borrowed -= 1;
                eager.give(buffer);
            }
            (buffer, _) => self.own.extend(buffer),
        }
    }
}

/// Whether it is borrowed, and not a connection's own.
#[inline(always)]
fn is_eager(buffer: &Buffer) -> bool {
    buffer.size() > CONTROL_BUFFER
}
