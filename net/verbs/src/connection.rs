//! What the transport knows of one peer, from its address to its end.

use std::{mem, time::Duration};

use corewire_btl::{Peer, Result};
use corewire_ibverbs_sys::ibv_qp_attr;
use corewire_wire::{Lifecycle, RetryTimer, params::CONTROL_BUFFER, random};
use zerocopy::{FromBytes, Immutable, IntoBytes, little_endian::U32};

use crate::{
    address::Card,
    nic::{QueuePair, Queues},
    receiver::Receiver,
    requests::Requests,
    sender::Sender,
    slab,
};

pub struct Connection {
    pub life: Lifecycle,
    pub card: Card,
    /// An idle or closed connection has none.
    pub pairs: Option<Box<Pairs>>,
}

impl Connection {
    /// Its queue pairs, if they carry data.
    #[inline(always)]
    pub fn if_open(&mut self) -> Option<&mut Pairs> {
        self.pairs.as_deref_mut().filter(|_| self.life.is_open())
    }
}

/// What a handshake message says of its sender's queue pairs.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PairNumbers {
    messages: U32,
    requests: U32,
    /// The number of the first packet that each will send.
    sequence: U32,
}

/// The two queue pairs of a connection.
pub struct Pairs {
    pub requests: Requests,
    pub sender: Sender,
    /// Repeats the handshake.
    pub timer: RetryTimer,
    /// Once they are halted: how many have yet to say that they have let go of the shared receives, and when to stop
    /// waiting, since Soft-RoCE never says so.
    pub halted: Option<(u8, Duration)>,
    /// The peer or its NIC has shown life since the last sweep.
    pub was_heard: bool,
    sequence: u32,
    is_paired: bool,
}

impl Pairs {
    /// The completions that one can have due, if all that it has posted is flushed.
    pub const COMPLETIONS: usize = Sender::DEPTH + Requests::DEPTH;

    pub fn new(
        peer: Peer,
        card: &Card,
        timer: RetryTimer,
        queues: &Queues,
        receiver: &Receiver,
    ) -> Result<Self> {
        let mut page = slab::pool(&queues.device, 8, CONTROL_BUFFER)?;
        let cells = page.take().expect("the pool is new");
        let messages = QueuePair::reliable(queues, &receiver.packets, Sender::DEPTH)?;
        let requests = QueuePair::reliable(queues, &receiver.notifications, Requests::DEPTH)?;
        Ok(Self {
            // At random, so that a packet for an earlier owner of the same number is not taken.
            sequence: u32::from_ne_bytes(random()?) >> 8,
            requests: Requests::new(peer, requests, cells),
            sender: Sender::new(peer, messages, page, card.buffer.get() as usize),
            timer,
            halted: None,
            was_heard: true,
            is_paired: false,
        })
    }

    pub fn both(&self) -> [&QueuePair; 2] {
        [&self.sender.pair, &self.requests.pair]
    }

    pub fn numbers(&self) -> PairNumbers {
        let [messages, requests] = self.both().map(|pair| pair.number().into());
        PairNumbers { messages, requests, sequence: self.sequence.into() }
    }

    /// Joins them to the `other` end's, unless that has been done.
    pub fn pair(&mut self, other: PairNumbers, attributes: ibv_qp_attr) -> Result<()> {
        if mem::replace(&mut self.is_paired, true) {
            return Ok(());
        }
        let attributes = ibv_qp_attr { sq_psn: self.sequence, rq_psn: other.sequence.get(), ..attributes };
        self.sender.pair.pair(other.messages.get(), attributes)?;
        self.requests.pair.pair(other.requests.get(), attributes)
    }
}
