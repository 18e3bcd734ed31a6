//! How many packets may be in flight to one peer: what it allows, and less after a loss.

use super::{packet::SPAN, seq::Seq, share::INITIAL_SHARE};

/// Losses shrink the window no further, so that enough packets follow a lost one to reveal it.
const LEAST: usize = 6;

/// Additive increase and multiplicative decrease, under the peer's [share](super::share).
#[derive(Debug)]
pub struct Congestion {
    share: usize,
    limit: usize,
    /// Packets that have arrived since the limit last changed.
    arrivals: usize,
    /// Losses before this packet belong to a burst that has been paid for.
    recovering: Option<Seq>,
}

impl Congestion {
    pub fn new() -> Self {
        Self { share: INITIAL_SHARE, limit: SPAN, arrivals: 0, recovering: None }
    }

    #[inline]
    pub fn window(&self) -> usize {
        self.share.min(self.limit)
    }

    /// Takes the peer's word on what it has room for.
    #[inline]
    pub fn allow(&mut self, share: u8) {
        self.share = usize::from(share).max(1);
    }

    /// Stops relying on a share that was given long ago.
    pub fn lapse(&mut self) {
        self.share = self.share.min(INITIAL_SHARE);
    }

    /// Notes that the oldest packet, `seq`, has arrived.
    #[inline]
    pub fn advance(&mut self, seq: Seq) {
        self.recovering.take_if(|end| *end == seq);
        self.arrivals += 1;
        if self.arrivals >= self.limit {
            (self.limit, self.arrivals) = (SPAN.min(self.limit + 1), 0);
        }
    }

    /// Notes that `seq` was lost, when `next` is the first packet that has never been sent.
    pub fn lose(&mut self, seq: Seq, next: Seq) {
        if self.recovering.is_none_or(|end| seq.since(end).is_some()) {
            (self.limit, self.arrivals, self.recovering) = (LEAST.max(self.window() / 2), 0, Some(next));
        }
    }
}
