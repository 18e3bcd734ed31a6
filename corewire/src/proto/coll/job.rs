//! The job that a context belongs to: who has joined, the barrier, and an abort.
//!
//! The barrier is a dissemination: in round `r` a rank tells the rank `2^r` above it, and waits to be told
//! by the one `2^r` below. A rank that finds another gone passes the word on in place of its own arrival.

use corewire_btl::{Error, ErrorKind, Peer, Result, error};

use crate::{
    endpoint::{
        Endpoints, Ticket,
        wire::{Received, Record, parse, records, unknown},
    },
    proto::{Protocol, Stack},
};

records! {
    family 0xf4;
    /// The sender has reached this round of a barrier, or never will.
    Arrival = 0 {
        round: u32,
        /// [`NOBODY`], or the rank whose absence breaks the barrier.
        absent: u32,
        /// Not 0 if that rank has died.
        died: u32,
    }
    /// The sender has read every address of the job.
    Joined = 1 {
        /// The job's size, as the sender has it.
        size: u64,
    }
    /// The sender has aborted the job.
    Abort = 2 {
        code: i32,
    }
}

const NOBODY: u32 = u32::MAX;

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
    unsent: Vec<Ticket>,
    broken: Option<Error>,
}

impl Job {
    pub fn new(rank: u32, size: u32) -> Self {
        let rounds = vec![Round::default(); size.next_power_of_two().trailing_zeros() as usize];
        Self { rank, size, joined: vec![false; size as usize], rounds, ..Self::default() }
    }

    fn hear_joined(&mut self, peer: Peer, joined: Joined) -> Result<()> {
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

    fn hear_arrival(&mut self, peer: Peer, arrival: Arrival) -> Result<()> {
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

    fn above(&self, round: usize) -> Peer {
        Peer((self.rank + (1 << round)) % self.size)
    }

    fn below(&self, round: usize) -> Peer {
        Peer((self.rank + self.size - (1 << round)) % self.size)
    }
}

/// The error of an abort with `code`.
fn aborted(code: i32) -> Error {
    Error::new(ErrorKind::Aborted(code), format_args!("the job was aborted with code {code}"))
}

/// Sends a record whose sender waits for it to leave, when its receiver may be about to stop polling.
fn send(endpoints: &mut Endpoints, peer: Peer, record: &impl Record) {
    endpoints.send_control(peer, record.with(&[]).urgent(true), None);
}

impl Protocol for Job {
    fn receive(&mut self, _: &mut Stack, Received { peer, tag, header, .. }: Received<'_>) -> Result<()> {
        match tag {
            Arrival::TAG => self.hear_arrival(peer, parse(header)?),
            Joined::TAG => self.hear_joined(peer, parse(header)?),
            Abort::TAG => Err(aborted(parse::<Abort>(header)?.code)),
            _ => Err(unknown(tag)),
        }
    }

    fn fail(&mut self, Stack { endpoints, .. }: &mut Stack, peer: Peer, reason: &Error) {
        // A close of either side breaks only a barrier that it keeps from ending.
        if reason.kind() != ErrorKind::PeerClosed && !endpoints.is_own_end(reason) {
            self.lose_rank(endpoints, peer, reason);
        }
    }

    fn dump(&self, peer: Option<Peer>) -> Option<String> {
        let round = self.round.filter(|&round| round < self.rounds.len());
        let waiting = round.map(|round| format!("barrier {} waits for {}", self.entered, self.below(round)));
        self.broken.as_ref().map(Error::to_string).or(waiting).filter(|_| peer.is_none())
    }
}

impl Job {
    /// Tells every peer to give up on this context, and refuses new operations.
    pub fn abort_job(&mut self, endpoints: &mut Endpoints, code: i32) -> Result<()> {
        endpoints.check_running()?;
        for peer in endpoints.numbers() {
            send(endpoints, peer, &Abort { code });
        }
        self.broken.get_or_insert_with(|| aborted(code));
        endpoints.is_aborted = true;
        endpoints.halt(aborted(code));
        Ok(())
    }

    /// Breaks the barrier for a rank that has failed other than by closing.
    fn lose_rank(&mut self, endpoints: &mut Endpoints, peer: Peer, reason: &Error) {
        if endpoints.is_rank(peer) && self.broken.is_none() {
            self.broken = Some(reason.within("the barrier is broken"));
            // Every rank sees an abort for itself. What looks like a death may be a cut link, or a close that failed.
            if endpoints.check_running().is_ok() && !matches!(reason.kind(), ErrorKind::Aborted(_)) {
                self.report_absent(endpoints, peer, reason.kind() == ErrorKind::PeerDied);
            }
        }
    }

    /// Notes that a barrier's wait was cut short. This rank's rounds are now out of step for good.
    pub fn abandon_barrier(&mut self, endpoints: &mut Endpoints) {
        if self.round.take().is_some() {
            self.broken.get_or_insert_with(|| {
                error!(Cancelled, "the barrier is broken: a wait in it was cut short")
            });
            self.report_absent(endpoints, endpoints.own, false);
        }
    }

    /// Sends word of `absent` in place of this rank's arrivals: in every round, since a rank that has passed
    /// this barrier waits in the next.
    fn report_absent(&mut self, endpoints: &mut Endpoints, absent: Peer, died: bool) {
        for round in 0..self.rounds.len() {
            send(
                endpoints,
                self.above(round),
                &Arrival { round: round as u32, absent: absent.0, died: died.into() },
            );
        }
    }

    /// Tells every other rank that this one has connected to them all.
    pub fn announce_join(&mut self, endpoints: &mut Endpoints) {
        let Job { rank, size, .. } = *self;
        self.joined[rank as usize] = true;
        for peer in (1..size).map(|step| Peer((rank + step) % size)) {
            send(endpoints, peer, &Joined { size: size.into() });
            self.unsent.push(endpoints.ticket(peer));
        }
    }

    /// A rank that the join is waiting for, if there is one.
    pub fn awaited_rank(&mut self, endpoints: &mut Endpoints) -> Result<Option<Peer>> {
        endpoints.retain_unsent(&mut self.unsent);
        let mut absent = (0..self.size).map(Peer).filter(|peer| !self.joined[peer.index()]);
        absent.clone().try_for_each(|peer| endpoints[peer].check())?;
        let first = absent.next();
        Ok(first.or_else(|| self.unsent_to(endpoints)))
    }

    pub fn enter_barrier(&mut self, endpoints: &mut Endpoints) -> Result<()> {
        endpoints.check_running()?;
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        if self.round.is_some() {
            return Err(error!(Invalid, "another thread is in a barrier on this context"));
        }
        self.entered += 1;
        self.start_round(endpoints, 0);
        Ok(())
    }

    /// Takes the barrier as far as it goes. Returns whether it has ended.
    pub fn advance_barrier(&mut self, endpoints: &mut Endpoints) -> Result<bool> {
        endpoints.retain_unsent(&mut self.unsent);
        while let Some(round) = self.round.filter(|&round| round < self.rounds.len()) {
            let (Round { arrivals, absent }, below) = (self.rounds[round], self.below(round));
            if arrivals >= self.entered {
                self.start_round(endpoints, round + 1);
            } else if let Some(error) = &self.broken {
                self.round = None;
                return Err(error.clone());
            } else if let Some((absent, died)) =
                absent.or(endpoints[below].check().is_err().then_some((below, false)))
            {
                return Err(self.break_barrier(endpoints, absent, died));
            } else {
                return Ok(false);
            }
        }
        let ended = self.unsent_to(endpoints).is_none();
        if ended {
            self.round = None;
        }
        Ok(ended)
    }

    fn start_round(&mut self, endpoints: &mut Endpoints, round: usize) {
        self.round = Some(round);
        if round < self.rounds.len() {
            let above = self.above(round);
            send(endpoints, above, &Arrival { round: round as u32, absent: NOBODY, died: 0 });
            self.unsent.push(endpoints.ticket(above));
        }
    }

    #[cold]
    fn break_barrier(&mut self, endpoints: &mut Endpoints, absent: Peer, died: bool) -> Error {
        let known = endpoints.get(absent).ok().and_then(|endpoint| endpoint.check().err());
        let reason = match known {
            Some(known) if !died || known.kind() == ErrorKind::PeerDied => known,
            _ if died => error!(PeerDied, "{absent} has died, or another rank has lost it"),
            _ => error!(PeerClosed, "{absent} has left the job"),
        };
        self.report_absent(endpoints, absent, reason.kind() == ErrorKind::PeerDied);
        self.round = None;
        self.broken.insert(reason.within("the barrier is broken")).clone()
    }

    fn unsent_to(&mut self, endpoints: &mut Endpoints) -> Option<Peer> {
        endpoints.retain_unsent(&mut self.unsent);
        self.unsent.first().map(|ticket| ticket.peer)
    }
}
