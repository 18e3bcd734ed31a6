//! The user's listener, and the failures that come while there is none.

use std::{
    collections::{BTreeSet, VecDeque},
    ptr::NonNull,
};

use corewire_btl::{Error, ErrorKind, Peer};

use super::Worker;
use crate::{
    completion::{Caller, Installed, Notice, PeerEvent},
    endpoint::REMEMBERED,
};

pub type Listener = dyn FnMut(Caller, Peer, PeerEvent);

#[derive(Default)]
pub struct Listening {
    listener: Option<Installed<Listener>>,
    /// The failures that a later listener is to hear of.
    missed: Vec<(Peer, Error)>,
    /// The deaths among them that no call has returned yet.
    pub(super) unheard: VecDeque<Error>,
    /// The peers whose failure has just been put behind the completions that it has caused.
    yielded: BTreeSet<Peer>,
}

impl Listening {
    pub(super) fn forget(&mut self, peer: Peer) {
        self.missed.retain(|&(failed, _)| failed != peer);
    }
}

impl Worker {
    pub fn set_listener(&mut self, listener: Option<Box<Listener>>) {
        let (Listening { listener: slot, missed, unheard, .. }, endpoints) =
            (&mut self.listening, &mut self.stack.endpoints);
        if listener.is_some() {
            unheard.clear();
            missed
                .drain(..)
                .for_each(|(peer, error)| endpoints.notify(Notice::Peer(peer, PeerEvent::Failed(error))));
        }
        Installed::replace(slot, listener).into_iter().for_each(|notice| endpoints.notify(notice));
    }

    /// The listener, if it is to hear `event` now. A failure that it is not to hear is kept for later.
    pub(super) fn listener_for(&mut self, peer: Peer, event: &PeerEvent) -> Option<NonNull<Listener>> {
        let (Listening { listener, missed, unheard, yielded }, endpoints) =
            (&mut self.listening, &mut self.stack.endpoints);
        let listener = listener.as_ref().map(Installed::get);
        let PeerEvent::Failed(error) = event else { return listener };
        // The peer's last messages may be among these.
        let has_messages = self.am.has_claimed_from(peer);
        // What their handlers have started with it has failed too, and is reported first. That is waited for only once,
        // since a callback may start more.
        let is_failure = |notice: &Notice| matches!(notice, Notice::Complete(_, Err(_)));
        let has_waited = yielded.remove(&peer);
        if has_messages
            || (!has_waited && endpoints.completions.notices.iter().any(is_failure) && yielded.insert(peer))
        {
            endpoints.notify(Notice::Peer(peer, event.clone()));
            return None;
        }
        if listener.is_none() {
            missed.push((peer, error.clone()));
            let has_room = endpoints.is_rank(peer) || unheard.len() < REMEMBERED;
            let is_expected = error.kind() == ErrorKind::PeerClosed || endpoints[peer].is_dismissed();
            unheard.extend((has_room && !is_expected).then(|| error.clone()));
        }
        endpoints.note_departure(peer);
        listener
    }

    /// Whether this is a rank of a job of several, and every peer but itself has ended.
    pub(super) fn is_alone(&self) -> bool {
        self.stack.endpoints.job_size > 1 && self.stack.endpoints.live() <= 1
    }

    /// Whether it is also without a listener, and has nothing under way.
    pub(super) fn is_deserted(&self) -> bool {
        self.is_alone()
            && self.listening.listener.is_none()
            && !self.needs_pass()
            && self.awaited_peer().is_none()
            && !self.rma.is_open(self.stack.endpoints.own)
    }
}
