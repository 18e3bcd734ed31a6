//! The end of a join: no rank leaves it before every other has read its address.
//!
//! A rank greets its [neighbours], and the ranks whose transports connect at once. Any other pair is connected when it first
//! talks. Where that may leave some out, a dissemination among the neighbours stands in for their greetings.

use std::collections::BTreeSet;

use corewire_btl::{Peer, Result, error};

use super::{Joined, Round, neighbours, send};
use crate::endpoint::{Endpoints, Ticket, wire::Record};

/// In a job of up to so many ranks, all are neighbours.
const COMPLETE: u32 = 5;

#[derive(Default)]
pub struct Join {
    is_greeted: Vec<bool>,
    /// Those that have been greeted, and have yet to answer.
    absent: BTreeSet<Peer>,
    rounds: u32,
    /// How many rounds have been sent.
    sent: u32,
    /// A bit for each that has been heard.
    heard: u32,
    /// Whether some pair of ranks is left unconnected. All know by the end.
    pub is_sparse: bool,
    /// The messages that must leave before it ends.
    unsent: Vec<Ticket>,
}

impl Join {
    pub fn begin(endpoints: &mut Endpoints) -> Self {
        let (Peer(rank), size) = (endpoints.own, endpoints.job_size);
        let rounds = if size > COMPLETE { size.next_power_of_two().ilog2() } else { 0 };
        let mut join = Self { is_greeted: vec![false; size as usize], rounds, ..Self::default() };
        let neighbours = BTreeSet::from_iter(neighbours(rank, size));
        for peer in (1..size).map(|step| Peer((rank + step) % size)) {
            if neighbours.contains(&peer) || !endpoints.is_idle(peer) {
                join.greet(endpoints, peer);
                join.absent.insert(peer);
            } else {
                join.is_sparse = true;
            }
        }
        join
    }

    pub fn hear_joined(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        Joined { size }: Joined,
    ) -> Result<()> {
        let own = self.is_greeted.len();
        match self.is_greeted.get(peer.index()).filter(|_| size == own as u64) {
            None => return Err(error!(Protocol, "it is in a job of {size} ranks, and this one has {own}")),
            Some(false) => self.greet(endpoints, peer),
            Some(true) => _ = self.absent.remove(&peer),
        }
        Ok(())
    }

    pub fn hear_round(
        &mut self,
        endpoints: &Endpoints,
        peer: Peer,
        Round { round, is_sparse }: Round,
    ) -> Result<()> {
        if round >= self.rounds || peer != below(endpoints, round) {
            return Err(error!(Protocol, "it has no part in that round of the join"));
        }
        (self.heard, self.is_sparse) = (self.heard | 1 << round, self.is_sparse || is_sparse != 0);
        Ok(())
    }

    /// Returns a rank that it is waiting for, if there is one.
    pub fn advance(&mut self, endpoints: &mut Endpoints) -> Result<Option<Peer>> {
        let finished = self.heard.trailing_ones();
        while self.sent < self.rounds.min(finished + 1) {
            let above = Peer((endpoints.own.0 + (1 << self.sent)) % endpoints.job_size);
            self.send(endpoints, above, &Round { round: self.sent, is_sparse: self.is_sparse.into() });
            self.sent += 1;
        }
        endpoints.retain_unsent(&mut self.unsent);
        let unheard = (finished..self.rounds).filter(|round| self.heard >> round & 1 == 0);
        let mut awaited = self.absent.iter().copied().chain(unheard.map(|round| below(endpoints, round)));
        awaited.clone().try_for_each(|peer| endpoints[peer].check())?;
        Ok(awaited.next().or_else(|| self.unsent.first().map(|ticket| ticket.peer)))
    }

    fn greet(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        self.is_greeted[peer.index()] = true;
        self.send(endpoints, peer, &Joined { size: self.is_greeted.len() as u64 });
    }

    fn send(&mut self, endpoints: &mut Endpoints, peer: Peer, record: &impl Record) {
        send(endpoints, peer, record);
        self.unsent.push(endpoints.ticket(peer));
    }
}

/// The rank that this one hears from in `round`.
fn below(endpoints: &Endpoints, round: u32) -> Peer {
    Peer((endpoints.own.0 + endpoints.job_size - (1 << round)) % endpoints.job_size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_with_no_rounds_has_only_neighbours() {
        for size in 1..=COMPLETE {
            assert_eq!(BTreeSet::from_iter(neighbours(0, size)), (1..size).map(Peer).collect());
        }
    }
}
