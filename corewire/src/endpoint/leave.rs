//! A user's disconnect.
//!
//! In order, each side starts nothing new, finishes what it has started, and then sends a [`Leave`]. One that has both
//! sent and heard that sends a cutoff. Its receiver then knows that each has read all of the other's, and hangs up.

use std::time::Instant;

use corewire_btl::{Error, ErrorKind, Peer, Result, error};

use super::{
    Endpoints,
    disconnect::{DISCONNECTED, LEFT, printable},
    wire::{Cutoff, Leave, Record},
};
use crate::completion::Completion;

/// The state of a peer that either side has begun to disconnect.
pub struct Leaving {
    /// What new operations get, and the listener unless something else ends it first.
    pub(super) reason: Error,
    /// This side's reason for the peer, if its user has asked.
    words: Option<String>,
    deadline: Option<Instant>,
    has_sent: bool,
    has_heard: bool,
    /// How this side's own disconnect has ended, once that is known.
    outcome: Option<Result<()>>,
    completions: Vec<Completion>,
}

impl Leaving {
    fn new(reason: Error) -> Box<Self> {
        let (words, deadline, has_sent, has_heard, outcome, completions) = Default::default();
        Box::new(Self { reason, words, deadline, has_sent, has_heard, outcome, completions })
    }

    /// Whether this side's user has asked for it.
    pub fn is_own(&self) -> bool {
        self.words.is_some()
    }

    /// Whether nothing is left but to hang up.
    pub(super) fn is_complete(&self) -> bool {
        self.has_sent && self.has_heard && self.outcome.is_none()
    }
}

impl Endpoints {
    /// Begins to disconnect a `peer` that has not failed, in order until the `deadline`.
    pub fn begin_leave(
        &mut self,
        peer: Peer,
        (words, deadline): (&str, Option<Instant>),
        completion: Option<Completion>,
    ) {
        let leaving = self.leaving_of(peer, dismissed(peer, words));
        leaving.words = Some(words.to_owned());
        leaving.deadline = leaving.deadline.into_iter().chain(deadline).min();
        leaving.completions.extend(completion);
        deadline.into_iter().for_each(|deadline| self.remind(peer, deadline));
    }

    /// Ends that at once, with this `outcome`. `tell` is given this side's reason first, unless the peer was ending already.
    pub fn cut_short(&mut self, peer: Peer, outcome: Result<()>, tell: impl FnOnce(&str)) {
        let endpoint = &mut self.peers[peer];
        let is_open = endpoint.is_open();
        let Some(Leaving { words: Some(words), outcome: slot, .. }) = endpoint.leave.as_deref_mut() else {
            return;
        };
        slot.get_or_insert(outcome);
        if is_open {
            let words = words.clone();
            tell(&words);
            self.send_last_word(peer, DISCONNECTED, &words);
            self.write_off(peer, dismissed(peer, &words));
        }
    }

    /// Takes each orderly disconnect as far as it goes. Returns the peers whose deadlines have passed.
    pub fn advance_leaves(&mut self, now: Instant, is_busy: impl Fn(Peer) -> bool) -> Vec<Peer> {
        let mut overdue = Vec::new();
        self.leavers.retain(|&peer| self.peers[peer].is_open());
        for place in 0..self.leavers.len() {
            let peer = self.leavers[place];
            let is_drained = self.peers[peer].credit.postponed == 0 && !is_busy(peer);
            let Some(leaving) = &mut self.peers[peer].leave else { continue };
            overdue.extend(leaving.deadline.is_some_and(|deadline| deadline <= now).then_some(peer));
            if is_drained && !std::mem::replace(&mut leaving.has_sent, true) {
                let words = leaving.words.clone().unwrap_or_default();
                self.send_control(peer, Leave {}.with(words.as_bytes()).urgent(true), None);
                self.confirm_if_complete(peer);
            }
        }
        overdue
    }

    /// Runs the completions of this side's disconnect, behind those of all else that has failed for `reason`.
    pub fn end_leave(&mut self, peer: Peer, reason: &Error) {
        let Some(leaving) = &mut self.peers[peer].leave else { return };
        let is_whole = leaving.is_complete() || reason.kind() == ErrorKind::PeerClosed;
        let outcome =
            leaving.outcome.take().unwrap_or_else(|| if is_whole { Ok(()) } else { Err(reason.clone()) });
        for completion in std::mem::take(&mut leaving.completions) {
            self.complete(Some(completion), outcome.clone());
        }
    }

    pub(super) fn hear_leave(&mut self, peer: Peer, words: &[u8]) {
        let reason = error!(PeerClosed, "{peer} has disconnected{}", suffix(&printable(words)));
        if !std::mem::replace(&mut self.leaving_of(peer, reason).has_heard, true) {
            self.confirm_if_complete(peer);
        }
    }

    fn confirm_if_complete(&mut self, peer: Peer) {
        if self.peers[peer].leave.as_ref().is_some_and(|leaving| leaving.is_complete()) {
            self.send_control(peer, Cutoff { cause: LEFT }.with(&[]).urgent(true), None);
        }
    }

    fn leaving_of(&mut self, peer: Peer, reason: Error) -> &mut Leaving {
        if self.peers[peer].leave.is_none() {
            self.peers[peer].leave = Some(Leaving::new(reason));
            self.peers.review(peer);
            self.leavers.push(peer);
            // Whoever waits to retry is to get the error.
            self.announce_room(peer);
            self.wake_network();
        }
        self.activate(peer);
        self.peers[peer].leave.as_mut().expect("it is there now")
    }
}

/// The error of a context that `peer` has disconnected at once.
pub fn disconnected_by(peer: Peer, words: &[u8]) -> Error {
    error!(Disconnected, "{peer} has disconnected this context{}", suffix(&printable(words)))
}

fn dismissed(peer: Peer, words: &str) -> Error {
    error!(Disconnected, "this context has disconnected {peer}{}", suffix(words))
}

fn suffix(words: &str) -> String {
    if words.is_empty() { String::new() } else { format!(": {words}") }
}
