//! Two streams and their outboxes, joined without a socket or a doorbell.

use std::{alloc::Layout, cmp::Ordering, slice};

use corewire_btl::{Outgoing, Sent, params::Config};

use super::new_pool;
use crate::{
    PARAMS,
    fragment::Class,
    layout::Channel,
    outbox::{Outbox, Supplies},
    stream::{Lent, Stream},
};

/// One side of a pair. It points into the other's segment, so the two end together.
pub struct Side {
    pub stream: Stream,
    pub outbox: Outbox,
    pub supplies: Supplies,
}

impl Side {
    /// A pair with the tightest limits that can be set, so that tests soon reach them.
    pub fn pair(rings: usize) -> [Self; 2] {
        let mut config = Config::new(PARAMS.iter().copied()).unwrap();
        config.set("shm_rings", &rings.to_string()).unwrap();
        for (name, value) in [("shm_ring_size", "16k"), ("shm_peer_share", "128k"), ("shm_rotation", "0")] {
            config.set(name, value).unwrap();
        }
        let [mut first, mut second] = [(); 2].map(|()| Self::new(&config));
        first.attach(&second, Ordering::Less);
        second.attach(&first, Ordering::Greater);
        [first, second]
    }

    /// Sends as the transport would.
    pub fn send(&mut self, message: Outgoing<'_>) -> Sent {
        let Self { stream, outbox, supplies } = self;
        match outbox.send(message, stream, supplies) {
            Sent::Scarce => outbox.reclaim(stream, supplies),
            sent => return sent,
        }
        let class = Class::of(message.size()).unwrap();
        if supplies.fragments.is_empty(class) {
            supplies.fragments.grow(class);
        }
        outbox.send(message, stream, supplies)
    }

    /// Gives back the last message, and receives as the transport would.
    pub fn receive(&mut self) -> Option<Lent> {
        self.stream.give_back();
        self.stream.receive().inspect(|lent| _ = self.stream.note_delivery(lent.header))
    }

    /// Returns whether that wrote to the stream.
    pub fn tick(&mut self) -> bool {
        self.outbox.tick(&mut self.stream, &mut self.supplies)
    }

    /// Whether a message was mail.
    pub fn is_mail(&self, lent: &Lent) -> bool {
        self.stream.own().landings().iter().any(|landing| landing.base() == lent.data)
    }

    /// Whether it lies in this side's segment.
    pub fn holds(&self, &Lent { header, data }: &Lent) -> bool {
        let segment = self.supplies.pool.segment().span();
        data >= segment.base() && segment.get(segment.offset_of(data), header.size()).is_some()
    }

    fn new(config: &Config) -> Self {
        // Its half has room for the slabs of every class at once.
        let pool = new_pool(4 << 20);
        let span = pool.take(Layout::from_size_align(Channel::SIZE, Channel::ALIGN).unwrap()).unwrap();
        span.clear();
        let stream = Stream::new(Channel::at(span, 0).unwrap());
        Self { stream, outbox: Outbox::new(), supplies: Supplies::new(pool, config).unwrap() }
    }

    fn attach(&mut self, other: &Self, order: Ordering) {
        self.stream.attach(other.stream.own(), other.supplies.pool.segment().span(), order);
    }
}

/// The bytes of a message that has not been given back.
pub fn bytes(lent: &Lent) -> &[u8] {
    // SAFETY: they stay as they are while they are lent.
    unsafe { slice::from_raw_parts(lent.data.as_ptr(), lent.header.size()) }
}
