//! [`Run`]: carries out a plan, over a group's links.
//!
//! The chunks between two members of a group are one stream, in the order of their collectives, steps and transfers. So a
//! chunk needs no address: it belongs to the oldest open transfer from its sender. It is combined or copied straight from the
//! transport's memory, unless it is early. Each link has a window of credit, which bounds the early ones.

use std::{collections::VecDeque, ops::Range, ptr::NonNull, slice};

use corewire_btl::{Error, ErrorKind, Outgoing, Peer, Result, error};

use super::{
    plan::{Action, CHUNK, Gate, Plans, Scratch, Transfer},
    reducer::Reducer,
    request::{Span, is_multiple},
    wire::{Cause, Chunk, Fault, Refund, absorb},
};
use crate::{
    completion::Status,
    endpoint::{Endpoints, Ticket, wire::Record},
    limits,
    memory::buffers::Buffer,
};

/// The credit of a link: within a host, and on a network.
const LOCAL_CREDIT: isize = 256 << 10;
const REMOTE_CREDIT: isize = 1 << 20;
/// A refund is sent once chunks have cost this much.
const REFUND: usize = 128 << 10;
/// The most bytes in a chunk that goes one way within a host.
const SHORT_CHUNK: usize = CHUNK / 2;
const _: () = assert!(limits::ELEMENT <= SHORT_CHUNK);
/// What a chunk costs beside its bytes.
const OVERHEAD: usize = 256;

/// Why a group's collectives fail: for this member, and for the others.
#[derive(Clone, Debug)]
pub struct Failure(pub Error, pub Fault);

impl Failure {
    #[cold]
    pub fn of(member: u32, error: Error) -> Self {
        let fault = Fault::of(member, &error);
        Self(error, fault)
    }
}

/// A chunk that has come before its transfer could take it.
struct Early {
    buffer: Buffer,
    len: u32,
    check: u32,
}

/// This member's two streams with another.
pub struct Link {
    pub peer: Peer,
    /// The other's name for the group.
    pub group: u64,
    is_local: bool,
    credit: isize,
    /// The cost of the chunks that have come, and have not been refunded. So much of it is for those that have been used.
    owed: (usize, usize),
    early: VecDeque<Early>,
    /// Why nothing more will come.
    pub end: Option<Failure>,
}

impl Link {
    pub fn new(peer: Peer, is_local: bool) -> Self {
        let credit = if is_local { LOCAL_CREDIT } else { REMOTE_CREDIT };
        Self { peer, group: 0, is_local, credit, owed: (0, 0), early: VecDeque::new(), end: None }
    }

    #[inline(always)]
    fn count_sent(&mut self, len: usize, common: &mut Common) {
        self.credit -= (OVERHEAD + len) as isize;
        (common.chunks, common.bytes) = (common.chunks + 1, common.bytes + len as u64);
    }

    pub fn refund(&mut self, cost: u32) {
        self.credit = self.credit.saturating_add_unsigned(cost as usize);
    }

    /// Counts a chunk that has come.
    #[inline(always)]
    pub fn admit(&mut self, payload: &[u8]) -> Result<()> {
        self.owed.0 += OVERHEAD + payload.len();
        match payload.len() <= CHUNK && self.owed.0 <= 2 * REMOTE_CREDIT as usize {
            true => Ok(()),
            false => Err(error!(Protocol, "it sends a collective's data without credit")),
        }
    }

    pub fn keep(&mut self, endpoints: &mut Endpoints, check: u32, payload: &[u8]) -> Result<()> {
        let buffer = endpoints.buffers.copy(Outgoing::new(Chunk::TAG, &[], payload))?;
        self.early.push_back(Early { buffer, len: payload.len() as u32, check });
        Ok(())
    }

    pub fn drop_early(&mut self, endpoints: &mut Endpoints) {
        self.early.drain(..).for_each(|early| endpoints.buffers.give(early.buffer));
    }

    /// Whether chunks have gone to it that it must use before more can.
    pub fn is_blocked(&self) -> bool {
        self.credit <= 0
    }
}

/// What all of a context's collectives share.
#[derive(Default)]
pub struct Common {
    /// The largest scratch memory that has been used, unless it is in use.
    pub spare: Scratch,
    /// Holds the operands of a user's function.
    pub operands: Scratch,
    pub chunks: u64,
    pub bytes: u64,
}

/// A group's present collective.
#[derive(Default)]
pub struct Run {
    pub plans: Plans,
    /// This member.
    pub own: u32,
    /// How many collectives have begun, this one included.
    number: u64,
    /// Stands for that number, and for the arguments that all members share.
    check: u32,
    /// The present step's transfers, and how many steps have started.
    step: (Range<usize>, usize),
    /// How many of them have not ended, and whether one of those waits for a gate.
    open: (usize, bool),
    /// What must leave before it ends, or other members could not end theirs.
    unsent: Vec<Ticket>,
}

impl Run {
    /// Starts on the present plan.
    #[inline(always)]
    pub fn begin(&mut self) {
        self.number += 1;
        self.check = absorb(self.plans.present.terms, self.number) as u32;
        (self.step, self.open) = ((0..0, 0), (0, false));
    }

    #[inline(always)]
    pub fn reducer(&self) -> Option<&Reducer> {
        self.plans.present.reducer.as_ref()
    }

    /// Whether it has done all but see its last messages leave.
    #[inline(always)]
    pub fn awaits_departure(&self) -> bool {
        self.open.0 == 0
    }

    /// Whether it could go on, now that it has [taken](Self::take) a chunk.
    #[inline(always)]
    pub fn may_go_on(&self) -> bool {
        self.open.0 == 0 || self.open.1
    }

    /// The present step's transfers that have not ended.
    pub fn open_transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.plans
            .present
            .transfers
            .get(self.step.0.clone())
            .into_iter()
            .flatten()
            .filter(|transfer| self.is_open(transfer))
    }

    #[inline(always)]
    fn is_open(&self, transfer: &Transfer) -> bool {
        transfer.ended_in != self.number
    }

    /// As [`advance`](Self::advance), after a chunk that is often the last.
    #[inline(always)]
    pub fn resume(
        &mut self,
        links: &mut [Link],
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<bool, Failure> {
        if self.open.0 == 0 && self.step.1 == self.plans.present.steps.len() && self.unsent.is_empty() {
            return Ok(true);
        }
        self.advance_out_of_line(links, endpoints, common)
    }

    #[inline(never)]
    fn advance_out_of_line(
        &mut self,
        links: &mut [Link],
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<bool, Failure> {
        self.advance(links, endpoints, common)
    }

    /// Goes as far as it can. Returns whether it has ended.
    #[inline(always)]
    pub fn advance(
        &mut self,
        links: &mut [Link],
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<bool, Failure> {
        loop {
            if self.open.0 == 0 {
                let Some(&end) = self.plans.present.steps.get(self.step.1) else {
                    return Ok(self.unsent.is_empty() || endpoints.has_departed(&mut self.unsent));
                };
                (self.open.0, self.step) = (end - self.step.0.end, (self.step.0.end..end, self.step.1 + 1));
            }
            if !self.sweep(links, endpoints, common)? && self.open.0 > 0 {
                return Ok(false);
            }
        }
    }

    /// Gives each transfer of the step a turn. Returns whether an early chunk has been used, which may have opened a gate.
    #[inline(always)]
    fn sweep(
        &mut self,
        links: &mut [Link],
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<bool, Failure> {
        let (mut has_used, mut is_gated) = (false, false);
        for index in self.step.0.clone() {
            let transfer = &self.plans.present.transfers[index];
            if !self.is_open(transfer) {
                continue;
            }
            let link = &mut links[transfer.member as usize];
            if let Action::Send = transfer.action {
                if self.push_whole(transfer, link, endpoints, common) {
                    self.end_transfer(index);
                } else {
                    is_gated |= !self.send(index, link, endpoints, common)?;
                }
            } else if let Action::Receive | Action::Combine { .. } = transfer.action {
                is_gated |= transfer.gate.is_some();
                if !link.early.is_empty() || link.end.is_some() {
                    has_used |= self.take_early(index, link, endpoints, common)?;
                }
            } else {
                self.work_alone(index, common);
            }
        }
        self.open.1 = is_gated;
        Ok(has_used)
    }

    /// Carries out a copy or a fold.
    #[inline(never)]
    fn work_alone(&mut self, index: usize, common: &mut Common) {
        let Transfer { action, bytes: Span { start, len }, .. } = self.plans.present.transfers[index];
        // SAFETY: the user has lent the memory, and the request was checked against it. The plan has lent its scratch memory,
        // and folds no more than a chunk.
        unsafe {
            match (action, self.reducer()) {
                (Action::Copy { from }, _) => start.copy_from(from, len),
                (Action::Fold { from }, Some(reducer)) => reducer.combine(
                    start,
                    (start, true),
                    slice::from_raw_parts(from, len).into(),
                    &mut common.operands,
                ),
                _ => unreachable!("only a reduction folds"),
            }
        }
        self.end_transfer(index);
    }

    /// Uses a chunk from `member` where it lies, unless it is early. Returns whether it has.
    #[inline(always)]
    pub fn take(
        &mut self,
        (member, link): (u32, &mut Link),
        chunk: (u32, &[u8]),
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<bool, Failure> {
        let takes = |transfer: &Transfer| transfer.is_from(member) && self.is_open(transfer);
        match self.step.0.clone().find(|&index| takes(&self.plans.present.transfers[index])) {
            Some(index) if link.early.is_empty() => self.store(index, link, chunk, endpoints, common),
            _ => Ok(false),
        }
    }

    /// How many more bytes its gate lets a transfer move, or `None` for no chunk at all.
    #[inline(always)]
    fn room(&self, transfer: &Transfer, link: &Link) -> Option<usize> {
        match transfer.gate {
            Some(Gate { transfer: ahead, lead })
                if self.is_open(&self.plans.present.transfers[ahead]) && (lead == 0 || link.is_local) =>
            {
                (self.plans.present.transfers[ahead].moved + lead)
                    .checked_sub(transfer.moved)
                    .filter(|&room| room > 0)
            }
            _ => Some(usize::MAX),
        }
    }

    #[inline(always)]
    fn check_of(&self, transfer: &Transfer) -> u32 {
        self.check ^ transfer.bytes.len as u32
    }

    /// The fast path of a send: one short chunk to a member on this host, which nothing holds up. Returns whether it has gone.
    #[inline(always)]
    fn push_whole(
        &self,
        transfer: &Transfer,
        link: &mut Link,
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> bool {
        if transfer.gate.is_some() || transfer.bytes.len > SHORT_CHUNK || link.is_blocked() {
            return false;
        }
        let chunk = Chunk { group: link.group, member: self.own, check: self.check_of(transfer) };
        // SAFETY: as in `send`.
        let payload = unsafe { transfer.bytes.as_slice() };
        let has_gone = endpoints.push_covered(link.peer, chunk.with(payload).urgent(true));
        if has_gone {
            link.count_sent(payload.len(), common);
        }
        has_gone
    }

    /// Sends what the gate and the credit allow. Returns whether that is all.
    #[inline(never)]
    fn send(
        &mut self,
        index: usize,
        link: &mut Link,
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<bool, Failure> {
        loop {
            let transfer @ &Transfer { bytes, moved, .. } = &self.plans.present.transfers[index];
            if link.is_blocked() {
                return link.end.clone().map_or(Ok(false), Err);
            }
            let Some(room) = self.room(transfer, link) else { return Ok(false) };
            let (rest, most) = (
                bytes.len - moved,
                room.min(if link.is_local && self.plans.present.is_one_way { SHORT_CHUNK } else { CHUNK }),
            );
            let len = match self.reducer().copied() {
                _ if rest <= most => rest,
                Some(Reducer { element, .. }) if most < element => return Ok(false),
                Some(Reducer { element, .. }) if !is_multiple(most, element) => most - most % element,
                _ => most,
            };
            let chunk = Chunk { group: link.group, member: self.own, check: self.check_of(transfer) };
            // SAFETY: as for a copy. Scratch memory has been written by an earlier transfer.
            let payload = unsafe { bytes.part(moved, len).as_slice() };
            let sent = endpoints.send_covered(link.peer, chunk.with(payload).urgent(len == rest), &mut None);
            match sent {
                Ok(Status::Queued) if len == rest => self.unsent.push(endpoints.ticket(link.peer)),
                Ok(_) => {}
                Err(error) => return refused(self.own, link, error).map(|()| false),
            }
            link.count_sent(len, common);
            if self.count_moved(index, len) {
                return Ok(true);
            }
        }
    }

    /// Returns whether the transfer has ended with these `bytes`.
    #[inline(always)]
    fn count_moved(&mut self, index: usize, bytes: usize) -> bool {
        let transfer = &mut self.plans.present.transfers[index];
        let has_ended = transfer.moved + bytes == transfer.bytes.len;
        if has_ended {
            self.end_transfer(index);
        } else {
            transfer.moved += bytes;
        }
        has_ended
    }

    #[inline(always)]
    fn end_transfer(&mut self, index: usize) {
        let transfer = &mut self.plans.present.transfers[index];
        (transfer.moved, transfer.ended_in) = (0, self.number);
        self.open.0 -= 1;
    }

    /// Uses the early chunks that a transfer can. Returns whether there were any.
    #[inline(never)]
    fn take_early(
        &mut self,
        index: usize,
        link: &mut Link,
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<bool, Failure> {
        let before = link.early.len();
        while self.is_open(&self.plans.present.transfers[index]) {
            let Some(Early { buffer, len, check }) = link.early.front() else {
                return link.end.clone().map_or(Ok(before > 0), Err);
            };
            // SAFETY: the buffer holds so many bytes, and stays where it is until it is given back.
            let chunk = (*check, unsafe { slice::from_raw_parts(buffer.data().as_ptr(), *len as usize) });
            if !self.store(index, link, chunk, endpoints, common)? {
                break;
            }
            link.early.pop_front().into_iter().for_each(|early| endpoints.buffers.give(early.buffer));
        }
        Ok(link.early.len() < before)
    }

    /// Uses the next chunk of a transfer, unless its gate is shut. Returns whether it has.
    #[inline(always)]
    fn store(
        &mut self,
        index: usize,
        link: &mut Link,
        (check, payload): (u32, &[u8]),
        endpoints: &mut Endpoints,
        common: &mut Common,
    ) -> Result<bool, Failure> {
        let transfer @ &Transfer { action, member, bytes, moved, .. } = &self.plans.present.transfers[index];
        let is_whole = self.reducer().is_none_or(|reducer| is_multiple(payload.len(), reducer.element));
        if check != self.check_of(transfer) || payload.len() > bytes.len - moved || !is_whole {
            return Err(mismatch(member, link.peer));
        } else if self.room(transfer, link).is_none_or(|room| room < payload.len()) {
            return Ok(false);
        }
        let to = bytes.start.wrapping_add(moved);
        // SAFETY: as for a copy, and the chunk has just been checked. A group leaves a user's function to the owner.
        unsafe {
            match (action, self.reducer()) {
                _ if payload.is_empty() => {}
                (Action::Combine { own, is_own_first }, Some(reducer)) => reducer.combine(
                    to,
                    (own.add(moved), is_own_first),
                    NonNull::from(payload),
                    &mut common.operands,
                ),
                _ => to.copy_from_nonoverlapping(payload.as_ptr(), payload.len()),
            }
        }
        self.count_moved(index, payload.len());
        link.owed.1 += OVERHEAD + payload.len();
        if link.owed.1 >= REFUND {
            endpoints.send_record(
                link.peer,
                &Refund { group: link.group, member: self.own, cost: link.owed.1 as u32 },
            );
            link.owed = (link.owed.0 - link.owed.1, 0);
        }
        Ok(true)
    }
}

/// What follows from a send's `error`. Unless this member, the `own`, is short of something, the peer has failed. The report of
/// that has the true reason, and is waited for.
#[cold]
fn refused(own: u32, link: &Link, error: Error) -> Result<(), Failure> {
    match error.kind() {
        ErrorKind::System | ErrorKind::Limit if link.end.is_none() => Err(Failure::of(own, error)),
        _ => link.end.clone().map_or(Ok(()), Err),
    }
}

#[cold]
fn mismatch(member: u32, peer: Peer) -> Failure {
    let error = error!(
        Invalid,
        "{peer} has started another collective than this member, or passed it other arguments"
    );
    Failure(error, Fault::new(Cause::Invalid, member))
}
