//! The two ranks that a suite measures between, and how they keep in step.

use std::{cell::RefCell, collections::VecDeque};

use anyhow::{Context as _, Result, ensure};
use corewire_capi::cw_peer;

use crate::{
    api::{Context, Handler, Message},
    cpus,
    probe::{Probe, Ticket},
};

/// The tag of the messages that a suite times.
pub const WORK: u32 = 0;
/// The tag of the words that a pair tells each other.
const TALK: u32 = 1;
/// The first tag that a suite may use for its own ends.
pub const SPARE: u32 = 2;

#[derive(Default)]
struct Heard(RefCell<VecDeque<u64>>);

impl Handler for Heard {
    fn handle(&self, message: Message<'_>) -> Result<()> {
        self.0.borrow_mut().push_back(message.word().context("wrong data: a word was expected")?);
        Ok(())
    }
}

/// One rank's view of the pair. Both ranks call the same methods in the same order.
pub struct Pair<'a> {
    pub context: &'a Context,
    /// The other rank.
    pub peer: cw_peer,
    /// Whether this is rank 0, which sends first, and whose timings are reported.
    pub leads: bool,
    /// Whether a network lies between the two, so that what was sent may need progress on both sides.
    pub remote: bool,
    /// There is none if the ranks share no memory.
    pub probe: Option<Probe>,
    heard: &'static Heard,
}

impl<'a> Pair<'a> {
    /// Pins this process, which is `rank` 0 or 1, and shares a probe with `peer` if it can.
    pub fn meet(context: &'a Context, rank: usize, peer: cw_peer) -> Result<Self> {
        let cpu = cpus::pin(rank)? as u64;
        let heard = context.on_message(TALK, Heard::default())?;
        let mut pair =
            Self { context, peer, leads: rank == 0, remote: context.is_remote(peer)?, probe: None, heard };
        pair.probe = pair.share_probe()?;
        let crowded = pair.swap(cpu)? == cpu && pair.probe.is_some();
        ensure!(!crowded, "two CPUs are needed, but ranks 0 and 1 are both on CPU {cpu} (see taskset)");
        Ok(pair)
    }

    /// Sends the other rank a word.
    pub fn tell(&self, word: u64) -> Result<()> {
        self.context.send_word(self.peer, TALK, word)
    }

    /// Waits for the next word from the other rank.
    pub fn hear(&self) -> Result<u64> {
        loop {
            if let Some(word) = self.heard.0.borrow_mut().pop_front() {
                return Ok(word);
            }
            self.context.progress()?;
        }
    }

    /// Gives a word and gets the other rank's.
    pub fn swap(&self, word: u64) -> Result<u64> {
        self.tell(word)?;
        self.hear()
    }

    /// Keeps each rank inside the library until the other needs nothing more from it.
    pub fn finish(&self) -> Result<()> {
        self.swap(0).map(drop)
    }

    /// Waits for the other rank, outside the library if there is a probe and no network.
    pub fn barrier(&self) -> Result<()> {
        self.probe.as_ref().map_or_else(|| self.finish(), |probe| probe.barrier(self.context, self.remote))
    }

    fn share_probe(&self) -> Result<Option<Probe>> {
        if self.leads {
            let (probe, ticket) = Probe::create()?;
            ticket.into_iter().try_for_each(|word| self.tell(word))?;
            Ok((self.hear()? != 0).then_some(probe))
        } else {
            let ticket: Ticket = [self.hear()?, self.hear()?, self.hear()?];
            let probe = Probe::find(ticket);
            self.tell(probe.is_some().into())?;
            Ok(probe)
        }
    }
}
