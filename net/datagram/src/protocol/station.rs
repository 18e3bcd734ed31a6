//! All of one context's links: which one a packet belongs to, and which have work or a deadline.
//!
//! A pass is any number of calls of [`Station::receive`], and then [`Station::end_pass`]. Its cost does not
//! grow with idle peers.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use corewire_btl::{Directory, Error, Event, Identity, Outgoing, Peer, PeerMap, Result, Sent, error};
use zerocopy::TryFromBytes;

use super::{
    Address, Card, Counters, Network, Settings,
    delivery::Delivery,
    greeting::Greeting,
    link::{ACK_DELAY, Link, Shared},
    packet::{Header, Kind, SPAN},
    pool::{self, Pool},
    share::Shares,
};

/// Enough buffers for the messages that a pass finds in the usual case.
const IDLE_RECORDS: usize = 8;

/// The links that need something done.
#[derive(Debug, Default)]
struct Agenda {
    /// Those with work for the end of a pass.
    busy: VecDeque<Peer>,
    /// At or before each link's deadline. A deadline that moves away leaves its alarm where it is.
    alarms: BTreeSet<(Duration, Peer)>,
}

impl Agenda {
    /// Catches up with a change to `link`.
    #[inline]
    fn review(&mut self, peer: Peer, link: &mut Link) {
        if !link.listed && link.has_work() {
            link.listed = true;
            self.busy.push_back(peer);
        }
        if let Some(deadline) = link.deadline().filter(|&due| link.alarm.is_none_or(|alarm| due < alarm)) {
            if let Some(alarm) = link.alarm.replace(deadline) {
                self.alarms.remove(&(alarm, peer));
            }
            self.alarms.insert((deadline, peer));
        }
    }

    /// Takes an alarm that has rung.
    #[inline]
    fn take_alarm(&mut self, now: Duration) -> Option<Peer> {
        self.alarms.first().filter(|(alarm, _)| *alarm <= now)?;
        self.alarms.pop_first().map(|(_, peer)| peer)
    }
}

/// One context's end of the protocol.
#[derive(Debug)]
pub struct Station<N> {
    shared: Shared<N>,
    directory: Directory,
    links: PeerMap<Box<Link>>,
    agenda: Agenda,
    last_pass: Duration,
}

impl<N: Network> Station<N> {
    pub fn new(network: N, settings: Settings, directory: Directory) -> Self {
        let packet = settings.address.card.packet();
        Self {
            last_pass: network.now(),
            shared: Shared {
                network,
                settings,
                counters: Counters::default(),
                delivery: Delivery::default(),
                shares: Shares::new(settings.window),
                packets: Pool::new(packet, SPAN),
                records: Pool::new(packet, IDLE_RECORDS),
                resends_left: settings.resends,
            },
            directory,
            links: PeerMap::default(),
            agenda: Agenda::default(),
        }
    }

    pub fn network(&self) -> &N {
        &self.shared.network
    }

    pub fn network_mut(&mut self) -> &mut N {
        &mut self.shared.network
    }

    pub fn address(&self) -> &Address {
        &self.shared.settings.address
    }

    pub fn counters(&self) -> Counters {
        self.shared.counters
    }

    /// How many eager buffers are in use for receiving, and the bytes in all that there are.
    pub fn eager_memory(&self) -> (usize, usize) {
        let links = || self.links.iter().map(|(_, link)| link);
        let receiving = || links().filter_map(|link| link.receiving_buffer()).map(pool::eager_bytes);
        let idle = self.shared.packets.buffers().chain(self.shared.records.buffers());
        let others = links().flat_map(|link| link.sending_buffers()).chain(idle).map(pool::eager_bytes);
        (receiving().filter(|&bytes| bytes > 0).count(), receiving().chain(others).sum())
    }

    /// The longest packet that goes to `peer`.
    pub fn packet_size(&self, peer: Peer) -> Option<usize> {
        Some(self.links.get(peer)?.packet_size())
    }

    /// At most so many bytes to `peer` have yet to be acknowledged.
    pub fn unacknowledged(&self, peer: Peer) -> Option<u64> {
        let link = self.links.get(peer)?;
        Some((link.sending_buffers().count() * link.packet_size()) as u64)
    }

    /// Does something to the link to `peer`, if there is one.
    #[inline(always)]
    fn with<T>(&mut self, peer: Peer, change: impl FnOnce(&mut Link, &mut Shared<N>) -> T) -> Option<T> {
        let link = self.links.get_mut(peer)?;
        let outcome = change(link, &mut self.shared);
        self.agenda.review(peer, link);
        Some(outcome)
    }

    fn ensure_link(&mut self, peer: Peer, identity: Identity, card: &Card) -> Result<()> {
        if self.links.get(peer).is_none() {
            self.links.insert(peer, Box::new(Link::new(peer, identity, card, &mut self.shared)?));
        }
        Ok(())
    }

    pub fn connect(&mut self, peer: Peer, identity: Identity, address: &Address) -> Result<()> {
        self.ensure_link(peer, identity, &address.card)?;
        self.with(peer, |link, shared| link.call(address.secret, shared)).unwrap_or(Ok(()))
    }

    /// Gives up on `peer`, and on its messages that have yet to be handed over.
    pub fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.shared.delivery.discard(peer);
        self.with(peer, |link, shared| link.give_up(reason, shared));
    }

    /// Frees the link to `peer`. Its alarm and its place in the agenda find nothing when their time comes.
    pub fn forget(&mut self, peer: Peer) {
        if self.links.remove(peer).is_some() {
            self.shared.network.forget(peer);
        }
    }

    #[inline]
    pub fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        self.with(peer, |link, shared| link.send(message, shared))
            .unwrap_or_else(|| Err(error!(Invalid, "{peer} is not connected")))
    }

    /// Takes in a packet, which may be anything.
    #[inline]
    pub fn receive(&mut self, packet: &[u8]) {
        let belongs = match Header::try_ref_from_prefix(packet) {
            Ok((Header { kind: Kind::Hello | Kind::Welcome | Kind::Withdrawal, .. }, _)) => {
                self.receive_greeting(packet)
            }
            Ok((header, body)) => self
                .with(Peer(header.ticket.number.get()), |link, shared| {
                    link.admits(header).then(|| link.receive(header, body, shared))
                })
                .flatten(),
            Err(_) => None,
        };
        self.shared.counters.strays += u64::from(belongs.is_none());
    }

    /// Keeps nothing and sends nothing for a greeting without a proof.
    #[cold]
    fn receive_greeting(&mut self, packet: &[u8]) -> Option<()> {
        let greeting = Greeting::try_ref_from_bytes(packet).ok()?;
        let (sender, Settings { identity, address, .. }) = (greeting.sender(), &self.shared.settings);
        let secret = match greeting.header.kind {
            Kind::Welcome => self.links.get(self.directory.find(sender)?)?.secret()?,
            _ => &address.secret,
        };
        let peer = greeting.is_proved(*identity, secret).then(|| self.directory.number(sender))?;
        self.ensure_link(peer, sender, &greeting.card)
            .inspect_err(|error| log::warn!("datagram: cannot answer {peer}: {error}"))
            .ok()?;
        self.with(peer, |link, shared| link.take_greeting(&greeting.header, shared))
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.shared.delivery.is_empty()
    }

    /// The next event. A message stays in place until the next call.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            match self.shared.delivery.next(&mut self.shared.records)? {
                Ok(event) => return Some(event),
                Err((peer, fault)) => self.disconnect(peer, fault.within(peer)),
            }
        }
    }

    /// Sends what was held, what was lost, and the acknowledgements and probes that are due.
    #[inline]
    pub fn end_pass(&mut self) {
        let now = self.shared.network.now();
        // After one long gap between passes, expect another.
        let is_rare = now - std::mem::replace(&mut self.last_pass, now) > ACK_DELAY;
        self.serve(now, is_rare);
        while let Some(peer) = self.agenda.take_alarm(now) {
            self.with(peer, |link, shared| {
                link.alarm = None;
                if link.deadline().is_some_and(|deadline| deadline <= now) {
                    link.expire(now, shared);
                }
            });
        }
        self.shared.resends_left = self.shared.settings.resends;
    }

    #[inline]
    fn serve(&mut self, now: Duration, hurry: bool) {
        for _ in 0..self.agenda.busy.len() {
            let Some(peer) = self.agenda.busy.pop_front() else { break };
            self.with(peer, |link, shared| {
                link.listed = false;
                link.end_pass(now, hurry, shared);
            });
        }
        // The first in line may use up the resends, so they take turns at it.
        self.agenda.busy.rotate_left(self.agenda.busy.len().min(1));
    }

    /// Sends all that is held or owed, and returns how long the station can do without a pass.
    pub fn settle(&mut self) -> Option<Duration> {
        let now = self.shared.network.now();
        self.serve(now, true);
        match self.agenda.busy.is_empty() && !self.has_events() {
            true => self.agenda.alarms.first().map(|(alarm, _)| alarm.saturating_sub(now)),
            false => Some(Duration::ZERO),
        }
    }

    /// Says farewell to each peer that has all its messages. Returns one that still needs this station.
    pub fn linger(&mut self) -> Option<Peer> {
        self.links.peers().into_iter().filter(|&peer| self.with(peer, Link::linger) == Some(true)).min()
    }

    /// Says farewell to the peers that have not had one.
    pub fn close(&mut self) {
        self.serve(self.shared.network.now(), true);
        self.links.peers().into_iter().for_each(|peer| _ = self.with(peer, Link::close));
    }
}
