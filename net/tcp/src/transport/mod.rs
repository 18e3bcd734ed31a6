//! [`Tcp`]: the transport's state, and its side of the [`Btl`] trait.

mod connect;
mod ending;
mod focus;
mod poll;
mod send;

use std::{collections::VecDeque, os::fd::AsFd, time::Duration};

use corewire_btl::{
    Atomic, Attributes, Btl, Directory, Error, Event, Exposure, Identity, Outgoing, Peer, Posted,
    Registration, Request, Result, Sent, Setup, Sleep,
};
use corewire_wire::{
    Secret,
    interfaces::{self, Interface, Site},
    params, record,
};

use self::{focus::Focus, poll::Pass};
use crate::{
    address::Address,
    door::Door,
    inflow::Intake,
    link::{Links, Stage},
    loans::Loans,
    outflow::Written,
    poller::Poller,
    pool::Pool,
    silence::Silence,
};

const PRIORITY: u8 = 50;

/// The TCP transport.
#[derive(Debug)]
pub struct Tcp {
    pass: Pass,
    focus: Focus,
    intake: Intake,
    links: Links,
    pool: Pool,
    /// Every event but messages, which come from the intake.
    events: VecDeque<Event>,
    /// The links that may have something to write, and are not blocked.
    to_flush: Vec<Peer>,
    packing: bool,
    /// The context is closing, so nothing more is delivered.
    closing: bool,
    written: Written,
    reads: u64,
    loans: Loans,
    poller: Poller,
    door: Door,
    silence: Silence,
    eager_max: isize,
    identity: Identity,
    directory: Directory,
    own: Address,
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
        let (silence, eager_max) =
            (Silence(config.time(&params::SILENCE)), config.signed(&params::EAGER_MAX));
        let buffer =
            if eager_max < 0 { params::CONTROL_BUFFER } else { config.number(&params::EAGER_BUFFER) };
        let poller = Poller::new().map_err(|cause| Error::system("create a poller", cause))?;
        let (door, endpoints) = Door::open(&interfaces, secret, silence, &poller)?;
        log::debug!("tcp: listening at {endpoints:?}");
        Ok(Self {
            pass: Pass::default(),
            focus: Focus::default(),
            intake: Intake::new(buffer),
            links: Links::default(),
            pool: Pool::new(buffer),
            events: VecDeque::new(),
            to_flush: Vec::new(),
            packing: config.is_on(&params::PACKING),
            closing: false,
            written: Written::default(),
            reads: 0,
            loans: Loans::default(),
            poller,
            door,
            silence,
            eager_max,
            identity,
            directory: directory.clone(),
            own: Address { secret, site: Site::here(), buffer, endpoints },
            interfaces,
        })
    }
}

// SAFETY: a message stays in the intake until the next poll, and the frame parser has checked its envelope. Lent
// memory is read only through an outflow's answers, and a get's buffer is written only through an inflow. Both go
// when their link fails, and `deregister` looks at the answers. Nothing here calls out.
unsafe impl Btl for Tcp {
    fn attributes(&self) -> Attributes {
        let mut attributes = Attributes::new(Self::NAME, PRIORITY, record::longest_in(self.pool.size));
        attributes.eager_max = self.eager_max;
        attributes
    }

    fn address(&self) -> Vec<u8> {
        self.own.encode()
    }

    fn reaches(&mut self, _: Identity, address: &[u8]) -> Result<()> {
        self.plan(address).map(drop)
    }

    fn connect(&mut self, peer: Peer, _: Identity, address: &[u8]) -> Result<()> {
        self.note_peer(peer, address)
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.fail(peer, reason);
    }

    fn forget(&mut self, peer: Peer) {
        self.remove_link(peer);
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
        self.lose_focus();
        sleep.wake_on(self.poller.as_fd());
        if !self.events.is_empty() || self.to_flush.iter().any(|&peer| !self.links[peer].outflow.is_empty()) {
            sleep.wake_after(Duration::ZERO);
        }
    }

    unsafe fn register(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        let borrower = exposure.lent_to.filter(|_| exposure.device.is_none());
        Ok(borrower.map(|peer| [self.loans.lend(peer, exposure.bytes), peer.0.into(), 0, 0]))
    }

    unsafe fn deregister(&mut self, &[loan, peer, ..]: &Registration) -> bool {
        self.loans.withdraw(loan);
        self.links.find(Peer(peer as u32)).is_none_or(|link| !link.outflow.is_reading(loan))
    }

    fn is_native(&mut self, _: Peer, _: &Registration, atomic: Option<&Atomic>) -> bool {
        atomic.is_none()
    }

    unsafe fn post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.post_get(peer, request) }
    }

    fn describe(&mut self, peer: Peer) -> String {
        match self.links.find(peer).map(|link| &link.stage) {
            Some(Stage::Open(socket)) => socket
                .far_end()
                .map_or_else(|| "disconnected".to_owned(), |end| format!("connected to {end}")),
            Some(Stage::Dialling(_)) => "connecting".to_owned(),
            Some(Stage::Failed(reason)) => reason.to_string(),
            Some(Stage::Idle(..)) | None => "it connects at the first send".to_owned(),
        }
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let eager = |count: usize| if self.eager_max < 0 { 0 } else { count as u64 };
        vec![
            ("connections", self.links.select(|link| link.socket().is_some()).len() as u64),
            ("writes", self.written.calls),
            ("reads", self.reads),
            ("lent_bytes", self.written.lent_bytes),
            ("turned_away", self.door.turned_away),
            ("eager_buffers", eager(Intake::BUFFERS)),
            ("eager_bytes", eager((Intake::BUFFERS + self.pool.count) * self.pool.size)),
        ]
    }

    fn linger(&mut self) -> Option<Peer> {
        self.take_leave()
    }

    fn unacknowledged(&mut self, peer: Peer) -> Option<u64> {
        let link = self.links.find(peer)?;
        Some(link.socket()?.unacknowledged() + u64::from(!link.outflow.is_empty()))
    }

    fn close(&mut self) {
        self.hang_up();
    }
}
