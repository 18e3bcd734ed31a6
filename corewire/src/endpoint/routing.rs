//! Agreeing on a network with a peer that several might reach, since a port can be up and lead nowhere.
//!
//! Messages wait in the backlog until the route is settled, so none is lost or reordered by a change of route. A side
//! that has something to send, or has been called, sends a [`Call`] on each network that it has connected. If it hears
//! nothing it connects the next one too. The side with the lower identity decides: for the best network on which it has
//! heard a call, once no better one is possible or that has had its time. Silence alone decides nothing, since the
//! peer may only be computing. Any other message settles its receiver on the network that it came by.
//!
//! A side with only one candidate is settled from the start. It answers a call with a [`Nop`].
//!
//! A side that has only [part](address::is_partial) of its peer's address [puts its own](super::introduction) in its calls. The peer then does
//! the same, and each connects the best network that reaches the other.

use std::time::{Duration, Instant};

use corewire_btl::{Error, ErrorKind, Peer, Sent, Sleep, error, params::Config};
use corewire_wire::params::SILENCE;

use super::{
    Endpoint, Endpoints, Pending, Stage, introduction,
    table::NO_TRANSPORT,
    transports::Route,
    wire::{Call, Nop, Record},
};
use crate::address::{self, Address};

/// A network's time is counted in this many steps. Time in which this side did not poll counts as one.
const STEPS: u32 = 8;

/// One network that is connected to the peer, or being connected.
struct Attempt {
    route: Route,
    /// The transport's answer to this side's call, once it has accepted that.
    call: Option<Sent>,
    is_heard: bool,
    failure: Option<Error>,
}

/// The state of a peer whose route is not settled. Its `route` is then one of those that have not failed.
#[derive(Default)]
pub struct Negotiation {
    attempts: Vec<Attempt>,
    /// Since the last network was tried, or the peer was first heard.
    waited: Duration,
    /// When that was last brought up to date. `None` until there is a reason to call.
    clock: Option<Instant>,
    /// The peer has sent its address.
    is_introduced: bool,
}

impl Negotiation {
    fn attempt(&mut self, route: Route) -> &mut Attempt {
        let place = self.attempts.iter().position(|attempt| attempt.route == route).unwrap_or_else(|| {
            self.attempts.push(Attempt { route, call: None, is_heard: false, failure: None });
            self.attempts.len() - 1
        });
        &mut self.attempts[place]
    }

    fn find(&self, route: Route) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.route == route)
    }

    fn live(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| attempt.failure.is_none())
    }

    /// Whether the peer is waiting for the outcome too.
    pub fn has_heard(&self) -> bool {
        self.live().any(|attempt| attempt.is_heard)
    }
}

pub struct Routing {
    /// The peers that are being called.
    calling: Vec<Peer>,
    /// How long a network has before the next is tried, and then again before that is taken.
    trial: Duration,
    has_warned: bool,
}

impl Routing {
    pub fn new(config: &Config) -> Self {
        let trial = (config.time(&SILENCE) / 32).clamp(Duration::from_secs(1), Duration::from_secs(4));
        Self { calling: Vec::new(), trial, has_warned: false }
    }

    pub fn limit(&self, sleep: &mut Sleep) {
        if !self.calling.is_empty() {
            sleep.wake_after(self.trial / STEPS);
        }
    }
}

impl Endpoints {
    /// Leaves the route of a new peer open, if another network might reach it. Some have `refused` it already.
    pub(super) fn begin_negotiation(&mut self, peer: Peer, refused: Vec<(Route, Error)>) {
        let route = self.peers[peer].route;
        let networks = Vec::from_iter(self.transports.networks());
        if networks.contains(&route)
            && networks.iter().any(|&other| other != route && self.may_reach(peer, other))
        {
            let mut negotiation = Negotiation::default();
            refused.into_iter().for_each(|(other, why)| negotiation.attempt(other).failure = Some(why));
            negotiation.attempt(route);
            let endpoint = &mut self.peers[peer];
            (endpoint.negotiation, endpoint.transport_mark) = (Some(Box::new(negotiation)), NO_TRANSPORT);
        }
    }

    /// Notes that `peer` has connected by `route`.
    pub(super) fn note_candidate(&mut self, peer: Peer, route: Route) {
        if let Some(negotiation) = self.peers[peer].negotiation.as_mut().filter(|_| route.is_network()) {
            negotiation.attempt(route);
        }
    }

    /// Starts to call a peer whose route is not settled.
    #[cold]
    pub(super) fn start_calling(&mut self, peer: Peer) {
        if let Some(Negotiation { clock: clock @ None, .. }) = self.peers[peer].negotiation.as_deref_mut() {
            *clock = Some(Instant::now());
            self.routing.calling.push(peer);
        }
        self.negotiate(peer);
    }

    pub(super) fn hear_call(&mut self, peer: Peer, route: Route, sealed: &[u8]) {
        let address =
            &introduction::open(sealed, &self.transports.get(route).address()).unwrap_or_default()[..];
        let Some(negotiation) = &mut self.peers[peer].negotiation else {
            return self.send_record(peer, &Nop {});
        };
        if !negotiation.has_heard() {
            negotiation.waited = Duration::ZERO;
        }
        negotiation.attempt(route).is_heard = true;
        let is_its_own = |address: Address<'_>| Some(address.identity) == self.directory.identity(peer);
        if Address::parse(address).is_ok_and(is_its_own)
            && !std::mem::replace(&mut negotiation.is_introduced, true)
        {
            self.peers[peer].address = address.into();
            let networks = Vec::from_iter(self.transports.networks());
            let best = networks.into_iter().find(|&network| self.reach_aside(peer, network).is_ok());
            let negotiation = self.peers[peer].negotiation.as_ref();
            if negotiation.zip(best).is_some_and(|(negotiation, best)| negotiation.find(best).is_none()) {
                self.try_next_network(peer);
            }
        }
        self.start_calling(peer);
    }

    /// Whether the departure that is being reported is that of a call, and so of no message that has been counted.
    #[inline]
    pub(super) fn hear_call_departed(&mut self, peer: Peer, route: Route) -> bool {
        let endpoint = &mut self.peers[peer];
        let Some(negotiation) = &mut endpoint.negotiation else { return endpoint.route != route };
        negotiation.attempt(route).call = Some(Sent::Done);
        true
    }

    /// Takes the failure of one network. Returns the peer's own failure, if this is that.
    pub(super) fn fall_back(&mut self, peer: Peer, route: Route, reason: Error) -> Option<Error> {
        let endpoint = &mut self.peers[peer];
        let is_open = endpoint.check().is_ok();
        let Some(negotiation) = endpoint.negotiation.as_mut().filter(|_| is_open) else {
            self.settle(peer, self.peers[peer].route);
            // A network that has lost to the route is expected to end.
            let endpoint = &self.peers[peer];
            let is_used =
                endpoint.route == route || !endpoint.route.is_network() || endpoint.asides.contains(&route);
            return is_used.then_some(reason);
        };
        negotiation.attempt(route).failure = Some(reason.clone());
        let has_closed = reason.kind() == ErrorKind::PeerClosed;
        if negotiation.live().next().is_none() && !has_closed && self.stage != Stage::Lingering {
            self.try_next_network(peer);
        }
        let endpoint = &mut self.peers[peer];
        let negotiation = endpoint.negotiation.as_ref()?;
        let next = negotiation.live().next().map(|attempt| attempt.route);
        if let Some(next) = next {
            endpoint.route = next;
            self.start_calling(peer);
            return None;
        }
        let attempts = endpoint.negotiation.take()?.attempts;
        endpoint.route = route;
        let failures = Vec::from_iter(attempts.into_iter().filter_map(|attempt| attempt.failure));
        // The best network's account comes first, but a close explains all the rest.
        let close = failures.iter().find(|failure| failure.kind() == ErrorKind::PeerClosed).cloned();
        let accounts = Vec::from_iter(failures.iter().map(Error::to_string));
        close.or_else(|| Some(Error::new(failures.first()?.kind(), accounts.join("; and "))))
    }

    /// Gives each negotiation its turn. It is called between the transports' passes.
    #[inline]
    pub(super) fn pump_negotiations(&mut self) {
        if !self.routing.calling.is_empty() {
            let mut calling = std::mem::take(&mut self.routing.calling);
            calling.iter().for_each(|&peer| self.negotiate(peer));
            calling.retain(|&peer| self.peers[peer].negotiation.is_some());
            self.routing.calling.append(&mut calling);
        }
    }

    #[cold]
    fn negotiate(&mut self, peer: Peer) {
        let (endpoint, trial, now) = (&self.peers[peer], self.routing.trial, Instant::now());
        if endpoint.check().is_err() || self.is_leaving(endpoint.route) {
            return;
        }
        let Some(negotiation) = &mut self.peers[peer].negotiation else { return };
        negotiation.waited += (now - negotiation.clock.replace(now).unwrap_or(now)).min(trial / STEPS);
        let (is_overdue, has_heard) = (negotiation.waited >= trial, negotiation.has_heard());
        if is_overdue && !has_heard {
            negotiation.waited = Duration::ZERO;
            self.try_next_network(peer);
        }
        let decides = has_heard && self.directory.identity(peer).is_some_and(|other| self.identity <= other);
        match decides.then(|| self.decide(peer, is_overdue)).flatten() {
            Some(route) => {
                self.settle(peer, route);
                self.send_record(peer, &Nop {});
            }
            None => self.send_calls(peer),
        }
    }

    /// The best network on which `peer` has been heard, unless a better one is still to be waited for.
    fn decide(&mut self, peer: Peer, is_overdue: bool) -> Option<Route> {
        for route in Vec::from_iter(self.transports.networks()) {
            match self.peers[peer].negotiation.as_ref()?.find(route) {
                Some(Attempt { failure: Some(_), .. }) => {}
                Some(Attempt { is_heard: true, .. }) => return Some(route),
                _ if is_overdue => {}
                Some(_) => return None,
                None => (!self.may_reach(peer, route)).then_some(())?,
            }
        }
        None
    }

    fn send_calls(&mut self, peer: Peer) {
        let Endpoint { negotiation: Some(negotiation), address, .. } = &mut self.peers[peer] else { return };
        let is_due = |attempt: &&mut Attempt| attempt.call.is_none() && attempt.failure.is_none();
        for attempt in negotiation.attempts.iter_mut().filter(is_due) {
            let own = (negotiation.is_introduced || address::is_partial(address))
                .then(|| {
                    let part =
                        Address::parse(address).ok()?.part(self.transports.attributes(attempt.route).name)?;
                    introduction::seal(&self.transports.address(self.identity), part)
                })
                .flatten()
                .filter(|own| own.len() <= self.transports.attributes(attempt.route).sure_message);
            // A transport that refuses it ends a sleep when it has room, or reports its failure.
            let sent = self.transports.send(
                attempt.route,
                peer,
                Call {}.with(&own.unwrap_or_default()).urgent(true),
            );
            attempt.call = sent.ok().filter(|sent| sent.is_accepted());
            if attempt.call.is_some() {
                self.pending |= Pending::NETWORK_WORK;
            }
        }
    }

    /// Connects the best network that reaches `peer` and has not been tried, if there is one.
    fn try_next_network(&mut self, peer: Peer) {
        for route in Vec::from_iter(self.transports.networks()) {
            if self.peers[peer]
                .negotiation
                .as_ref()
                .is_some_and(|negotiation| negotiation.find(route).is_none())
                && let Ok((identity, part)) = self.reach_aside(peer, route)
            {
                let connected = self.transports.get(route).connect(peer, identity, &part);
                let Some(negotiation) = &mut self.peers[peer].negotiation else { return };
                negotiation.attempt(route).failure = connected.clone().err();
                if connected.is_ok() {
                    return self.note_connection(route);
                }
            }
        }
    }

    /// Whether the network on `route` reaches `peer`, or might for all that is known of its address.
    fn may_reach(&mut self, peer: Peer, route: Route) -> bool {
        let address = &self.peers[peer].address;
        address.is_empty() || address::is_partial(address) || self.reach_aside(peer, route).is_ok()
    }

    /// Makes `route` the route of `peer`, unless it has one, and hangs up on the other networks.
    #[cold]
    pub(super) fn settle(&mut self, peer: Peer, route: Route) {
        let Some(negotiation) = self.peers[peer].negotiation.take() else { return };
        let name = self.transports.attributes(route).name;
        for loser in negotiation.live().map(|attempt| attempt.route).filter(|&other| other != route) {
            self.transports.get(loser).disconnect(peer, error!(Cancelled, "{peer} is on {name} instead"));
            self.peers[peer].dead_ends.push(loser);
        }
        let is_open = self.peers[peer].check().is_ok();
        for better in Vec::from_iter(self.transports.networks().take_while(|&other| other != route)) {
            let attempt = negotiation.find(better);
            if is_open && (attempt.is_some() || self.reach_aside(peer, better).is_ok()) {
                self.report_fallback(
                    peer,
                    [better, route],
                    attempt.and_then(|attempt| attempt.failure.as_ref()),
                );
                self.peers[peer].dead_ends.push(better);
            }
        }
        let (mark, endpoint) = (self.transport_mark(route, self.peers[peer].is_named), &mut self.peers[peer]);
        (endpoint.route, endpoint.transport_mark, endpoint.is_stalled) = (route, mark, false);
        if negotiation.find(route).is_some_and(|attempt| attempt.call == Some(Sent::Taken)) {
            let _ = self.note_sent(peer, Ok(Sent::Taken));
        }
        self.announce_room(peer);
        self.activate(peer);
    }

    /// For people: the better networks that `peer` is not on because they did not connect.
    pub(super) fn describe_fallback(&self, peer: Peer) -> String {
        let endpoint = &self.peers[peer];
        let better = self.transports.networks().take_while(|&route| route != endpoint.route);
        let failed = better.filter(|route| endpoint.dead_ends.contains(route));
        failed.map(|route| format!("; {} does not connect", self.transports.attributes(route).name)).collect()
    }

    /// Only the first is a warning, since a port that is cut off fails for every peer.
    fn report_fallback(&mut self, peer: Peer, routes: [Route; 2], failure: Option<&Error>) {
        let [better, taken] = routes.map(|route| self.transports.attributes(route).name);
        let why = failure.map_or_else(|| "it gets no answer".to_owned(), Error::to_string);
        let report = format!(
            "{peer} falls back to {taken}, since {better} does not connect: {why} (check that network, or leave it out \
             of COREWIRE_TRANSPORTS)"
        );
        match std::mem::replace(&mut self.routing.has_warned, true) {
            true => log::info!("{report}"),
            false => crate::logging::announce(format_args!("{report}")),
        }
    }
}
