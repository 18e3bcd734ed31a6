//! An exchange through a directory that every rank can write to.
//!
//! A killed job leaves files there, and nothing in a network address shows that its owner has gone. So each
//! rank writes a random token, and then its view: a digest of every rank's token. A file is believed once it has
//! the reader's own view, which only a process that has seen the reader's new token could have written.

pub mod card;
mod files;

use std::{
    thread,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Identity, Result, error, params::Config};

use self::{
    card::Card,
    files::{Files, Found},
};
use super::Exchange;
use crate::params;

const PAUSES: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(10));

pub struct Directory {
    rank: u32,
    timeout: Duration,
    files: Files,
    own: Card,
    /// Every rank's token, once they have agreed.
    tokens: Vec<u128>,
}

impl Directory {
    pub fn new(config: &Config, identity: Identity) -> Self {
        let (rank, size) = (config.number(&params::RANK) as u32, config.number(&params::SIZE) as u32);
        Self {
            rank,
            timeout: config.time(&params::JOIN_TIMEOUT),
            files: Files::next(config.text(&params::RENDEZVOUS).into(), rank),
            own: Card { size, token: u128::from_le_bytes(identity.0), ..Card::default() },
            tokens: Vec::new(),
        }
    }

    /// Every rank's card, once each is known to be of this job.
    fn agree(&mut self, backoff: &mut Backoff) -> Result<Vec<Card>> {
        let ranks = 0..self.own.size;
        let mut cards =
            ranks.clone().map(|rank| self.await_card(rank, backoff)).collect::<Result<Vec<_>>>()?;
        let mut doubted: Vec<_> = ranks.collect();
        loop {
            if cards[self.rank as usize].token != self.own.token {
                self.files.disown();
                return Err(self.place_taken());
            }
            let view = cards.iter().fold(0, |view, card| view ^ card.token);
            if view != self.own.view {
                self.own.view = view;
                self.files.write(&self.own)?;
            }
            doubted.retain(|&rank| rank == self.rank || cards[rank as usize].view != view);
            let Some(&suspect) = doubted.iter().find(|&&rank| rank != self.rank) else { return Ok(cards) };
            if !backoff.pause() {
                return Err(self.no_answer(suspect, &cards[suspect as usize]));
            }
            for &rank in &doubted {
                // A file that has gone may yet be replaced.
                if let Found::Card(card) = self.files.read(rank)? {
                    cards[rank as usize] = card;
                }
            }
        }
    }

    fn await_card(&self, rank: u32, backoff: &mut Backoff) -> Result<Card> {
        loop {
            match self.files.read(rank)? {
                Found::Card(card) => return Ok(card),
                _ if backoff.pause() => {}
                Found::Nothing => return Err(self.too_late(rank)),
                Found::Garbage => {
                    let file = self.files.path(rank);
                    return Err(error!(Address, "{} is corrupt, or from another version", file.display()));
                }
            }
        }
    }

    /// What a rank that has agreed shows in the present gather.
    fn await_shown(&self, rank: u32, backoff: &mut Backoff) -> Result<Vec<u8>> {
        loop {
            match self.files.read(rank)? {
                Found::Card(mut card) if card.token == self.tokens[rank as usize] => {
                    if card.shown.len() >= self.own.shown.len() {
                        return Ok(card.shown.swap_remove(self.own.shown.len() - 1));
                    }
                }
                _ => return Err(error!(PeerClosed, "rank {rank} has given up the join")),
            }
            if !backoff.pause() {
                return Err(self.too_late(rank));
            }
        }
    }

    fn place_taken(&self) -> Error {
        error!(Parameter, "another live process is rank {} in {}", self.rank, self.files.directory.display())
    }

    fn too_late(&self, rank: u32) -> Error {
        let (timeout, name, directory) =
            (self.timeout, params::JOIN_TIMEOUT.name, self.files.directory.display());
        error!(TimedOut, "rank {rank} left no address in {directory} within {timeout:?} ({name})")
    }

    fn no_answer(&self, rank: u32, card: &Card) -> Error {
        let cause = match (card.size, self.own.size) {
            (theirs, ours) if theirs != ours => {
                format!("is for a job of {theirs} ranks, and this one has {ours}")
            }
            _ => "may be left from a job that was killed".to_owned(),
        };
        let (timeout, name, file) = (self.timeout, params::JOIN_TIMEOUT.name, self.files.path(rank));
        error!(
            Unreachable,
            "rank {rank} did not answer within {timeout:?} ({name}): {} {cause}",
            file.display()
        )
    }
}

impl Exchange for Directory {
    fn claim(&self, lives: &dyn Fn(&[u8]) -> bool) -> Result<()> {
        match self.files.read(self.rank)? {
            Found::Card(other) if lives(&other.shown[0]) => Err(self.place_taken()),
            _ => Ok(()),
        }
    }

    fn gather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.own.shown.push(own.to_vec());
        self.files.write(&self.own)?;
        let mut backoff = Backoff { deadline: Instant::now() + self.timeout, pause: PAUSES.0 };
        if self.tokens.is_empty() {
            let cards = self.agree(&mut backoff)?;
            self.tokens = cards.iter().map(|card| card.token).collect();
            Ok(cards.into_iter().map(|mut card| card.shown.swap_remove(0)).collect())
        } else {
            (0..self.own.size).map(|rank| self.await_shown(rank, &mut backoff)).collect()
        }
    }
}

/// Pauses that grow, up to a deadline.
struct Backoff {
    deadline: Instant,
    pause: Duration,
}

impl Backoff {
    /// Returns false, at once, if the time is up.
    fn pause(&mut self) -> bool {
        let has_time = Instant::now() < self.deadline;
        if has_time {
            thread::sleep(self.pause);
            self.pause = (self.pause + self.pause / 4).min(PAUSES.1);
        }
        has_time
    }
}
