//! The terms on which a context may sleep, gathered from its transports.

use std::{
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    time::Duration,
};

/// What must wake a sleeping context. Each transport adds its own terms in [`Btl::arm`](crate::Btl::arm).
#[derive(Debug, Default)]
pub struct Sleep {
    descriptors: Vec<RawFd>,
    limit: Option<Duration>,
}

impl Sleep {
    /// Wake when `descriptor` is readable. It must stay open until the transport is dropped.
    pub fn wake_on(&mut self, descriptor: BorrowedFd<'_>) {
        self.descriptors.push(descriptor.as_raw_fd());
    }

    /// Wake after `limit` at the latest. Zero means that there is work to do now.
    pub fn wake_after(&mut self, limit: Duration) {
        self.limit = Some(self.limit.map_or(limit, |earlier| earlier.min(limit)));
    }

    /// Makes the limit, if there is one, no shorter than `least`.
    #[doc(hidden)]
    pub fn postpone(&mut self, least: Duration) {
        self.limit = self.limit.map(|limit| limit.max(least));
    }

    /// The descriptors to wake on.
    #[doc(hidden)]
    pub fn descriptors(&self) -> &[RawFd] {
        &self.descriptors
    }

    /// The longest sleep allowed, if there is a limit.
    #[doc(hidden)]
    pub fn limit(&self) -> Option<Duration> {
        self.limit
    }
}
