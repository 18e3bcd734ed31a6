//! Matched messages: a receive takes the oldest message that has its bits, from one peer or from any.
//!
//! A small payload goes with its envelope while the sender has [credit]. Any other stays with the sender, and its envelope
//! goes as a [rendezvous](super::rendezvous) offer. Both kinds travel in the one stream and are matched as they come, so
//! they keep MPI's order. No message is both [posted] for and [unexpected].

mod credit;
mod list;
mod pattern;
mod posted;
mod receive;
mod send;
#[cfg(test)]
mod tests;
mod unexpected;
pub mod wire;

use corewire_btl::{Error, Peer, Result};
use slotmap::DefaultKey;

use self::{
    credit::Accounts,
    pattern::Pattern,
    posted::Posted,
    receive::{Body, Receive},
    unexpected::Unexpected,
    wire::{Credit, Envelope},
};
pub use self::{
    pattern::{Match, OperationId, Receipt},
    receive::Target,
};
use super::{
    Protocol, Stack,
    rendezvous::{Offered, wire::DECLINED},
};
use crate::{
    endpoint::wire::{Received, Record, parse, unknown},
    params,
    table::Table,
};

#[derive(Default)]
pub struct Matching {
    accounts: Accounts,
    posted: Posted<Receive>,
    unexpected: Unexpected<Body>,
    claimed: Table<DefaultKey, (Receipt, Body)>,
    /// The memory for what peers outside the job have left as they ended.
    departed_max: usize,
    /// How many of their messages did not fit.
    dropped: u64,
    /// How many sends have lacked credit.
    held_back: u64,
}

impl Matching {
    pub fn new(departed_max: usize) -> Self {
        Self { departed_max, ..Self::default() }
    }

    /// Ends the receives that have no message yet, and drops the messages that have no receive. Their offers are declined.
    pub fn begin_close(&mut self, stack: &mut Stack, reason: &Error) {
        self.fail_posted(stack, |_| true, reason);
        while let Some(key) = self.unexpected.oldest() {
            self.remove_unexpected(&mut stack.endpoints, key).1.discard(stack, DECLINED);
        }
        self.claimed.drain().for_each(|(_, (_, body))| body.discard(stack, DECLINED));
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("posted", self.posted.len() as u64),
            ("unexpected", self.unexpected.len() as u64),
            ("bytes", self.accounts.total_kept() as u64),
            ("held_back", self.held_back),
            ("dropped", self.dropped),
        ]
    }

    fn fail_posted(&mut self, stack: &mut Stack, is_doomed: impl Fn(&Pattern) -> bool, reason: &Error) {
        let doomed = self.posted.iter().filter(|(_, pattern)| is_doomed(pattern)).map(|(key, _)| key);
        for receive in Vec::from_iter(doomed).into_iter().filter_map(|key| self.posted.remove(key)) {
            stack.endpoints.complete(receive.completion, Err(reason.clone()));
        }
    }

    /// Drops what a peer has left, to make room for what later ones have.
    fn evict(&mut self, stack: &mut Stack, peer: Peer) {
        let keys = self.unexpected.iter().filter(|(_, receipt)| receipt.peer == peer).map(|(key, _)| key);
        let keys = Vec::from_iter(keys.take(self.accounts.count_kept(peer)));
        let (count, name) = (keys.len(), params::UNCLAIMED_MAX.name);
        let report = format!(
            "{count} messages from {peer}, which has ended, have no receive and are dropped ({name})"
        );
        match self.dropped {
            0 => crate::logging::announce(format_args!("{report}")),
            _ => log::warn!("{report}"),
        }
        self.dropped += count as u64;
        for key in keys {
            self.remove_unexpected(&mut stack.endpoints, key).1.discard(stack, DECLINED);
        }
    }
}

impl Protocol for Matching {
    #[inline]
    fn receive(&mut self, Stack { endpoints, .. }: &mut Stack, message: Received<'_>) -> Result<()> {
        let Received { peer, tag, header, payload } = message;
        match tag {
            Envelope::TAG => self.hear_message(endpoints, peer, parse(header)?, payload),
            Credit::TAG => {
                self.accounts.hear_credit(peer, parse(header)?).map(|()| endpoints.announce_room(peer))
            }
            _ => Err(unknown(tag)),
        }
    }

    fn receive_offer(&mut self, stack: &mut Stack, offer: Offered<'_>) -> Result<()> {
        match offer.tag {
            Envelope::TAG => self.hear_offer(stack, offer, parse(offer.header)?),
            tag => Err(unknown(tag)),
        }
    }

    /// What it has sent can still be received. A receive that gets one of its offers fails.
    fn fail(&mut self, stack: &mut Stack, peer: Peer, reason: &Error) {
        self.fail_posted(stack, |pattern| pattern.peer == peer, reason);
        self.accounts.end(peer, stack.endpoints.is_rank(peer));
        while let Some(oldest) = self.accounts.evictable(self.departed_max, peer) {
            self.evict(stack, oldest);
        }
    }

    fn dump(&self, peer: Option<Peer>) -> Option<String> {
        let source = peer.unwrap_or(Match::ANY_PEER);
        let mut posted =
            self.posted.iter().map(|(_, pattern)| pattern).filter(|pattern| pattern.peer == source);
        let posted = posted.next().map(|Pattern { bits, ignore, .. }| {
            let (count, whom) = (1 + posted.count(), if peer.is_some() { "it" } else { "any peer" });
            format!("{count} receives wait for {whom}, one for bits {bits:#x} ignoring {ignore:#x}")
        });
        let unexpected = peer.filter(|&peer| self.accounts.count_kept(peer) > 0).and_then(|peer| {
            let (_, Receipt { bits, len, .. }) =
                self.unexpected.iter().find(|(_, receipt)| receipt.peer == peer)?;
            let count = self.accounts.count_kept(peer);
            Some(format!(
                "{count} of its messages have no receive, the oldest with bits {bits:#x} and {len} B"
            ))
        });
        let claimed = (peer.is_none() && !self.claimed.is_empty())
            .then(|| format!("{} messages are claimed", self.claimed.len()));
        let waits = Vec::from_iter([posted, unexpected, claimed].into_iter().flatten());
        (!waits.is_empty()).then(|| format!("matching: {}", waits.join("; ")))
    }
}
