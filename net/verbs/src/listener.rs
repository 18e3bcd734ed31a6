//! The datagram queue pair that carries handshake messages. Any of them may be lost.

use std::{collections::VecDeque, iter};

use corewire_btl::Result;
use corewire_ibverbs_sys::ibv_ah_attr;
use corewire_wire::{Pool, handshake};

use crate::{
    address::Card,
    connection::PairNumbers,
    nic::{AddressHandle, Failure, Operation, Purpose, QueuePair, Queues, Work, WorkId},
    slab::{self, Buffer, Key},
};

/// The device puts a global route header, or room for one, in front of each datagram.
const HEADER: usize = 40;
/// Within the smallest MTU.
const BUFFER: usize = (HEADER + handshake::size::<Card, PairNumbers>()).next_multiple_of(64);

pub struct Listener {
    pair: QueuePair,
    /// What the sends in flight are using, oldest first.
    sending: VecDeque<(Buffer, AddressHandle)>,
    /// Those that are posted, by index.
    receives: Vec<Buffer>,
    pool: Pool<Key>,
    queues: Queues,
}

impl Listener {
    /// The memory in one of this `depth`.
    pub const fn bytes(depth: usize) -> usize {
        2 * depth * BUFFER
    }

    /// One that can have `depth` messages in flight each way.
    pub fn new(queues: &Queues, depth: usize) -> Result<Self> {
        let mut pool = slab::pool(&queues.device, 2 * depth, BUFFER)?;
        let (pair, receives) =
            (QueuePair::datagram(queues, depth)?, iter::from_fn(|| pool.take()).take(depth).collect());
        let listener = Self { pair, sending: VecDeque::new(), receives, pool, queues: queues.clone() };
        (0..depth as u32).try_for_each(|index| listener.listen(index)).map(|()| listener)
    }

    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    /// Sends to the listener with this `number`. False means that there is no room until one is [sent](Self::sent).
    pub fn send(&mut self, path: ibv_ah_attr, number: u32, message: &[u8]) -> Result<bool> {
        if self.pool.free() == 0 {
            return Ok(false);
        }
        let handle = AddressHandle::create(&self.queues.device, path)?;
        let mut buffer = self.pool.take().expect("one is free");
        buffer.bytes()[..message.len()].copy_from_slice(message);
        let (operation, local) = (Operation::SendTo(&handle, number), slab::span(&buffer, message.len()));
        let work =
            Work { id: WorkId(Purpose::HandshakeSend, 0), operation, local, inline: false, signalled: true };
        // SAFETY: the buffer was free, and it and the handle are kept until the completion.
        if let Err(error) = unsafe { self.pair.post([work].into_iter()) } {
            self.pool.give(buffer);
            return Err(error);
        }
        self.sending.push_back((buffer, handle));
        Ok(true)
    }

    /// Takes the completion of a send.
    pub fn sent(&mut self, outcome: Result<(), Failure>) -> Result<()> {
        self.pool.extend(self.sending.pop_front().map(|(buffer, _)| buffer));
        outcome.or_else(|failure| {
            log::debug!("verbs: a handshake message was not sent ({failure})");
            self.pair.resume()
        })
    }

    /// Takes the completion of a receive of `len` bytes into the buffer at `index`, and gives the datagram.
    pub fn received(&mut self, index: u32, len: usize) -> Result<Vec<u8>> {
        let datagram = self.receives[index as usize].bytes().get(HEADER..len).unwrap_or_default().to_vec();
        self.listen(index).map(|()| datagram)
    }

    fn listen(&self, index: u32) -> Result<()> {
        let bytes = slab::span(&self.receives[index as usize], BUFFER);
        // SAFETY: nothing else uses the buffer, and it outlives the queue pair.
        unsafe { self.pair.receive(WorkId(Purpose::HandshakeReceive, index), bytes) }
    }
}
