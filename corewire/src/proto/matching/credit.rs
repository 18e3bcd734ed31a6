//! Credit: what bounds the unexpected messages that a receiver keeps.
//!
//! A sender pays for each payload that it sends with its envelope, and the receiver pays that back, in bulk, as it
//! receives them. A sender that has too little sends only the envelope, as an offer, which is free.
//!
//! What ranks leave when they end is kept for good, since the job bounds their number. Other peers' shares one budget.

use std::collections::BTreeSet;

use corewire_btl::{Peer, Result, error};

use super::wire::Credit;
use crate::{endpoint::Endpoints, limits, table::PerPeer};

/// About what a receiver spends on keeping a message, beside its bytes.
const OVERHEAD: usize = 128;
/// So much is paid back at once.
const INSTALMENT: usize = limits::UNEXPECTED / 4;

/// What a message takes whose payload of `len` bytes comes with it.
#[inline(always)]
pub const fn cost(len: usize) -> usize {
    OVERHEAD + len
}

/// Both directions' credit with one peer.
#[derive(Default)]
struct Account {
    /// What this side has paid, and not got back.
    spent: usize,
    /// What the peer has, likewise.
    taken: usize,
    /// The part of that whose messages have been received.
    owed: usize,
    /// How many of its messages are unexpected, offers included.
    count: usize,
    /// The memory that they take.
    kept: usize,
    has_ended: bool,
}

#[derive(Default)]
pub struct Accounts {
    peers: PerPeer<Account>,
    /// The peers outside the job that have ended and left messages.
    departed: BTreeSet<Peer>,
    departed_bytes: usize,
}

impl Accounts {
    /// Has `send` send a payload of `len` bytes to a `peer` that has had one before, if there is credit. Returns
    /// whether it has.
    #[inline(always)]
    pub fn spend_on(&mut self, peer: Peer, len: usize, send: impl FnOnce() -> bool) -> bool {
        let Some(Account { spent, .. }) = self.peers.get_mut(peer) else { return false };
        let total = *spent + cost(len);
        let is_sent = total <= limits::UNEXPECTED && send();
        if is_sent {
            *spent = total;
        }
        is_sent
    }

    pub fn can_afford(&self, peer: Peer, len: usize) -> bool {
        self.peers.get(peer).map_or(0, |account| account.spent) + cost(len) <= limits::UNEXPECTED
    }

    pub fn spend(&mut self, peer: Peer, len: usize) {
        self.peers.of(peer).spent += cost(len);
    }

    pub fn hear_credit(&mut self, peer: Peer, Credit { amount }: Credit) -> Result<()> {
        let spent = &mut self.peers.of(peer).spent;
        *spent = spent
            .checked_sub(amount as usize)
            .ok_or_else(|| error!(Protocol, "it returns more credit than it was paid"))?;
        Ok(())
    }

    /// Notes that a payload of `len` bytes has come, and has been received at once.
    #[inline(always)]
    pub fn pass(&mut self, endpoints: &mut Endpoints, peer: Peer, len: usize) {
        let account = self.peers.of(peer);
        account.taken += cost(len);
        account.owe(endpoints, peer, len);
    }

    /// Notes that a message is being kept, with a payload of `len` bytes unless it is an offer.
    #[inline(always)]
    pub fn keep(&mut self, endpoints: &mut Endpoints, peer: Peer, len: Option<usize>) -> Result<()> {
        let account = self.peers.of(peer);
        account.taken += len.map_or(0, cost);
        if account.taken > limits::UNEXPECTED {
            return Err(error!(Protocol, "it sends matched messages that it has no credit for"));
        }
        (account.count, account.kept) = (account.count + 1, account.kept + cost(len.unwrap_or(0)));
        if account.may_be_short() && account.owed > 0 {
            account.repay(endpoints, peer);
        }
        Ok(())
    }

    /// Notes that such a message is kept no longer.
    #[inline(always)]
    pub fn release(&mut self, endpoints: &mut Endpoints, peer: Peer, len: Option<usize>) {
        let (account, size) = (self.peers.of(peer), cost(len.unwrap_or(0)));
        (account.count, account.kept) = (account.count - 1, account.kept - size);
        if account.has_ended {
            self.release_bequest(peer, size);
        } else if let Some(len) = len {
            account.owe(endpoints, peer, len);
        }
    }

    pub fn end(&mut self, peer: Peer, is_rank: bool) {
        match self.peers.get_mut(peer) {
            Some(account) if account.kept > 0 => {
                account.has_ended = true;
                if !is_rank && self.departed.insert(peer) {
                    self.departed_bytes += account.kept;
                }
            }
            _ => drop(self.peers.remove(peer)),
        }
    }

    /// The oldest of the departed peers but the `newest`, if they have left more than `limit`.
    pub fn evictable(&self, limit: usize, newest: Peer) -> Option<Peer> {
        self.departed.iter().copied().find(|&peer| peer != newest).filter(|_| self.departed_bytes > limit)
    }

    /// How many messages from `peer` are unexpected.
    pub fn count_kept(&self, peer: Peer) -> usize {
        self.peers.get(peer).map_or(0, |account| account.count)
    }

    pub fn total_kept(&self) -> usize {
        self.peers.iter().map(|(_, account)| account.kept).sum()
    }

    #[cold]
    fn release_bequest(&mut self, peer: Peer, size: usize) {
        self.departed_bytes -= if self.departed.contains(&peer) { size } else { 0 };
        if self.count_kept(peer) == 0 {
            self.peers.remove(peer);
            self.departed.remove(&peer);
        }
    }
}

impl Account {
    /// Whether the peer may lack the credit for a message. It is then paid back however little it is owed.
    #[inline(always)]
    fn may_be_short(&self) -> bool {
        self.taken + cost(limits::SMALL) > limits::UNEXPECTED
    }

    #[inline(always)]
    fn owe(&mut self, endpoints: &mut Endpoints, peer: Peer, len: usize) {
        self.owed += cost(len);
        if self.owed >= INSTALMENT || self.may_be_short() {
            self.repay(endpoints, peer);
        }
    }

    #[cold]
    fn repay(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        let amount = std::mem::take(&mut self.owed);
        self.taken -= amount;
        endpoints.send_record(peer, &Credit { amount: amount as u64 });
    }
}
