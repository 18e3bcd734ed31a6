//! Where a finished operation goes: to a queue, to a counter, or to both.

use std::{
    cell::{Cell, OnceCell},
    ffi::c_void,
    ptr,
    sync::Arc,
};

use corewire::{Peer, Status};
use corewire_libfabric_sys::*;

use super::{Endpoint, wire::Word};
use crate::{
    counter::Counter,
    cq::{Cq, Entry},
    errno::{Errno, Failure, Result},
    offer::{RX_FLAGS, TX_FLAGS},
};

const OUTBOUND: u64 = FI_SEND | FI_READ | FI_WRITE;
/// Every operation has one of these flags, which are neighbours, and each may have a counter.
const KINDS: u64 = OUTBOUND | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;

/// What is kept of an operation until it ends.
#[derive(Clone, Copy)]
pub struct Operation {
    pub context: *mut c_void,
    /// Those of its entry, and `FI_COMPLETION` if its success has one.
    pub flags: u64,
}

impl Operation {
    /// One of this `kind` that was started with these `flags`.
    #[inline(always)]
    pub fn new(context: *mut c_void, kind: u64, flags: u64) -> Self {
        Self { context, flags: kind | flags & FI_COMPLETION }
    }
}

/// What has come to an operation.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub source: Option<Peer>,
    pub len: usize,
    /// The place of a message in a multi-receive buffer.
    pub place: *mut c_void,
    pub word: Word,
    pub tag: u64,
}

impl Arrival {
    pub const NOTHING: Self =
        Self { source: None, len: 0, place: ptr::null_mut(), word: Word::EMPTY, tag: 0 };
}

/// The transmit side of an endpoint, or its receive side.
pub struct Side {
    queue: OnceCell<Arc<Cq>>,
    /// The flags of a call that takes none.
    defaults: Cell<u64>,
    /// `FI_COMPLETION`, unless completion is selective.
    implied: Cell<u64>,
}

impl Side {
    fn new(defaults: u64) -> Self {
        Self { queue: OnceCell::new(), defaults: defaults.into(), implied: FI_COMPLETION.into() }
    }

    /// The flags of a call that takes none.
    #[inline(always)]
    pub fn defaults(&self) -> u64 {
        self.defaults.get() | self.implied.get()
    }

    /// The flags of a call that is `given` some, which must be `allowed`.
    #[inline(always)]
    pub fn flags(&self, given: u64, allowed: u64) -> Result<u64> {
        Errno::BAD_FLAGS.unless(given & !allowed == 0).map(|()| given | self.implied.get())
    }
}

pub struct Reports {
    pub tx: Side,
    pub rx: Side,
    counters: [OnceCell<Arc<Counter>>; KINDS.count_ones() as usize],
    is_silent: Cell<bool>,
}

impl Reports {
    pub fn new(tx: u64, rx: u64) -> Self {
        Self { tx: Side::new(tx), rx: Side::new(rx), counters: Default::default(), is_silent: false.into() }
    }

    pub fn bind_queue(&self, cq: &Arc<Cq>, flags: u64) -> Result<()> {
        Errno::BAD_FLAGS.unless(flags & !(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) == 0)?;
        let sides = [(FI_TRANSMIT, &self.tx), (FI_RECV, &self.rx)].into_iter();
        let sides = sides.filter_map(|(flag, side)| (flags & flag != 0).then_some(side));
        Errno::INVALID
            .unless(sides.clone().count() > 0 && sides.clone().all(|side| side.queue.get().is_none()))?;
        for side in sides {
            side.queue.get_or_init(|| cq.clone());
            side.implied.set(if flags & FI_SELECTIVE_COMPLETION == 0 { FI_COMPLETION } else { 0 });
        }
        Ok(())
    }

    pub fn bind_counter(&self, counter: &Arc<Counter>, flags: u64) -> Result<()> {
        Errno::BAD_FLAGS.unless(flags & !KINDS == 0)?;
        let kinds = (0..u64::BITS).map(|bit| flags & 1 << bit).filter(|&kind| kind != 0);
        Errno::INVALID.unless(kinds.clone().all(|kind| self.counter(kind).get().is_none()))?;
        kinds.for_each(|kind| _ = self.counter(kind).set(counter.clone()));
        Ok(())
    }

    pub fn has_queues_for(&self, caps: u64) -> bool {
        [(OUTBOUND, &self.tx), (FI_RECV, &self.rx)]
            .iter()
            .all(|(kinds, side)| caps & kinds == 0 || side.queue.get().is_some())
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<Cq>> {
        [&self.tx, &self.rx].into_iter().filter_map(|side| side.queue.get())
    }

    /// `FI_GETOPSFLAG`.
    pub fn get_defaults(&self, flags: &mut u64) -> Result<()> {
        self.named_side(*flags).map(|(side, _)| *flags = side.defaults.get())
    }

    /// `FI_SETOPSFLAG`.
    pub fn set_defaults(&self, flags: u64) -> Result<()> {
        let ((side, allowed), flags) = (self.named_side(flags)?, flags & !(FI_TRANSMIT | FI_RECV));
        Errno::BAD_FLAGS.unless(flags & !allowed == 0).map(|()| side.defaults.set(flags))
    }

    /// Reports nothing more. A close discards what is unfinished, and is outside the lock of the queues and counters.
    pub fn silence(&self) {
        self.is_silent.set(true);
    }

    #[inline(always)]
    pub fn is_silent(&self) -> bool {
        self.is_silent.get()
    }

    fn named_side(&self, flags: u64) -> Result<(&Side, u64)> {
        match flags & (FI_TRANSMIT | FI_RECV) {
            FI_TRANSMIT => Ok((&self.tx, TX_FLAGS)),
            FI_RECV => Ok((&self.rx, RX_FLAGS)),
            _ => Err(Errno::INVALID),
        }
    }

    #[inline(always)]
    fn queue(&self, flags: u64) -> Option<&Arc<Cq>> {
        if flags & OUTBOUND != 0 { self.tx.queue.get() } else { self.rx.queue.get() }
    }

    #[inline(always)]
    fn counter(&self, flags: u64) -> &OnceCell<Arc<Counter>> {
        &self.counters[((flags & KINDS).trailing_zeros() - KINDS.trailing_zeros()) as usize]
    }
}

impl Endpoint {
    #[inline(always)]
    pub(super) fn succeed(&self, operation: Operation, arrival: Arrival) {
        if self.reports.is_silent() {
            return;
        }
        self.announce(operation, arrival);
        if let Some(counter) = self.reports.counter(operation.flags).get() {
            counter.count_success();
        }
    }

    /// The same for what no counter counts. It is for a call, and not for a callback.
    #[inline(always)]
    pub(super) fn announce(&self, operation: Operation, arrival: Arrival) {
        if operation.flags & FI_COMPLETION != 0
            && let Some(cq) = self.reports.queue(operation.flags)
        {
            cq.push(self.entry(operation, arrival));
        }
    }

    #[cold]
    pub(super) fn fail(&self, operation: Operation, failure: Failure) {
        self.fail_with(operation, Arrival::NOTHING, failure, 0);
    }

    /// Fails a receive that had `room` for only part of its message.
    #[cold]
    pub(super) fn truncate(&self, operation: Operation, arrival: Arrival, room: usize) {
        self.fail_with(
            operation,
            Arrival { len: room, ..arrival },
            Errno::TRUNCATED.into(),
            arrival.len - room,
        );
    }

    #[inline(always)]
    pub(super) fn finish(&self, operation: Operation, result: corewire::Result<()>) {
        match result {
            Ok(()) => self.succeed(operation, Arrival::NOTHING),
            Err(error) => self.fail(operation, error.into()),
        }
    }

    /// Acts on the context's answer to a send, whose callback finishes the `operation` if it is queued.
    #[inline(always)]
    pub(super) fn settle(&self, operation: Operation, sent: corewire::Result<Status>) -> Result<()> {
        match sent {
            Ok(Status::Retry) => return Err(Errno::AGAIN),
            Ok(Status::Queued) => {}
            ended => self.finish(operation, ended.map(drop)),
        }
        Ok(())
    }

    fn fail_with(&self, operation: Operation, arrival: Arrival, failure: Failure, overflow: usize) {
        if self.reports.is_silent() {
            return;
        }
        // A peek that finds nothing is no receive that has failed.
        if let Some(counter) =
            self.reports.counter(operation.flags).get().filter(|_| failure.errno != Errno::NO_MESSAGE)
        {
            counter.count_error();
        }
        if let Some(cq) = self.reports.queue(operation.flags) {
            cq.push_fault(self.entry(operation, arrival), failure, overflow);
        }
    }

    #[inline(always)]
    fn entry(&self, operation: Operation, Arrival { source, len, place, word, tag }: Arrival) -> Entry {
        let flags = operation.flags & !FI_COMPLETION | word.flags();
        let public = fi_cq_tagged_entry {
            op_context: operation.context,
            flags,
            len,
            buf: place,
            data: word.data(),
            tag,
        };
        Entry { public, endpoint: self.into(), source }
    }
}
