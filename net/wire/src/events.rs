//! What a transport has yet to hand to its context: events and received packets, in the order that they came.

use std::{collections::VecDeque, mem, ops::Range, ptr::NonNull};

use corewire_btl::{Error, Event, Peer};

use crate::{Buffer, record::Unpacker};

#[derive(Debug)]
enum Item<K> {
    Event(Event),
    /// These bytes of the buffer are whole records.
    Packet(Peer, Buffer<K>, Range<usize>),
}

/// What [`EventQueue::poll`] has found.
#[derive(Debug)]
pub enum Next<K> {
    /// An event for the context.
    Event(Event),
    /// A packet has been read to its end. Here is its buffer, unless that is [pinned](EventQueue::pin).
    Read(Peer, Option<Buffer<K>>),
    /// A packet holds a malformed record, so its peer is to be given up.
    Malformed(Peer, Error),
}

/// The queue. A message is lent in place, and stays until the next poll, the end of its pin, or the queue's drop.
#[derive(Debug)]
pub struct EventQueue<K = ()> {
    items: VecDeque<Item<K>>,
    /// The packet whose messages are being handed over. Its buffer is missing while it is pinned.
    reading: Option<(Peer, Option<Buffer<K>>)>,
    messages: Option<Unpacker>,
    pinned: Option<Buffer<K>>,
}

impl<K> Default for EventQueue<K> {
    fn default() -> Self {
        Self { items: VecDeque::new(), reading: None, messages: None, pinned: None }
    }
}

impl<K> EventQueue<K> {
    /// Adds an event. [`Event::Served`] is not added twice in a row.
    #[inline]
    pub fn push(&mut self, event: Event) {
        if !matches!((&event, self.items.back()), (Event::Served, Some(Item::Event(Event::Served)))) {
            self.items.push_back(Item::Event(event));
        }
    }

    /// Adds the messages in these bytes of `buffer`, which start at a multiple of 8.
    #[inline]
    pub fn push_packet(&mut self, peer: Peer, buffer: Buffer<K>, records: Range<usize>) {
        assert!(records.start.is_multiple_of(8));
        self.items.push_back(Item::Packet(peer, buffer, records));
    }

    /// How many events and packets wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.items.len() + usize::from(self.reading.is_some())
    }

    /// Whether none does.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Drops the messages from `peer`. Their buffers still come back from polls.
    pub fn discard(&mut self, peer: Peer) {
        self.messages.take_if(|_| self.reading.as_ref().is_some_and(|(from, _)| *from == peer));
        for item in &mut self.items {
            match item {
                Item::Packet(from, _, records) if *from == peer => *records = 0..0,
                _ => {}
            }
        }
    }

    /// Takes out the events, and drops the packets that have not been begun.
    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.items.drain(..).filter_map(|item| if let Item::Event(event) = item { Some(event) } else { None })
    }

    /// Keeps the buffer of the message that the last poll lent, if it lent one. The rest of its packet is still read.
    pub fn pin(&mut self) {
        debug_assert!(self.pinned.is_none());
        self.pinned = self.reading.as_mut().and_then(|(_, buffer)| buffer.take());
    }

    /// Ends the pin. Returns its buffer if that is now free. Otherwise a poll will.
    pub fn unpin(&mut self) -> Option<Buffer<K>> {
        match &mut self.reading {
            Some((_, missing @ None)) => mem::replace(missing, self.pinned.take()),
            _ => self.pinned.take(),
        }
    }

    /// The next thing to hand over, or to act on.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Next<K>> {
        if self.reading.is_none() {
            match self.items.pop_front()? {
                Item::Event(event) => return Some(Next::Event(event)),
                Item::Packet(peer, mut buffer, records) => {
                    let records = NonNull::from(&buffer.bytes()[records]);
                    self.reading = Some((peer, Some(buffer)));
                    // SAFETY: they are aligned, and the queue keeps their buffer until the last message has been used.
                    self.messages = Some(unsafe { Unpacker::new(peer, records) });
                }
            }
        }
        match self.messages.as_mut().and_then(Unpacker::next) {
            Some(Ok(message)) => Some(Next::Event(Event::Message(message))),
            Some(Err(fault)) => {
                self.reading.as_ref().map(|&(peer, _)| Next::Malformed(peer, fault.within(peer)))
            }
            None => self.reading.take().map(|(peer, buffer)| Next::Read(peer, buffer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Packets of these peers and lengths. Eight zeroes are an empty message.
    fn queue_of(packets: &[(u32, usize)]) -> EventQueue {
        let mut events = EventQueue::default();
        for &(peer, len) in packets {
            events.push_packet(Peer(peer), Buffer::on_heap(len, ()), 0..len);
        }
        events
    }

    /// A letter for each of the next `count` polls that finds something.
    fn polls(events: &mut EventQueue, count: usize) -> String {
        let letter = |next| match next {
            Next::Event(_) => 'm',
            Next::Read(_, Some(_)) => 'r',
            Next::Read(_, None) => 'p',
            Next::Malformed(..) => '!',
        };
        std::iter::from_fn(|| events.poll()).take(count).map(letter).collect()
    }

    #[test]
    fn every_buffer_comes_back_whether_its_packet_is_read_discarded_or_malformed() {
        let mut events = queue_of(&[(0, 16), (1, 12), (0, 8)]);
        assert_eq!(polls(&mut events, 1), "m");
        events.discard(Peer(0));
        assert_eq!(polls(&mut events, 9), "rm!rr");
    }

    #[test]
    fn a_pinned_buffer_holds_up_no_message_and_comes_back_once() {
        for (meanwhile, is_free, afterwards) in
            [("", false, "mrmr"), ("m", false, "rmr"), ("mp", true, "mr"), ("mpm", true, "r")]
        {
            let mut events = queue_of(&[(0, 16), (0, 8)]);
            assert_eq!(polls(&mut events, 1), "m");
            events.pin();
            assert_eq!(polls(&mut events, meanwhile.len()), meanwhile);
            assert_eq!(events.unpin().is_some(), is_free);
            assert_eq!(polls(&mut events, 9), afterwards);
        }
    }

    #[test]
    fn a_pin_outlasts_a_discard_and_keeps_nothing_if_nothing_is_lent() {
        let mut events = queue_of(&[(0, 16), (1, 8)]);
        assert_eq!(polls(&mut events, 1), "m");
        events.pin();
        events.discard(Peer(0));
        assert_eq!(polls(&mut events, 1), "p");
        assert!(events.unpin().is_some());
        events.pin();
        assert_eq!(polls(&mut events, 9), "mr");
        assert!(events.unpin().is_none());
    }
}
