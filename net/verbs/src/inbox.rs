//! The receives that all peers share, so that their memory does not grow with the job.
//!
//! Packets have one queue, of buffers. Counted puts have another, whose receives are empty and so can be many.

use std::{ptr::NonNull, sync::Arc};

use corewire_btl::Result;

use crate::{
    budget::Budget,
    nic::{Device, SharedQueue, Span},
    pool::Pool,
    ticket::Receive,
};

/// Every queue pair on its queues must be dropped first.
pub struct Inbox {
    pub packets: Arc<SharedQueue>,
    pub tallies: Arc<SharedQueue>,
    pool: Pool,
    /// The receives that are ready to be posted again.
    spent_packets: Vec<(u64, Span)>,
    spent_tallies: Vec<(u64, Span)>,
}

impl Inbox {
    pub fn new(device: &Arc<Device>, budget: &Budget) -> Result<Self> {
        let mut inbox = Self {
            packets: SharedQueue::new(device, budget.receives)?,
            tallies: SharedQueue::new(device, budget.tallies())?,
            pool: Pool::new(device, budget.receives, budget.buffer)?,
            spent_packets: Vec::new(),
            spent_tallies: Vec::new(),
        };
        (0..budget.receives as u32).for_each(|index| inbox.release(index));
        (0..budget.tallies()).for_each(|_| inbox.release_tally());
        inbox.replenish().map(|()| inbox)
    }

    /// The first `len` bytes of the buffer at `index`. They stay as they are until it is released.
    #[inline]
    pub fn contents(&self, index: u32, len: usize) -> NonNull<[u8]> {
        let bytes = self.pool.get(index).bytes;
        NonNull::slice_from_raw_parts(bytes.cast(), len.min(bytes.len()))
    }

    /// Takes back the buffer at `index`, whose receive has completed.
    #[inline]
    pub fn release(&mut self, index: u32) {
        let buffer = self.pool.get(index);
        self.spent_packets.push((Receive::Packet(index).into(), buffer.span(0, buffer.bytes.len())));
    }

    /// Notes that the receive of a counted put has completed.
    #[inline]
    pub fn release_tally(&mut self) {
        self.spent_tallies.push((Receive::Tally.into(), Span::default()));
    }

    /// Posts all that has been released.
    #[inline]
    pub fn replenish(&mut self) -> Result<()> {
        for (queue, spent) in
            [(&self.packets, &mut self.spent_packets), (&self.tallies, &mut self.spent_tallies)]
        {
            // SAFETY: nothing reads a buffer that was released, and the pool outlives the queue pairs.
            let posted = unsafe { queue.post(spent) };
            spent.clear();
            posted?;
        }
        Ok(())
    }

    /// The memory in its buffers.
    pub fn bytes(&self) -> usize {
        self.pool.bytes()
    }
}
