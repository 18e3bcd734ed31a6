//! The [`Btl`], and the state that its parts share.

mod connecting;
mod ending;
mod inbound;
mod one_sided;
mod outbound;
mod polling;
mod reclaiming;
mod revoking;

use std::{
    collections::{HashMap, VecDeque},
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use corewire_btl::{
    Atomic, Attributes, Btl, Directory, Error, Event, Exposure, Identity, Outgoing, Peer, Posted,
    Registration, Request, Result, Sent, Setup, Sleep, StdioGuard, error, fork::Origin,
};
use corewire_fabric::Completion;
use corewire_wire::{
    Secret,
    params::{EAGER_MAX, PACKING, SILENCE},
    record::{self, Unpacker},
};

use self::{
    polling::{Item, Records},
    revoking::Severance,
};
use crate::{
    address::{self, Card},
    atomics::Atomics,
    defects,
    grants::Grants,
    link::Links,
    memory::Target,
    packet::HEADER,
    port::{Pools, Port},
    provider,
    pulse::Pulse,
    sockets::Sockets,
};

/// Reaches other contexts through libfabric.
pub struct Ofi {
    attributes: Attributes,
    address: Vec<u8>,
    /// Taken by the close.
    open: Option<Box<Open>>,
    closed: Option<Closed>,
    /// A copy of the provider's descriptor, which stays open after the close.
    wait: Option<OwnedFd>,
    origin: Origin,
}

/// What outlasts the close.
struct Closed {
    counters: Vec<(&'static str, u64)>,
    landed: u64,
    /// The same by each region's number.
    landed_in: HashMap<u32, u64>,
    /// What polls have yet to hand over, if the endpoint had to close before the context.
    events: VecDeque<Event>,
    /// A message may still be lent from one of these.
    _lenders: (Option<(Unpacker, Records)>, Pools),
}

/// The transport while it is open.
struct Open {
    port: Port,
    links: Links,
    grants: Grants,
    severances: Vec<Severance>,
    identity: Identity,
    directory: Directory,
    secret: Secret,
    card: Card,
    pulse: Pulse,
    /// There are none unless endpoints have IP addresses.
    sockets: Option<Sockets>,
    packs: bool,
    silence: Duration,
    /// What polls have yet to hand over.
    pending: VecDeque<Item>,
    /// How many of those belong to this pass, if one has begun.
    budget: Option<usize>,
    /// The packet whose messages are being handed over.
    reading: Option<(Unpacker, Records)>,
    /// When the links were last looked over.
    last_tick: Duration,
    /// How many packets and requests of open links the provider has.
    in_flight: usize,
    /// How many more operations it may be given, on any link.
    allowance: usize,
    /// The provider has refused a request in this pass or since, and gives no sign when it has room.
    is_stalled: bool,
    /// The limit on the next sleep that nothing would end.
    blind_sleep: Duration,
    completions: Box<[Completion]>,
    /// Room for the list of links, while they are served.
    serving: Vec<Peer>,
    /// A failed peer whose puts or gets only the close of the endpoint can end.
    stuck_on: Option<Peer>,
    /// Providers open sockets and files as peers come, some from threads of their own.
    stdio: StdioGuard,
    counters: Counters,
}

// SAFETY: only the completions hold bare pointers, and those are to the port's buffers.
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
        let (secret, pulse) = (Secret::draw()?, Pulse::new()?);
        let port = Port::open(&info, config)?;
        let wait =
            port.endpoint.wait_descriptor().and_then(|descriptor| descriptor.try_clone_to_owned().ok());
        let name = match port.endpoint.name() {
            Ok(name) => name,
            Err(error) => {
                port.close();
                return Err(error);
            }
        };
        let card = Card {
            confined: provider::is_confined(&info),
            packet_size: port.packet_size as u32,
            pulse: pulse.name,
            provider: info.provider().to_owned(),
            name,
        };
        let max_message = record::longest_in(port.packet_size - HEADER);
        let mut attributes = Attributes::new(Self::NAME, provider::priority(config, &info), max_message);
        attributes.eager_max = config.signed(&EAGER_MAX);
        // Providers that claim no limit still count in 32 bits here and there.
        attributes.max_post = info.endpoint().max_msg_size.min(1 << 30);
        log::debug!("ofi uses {} on {}", info.provider(), info.device());
        let address = address::encode(&secret, &card);
        let open = Open {
            port,
            links: Links::default(),
            grants: Grants::default(),
            severances: Vec::new(),
            identity: setup.identity,
            directory: setup.directory.clone(),
            secret,
            sockets: info.socket_address(&card.name).map(Sockets::new),
            card,
            pulse,
            packs: config.is_on(&PACKING),
            silence: config.time(&SILENCE),
            pending: VecDeque::new(),
            budget: None,
            reading: None,
            last_tick: polling::now(),
            in_flight: 0,
            allowance: defects::most_operations(&info),
            is_stalled: false,
            blind_sleep: polling::BLIND_SLEEP.0,
            completions: [Completion::default(); 64].into(),
            serving: Vec::new(),
            stuck_on: None,
            stdio,
            counters: Counters::default(),
        };
        Ok(Self {
            attributes,
            address,
            open: Some(Box::new(open)),
            closed: None,
            wait,
            origin: Origin::here(),
        })
    }

    #[inline(always)]
    fn opened(&mut self) -> Result<&mut Open> {
        self.open.as_deref_mut().ok_or_else(|| error!(Cancelled, "ofi has been closed"))
    }

    /// Closes the endpoint before the context, and leaves the failures for polls to hand over.
    #[cold]
    fn close_early(&mut self, events: VecDeque<Event>) -> Option<Event> {
        self.close();
        self.closed.as_mut()?.events = events;
        self.poll()
    }
}

// SAFETY: a lent message lies in `reading`, which only a poll replaces. A request is ended only when the provider has
// let go of its bytes, its peer's process has gone, or the endpoint is closed. A deregistration closes the key,
// and waits for the accesses that the provider would go on with.
unsafe impl Btl for Ofi {
    fn attributes(&self) -> Attributes {
        self.attributes
    }

    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn reaches(&mut self, _: Identity, address: &[u8]) -> Result<()> {
        self.opened()?.vet(address).map(drop)
    }

    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        self.opened()?.connect(peer, identity, address)
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        if let Some(open) = &mut self.open {
            open.expel(peer, reason);
        }
    }

    #[inline]
    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        self.opened()?.send(peer, &message)
    }

    #[inline]
    fn poll(&mut self) -> Option<Event> {
        let Some(open) = &mut self.open else { return self.closed.as_mut()?.events.pop_front() };
        let event = open.poll();
        match open.stuck_on {
            // All that has arrived is handed over first.
            Some(peer) if event.is_none() && open.pending.is_empty() => {
                let events = open.end_all(peer);
                self.close_early(events)
            }
            _ => event,
        }
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        if let Some(open) = &mut self.open {
            open.arm(sleep, self.wait.as_ref().map(AsFd::as_fd));
        } else if self.closed.as_ref().is_some_and(|closed| !closed.events.is_empty()) {
            sleep.wake_after(Duration::ZERO);
        }
    }

    unsafe fn register(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        let Some(open) = &mut self.open else { return Ok(None) };
        Ok(open.port.memory.expose(exposure)?.map(Registration::from))
    }

    unsafe fn deregister(&mut self, registration: &Registration) -> bool {
        self.open.as_mut().is_none_or(|open| open.withdraw(registration.into()))
    }

    fn landed(&self, registration: Option<&Registration>) -> u64 {
        match (&self.open, &self.closed, registration.map(Target::from)) {
            (Some(open), _, target) => open.port.memory.landed(target),
            (_, Some(closed), Some(target)) => closed.landed_in.get(&target.number).copied().unwrap_or(0),
            (_, closed, _) => closed.as_ref().map_or(0, |closed| closed.landed),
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
        let info = self.open.as_ref().map(|open| open.port.endpoint.info());
        info.map(|info| format!("{} on {}", info.provider(), info.device())).unwrap_or_default()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let Some(open) = &self.open else {
            return self.closed.as_ref().map(|closed| closed.counters.clone()).unwrap_or_default();
        };
        let Counters { packets, signals, reordered, strays, forgotten, puts, gets, atomics } = open.counters;
        let traffic =
            [("packets", packets), ("signals", signals), ("reordered", reordered), ("strays", strays)];
        let others = [("forgotten", forgotten), ("puts", puts), ("gets", gets), ("atomics", atomics)];
        [&traffic[..], &others, &open.port.counters(), &open.port.memory.cache.counters().named()].concat()
    }

    fn linger(&mut self) -> Option<Peer> {
        self.open.as_mut()?.linger()
    }

    fn unacknowledged(&mut self, peer: Peer) -> Option<u64> {
        let link = self.open.as_mut()?.links.get(peer)?;
        Some((link.outflow.unread_bytes() + link.held.as_ref().map_or(0, |held| held.len)) as u64)
    }

    fn close(&mut self) {
        let (counters, landed) = (self.counters(), self.landed(None));
        let Some(mut open) = self.open.take() else { return };
        if self.origin.is_here() {
            // With no time left to wait, a goodbye may still get through.
            open.linger();
        }
        let unsettled = open.unsettled_peer();
        let Open { port, reading, pulse, mut sockets, mut completions, .. } = *open;
        let landed_in = port.memory.landed_by_region();
        // A provider that has seen every connection break has no transfer left half done.
        let drain = || _ = port.endpoint.poll(&mut completions);
        let pools = match unsettled.filter(|_| self.origin.is_here()) {
            Some(peer)
                if defects::cannot_close_during_a_transfer(port.endpoint.info())
                    && !sockets.as_mut().is_some_and(|sockets| sockets.cut_all(drain)) =>
            {
                log::info!("ofi leaks its endpoint: {peer} has not parted, and the provider might crash");
                port.leak()
            }
            _ => port.close(),
        };
        self.closed =
            Some(Closed { counters, landed, landed_in, events: VecDeque::new(), _lenders: (reading, pools) });
        // Peers take its end to mean that the endpoint can no longer answer them.
        drop(pulse);
    }
}

impl Drop for Ofi {
    fn drop(&mut self) {
        self.close();
    }
}
