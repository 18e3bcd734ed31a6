//! Messages whose tag has no handler, and what bounds them.
//!
//! Live senders share one budget. Once it is spent, each sender that is over an equal share of it is told to
//! [hold](crate::endpoint::credit) such messages. What departed clients have left has a second budget of the same size.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use corewire_btl::{Outgoing, Peer, Result};

use super::{Am, Arrived};
use crate::{
    endpoint::{Endpoints, credit::Tags},
    memory::buffers::Buffer,
    params,
    proto::Stack,
};

/// A message, and the buffer that holds its bytes.
pub struct Kept {
    pub message: Arrived,
    pub buffer: Buffer,
    /// Its place in the order of delivery, or 0 until it has one.
    pub serial: u64,
}

impl Kept {
    pub fn copy(endpoints: &mut Endpoints, message: Arrived) -> Result<Self> {
        let len = usize::from(message.header_len) + if message.offer == 0 { message.len } else { 0 };
        // SAFETY: so many bytes are lent.
        let lent = unsafe { std::slice::from_raw_parts(message.data.as_ptr(), len) };
        let buffer = endpoints.buffers.copy(Outgoing::new(message.tag, &[], lent))?;
        Ok(Self { message: Arrived { data: buffer.data(), ..message }, buffer, serial: 0 })
    }

    /// Drops it undelivered.
    pub fn discard(self, stack: &mut Stack) {
        stack.endpoints.buffers.give(self.buffer);
        let _ = stack.rendezvous.decline(&mut stack.endpoints, self.message.offer);
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.buffer.capacity()
    }
}

/// One sender's, oldest first.
#[derive(Default)]
struct Queue {
    messages: VecDeque<Kept>,
    bytes: usize,
    /// What the sender has been told to hold.
    held: Tags,
    has_departed: bool,
}

#[derive(Default)]
pub struct Unclaimed {
    queues: BTreeMap<Peer, Queue>,
    /// The senders outside the job that have ended, oldest first.
    departed: VecDeque<Peer>,
    live_bytes: usize,
    departed_bytes: usize,
    dropped: u64,
    limit: usize,
}

impl Unclaimed {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Adds a message behind its sender's others.
    pub fn push(&mut self, kept: Kept) {
        let (size, queue) = (kept.size(), self.queues.entry(kept.message.peer).or_default());
        queue.messages.push_back(kept);
        queue.bytes += size;
        *if queue.has_departed { &mut self.departed_bytes } else { &mut self.live_bytes } += size;
    }

    /// Takes out the messages with `tag`, each sender's in order.
    pub fn claim(&mut self, tag: u16) -> Vec<Kept> {
        let mut claimed = Vec::new();
        for queue in self.queues.values_mut() {
            let (taken, left): (VecDeque<_>, _) =
                mem::take(&mut queue.messages).into_iter().partition(|kept| kept.message.tag == tag);
            let bytes: usize = taken.iter().map(Kept::size).sum();
            (queue.messages, queue.bytes) = (left, queue.bytes - bytes);
            *if queue.has_departed { &mut self.departed_bytes } else { &mut self.live_bytes } -= bytes;
            claimed.extend(taken);
        }
        claimed
    }

    /// The senders that have been told to hold some tags.
    pub fn held(&self) -> impl Iterator<Item = Peer> {
        self.queues.iter().filter(|(_, queue)| !queue.held.is_empty()).map(|(&peer, _)| peer)
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![("bytes", (self.live_bytes + self.departed_bytes) as u64), ("dropped", self.dropped)]
    }

    pub fn dump(&self) -> Option<String> {
        let count: usize = self.queues.values().map(|queue| queue.messages.len()).sum();
        let Kept { message: oldest, .. } = self.queues.values().find_map(|queue| queue.messages.front())?;
        Some(format!(
            "{count} messages have no handler, the oldest with tag {} from {}",
            oldest.tag, oldest.peer
        ))
    }

    fn is_over_share(&self, peer: Peer, senders: usize) -> bool {
        let over = |queue: &Queue| queue.bytes > self.limit / senders.max(1);
        self.live_bytes > self.limit && self.queues.get(&peer).is_some_and(over)
    }
}

impl Am {
    /// Tells `peer` to hold the tags that have no handler, if it has just come over its share.
    pub(super) fn check_share(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        let unclaimed = &self.unclaimed;
        if unclaimed.is_over_share(peer, endpoints.live()) && unclaimed.queues[&peer].held.is_empty() {
            log::info!("{peer} must hold its messages that have no handler ({})", params::UNCLAIMED_MAX.name);
            self.send_hold(endpoints, peer, self.handlers.missing());
        }
    }

    /// Brings each hold up to date, after a change of handlers or of senders.
    pub(super) fn review_holds(&mut self, endpoints: &mut Endpoints) {
        for peer in self.unclaimed.held().collect::<Vec<_>>() {
            let is_over = self.unclaimed.is_over_share(peer, endpoints.live());
            self.send_hold(endpoints, peer, if is_over { self.handlers.missing() } else { Tags::default() });
        }
        let Unclaimed { queues, departed, .. } = &mut self.unclaimed;
        queues.retain(|_, queue| !queue.messages.is_empty());
        departed.retain(|peer| queues.contains_key(peer));
    }

    fn send_hold(&mut self, endpoints: &mut Endpoints, peer: Peer, tags: Tags) {
        let queue = self.unclaimed.queues.get_mut(&peer);
        if queue.is_some_and(|queue| mem::replace(&mut queue.held, tags) != tags) {
            endpoints.hold(peer, tags);
        }
    }

    /// Moves what an ended peer has left out of the live senders' budget. A rank's is kept for good, since the job
    /// bounds their number. The oldest clients' make room for the newest's.
    pub(super) fn bequeath_unclaimed(&mut self, stack: &mut Stack, peer: Peer) {
        let unclaimed = &mut self.unclaimed;
        let Some(queue) = unclaimed.queues.get_mut(&peer) else { return };
        (queue.has_departed, queue.held) = (true, Tags::default());
        unclaimed.live_bytes -= queue.bytes;
        unclaimed.departed_bytes += queue.bytes;
        if !stack.endpoints.is_rank(peer) {
            unclaimed.departed.push_back(peer);
        }
        while let Unclaimed { departed, departed_bytes, limit, .. } = &mut self.unclaimed
            && let Some(oldest) =
                departed.pop_front_if(|&mut oldest| oldest != peer && departed_bytes > limit)
        {
            self.drop_unclaimed(stack, oldest);
        }
        if self.unclaimed.live_bytes > 0 {
            self.review_holds(&mut stack.endpoints);
        }
    }

    /// The same for ended peers whose messages were claimed, and have lost their handler again.
    pub(super) fn bequeath_returned(&mut self, stack: &mut Stack) {
        let live = self.unclaimed.queues.iter().filter(|(_, queue)| !queue.has_departed);
        let ended = live.map(|(&peer, _)| peer).filter(|&peer| stack.endpoints[peer].has_failed());
        Vec::from_iter(ended).into_iter().for_each(|peer| self.bequeath_unclaimed(stack, peer));
    }

    fn drop_unclaimed(&mut self, stack: &mut Stack, peer: Peer) {
        let unclaimed = &mut self.unclaimed;
        let Some(Queue { messages, bytes, .. }) = unclaimed.queues.remove(&peer) else { return };
        unclaimed.departed_bytes -= bytes;
        let (count, name) = (messages.len(), params::UNCLAIMED_MAX.name);
        let report = format!(
            "{count} messages from {peer}, which has ended, have no handler and are dropped ({name})"
        );
        match unclaimed.dropped {
            0 => crate::logging::announce(format_args!("{report}")),
            _ => log::warn!("{report}"),
        }
        unclaimed.dropped += count as u64;
        messages.into_iter().for_each(|kept| kept.discard(stack));
    }
}
