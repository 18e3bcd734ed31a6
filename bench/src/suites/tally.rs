//! Messages that are only counted, for suites whose ranks sleep.

use std::cell::Cell;

use anyhow::{Result, ensure};

use crate::api::{Context, Handler, Message};

/// Counts the messages that hold one word: the rank that they were meant for.
pub struct Tally {
    rank: u64,
    count: Cell<usize>,
}

impl Handler for Tally {
    fn handle(&self, message: Message<'_>) -> Result<()> {
        ensure!(message.word() == Some(self.rank), "wrong data: {:?} is not this rank", message.word());
        self.count.update(|count| count + 1);
        Ok(())
    }
}

impl Tally {
    pub fn start(context: &Context, tag: u32, rank: usize) -> Result<&'static Self> {
        context.on_message(tag, Self { rank: rank as u64, count: 0.into() })
    }

    /// Sleeps until there are `count` messages, and takes them off the tally.
    pub fn take(&self, context: &Context, count: usize) -> Result<()> {
        context.sleep_until(|| self.count.get() >= count)?;
        self.count.update(|tally| tally - count);
        Ok(())
    }
}
