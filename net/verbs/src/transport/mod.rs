//! [`Verbs`]: its state, and the [`Btl`] calls, which the other modules here carry out.

mod close;
mod connect;
mod open;
mod poll;
mod send;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use corewire_btl::{
    Atomic, Attributes, Btl, Error, Event, Exposure, Identity, Outgoing, Peer, Posted, Registration, Request,
    Result, Sent, Sleep, error,
};
use corewire_ibverbs_sys::ibv_qp_attr;
use corewire_wire::{Address, EventQueue, Table, handshake::Handshaker};

use crate::{
    address::Card,
    budget::Budget,
    connection::Connection,
    listener::Listener,
    nic::{Channel, Queues},
    port::Port,
    receiver::Receiver,
    regions::{Key, Regions},
    requests,
    sender::Shared,
    slab,
};

/// The transport for InfiniBand and RoCE.
pub struct Verbs {
    // Fields drop in order, and no memory may go before the queue pairs that use it.
    /// Those that are scheduled hold messages back.
    connections: Table<Connection>,
    listener: Listener,
    receiver: Receiver,
    shared: Shared,
    regions: Regions,
    queues: Queues,
    channel: std::sync::Arc<Channel>,

    port: Port,
    budget: Budget,
    silence: Duration,
    retrying: ibv_qp_attr,
    attributes: Attributes,
    handshaker: Handshaker<Card>,

    /// Whose each reliable queue pair is, by its number.
    owners: HashMap<u32, Peer>,
    /// How many connections are waiting for their halted queue pairs to drain.
    halted: usize,

    events: EventQueue<slab::Key>,
    passes: u64,
    is_in_pass: bool,
    opened: Instant,
    next_tick: Duration,
    next_sweep: Duration,
    /// Why nothing can be connected any more.
    fatal: Option<Error>,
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

    fn now(&self) -> Duration {
        self.opened.elapsed()
    }
}

// SAFETY: a lent message's buffer is released only by the next poll. A request ends, and `Failed` comes, only at
// its completion or once the queue pairs are destroyed, as `close` also does. Deregistering ends the key at the
// NIC, which checks it for each packet.
unsafe impl Btl for Verbs {
    fn attributes(&self) -> Attributes {
        self.attributes
    }

    fn address(&self) -> Vec<u8> {
        self.handshaker.address.encode()
    }

    fn reaches(&mut self, _: Identity, address: &[u8]) -> Result<()> {
        self.port.place.check_route(&Address::<Card>::parse(address)?.card.place)
    }

    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        self.reaches(identity, address)?;
        let Address { secret, card } = Address::parse(address)?;
        self.add_peer(peer, identity, card).life.learn_secret(secret);
        Ok(())
    }

    fn forget(&mut self, peer: Peer) {
        if self.connections.get(peer).is_some_and(|connection| connection.pairs.is_none()) {
            self.connections.remove(peer);
        }
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.abort(peer, reason);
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
        let has_atomics = || self.port.device.has_atomics() && Key::from(registration).has_atomics;
        atomic.is_none_or(|atomic| has_atomics() && requests::is_native(atomic))
    }

    unsafe fn post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.post_request(peer, request) }
    }

    fn describe(&mut self, peer: Peer) -> String {
        let connection = self.connections.get(peer).filter(|connection| !connection.life.is_closed());
        let Some(Connection { card, .. }) = connection else { return String::new() };
        let mtu = 128 << card.mtu.min(self.handshaker.address.card.mtu);
        format!("from {} to {}, MTU {mtu}", self.port.name, card.place)
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let eager_buffers = if self.budget.is_eager { self.budget.receives } else { 0 };
        let eager_bytes = (eager_buffers + self.budget.sends()) * self.budget.buffer;
        let own = [
            ("doorbells", self.shared.doorbells),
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
        self.close_connections()
    }

    fn close(&mut self) {
        self.close_connections();
        for peer in self.connected_peers() {
            self.connections[peer].life.drain(error!(Cancelled, "this context has closed"));
            self.finish(peer);
        }
    }
}
