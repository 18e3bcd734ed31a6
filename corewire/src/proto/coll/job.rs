//! The job that a context belongs to: who has joined, and an abort.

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
    /// The sender has read every address of the job.
    Joined = 0 {
        /// The job's size, as the sender has it.
        size: u64,
    }
    /// The sender has aborted the job.
    Abort = 1 {
        code: i32,
    }
}

#[derive(Default)]
pub struct Job {
    rank: u32,
    size: u32,
    joined: Vec<bool>,
    /// The messages of the join that must leave before it ends.
    unsent: Vec<Ticket>,
}

impl Job {
    pub fn new(rank: u32, size: u32) -> Self {
        Self { rank, size, joined: vec![false; size as usize], unsent: Vec::new() }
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
            Joined::TAG => self.hear_joined(peer, parse(header)?),
            Abort::TAG => Err(aborted(parse::<Abort>(header)?.code)),
            _ => Err(unknown(tag)),
        }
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
        Ok(first.or_else(|| self.unsent.first().map(|ticket| ticket.peer)))
    }
}
