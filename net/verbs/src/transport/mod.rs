//! [`Verbs`]: its state, and the [`Btl`] calls, which the other modules here carry out.

mod connecting;
mod ending;
mod opening;
mod polling;
mod sending;

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

use corewire_btl::{
    Atomic, Attributes, Btl, Directory, Error, Event, Exposure, Identity, Outgoing, Peer, Posted,
    Registration, Request, Result, Sent, Sleep,
};
use zerocopy::IntoBytes;

use self::polling::{Arrival, Reading};
use crate::{
    budget::Budget,
    connection::{Link, Links},
    endpoint::Address,
    inbox::Inbox,
    nic::{Channel, Queues},
    outbox::Commons,
    params::Patience,
    port::Port,
    regions::{Key, Regions},
    requests,
    switchboard::Switchboard,
};

/// The transport for InfiniBand and RoCE.
pub struct Verbs {
    // Fields drop in order, and no memory may go before the queue pairs that use it.
    links: Links,
    switchboard: Switchboard,
    inbox: Inbox,
    commons: Commons,
    regions: Regions,
    queues: Queues,
    channel: std::sync::Arc<Channel>,

    port: Port,
    budget: Budget,
    patience: Patience,
    attributes: Attributes,
    identity: Identity,
    address: Address,
    directory: Directory,

    /// Whose each reliable queue pair is, by its number.
    owners: HashMap<u32, Peer>,
    /// The peers whose connections are being made, are being ended, and hold messages back.
    meeting: Vec<Peer>,
    ending: Vec<Peer>,
    holding: Vec<Peer>,

    /// What a poll hands out: first the packet that it is reading, then the events, then what has arrived.
    reading: Option<Reading>,
    events: VecDeque<Event>,
    arrivals: VecDeque<Arrival>,
    passes: u64,
    is_in_pass: bool,
    next_tick: Instant,
    next_sweep: Instant,
    /// Why nothing can be connected any more.
    breakdown: Option<Error>,
    counts: Counts,
}

#[derive(Debug, Default)]
struct Counts {
    completions: u64,
    arrivals: u64,
    connections: u64,
    strangers: u64,
}

impl Verbs {
    /// Its name in `COREWIRE_TRANSPORTS`.
    pub const NAME: &str = "verbs";
}

// SAFETY: a lent message's buffer is released only by the next poll. A request ends, and `Failed` comes, only at
// its completion or once the queue pairs are destroyed, as `close` also does. Deregistering ends the key at the
// NIC, which checks it for each packet.
unsafe impl Btl for Verbs {
    fn attributes(&self) -> Attributes {
        self.attributes
    }

    fn address(&self) -> Vec<u8> {
        self.address.as_bytes().to_vec()
    }

    fn reaches(&mut self, _: Identity, address: &[u8]) -> Result<()> {
        self.port.place.check_route(&Address::parse(address)?.endpoint.place)
    }

    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        self.reaches(identity, address)?;
        if let link @ Link::Unknown = self.links.get(peer) {
            *link = Link::Known(identity, Address::parse(address)?);
        }
        Ok(())
    }

    fn forget(&mut self, peer: Peer) {
        self.links.forget(peer);
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.expel(peer, reason);
    }

    #[inline]
    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        self.send_message(peer, &message)
    }

    #[inline]
    fn poll(&mut self) -> Option<Event> {
        self.next_event()
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        self.prepare_sleep(sleep);
    }

    unsafe fn register(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        if exposure.bytes.is_empty() {
            return Ok(None);
        }
        match self.regions.expose(exposure) {
            Ok(key) => Ok(Some(key.into())),
            Err(error) if exposure.device.is_some() => Err(error),
            Err(error) => {
                log::debug!("verbs: peers will reach a region by messages: {error}");
                Ok(None)
            }
        }
    }

    unsafe fn deregister(&mut self, registration: &Registration) -> bool {
        self.regions.withdraw(registration.into())
    }

    fn landed(&self, registration: Option<&Registration>) -> u64 {
        self.regions.landed(registration.map(Key::from))
    }

    fn offers_atomics(&self, registration: &Registration) -> bool {
        Key::from(registration).has_atomics
    }

    fn is_native(&mut self, _: Peer, registration: &Registration, atomic: Option<&Atomic>) -> bool {
        atomic.is_none_or(|atomic| {
            self.port.device.has_atomics()
                && Key::from(registration).has_atomics
                && requests::is_native(atomic)
        })
    }

    unsafe fn post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.post_request(peer, request) }
    }

    fn describe(&mut self, peer: Peer) -> String {
        let other = match self.links.get(peer) {
            Link::Known(_, address) => address.endpoint,
            Link::Open(connection) => connection.endpoint,
            Link::Unknown | Link::Gone(_) => return String::new(),
        };
        format!(
            "from {} to {}, MTU {}",
            self.port.name,
            other.place,
            128 << other.mtu.min(self.address.endpoint.mtu)
        )
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let (eager_buffers, eager_bytes) = match &self.commons.eager {
            Some(sends) => (self.budget.receives, self.inbox.bytes() + sends.bytes()),
            None => (0, 0),
        };
        let own = [
            ("doorbells", self.commons.doorbells),
            ("completions", self.counts.completions),
            ("arrivals", self.counts.arrivals),
            ("connections", self.counts.connections),
            ("strangers", self.counts.strangers),
            ("windows", self.regions.windows.opened),
            ("eager_buffers", eager_buffers as u64),
            ("eager_bytes", eager_bytes as u64),
        ];
        own.into_iter().chain(self.regions.cache.counters().named()).collect()
    }

    fn linger(&mut self) -> Option<Peer> {
        self.take_leave()
    }

    fn close(&mut self) {
        self.take_leave();
        self.links.open().into_iter().for_each(|peer| self.bury(peer));
    }
}
