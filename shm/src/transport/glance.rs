//! A short cut through a pass, for a transport that is calm: it has nothing to do but read watched streams.
//!
//! It takes only inline messages, keeps no place in the pass, and leaves all else to a poll.

use corewire_btl::{Incoming, Peer};

use super::Shm;
use crate::{
    fastbox::Run,
    link::{Attention, Link},
    stream::Lent,
};

/// What [`Shm::glance`] found.
#[derive(Clone, Copy, Debug)]
pub enum Glance<H> {
    /// A message from the mailbox, and who wants it. Its sender waits for an answer, so nothing follows.
    Mail(H, Incoming),
    /// A message from the ring, and who wants it.
    Record(H, Incoming),
    /// The stream is empty.
    Nothing,
    /// There are no more streams.
    End,
    /// Something that takes a poll. Nothing has changed.
    Unusual,
}

impl Shm {
    /// Whether glances can stand in for a pass. It lasts until anything but they and [`push`](Self::push) is called.
    pub fn is_calm(&mut self) -> bool {
        let watched =
            |peer: &Peer| self.links.get(*peer).is_some_and(|link| link.attention == Attention::Watched);
        self.pass.has_ended()
            && self.events.is_empty()
            && self.blocked.is_empty()
            && self.polled.iter().all(watched)
    }

    /// Begins a pass of glances, unless the doorbell or the clock calls for a poll.
    #[inline(always)]
    pub fn begin_glances(&mut self) -> bool {
        !self.doorbell.needs_answer() && !self.schedule.is_due()
    }

    /// How many streams there are to glance at.
    #[inline(always)]
    pub fn watched_streams(&self) -> usize {
        self.polled.len()
    }

    /// Looks at the watched stream with this number. It takes a message only if `wanted` finds a taker for its tag.
    #[inline(always)]
    pub fn glance<H>(&mut self, stream: usize, wanted: impl FnOnce(u16) -> Option<H>) -> Glance<H> {
        let Some(&peer) = self.polled.get(stream) else { return Glance::End };
        let Some(link) = self.links.peek(peer) else { return Glance::Unusual };
        if link.stream.owes_cursor() {
            give_back(link, &self.socket);
        }
        let Some((header, is_mail)) = link.stream.peek() else { return Glance::Nothing };
        let Some(taker) = wanted(header.tag()) else { return Glance::Unusual };
        link.active = true;
        let incoming = |Lent { envelope, data }| Incoming { peer, envelope, data };
        match is_mail {
            true => link.stream.receive_inline_mail(header).map(|lent| Glance::Mail(taker, incoming(lent))),
            false => link.stream.receive_inline().map(|lent| Glance::Record(taker, incoming(lent))),
        }
        .unwrap_or(Glance::Unusual)
    }

    /// The messages from `peer` that follow its last [`Glance::Record`] and have the same envelope, if any
    /// has come. They are lent as that one is.
    ///
    /// # Safety
    ///
    /// The run is given to [`end_run`](Self::end_run) before the next poll or glance, and is not used after a close.
    #[inline(always)]
    pub unsafe fn begin_run(&mut self, peer: Peer) -> Option<Run> {
        self.links.get(peer)?.stream.run()
    }

    /// Steps over the messages that `run` has given. Returns how many there were.
    #[inline]
    pub fn end_run(&mut self, peer: Peer, run: &Run) -> usize {
        self.links.get(peer).map_or(0, |link| link.stream.end_run(run))
    }
}

#[cold]
#[inline(never)]
fn give_back(link: &mut Link, socket: &crate::socket::Socket) {
    link.give_back(socket);
}
