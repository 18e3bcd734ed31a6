//! Divides a context's receive buffers among the peers that are sending to it.
//!
//! A process that is not polling drops whatever its buffers cannot hold. So every packet tells its receiver
//! how many it may have in flight, and these shares add up to what fits.

use std::time::Duration;

/// How long a peer counts as a sender, at least, and so how long it may rely on its share.
pub const LEASE: Duration = Duration::from_secs(1);
/// The share of a peer that has not been told one lately.
pub const INITIAL_SHARE: usize = 8;
/// The share among any number of senders. Past that, congestion control must cope.
const LEAST: usize = 2;

/// Numbers the periods of one [`LEASE`]. The default is before them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Period(u64);

#[derive(Debug)]
pub struct Shares {
    capacity: u8,
    period: Period,
    /// How many peers have sent in the last period, and in this one.
    senders: [usize; 2],
    /// What each sender gets now.
    pub each: u8,
}

impl Shares {
    /// For buffers that hold `capacity` packets.
    pub fn new(capacity: u8) -> Self {
        Self { capacity, period: Period::default(), senders: [0; 2], each: capacity }
    }

    /// Counts a sender, which was last counted in `counted`.
    #[inline]
    pub fn count(&mut self, counted: &mut Period, now: Duration) {
        let period = Period(now.as_secs() / LEASE.as_secs() + 1);
        if std::mem::replace(counted, period) == period {
            return;
        }
        if std::mem::replace(&mut self.period, period) != period {
            self.senders = [self.senders[1], 0];
        }
        self.senders[1] += 1;
        self.each = (usize::from(self.capacity) / self.senders[0].max(self.senders[1])).max(LEAST) as u8;
    }
}
