//! Groups and their collectives.
//!
//! A [request](request) is turned by an [algorithm](algorithms) into a [plan](plan), which a [run](run) carries out with
//! ordinary messages. So a group needs no memory that is shared or registered, and works over any mix of transports.

mod algorithms;
mod group;
mod opening;
mod plan;
pub mod reducer;
pub mod request;
mod run;
mod topology;
pub mod wire;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
};

use corewire_btl::{Error, Peer, Result, error};
use slotmap::new_key_type;

use self::{
    group::Group,
    opening::{Heard, Opening},
    request::Arguments,
    run::{Common, Failure},
    wire::{Breach, Card, Cause, Chunk, Fault, Greeting, Refund, digest},
};
use super::{Protocol, Stack};
use crate::{
    completion::Completion,
    endpoint::{
        Endpoints, Stage,
        wire::{Received, Record, parse, unknown},
    },
    memory::regions::Regions,
    table::{Table, id_of, key_of},
};

/// The id of the group of the job's ranks. No other is so small.
pub const JOB: u64 = 1;

new_key_type! {
    struct GroupKey;
}

/// What a group is for. Groups with the same members and purpose are made in the same order by each.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Job,
    /// The user's, with their id for it.
    User(u64),
    /// One call that names its members itself. It has what they must agree on, or `None` if this member's arguments are wrong.
    Call(Option<u32>),
}

/// Names a collective that is under way.
#[derive(Clone, Copy, Debug)]
pub struct Started(GroupKey, u64);

/// The openings with one label, which run one at a time, and the greetings for them.
#[derive(Default)]
struct Venue {
    groups: VecDeque<GroupKey>,
    heard: VecDeque<Heard>,
}

#[derive(Default)]
pub struct Collectives {
    groups: Table<GroupKey, Group>,
    /// It is made when it is first used.
    job: Option<GroupKey>,
    /// Those that have a collective under way, or had one when they were last looked at.
    busy: Vec<GroupKey>,
    venues: BTreeMap<u64, Venue>,
    /// The groups that wait for something other than a message: for their own to depart, or for the owner.
    stalled: BTreeSet<GroupKey>,
    common: Common,
}

impl Collectives {
    /// Starts to make a group of these `peers`, and returns its id. Collectives may be started on it at once.
    pub fn create(&mut self, endpoints: &mut Endpoints, peers: &[Peer], purpose: Purpose) -> Result<u64> {
        endpoints.check_running()?;
        let own = check_members(endpoints, peers)?;
        let name =
            |words: [u64; 2]| digest(words.into_iter().chain(peers.iter().map(|&peer| endpoints[peer].mark)));
        let (label, terms) = match purpose {
            Purpose::Job => (name([0, 0]), Some(0)),
            Purpose::User(id) => (name([1, id]), Some(0)),
            // Any two ranks make these in the same order, so they need no label of their own.
            Purpose::Call(terms) => (0, terms.map(|terms| name([2, terms.into()]) as u32)),
        };
        let leader =
            (0..own).find(|&member| endpoints[peers[member as usize]].route.is_local()).unwrap_or(own);
        let key = self.groups.insert_with_key(|key| {
            let card = Card { group: id_of(key), leader, terms: terms.unwrap_or(0) };
            let fault = terms.map_or(Fault::new(Cause::Invalid, own), |_| Fault::NONE);
            Group::new(
                endpoints,
                (peers.to_vec(), own),
                Opening::new(label, card, fault),
                matches!(purpose, Purpose::Call(_)),
            )
        });
        for &peer in peers {
            if let Some(reason) = endpoints[peer].check().err().filter(|_| endpoints[peer].has_failed()) {
                self.groups[key].lose_peer(peer, &reason, endpoints, &mut self.common);
            }
        }
        self.venues.entry(label).or_default().groups.push_back(key);
        self.advance_openings(endpoints, label);
        Ok(id_of(key))
    }

    /// Frees a group, once the collectives that are under way have ended.
    pub fn free(&mut self, endpoints: &mut Endpoints, id: u64) -> Result<()> {
        if id == JOB {
            return Err(error!(Invalid, "`group` is the job's, which lasts as long as the context"));
        }
        let (key, group, _) = self.find(endpoints, id)?;
        group.is_freed = true;
        self.advance(endpoints, key);
        Ok(())
    }

    /// Fails a group's collectives, now and later, and tells the other members.
    pub fn break_up(&mut self, endpoints: &mut Endpoints, id: u64) -> Result<()> {
        let (_, group, common) = self.find(endpoints, id)?;
        let reason = error!(Invalid, "this member has broken the group");
        group.break_up(Failure::of(group.own(), reason), endpoints, common);
        // Another thread may sleep in a wait for one of them.
        endpoints.activate(endpoints.own);
        Ok(())
    }

    /// Breaks the group of an awaited collective for `reason`.
    pub fn give_up(&mut self, endpoints: &mut Endpoints, Started(key, _): Started, reason: Error) {
        let group = &mut self.groups[key];
        group.break_up(Failure::of(group.own(), reason), endpoints, &mut self.common);
        endpoints.activate(endpoints.own);
    }

    /// This member's index in a group, and its size.
    pub fn shape(&mut self, endpoints: &mut Endpoints, id: u64) -> Result<(usize, usize)> {
        if id == JOB {
            return Ok((endpoints.own.index(), endpoints.job_size as usize));
        }
        self.find(endpoints, id).map(|(_, group, _)| (group.own() as usize, group.links.len()))
    }

    /// Starts a collective. `None` means that it has ended already. It takes
    /// `completion` only otherwise. If it `is_awaited`, its [outcome](Self::take_outcome) must be taken.
    ///
    /// # Safety
    ///
    /// The memory that it uses stays valid, and is otherwise untouched, until it ends.
    #[inline(always)]
    pub unsafe fn start(
        &mut self,
        endpoints: &mut Endpoints,
        (id, arguments): (u64, &impl Arguments),
        regions: &Regions,
        (completion, is_awaited): (&mut Option<Completion>, bool),
    ) -> Result<Option<Started>> {
        endpoints.check_running()?;
        let (key, group, common) = self.find(endpoints, id)?;
        let Some(number) = group.start((arguments, regions), completion, endpoints, common)? else {
            return Ok(None);
        };
        group.waiters += usize::from(is_awaited);
        if group.awaits_departure() || group.has_next() {
            self.resume(endpoints, key);
        }
        if self.busy.last() != Some(&key) {
            self.note_busy(key);
        }
        Ok(Some(Started(key, number)))
    }

    /// The outcome of an awaited collective, once it has one.
    #[inline(always)]
    pub fn take_outcome(
        &mut self,
        endpoints: &mut Endpoints,
        Started(key, number): Started,
    ) -> Option<Result<()>> {
        let group = &mut self.groups[key];
        let outcome = group.outcome(number)?;
        group.waiters -= 1;
        if group.is_freed {
            self.resume(endpoints, key);
        }
        Some(outcome)
    }

    /// Whether all that have been started on a group have succeeded. It fails if one has failed.
    #[inline(always)]
    pub fn has_ended(&mut self, endpoints: &mut Endpoints, id: u64) -> Result<bool> {
        let (_, group, _) = self.find(endpoints, id)?;
        group.last_outcome().transpose().map(|outcome| outcome.is_some())
    }

    /// Cancels the collectives that are under way.
    pub fn begin_close(&mut self, endpoints: &mut Endpoints) {
        let reason = error!(Cancelled, "the context was closed before the collective ended");
        for group in self.groups.values_mut().filter(|group| !group.is_idle()) {
            group.break_up(Failure::of(group.own(), reason.clone()), endpoints, &mut self.common);
        }
    }

    /// The peers whose libraries have to act for a collective to go on.
    pub fn awaited(&self) -> impl Iterator<Item = Peer> {
        let groups = self.busy.iter().filter_map(|&key| self.groups.get(key));
        groups.flat_map(Group::awaited).filter_map(|(peer, is_library)| is_library.then_some(peer))
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("groups", self.groups.len() as u64),
            ("chunks", self.common.chunks),
            ("bytes", self.common.bytes),
        ]
    }

    /// The group with this `id`, and what it shares with the others.
    #[inline(always)]
    fn find(&mut self, endpoints: &mut Endpoints, id: u64) -> Result<(GroupKey, &mut Group, &mut Common)> {
        let key = match (id, self.job) {
            (JOB, Some(job)) => job,
            (JOB, None) => self.create_job(endpoints)?,
            _ => key_of(id),
        };
        match self.groups.get_mut(key) {
            Some(group) if !group.is_freed => Ok((key, group, &mut self.common)),
            _ => Err(unknown_group(id)),
        }
    }

    #[cold]
    fn create_job(&mut self, endpoints: &mut Endpoints) -> Result<GroupKey> {
        let id = self.create(endpoints, &Vec::from_iter((0..endpoints.job_size).map(Peer)), Purpose::Job)?;
        Ok(*self.job.insert(key_of(id)))
    }

    #[inline(never)]
    fn note_busy(&mut self, key: GroupKey) {
        // Only as the list would grow, so that many busy groups do not cost a search for each start.
        if self.busy.len() == self.busy.capacity() {
            self.busy.retain(|&key| self.groups.get(key).is_some_and(|group| !group.is_idle()));
            self.busy.sort_unstable();
            self.busy.dedup();
            self.busy.reserve(self.busy.len());
        }
        self.busy.push(key);
    }

    /// Takes a group's collectives as far as they go.
    #[inline(always)]
    fn advance(&mut self, endpoints: &mut Endpoints, key: GroupKey) {
        let Some(group) = self.groups.get_mut(key) else { return };
        let is_for_owner = !group.advance(endpoints, &mut self.common);
        if is_for_owner || group.needs_settling() {
            self.settle(endpoints, key, is_for_owner);
        }
    }

    /// Sees to a group that has gone as far as it can: it may be stalled, as one that `is_for_owner` is, or be done with.
    #[inline(never)]
    fn settle(&mut self, endpoints: &mut Endpoints, key: GroupKey, is_for_owner: bool) {
        let group = &mut self.groups[key];
        if is_for_owner {
            self.stalled.insert(key);
            endpoints.leave_to_owner(endpoints.own);
        } else if group.awaits_departure() {
            self.stalled.insert(key);
        } else if group.is_freed && group.is_idle() && group.waiters == 0 {
            group.links.iter_mut().for_each(|link| link.drop_early(endpoints));
            self.groups.remove(key);
        }
    }

    fn advance_openings(&mut self, endpoints: &mut Endpoints, label: u64) {
        while let Some(venue) = self.venues.get_mut(&label) {
            let Some(&key) = venue.groups.front() else {
                if venue.heard.is_empty() {
                    self.venues.remove(&label);
                }
                return;
            };
            let group = &mut self.groups[key];
            let own = group.own();
            if let Some((peers, opening)) = group.opening.as_deref_mut()
                && !opening.advance(endpoints, (peers, own), &mut venue.heard)
            {
                self.stalled.extend(opening.awaits_departure().then_some(key));
                return;
            }
            venue.groups.pop_front();
            group.open(endpoints, &mut self.common);
            self.advance(endpoints, key);
        }
    }

    /// The same as [`advance`](Self::advance), for a group that may not be open.
    #[inline(never)]
    fn resume(&mut self, endpoints: &mut Endpoints, key: GroupKey) {
        match self.groups.get(key).and_then(|group| group.opening.as_deref()) {
            Some((_, opening)) => self.advance_openings(endpoints, opening.label),
            None => self.advance(endpoints, key),
        }
    }

    /// The group that `peer` names, as its `member`. One that has been freed may still be sent a refund or a breach.
    #[inline(always)]
    fn addressed(
        groups: &mut Table<GroupKey, Group>,
        peer: Peer,
        id: u64,
        member: u32,
    ) -> Result<Option<&mut Group>> {
        match groups.get_mut(key_of(id)) {
            Some(group) if group.links.get(member as usize).is_none_or(|link| link.peer != peer) => {
                Err(error!(Protocol, "it speaks for a member of a group that it is not"))
            }
            group => Ok(group),
        }
    }

    #[inline(never)]
    fn receive_other(
        &mut self,
        endpoints: &mut Endpoints,
        Received { peer, tag, header, payload }: Received<'_>,
    ) -> Result<()> {
        match tag {
            Refund::TAG => {
                let Refund { group: id, member, cost } = parse(header)?;
                if let Some(group) = Self::addressed(&mut self.groups, peer, id, member)? {
                    group.links[member as usize].refund(cost);
                    self.advance(endpoints, key_of(id));
                }
            }
            Breach::TAG => {
                let Breach { group: id, member, fault } = parse(header)?;
                if let Some(group) = Self::addressed(&mut self.groups, peer, id, member)? {
                    group.lose(member, group.explain(fault, endpoints), true);
                    self.advance(endpoints, key_of(id));
                }
            }
            Greeting::TAG => {
                let Greeting { label, fault, .. } = parse(header)?;
                if endpoints.stage == Stage::Open {
                    self.venues.entry(label).or_default().heard.push_back(Heard {
                        peer,
                        fault,
                        cards: payload.into(),
                    });
                    self.advance_openings(endpoints, label);
                }
            }
            _ => return Err(unknown(tag)),
        }
        Ok(())
    }
}

impl Protocol for Collectives {
    #[inline]
    fn receive(&mut self, Stack { endpoints, .. }: &mut Stack, message: Received<'_>) -> Result<()> {
        if message.tag != Chunk::TAG {
            return self.receive_other(endpoints, message);
        }
        let Chunk { group: id, member, check } = parse(message.header)?;
        if let Some(group) = Self::addressed(&mut self.groups, message.peer, id, member)?
            && group.hear_chunk(member, (check, message.payload), endpoints, &mut self.common)?
        {
            let is_for_owner = !group.advance(endpoints, &mut self.common);
            if is_for_owner || group.needs_settling() {
                self.settle(endpoints, key_of(id), is_for_owner);
            }
        }
        Ok(())
    }

    fn pump(&mut self, Stack { endpoints, .. }: &mut Stack, _: Peer) {
        if !self.stalled.is_empty() {
            mem::take(&mut self.stalled).into_iter().for_each(|key| self.resume(endpoints, key));
            // A wait may be for one of them.
            endpoints.work_done += usize::from(self.stalled.is_empty());
        }
    }

    fn fail(&mut self, Stack { endpoints, .. }: &mut Stack, peer: Peer, reason: &Error) {
        let keys = self.groups.iter_mut().filter_map(|(key, group)| {
            group.lose_peer(peer, reason, endpoints, &mut self.common).then_some(key)
        });
        Vec::from_iter(keys).into_iter().for_each(|key| self.resume(endpoints, key));
    }

    fn forget(&mut self, peer: Peer) {
        self.venues.retain(|_, venue| {
            venue.heard.retain(|heard| heard.peer != peer);
            venue.groups.len() + venue.heard.len() > 0
        });
    }

    fn dump(&self, peer: Option<Peer>) -> Option<String> {
        let waits =
            Vec::from_iter(self.groups.values().filter(|_| peer.is_none()).filter_map(Group::dump).take(8));
        (!waits.is_empty()).then(|| waits.join("; "))
    }
}

#[cold]
fn unknown_group(id: u64) -> Error {
    error!(Invalid, "`group` is {id:#x}, which was freed, or never made")
}

/// This context's index among the `peers`, if they can be a group.
fn check_members(endpoints: &Endpoints, peers: &[Peer]) -> Result<u32> {
    if peers.len() >= Fault::MEMBERS {
        return Err(error!(Limit, "a group has fewer than {} `members`", Fault::MEMBERS));
    }
    peers.iter().try_for_each(|&peer| endpoints.get(peer).map(drop))?;
    let own = peers.iter().position(|&peer| peer == endpoints.own);
    let own = own.filter(|_| BTreeSet::from_iter(peers).len() == peers.len());
    own.map(|own| own as u32)
        .ok_or_else(|| error!(Invalid, "a group names each member once, this context too"))
}
