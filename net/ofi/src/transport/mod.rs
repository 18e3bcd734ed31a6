//! The [`Btl`], and the state that its parts share.

mod close;
mod connect;
mod one_sided;
mod poll;
mod receive;
mod reclaim;
mod revoke;
mod send;

use std::{
    collections::{HashMap, VecDeque},
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use corewire_btl::{
    Atomic, Attributes, Btl, Error, Event, Exposure, Identity, Outgoing, Peer, Posted, Registration, Request,
    Result, Sent, Setup, Sleep, StdioGuard, error, fork::Origin,
};
use corewire_fabric::{Completion, Descriptor, Monitor, Options, Port, sys::*};
use corewire_wire::{
    EventQueue, PollInterval, Secret, Table,
    handshake::Handshaker,
    params::{self, CONTROL_BUFFER, EAGER_MAX, PACKING, SILENCE},
    record,
};

use self::revoke::Revocation;
use crate::{
    address::Card,
    atomics::Atomics,
    connection::Connection,
    defects,
    grants::Grants,
    liveness::LivenessSocket,
    memory::{Memory, Target},
    packet::HEADER,
    provider,
    sockets::Sockets,
    task::Task,
};

/// How many receives are kept posted. Beyond them, the provider holds packets back.
const RECEIVES: usize = 32;
/// How long a close takes in stragglers, where one that is left waiting would crash the provider.
const STRAGGLERS: Duration = Duration::from_millis(20);

/// Reaches other contexts through libfabric.
pub struct Ofi {
    attributes: Attributes,
    address: Vec<u8>,
    /// Taken by the close.
    open: Option<Box<Open>>,
    closed: Closed,
    /// A copy of the provider's descriptor, which stays open after the close.
    wait: Option<OwnedFd>,
    origin: Origin,
}

/// What outlasts the close.
#[derive(Default)]
struct Closed {
    counters: Vec<(&'static str, u64)>,
    landed: u64,
    /// The same by each region's number.
    landed_in: HashMap<u32, u64>,
    /// What polls have yet to hand over, if the endpoint had to close before the context.
    events: VecDeque<Event>,
    /// A message may still be lent from it.
    _lender: EventQueue<Descriptor>,
}

/// The transport while it is open.
struct Open {
    // Fields drop in order: the endpoint, the regions, and only later the liveness socket.
    port: Port<Task>,
    memory: Memory,
    monitor: Option<&'static Monitor>,
    /// How many bytes a packet may have after the provider's prefix.
    packet_size: usize,
    /// A put with immediate data uses up a posted receive.
    puts_use_receives: bool,
    connections: Table<Connection>,
    grants: Grants,
    revocations: Vec<Revocation>,
    handshaker: Handshaker<Card>,
    /// Tokens are derived from this.
    key: Secret,
    /// Peers take its end to mean that the endpoint can no longer answer them.
    liveness: LivenessSocket,
    /// There are none unless endpoints have IP addresses.
    sockets: Option<Sockets>,
    packs: bool,
    silence: Duration,
    /// What polls have yet to hand over.
    events: EventQueue<Descriptor>,
    /// How many of those belong to this pass, if one has begun.
    budget: Option<usize>,
    /// When the connections were last looked over.
    last_tick: Duration,
    /// How many packets and requests of open connections the provider has.
    in_flight: usize,
    /// How many more operations it may be given, on any connection.
    allowance: usize,
    /// The provider has refused a request in this pass or since, and gives no sign when it has room.
    is_stalled: bool,
    /// Starts afresh at each completion.
    poll_interval: PollInterval,
    completions: Box<[Completion]>,
    /// A failed peer whose puts or gets only the close of the endpoint can end.
    stuck_on: Option<Peer>,
    /// Providers open sockets and files as peers come, some from threads of their own.
    stdio: StdioGuard,
    counters: Counters,
}

// SAFETY: its bare pointers are to the port's operations, and to memory that was lent, which belongs to no thread.
unsafe impl Send for Open {}

#[derive(Debug, Default)]
struct Counters {
    packets: u64,
    signals: u64,
    reordered: u64,
    strays: u64,
    forgotten: u64,
    puts: u64,
    gets: u64,
    atomics: u64,
}

impl Ofi {
    /// Its name in `COREWIRE_TRANSPORTS` and in counters.
    pub const NAME: &str = "ofi";

    /// Loads libfabric, and opens an endpoint of the provider that the parameters choose.
    pub fn open(setup: &Setup<'_>) -> Result<Self> {
        let (config, stdio) = (setup.config, StdioGuard::new());
        let info = provider::choose(config)?;
        defects::check_can_leak(&info)?;
        let longest = info.endpoint().max_msg_size.min(defects::longest_packet(&info));
        let (prefix, provider) = (info.prefix(), info.provider());
        let packet_size = params::buffer_size(config).min(longest.saturating_sub(prefix));
        if packet_size < CONTROL_BUFFER || prefix % 8 != 0 {
            return Err(error!(
                Unsupported,
                "{provider} has messages of {packet_size} bytes after a prefix of {prefix}"
            ));
        }
        let (liveness, monitor) = (LivenessSocket::new()?, Monitor::export(&info, config)?);
        let options =
            Options { completions: 2 * (info.tx().size + RECEIVES), sleeps: !defects::never_sleeps(&info) };
        let port = Port::open(&info, options, &[CONTROL_BUFFER, packet_size])?;
        let wait =
            port.endpoint.wait_descriptor().and_then(|descriptor| descriptor.try_clone_to_owned().ok());
        let card = Card {
            confined: provider::is_confined(&info),
            packet_size: packet_size as u32,
            liveness: liveness.name,
            provider: provider.to_owned(),
            name: port.endpoint.name()?,
        };
        let max_message = record::longest_in(packet_size - HEADER);
        let mut attributes = Attributes::new(Self::NAME, provider::priority(config, &info), max_message);
        attributes.eager_max = config.signed(&EAGER_MAX);
        // libfabric cannot take back a request that a peer has yet to serve.
        attributes.lets_go = false;
        // Providers that claim no limit still count in 32 bits here and there.
        attributes.max_post = info.endpoint().max_msg_size.min(1 << 30);
        log::debug!("ofi uses {provider} on {}", info.device());
        let open = Open {
            memory: Memory::new(&port.endpoint, config)?,
            port,
            monitor,
            packet_size,
            puts_use_receives: (info.raw().mode | info.rx().mode) & FI_RX_CQ_DATA != 0,
            connections: Table::default(),
            grants: Grants::default(),
            revocations: Vec::new(),
            sockets: info.socket_address(&card.name).map(Sockets::new),
            handshaker: Handshaker::new(setup, card)?,
            key: Secret::draw()?,
            liveness,
            packs: config.is_on(&PACKING),
            silence: config.time(&SILENCE),
            events: EventQueue::default(),
            budget: None,
            last_tick: poll::now(),
            in_flight: 0,
            allowance: defects::most_operations(&info),
            is_stalled: false,
            poll_interval: PollInterval::default(),
            completions: [Completion::default(); 64].into(),
            stuck_on: None,
            stdio,
            counters: Counters::default(),
        };
        let (address, open) = (open.handshaker.address.encode(), Some(Box::new(open)));
        let mut ofi =
            Self { attributes, address, open, closed: Closed::default(), wait, origin: Origin::here() };
        ofi.opened()?.stock().map(|()| ofi)
    }

    #[inline(always)]
    fn opened(&mut self) -> Result<&mut Open> {
        self.open.as_deref_mut().ok_or_else(|| error!(Cancelled, "ofi has been closed"))
    }
}

impl Open {
    fn receives(&self) -> usize {
        RECEIVES.min(self.port.endpoint.info().rx().size)
    }

    /// Posts the receives. It also makes a buffer of each size to send from, so that a shortage of locked memory
    /// later can only mean a wait.
    fn stock(&mut self) -> Result<()> {
        for _ in 0..self.receives() {
            self.take_buffer(self.packet_size).map(|buffer| self.port.recycle(buffer))?;
        }
        for len in [0, self.packet_size] {
            self.take_buffer(len).map(|buffer| self.port.give(buffer))?;
        }
        self.port.post_receives()
    }

    /// Ends every operation and registration. Returns the queue that a message may be lent from.
    fn close(mut self, origin: Origin) -> EventQueue<Descriptor> {
        // A forked child would take its parent's completions.
        if origin.is_here() {
            // With no time left to wait, a close message may still get through.
            self.linger();
            let (unsettled, endpoint) = (self.unsettled_peer(), &self.port.endpoint);
            // A provider that has seen every connection break has no transfer left half done.
            let poll = || _ = endpoint.poll(&mut self.completions);
            if let Some(peer) = unsettled
                && defects::cannot_close_during_a_transfer(endpoint.info())
                && !self.sockets.as_mut().is_some_and(|sockets| sockets.cut_all(poll))
            {
                log::info!("ofi leaks its endpoint: {peer} has not left, and the provider might crash");
                self.memory.cache.pinner.are_leaked = true;
                // SAFETY: its progress is manual, as `check_can_leak` has made sure.
                unsafe { self.port.leak() };
                return self.events;
            }
            if defects::cannot_close_with_a_message_waiting(endpoint.info()) {
                // The provider's own messages show as no completion, so there is nothing to wait for but time.
                let started = Instant::now();
                while started.elapsed() < STRAGGLERS {
                    endpoint.nudge();
                }
                endpoint.nudge();
            }
        }
        // The user's regions go before or after the endpoint, as the port's own do.
        if self.port.endpoint.info().demands(FI_MR_ENDPOINT) {
            drop(self.memory);
        }
        self.events
    }
}

// SAFETY: a lent message lies in `events` until the next poll or `unpin`, and that queue outlasts the endpoint. A request
// is ended only when the provider has let go of its bytes, its peer's process has gone, or the endpoint is closed. A
// deregistration closes the key, and waits for the accesses that the provider would go on with.
unsafe impl Btl for Ofi {
    fn attributes(&self) -> Attributes {
        self.attributes
    }

    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn reaches(&mut self, _: Identity, address: &[u8]) -> Result<()> {
        self.opened()?.check_address(address).map(drop)
    }

    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        self.opened()?.connect(peer, identity, address)
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        if let Some(open) = &mut self.open {
            open.abort(peer, reason);
        }
    }

    #[inline]
    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        self.opened()?.send(peer, &message)
    }

    #[inline]
    fn poll(&mut self) -> Option<Event> {
        let Some(open) = &mut self.open else { return self.closed.events.pop_front() };
        let event = open.poll();
        match open.stuck_on {
            // All that has arrived is handed over first.
            Some(peer) if event.is_none() && open.events.is_empty() => {
                let events = open.end_all(peer);
                self.close();
                self.closed.events = events;
                self.closed.events.pop_front()
            }
            _ => event,
        }
    }

    fn pin(&mut self) -> bool {
        self.open.iter_mut().for_each(|open| open.events.pin());
        true
    }

    fn unpin(&mut self) {
        if let Some(open) = &mut self.open {
            let buffer = open.events.unpin();
            open.reuse(buffer);
        }
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        if let Some(open) = &mut self.open {
            open.arm(sleep, self.wait.as_ref().map(AsFd::as_fd));
        } else if !self.closed.events.is_empty() {
            sleep.wake_after(Duration::ZERO);
        }
    }

    unsafe fn register(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        let Some(open) = &mut self.open else { return Ok(None) };
        Ok(open.memory.expose(exposure)?.map(Registration::from))
    }

    unsafe fn deregister(&mut self, registration: &Registration) -> bool {
        self.open.as_mut().is_none_or(|open| open.withdraw(registration.into()))
    }

    fn landed(&self, registration: Option<&Registration>) -> u64 {
        match (&self.open, registration.map(Target::from)) {
            (Some(open), target) => open.memory.landed(target),
            (None, Some(target)) => self.closed.landed_in.get(&target.number).copied().unwrap_or(0),
            (None, None) => self.closed.landed,
        }
    }

    fn offers_atomics(&self, registration: &Registration) -> bool {
        Target::from(registration).atomics != Atomics::default()
    }

    fn is_native(&mut self, _: Peer, registration: &Registration, atomic: Option<&Atomic>) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_native(registration.into(), atomic))
    }

    unsafe fn post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.opened()?.post(peer, request) }
    }

    fn describe(&mut self, _: Peer) -> String {
        self.open.as_ref().map(|open| open.port.endpoint.info().name()).unwrap_or_default()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let Some(open) = &self.open else { return self.closed.counters.clone() };
        let Counters { packets, signals, reordered, strays, forgotten, puts, gets, atomics } = open.counters;
        let traffic =
            [("packets", packets), ("signals", signals), ("reordered", reordered), ("strays", strays)];
        let eager_bytes = open.port.footprint_above(CONTROL_BUFFER) as u64;
        let eager_buffers = if eager_bytes > 0 { open.receives() as u64 } else { 0 };
        let buffers = [
            ("eager_buffers", eager_buffers),
            ("eager_bytes", eager_bytes),
            ("monitor_exported", open.monitor.is_some().into()),
        ];
        let others = [("forgotten", forgotten), ("puts", puts), ("gets", gets), ("atomics", atomics)];
        [&traffic[..], &others, &buffers, &open.memory.cache.counters().named()].concat()
    }

    fn linger(&mut self) -> Option<Peer> {
        self.open.as_mut()?.linger()
    }

    fn unacknowledged(&mut self, peer: Peer) -> Option<u64> {
        let outgoing = &mut self.open.as_mut()?.connections.get_mut(peer)?.outgoing;
        Some((outgoing.unread_bytes + outgoing.queue.last_held().map_or(0, |held| held.len)) as u64)
    }

    fn close(&mut self) {
        let (counters, landed) = (self.counters(), self.landed(None));
        let Some(open) = self.open.take() else { return };
        let (landed_in, _lender) = (open.memory.landed_by_region(), open.close(self.origin));
        self.closed = Closed { counters, landed, landed_in, events: VecDeque::new(), _lender };
    }
}

impl Drop for Ofi {
    fn drop(&mut self) {
        self.close();
    }
}
