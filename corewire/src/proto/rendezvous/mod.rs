//! Large data. It stays with the sender until the receiver names a buffer, and the receiver chooses how it moves.
//!
//! ```text
//! sender                  receiver
//!   Offer, Eager   ->       the handler accepts, now or later
//!                  <-     Pull of all, half or none of the rest; it reads what is left by itself
//!   Data, Written  ->
//!                  <-     Finish
//! ```
//!
//! A local receiver that accepts a lone offer at once advises its sender to put the first bytes right behind the next offer, which
//! saves a round trip. It keeps none of them: if that offer is not accepted by the time they come, it pulls them again.
//!
//! Where the two can copy from and to each other, what was pulled is in [lanes](super::lane). So either side copies
//! it all if the other is computing.
//!
//! On a network that can lend the data, the receiver fetches it with a get in place of a pull. `Data` moves whatever a
//! get or a direct copy fails to, and all that either side has to pack or unpack.

mod apart;
mod chooser;
mod neglect;
mod receiver;
mod revocation;
mod sender;
pub mod wire;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use corewire_btl::{Error, Peer, Result, error};
use crossbeam_queue::SegQueue;
use slotmap::new_key_type;

use self::{
    chooser::{CLASSES, Chooser, Method},
    receiver::Inbound,
    sender::{Outbound, Pulled, Push},
    wire::{Claim, Data, Eager, Finish, Inquiry, Neglect, Offer, Pull, Release, Written},
};
pub use self::{receiver::Part, sender::Source};
use super::lane::{Kind, Lane};
use crate::{
    completion::{Completion, Token},
    endpoint::{
        Endpoints,
        transports::Route,
        wire::{Received, Record, parse, unknown},
    },
    memory::staging::Staging,
    table::{PerPeer, Table},
};

/// The most that one pass moves for one peer in each direction.
const BUDGET: usize = 1 << 20;

new_key_type! {
    struct OutboundKey;
    pub struct InboundKey;
}

/// Who hears of the end of a transfer.
pub enum Owner {
    User(Option<Completion>),
    Protocol(Token),
    /// A protocol that receives a user's message on their behalf.
    Proxy(Token),
}

impl Owner {
    fn report(self, endpoints: &mut Endpoints, peer: Peer, result: Result<()>) {
        match self {
            Self::User(completion) => endpoints.complete(completion, result),
            Self::Protocol(token) | Self::Proxy(token) => endpoints.finish(peer, token, result.into()),
        }
    }
}

/// An offer that has arrived, and has yet to be accepted or refused.
#[derive(Clone, Copy, Debug)]
pub struct Offered<'a> {
    pub peer: Peer,
    pub key: InboundKey,
    pub tag: u16,
    pub header: &'a [u8],
    pub len: usize,
}

/// The ids of offers that were dropped unanswered, on whatever thread.
#[derive(Debug, Default)]
pub struct DroppedOffers {
    has_any: AtomicBool,
    ids: SegQueue<u64>,
}

impl DroppedOffers {
    pub fn push(&self, id: u64) {
        self.ids.push(id);
        self.has_any.store(true, Ordering::Release);
    }
}

/// Every unfinished transfer.
pub struct Rendezvous {
    pub dropped: Arc<DroppedOffers>,
    peers: PerPeer<Transfers>,
    outbound: Table<OutboundKey, Outbound>,
    inbound: Table<InboundKey, Inbound>,
    /// A revocable offer that has just been made, until it has been named to the user.
    last_revocable: Option<OutboundKey>,
    staging: Staging,
    /// How many transfers were received by each method.
    received: [u64; Method::ALL.len()],
    /// How many were fetched from a loan.
    fetched: u64,
    /// How many bytes this side has copied that the other was to.
    pub taken_over: u64,
}

/// One peer's share of them.
#[derive(Default)]
struct Transfers {
    /// How many go to the peer.
    sending: usize,
    /// How many of those need only its library to end: they are no user's, or have been pulled.
    awaiting_library: usize,
    lanes: Lanes,
    /// Since when the peer has had no room for the next fragment.
    stalled_since: Option<Instant>,
    /// The ranges that are to be sent.
    pushes: VecDeque<Push>,
    /// Those that the helper thread could not send, since the user's code packs them.
    owners_pushes: Vec<Push>,
    /// The fragments that it could not store, likewise.
    owners_fragments: VecDeque<apart::Fragment>,
    /// The peer's last advice for each class of size.
    advice: [Option<Method>; CLASSES],
    /// How many come from the peer, answered or not.
    offered: usize,
    /// The last of those, until the pass ends.
    fresh: Option<InboundKey>,
    /// The last that had eager bytes.
    eager: Option<InboundKey>,
    /// Accepted ones that wait for their turn.
    waiting: VecDeque<InboundKey>,
    /// Those that the peer may take back, by its names for them.
    revocable: BTreeMap<u64, InboundKey>,
    /// How many are being claimed or fetched, or run [apart].
    untimed: usize,
    /// How many others have started, and the method of the last.
    running: (usize, Method),
    /// Not 0 while transfers go both ways: it is set as one starts to come, and counts down as this side's end. Each side then sends a fragment for each that
    /// it reads, in the very buffer if the transport can. No other method comes near that, so none is tried.
    two_way: u8,
    /// The ranges that this side is to read.
    reads: VecDeque<(InboundKey, Range<usize>)>,
    /// Since when time counts against the next to finish.
    clock: Option<Instant>,
    chooser: Option<Box<Chooser>>,
    /// Grows as transfers in either direction move on.
    progress: u64,
    neglect: neglect::Watch,
}

/// What either side may copy: by the kind of lane, and by whether it goes to the peer.
struct Lanes {
    to_push: Lane<Pulled>,
    to_be_read: Lane<Pulled>,
    to_read: Lane<InboundKey>,
    to_be_pushed: Lane<InboundKey>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            to_push: Lane::new(Kind::Pushed, true),
            to_be_read: Lane::new(Kind::Read, true),
            to_read: Lane::new(Kind::Read, false),
            to_be_pushed: Lane::new(Kind::Pushed, false),
        }
    }
}

impl Lanes {
    fn are_empty(&self) -> bool {
        self.to_push.len() + self.to_be_read.len() + self.to_read.len() + self.to_be_pushed.len() == 0
    }
}

impl Transfers {
    fn accepted(&self) -> usize {
        self.waiting.len() + self.untimed + self.running.0
    }
}

impl Rendezvous {
    pub fn new(staging: Staging) -> Self {
        let (dropped, peers, outbound, inbound, last_revocable, received) = Default::default();
        Self {
            dropped,
            peers,
            outbound,
            inbound,
            last_revocable,
            staging,
            received,
            fetched: 0,
            taken_over: 0,
        }
    }

    /// Acts on a message of its family that has come by `route`. An offer is for the protocol of its own tag.
    #[inline]
    pub fn receive<'a>(
        &mut self,
        endpoints: &mut Endpoints,
        message: Received<'a>,
        route: Route,
    ) -> Result<Option<Offered<'a>>> {
        let Received { peer, tag, header, payload } = message;
        match tag {
            Offer::TAG => return self.hear_offer(endpoints, peer, route, parse(header)?, payload).map(Some),
            Pull::TAG => self.hear_pull(endpoints, peer, parse(header)?)?,
            Data::TAG => self.hear_data(endpoints, peer, parse(header)?, payload)?,
            Eager::TAG => self.hear_eager(endpoints, peer, payload)?,
            Written::TAG => self.hear_written(endpoints, peer, parse(header)?)?,
            Finish::TAG => self.hear_finish(endpoints, peer, parse(header)?)?,
            Claim::TAG => self.hear_claim(endpoints, peer, parse(header)?),
            Release::TAG => self.hear_release(endpoints, peer, parse(header)?)?,
            Inquiry::TAG => self.hear_inquiry(endpoints, peer),
            Neglect::TAG => self.hear_neglect(peer, parse(header)?),
            _ => return Err(unknown(tag)),
        }
        Ok(None)
    }

    /// Moves a bounded amount of data to and from `peer`.
    pub fn pump(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        if let Some(transfers) = self.peers.get_mut(peer) {
            transfers.fresh = None;
            match transfers.owners_pushes.len() + transfers.owners_fragments.len() {
                0 => {}
                // The owner may have been back, and have left again before it got this far.
                _ if endpoints.is_helper => endpoints.leave_to_owner(peer),
                _ => self.take_over_from_helper(endpoints, peer),
            }
            let has_more = self.pump_pushes(endpoints, peer) | self.pump_reads(endpoints, peer);
            // A lane is watched by the clock.
            if has_more || !self.peers.of(peer).lanes.are_empty() {
                endpoints.activate(peer);
            }
        }
    }

    /// Ends the transfers of a peer that has failed.
    pub fn fail(&mut self, endpoints: &mut Endpoints, peer: Peer, reason: &Error) {
        let Some(transfers) = self.peers.remove(peer) else { return };
        if transfers.sending > 0 {
            self.fail_outbound(endpoints, peer, reason);
        }
        if transfers.accepted() > 0 {
            self.fail_inbound(endpoints, peer, reason);
        }
    }

    #[inline(always)]
    pub fn has_dropped_offers(&self) -> bool {
        self.dropped.has_any.load(Ordering::Relaxed)
    }

    pub fn decline_dropped_offers(&mut self, endpoints: &mut Endpoints) {
        if self.has_dropped_offers() && self.dropped.has_any.swap(false, Ordering::Acquire) {
            while let Some(id) = self.dropped.ids.pop() {
                let _ = self.decline(endpoints, id);
            }
        }
    }

    /// How many transfers to `peer` are unfinished.
    #[inline]
    pub fn sending(&self, peer: Peer) -> usize {
        self.peers.get(peer).map_or(0, |transfers| transfers.sending)
    }

    /// Whether a transfer to `peer`, or an accepted one from it, is unfinished.
    pub fn is_busy(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|transfers| transfers.sending + transfers.accepted() > 0)
    }

    /// The peers whose libraries have to act for a transfer to end.
    pub fn awaited(&self) -> impl Iterator<Item = Peer> {
        let all = (self.outbound.len() + self.inbound.len() > 0).then(|| self.peers.iter());
        let is_awaited = |transfers: &Transfers| {
            transfers.awaiting_library + transfers.accepted() > 0 && transfers.lanes.are_empty()
        };
        all.into_iter().flatten().filter_map(move |(peer, transfers)| is_awaited(transfers).then_some(peer))
    }

    /// Grows as transfers with `peer` move on.
    pub fn progress(&self, peer: Peer) -> u64 {
        self.peers.get(peer).map_or(0, |transfers| transfers.progress)
    }

    pub fn dump(&self, peer: Peer) -> Option<String> {
        let transfers = self.peers.get(peer).filter(|transfers| transfers.sending + transfers.offered > 0)?;
        let (sending, accepted) = (transfers.sending, transfers.accepted());
        let unanswered = transfers.offered.saturating_sub(accepted);
        Some(format!(
            "large transfers: {sending} to it, {accepted} from it, and {unanswered} of its offers unanswered"
        ))
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let methods = Method::ALL.iter().map(|method| method.name()).zip(self.received);
        methods.chain([("fetch", self.fetched), ("taken_over", self.taken_over)]).collect()
    }
}

/// The error for an outcome other than 0.
#[cold]
pub fn refusal(peer: Peer, outcome: u32) -> Error {
    match outcome {
        wire::DECLINED => error!(Declined, "{peer} has declined the message"),
        wire::STALE => error!(Access, "the key is stale: {peer} has deregistered the region"),
        _ => error!(
            Access,
            "{peer} has refused the access: it is outside the region, misaligned or not permitted"
        ),
    }
}
