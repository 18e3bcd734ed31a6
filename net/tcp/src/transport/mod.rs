//! [`Tcp`]: the transport's state, and its side of the [`Btl`] trait.

mod busy_poll;
mod close;
mod connect;
mod poll;
mod send;

use std::{net::SocketAddr, os::fd::AsFd, time::Duration};

use corewire_btl::{
    Atomic, Attributes, Btl, Directory, Error, Event, Exposure, Identity, Outgoing, Peer, Posted,
    Registration, Request, Result, Sent, Setup, Sleep, error, fork::Uninherited,
};
use corewire_wire::{
    Address, EventQueue, Pool, Secret, State, Table,
    interfaces::{self, Interface, Site},
    params, record,
};

use self::{busy_poll::BusyPoll, poll::Pass};
use crate::{
    address::Card, connection::Connection, handshake, listener::Listener, loans::Loans, poller::Poller,
    reader::ReadBuffer, socket::Socket, writer::Written,
};

const PRIORITY: u8 = 50;
/// How many send buffers are kept for reuse.
const SPARE_BUFFERS: usize = 32;

/// The TCP transport.
#[derive(Debug)]
pub struct Tcp {
    pass: Pass,
    busy_poll: BusyPoll,
    input: ReadBuffer,
    /// Those that are scheduled may have something to write.
    connections: Table<Connection>,
    pool: Pool,
    /// Every event but messages, which come from the read buffer.
    events: EventQueue,
    packing: bool,
    /// The context is closing, so nothing more is delivered.
    closing: bool,
    written: Written,
    reads: u64,
    loans: Loans,
    poller: Poller,
    listener: Listener,
    silence: Duration,
    eager_max: isize,
    priority: u8,
    identity: Identity,
    directory: Directory,
    own: Address<Card>,
    interfaces: Vec<Interface>,
}

// SAFETY: its pointers are to memory that was lent to it, which belongs to no thread.
unsafe impl Send for Tcp {}

impl Tcp {
    /// Names it in addresses and parameters.
    pub const NAME: &str = "tcp";

    /// Listens on the chosen interfaces.
    pub fn open(&Setup { identity, directory, config, .. }: &Setup<'_>) -> Result<Self> {
        let (interfaces, secret) = (interfaces::chosen(config)?, Secret::draw()?);
        let (silence, buffer) = (config.time(&params::SILENCE), params::buffer_size(config));
        let poller = Poller::new().map_err(|cause| Error::system("create a poller", cause))?;
        let (listener, endpoints) = Listener::open(&interfaces, secret, silence, &poller)?;
        log::debug!("tcp: listening at {endpoints:?}");
        Ok(Self {
            pass: Pass::default(),
            busy_poll: BusyPoll::default(),
            input: ReadBuffer::new(buffer),
            connections: Table::default(),
            pool: Pool::on_heap(buffer, SPARE_BUFFERS),
            events: EventQueue::default(),
            packing: config.is_on(&params::PACKING),
            closing: false,
            written: Written::default(),
            reads: 0,
            loans: Loans::default(),
            poller,
            listener,
            silence,
            eager_max: config.signed(&params::EAGER_MAX),
            priority: PRIORITY,
            identity,
            directory: directory.clone(),
            own: Address { secret, card: Card { site: Site::here(), buffer, endpoints } },
            interfaces,
        })
    }

    /// Puts it behind every other transport.
    #[must_use]
    pub fn last_resort(mut self) -> Self {
        self.priority = 0;
        self
    }
}

// SAFETY: a message stays in the read buffer until the next poll or `unpin`, and the frame parser has checked its
// envelope. Lent memory is read only through a writer's answers, and a get's buffer is written only through a reader.
// Both go when their connection fails, and `deregister` looks at the answers. Nothing here calls out.
unsafe impl Btl for Tcp {
    fn attributes(&self) -> Attributes {
        let mut attributes = Attributes::new(Self::NAME, self.priority, record::longest_in(self.pool.size()));
        attributes.eager_max = self.eager_max;
        attributes
    }

    fn address(&self) -> Vec<u8> {
        self.own.encode()
    }

    fn reaches(&mut self, _: Identity, address: &[u8]) -> Result<()> {
        self.plan(address).map(drop)
    }

    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        self.add_peer(peer, identity, address)
    }

    fn is_idle(&self, peer: Peer) -> bool {
        self.connections.get(peer).is_none_or(|connection| matches!(connection.life.state(), State::Idle))
    }

    fn reach_through(&mut self, peer: Peer, port: SocketAddr) {
        if self.is_idle(peer)
            && let Some(Connection { connector: Some(connector), .. }) = self.connections.get_mut(peer)
        {
            connector.prefer(port);
        }
    }

    fn admit(&mut self, socket: &mut Option<Uninherited>, time: Duration) {
        if let Some(socket) = Socket::adopt::<{ handshake::MESSAGE }>(socket) {
            self.listener.admit(socket, Some(time), &mut self.poller);
        }
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        if let Some(connection) = self.connections.get_mut(peer) {
            connection.life.abort(reason);
            self.finish(peer);
        }
    }

    fn forget(&mut self, peer: Peer) {
        self.fail(peer, error!(Cancelled, "{peer} has ended on another transport"));
        self.stop_busy_polling();
        self.connections.remove(peer);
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
        if self.pass.is_under_way() {
            self.input.pin();
        }
        true
    }

    fn unpin(&mut self) {
        self.input.unpin();
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        self.stop_busy_polling();
        sleep.wake_on(self.poller.as_fd());
        if !self.events.is_empty()
            || self.connections.scheduled().iter().any(|&peer| self.connections[peer].can_write())
        {
            sleep.wake_after(Duration::ZERO);
        }
    }

    unsafe fn register(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        let borrower = exposure.lent_to.filter(|_| exposure.device.is_none());
        Ok(borrower.map(|peer| [self.loans.lend(peer, exposure.bytes), peer.0.into(), 0, 0]))
    }

    unsafe fn deregister(&mut self, &[loan, peer, ..]: &Registration) -> bool {
        self.loans.withdraw(loan);
        self.connections.get(Peer(peer as u32)).is_none_or(|connection| !connection.writer.is_reading(loan))
    }

    fn is_native(&mut self, _: Peer, _: &Registration, atomic: Option<&Atomic>) -> bool {
        atomic.is_none()
    }

    unsafe fn post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.post_get(peer, request) }
    }

    fn describe(&mut self, peer: Peer) -> String {
        match self.connections.get(peer).map(|connection| (connection.life.state(), &connection.socket)) {
            Some((_, Some(socket))) => socket
                .far_end()
                .map_or_else(|| "disconnected".to_owned(), |end| format!("connected to {end}")),
            Some((State::Connecting, _)) => "connecting".to_owned(),
            Some((State::Closed(reason), _)) => reason.to_string(),
            _ => "it connects at the first send".to_owned(),
        }
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let eager = |count: usize| if self.eager_max < 0 { 0 } else { count as u64 };
        vec![
            ("connections", self.connections.select(|connection| connection.socket.is_some()).len() as u64),
            ("writes", self.written.calls),
            ("reads", self.reads),
            ("lent_bytes", self.written.lent_bytes),
            ("turned_away", self.listener.turned_away),
            ("eager_buffers", eager(ReadBuffer::BUFFERS)),
            ("eager_bytes", eager(ReadBuffer::BUFFERS * self.pool.size() + self.pool.footprint())),
        ]
    }

    fn linger(&mut self) -> Option<Peer> {
        self.close_connections()
    }

    fn unacknowledged(&mut self, peer: Peer) -> Option<u64> {
        let connection = self.connections.get(peer)?;
        Some(connection.socket.as_ref()?.unacknowledged() + u64::from(!connection.writer.is_empty()))
    }

    fn close(&mut self) {
        // A peer that there is no room to send a close frame to takes it for a death.
        self.close_connections();
        self.listener.shut();
        let reason = error!(Cancelled, "the context is closed");
        self.connections.select(|_| true).into_iter().for_each(|peer| self.fail(peer, reason.clone()));
        self.events = EventQueue::default();
    }
}
