//! Lets either side of a local transfer copy bytes that were meant for the other, so that neither waits for one that is
//! computing.
//!
//! Both sides list the same ranges in the same order, and so see one sequence of bytes. A counter that they share says how
//! many of those have been claimed. Whoever advances it copies the bytes that it passed, so none moves twice. One side is
//! the lane's *worker*, and claims when it is ready. The other is its *backup*, and claims once the worker seems away.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::atomic::{
        AtomicU64,
        Ordering::{AcqRel, Acquire},
    },
    time::{Duration, Instant},
};

use corewire_btl::{Peer, error};

use crate::endpoint::Endpoints;

/// A worker that polls claims its first bytes within this time.
pub const BRIEF: Duration = Duration::from_micros(3);
/// One that has begun is back for more within this.
pub const LONG: Duration = Duration::from_micros(100);
/// The helper thread takes its owner's core, so it leaves the bytes to the peer for this long.
const HELPER: Duration = Duration::from_millis(2);
/// The least that is claimed at once, but for the end of a range. A backup starts with it, in case the worker is only late.
pub const LEAST_CLAIM: usize = 64 << 10;
/// The most, which bounds a pass.
pub const MOST_CLAIM: usize = 1 << 20;

/// Which of a pair's counters a lane has. The data's receiver lists each range first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// What the sender of a transfer is to send or write.
    Pushed,
    /// What its receiver is to read.
    Read,
    /// What gets ask for, before their target has answered.
    Requested,
}

struct Part<T> {
    job: T,
    range: Range<usize>,
    /// The count at which it has all been claimed.
    end: u64,
}

/// One side's view of a lane.
pub struct Lane<T> {
    kind: Kind,
    /// Whether this side is the data's sender.
    is_outgoing: bool,
    parts: VecDeque<Part<T>>,
    /// How many bytes have been listed.
    listed: u64,
    /// The counter, as this side last saw or left it.
    count: u64,
    /// Until then this side leaves the lane to the other.
    due: Option<Instant>,
    /// How many bytes it has claimed since the other last did.
    streak: usize,
}

impl<T: Copy> Lane<T> {
    pub fn new(kind: Kind, is_outgoing: bool) -> Self {
        Self { kind, is_outgoing, parts: VecDeque::new(), listed: 0, count: 0, due: None, streak: 0 }
    }

    /// How many ranges may have bytes left.
    pub fn len(&self) -> usize {
        self.parts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Lists a `range` of some `job`.
    pub fn add(&mut self, job: T, range: Range<usize>) {
        if !range.is_empty() {
            self.listed = self.listed.saturating_add(range.len() as u64);
            self.parts.push_back(Part { job, range, end: self.listed });
        }
    }

    /// Leaves all that is listed to the other side.
    pub fn give_up(&mut self) {
        self.parts.clear();
        (self.due, self.streak) = (None, 0);
    }

    /// The next bytes that this side should [claim](Self::claim), if any. `patience` says how long a backup waits for
    /// the worker to begin a job, or with `None` that the job has ended.
    pub fn next(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        patience: impl Fn(T) -> Option<Duration>,
    ) -> Option<(T, Range<usize>)> {
        let brief = loop {
            match patience(self.parts.front()?.job) {
                Some(brief) => break brief,
                None => (_, self.due, self.streak) = (self.parts.pop_front(), None, 0),
            }
        };
        let waits = match self.is_outgoing == (self.kind != Kind::Read) {
            _ if endpoints.is_helper => Some((HELPER, HELPER)),
            true => None,
            false => Some((brief, LONG)),
        };
        let now = waits.filter(|_| self.streak == 0).map(|(brief, _)| (Instant::now(), brief));
        if now.is_some_and(|(now, brief)| now < *self.due.get_or_insert(now + brief)) {
            return None;
        }
        let (job, rest, has_moved) = self.look(endpoints, peer)?;
        match waits {
            None => Some((job, rest)),
            Some((_, long)) if has_moved => {
                (self.due, self.streak) = (Some(Instant::now() + long), 0);
                None
            }
            Some(_) => Some((job, first(rest, (4 * self.streak).clamp(LEAST_CLAIM, MOST_CLAIM)))),
        }
    }

    /// Claims the first `len` of those bytes. Returns false if the other side has come first.
    pub fn claim(&mut self, endpoints: &mut Endpoints, peer: Peer, len: usize) -> bool {
        let (old, new) = (self.count, self.count + len as u64);
        let exchange = |counter: &AtomicU64| counter.compare_exchange(old, new, AcqRel, Acquire).is_ok();
        let is_claimed = self.counter(endpoints, peer).is_some_and(exchange);
        if is_claimed {
            (self.count, self.streak) = (new, self.streak.saturating_add(len));
            self.drop_claimed();
        }
        is_claimed
    }

    /// Lists `len` bytes, and claims those that the other side has not, whatever this side's part. Returns how many.
    pub fn claim_rest(&mut self, endpoints: &mut Endpoints, peer: Peer, job: T, len: usize) -> usize {
        self.add(job, 0..len);
        while let Some((_, rest, _)) = self.look(endpoints, peer) {
            if self.claim(endpoints, peer, rest.len()) {
                return rest.len();
            }
        }
        0
    }

    /// Reads the counter. Returns the first job that has bytes left, those, and whether the other side has claimed any
    /// since the last look.
    fn look(&mut self, endpoints: &mut Endpoints, peer: Peer) -> Option<(T, Range<usize>, bool)> {
        let before = self.count.max(self.parts.front()?.start());
        let count = self.counter(endpoints, peer).map(|counter| counter.load(Acquire));
        // Only the sender can be behind in its list.
        let is_sound = |&count: &u64| count >= self.count && (self.is_outgoing || count <= self.listed);
        let Some(count) = count.filter(is_sound) else {
            if count.is_some() {
                endpoints.give_up_on(peer, error!(Protocol, "{peer} has claimed bytes that do not exist"));
            }
            self.give_up();
            return None;
        };
        self.count = count;
        self.drop_claimed();
        let Part { job, range, end } = self.parts.front()?;
        Some((*job, range.end - (end - count) as usize..range.end, count > before))
    }

    fn drop_claimed(&mut self) {
        while self.parts.pop_front_if(|part| part.end <= self.count).is_some() {}
        // Before the first lies a range that this side has given up, and that the other has yet to claim.
        if self.parts.front().is_none_or(|part| part.start() > self.count) {
            self.give_up();
        }
    }

    fn counter<'a>(&self, endpoints: &'a mut Endpoints, peer: Peer) -> Option<&'a AtomicU64> {
        let route = endpoints[peer].route;
        Some(&endpoints.transports.get(route).claims(peer, self.is_outgoing)?[self.kind as usize])
    }
}

impl<T> Part<T> {
    fn start(&self) -> u64 {
        self.end - self.range.len() as u64
    }
}

/// At most the first `most` bytes of `range`.
pub fn first(range: Range<usize>, most: usize) -> Range<usize> {
    range.start..range.start + range.len().min(most)
}

/// Whether this side and `peer` have counters for the data that comes from it.
pub fn can_share(endpoints: &mut Endpoints, peer: Peer) -> bool {
    let route = endpoints[peer].route;
    endpoints.transports.get(route).claims(peer, false).is_some()
}
