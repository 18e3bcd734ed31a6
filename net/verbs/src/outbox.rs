//! The sending side of a connection's messages: packs them, rings once for a burst, and signals few.
//!
//! A connection has a few small buffers of its own, so it can always advance. It borrows eager buffers only
//! while it holds fewer than are free, so peers that have stopped cannot take them all.

use std::{collections::VecDeque, mem::take};

use corewire_btl::{Outgoing, Peer, Result, Sent};
use corewire_wire::{params::CONTROL_BUFFER, record};

use crate::{
    nic::{CHAIN, Operation, QueuePair, Remote, Span, Work},
    pool::{Buffer, Pool},
    ticket::Local,
};

/// The immediate word of the empty message that ends a connection.
pub const FAREWELL: u32 = u32::from_be_bytes(*b"bye.");
/// A burst goes to the NIC when it has this many bytes, so that the wire works while the rest is packed.
const BURST: usize = 32 << 10;

/// What the outboxes share.
pub struct Commons {
    /// There is none with eager off.
    pub eager: Option<Pool>,
    pub packing: bool,
    pub doorbells: u64,
}

#[derive(Clone, Copy, Debug)]
enum Storage {
    Own(Buffer),
    Borrowed(Buffer),
}

impl Storage {
    fn buffer(self) -> Buffer {
        let (Self::Own(buffer) | Self::Borrowed(buffer)) = self;
        buffer
    }
}

/// One place in the send queue.
struct Packet {
    operation: Operation<'static>,
    /// An inline packet has none once it is posted.
    storage: Option<Storage>,
    len: usize,
    signalled: bool,
}

pub struct Outbox {
    pub pair: QueuePair,
    own: Pool,
    peer: Peer,
    /// What has not been seen to complete, oldest first. The last `held` are yet to be posted.
    queue: VecDeque<Packet>,
    held: usize,
    held_bytes: usize,
    /// The packets since the last one that was signalled, and the signalled ones in flight.
    unsignalled: usize,
    signals: usize,
    borrowed: usize,
    /// The length of the peer's receive buffers.
    limit: usize,
    /// The messages that were `Taken`: those that are held, and those that have left unreported.
    taken: u32,
    departed: u32,
}

impl Outbox {
    /// The places in the send queue.
    pub const DEPTH: usize = 64;
    /// Messages leave room for a probe and a farewell.
    const FOR_MESSAGES: usize = Self::DEPTH - 2;

    /// `own` has buffers of `CONTROL_BUFFER` bytes, and the peer's have `limit`.
    pub fn new(peer: Peer, pair: QueuePair, own: Pool, limit: usize) -> Self {
        let queue = VecDeque::with_capacity(Self::DEPTH);
        let (held, held_bytes, unsignalled, signals, borrowed, taken, departed) = Default::default();
        Self {
            pair,
            own,
            peer,
            queue,
            held,
            held_bytes,
            unsignalled,
            signals,
            borrowed,
            limit,
            taken,
            departed,
        }
    }

    /// Takes a message. With `hold` it may wait for the next [`ring`](Self::ring). After `Full`, a completion is due.
    #[inline]
    pub fn send(&mut self, message: &Outgoing<'_>, hold: bool, commons: &mut Commons) -> Result<Sent> {
        let size = record::size(message.size());
        if size > self.limit {
            return Ok(Sent::Scarce);
        }
        while !(commons.packing && self.append(message)) {
            if self.begin_packet(size, hold && commons.packing, commons) {
                assert!(self.append(message), "a message is longer than the transport allows");
                break;
            } else if self.held == 0 {
                return self.refuse(size, commons);
            }
            // That frees the buffers of those that go inline.
            self.ring(commons)?;
        }
        self.held_bytes += size;
        if hold && self.held < CHAIN - 1 && self.held_bytes + size <= BURST {
            self.taken += 1;
            return Ok(Sent::Taken);
        }
        self.ring(commons).map(|()| Sent::Done)
    }

    /// Whether the message that was just `Taken` is the only one that is held.
    pub fn holds_one(&self) -> bool {
        self.taken == 1
    }

    /// How many of the messages that were `Taken` have left since the last call.
    #[inline]
    pub fn departures(&mut self) -> u32 {
        take(&mut self.departed)
    }

    /// Whether a completion is due.
    pub fn is_waiting(&self) -> bool {
        self.signals > 0
    }

    /// Whether the peer's NIC is known to have everything.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Tells the peer that this end is ready.
    pub fn hello(&mut self, commons: &mut Commons) -> Result<()> {
        self.signal(Operation::Send(None), commons)
    }

    /// Tells the peer that nothing follows.
    pub fn farewell(&mut self, commons: &mut Commons) -> Result<()> {
        self.signal(Operation::Send(Some(FAREWELL)), commons)
    }

    /// Makes sure that a completion is due. The peer's NIC answers an empty write with no help from its process.
    pub fn probe(&mut self, commons: &mut Commons) -> Result<()> {
        if self.is_waiting() {
            Ok(())
        } else {
            self.signal(Operation::Write(Remote::default(), None), commons)
        }
    }

    /// Posts the packets that are held, with one doorbell.
    pub fn ring(&mut self, commons: &mut Commons) -> Result<()> {
        if self.held == 0 {
            return Ok(());
        }
        let (first, inline) = (self.queue.len() - take(&mut self.held), self.pair.inline);
        // Others may be waiting for a borrowed buffer, and this side soon will be for its own.
        let is_wanted = |packet: &Packet| match packet.storage {
            Some(Storage::Own(_)) => packet.len > inline && self.own.free() < 3,
            _ => packet.len > inline,
        };
        self.unsignalled += self.queue.len() - first;
        let signalled = self.unsignalled >= Self::DEPTH / 2 || self.queue.range(first..).any(is_wanted);
        let last = self.queue.back_mut().expect("one is held");
        last.signalled |= signalled;
        if last.signalled {
            (self.unsignalled, self.signals) = (0, self.signals + 1);
        }

        let work = |packet: &Packet| Work {
            id: Local::Packet(self.peer).into(),
            operation: packet.operation,
            local: packet.storage.map_or(Span::default(), |storage| storage.buffer().span(0, packet.len)),
            inline: (1..=inline).contains(&packet.len),
            signalled: packet.signalled,
        };
        // SAFETY: a buffer is freed only when its packet has gone inline or completed, or the queue pair is gone.
        unsafe { self.pair.post(self.queue.range(first..).map(work)) }?;
        commons.doorbells += 1;
        for at in first..self.queue.len() {
            if self.queue[at].len <= inline {
                let storage = self.queue[at].storage.take();
                self.free(storage, commons);
            }
        }
        (self.held_bytes, self.departed) = (0, self.departed + take(&mut self.taken));
        Ok(())
    }

    /// Takes a successful completion, which stands for every packet up to the first that was signalled.
    pub fn complete(&mut self, commons: &mut Commons) {
        while let Some(packet) = self.queue.pop_front() {
            self.free(packet.storage, commons);
            if packet.signalled {
                return self.signals -= 1;
            }
        }
    }

    /// Destroys the queue pair, and then returns the buffers that it was using.
    pub fn dismantle(self, commons: &mut Commons) {
        drop(self.pair);
        for packet in self.queue {
            if let (Some(Storage::Borrowed(buffer)), Some(eager)) = (packet.storage, &mut commons.eager) {
                eager.give(buffer);
            }
        }
    }

    /// Adds `message` to the last packet, if that is held and has room.
    #[inline(always)]
    fn append(&mut self, message: &Outgoing<'_>) -> bool {
        let Some(Packet { storage: Some(storage), len, .. }) =
            self.queue.back_mut().filter(|_| self.held > 0)
        else {
            return false;
        };
        // SAFETY: the buffer of a packet that is held is this outbox's alone.
        let bytes = unsafe { storage.buffer().bytes.as_mut() };
        let end = bytes.len().min(self.limit);
        record::pack(&mut bytes[*len..end], message).map(|size| *len += size).is_some()
    }

    /// Holds an empty packet with room for `size` bytes, and for many more if it `will_grow`.
    #[inline]
    fn begin_packet(&mut self, size: usize, will_grow: bool, commons: &mut Commons) -> bool {
        if self.queue.len() >= Self::FOR_MESSAGES {
            return false;
        }
        let eager = commons.eager.as_mut().filter(|eager| eager.free() > self.borrowed);
        let own_will_do = size <= CONTROL_BUFFER && self.own.free() > 0;
        let storage = match eager {
            Some(eager) if will_grow || !own_will_do => {
                self.borrowed += 1;
                eager.take().map(Storage::Borrowed)
            }
            _ if own_will_do => self.own.take().map(Storage::Own),
            _ => return false,
        };
        self.queue.push_back(Packet { operation: Operation::Send(None), storage, len: 0, signalled: false });
        self.held += 1;
        true
    }

    #[cold]
    fn refuse(&mut self, size: usize, commons: &mut Commons) -> Result<Sent> {
        if size > CONTROL_BUFFER && self.borrowed == 0 && self.queue.len() < Self::FOR_MESSAGES {
            return Ok(Sent::Scarce);
        }
        self.probe(commons).map(|()| Sent::Full)
    }

    /// Posts an operation that has no bytes, behind all that is held.
    fn signal(&mut self, operation: Operation<'static>, commons: &mut Commons) -> Result<()> {
        self.queue.push_back(Packet { operation, storage: None, len: 0, signalled: true });
        self.held += 1;
        self.ring(commons)
    }

    #[inline]
    fn free(&mut self, storage: Option<Storage>, commons: &mut Commons) {
        match (storage, &mut commons.eager) {
            (Some(Storage::Own(buffer)), _) => self.own.give(buffer),
            (Some(Storage::Borrowed(buffer)), Some(eager)) => {
                self.borrowed -= 1;
                eager.give(buffer);
            }
            _ => {}
        }
    }
}
