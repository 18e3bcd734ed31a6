//! One connection. [`life`] makes and ends it, and [`traffic`] runs it in between.
//!
//! ```text
//! Calling --Hello--> Answering --anything with our ticket--> Open --> Parting, Draining --> Ended
//!    `-----------------------Welcome--------------------------^
//! ```
//!
//! No data leaves before `Open`, when each side is known to hold the other's ticket.

mod life;
mod traffic;

use std::time::Duration;

use corewire_btl::{Error, Identity, Peer, Result};
use corewire_wire::{Secret, record};
use zerocopy::IntoBytes;

pub use self::traffic::ACK_DELAY;
use super::{
    Card, Channel, Counters, Network, Settings,
    delivery::Delivery,
    inbox::Inbox,
    outbox::Outbox,
    packet::{Header, Kind, Ticket},
    patience::Patience,
    pool::{Buffer, Pool},
    seq::Seq,
    share::{Period, Shares},
};

/// What the links of a station have in common.
#[derive(Debug)]
pub struct Shared<N> {
    pub network: N,
    pub settings: Settings,
    pub counters: Counters,
    pub delivery: Delivery,
    pub shares: Shares,
    /// For packets on their way out.
    pub packets: Pool,
    /// For records on their way in. These are empty.
    pub records: Pool,
    /// How many more packets this pass may send again.
    pub resends_left: usize,
}

#[derive(Debug)]
enum State {
    /// Hellos go out. The peer's ticket is not known.
    Calling,
    /// Welcomes go out, until the peer shows that it has one.
    Answering,
    Open,
    /// This side is closing, has `said` so many farewells, and says one `again` then.
    Parting {
        said: u32,
        again: Duration,
    },
    /// This side is closing, and has no more to say.
    Parted,
    /// The peer has closed, and its farewell has overtaken packets before `end`. They may come `until` then.
    Draining {
        end: Seq,
        until: Duration,
    },
    /// Over, for this reason. The peer's packets get this reply.
    Ended(Error, Kind),
}

/// An acknowledgement that is owed.
#[derive(Clone, Copy, Debug)]
struct Debt {
    since: Duration,
    /// How many more passes it may wait for a packet to ride on.
    ticks: usize,
}

#[derive(Debug)]
pub struct Link {
    peer: Peer,
    identity: Identity,
    state: State,
    /// What the peer's packets must carry.
    ours: Ticket,
    /// What packets to the peer must carry.
    theirs: Option<Ticket>,
    /// The peer's secret, if this side has called.
    secret: Option<Secret>,
    /// Whether the context knows of the peer.
    known: bool,
    outbox: Outbox,
    inbox: Inbox,
    patience: Patience,
    debt: Option<Debt>,
    /// A send was refused.
    wants_room: bool,
    counted: Period,
    /// Whether the station has it in its list of those with work.
    pub listed: bool,
    /// Where the station has it among its alarms.
    pub alarm: Option<Duration>,
}

impl Link {
    /// A link on which nothing has been said.
    pub fn new(
        peer: Peer,
        identity: Identity,
        card: &Card,
        shared: &mut Shared<impl Network>,
    ) -> Result<Self> {
        shared.network.learn(peer, &card.place)?;
        let Settings { key, address, limits, .. } = &shared.settings;
        let word = u128::from_le_bytes(key.prove(&[&identity.0]).0) as u64;
        let ours = Ticket { word: word.into(), number: peer.0.into() };
        Ok(Self {
            peer,
            identity,
            state: State::Calling,
            ours,
            theirs: None,
            secret: None,
            known: false,
            outbox: Outbox::new(card.packet().min(address.card.packet())),
            inbox: Inbox::new(record::size(card.message())),
            patience: Patience::new(*limits, shared.network.now()),
            debt: None,
            wants_room: false,
            counted: Period::default(),
            listed: false,
            alarm: None,
        })
    }

    /// Whether a packet with `header` belongs to this link.
    #[inline]
    pub fn admits(&self, header: &Header) -> bool {
        // A peer that ends a link may do so before it has been heard to begin it.
        let is_last_word = || matches!(header.kind, Kind::Farewell | Kind::Goodbye | Kind::Reset);
        header.ticket == self.ours && (self.theirs.is_some() || is_last_word())
    }

    /// The longest packet that it sends.
    pub fn packet_size(&self) -> usize {
        self.outbox.packet_size()
    }

    /// The buffers that it holds for sending.
    pub fn sending_buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.outbox.buffers()
    }

    /// The buffer that it is putting a message together in.
    pub fn receiving_buffer(&self) -> Option<&Buffer> {
        self.inbox.partial()
    }

    #[inline]
    fn header<N>(&self, kind: Kind, seq: Seq, shared: &Shared<N>) -> Header {
        Header {
            kind,
            share: shared.shares.each(),
            detail: 0.into(),
            ticket: self.theirs.unwrap_or_default(),
            seq: seq.0.into(),
            ack: self.inbox.next().0.into(),
        }
    }

    /// Sends a packet that is only a header. With no room for it, it is as good as lost.
    fn signal(&self, kind: Kind, channel: Channel, shared: &mut Shared<impl Network>) {
        if self.theirs.is_some() {
            let header = self.header(kind, self.outbox.end(), shared);
            shared.network.transmit(self.peer, channel, header.as_bytes());
        }
    }
}
