//! The receives for untagged messages, and the messages that have come before theirs. Both wait in order.
//!
//! The senders' [credit](super::credit) bounds those messages.

use std::{
    collections::VecDeque,
    ffi::c_void,
    ptr::{self, NonNull},
    rc::Rc,
};

use corewire::{
    Error, Peer,
    raw::{Arrived, View},
};
use corewire_libfabric_sys::*;

use super::{
    Endpoint,
    report::{Arrival, Operation},
    wire::{self, Word},
};
use crate::errno::{Errno, Failure, Result};

/// The default of `FI_OPT_MIN_MULTI_RECV`.
const LEAST_ROOM: usize = 16 << 10;

pub struct Inbox {
    posted: VecDeque<Posted>,
    kept: VecDeque<Message<Box<[u8]>>>,
    /// For the multi-receive buffers that are posted from now on.
    pub least_room: usize,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { posted: VecDeque::new(), kept: VecDeque::new(), least_room: LEAST_ROOM }
    }
}

struct Posted {
    source: Option<Peer>,
    /// With the room that is left.
    place: Place,
}

/// Where a message goes.
struct Place {
    operation: Operation,
    view: View,
    /// A share in a multi-receive buffer, which is released with the last one, and the least room that keeps it posted.
    share: Option<Rc<usize>>,
}

struct Message<B> {
    peer: Peer,
    word: Word,
    len: usize,
    is_marked: bool,
    body: Body<B>,
}

enum Body<B> {
    Bytes(B),
    Offer(u64),
}

impl Posted {
    #[inline(always)]
    fn takes(&self, peer: Peer) -> bool {
        self.source.is_none_or(|source| source == peer)
    }
}

impl Place {
    /// Takes `len` bytes from the front of a multi-receive buffer, unless they use it up.
    #[inline(always)]
    fn split(&mut self, len: usize) -> Option<Self> {
        let (share, room) = (self.share.as_ref()?, self.view.as_contiguous()?);
        let left = room.len().checked_sub(len).filter(|&left| left >= (**share).max(1))?;
        // SAFETY: it is within the buffer.
        self.view = NonNull::slice_from_raw_parts(unsafe { room.cast().add(len) }, left).into();
        let view = NonNull::slice_from_raw_parts(room.cast(), len).into();
        Some(Self { operation: self.operation, view, share: Some(share.clone()) })
    }
}

/// The end of an `operation`, which releases a multi-receive buffer if it has the last `share`.
#[inline(always)]
fn release(operation: Operation, share: Option<Rc<usize>>) -> Operation {
    let released = share.and_then(Rc::into_inner).map_or(0, |_| FI_MULTI_RECV | FI_COMPLETION);
    Operation { flags: operation.flags | released, ..operation }
}

impl Endpoint {
    /// # Safety
    ///
    /// The buffer is lent until the receive ends.
    #[inline]
    pub(super) unsafe fn receive_untagged(
        &self,
        from: fi_addr_t,
        view: View,
        context: *mut c_void,
        flags: u64,
    ) -> Result<()> {
        let (operation, is_multiple) =
            (Operation::new(context, FI_MSG | FI_RECV, flags), flags & FI_MULTI_RECV != 0);
        Errno::INVALID.unless(!is_multiple || view.as_contiguous().is_some())?;
        self.with_source(from, operation, |source| {
            let inbox = &mut *self.inbox.borrow_mut();
            let share = is_multiple.then(|| Rc::new(inbox.least_room));
            let mut receive = Posted { source, place: Place { operation, view, share } };
            while let Some(index) = inbox.kept.iter().position(|message| receive.takes(message.peer)) {
                let message = inbox.kept.remove(index).expect("it has just been found");
                match receive.place.split(message.len) {
                    Some(place) => self.deliver(message, place),
                    None => {
                        self.deliver(message, receive.place);
                        return Ok(());
                    }
                }
            }
            match source.map_or(Ok(()), |peer| self.context.check_peer(peer)) {
                Ok(()) => inbox.posted.push_back(receive),
                Err(reason) => self.withdraw(receive, reason.into()),
            }
            Ok(())
        })
    }

    pub(super) fn hear_message(&self, arrived: Arrived) {
        let (Arrived { peer, len, .. }, word) = (arrived, wire::header(&arrived).unwrap_or(Word::EMPTY));
        let (inbox, bytes) = (&mut *self.inbox.borrow_mut(), wire::payload(&arrived));
        let is_marked = arrived.tag == wire::MARKED_MESSAGE.0;
        if let Some(index) = inbox.posted.iter().position(|receive| receive.takes(peer)) {
            let place = inbox.posted[index].place.split(len);
            let place =
                place.unwrap_or_else(|| inbox.posted.remove(index).expect("it has just been found").place);
            let body = bytes.map_or(Body::Offer(arrived.offer), Body::Bytes);
            self.deliver(Message { peer, word, len, is_marked, body }, place);
        } else {
            let body = bytes.map_or(Body::Offer(arrived.offer), |bytes| Body::Bytes(bytes.into()));
            inbox.kept.push_back(Message { peer, word, len, is_marked, body });
        }
        if let Some(id) = word.id() {
            self.answer(peer, id, Ok(&[]));
        }
    }

    pub(super) fn cancel_untagged(&self, context: *mut c_void) {
        let posted = &mut self.inbox.borrow_mut().posted;
        let index = posted.iter().position(|receive| receive.place.operation.context == context);
        if let Some(receive) = index.and_then(|index| posted.remove(index)) {
            self.withdraw(receive, Errno::CANCELLED.into());
        }
    }

    /// Fails the receives that name a `peer` that has ended.
    pub(super) fn fail_posted(&self, peer: Peer, reason: &Error) {
        let posted = &mut self.inbox.borrow_mut().posted;
        for receive in std::mem::take(posted) {
            match receive.source == Some(peer) {
                true => self.withdraw(receive, reason.clone().into()),
                false => posted.push_back(receive),
            }
        }
    }

    /// A multi-receive buffer that a large message is still filling is released by that instead.
    fn withdraw(&self, Posted { place: Place { operation, share, .. }, .. }: Posted, failure: Failure) {
        if share.as_ref().is_none_or(|share| Rc::strong_count(share) == 1) {
            self.fail(release(operation, share), failure);
        }
    }

    #[inline(always)]
    fn deliver(&self, message: Message<impl AsRef<[u8]>>, Place { operation, view, share }: Place) {
        let Message { peer, word, len, is_marked, body } = message;
        if is_marked {
            self.grant(peer);
        }
        let start =
            share.as_ref().and(view.as_contiguous()).map_or(ptr::null_mut(), |bytes| bytes.as_ptr().cast());
        let (arrival, room) = (Arrival { source: Some(peer), len, place: start, word, tag: 0 }, view.size());
        let end =
            move |this: &Self, share, result: corewire::Result<()>| match (release(operation, share), result)
            {
                (operation, Ok(())) if len <= room => this.succeed(operation, arrival),
                (operation, Ok(())) => this.truncate(operation, arrival, room),
                (operation, Err(error)) => this.fail(operation, error.into()),
            };
        match body {
            Body::Bytes(bytes) => {
                // SAFETY: the buffer is lent until its receive ends.
                unsafe { view.unpack(0, bytes.as_ref()[..len.min(room)].into()) };
                end(self, share, Ok(()));
            }
            Body::Offer(id) => {
                let (its_share, part) = (share.clone(), (room < len).then_some(0));
                let done = self.callback(move |this, result| end(this, its_share, result));
                // SAFETY: as above.
                if let Err(error) = unsafe { self.context.accept_raw(id, (part, view), done) } {
                    end(self, share, Err(error));
                }
            }
        }
    }
}
