//! The events that wait to be handed over, and the buffer that the last message was lent from.

use std::{collections::VecDeque, ptr::NonNull};

use corewire_btl::{Error, Event, Peer};
use corewire_wire::record::Unpacker;
use zerocopy::IntoBytes;

use super::pool::{Buffer, Pool};

#[derive(Debug)]
enum Item {
    Event(Event),
    Records(Peer, Buffer),
}

/// A message that it hands over stays in place until the next call of [`next`](Self::next).
#[derive(Debug, Default)]
pub struct Delivery {
    queue: VecDeque<Item>,
    /// Reads `lent`.
    unpacker: Option<Unpacker>,
    lent: Option<Buffer>,
}

impl Delivery {
    #[inline]
    pub fn push(&mut self, event: Event) {
        self.queue.push_back(Item::Event(event));
    }

    #[inline]
    pub fn push_records(&mut self, peer: Peer, records: Buffer) {
        self.queue.push_back(Item::Records(peer, records));
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.unpacker.is_none()
    }

    /// Forgets the messages from `peer`.
    pub fn discard(&mut self, peer: Peer) {
        self.queue.retain(|item| !matches!(item, Item::Records(from, _) if *from == peer));
        self.unpacker.take_if(|unpacker| unpacker.peer() == peer);
    }

    /// The next event, or the peer whose records are malformed. Buffers go back to `pool` empty.
    #[inline(always)]
    pub fn next(&mut self, pool: &mut Pool) -> Option<Result<Event, (Peer, Error)>> {
        loop {
            if let Some(unpacker) = &mut self.unpacker {
                match unpacker.next() {
                    Some(Ok(message)) => return Some(Ok(Event::Message(message))),
                    Some(Err(fault)) => return Some(Err((unpacker.peer(), fault))),
                    None => self.unpacker = None,
                }
            }
            if let Some(mut buffer) = self.lent.take() {
                buffer.clear();
                pool.give(buffer);
            }
            match self.queue.pop_front()? {
                Item::Event(event) => return Some(Ok(event)),
                Item::Records(peer, records) => {
                    let records = NonNull::from(self.lent.insert(records).as_bytes());
                    // SAFETY: words are aligned, and `lent` is left alone until the unpacker has gone.
                    self.unpacker = Some(unsafe { Unpacker::new(peer, records) });
                }
            }
        }
    }
}
