//! [`Group`]: one member's view of a group, and the queue of its collectives, which run one at a time.
//!
//! A death, or a collective that fails, *breaks* the group: all later ones fail, and every other member is told. That word
//! follows this member's last chunk, so it fails another's running collective only if that needs one that will never come.

use std::collections::VecDeque;

use corewire_btl::{Error, ErrorKind, Peer, Result};

use super::{
    algorithms::Planner,
    opening::Opening,
    plan::Action,
    request::{Arguments, Kept, Request, Signature},
    run::{Common, Failure, Link, Run},
    topology::Topology,
    wire::{Breach, Fault, digest},
};
use crate::{
    completion::Completion,
    endpoint::{Endpoints, wire::Record},
    limits,
    memory::regions::Regions,
};

pub struct Group {
    pub links: Box<[Link]>,
    run: Run,
    is_running: bool,
    /// The running collective's.
    completion: Option<Completion>,
    /// How many collectives have been started, and how many have succeeded. Those are the first.
    started: u64,
    succeeded: u64,
    waiting: VecDeque<(Kept, Option<Completion>)>,
    /// Until it is open: the members, and how far it has come.
    pub opening: Option<Box<(Vec<Peer>, Opening)>>,
    topology: Topology,
    /// Why no collective can begin: it is broken, or a member is known to be dead or to have broken it.
    doom: Option<Failure>,
    /// Why its collectives have failed.
    broken: Option<Error>,
    /// The user has freed it, and it goes once it is idle.
    pub is_freed: bool,
    /// How many calls wait for one of its collectives, and have yet to see the outcome. It stays for them.
    pub waiters: usize,
    /// A member's death fails only a collective that needs that member.
    is_lenient: bool,
}

impl Group {
    pub fn new(
        endpoints: &Endpoints,
        (peers, own): (Vec<Peer>, u32),
        opening: Opening,
        is_lenient: bool,
    ) -> Self {
        let links = peers.iter().map(|&peer| Link::new(peer, endpoints[peer].route.is_local())).collect();
        let (mut run, completion, waiting, topology, doom, broken) = <(Run, _, _, _, _, _)>::default();
        run.own = own;
        let opening = Some(Box::new((peers, opening)));
        Self {
            links,
            run,
            is_running: false,
            completion,
            started: 0,
            succeeded: 0,
            waiting,
            opening,
            topology,
            doom,
            broken,
            is_freed: false,
            waiters: 0,
            is_lenient,
        }
    }

    #[inline(always)]
    pub fn own(&self) -> u32 {
        self.run.own
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        !self.is_running && self.waiting.is_empty() && self.opening.is_none()
    }

    /// That of the collective with this `number`, once it has one.
    #[inline(always)]
    pub fn outcome(&self, number: u64) -> Option<Result<()>> {
        if number < self.succeeded { Some(Ok(())) } else { self.broken.clone().map(Err) }
    }

    /// That of the last to be started, once it has one.
    #[inline(always)]
    pub fn last_outcome(&self) -> Option<Result<()>> {
        if self.succeeded == self.started { Some(Ok(())) } else { self.broken.clone().map(Err) }
    }

    /// Starts a collective. Returns its number, unless it has ended already. Only then does it take `completion`.
    #[inline(always)]
    pub fn start(
        &mut self,
        (arguments, regions): (&impl Arguments, &Regions),
        completion: &mut Option<Completion>,
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<Option<u64>> {
        let is_repeat = self.is_idle()
            && self.doom.is_none()
            && !regions.has_devices()
            && match arguments.signature() {
                Some(signature) => self.run.plans.recall(signature),
                None => false,
            };
        if !is_repeat && !self.admit(arguments, regions, completion, common)? {
            return Ok(Some(self.started - 1));
        }
        self.begin();
        self.started += 1;
        let ended = self.run.advance(&mut self.links, endpoints, common);
        self.conclude(ended, endpoints, common);
        if !self.is_running {
            return self.broken.clone().map_or(Ok(None), Err);
        }
        if completion.is_some() {
            self.completion = completion.take();
        }
        Ok(Some(self.started - 1))
    }

    /// Checks a request. Returns whether it has been planned, and can begin. Otherwise it waits, and must then [advance](Self::advance).
    #[inline(never)]
    fn admit(
        &mut self,
        arguments: &impl Arguments,
        regions: &Regions,
        completion: &mut Option<Completion>,
        common: &mut Common,
    ) -> Result<bool> {
        let request = &arguments.request(self.own() as usize, self.links.len())?;
        request.check(self.own(), self.links.len(), regions)?;
        self.broken.clone().map_or(Ok(()), Err)?;
        if self.is_idle() && self.doom.is_none() {
            return self.plan(request, arguments.signature(), common).map(|()| true);
        }
        self.waiting.push_back((Kept::new(request), completion.take()));
        self.started += 1;
        Ok(false)
    }

    /// Takes a chunk from `member`. Returns whether it must then [advance](Self::advance).
    #[inline(always)]
    pub fn hear_chunk(
        &mut self,
        member: u32,
        chunk: (u32, &[u8]),
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<bool> {
        let may_run = self.is_running && !(endpoints.is_helper && self.needs_owner());
        let link = &mut self.links[member as usize];
        link.admit(chunk.1)?;
        match if may_run { self.run.take((member, link), chunk, endpoints, common) } else { Ok(false) } {
            Ok(true) => return Ok(self.run.may_go_on()),
            Ok(false) if self.broken.is_some() => {}
            Ok(false) => link.keep(endpoints, chunk.0, chunk.1)?,
            Err(failure) => self.break_up(failure, endpoints, common),
        }
        Ok(self.is_running || self.is_freed)
    }

    /// Notes that nothing more will come from `member`. It must then [advance](Self::advance).
    pub fn lose(&mut self, member: u32, failure: Failure, is_doomed: bool) {
        if is_doomed {
            self.doom.get_or_insert_with(|| failure.clone());
        }
        self.links[member as usize].end.get_or_insert(failure);
    }

    /// The same for a `peer` that has failed, if it is a member. One that has closed may have done all that it had to, unless
    /// the group cannot have opened for it. Any other end breaks the group at once, since a member that hears of it may never
    /// start another collective.
    pub fn lose_peer(
        &mut self,
        peer: Peer,
        reason: &Error,
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> bool {
        let Some(member) = self.links.iter().position(|link| link.peer == peer) else { return false };
        let (failure, has_closed) =
            (Failure::of(member as u32, reason.clone()), reason.kind() == ErrorKind::PeerClosed);
        // The opening may then never end: a member that has forgotten this peer has another label for the group.
        let is_unopened =
            self.opening.as_deref().is_some_and(|(peers, opening)| opening.lacks_cards(peers.len()));
        self.lose(member as u32, failure.clone(), !has_closed);
        if (!has_closed || is_unopened) && !self.is_lenient {
            self.break_up(failure, endpoints, common);
        }
        true
    }

    pub fn explain(&self, fault: Fault, endpoints: &Endpoints) -> Failure {
        Failure(fault.explain(endpoints, |member| self.links.get(member).map(|link| link.peer)), fault)
    }

    /// Ends the opening, which has run its course. It must then [advance](Self::advance).
    pub fn open(&mut self, endpoints: &mut Endpoints, common: &mut Common) {
        let Some((_, opening)) = self.opening.take().map(|opening| *opening) else { return };
        let (cards, fault) = opening.finish(self.own());
        self.links.iter_mut().zip(&cards).for_each(|(link, card)| link.group = card.group);
        self.topology = Topology::new(self.own(), &Vec::from_iter(cards.iter().map(|card| card.leader)));
        match &self.doom {
            Some(Failure(_, fault)) if self.broken.is_some() => self.tell_others(*fault, endpoints),
            _ if fault != Fault::NONE => self.break_up(self.explain(fault, endpoints), endpoints, common),
            _ => {}
        }
    }

    /// Takes its collectives as far as they go. Returns false if it has left one to the owner.
    #[inline(always)]
    pub fn advance(&mut self, endpoints: &mut Endpoints, common: &mut Common) -> bool {
        loop {
            if endpoints.is_helper && self.needs_owner() {
                return false;
            } else if !self.is_running && !self.begin_next(endpoints, common) {
                return true;
            }
            let ended = self.run.resume(&mut self.links, endpoints, common);
            self.conclude(ended, endpoints, common);
            if self.is_running {
                return true;
            }
        }
    }

    /// Fails its collectives, now and later, and tells the other members.
    #[cold]
    pub fn break_up(
        &mut self,
        Failure(error, fault): Failure,
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) {
        if self.broken.is_some() {
            return;
        }
        self.doom = Some(Failure(error.clone(), fault));
        let completions = self
            .completion
            .take()
            .into_iter()
            .chain(self.waiting.drain(..).filter_map(|(_, completion)| completion));
        completions.for_each(|completion| endpoints.complete(Some(completion), Err(error.clone())));
        self.links.iter_mut().for_each(|link| link.drop_early(endpoints));
        self.tell_others(fault, endpoints);
        self.run.plans.present.release(&mut common.spare);
        (self.is_running, self.broken, endpoints.work_done) = (false, Some(error), endpoints.work_done + 1);
    }

    /// Sends a breach to each member whose name for the group is known.
    fn tell_others(&self, fault: Fault, endpoints: &mut Endpoints) {
        for (_, link) in
            (0..).zip(&self.links).filter(|&(member, link)| member != self.own() && link.group != 0)
        {
            let breach = Breach { group: link.group, member: self.own(), fault };
            endpoints.send_control(link.peer, breach.with(&[]).urgent(true), None);
        }
    }

    /// The peers that the present step has yet to send to or hear from, and whether their libraries alone hold it up.
    pub fn awaited(&self) -> impl Iterator<Item = (Peer, bool)> {
        self.run.open_transfers().filter(|_| self.is_running).map(|transfer| {
            let link = &self.links[transfer.member as usize];
            (
                link.peer,
                if matches!(transfer.action, Action::Send) { link.is_blocked() } else { transfer.moved > 0 },
            )
        })
    }

    pub fn dump(&self) -> Option<String> {
        let (size, peers) = (self.links.len(), Vec::from_iter(self.awaited().map(|(peer, _)| peer.0)));
        match &self.broken {
            Some(error) => Some(format!("a group of {size} is broken: {error}")),
            None if self.opening.is_some() => {
                Some(format!("a group of {size} waits for its members to make it"))
            }
            None => self.is_running.then(|| {
                format!(
                    "collective {} of a group of {size} waits for the peers {peers:?}",
                    self.succeeded + 1
                )
            }),
        }
    }

    /// Whether the running collective, or else the next that could begin, runs the user's code.
    #[cold]
    fn needs_owner(&self) -> bool {
        let reducer = match self.waiting.front() {
            _ if self.is_running => self.run.reducer().copied(),
            Some((next, _)) if self.opening.is_none() => next.request().reducer,
            _ => None,
        };
        reducer.is_some_and(|reducer| reducer.needs_owner())
    }

    /// Returns whether one has begun.
    #[inline(always)]
    fn begin_next(&mut self, endpoints: &mut Endpoints, common: &mut Common) -> bool {
        if !self.waiting.is_empty() && self.opening.is_none() {
            self.begin_oldest(endpoints, common);
        }
        self.is_running
    }

    #[inline(never)]
    fn begin_oldest(&mut self, endpoints: &mut Endpoints, common: &mut Common) {
        let Some((request, completion)) = self.waiting.pop_front() else { return };
        self.completion = completion;
        let request = request.request();
        let planned = self.doom.clone().map_or(Ok(()), Err);
        match planned
            .and_then(|()| self.plan(&request, None, common).map_err(|error| Failure::of(self.own(), error)))
        {
            Ok(()) => self.begin(),
            Err(failure) => self.break_up(failure, endpoints, common),
        }
    }

    /// Makes the present plan. It fails only for want of memory.
    fn plan(
        &mut self,
        request: &Request<'_>,
        signature: Option<Signature>,
        common: &mut Common,
    ) -> Result<()> {
        if request.reducer.is_some_and(|reducer| reducer.needs_owner()) {
            common.operands.reserve(2 * limits::SMALL)?;
        }
        let plan = self.run.plans.renew();
        Planner { plan, topology: &self.topology, request, spare: &mut common.spare }.run()?;
        (plan.terms, plan.reducer) = (digest([request.shape()]), request.reducer);
        plan.is_one_way = request.kind.has_root();
        plan.signature = signature.filter(|_| plan.is_small());
        Ok(())
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.run.begin();
        self.is_running = true;
    }

    /// Acts on how far the running collective has come.
    #[inline(always)]
    fn conclude(&mut self, has_ended: Result<bool, Failure>, endpoints: &mut Endpoints, common: &mut Common) {
        match has_ended {
            Ok(false) => {}
            Ok(true) => {
                self.run.plans.present.release(&mut common.spare);
                (self.is_running, self.succeeded) = (false, self.succeeded + 1);
                if self.completion.is_some() {
                    endpoints.complete(self.completion.take(), Ok(()));
                }
            }
            Err(failure) => self.break_up(failure, endpoints, common),
        }
    }

    /// Whether a collective waits that could begin.
    #[inline(always)]
    pub fn has_next(&self) -> bool {
        !self.is_running && !self.waiting.is_empty()
    }

    /// Whether it may be stalled, or be done with.
    #[inline(always)]
    pub fn needs_settling(&self) -> bool {
        self.awaits_departure() || self.is_freed
    }

    /// Whether it has done all but see its last messages leave.
    #[inline(always)]
    pub fn awaits_departure(&self) -> bool {
        self.is_running && self.run.awaits_departure()
    }
}
