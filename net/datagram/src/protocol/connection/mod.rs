//! One connection. [`life`] runs the handshake and the close over a lossy wire, and [`traffic`] carries data between.
//!
//! No data leaves before it is open, when each side is known to hold the other's token. The caller knows that from the
//! reply, and the other side from any packet that has its token.

mod life;
mod traffic;

use std::time::Duration;

use corewire_btl::{Identity, Peer, Result};
use corewire_wire::{
    EventQueue, Lifecycle, Pool, RetryTimer,
    handshake::{Handshaker, Token},
    record,
};
use zerocopy::IntoBytes;

pub use self::traffic::ACK_DELAY;
use super::{
    Card, Channel, Counters, Network, Settings,
    packet::{Header, Kind},
    receiver::Receiver,
    sender::Sender,
    seq::Seq,
    share::{Period, Shares},
};

/// What the connections of a node have in common.
#[derive(Debug)]
pub struct Shared<N> {
    pub network: N,
    pub settings: Settings,
    pub counters: Counters,
    pub handshaker: Handshaker<Card>,
    pub events: EventQueue,
    pub shares: Shares,
    /// For packets on their way out.
    pub packets: Pool,
    /// For records on their way in.
    pub records: Pool,
    /// How many more packets this pass may send again.
    pub resends_left: usize,
}

/// An acknowledgement that is owed.
#[derive(Clone, Copy, Debug)]
struct PendingAck {
    since: Duration,
    /// How many more passes it may wait for a packet to ride on.
    ticks: usize,
}

#[derive(Debug)]
pub struct Connection {
    pub life: Lifecycle,
    /// What the peer's packets must carry.
    ours: Token,
    /// What packets to the peer must carry.
    theirs: Option<Token>,
    pub sender: Sender,
    pub receiver: Receiver,
    timer: RetryTimer,
    pending_ack: Option<PendingAck>,
    counted: Period,
    /// How many close messages this side has sent while it waited for their acknowledgement.
    closes: u32,
    /// Where the peer's stream stops, once its close message has come.
    end: Option<Seq>,
    /// When it is closing, the time to repeat that, unless it is done. When it is draining, the time to stop waiting.
    until: Option<Duration>,
}

impl Connection {
    /// A connection on which nothing has been sent.
    pub fn new(
        peer: Peer,
        identity: Identity,
        card: &Card,
        shared: &mut Shared<impl Network>,
    ) -> Result<Self> {
        shared.network.learn(peer, &card.place)?;
        let Settings { key, address, limits, .. } = &shared.settings;
        let life = Lifecycle::new(peer, identity);
        Ok(Self {
            ours: Token::new(key, &life),
            theirs: None,
            life,
            sender: Sender::new(card.packet().min(address.card.packet())),
            receiver: Receiver::new(record::size(card.message())),
            timer: RetryTimer::new(*limits, shared.network.now()),
            pending_ack: None,
            counted: Period::default(),
            closes: 0,
            end: None,
            until: None,
        })
    }

    /// Whether a packet with `header` belongs to this connection.
    #[inline]
    pub fn admits(&self, header: &Header) -> bool {
        // A peer that ends a connection may do so before it has been heard to begin it.
        let is_last = || matches!(header.kind, Kind::Close | Kind::CloseAck | Kind::Reset);
        header.token == self.ours && (self.theirs.is_some() || is_last())
    }

    #[inline]
    fn header<N>(&self, kind: Kind, seq: Seq, shared: &Shared<N>) -> Header {
        Header {
            kind,
            share: shared.shares.each,
            detail: 0.into(),
            token: self.theirs.unwrap_or_default(),
            seq: seq.0.into(),
            ack: self.receiver.next.0.into(),
        }
    }

    /// Sends a packet that is only a header. With no room for it, it is as good as lost.
    fn send_header(&self, kind: Kind, channel: Channel, shared: &mut Shared<impl Network>) {
        if self.theirs.is_some() {
            let header = self.header(kind, self.sender.end(), shared);
            shared.network.transmit(self.life.peer, channel, header.as_bytes());
        }
    }
}
