//! All of one context's connections: which one a packet belongs to, and what a pass does for each.
//!
//! A pass is any number of calls of [`Node::receive`], and then [`Node::end_pass`]. Its cost does not
//! grow with idle peers.

use std::time::Duration;

use corewire_btl::{Directory, Error, Event, Identity, Outgoing, Peer, Result, Sent, error};
use corewire_wire::{
    Address, EventQueue, Next, PollInterval, Pool, Table,
    handshake::{Handshaker, Message},
};
use zerocopy::TryFromBytes;

use super::{
    Card, Counters, Network, SMALL, Settings,
    connection::{ACK_DELAY, Connection, Shared},
    packet::{Header, Kind, SPAN},
    share::Shares,
};

/// Enough buffers for the messages that a pass finds in the usual case.
const IDLE_RECORDS: usize = 8;

/// One context's end of the protocol.
#[derive(Debug)]
pub struct Node<N> {
    pub shared: Shared<N>,
    connections: Table<Connection>,
    last_pass: Duration,
    /// Paces the tries while the network has no room, since it gives no sign when it has.
    poll_interval: PollInterval,
}

impl<N: Network> Node<N> {
    pub fn new(network: N, settings: Settings, directory: Directory) -> Self {
        let packet = settings.address.card.packet();
        Self {
            last_pass: network.now(),
            shared: Shared {
                network,
                settings,
                counters: Counters::default(),
                handshaker: Handshaker { identity: settings.identity, address: settings.address, directory },
                events: EventQueue::default(),
                shares: Shares::new(settings.window),
                packets: Pool::on_heap(packet, SPAN),
                records: Pool::on_heap(packet, IDLE_RECORDS),
                resends_left: settings.resends,
            },
            connections: Table::default(),
            poll_interval: PollInterval::default(),
        }
    }

    pub fn address(&self) -> &Address<Card> {
        &self.shared.settings.address
    }

    /// How many eager buffers are in use for receiving, and the bytes in all that there are.
    pub fn eager_memory(&self) -> (usize, usize) {
        // With eager off, every buffer is of the smallest size.
        if self.address().card.message() < SMALL {
            return (0, 0);
        }
        let assembling = self.connections.select(|connection| connection.receiver.is_assembling()).len();
        (assembling, self.shared.packets.footprint() + self.shared.records.footprint())
    }

    /// The longest packet that goes to `peer`.
    pub fn packet_size(&self, peer: Peer) -> Option<usize> {
        Some(self.connections.get(peer)?.sender.queue.limit())
    }

    /// At most so many bytes to `peer` have yet to be acknowledged.
    pub fn unacknowledged(&self, peer: Peer) -> Option<u64> {
        let queue = &self.connections.get(peer)?.sender.queue;
        Some((queue.packets().len() * queue.limit()) as u64)
    }

    /// Does something to the connection to `peer`, if there is one, and catches up with the change.
    #[inline(always)]
    fn with<T>(
        &mut self,
        peer: Peer,
        change: impl FnOnce(&mut Connection, &mut Shared<N>) -> T,
    ) -> Option<T> {
        let connection = self.connections.get_mut(peer)?;
        let outcome = change(connection, &mut self.shared);
        if connection.life.owes_any() {
            connection.send_controls(&mut self.shared);
        }
        let deadline = connection.deadline();
        if connection.has_work() {
            self.connections.schedule(peer);
        }
        deadline.into_iter().for_each(|deadline| self.connections.set_alarm(peer, deadline));
        Some(outcome)
    }

    fn ensure_connection(&mut self, peer: Peer, identity: Identity, card: &Card) -> Result<()> {
        if self.connections.get(peer).is_none() {
            self.connections.insert(peer, Connection::new(peer, identity, card, &mut self.shared)?);
        }
        Ok(())
    }

    pub fn connect(&mut self, peer: Peer, identity: Identity, address: &Address<Card>) -> Result<()> {
        self.ensure_connection(peer, identity, &address.card)?;
        self.connections[peer].life.learn_secret(address.secret);
        self.with(peer, |connection, _| connection.life.connect());
        self.connections[peer].life.check()
    }

    /// Gives up on `peer`, and on its messages that have yet to be handed over.
    pub fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.shared.events.discard(peer);
        self.with(peer, |connection, shared| connection.fail(reason, shared));
    }

    /// Frees the connection to `peer`.
    pub fn forget(&mut self, peer: Peer) {
        if let Some(mut connection) = self.connections.remove(peer) {
            connection.release(&mut self.shared);
            self.shared.network.forget(peer);
        }
    }

    #[inline]
    pub fn send(&mut self, peer: Peer, message: &Outgoing<'_>) -> Result<Sent> {
        self.with(peer, |connection, shared| connection.send(message, shared))
            .unwrap_or_else(|| Err(error!(Invalid, "{peer} is not connected")))
    }

    /// Takes in a packet, which may be anything.
    #[inline]
    pub fn receive(&mut self, packet: &[u8]) {
        let belongs = match Header::try_ref_from_prefix(packet) {
            Ok((Header { kind: Kind::Handshake, .. }, _)) => self.receive_handshake(&packet[1..]),
            Ok((header, body)) => self
                .with(header.token.peer(), |connection, shared| {
                    connection.admits(header).then(|| connection.receive(header, body, shared))
                })
                .flatten(),
            Err(_) => None,
        };
        self.shared.counters.strays += u64::from(belongs.is_none());
    }

    /// Keeps nothing and sends nothing for a message without a proof.
    #[cold]
    fn receive_handshake(&mut self, bytes: &[u8]) -> Option<()> {
        let Message { control, identity, peer, params: token, card } =
            self.shared.handshaker.unseal(bytes, |peer| self.connections.get(peer)?.life.secret())?;
        self.ensure_connection(peer, identity, &card)
            .inspect_err(|error| log::warn!("datagram: cannot answer {peer}: {error}"))
            .ok()?;
        self.with(peer, |connection, shared| connection.receive_handshake(control, token, shared))
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.shared.events.is_empty()
    }

    /// The next event. A message stays in place until the next call.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            match self.shared.events.poll()? {
                Next::Event(event) => return Some(event),
                Next::Read(_, buffer) => self.shared.records.extend(buffer),
                Next::Malformed(peer, fault) => self.disconnect(peer, fault),
            }
        }
    }

    /// Keeps the last event's message in place until [`unpin`](Self::unpin).
    pub fn pin(&mut self) {
        self.shared.events.pin();
    }

    pub fn unpin(&mut self) {
        self.shared.records.extend(self.shared.events.unpin());
    }

    /// Sends what was held, what was lost, and the acknowledgements and probes that are due.
    #[inline]
    pub fn end_pass(&mut self) {
        let now = self.shared.network.now();
        // After one long gap between passes, expect another.
        let is_rare = now - std::mem::replace(&mut self.last_pass, now) > ACK_DELAY;
        self.serve(now, is_rare);
        while let Some(peer) = self.connections.next_alarm(now) {
            self.with(peer, |connection, shared| {
                if connection.deadline().is_some_and(|deadline| deadline <= now) {
                    connection.expire(now, shared);
                }
            });
        }
        self.shared.resends_left = self.shared.settings.resends;
    }

    #[inline]
    fn serve(&mut self, now: Duration, hurry: bool) {
        for _ in 0..self.connections.scheduled().len() {
            let Some(peer) = self.connections.next_scheduled() else { break };
            self.with(peer, |connection, shared| connection.end_pass(now, hurry, shared));
        }
        // The first in line may use up the resends, so they take turns at it.
        self.connections.next_scheduled().into_iter().for_each(|peer| self.connections.schedule(peer));
    }

    /// Sends all that is held or owed, and returns how long the node can do without a pass.
    pub fn settle(&mut self) -> Option<Duration> {
        let now = self.shared.network.now();
        self.serve(now, true);
        if self.has_events() || self.shared.resends_left == 0 {
            return Some(Duration::ZERO);
        }
        let alarm = self.connections.first_alarm().map(|alarm| alarm.saturating_sub(now));
        if self.connections.scheduled().is_empty() {
            self.poll_interval.reset();
            return alarm;
        }
        // What is still scheduled has been refused.
        alarm.into_iter().chain([self.poll_interval.back_off()]).min()
    }

    /// Sends a close message to each peer that has all its messages. Returns one that still needs this node.
    pub fn linger(&mut self) -> Option<Peer> {
        let peers = self.connections.select(|_| true).into_iter();
        peers.filter(|&peer| self.with(peer, Connection::linger) == Some(true)).min()
    }

    /// Sends a close message to the peers that have not had one.
    pub fn close(&mut self) {
        self.serve(self.shared.network.now(), true);
        self.connections.select(|_| true).into_iter().for_each(|peer| _ = self.with(peer, Connection::close));
    }
}
