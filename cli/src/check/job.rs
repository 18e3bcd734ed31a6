//! This rank's place in the job. It keeps what arrives, in order, so that a check reads from top to bottom.

use std::{cell::RefCell, collections::VecDeque, rc::Rc, time::Duration};

use anyhow::{Context as _, Result, bail};
use corewire::{Body, Context, Error, Offer, Peer, PeerEvent, Status, Tag};

/// Every message of the check has this tag.
pub const TAG: Tag = Tag(0);

/// How long a wait lasts before what it awaits counts as lost.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A message, kept beyond its handler.
pub struct Arrival {
    pub header: Vec<u8>,
    pub payload: Payload,
}

pub enum Payload {
    Data(Vec<u8>),
    Offer(Offer),
}

pub struct Job {
    pub context: Context,
    /// What each peer has sent that no check has taken yet.
    inboxes: Rc<RefCell<Vec<VecDeque<Arrival>>>>,
    /// The first peer to fail. One that closes early has failed its own check.
    failure: Rc<RefCell<Option<Error>>>,
}

impl Job {
    pub fn join() -> Result<Self> {
        let context = Context::join()?;
        let inboxes = Rc::new(RefCell::new((0..context.size()).map(|_| VecDeque::new()).collect()));
        let job = Self { context, inboxes, failure: Rc::default() };
        let (inboxes, failure) = (job.inboxes.clone(), job.failure.clone());
        job.context.on(TAG, move |_, message| {
            let payload = match message.body {
                Body::Data(data) => Payload::Data(data.to_vec()),
                Body::Offer(offer) => Payload::Offer(offer),
            };
            let arrival = Arrival { header: message.header.to_vec(), payload };
            inboxes.borrow_mut()[message.peer.index()].push_back(arrival);
        })?;
        job.context.on_peer(move |_, _, event| {
            if let PeerEvent::Failed(error) = event {
                failure.borrow_mut().get_or_insert(error);
            }
        })?;
        Ok(job)
    }

    /// Every rank, this one included.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        (0..self.context.size()).map(Peer)
    }

    /// Fails if any peer has.
    pub fn check_peers(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Makes progress until `attempt` gives something, or a peer fails.
    pub fn wait_for<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
        let mut outcome = None;
        self.context.wait_for(PATIENCE, || {
            outcome = outcome.take().or_else(&mut attempt);
            outcome.is_some() || self.failure.borrow().is_some()
        })?;
        self.check_peers()?;
        outcome.context("the wait ended early")
    }

    /// Makes progress until `operation` answers anything but retry.
    pub fn start(&self, operation: impl Fn() -> corewire::Result<Status>) -> Result<()> {
        self.start_with_status(operation).map(drop)
    }

    /// As [`start`](Self::start), for a caller that must tell done from queued.
    pub fn start_with_status(&self, operation: impl Fn() -> corewire::Result<Status>) -> Result<Status> {
        Ok(self.wait_for(|| Some(operation()).filter(|status| !matches!(status, Ok(Status::Retry))))??)
    }

    pub fn has_arrival(&self, peer: Peer) -> bool {
        !self.inboxes.borrow()[peer.index()].is_empty()
    }

    /// The next message from `peer`.
    pub fn receive(&self, peer: Peer) -> Result<Arrival> {
        self.wait_for(|| self.inboxes.borrow_mut()[peer.index()].pop_front())
    }

    /// The payload of the next message from `peer`, which must be small.
    pub fn receive_data(&self, peer: Peer) -> Result<Vec<u8>> {
        match self.receive(peer)?.payload {
            Payload::Data(data) => Ok(data),
            Payload::Offer(_) => bail!("rank {} sent an extra message", peer.0),
        }
    }

    /// Returns rank 0's `opinion` on every rank, whose clocks and arguments may differ.
    pub fn follow_rank_0(&self, opinion: bool) -> Result<bool> {
        if self.context.rank() == Peer(0) {
            self.peers()
                .try_for_each(|peer| self.context.send_and_wait(peer, TAG, &[opinion.into()], &[]))?;
        }
        match self.receive(Peer(0))?.header[..] {
            [verdict @ (0 | 1)] => Ok(verdict == 1),
            _ => bail!("rank 0 sent an extra message"),
        }
    }

    /// Closes, once no rank could mistake that for a failure.
    pub fn leave(self) -> Result<()> {
        self.context.barrier()?;
        if let Some(Peer(rank)) = self.peers().find(|&peer| self.has_arrival(peer)) {
            bail!("rank {rank} sent an extra message");
        }
        Ok(self.context.close()?)
    }
}
