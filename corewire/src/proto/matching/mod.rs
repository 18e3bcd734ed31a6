//! Matched messages: a receive takes the oldest message that has its bits, from one peer or from any.
//!
//! A small payload goes with its envelope while the sender has [credit]. Any other stays with the sender, and its
//! envelope goes as a [rendezvous](super::rendezvous) offer. Both kinds travel in the one stream and are matched as
//! they come, so they keep MPI's order. No message is both [posted] for and [unexpected].

mod credit;
mod index;
mod pattern;
mod posted;
mod queue;
mod receive;
mod send;
mod slab;
#[cfg(test)]
mod tests;
mod unexpected;
pub mod wire;

use corewire_btl::{Error, Peer, Result};

use self::{
    credit::Accounts,
    pattern::Pattern,
    posted::Posted,
    receive::{Body, Receive},
    unexpected::Unexpected,
    wire::{Credit, Envelope},
};
pub use self::{
    pattern::{Match, Receipt},
    receive::Target,
};
use super::{
    Protocol, Stack,
    rendezvous::{InboundKey, Offered, wire::DECLINED},
};
use crate::{
    endpoint::wire::{Received, Record, parse, unknown},
    params,
};

#[derive(Default)]
pub struct Matching {
    accounts: Accounts,
    posted: Posted<Receive>,
    unexpected: Unexpected<Body>,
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

    /// Ends the receives that have no message yet, and drops the messages that have no receive. Their offers are
    /// declined.
    pub fn begin_close(&mut self, stack: &mut Stack, reason: &Error) {
        self.fail_posted(stack, |_| true, reason);
        for number in Vec::from_iter(self.unexpected.iter().map(|(number, _)| number)) {
            self.claim(&mut stack.endpoints, number);
        }
        for number in Vec::from_iter(self.unexpected.claimed()) {
            self.discard(stack, number, DECLINED);
        }
    }

    /// Drops an offer that its sender has taken back, unless it has been claimed.
    pub fn withdraw(&mut self, stack: &mut Stack, key: InboundKey) {
        if let Some(number) = self.unexpected.position(|body| matches!(body, &Body::Offer(its) if its == key))
        {
            self.claim(&mut stack.endpoints, number);
            self.discard(stack, number, DECLINED);
        }
    }

    /// Takes back the credit of a message that has been cancelled before it left, if it was a matched one.
    pub fn refund(&mut self, peer: Peer, message: corewire_btl::Envelope) {
        if message.tag == Envelope::TAG {
            let amount = credit::cost(message.len as usize - size_of::<Envelope>()) as u64;
            let _ = self.accounts.hear_credit(peer, Credit { amount });
        }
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
        let doomed = self.posted.iter().filter_map(|(number, pattern)| is_doomed(pattern).then_some(number));
        for number in Vec::from_iter(doomed) {
            self.fail_receive(&mut stack.endpoints, number, reason.clone());
        }
    }

    /// Drops what a peer has left, to make room for what later ones have.
    fn evict(&mut self, stack: &mut Stack, peer: Peer) {
        let own =
            self.unexpected.iter().filter_map(|(number, receipt)| (receipt.peer == peer).then_some(number));
        let numbers = Vec::from_iter(own.take(self.accounts.count_kept(peer)));
        let (count, name) = (numbers.len(), params::UNCLAIMED_MAX.name);
        let report = format!(
            "{count} messages from {peer}, which has ended, have no receive and are dropped ({name})"
        );
        match self.dropped {
            0 => crate::logging::announce(format_args!("{report}")),
            _ => log::warn!("{report}"),
        }
        self.dropped += count as u64;
        for number in numbers {
            self.claim(&mut stack.endpoints, number);
            self.discard(stack, number, DECLINED);
        }
    }
}

impl Protocol for Matching {
    #[inline(never)]
    fn receive(&mut self, Stack { endpoints, .. }: &mut Stack, message: Received<'_>) -> Result<()> {
        let Received { peer, tag, header, .. } = message;
        match tag {
            Envelope::TAG => self
                .hear_message(endpoints, message, |endpoints, done| endpoints.complete(done.take(), Ok(()))),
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
        let claimed = peer.is_none().then(|| self.unexpected.claimed().count()).filter(|&count| count > 0);
        let claimed = claimed.map(|count| format!("{count} messages are claimed"));
        let waits = Vec::from_iter([posted, unexpected, claimed].into_iter().flatten());
        (!waits.is_empty()).then(|| format!("matching: {}", waits.join("; ")))
    }
}
