//! [`Verbs`]: its state, and the [`Btl`] calls, which the other modules here carry out.

mod close;
mod connect;
mod poll;
mod send;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use corewire_btl::{
    Atomic, Attributes, Btl, Error, ErrorKind, Event, Exposure, Identity, Outgoing, Peer, Posted,
    Registration, Request, Result, Sent, Setup, Sleep, error,
};
use corewire_ibverbs_sys::ibv_qp_attr;
use corewire_wire::{
    Address, EventQueue, Pool, State, Table,
    handshake::Handshaker,
    params::{CONTROL_BUFFER, EAGER_MAX, PACKING, SILENCE},
    record,
};

use crate::{
    address::Card,
    budget::{Budget, locked_memory_limit},
    connection::{Connection, Pairs},
    listener::Listener,
    nic::{Channel, CompletionQueue, Queues},
    params::retrying,
    port::Port,
    receiver::Receiver,
    regions::{Key, Regions},
    requests,
    sender::Shared,
    slab,
    windows::Windows,
};

const PRIORITY: u8 = 80;
/// On a port that is [`Port::is_onloaded`]: below libfabric's provider for the same NIC, and above `tcp`.
const ONLOADED_PRIORITY: u8 = 60;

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
    channel: Arc<Channel>,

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

    /// Opens it. The error says why this host cannot.
    pub fn open(setup: &Setup<'_>) -> Result<Self> {
        let (config, limit) = (setup.config, locked_memory_limit());
        let port = Port::choose(config)?;
        let channel = Channel::create(&port.device)?;
        let mut budget = Budget::new(config, limit);
        // Others in this process may have pinned some of the limit already.
        let (queues, listener, receiver, eager) = loop {
            match (allocate(&port, &channel, &budget), budget.halved()) {
                (Err(error), Some(smaller)) if error.kind() == ErrorKind::Limit => budget = smaller,
                (parts, _) => break parts.map_err(|error| error.within(&port.name))?,
            }
        };
        log::debug!("verbs: {} as {}, with {budget:?}", port.name, port.place);
        let allowance = limit.map_or(usize::MAX, |limit| (limit - limit / 4).saturating_sub(budget.bytes()));

        let limits = &port.device.limits;
        let card = Card {
            place: port.place,
            mtu: port.attributes.active_mtu as u8,
            reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(1, 16) as u8,
            listener: listener.number().into(),
            buffer: (budget.buffer as u32).into(),
            max_post: port.attributes.max_msg_sz.min(1 << 30).into(),
        };
        let priority = if port.is_onloaded() { ONLOADED_PRIORITY } else { PRIORITY };
        let mut attributes = Attributes::new(Self::NAME, priority, record::longest_in(budget.buffer));
        attributes.sure_message = record::longest_in(CONTROL_BUFFER);
        attributes.eager_max = config.signed(&EAGER_MAX);
        attributes.max_post = card.max_post.get() as usize;

        Ok(Self {
            connections: Default::default(),
            listener,
            receiver,
            shared: Shared { eager, packing: config.is_on(&PACKING), doorbells: 0 },
            regions: Regions::new(&port.device, Windows::new(&port, &channel), allowance, config)?,
            queues,
            channel,
            port,
            budget,
            silence: config.time(&SILENCE),
            retrying: retrying(config),
            attributes,
            handshaker: Handshaker::new(setup, card)?,
            owners: Default::default(),
            halted: 0,
            events: Default::default(),
            is_in_pass: false,
            opened: Instant::now(),
            next_tick: Duration::ZERO,
            next_sweep: Duration::ZERO,
            fatal: None,
            counts: Default::default(),
        })
    }

    fn now(&self) -> Duration {
        self.opened.elapsed()
    }
}

/// Makes all that pins memory.
fn allocate(
    port: &Port,
    channel: &Arc<Channel>,
    budget: &Budget,
) -> Result<(Queues, Listener, Receiver, Option<Pool<slab::Key>>)> {
    let device = &port.device;
    let completions = |connections| budget.handshakes() + connections * Pairs::COMPLETIONS;
    let local = CompletionQueue::growing(channel, completions(1), completions(4 * budget.receives))?;
    let remote = CompletionQueue::new(channel, budget.all_receives())?;
    let queues = Queues { device: device.clone(), port: port.number, local, remote };
    let listener = Listener::new(&queues, budget.handshakes())?;
    let eager = budget.is_eager.then(|| slab::pool(device, budget.sends(), budget.buffer)).transpose()?;
    Ok((queues, listener, Receiver::new(device, budget)?, eager))
}

// SAFETY: a lent message's buffer is released only by the next poll, or by `unpin`. A request ends, and `Failed`
// comes, only at its completion or once the queue pairs are destroyed, as `close` also does. Deregistering ends the key
// at the NIC, which checks it for each packet.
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

    fn is_idle(&self, peer: Peer) -> bool {
        self.connections.get(peer).is_none_or(|connection| matches!(connection.life.state(), State::Idle))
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

    fn pin(&mut self) -> bool {
        self.events.pin();
        true
    }

    fn unpin(&mut self) {
        self.events.unpin().into_iter().for_each(|buffer| self.receiver.release(buffer));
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
