//! One round of a pass: every rank sends to the rank some distance ahead, and hears from the one as far behind.

use std::{fmt, hash::Hash};

use anyhow::{Result, bail};
use corewire::Peer;

use super::{
    job::{Job, Payload},
    sample::{Sample, Shape, data},
};

pub struct Round<'a> {
    pub job: &'a Job,
    pub to: Peer,
    pub from: Peer,
    pass: u64,
}

impl<'a> Round<'a> {
    pub fn new(job: &'a Job, pass: u64, distance: u32) -> Self {
        let (Peer(rank), size) = (job.context.rank(), job.context.size());
        Self { job, to: Peer((rank + distance) % size), from: Peer((rank + size - distance) % size), pass }
    }

    /// What this rank sends as its message `number` of a group.
    pub fn outgoing(&self, number: usize, shape: Shape) -> Sample {
        self.sample(self.job.context.rank(), self.to, number, shape)
    }

    /// What this rank should receive as message `number` of a group.
    pub fn incoming(&self, number: usize, shape: Shape) -> Sample {
        self.sample(self.from, self.job.context.rank(), number, shape)
    }

    /// The bytes that pass, under `name`, between this rank and the region of `to`.
    pub fn outgoing_data(&self, name: impl Hash, len: usize) -> Vec<u8> {
        data((self.pass, self.job.context.rank(), self.to, name), len)
    }

    /// The bytes that pass, under `name`, between `from` and this rank's region.
    pub fn incoming_data(&self, name: impl Hash, len: usize) -> Vec<u8> {
        data((self.pass, self.from, self.job.context.rank(), name), len)
    }

    /// Receives the next message, which must be small, and verifies it.
    pub fn receive_small(&self, number: usize, shape: Shape) -> Result<()> {
        let arrival = self.job.receive(self.from)?;
        match arrival.payload {
            Payload::Data(data) => self.incoming(number, shape).verify(&arrival.header, &data),
            Payload::Offer(offer) => bail!("an offer of {} bytes came in place of {shape}", offer.size()),
        }
    }

    /// No two messages have the same bytes, so one that is stale, misrouted or out of order is caught.
    fn sample(&self, sender: Peer, receiver: Peer, number: usize, shape: Shape) -> Sample {
        Sample::new((self.pass, sender, receiver, number, shape), shape)
    }
}

impl fmt::Display for Round<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "to rank {} and from rank {}", self.to.0, self.from.0)
    }
}
