//! What the transport knows of one peer, from its address to its end.

use std::time::Instant;

use corewire_btl::{Error, Identity, Peer, PeerMap, Result};
use corewire_wire::{Secret, params::CONTROL_BUFFER, random};

use crate::{
    endpoint::{Address, Endpoint},
    greeting::End,
    inbox::Inbox,
    meeting::Meeting,
    nic::{Pairing, QueuePair, Queues},
    outbox::Outbox,
    params::Patience,
    pool::Pool,
    port::Port,
    requests::Requests,
    stream::Stream,
};

#[derive(Default)]
pub enum Link {
    #[default]
    Unknown,
    /// Nothing has been sent yet, so it costs no queue pair.
    Known(Identity, Address),
    Open(Box<Connection>),
    Gone(Error),
}

pub enum Phase {
    Meeting(Meeting),
    Standing,
    /// This side has said farewell.
    Leaving,
    Ending(Ending),
}

/// The queue pairs are halted. They are destroyed once they have let go of the shared receives.
pub struct Ending {
    pub reason: Error,
    /// The peer broke the protocol, so nothing more of it is delivered.
    pub is_muted: bool,
    /// How many have yet to say that they have let go, and when to stop waiting: Soft-RoCE never says so.
    pub draining: u8,
    pub deadline: Instant,
}

pub struct Connection {
    /// It comes first, since its cells are in the outbox's page.
    pub requests: Requests,
    pub outbox: Outbox,
    pub stream: Stream,
    pub phase: Phase,
    pub identity: Identity,
    pub endpoint: Endpoint,
    /// The peer's, if this side has called.
    pub secret: Option<Secret>,
    sequence: u32,
    /// A send was answered `Full`.
    pub wants_room: bool,
    /// The peer or its NIC has shown life since the last sweep.
    pub was_heard: bool,
}

impl Connection {
    /// The completions that one can have due, if all that it has posted is flushed.
    pub const COMPLETIONS: usize = Outbox::DEPTH + Requests::DEPTH;

    pub fn new(
        (peer, identity, endpoint): (Peer, Identity, Endpoint),
        meeting: Meeting,
        queues: &Queues,
        inbox: &Inbox,
    ) -> Result<Self> {
        let mut page = Pool::new(&queues.device, 8, CONTROL_BUFFER)?;
        let cells = page.take().expect("the pool is new");
        let messages = QueuePair::reliable(queues, &inbox.packets, Outbox::DEPTH)?;
        let requests = QueuePair::reliable(queues, &inbox.tallies, Requests::DEPTH)?;
        Ok(Self {
            // At random, so that a packet for an earlier owner of the same number is not taken.
            sequence: u32::from_ne_bytes(random()?) >> 8,
            requests: Requests::new(peer, requests, cells),
            outbox: Outbox::new(peer, messages, page, endpoint.buffer.get() as usize),
            stream: Stream::default(),
            secret: meeting.secret,
            phase: Phase::Meeting(meeting),
            identity,
            endpoint,
            wants_room: false,
            was_heard: true,
        })
    }

    pub fn pairs(&self) -> [&QueuePair; 2] {
        [&self.outbox.pair, &self.requests.pair]
    }

    /// This end, of the context at `own`.
    pub fn end(&self, own: Endpoint) -> End {
        let [messages, requests] = self.pairs().map(|pair| pair.number().into());
        End { endpoint: own, messages, requests, sequence: self.sequence.into() }
    }

    /// Joins this end to the `other`, unless that has been done. Each figure is the lesser of the two ends'.
    pub fn pair(&mut self, own: &Endpoint, other: &End, port: &Port, patience: &Patience) -> Result<()> {
        let Phase::Meeting(meeting @ Meeting { is_paired: false, .. }) = &mut self.phase else {
            return Ok(());
        };
        meeting.is_paired = true;
        let Patience { timeout, retries, rnr_delay, rnr_retries, .. } = *patience;
        let pairing = Pairing {
            path: port.path(&other.endpoint.place),
            mtu: own.mtu.min(other.endpoint.mtu).into(),
            reads: own.reads.min(other.endpoint.reads),
            own_sequence: self.sequence,
            other_sequence: other.sequence.get(),
            timeout,
            retries,
            rnr_delay,
            rnr_retries,
        };
        self.outbox.pair.pair(other.messages.get(), &pairing)?;
        self.requests.pair.pair(other.requests.get(), &pairing)
    }
}

/// The links, by peer.
#[derive(Default)]
pub struct Links(PeerMap<Link>);

impl Links {
    pub fn get(&mut self, peer: Peer) -> &mut Link {
        if self.0.get(peer).is_none() {
            self.0.insert(peer, Link::Unknown);
        }
        self.0.get_mut(peer).expect("it was just inserted")
    }

    /// Frees a link, unless it has a connection.
    pub fn forget(&mut self, peer: Peer) {
        if self.connection(peer).is_none() {
            self.0.remove(peer);
        }
    }

    #[inline(always)]
    pub fn connection(&mut self, peer: Peer) -> Option<&mut Connection> {
        match self.0.get_mut(peer) {
            Some(Link::Open(connection)) => Some(connection),
            _ => None,
        }
    }

    /// Those that have a connection.
    pub fn open(&self) -> Vec<Peer> {
        self.0.iter().filter(|(_, link)| matches!(link, Link::Open(_))).map(|(peer, _)| peer).collect()
    }
}
