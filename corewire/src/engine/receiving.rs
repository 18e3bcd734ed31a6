//! A pass: each transport's events in turn, and then the work that they made possible.

use std::{ptr::NonNull, slice};

use corewire_btl::{Btl, Envelope, Event, Incoming, Peer, Result, error};

use super::{
    Engine,
    closing::Stage,
    flights::Landing,
    gather::Contribution,
    handlers::{Arrived, Handler},
    peers::Health,
    transports::Route,
    wire::{
        Abort, Arrival, Ask, Call, Control, Cutoff, Data, Finish, Get, Grant, Hold, Inquiry, Joined, Modify,
        Neglect, Offer, Part, Piece, Pull, Put, Settle, WITHDRAWN, Written, is_one_sided, parse,
    },
};
use crate::limits;

/// What progress must do next.
pub enum Step {
    /// Run a handler, and ask again.
    Deliver(NonNull<dyn Handler>, Arrived),
    /// Run so many notices, which must come before the next message, and ask again.
    Notify { notices: usize },
    /// The pass is over. The engine did so many things by itself, and owes so many notices.
    End { busy: usize, notices: usize },
}

impl Engine {
    /// Goes on with the pass until a handler has to run.
    #[inline(always)]
    pub fn step(&mut self) -> Step {
        if self.polling == Route::SHM
            && let Some(shm) = &mut self.transports.shm
        {
            let event = match shm.continue_burst() {
                Some(incoming) => Some(Event::Message(incoming)),
                None => shm.advance(),
            };
            match event {
                Some(Event::Message(incoming))
                    if let Some(handler) = self.handlers.ready(incoming.envelope.tag) =>
                {
                    self.transports.shm_traffic.received += 1;
                    return Step::Deliver(handler, incoming.into());
                }
                None if self.has_only_shm_to_poll() => {
                    return Step::End { busy: 0, notices: self.notices.count() };
                }
                event => {
                    if let Some(step) = self.follow_from_shm(event) {
                        return step;
                    }
                }
            }
        }
        self.step_on()
    }

    #[inline(always)]
    fn has_only_shm_to_poll(&self) -> bool {
        self.busy == 0 && !self.has_work() && self.is_network_resting()
    }

    /// Whether a pass has something to do even if no transport has an event.
    #[inline(always)]
    pub(super) fn has_work(&self) -> bool {
        !self.active.is_empty()
            || self.vigil.stirred
            || self.handlers.has_claimed()
            || self.transports.own.as_ref().is_some_and(|own| own.is_stirred())
            || self.large.has_dropped_offers()
            || self.rma.has_retiring()
    }

    /// Has the next pass look for new peers, which otherwise goes by the clock.
    pub fn look_for_new_peers(&mut self) {
        self.end_network_rest();
        if let Some(shm) = &mut self.transports.shm {
            shm.check_socket_soon();
        }
    }

    /// Each event is read where its transport has written it: a copy would wait for those stores.
    #[inline(never)]
    fn step_on(&mut self) -> Step {
        loop {
            let event = self.poll();
            if let Some(step) = self.follow(event) {
                return step;
            }
        }
    }

    #[inline(never)]
    fn follow_from_shm(&mut self, event: Option<Event>) -> Option<Step> {
        self.follow(event)
    }

    /// Acts on what the transport being polled has just given. Returns `None` if the pass needs another poll.
    #[inline(always)]
    fn follow(&mut self, event: Option<Event>) -> Option<Step> {
        let delivery = match event {
            Some(Event::Connected(peer)) => {
                self.vigil.used |= self.polling >= Route::FIRST_ADDED;
                self.hear_connected(peer, self.polling);
                return Some(Step::Notify { notices: self.notices.count() });
            }
            Some(event) => {
                self.vigil.used |= self.polling >= Route::FIRST_ADDED;
                let delivery = self.hear(event).or_else(|| self.hear_unpacked());
                self.busy += usize::from(delivery.is_none());
                delivery?
            }
            None if self.turn_to_next_transport() => return None,
            None if let Some(delivery) = self.take_claimed() => delivery,
            None => {
                self.pump();
                self.polling = Route::SHM;
                return Some(Step::End {
                    busy: std::mem::take(&mut self.busy),
                    notices: self.notices.count(),
                });
            }
        };
        Some(Step::Deliver(delivery.0, delivery.1))
    }

    /// Returns false if this pass has polled every transport that is due.
    #[inline(always)]
    fn turn_to_next_transport(&mut self) -> bool {
        let last = Route(Route::SELF.0 + self.transports.added.len() as u8);
        let goes_on = match self.polling {
            Route::SHM => true,
            Route::SELF => !self.is_network_resting(),
            route if route < last => true,
            route if route == last => {
                self.review_network();
                false
            }
            _ => false,
        };
        self.polling = if goes_on { Route(self.polling.0 + 1) } else { Route::END };
        goes_on
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        let transports = &mut self.transports;
        match self.polling {
            Route::SHM => transports.shm.as_mut()?.poll(),
            Route::SELF => transports.own.as_mut().filter(|own| own.is_stirred())?.poll(),
            Route(index) => transports.added.get_mut(usize::from(index - Route::FIRST_ADDED.0))?.btl.poll(),
        }
    }

    #[inline(always)]
    fn hear(&mut self, event: Event) -> Option<(NonNull<dyn Handler>, Arrived)> {
        match event {
            Event::Message(incoming) => {
                self.transports.with_traffic(self.polling).1.received += 1;
                return self.hear_from_peer(incoming);
            }
            Event::Departed(peer, count)
                if self.peers.find(peer).is_some() && !self.hear_call_departed(peer) =>
            {
                self.hear_departed(peer, count)
            }
            Event::Completed(token, old) => self.hear_landing(token, Landing::Complete(old)),
            Event::Faulted(token, error) => self.hear_landing(token, Landing::Failed(error)),
            Event::Room(peer) if self.peers.find(peer).is_some() => {
                self.peers[peer].stalled = false;
                self.activate(peer);
                if self.peers[peer].backlog.is_empty() {
                    self.announce_room(peer);
                }
            }
            Event::Failed(peer, reason) => self.hear_failed(peer, self.polling, reason),
            _ => {}
        }
        None
    }

    #[inline]
    fn hear_unpacked(&mut self) -> Option<(NonNull<dyn Handler>, Arrived)> {
        let incoming = self.unpacked.take()?;
        self.hear_from_peer(incoming)
    }

    fn hear_from_peer(&mut self, incoming: Incoming) -> Option<(NonNull<dyn Handler>, Arrived)> {
        let peer = incoming.peer;
        let state = self.peers.find(peer).filter(|state| matches!(state.health, Health::Open))?;
        if state.negotiation.is_some() && incoming.envelope.tag != Call::TAG {
            self.settle(peer, self.polling);
        }
        let heard =
            self.hear_message(incoming).and_then(|message| message.map_or(Ok(None), |m| self.route(m)));
        heard.map_err(|error| self.give_up_on(peer, error.within(format_args!("from {peer}")))).ok().flatten()
    }

    /// Acts on one of the library's own messages, or returns the user's message that this is or completes.
    fn hear_message(&mut self, incoming: Incoming) -> Result<Option<Arrived>> {
        let (peer, tag) = (incoming.peer, incoming.envelope.tag);
        if usize::from(tag) < limits::TAGS {
            return Ok(Some(incoming.into()));
        }
        let (header, payload) = parts(&incoming);
        match tag {
            Data::TAG => self.hear_data(peer, parse(header)?, payload)?,
            Offer::TAG => return self.hear_offer(peer, parse(header)?, payload),
            Pull::TAG => self.hear_pull(peer, parse(header)?)?,
            Written::TAG => self.hear_written(peer, parse(header)?)?,
            Finish::TAG => self.hear_finish(peer, parse(header)?)?,
            Piece::TAG => {
                return self
                    .hear_piece(peer, parse(header)?, payload)?
                    .map_or(Ok(None), |m| self.hear_message(m));
            }
            _ if is_one_sided(tag) => {
                self.hear_one_sided(incoming)?;
                self.activate(peer);
            }
            Part::TAG if parse::<Part>(header)?.len == WITHDRAWN => {
                self.hear_part(peer, Contribution::Withdrawn)?
            }
            Part::TAG => self.hear_part(peer, Contribution::Small(payload.to_vec()))?,
            Abort::TAG => return Err(super::job::aborted(parse::<Abort>(header)?.code)),
            Arrival::TAG => self.job.hear_arrival(peer, parse(header)?)?,
            Joined::TAG => self.job.hear_joined(peer, parse(header)?)?,
            Ask::TAG if self.close.stage >= Stage::Refusing => self.refuse_service(peer),
            Ask::TAG => self.hear_ask(peer),
            Grant::TAG => self.hear_grant(peer),
            Hold::TAG => self.hear_hold(peer, parse(header)?),
            Inquiry::TAG => self.hear_inquiry(peer),
            Neglect::TAG => self.hear_neglect(peer, parse(header)?),
            Call::TAG => self.hear_call(peer),
            Settle::TAG => {}
            Cutoff::TAG => self.hear_cutoff(peer, parse(header)?, payload),
            _ => return Err(error!(Protocol, "a message has the unknown tag {tag}")),
        }
        Ok(None)
    }

    /// Acts on a one-sided request or answer. The caller sees that the peer's answers are pumped.
    #[inline(always)]
    pub(super) fn hear_one_sided(&mut self, incoming: Incoming) -> Result<()> {
        let (peer, (header, payload)) = (incoming.peer, parts(&incoming));
        match incoming.envelope.tag {
            Put::TAG | Get::TAG | Modify::TAG if self.close.stage >= Stage::Refusing => {
                self.refuse_service(peer)
            }
            Put::TAG => self.hear_put(peer, parse(header)?, payload),
            Get::TAG => self.hear_get(peer, parse(header)?),
            Modify::TAG => self.hear_modify(peer, parse(header)?, payload)?,
            _ => self.hear_answer(peer, parse(header)?, payload)?,
        }
        Ok(())
    }

    /// Finds the handler for a message, or else keeps the message for it.
    fn route(&mut self, message: Arrived) -> Result<Option<(NonNull<dyn Handler>, Arrived)>> {
        match self.handlers.ready(message.tag) {
            Some(handler) => Ok(Some((handler, message))),
            None if self.close.stage != Stage::Open => Ok(None),
            None => self.keep_unclaimed(message).map(|()| None),
        }
    }

    /// Gives each peer that has work a bounded turn.
    fn pump(&mut self) {
        self.decline_dropped_offers();
        self.pump_negotiations();
        self.pump_flights();
        if self.rma.has_retiring() {
            self.pump_retiring();
        }
        for _ in 0..self.active.len() {
            let Some(peer) = self.active.pop_front() else { break };
            self.peers[peer].active = false;
            if matches!(self.peers[peer].health, Health::Open) {
                self.pump_peer(peer);
            }
        }
        self.forget_departed();
    }

    fn pump_peer(&mut self, peer: Peer) {
        let state = &self.peers[peer];
        if state.negotiation.is_some() && (state.wants_room || !state.backlog.is_empty()) {
            self.start_calling(peer);
        }
        self.pump_answers(peer);
        self.pump_deferred(peer);
        // Messages and large data take turns at going first, so that neither starves the other of room.
        if self.peers[peer].lanes.take_turn() {
            self.pump_transfers(peer);
            self.pump_backlog(peer);
        } else {
            self.pump_backlog(peer);
            self.pump_transfers(peer);
        }
    }
}

/// A message's header and payload.
#[inline(always)]
fn parts(&Incoming { envelope: Envelope { header_len, len, .. }, data, .. }: &Incoming) -> (&[u8], &[u8]) {
    // SAFETY: a transport lends so many bytes until its next poll.
    unsafe { slice::from_raw_parts(data.as_ptr(), len as usize) }.split_at(header_len.into())
}
