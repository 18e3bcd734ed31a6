//! Operations that end when their target answers, and the sending of such answers.
//!
//! A handler cannot wait for room, so what it cannot send is kept until there is some. The peer's limits on the operations
//! and the bytes that it awaits bound that.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    ptr::NonNull,
    rc::Rc,
    sync::Arc,
};

use corewire::{
    Error, ErrorKind, Flags, Peer, Status, Tag, limits,
    raw::{Arrived, View},
};
use corewire_libfabric_sys::{FI_REMOTE_READ, FI_RMA};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::{
    Endpoint,
    report::Operation,
    wire::{self, Answer, Word},
};
use crate::{
    errno::{Errno, Failure, Result},
    mr::Region,
    offer::LONGEST_QUEUE,
};

struct Awaited {
    peer: Peer,
    operation: Operation,
    /// For what the answer brings.
    result: View,
    /// It is a large write that has been declined, and any answer says only that its target is not closing.
    is_declined: bool,
}

enum Payload {
    Copy(Box<[u8]>),
    /// A large read, which keeps its regions.
    Lent(View, Rc<[Arc<Region>]>),
}

struct Deferred {
    tag: Tag,
    header: [u8; 8],
    payload: Payload,
}

#[derive(Default)]
pub struct Answers {
    awaited: RefCell<FxHashMap<u32, Awaited>>,
    /// The bytes that their targets may have to keep copies of.
    expected: Cell<usize>,
    last_id: Cell<u32>,
    deferred: RefCell<FxHashMap<Peer, VecDeque<Deferred>>>,
    /// The last tagged message that was answered as it was received. Its probe needs no answer.
    last_received: Cell<Option<(Peer, u32)>>,
}

impl Answers {
    /// How many wait for room.
    pub fn deferred(&self) -> usize {
        self.deferred.borrow().values().map(VecDeque::len).sum()
    }

    #[inline]
    fn fresh_id(&self) -> u32 {
        let awaited = self.awaited.borrow();
        loop {
            self.last_id.update(|id| id % Word::LAST_ID + 1);
            if !awaited.contains_key(&self.last_id.get()) {
                return self.last_id.get();
            }
        }
    }
}

/// How much of a `result` its target copies.
fn copied(result: &View) -> usize {
    if result.size() <= limits::SMALL { result.size() } else { 0 }
}

/// A view of no bytes.
pub fn nothing() -> View {
    NonNull::from(&[][..]).into()
}

/// Why a target has refused an operation.
fn refusal(peer: Peer) -> Error {
    Error::new(ErrorKind::Access, format_args!("{peer} has no region with that key, range and right"))
}

impl Endpoint {
    /// A name for one more operation that will await an answer.
    pub(super) fn next_id(&self) -> Result<u32> {
        let Answers { awaited, expected, .. } = &self.answers;
        Errno::AGAIN.unless(awaited.borrow().len() < LONGEST_QUEUE && expected.get() < limits::UNEXPECTED)?;
        Ok(self.answers.fresh_id())
    }

    /// Acts on the context's answer to the send of a small request.
    pub(super) fn await_answer(
        &self,
        (peer, id): (Peer, u32),
        (operation, result): (Operation, View),
        sent: corewire::Result<Status>,
    ) -> Result<()> {
        match sent {
            Ok(Status::Retry) => return Err(Errno::AGAIN),
            Ok(_) => {
                self.answers.expected.update(|bytes| bytes + copied(&result));
                let awaited = Awaited { peer, operation, result, is_declined: false };
                self.answers.awaited.borrow_mut().insert(id, awaited);
            }
            Err(error) => self.fail(operation, error.into()),
        }
        Ok(())
    }

    /// Fails a large write that `peer` has declined. It has either refused the access or begun to close, and only in the
    /// first case will it answer a probe.
    #[cold]
    pub(super) fn fail_declined(&self, peer: Peer, operation: Operation) {
        if let Err(reason) = self.context.check_peer(peer) {
            return self.fail(operation, reason.into());
        }
        let (id, awaited) =
            (self.answers.fresh_id(), Awaited { peer, operation, result: nothing(), is_declined: true });
        self.answers.awaited.borrow_mut().insert(id, awaited);
        self.probe(peer, Word::EMPTY.asking(id));
    }

    pub(super) fn hear_answer(&self, message: Arrived) {
        let mut all = self.answers.awaited.borrow_mut();
        let is_due =
            |answer: &Answer| all.get(&answer.id).is_some_and(|awaited| awaited.peer == message.peer);
        // A tagged message may be answered twice.
        let Some(Answer { id, errno }) = wire::header(&message).filter(is_due) else {
            return self.refuse(&message);
        };
        let Awaited { peer, operation, result, is_declined } =
            all.remove(&id).expect("it has just been found");
        drop(all);
        self.answers.expected.update(|bytes| bytes - copied(&result));
        if is_declined || errno != 0 || message.len != result.size() {
            self.refuse(&message);
            let failure = if is_declined || Errno(errno) == Errno::ACCESS {
                refusal(peer).into()
            } else {
                Errno::REMOTE.into()
            };
            return self.fail(operation, failure);
        }
        // SAFETY: the user's buffer is lent until the operation ends.
        unsafe {
            match wire::payload(&message) {
                Some(bytes) => {
                    result.unpack(0, bytes.into());
                    self.finish(operation, Ok(()));
                }
                None => {
                    let done = self.callback(move |this, result| this.finish(operation, result));
                    let accepted = self.context.accept_raw(message.offer, (None, result), done);
                    accepted.unwrap_or_else(|error| self.fail(operation, error.into()));
                }
            }
        }
    }

    pub(super) fn fail_awaited(&self, peer: Peer, reason: &Error) {
        self.answers.deferred.borrow_mut().remove(&peer);
        let mut failed =
            Vec::from_iter(self.answers.awaited.borrow_mut().extract_if(|_, awaited| awaited.peer == peer));
        self.answers
            .expected
            .update(|bytes| bytes - failed.iter().map(|(_, awaited)| copied(&awaited.result)).sum::<usize>());
        failed.sort_by_key(|&(id, _)| id);
        failed
            .into_iter()
            .for_each(|(_, awaited)| self.fail(awaited.operation, Failure::from(reason.clone())));
    }

    /// Has `peer` answer this `word`. No handler sees a tagged message, but one has been matched or kept before a handler
    /// sees the probe behind it.
    pub(super) fn probe(&self, peer: Peer, word: Word) {
        self.send_or_defer(peer, wire::PROBE, word.as_bytes(), &[]);
    }

    pub(super) fn hear_probe(&self, message: Arrived) {
        self.refuse(&message);
        let id = wire::header(&message).and_then(Word::id);
        if let Some(id) = id.filter(|&id| self.answers.last_received.get() != Some((message.peer, id))) {
            self.answer(message.peer, id, Ok(&[]));
        }
    }

    /// Answers a tagged message that has been received, since its receiver may close before the probe comes.
    #[inline(never)]
    pub(super) fn answer_received(&self, peer: Peer, id: u32) {
        self.answers.last_received.set(Some((peer, id)));
        self.answer(peer, id, Ok(&[]));
    }

    /// Answers with a copy of a small payload, or with an error.
    pub(super) fn answer(&self, peer: Peer, id: u32, outcome: Result<&[u8]>) {
        let answer = Answer { id, errno: outcome.err().map_or(0, |Errno(errno)| errno) };
        debug_assert!(outcome.is_err() || outcome.is_ok_and(|payload| payload.len() <= limits::SMALL));
        self.send_or_defer(peer, wire::ANSWER, answer.as_bytes(), outcome.unwrap_or_default());
    }

    /// Answers a large read from the memory of its `regions`, and counts it when that has been sent.
    pub(super) fn answer_from(&self, peer: Peer, id: u32, memory: View, regions: Rc<[Arc<Region>]>) {
        let header = zerocopy::transmute!(Answer { id, errno: 0 });
        let answer = Deferred { tag: wire::ANSWER, header, payload: Payload::Lent(memory, regions) };
        if !self.try_deferred(peer, &answer) {
            self.defer(peer, answer);
        }
    }

    /// Gives `peer` a quantum of [credit](super::credit) back.
    #[cold]
    pub(super) fn grant(&self, peer: Peer) {
        self.send_or_defer(peer, wire::GRANT, Word::EMPTY.as_bytes(), &[]);
    }

    pub(super) fn send_deferred(&self, peer: Peer) {
        let mut all = self.answers.deferred.borrow_mut();
        let Some(queue) = all.get_mut(&peer) else { return };
        while queue.pop_front_if(|deferred| self.try_deferred(peer, deferred)).is_some() {}
        if queue.is_empty() {
            all.remove(&peer);
        }
    }

    /// An error here is the peer's failure, which is reported by itself.
    #[inline]
    fn send_or_defer(&self, peer: Peer, tag: Tag, header: &[u8], payload: &[u8]) {
        let message = (header, &NonNull::from(payload).into());
        // SAFETY: the payload is borrowed.
        if matches!(unsafe { self.post_copy((peer, tag), message, Flags::empty()) }, Ok(Status::Retry)) {
            let header = header.try_into().expect("each header is one word");
            self.defer(peer, Deferred { tag, header, payload: Payload::Copy(payload.into()) });
        }
    }

    #[cold]
    fn defer(&self, peer: Peer, deferred: Deferred) {
        self.answers.deferred.borrow_mut().entry(peer).or_default().push_back(deferred);
    }

    /// Returns false if there is no room for it.
    fn try_deferred(&self, peer: Peer, Deferred { tag, header, payload }: &Deferred) -> bool {
        let (to, flags) = ((peer, *tag), Flags::empty());
        // SAFETY: a copy is small, and the callback keeps the regions.
        let sent = unsafe {
            match payload {
                Payload::Copy(bytes) => self.post_copy(to, (header, &NonNull::from(&**bytes).into()), flags),
                Payload::Lent(memory, regions) => {
                    let regions = regions.clone();
                    let done = self.callback(move |this, result| {
                        if result.is_ok() {
                            this.count_served(
                                FI_RMA | FI_REMOTE_READ,
                                regions.iter(),
                                (peer, Word::EMPTY, 0),
                            );
                        }
                    });
                    self.post(to, (header, memory), flags, done)
                }
            }
        };
        !matches!(sent, Ok(Status::Retry))
    }
}
