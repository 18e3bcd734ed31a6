//! Large data. It stays with the sender until the receiver names a buffer, and the receiver chooses how
//! it moves.
//!
//! ```text
//! sender                  receiver
//!   Offer          ->       the handler accepts, now or later
//!                  <-     Pull of all, half or none; it reads the rest by itself
//!   Data, Written  ->
//!                  <-     Finish
//! ```
//!
//! On a network that can lend the data, the receiver fetches it with a get in place of a pull. `Data` moves
//! whatever a get or a direct copy fails to.

mod chooser;
mod neglect;
mod receiver;
mod sender;

use std::{collections::VecDeque, sync::Arc, time::Instant};

use corewire_btl::{Envelope, Error, Peer, Result};
use crossbeam_queue::SegQueue;
use slotmap::new_key_type;

use self::{
    chooser::{Chooser, Method},
    receiver::Inbound,
    sender::{Outbound, Push},
};
use super::{
    Engine,
    notices::Completion,
    rma::{Pending, RegionKey},
    table::Table,
};
use crate::buffers::Buffer;

/// The most that one pass moves for one peer in each direction.
const BUDGET: usize = 1 << 20;

new_key_type! {
    struct OutboundKey;
    pub struct InboundKey;
}

/// What a transfer is for, and so what happens when it ends.
pub enum Ending {
    /// A user's message.
    Message(Option<Completion>),
    /// This context's put or get.
    Operation(Pending),
    /// A peer's put to a region, or get from it.
    Served { region: RegionKey, put: bool },
    /// A part in a gather.
    Gathered,
    /// The message at the head of the backlog.
    ParcelSent,
    /// A peer's message, and the buffer that it goes to.
    ParcelReceived(Envelope, Buffer),
}

/// The names of offers that were dropped unanswered, on whatever thread.
pub type DroppedOffers = Arc<SegQueue<u64>>;

/// Every unfinished transfer.
#[derive(Default)]
pub struct Large {
    outbound: Table<OutboundKey, Outbound>,
    inbound: Table<InboundKey, Inbound>,
    /// How many offers the user has yet to answer.
    unanswered: usize,
    dropped: DroppedOffers,
    /// How many transfers were received by each method.
    received: [u64; Method::ALL.len()],
    /// How many were fetched from a loan.
    fetched: u64,
}

impl Large {
    /// Whether a transfer is leaving that is this context's own: not a parcel, nor the answer to a peer's get.
    pub fn has_own_offers(&self) -> bool {
        self.outbound.values().any(Outbound::is_own)
    }

    pub fn has_unanswered(&self) -> bool {
        self.unanswered > 0
    }

    #[inline(always)]
    pub fn has_dropped_offers(&self) -> bool {
        self.unanswered > 0 && !self.dropped.is_empty()
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        Method::ALL
            .iter()
            .map(|method| method.name())
            .zip(self.received)
            .chain([("fetch", self.fetched)])
            .collect()
    }
}

/// One peer's share of them.
#[derive(Default)]
pub struct Lanes {
    /// Transfers to the peer.
    sending: usize,
    /// Ranges that the peer has asked for.
    pushes: VecDeque<Push>,
    /// Transfers from the peer, answered or not.
    offered: usize,
    /// Accepted transfers that wait for their turn.
    waiting: VecDeque<InboundKey>,
    /// How many are being fetched.
    fetching: usize,
    /// How many others have started, and by which method.
    started: Option<(usize, Method)>,
    /// Started transfers of which this side has a part to read.
    reads: VecDeque<InboundKey>,
    /// Since when time counts against the next transfer to finish.
    clock: Option<Instant>,
    chooser: Option<Box<Chooser>>,
    goes_first: bool,
    /// Grows as transfers in either direction move on.
    progress: u64,
    neglect: neglect::Watch,
}

impl Lanes {
    pub fn is_sending(&self) -> bool {
        self.sending > 0
    }

    pub fn is_receiving(&self) -> bool {
        self.started.is_some() || self.fetching > 0 || !self.waiting.is_empty()
    }

    pub fn progress(&self) -> u64 {
        self.progress
    }

    pub fn dump(&self) -> Option<String> {
        let accepted = self.waiting.len() + self.fetching + self.started.map_or(0, |(count, _)| count);
        let (sending, unanswered) = (self.sending, self.offered.saturating_sub(accepted));
        (sending + self.offered > 0).then(|| {
            format!("large transfers: {sending} to it, {accepted} from it, and {unanswered} of its offers unanswered")
        })
    }

    /// True every other time.
    pub fn take_turn(&mut self) -> bool {
        self.goes_first = !self.goes_first;
        self.goes_first
    }
}

impl Engine {
    pub fn dropped_offers(&self) -> DroppedOffers {
        self.large.dropped.clone()
    }

    fn end_transfer(&mut self, peer: Peer, ending: Ending, result: Result<()>) {
        match ending {
            Ending::Message(completion) => self.notices.complete(completion, result),
            Ending::Operation(pending) => self.end_operation(peer, pending, result),
            Ending::Served { region, put } => self.end_serving(region, put && result.is_ok()),
            Ending::Gathered => self.end_gathered(result),
            Ending::ParcelSent => match result {
                Ok(()) => self.end_parcel(peer),
                Err(error) => self.give_up_on(peer, error),
            },
            Ending::ParcelReceived(envelope, buffer) => self.unpack(peer, envelope, buffer, result.is_ok()),
        }
    }

    pub(super) fn pump_transfers(&mut self, peer: Peer) {
        if self.pump_pushes(peer) | self.pump_reads(peer) {
            self.activate(peer);
        }
    }

    pub(super) fn fail_transfers(&mut self, peer: Peer, reason: &Error) {
        let lanes = std::mem::take(&mut self.peers[peer].lanes);
        if lanes.is_sending() {
            self.fail_outbound(peer, reason);
        }
        if lanes.is_receiving() {
            self.fail_inbound(peer, reason);
        }
    }
}
