//! Polling the transports, and acting on all their events but messages.
//!
//! To poll a network takes system calls, each of which costs more than a message in shared memory. So a network that
//! has gone quiet is polled less often while shm is busy. shm's own clock ends each such rest, so it adds nothing to the
//! fast path.

use std::time::{Duration, Instant};

use corewire_btl::{Btl, Event, Incoming, Peer, Result, Sleep};

use super::{
    Endpoints, Pending,
    transports::Route,
    wire::{Ask, Call, Cutoff, Grant, Hold, Leave, Nop, Piece, Received, Record, parse, unknown},
};
use crate::completion::Outcome;

/// The network is polled in every pass until it has been quiet for this long.
const QUIET: Duration = Duration::from_micros(200);
/// A rest, or a sleep, lasts at most this part of the time for which the network has been quiet.
const PART: u32 = 8;
const LONGEST_REST: Duration = Duration::from_micros(200);
/// The rest of a network that has no peer, and can only gain one.
const EMPTY_REST: Duration = Duration::from_millis(1);
/// The limits on a sleep during which a NIC may write to a region, which wakes nobody.
const BLIND_SLEEP: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(10));

#[derive(Debug, Default)]
pub(super) struct NetworkRest {
    /// A network has had an event in this pass.
    had_event: bool,
    has_had_peer: bool,
    /// `None` until a poll finds it quiet, which keeps the clock off the path from a message to its reply.
    quiet_since: Option<Instant>,
    /// How much shm had carried when the network was last polled.
    local_traffic: u64,
}

/// What one poll has found.
pub enum Polled {
    Message(Incoming, Route),
    /// A new peer, of which the user must hear before its messages.
    Connected,
    /// Some other event, which has been acted on.
    Event,
    Nothing,
}

impl Endpoints {
    /// Begins a pass. Returns whether shm has anything to do before its streams are read.
    #[inline(always)]
    pub fn begin_pass(&mut self) -> bool {
        self.pass += 1;
        self.transports.shm.as_mut().is_some_and(|shm| shm.begin_pass())
    }

    /// Has shm do that. Returns whether its clock was due.
    pub fn tend_local(&mut self) -> bool {
        let Some(shm) = &mut self.transports.shm else { return false };
        let is_due = shm.tend();
        if !shm.has_reminder() {
            self.wake_network();
        }
        is_due
    }

    /// The next message in shm's streams.
    #[inline(always)]
    pub fn receive_local(&mut self) -> Option<Incoming> {
        let message = self.transports.shm.as_mut()?.receive()?;
        self.transports.shm_traffic.received += 1;
        Some(message)
    }

    /// See [`Shm::has_drained`](corewire_shm::Shm::has_drained).
    pub fn has_drained_local(&mut self) -> bool {
        self.transports.shm.as_mut().is_some_and(|shm| shm.has_drained())
    }

    /// How many messages have gone by shm.
    #[inline(always)]
    pub fn sent_locally(&self) -> u64 {
        self.transports.shm_traffic.sent
    }

    #[inline(always)]
    pub fn has_local_events(&self) -> bool {
        self.transports.shm.as_ref().is_some_and(|shm| shm.has_events())
    }

    /// Acts on the next of shm's events.
    pub fn poll_local(&mut self) -> Polled {
        let event = self.transports.shm.as_mut().and_then(|shm| shm.next_event());
        self.hear(event, Route::LOCAL)
    }

    /// Goes on through the other transports that are due for a poll. `route` is `None` at first, and keeps the place.
    pub fn poll_others(&mut self, route: &mut Option<Route>) -> Polled {
        let route = route.get_or_insert(Route::SELF);
        if *route == Route::SELF {
            if self.pending.contains(Pending::LOOPBACK) {
                match self.transports.own.as_mut().and_then(Btl::poll) {
                    None => self.pending.set(
                        Pending::LOOPBACK,
                        self.transports.own.as_ref().is_some_and(|own| own.has_events()),
                    ),
                    event => return self.hear(event, Route::SELF),
                }
            }
            let is_due = self.pending.intersects(Pending::NETWORK_WORK | Pending::NETWORK_AWAKE);
            *route = if is_due { Route::FIRST_ADDED } else { Route::NONE };
        }
        while *route != Route::NONE {
            if self.is_paused(*route) {
                route.0 += 1;
                continue;
            }
            let Some(added) = self.transports.added.get_mut(usize::from(route.0 - Route::FIRST_ADDED.0))
            else {
                *route = Route::NONE;
                self.review_network();
                break;
            };
            match added.btl.poll() {
                None => route.0 += 1,
                event => {
                    self.rest.had_event = true;
                    return self.hear(event, *route);
                }
            }
        }
        Polled::Nothing
    }

    /// Whether a message that has come by `route` is to be acted on.
    #[inline(always)]
    pub fn accepts(&mut self, peer: Peer, tag: u16, route: Route) -> bool {
        let endpoint = &self.peers[peer];
        let is_open = endpoint.is_open();
        if route.is_network() && is_open && !endpoint.is_settled() && tag != Call::TAG {
            self.settle(peer, route);
        }
        is_open
    }

    /// Acts on one of the endpoints' own messages. Returns the message that it completes, if it is a last piece.
    pub fn receive(&mut self, message: Received<'_>, route: Route) -> Result<Option<Incoming>> {
        let Received { peer, tag, header, payload } = message;
        match tag {
            Piece::TAG => return self.hear_piece(peer, parse(header)?, payload),
            Ask::TAG => self.hear_ask(peer),
            Grant::TAG => self.hear_grant(peer),
            Hold::TAG => self.hear_hold(peer, parse(header)?),
            Cutoff::TAG => self.hear_cutoff(peer, parse(header)?, payload),
            Call::TAG => self.hear_call(peer, route, payload),
            Leave::TAG => self.hear_leave(peer, payload),
            Nop::TAG => {}
            _ => return Err(unknown(tag)),
        }
        Ok(None)
    }

    /// Does what waits for the end of the transports' passes.
    pub fn pump(&mut self) {
        self.pump_negotiations();
        self.pump_requests();
    }

    /// Has the transports end `sleep` at any event. With `is_open_to_nic`, a region may change with no event.
    pub fn arm(&mut self, sleep: &mut Sleep, is_open_to_nic: bool) {
        for route in self.transports.routes() {
            self.transports.get(route).arm(sleep);
        }
        if is_open_to_nic && self.rest.has_had_peer {
            let quiet = self.rest.quiet_since.map_or(Duration::ZERO, |since| since.elapsed());
            sleep.wake_after((quiet / PART).clamp(BLIND_SLEEP.0, BLIND_SLEEP.1));
        }
        self.routing.limit(sleep);
        self.wake_network();
    }

    /// Has the next pass look for new peers, which otherwise goes by the clock.
    pub fn look_for_new_peers(&mut self) {
        self.wake_network();
        if let Some(shm) = &mut self.transports.shm {
            shm.check_socket_soon();
        }
    }

    /// If a local peer has ended a sleep, leaves the system calls that follow one to the pass after the next. So they come
    /// behind the answer.
    #[cfg(feature = "tokio")]
    pub fn put_off_polls(&mut self) {
        if self.transports.shm.as_mut().is_some_and(|shm| shm.put_off_timers()) {
            self.pending -= Pending::NETWORK_AWAKE;
        }
    }

    /// Has the next pass poll the networks.
    pub(super) fn wake_network(&mut self) {
        self.pending.set(Pending::NETWORK_AWAKE, !self.transports.added.is_empty() || self.has_chores());
    }

    /// Notes that the transport on `route` has a connection.
    pub(super) fn note_connection(&mut self, route: Route) {
        if route.is_network() {
            self.rest.has_had_peer = true;
            self.pending |= Pending::NETWORK_WORK;
        }
    }

    #[inline(always)]
    fn hear(&mut self, event: Option<Event>, route: Route) -> Polled {
        let is_known = |peer| self.peers.find(peer).is_some();
        match event {
            None => return Polled::Nothing,
            Some(Event::Message(incoming)) => {
                self.transports.with_traffic(route).1.received += 1;
                return Polled::Message(incoming, route);
            }
            Some(Event::Connected(peer)) => {
                self.hear_connected(peer, route);
                return Polled::Connected;
            }
            Some(Event::Departed(peer, count)) if is_known(peer) && !self.hear_call_departed(peer, route) => {
                self.hear_departed(peer, count)
            }
            Some(Event::Completed(token, old)) => self.hear_outcome(token, Outcome::Done(old)),
            Some(Event::Faulted(token, error)) => self.hear_outcome(token, Outcome::Failed(error)),
            Some(Event::Room(peer)) => self.hear_room(peer),
            Some(Event::Failed(peer, reason)) => self.hear_failed(peer, route, reason),
            Some(_) => {}
        }
        Polled::Event
    }

    fn hear_room(&mut self, peer: Peer) {
        if self.peers.find(peer).is_some() {
            self.peers[peer].is_stalled = false;
            self.activate(peer);
            if self.peers[peer].backlog.is_empty() {
                self.announce_room(peer);
            }
        }
    }

    /// Follows each poll of the networks, and decides whether they rest.
    fn review_network(&mut self) {
        let (rest, traffic) = (&mut self.rest, self.transports.shm_traffic);
        let local_traffic = traffic.sent + traffic.received + traffic.accessed;
        let is_shm_busy = std::mem::replace(&mut rest.local_traffic, local_traffic) != local_traffic;
        let rest_ends = if std::mem::take(&mut rest.had_event) | self.pending.contains(Pending::NETWORK_WORK)
        {
            rest.quiet_since = None;
            None
        } else if !rest.has_had_peer {
            Some(Instant::now() + EMPTY_REST)
        } else {
            let since = *rest.quiet_since.get_or_insert_with(Instant::now);
            let quiet = is_shm_busy.then(|| since.elapsed()).filter(|&quiet| quiet >= QUIET);
            quiet.map(|quiet| since + quiet + (quiet / PART).min(LONGEST_REST))
        };
        self.pending -= Pending::NETWORK_WORK | Pending::NETWORK_AWAKE;
        match (rest_ends, &mut self.transports.shm) {
            (Some(time), Some(shm)) => shm.set_reminder(Some(time)),
            _ => self.wake_network(),
        }
    }
}
