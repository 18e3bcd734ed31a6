//! The receives that all peers share, so that their memory does not grow with the job.
//!
//! Packets have one queue, of buffers. Counted puts have another, whose receives are empty and so can be many.

use std::{iter, sync::Arc};

use corewire_btl::Result;

use crate::{
    budget::Budget,
    nic::{Device, Purpose, SharedQueue, Span, WorkId},
    slab::{self, Buffer},
};

/// Every queue pair on its queues must be dropped first.
pub struct Receiver {
    pub packets: Arc<SharedQueue>,
    pub notifications: Arc<SharedQueue>,
    /// By index. One is missing while its packet waits to be read.
    buffers: Vec<Option<Buffer>>,
    /// The receives that are ready to be posted again.
    spent_packets: Vec<(WorkId, Span)>,
    spent_notifications: Vec<(WorkId, Span)>,
}

impl Receiver {
    pub fn new(device: &Arc<Device>, budget: &Budget) -> Result<Self> {
        let mut receiver = Self {
            packets: SharedQueue::create(device, budget.receives)?,
            notifications: SharedQueue::create(device, budget.notifications())?,
            buffers: iter::repeat_with(|| None).take(budget.receives).collect(),
            spent_packets: Vec::new(),
            spent_notifications: Vec::new(),
        };
        let mut pool = slab::pool(device, budget.receives, budget.buffer)?;
        iter::from_fn(|| pool.take()).for_each(|buffer| receiver.release(buffer));
        (0..budget.notifications()).for_each(|_| receiver.release_notification());
        receiver.replenish().map(|()| receiver)
    }

    /// The buffer at `index`, whose receive has completed.
    #[inline]
    pub fn take(&mut self, index: u32) -> Buffer {
        self.buffers[index as usize].take().expect("a receive completes once")
    }

    /// Takes a buffer back, to be posted again.
    #[inline]
    pub fn release(&mut self, buffer: Buffer) {
        let index = buffer.key.index;
        self.spent_packets.push((WorkId(Purpose::Receive, index), slab::span(&buffer, buffer.size())));
        self.buffers[index as usize] = Some(buffer);
    }

    /// Notes that the receive of a counted put has completed.
    #[inline]
    pub fn release_notification(&mut self) {
        self.spent_notifications.push((WorkId(Purpose::Notification, 0), Span::default()));
    }

    /// Posts all that has been released.
    #[inline]
    pub fn replenish(&mut self) -> Result<()> {
        for (queue, spent) in
            [(&self.packets, &mut self.spent_packets), (&self.notifications, &mut self.spent_notifications)]
        {
            // SAFETY: nothing reads a buffer that was released, and it outlives the queue pairs.
            let posted = unsafe { queue.post(spent) };
            spent.clear();
            posted?;
        }
        Ok(())
    }
}
