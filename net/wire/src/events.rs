//! What a transport has yet to hand to its context: events and received packets, in the order that they came.

use std::{collections::VecDeque, ops::Range, ptr::NonNull};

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
    /// A packet has been read to its end, so its buffer is free.
    Read(Peer, Buffer<K>),
    /// A packet holds a malformed record, so its peer is to be given up.
    Malformed(Peer, Error),
}

/// The queue. A message is lent in place, and stays until the next poll or the queue's drop.
#[derive(Debug)]
pub struct EventQueue<K = ()> {
    items: VecDeque<Item<K>>,
    /// The packet whose messages are being handed over.
    reading: Option<(Peer, Buffer<K>)>,
    messages: Option<Unpacker>,
}

impl<K> Default for EventQueue<K> {
    fn default() -> Self {
        Self { items: VecDeque::new(), reading: None, messages: None }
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

    /// The next thing to hand over, or to act on.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Next<K>> {
        if self.reading.is_none() {
            match self.items.pop_front()? {
                Item::Event(event) => return Some(Next::Event(event)),
                Item::Packet(peer, buffer, records) => {
                    let records = NonNull::from(&self.reading.insert((peer, buffer)).1.bytes()[records]);
                    // SAFETY: they are aligned, and `reading` is left alone until the last message has been used.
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

    #[test]
    fn every_buffer_comes_back_whether_its_packet_is_read_discarded_or_malformed() {
        let mut events = EventQueue::default();
        // Eight zeroes are an empty message.
        for (peer, len) in [(0, 16), (1, 12), (0, 8)] {
            events.push_packet(Peer(peer), Buffer::on_heap(len, ()), 0..len);
        }
        let next = |events: &mut EventQueue| match events.poll()? {
            Next::Event(_) => Some('m'),
            Next::Read(..) => Some('r'),
            Next::Malformed(..) => Some('!'),
        };
        assert_eq!(next(&mut events), Some('m'));
        events.discard(Peer(0));
        assert_eq!(std::iter::from_fn(|| next(&mut events)).collect::<String>(), "rm!rr");
    }
}
