//! One-sided operations, at their target. Each is checked whole before any byte moves.
//!
//! A small one runs inside the lock of the domain's regions. A large one keeps its regions until it has ended.

use std::{cell::RefCell, ptr, rc::Rc, slice, sync::Arc};

use corewire::{
    Peer, limits,
    raw::{Arrived, View},
};
use corewire_libfabric_sys::*;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::{
    Endpoint, buffer,
    report::{Arrival, Operation},
    wire::{self, Request, Word},
};
use crate::{
    arithmetic::{Atomic, Form},
    errno::{Errno, Result},
    mr::{Range, Region, Regions},
    object::lock,
    offer::{ATOMIC_SIZE, RMA_IOV_LIMIT},
};

#[derive(Default)]
pub struct Served {
    /// The ranges that each peer has sent ahead of a request.
    ahead: RefCell<FxHashMap<Peer, Vec<Range>>>,
}

impl Served {
    pub fn forget(&self, peer: Peer) {
        self.ahead.borrow_mut().remove(&peer);
    }
}

/// A request, and what it is checked against.
struct Access<'a> {
    request: Request,
    ranges: &'a [Range],
    regions: &'a Regions,
    /// The endpoint's.
    caps: u64,
}

impl Access<'_> {
    fn memory(&self, rights: u64) -> Result<View> {
        Errno::ACCESS.unless(self.caps & rights == rights)?;
        self.regions.view(self.ranges, rights)
    }

    fn touched(&self) -> impl Iterator<Item = &Arc<Region>> {
        self.regions.touched(self.ranges)
    }
}

impl Endpoint {
    pub(super) fn hear_ranges(&self, message: Arrived) {
        self.refuse(&message);
        let ranges = wire::payload(&message).unwrap_or_default().chunks_exact(size_of::<Range>());
        let ranges = ranges.take(RMA_IOV_LIMIT).flat_map(Range::read_from_bytes);
        self.served.ahead.borrow_mut().insert(message.peer, ranges.collect());
    }

    pub(super) fn hear_write(&self, message: Arrived) {
        let (Arrived { peer, len, offer, .. }, kind) = (message, FI_RMA | FI_REMOTE_WRITE);
        self.serve(&message, |access| {
            let (memory, word) = (access.memory(FI_REMOTE_WRITE)?, access.request.word);
            Errno::INVALID.unless(memory.size() == len)?;
            if let Some(bytes) = wire::payload(&message) {
                // SAFETY: the user has registered the memory.
                unsafe { memory.unpack(0, bytes.into()) };
                self.answer(peer, word.id().ok_or(Errno::INVALID)?, Ok(&[]));
                self.count_served(kind, access.touched(), (peer, word, len));
                return Ok(());
            }
            let regions = Box::<[_]>::from_iter(access.touched().cloned());
            let done = self.callback(move |this, result| {
                if result.is_ok() {
                    this.count_served(kind, regions.iter(), (peer, word, len));
                }
            });
            // SAFETY: as above, and the callback keeps the regions.
            Ok(unsafe { self.context.accept_raw(offer, (None, memory), done) }?)
        });
    }

    pub(super) fn hear_read(&self, message: Arrived) {
        let peer = message.peer;
        self.serve(&message, |access| {
            let (memory, id) =
                (access.memory(FI_REMOTE_READ)?, access.request.word.id().ok_or(Errno::INVALID)?);
            Errno::INVALID.unless(message.len == 0)?;
            if memory.size() > limits::SMALL {
                self.answer_from(peer, id, memory, Rc::from_iter(access.touched().cloned()));
                return Ok(());
            }
            // SAFETY: the user has registered the memory.
            unsafe {
                match memory.as_contiguous() {
                    Some(bytes) => self.answer(peer, id, Ok(bytes.as_ref())),
                    None => {
                        let copy = &mut *self.scratch.borrow_mut();
                        copy.clear();
                        buffer::append(&memory, copy);
                        self.answer(peer, id, Ok(copy));
                    }
                }
            }
            self.count_served(FI_RMA | FI_REMOTE_READ, access.touched(), (peer, Word::EMPTY, 0));
            Ok(())
        });
    }

    pub(super) fn hear_atomic(&self, message: Arrived) {
        self.serve(&message, |access| {
            let Request { word, form, datatype, op, .. } = access.request;
            let form =
                *[Form::Plain, Form::Fetch, Form::Compare].get(usize::from(form)).ok_or(Errno::INVALID)?;
            let atomic = Atomic::new(form, datatype.into(), op.into())?;
            let (rights, buffers) = match form {
                Form::Plain => (FI_REMOTE_WRITE, 1),
                Form::Fetch if fi_op::from(op) == FI_ATOMIC_READ => (FI_REMOTE_READ, 0),
                Form::Fetch => (FI_REMOTE_READ | FI_REMOTE_WRITE, 1),
                Form::Compare => (FI_REMOTE_READ | FI_REMOTE_WRITE, 2),
            };
            let (memory, payload) = (access.memory(rights)?, wire::payload(&message).ok_or(Errno::INVALID)?);
            let (len, id) = (memory.size(), word.id().ok_or(Errno::INVALID)?);
            let is_whole = access.ranges.iter().all(|range| range.len % atomic.size as u64 == 0);
            Errno::INVALID.unless(is_whole && len <= ATOMIC_SIZE && payload.len() == buffers * len)?;
            let (old, mut offset) = (&mut *self.scratch.borrow_mut(), 0);
            old.clear();
            for run in memory.runs(0..len) {
                let from = |start| payload.get(start..).unwrap_or_default();
                // SAFETY: the user has registered the memory.
                unsafe {
                    if form != Form::Plain {
                        old.extend_from_slice(run.as_ref());
                    }
                    atomic.apply(run, from(offset), from(len + offset));
                }
                offset += run.len();
            }
            self.answer(message.peer, id, Ok(old));
            // An endpoint counts a fetch as a read, and a region counts whatever may have changed it.
            let kind = FI_ATOMIC | if form == Form::Plain { FI_REMOTE_WRITE } else { FI_REMOTE_READ };
            self.count_served(kind, access.touched(), (message.peer, word, len));
            if form != Form::Plain && rights & FI_REMOTE_WRITE != 0 {
                count_writes(access.touched());
            }
            Ok(())
        });
    }

    /// Counts an access of this `kind` that has ended, and reports its completion data if it has any.
    pub(super) fn count_served<'a>(
        &self,
        kind: u64,
        regions: impl Iterator<Item = &'a Arc<Region>>,
        (peer, word, len): (Peer, Word, usize),
    ) {
        let operation =
            Operation::new(ptr::null_mut(), kind, if word.flags() == 0 { 0 } else { FI_COMPLETION });
        self.succeed(operation, Arrival { source: Some(peer), len, word, ..Arrival::NOTHING });
        if kind & FI_REMOTE_WRITE != 0 && !self.reports.is_silent() {
            count_writes(regions);
        }
    }

    /// Has `run` serve a request, and tells its origin if that fails.
    #[inline(always)]
    fn serve(&self, message: &Arrived, run: impl FnOnce(&Access<'_>) -> Result<()>) {
        let Some(request) = wire::header::<Request>(message) else { return self.refuse(message) };
        let ahead =
            (request.has_ranges_ahead != 0).then(|| self.served.ahead.borrow_mut().remove(&message.peer));
        let ranges =
            ahead.as_ref().map_or(slice::from_ref(&request.range), |all| all.as_deref().unwrap_or_default());
        if let Err(errno) =
            run(&Access { request, ranges, regions: &lock(&self.domain.regions), caps: self.caps })
        {
            log::info!("{} is refused {ranges:x?}: {errno:?}", message.peer);
            self.refuse(message);
            request.word.id().into_iter().for_each(|id| self.answer(message.peer, id, Err(errno)));
        }
    }
}

fn count_writes<'a>(regions: impl Iterator<Item = &'a Arc<Region>>) {
    regions.filter_map(|region| region.counter.get()).for_each(|counter| counter.count_success());
}
