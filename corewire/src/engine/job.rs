//! The job that a context belongs to: who has joined, the barrier, and an abort.
//!
//! The barrier is a dissemination: in round `r` a rank tells the rank `2^r` above it, and waits to be told
//! by the one `2^r` below. A rank that finds another gone passes the word on in place of its own arrival.

use corewire_btl::{Error, ErrorKind, Peer, Result, error};

use super::{
    Engine,
    departures::Ticket,
    wire::{Abort, Arrival, Joined, NOBODY},
};

#[derive(Clone, Copy, Default)]
struct Round {
    arrivals: u64,
    /// A rank that never will arrive, and whether it has died.
    absent: Option<(Peer, bool)>,
}

#[derive(Default)]
pub struct Job {
    rank: u32,
    size: u32,
    joined: Vec<bool>,
    rounds: Vec<Round>,
    /// How many barriers this rank has entered.
    entered: u64,
    /// The round that this rank waits in, while it is in a barrier.
    round: Option<usize>,
    /// The messages of the join or the barrier that must leave before it ends.
    unsent: Vec<(Peer, Ticket)>,
    broken: Option<Error>,
    /// By this rank or by another.
    pub is_aborted: bool,
}

impl Job {
    pub fn new(rank: u32, size: u32) -> Self {
        let rounds = vec![Round::default(); size.next_power_of_two().trailing_zeros() as usize];
        Self { rank, size, joined: vec![false; size as usize], rounds, ..Self::default() }
    }

    pub fn own(&self) -> Peer {
        Peer(self.rank)
    }

    pub fn has_rank(&self, peer: Peer) -> bool {
        peer.0 < self.size
    }

    pub fn has_others(&self) -> bool {
        self.size > 1
    }

    pub fn hear_joined(&mut self, peer: Peer, joined: Joined) -> Result<()> {
        match self.joined.get_mut(peer.index()) {
            Some(slot) if joined.size == u64::from(self.size) => *slot = true,
            _ => {
                return Err(error!(
                    Protocol,
                    "it is in a job of {} ranks, and this one has {}", joined.size, self.size
                ));
            }
        }
        Ok(())
    }

    pub fn hear_arrival(&mut self, peer: Peer, arrival: Arrival) -> Result<()> {
        let round = arrival.round as usize;
        if round >= self.rounds.len() || peer != self.below(round) {
            return Err(error!(Protocol, "it has arrived at a barrier that it is no part of"));
        }
        match arrival.absent {
            NOBODY => self.rounds[round].arrivals += 1,
            absent => self.rounds[round].absent = Some((Peer(absent), arrival.died != 0)),
        }
        Ok(())
    }

    pub fn dump(&self) -> Option<String> {
        let round = self.round.filter(|&round| round < self.rounds.len());
        let waiting = round.map(|round| format!("barrier {} waits for {}", self.entered, self.below(round)));
        self.broken.as_ref().map(Error::to_string).or(waiting)
    }

    fn above(&self, round: usize) -> Peer {
        Peer((self.rank + (1 << round)) % self.size)
    }

    fn below(&self, round: usize) -> Peer {
        Peer((self.rank + self.size - (1 << round)) % self.size)
    }
}

/// The error of an abort with `code`.
pub fn aborted(code: i32) -> Error {
    Error::new(ErrorKind::Aborted(code), format_args!("the job was aborted with code {code}"))
}

impl Engine {
    /// Tells every peer to give up on this context, and refuses new operations.
    pub fn abort_job(&mut self, code: i32) -> Result<()> {
        self.check_running()?;
        for peer in self.peers.numbers() {
            self.send_control(peer, &Abort { code });
        }
        self.job.broken.get_or_insert_with(|| aborted(code));
        self.job.is_aborted = true;
        self.halt(aborted(code));
        Ok(())
    }

    /// Breaks the barrier for a rank that has failed other than by closing.
    pub(super) fn lose_rank(&mut self, peer: Peer, reason: &Error) {
        if self.job.has_rank(peer) && self.job.broken.is_none() {
            self.job.broken = Some(reason.within("the barrier is broken"));
            // Every rank sees an abort for itself. What looks like a death may be a cut link, or a close that failed.
            if self.halt.is_none() && !matches!(reason.kind(), ErrorKind::Aborted(_)) {
                self.report_absent(peer, reason.kind() == ErrorKind::PeerDied);
            }
        }
    }

    /// Notes that a barrier's wait was cut short. This rank's rounds are now out of step for good.
    pub fn abandon_barrier(&mut self) {
        if self.job.round.take().is_some() {
            self.job.broken.get_or_insert_with(|| {
                error!(Cancelled, "the barrier is broken: a wait in it was cut short")
            });
            self.report_absent(self.job.own(), false);
        }
    }

    /// Sends word of `absent` in place of this rank's arrivals: in every round, since a rank that has passed
    /// this barrier waits in the next.
    fn report_absent(&mut self, absent: Peer, died: bool) {
        for round in 0..self.job.rounds.len() {
            self.send_control(
                self.job.above(round),
                &Arrival { round: round as u32, absent: absent.0, died: died.into() },
            );
        }
    }

    /// Tells every other rank that this one has connected to them all.
    pub fn announce_join(&mut self) {
        let Job { rank, size, .. } = self.job;
        self.job.joined[rank as usize] = true;
        for peer in (1..size).map(|step| Peer((rank + step) % size)) {
            self.send_control(peer, &Joined { size: size.into() });
            self.job.unsent.push(self.ticket(peer));
        }
    }

    /// A rank that the join is waiting for, if there is one.
    pub fn awaited_rank(&mut self) -> Result<Option<Peer>> {
        self.peers.retain_unsent(&mut self.job.unsent);
        let mut absent = (0..self.job.size).map(Peer).filter(|peer| !self.job.joined[peer.index()]);
        absent.clone().try_for_each(|peer| self.peers[peer].check())?;
        let first = absent.next();
        Ok(first.or_else(|| self.unsent_to()))
    }

    pub fn enter_barrier(&mut self) -> Result<()> {
        self.check_running()?;
        if let Some(error) = &self.job.broken {
            return Err(error.clone());
        }
        if self.job.round.is_some() {
            return Err(error!(Invalid, "another thread is in a barrier on this context"));
        }
        self.job.entered += 1;
        self.start_round(0);
        Ok(())
    }

    /// Takes the barrier as far as it goes. Returns whether it has ended.
    pub fn advance_barrier(&mut self) -> Result<bool> {
        self.peers.retain_unsent(&mut self.job.unsent);
        while let Some(round) = self.job.round.filter(|&round| round < self.job.rounds.len()) {
            let (Round { arrivals, absent }, below) = (self.job.rounds[round], self.job.below(round));
            if arrivals >= self.job.entered {
                self.start_round(round + 1);
            } else if let Some(error) = &self.job.broken {
                self.job.round = None;
                return Err(error.clone());
            } else if let Some((absent, died)) =
                absent.or(self.peers[below].check().is_err().then_some((below, false)))
            {
                return Err(self.break_barrier(absent, died));
            } else {
                return Ok(false);
            }
        }
        let ended = self.unsent_to().is_none();
        if ended {
            self.job.round = None;
        }
        Ok(ended)
    }

    fn start_round(&mut self, round: usize) {
        self.job.round = Some(round);
        if round < self.job.rounds.len() {
            let above = self.job.above(round);
            self.send_control(above, &Arrival { round: round as u32, absent: NOBODY, died: 0 });
            self.job.unsent.push(self.ticket(above));
        }
    }

    #[cold]
    fn break_barrier(&mut self, absent: Peer, died: bool) -> Error {
        let known = self.peers.find(absent).and_then(|state| state.check().err());
        let reason = match known {
            Some(known) if !died || known.kind() == ErrorKind::PeerDied => known,
            _ if died => error!(PeerDied, "{absent} has died, or another rank has lost it"),
            _ => error!(PeerClosed, "{absent} has left the job"),
        };
        self.report_absent(absent, reason.kind() == ErrorKind::PeerDied);
        self.job.round = None;
        self.job.broken.insert(reason.within("the barrier is broken")).clone()
    }

    fn unsent_to(&mut self) -> Option<Peer> {
        self.peers.retain_unsent(&mut self.job.unsent);
        self.job.unsent.first().map(|&(peer, _)| peer)
    }
}
