//! The datagram queue pair that carries greetings. Any of them may be lost.

use std::collections::VecDeque;

use corewire_btl::Result;
use corewire_ibverbs_sys::ibv_ah_attr;

use crate::{
    greeting::Greeting,
    nic::{AddressHandle, Failure, Operation, QueuePair, Queues, Work},
    pool::{Buffer, Pool},
    ticket::{Local, Receive},
};

/// The device puts a global route header, or room for one, in front of each datagram.
const HEADER: usize = 40;
/// Within the smallest MTU.
const BUFFER: usize = (HEADER + size_of::<Greeting>()).next_multiple_of(64);

pub struct Switchboard {
    pair: QueuePair,
    /// What the sends in flight are using, oldest first.
    sending: VecDeque<(Buffer, AddressHandle)>,
    pool: Pool,
    queues: Queues,
}

impl Switchboard {
    /// The memory in one of this `depth`.
    pub const fn bytes(depth: usize) -> usize {
        2 * depth * BUFFER
    }

    /// One that can have `depth` greetings in flight each way.
    pub fn new(queues: &Queues, depth: usize) -> Result<Self> {
        let mut board = Self {
            pair: QueuePair::datagram(queues, depth)?,
            sending: VecDeque::new(),
            pool: Pool::new(&queues.device, 2 * depth, BUFFER)?,
            queues: queues.clone(),
        };
        for _ in 0..depth {
            let buffer = board.pool.take().expect("half are for receiving");
            board.listen(buffer)?;
        }
        Ok(board)
    }

    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    /// Sends to the switchboard with this `number`. False means that there is no room until one is [sent](Self::sent).
    pub fn send(&mut self, path: ibv_ah_attr, number: u32, greeting: Greeting) -> Result<bool> {
        if self.pool.free() == 0 {
            return Ok(false);
        }
        let handle = AddressHandle::new(&self.queues.device, path)?;
        let buffer = self.pool.take().expect("one is free");
        let (operation, local) = (Operation::SendTo(&handle, number), buffer.span(0, size_of::<Greeting>()));
        let work = Work { id: Local::Greeting.into(), operation, local, inline: false, signalled: true };
        // SAFETY: the buffer was free, and it and the handle are kept until the completion.
        let posted = unsafe {
            buffer.bytes.cast().write(greeting);
            self.pair.post([work].into_iter())
        };
        posted.inspect_err(|_| self.pool.give(buffer))?;
        self.sending.push_back((buffer, handle));
        Ok(true)
    }

    /// Takes the completion of a send.
    pub fn sent(&mut self, outcome: Result<(), Failure>) -> Result<()> {
        if let Some((buffer, _)) = self.sending.pop_front() {
            self.pool.give(buffer);
        }
        outcome.or_else(|failure| {
            log::debug!("verbs: a greeting was not sent ({failure})");
            self.pair.resume()
        })
    }

    /// Takes the completion of a receive of `len` bytes into the buffer at `index`, and gives the datagram.
    pub fn received(&mut self, index: u32, len: usize) -> Result<Vec<u8>> {
        let buffer = self.pool.get(index);
        // SAFETY: the device has given the buffer back.
        let datagram = unsafe { buffer.bytes.as_ref() }.get(HEADER..len).unwrap_or_default().to_vec();
        self.listen(buffer).map(|()| datagram)
    }

    fn listen(&mut self, buffer: Buffer) -> Result<()> {
        // SAFETY: nothing else uses the buffer, and the pool outlives the queue pair.
        unsafe { self.pair.receive(Receive::Greeting(buffer.index).into(), buffer.span(0, BUFFER)) }
    }
}
