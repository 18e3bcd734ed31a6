//! The job that a context belongs to: its [join](join), the [endings](gossip) of its ranks, and an abort.

mod gossip;
mod join;

use corewire_btl::{Error, ErrorKind, Peer, Result};

use self::{gossip::Gossip, join::Join};
use crate::{
    endpoint::{
        Endpoints,
        wire::{Received, Record, parse, records, unknown},
    },
    proto::{Protocol, Stack},
};

records! {
    family 0xf4;
    /// The sender has read every address of the job. It is answered with the same.
    Joined = 0 {
        /// The job's size, as the sender has it.
        size: u64,
    }
    /// The sender has aborted the job.
    Abort = 1 {
        code: i32,
    }
    /// The sender, and the `2^round - 1` ranks below it, have read every address.
    Round = 2 {
        round: u32,
        /// Not 0 if one of those has left a pair unconnected.
        is_sparse: u32,
    }
    /// The payload lists ranks that have ended. The sender wants to hear of others.
    Endings = 3 {}
}

#[derive(Default)]
pub struct Job {
    join: Join,
    gossip: Gossip,
}

/// The ranks that `rank` is always connected to: those a power of two away, round the job.
fn neighbours(rank: u32, size: u32) -> impl Iterator<Item = Peer> {
    let distances = (0..size.next_power_of_two().ilog2()).map(|round| 1 << round);
    distances
        .flat_map(move |distance| [rank + distance, rank + size - distance].map(|other| Peer(other % size)))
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
    fn receive(&mut self, Stack { endpoints, .. }: &mut Stack, message: Received<'_>) -> Result<()> {
        let Received { peer, tag, header, payload } = message;
        match tag {
            Joined::TAG => self.join.hear_joined(endpoints, peer, parse(header)?),
            Round::TAG => self.join.hear_round(endpoints, peer, parse(header)?),
            Endings::TAG => self.gossip.hear(endpoints, peer, payload),
            Abort::TAG => Err(aborted(parse::<Abort>(header)?.code)),
            _ => Err(unknown(tag)),
        }
    }

    #[inline]
    fn pump(&mut self, Stack { endpoints, .. }: &mut Stack, peer: Peer) {
        if peer == endpoints.own {
            self.gossip.pump(endpoints);
        }
    }

    fn fail(&mut self, Stack { endpoints, .. }: &mut Stack, peer: Peer, reason: &Error) {
        self.gossip.note_end(endpoints, peer, reason);
    }

    fn dump(&self, _: Option<Peer>) -> Option<String> {
        None
    }
}

impl Job {
    /// Tells every peer to give up on this context, and refuses new operations.
    pub fn abort_job(&mut self, endpoints: &mut Endpoints, code: i32) -> Result<()> {
        endpoints.check_running()?;
        for peer in endpoints.numbers() {
            send(endpoints, peer, &Abort { code });
        }
        endpoints.is_aborted = true;
        endpoints.halt(aborted(code));
        Ok(())
    }

    pub fn begin_close(&mut self, endpoints: &mut Endpoints) {
        self.gossip.begin_close(endpoints);
    }

    /// Begins the join, once the endpoints have every rank.
    pub fn begin_join(&mut self, endpoints: &mut Endpoints) {
        self.join = Join::begin(endpoints);
    }

    /// Takes the join as far as it goes. Returns a rank that it is waiting for, if there is one.
    pub fn advance_join(&mut self, endpoints: &mut Endpoints) -> Result<Option<Peer>> {
        let awaited = self.join.advance(endpoints)?;
        if awaited.is_none() && self.join.is_sparse {
            self.gossip.begin(endpoints);
        }
        Ok(awaited)
    }
}
