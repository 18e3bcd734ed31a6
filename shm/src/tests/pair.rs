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

    /// Sends by the path that the transport would choose.
    pub fn send(&mut self, message: Outgoing<'_>) -> Sent {
        let Self { stream, outbox, supplies } = self;
        if !outbox.takes_inline(message.size(), stream, supplies) {
            return self.send_in_fragment(message);
        }
        if outbox.send_inline(message, stream, supplies) { Sent::Done } else { Sent::Full }
    }

    /// Sends in a fragment, however short the message is.
    pub fn send_in_fragment(&mut self, message: Outgoing<'_>) -> Sent {
        let Self { stream, outbox, supplies } = self;
        let (class, lead) = (Class::of(message.size()).unwrap(), message.header.len());
        if !outbox.admits(class, stream, supplies) {
            return Sent::Full;
        }
        if supplies.fragments.is_empty(class) {
            outbox.reclaim(stream, supplies);
        }
        if supplies.fragments.is_empty(class) {
            supplies.fragments.grow(class);
        }
        let Some(fragment) = supplies.fragments.take(class) else { return Sent::Scarce };
        fragment.message(lead).fill(message.header, message.payload);
        outbox.post(fragment, lead, message.envelope(), stream, supplies);
        Sent::Done
    }

    #[cfg(not(loom))]
    pub fn tick(&mut self) {
        self.outbox.tick(&mut self.stream, &mut self.supplies);
    }

    fn new(config: &Config) -> Self {
        let pool = new_pool(2 << 20);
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
    unsafe { slice::from_raw_parts(lent.data.as_ptr(), lent.envelope.len as usize) }
}
