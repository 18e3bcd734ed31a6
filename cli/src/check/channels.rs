//! A channel from every rank to one, which is a different one in each pass.

use anyhow::{Result, ensure};
use corewire::{Channel, ChannelShape, Peer};

use super::{
    job::Job,
    sample::{compare, data},
};

const SHAPE: ChannelShape = ChannelShape { capacity: 8, item_size: 300 };
const ITEMS: usize = 100;

/// This rank's end of the channel, and how far it has come.
struct End<'a> {
    job: &'a Job,
    pass: u64,
    channel: Channel,
    pushed: usize,
    /// For each producer. It is empty unless this rank is the consumer.
    popped: Vec<usize>,
}

pub fn check(job: &Job, pass: u64) -> Result<()> {
    let (context, producers) = (&job.context, job.context.job());
    let consumer = producers[pass as usize % producers.len()];
    let popped = vec![0; if context.rank() == consumer { producers.len() } else { 0 }];
    let mut end =
        End { job, pass, channel: context.channel(consumer, &producers, SHAPE)?, pushed: 0, popped };

    while end.push()? {}
    ensure!(end.pushed == SHAPE.capacity, "it took {} items, with room for {}", end.pushed, SHAPE.capacity);
    context.barrier()?;
    job.wait_for(|| end.advance().transpose())??;
    Ok(context.free_channel(end.channel)?)
}

impl End<'_> {
    /// Does all that can be done just now, and gives something once nothing is left.
    fn advance(&mut self) -> Result<Option<()>> {
        while self.push()? || self.pop()? {}
        Ok((self.pushed == ITEMS && self.popped.iter().all(|&popped| popped == ITEMS)).then_some(()))
    }

    fn push(&mut self) -> Result<bool> {
        let context = &self.job.context;
        let item = self.item(context.rank(), self.pushed);
        let pushed = self.pushed < ITEMS && self.channel.push(context, &item)?;
        self.pushed += usize::from(pushed);
        Ok(pushed)
    }

    fn pop(&mut self) -> Result<bool> {
        if self.popped.is_empty() {
            return Ok(false);
        }
        let mut buffer = [0; SHAPE.item_size];
        let Some((producer, len)) = self.channel.pop(&self.job.context, &mut buffer)? else {
            return Ok(false);
        };
        compare("channel item", &buffer[..len], &self.item(producer, self.popped[producer.index()]))?;
        self.popped[producer.index()] += 1;
        Ok(true)
    }

    fn item(&self, producer: Peer, number: usize) -> Vec<u8> {
        data((self.pass, producer, number), number * 30 % (SHAPE.item_size + 30))
    }
}
