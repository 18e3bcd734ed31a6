//! A pass by the [helper thread](super::helper), and the owner's return.
//!
//! The helper runs every protocol, and no callback. Users' messages are copied, and kept in order. The owner may be in
//! the middle of a pass of its own, and even in a handler: that handler's message is pinned, and the owner delivers no
//! other before it has [resumed](Worker::resume).

use std::{mem, ptr::NonNull, time::Instant};

use corewire_btl::{Envelope, Incoming, Peer, Sleep};

use super::Worker;
use crate::{
    endpoint::{
        Pending, Polled,
        transports::Route,
        wire::{Ask, Record, is_users},
    },
    proto::rendezvous::wire::Inquiry,
};

/// What a pass by the helper has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Helped {
    /// How many users' messages it has kept.
    pub kept: usize,
    /// How many other things have happened.
    pub served: usize,
}

impl Worker {
    /// Makes a pass in the owner's place. With `is_mid_pass`, a message may be lent to a handler.
    pub(super) fn stand_in(&mut self, is_mid_pass: bool) -> Helped {
        if is_mid_pass {
            self.am.suspend_delivery();
            self.stack.endpoints.pin_lent();
        } else {
            // A pass may end without resuming, and a transport that cannot pin is not polled until this.
            self.stack.endpoints.unpin_lent();
        }
        let endpoints = &mut self.stack.endpoints;
        let (mut helped, mut route, done_before) = (Helped::default(), None, endpoints.work_done);
        (endpoints.is_helper, endpoints.pending) = (true, endpoints.pending | Pending::HELPED);
        endpoints.look_for_new_peers();
        endpoints.begin_pass();
        endpoints.tend_local();
        loop {
            self.hand_back_finished();
            let endpoints = &mut self.stack.endpoints;
            let polled = match endpoints.poll_local() {
                Polled::Nothing => match endpoints.receive_local() {
                    Some(message) => Polled::Message(message, Route::LOCAL),
                    None => endpoints.poll_others(&mut route),
                },
                polled => polled,
            };
            match polled {
                Polled::Message(message, route) if let Some((_, message)) = self.dispatch(message, route) => {
                    let kept = self.am.keep_copy(&mut self.stack.endpoints, message);
                    kept.unwrap_or_else(|error| self.reject(message.peer, error));
                    helped.kept += 1;
                }
                Polled::Message(Incoming { envelope, .. }, _) if is_users(envelope.tag) => helped.kept += 1,
                Polled::Nothing => break,
                Polled::Connected => {
                    // The owner's next pass reads the streams first, and must not deliver before it has announced the peer.
                    self.am.suspend_delivery();
                    helped.served += 1;
                }
                _ => helped.served += 1,
            }
        }
        self.pump();
        let endpoints = &mut self.stack.endpoints;
        let polled = helped.served;
        helped.served += endpoints.work_done - done_before;
        // The owner's next pass reports it all, since a wait may be for any of it.
        (endpoints.is_helper, endpoints.work_done) = (false, endpoints.work_done + polled);
        helped
    }

    /// The terms on which the helper may sleep, beside its socket. Without `networks`, their traffic does not wake it.
    pub(super) fn arm_for_helper(&mut self, networks: bool) -> Sleep {
        let mut sleep = Sleep::default();
        if networks {
            self.arm_chores(&mut sleep);
            self.stack.endpoints.arm_networks(&mut sleep);
        }
        self.wake_helpers().inspect(|&due| sleep.wake_after(due - Instant::now()));
        sleep
    }

    /// Takes over from the helper, if it has been here. No handler is running. Returns how many callbacks must come before
    /// any message, since new peers are announced among them.
    #[inline]
    pub(super) fn resume(&mut self) -> usize {
        let endpoints = &mut self.stack.endpoints;
        if !endpoints.pending.contains(Pending::HELPED) {
            return 0;
        }
        endpoints.pending -= Pending::HELPED;
        endpoints.take_back_from_helper();
        self.am.resume_delivery();
        endpoints.completions.notices.len()
    }

    /// Keeps a question that must not be answered yet. Returns whether it is one.
    ///
    /// A grant of credit says that the messages before the ask have left the queue, and the answer to an inquiry says
    /// that the user has seen the offers before it.
    #[inline(always)]
    pub(super) fn defer(&mut self, peer: Peer, tag: u16) -> bool {
        let must_wait = match tag {
            Ask::TAG => self.am.has_claimed_from(peer),
            Inquiry::TAG => self.am.has_claimed_from(peer) || self.stack.endpoints.is_helper,
            _ => false,
        };
        if must_wait {
            self.deferred.insert((peer, tag));
        }
        must_wait
    }

    /// Answers those questions with whose senders the owner has caught up. The others are kept again.
    #[inline(always)]
    pub(super) fn answer_deferred(&mut self) {
        if !self.deferred.is_empty() {
            for (peer, tag) in mem::take(&mut self.deferred) {
                let (envelope, route) =
                    (Envelope { tag, header_len: 0, len: 0 }, self.stack.endpoints[peer].route);
                self.dispatch(Incoming { peer, envelope, data: NonNull::dangling() }, route);
            }
        }
    }
}
