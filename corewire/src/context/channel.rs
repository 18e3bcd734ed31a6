//! Bounded channels, built on a window.
//!
//! Each producer has a lane of its own at the consumer, so none can block another, and a copy of that lane
//! at home to put from. A push is a put with a signal that counts it. A pop adds to a word at the producer.
//!
//! ```text
//! lane: | count: 64 B | slot: length, data | slot | …
//! producer: its lane, whose count is of pops.  consumer: that lane, then one for each producer.
//! ```

use std::sync::atomic::Ordering::Acquire;

use corewire_btl::{AtomicOp, Peer, Result, error};

use super::{Context, Mode};
use crate::{RegionFlags, Signal, Status, Window};

const LINE: usize = 64;
const LENGTH: usize = 8;

/// The size of a [`Channel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelShape {
    /// How many items each producer may have in the channel.
    pub capacity: usize,
    /// The longest item.
    pub item_size: usize,
}

/// The consumer's view of one producer.
#[derive(Debug)]
struct Lane {
    /// The producer's index in the window's group.
    member: usize,
    popped: u64,
    /// How many pops the producer has yet to be told of.
    untold: u64,
}

/// One member's end of a bounded queue from one or more producers to one consumer. Each producer's items
/// come out in the order they went in. Neither end blocks or makes progress.
#[derive(Debug)]
pub struct Channel {
    window: Window,
    shape: ChannelShape,
    slot_size: usize,
    lane_size: usize,
    /// If this member produces: the number of its lane at the consumer, and how many items it has pushed.
    producer: Option<(usize, u64)>,
    /// Empty unless this member is the consumer.
    lanes: Vec<Lane>,
    next: usize,
}

impl<M: Mode> Context<M> {
    /// Collective over the consumer and the producers, which may include it: makes a channel. They must all give
    /// the same arguments.
    pub fn channel(&self, consumer: Peer, producers: &[Peer], shape: ChannelShape) -> Result<Channel> {
        let group = Channel::group(consumer, producers)?;
        let sizes = || {
            let slot = shape.item_size.checked_add(LENGTH)?.checked_next_multiple_of(LINE)?;
            let lane = slot.checked_mul(shape.capacity)?.checked_add(LINE)?;
            Some((slot, lane, lane.checked_mul(producers.len() + 1)?))
        };
        let (slot_size, lane_size, whole) = sizes().filter(|_| shape.capacity > 0).ok_or_else(|| {
            let reason =
                error!(Invalid, "a channel needs a capacity that is neither 0 nor huge: not {shape:?}");
            self.withdraw(&group, reason)
        })?;

        let window = self.allocate_window(
            &group,
            if self.rank() == consumer { whole } else { lane_size },
            RegionFlags::ALL_RIGHTS,
        )?;
        // The group has the order of the other producers, but not the consumer's place among them.
        let place = producers.iter().position(|&peer| peer == consumer).unwrap_or(usize::MAX);
        let own = [shape.capacity, shape.item_size, producers.len(), place].map(usize::to_ne_bytes).concat();
        let mut all = own.repeat(group.len());
        let agreed = self.allgatherv(&group, &own, &vec![own.len(); group.len()], &mut all).and_then(|()| {
            (all == own.repeat(group.len()))
                .then_some(())
                .ok_or_else(|| error!(Invalid, "the members give a channel different shapes or producers"))
        });
        if let Err(error) = agreed {
            return self.deregister_and_wait(window.region()).and(Err(error));
        }
        let lane = |producer| Lane {
            member: group.iter().position(|peer| peer == producer).unwrap_or(0),
            popped: 0,
            untold: 0,
        };
        let lanes = producers.iter().filter(|_| self.rank() == consumer).map(lane).collect();
        let producer = producers.iter().position(|&peer| peer == self.rank()).map(|index| (index + 1, 0));
        Ok(Channel { window, shape, slot_size, lane_size, producer, lanes, next: 0 })
    }

    /// Collective: frees a channel, and whatever is still in it.
    pub fn free_channel(&self, channel: Channel) -> Result<()> {
        self.free_window(channel.window)
    }
}

impl Channel {
    /// The window that holds it.
    #[doc(hidden)]
    pub fn window(&self) -> &Window {
        &self.window
    }

    /// The members, with the consumer first.
    #[doc(hidden)]
    pub fn group(consumer: Peer, producers: &[Peer]) -> Result<Vec<Peer>> {
        let others = producers.iter().copied().filter(|&peer| peer != consumer);
        let group: Vec<Peer> = [consumer].into_iter().chain(others).collect();
        (1..=group.len())
            .contains(&producers.len())
            .then_some(group)
            .ok_or_else(|| error!(Invalid, "a channel needs one or more distinct producers"))
    }

    /// Copies `item` into the channel. Returns false, having done nothing, if this producer's share is full.
    pub fn push<M: Mode>(&mut self, context: &Context<M>, item: &[u8]) -> Result<bool> {
        let (lane, pushed) = self.producer.ok_or_else(|| error!(Invalid, "this member is not a producer"))?;
        if item.len() > self.shape.item_size {
            return Err(error!(
                Limit,
                "an item of {} bytes is too long: the limit is {}",
                item.len(),
                self.shape.item_size
            ));
        }
        let home = self.window.region();
        if pushed.wrapping_sub(home.word(0).load(Acquire)) >= self.shape.capacity as u64 {
            return context.check_peer(self.window.group()[0]).map(|()| false);
        }
        let (slot, lane_start) = (self.slot(pushed), lane * self.lane_size);
        home.write(slot, &(item.len() as u64).to_ne_bytes());
        home.write(slot + LENGTH, item);
        let target = self.window.at(0, lane_start + slot);
        let status = context.put_signal(
            home.slice(slot..slot + LENGTH + item.len()),
            target,
            Signal::bump(target.key, lane_start),
        )?;
        let sent = status != Status::Retry;
        self.producer = Some((lane, pushed + u64::from(sent)));
        Ok(sent)
    }

    /// Copies the next item to `buffer`, which holds the longest, taking producers in turn. Returns its
    /// producer and its length, or `None` if the channel is empty.
    pub fn pop<M: Mode>(&mut self, context: &Context<M>, buffer: &mut [u8]) -> Result<Option<(Peer, usize)>> {
        if self.lanes.is_empty() {
            return Err(error!(Invalid, "this member is not the consumer"));
        } else if buffer.len() < self.shape.item_size {
            return Err(error!(
                Invalid,
                "a buffer of {} bytes is too short for items of {}",
                buffer.len(),
                self.shape.item_size
            ));
        }
        // Through another context, the producers would never hear of the room.
        context.core().with(|worker| worker.rma.own_id(self.window.region().key()))?;
        for _ in 0..self.lanes.len() {
            let index = self.next;
            self.next = (index + 1) % self.lanes.len();
            let item = self.take(index, buffer);
            let lane = &mut self.lanes[index];
            // A producer that has failed needs no room, and what it pushed is still good.
            if lane.untold > 0
                && !matches!(
                    context.atomic(self.window.at(lane.member, 0), AtomicOp::Add, lane.untold),
                    Ok(Status::Retry)
                )
            {
                lane.untold = 0;
            }
            if let Some(len) = item? {
                return Ok(Some((self.window.group()[lane.member], len)));
            }
        }
        Ok(None)
    }

    fn take(&mut self, index: usize, buffer: &mut [u8]) -> Result<Option<usize>> {
        let (region, start, popped) =
            (self.window.region(), (index + 1) * self.lane_size, self.lanes[index].popped);
        if region.word(start).load(Acquire) == popped {
            return Ok(None);
        }
        let slot = start + self.slot(popped);
        let len = region.word(slot).load(Acquire) as usize;
        (self.lanes[index].popped, self.lanes[index].untold) = (popped + 1, self.lanes[index].untold + 1);
        let item = buffer[..self.shape.item_size]
            .get_mut(..len)
            .ok_or_else(|| error!(Protocol, "an item has the impossible length {len}"))?;
        region.read(slot + LENGTH, item);
        Ok(Some(len))
    }

    /// Where, in a lane, the item with this number goes.
    fn slot(&self, item: u64) -> usize {
        LINE + (item % self.shape.capacity as u64) as usize * self.slot_size
    }
}
