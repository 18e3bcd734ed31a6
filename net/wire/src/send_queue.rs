//! The send queue of one connection: packs messages into packets, and counts those that have departed.
//!
//! A packet is first held, so that later messages can join it. It is then posted to the wire, and stays in the queue
//! until the wire is done with it. A message has departed once it needs no further poll to arrive.

use std::{collections::VecDeque, mem};

use corewire_btl::{Event, Outgoing, Peer, Sent};

use crate::{Buffer, EventQueue, record};

/// A run of records that the wire carries as one.
#[derive(Debug)]
pub struct Packet<K, M> {
    /// There is none if the packet has no bytes, or the wire has taken them.
    pub buffer: Option<Buffer<K>>,
    /// How many bytes of the buffer are used, with the transport's header.
    pub len: usize,
    /// The transport's own state.
    pub meta: M,
    /// The messages that end in it, until they depart.
    messages: u32,
}

impl<K, M> Packet<K, M> {
    /// The bytes that are used.
    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        self.buffer.as_mut().map_or(&mut [], |buffer| &mut buffer.bytes()[..self.len])
    }
}

/// Packets, oldest first, with their buffers' key `K` and the transport's state `M`.
#[derive(Debug)]
pub struct SendQueue<K = (), M = ()> {
    packets: VecDeque<Packet<K, M>>,
    /// How many of them are posted. The rest are held.
    posted: usize,
    /// The longest packet that the peer takes.
    limit: usize,
    /// The messages that have yet to depart, and those that have departed unreported.
    waiting: u32,
    departed: u32,
    wants_room: bool,
}

impl<K, M> SendQueue<K, M> {
    /// An empty queue, whose packets have at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { packets: VecDeque::new(), posted: 0, limit, waiting: 0, departed: 0, wants_room: false }
    }

    /// The most bytes in a packet.
    #[inline(always)]
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Every packet.
    #[inline(always)]
    pub fn packets(&self) -> &VecDeque<Packet<K, M>> {
        &self.packets
    }

    /// The packet at `index`.
    #[inline(always)]
    pub fn packet(&mut self, index: usize) -> &mut Packet<K, M> {
        &mut self.packets[index]
    }

    /// How many are posted, which is the index of the first that is held.
    #[inline(always)]
    pub fn posted(&self) -> usize {
        self.posted
    }

    /// How many are held.
    #[inline(always)]
    pub fn held(&self) -> usize {
        self.packets.len() - self.posted
    }

    /// The last packet, if it is held.
    #[inline(always)]
    pub fn last_held(&mut self) -> Option<&mut Packet<K, M>> {
        if self.held() > 0 { self.packets.back_mut() } else { None }
    }

    /// Holds a new packet, whose first `header` bytes are the transport's.
    #[inline(always)]
    pub fn push(&mut self, buffer: Option<Buffer<K>>, header: usize, meta: M) {
        self.packets.push_back(Packet { buffer, len: header, meta, messages: 0 });
    }

    /// Adds a record to the last packet, if that is held and has room. Returns whether it did. The departure of a
    /// record that is no message is not reported.
    #[inline(always)]
    pub fn append(&mut self, kind: u8, body: &Outgoing<'_>) -> bool {
        let limit = self.limit;
        let Some(Packet { buffer: Some(buffer), len, .. }) = self.last_held() else { return false };
        let end = buffer.size().min(limit);
        let Some(size) = record::pack(&mut buffer.bytes()[*len..end], kind, body) else { return false };
        *len += size;
        if kind == record::MESSAGE {
            self.count_message();
        }
        true
    }

    /// Notes that a message ends in the last packet.
    #[inline(always)]
    pub fn count_message(&mut self) {
        self.packets.back_mut().expect("a packet has been pushed").messages += 1;
        self.waiting += 1;
    }

    /// Notes that the first held packet has gone to the wire.
    #[inline(always)]
    pub fn post(&mut self) {
        debug_assert!(self.held() > 0);
        self.posted += 1;
    }

    /// Notes that the messages of the packet at `index` have departed, as those before it have.
    #[inline(always)]
    pub fn depart(&mut self, index: usize) {
        let messages = mem::take(&mut self.packets[index].messages);
        (self.waiting, self.departed) = (self.waiting - messages, self.departed + messages);
    }

    /// Takes the oldest packet if it is posted and the wire `is_done` with it. Its messages have departed.
    #[inline(always)]
    pub fn pop_if(&mut self, is_done: impl FnOnce(&M) -> bool) -> Option<Packet<K, M>> {
        self.packets.front().filter(|packet| self.posted > 0 && is_done(&packet.meta))?;
        self.depart(0);
        self.posted -= 1;
        self.packets.pop_front()
    }

    /// The answer to the send whose message was appended last. One that is done is not reported again.
    #[inline(always)]
    pub fn accept(&mut self) -> Sent {
        if self.waiting > 0 {
            return Sent::Taken;
        }
        self.departed -= 1;
        Sent::Done
    }

    /// The answer to a send that there is no room for.
    pub fn refuse(&mut self) -> Sent {
        self.wants_room = true;
        Sent::Full
    }

    /// Whether a send was refused, and no room has been reported since.
    #[inline(always)]
    pub fn wants_room(&self) -> bool {
        self.wants_room
    }

    /// Reports the messages that have departed, and, if the queue `has_room`, that a refused send is worth trying.
    #[inline(always)]
    pub fn report<E>(&mut self, peer: Peer, has_room: bool, events: &mut EventQueue<E>) {
        if self.departed > 0 {
            events.push(Event::Departed(peer, mem::take(&mut self.departed)));
        }
        if has_room && mem::take(&mut self.wants_room) {
            events.push(Event::Room(peer));
        }
    }

    /// Empties the queue of a connection that has ended, and returns the buffers. Nothing more is reported.
    pub fn clear(&mut self) -> impl Iterator<Item = Buffer<K>> + use<K, M> {
        mem::replace(self, Self::new(self.limit)).packets.into_iter().filter_map(|packet| packet.buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_join_a_held_packet_and_each_departure_is_told_once() {
        let (mut queue, mut events) = (SendQueue::new(40), EventQueue::<()>::default());
        let message = Outgoing::new(0, b"", b"12345678");
        queue.push(Some(Buffer::on_heap(64, ())), 8, ());
        assert_eq!([(); 3].map(|()| queue.append(record::MESSAGE, &message)), [true, true, false]);
        assert_eq!((queue.accept(), queue.refuse()), (Sent::Taken, Sent::Full));
        assert!(queue.pop_if(|()| true).is_none());
        queue.post();
        assert!(
            !queue.append(record::MESSAGE, &Outgoing::new(0, b"", b"")) && queue.pop_if(|()| true).is_some()
        );
        assert_eq!(queue.accept(), Sent::Done);
        for has_room in [false, true, true] {
            queue.report(Peer(0), has_room, &mut events);
        }
        assert_eq!(
            events.take_events().map(|event| format!("{event:?}")).collect::<String>(),
            "Departed(Peer(0), 1)Room(Peer(0))"
        );
    }
}
