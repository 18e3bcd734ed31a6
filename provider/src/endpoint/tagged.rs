//! Tagged messages: the context's matched messages, whose bits are the tag.

use std::{
    cell::{Cell, RefCell},
    ffi::c_void,
    mem::MaybeUninit,
    ptr::{self, NonNull},
    rc::Rc,
    time::Instant,
};

use corewire::{
    ErrorKind, Flags, Match, OperationId, Peer, Receipt, Status, limits,
    raw::{ReceiveTarget, View},
};
use corewire_libfabric_sys::*;
use rustc_hash::FxHashMap;

use super::{
    Context, Endpoint,
    answers::nothing,
    buffer::{self, single, vector},
    messages::{CONFIRMED, SEND_FLAGS, Send},
    report::{Arrival, Operation},
    wire::{self, Word},
};
use crate::{
    errno::{Errno, Result},
    object::{calls, given},
    offer::{INJECT_SIZE, RX_FLAGS},
};

const SENT: u64 = FI_TAGGED | FI_SEND;
const RECEIVED: u64 = FI_TAGGED | FI_RECV;
const PROBING: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;

pub static TABLE: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: Some(recv),
    recvv: Some(recvv),
    recvmsg: Some(recvmsg),
    send: Some(send),
    sendv: Some(sendv),
    sendmsg: Some(sendmsg),
    inject: Some(inject),
    senddata: Some(senddata),
    injectdata: Some(injectdata),
};

/// A receive that the context has.
struct Receive {
    receipt: Cell<MaybeUninit<Receipt>>,
    /// A free one has no context.
    operation: Cell<Operation>,
    room: Cell<usize>,
    id: Cell<OperationId>,
    next_free: Cell<Option<NonNull<Receive>>>,
}

#[derive(Default)]
pub struct Receives {
    free: Cell<Option<NonNull<Receive>>>,
    /// None moves, or is freed before the endpoint.
    all: RefCell<Vec<Rc<Receive>>>,
    /// By the context of their peek.
    claims: RefCell<FxHashMap<*mut c_void, (Receipt, OperationId)>>,
}

impl Receives {
    #[inline(always)]
    fn take(&self) -> &Receive {
        // SAFETY: see `all`.
        let receive = unsafe { self.free.get().unwrap_or_else(|| self.grow()).as_ref() };
        self.free.set(receive.next_free.get());
        receive
    }

    #[inline(always)]
    fn give_back(&self, receive: &Receive) -> Operation {
        receive.next_free.set(self.free.replace(Some(receive.into())));
        let operation = receive.operation.get();
        receive.operation.set(Operation { context: ptr::null_mut(), ..operation });
        operation
    }

    #[cold]
    fn grow(&self) -> NonNull<Receive> {
        let receive = Rc::new(Receive {
            receipt: MaybeUninit::uninit().into(),
            operation: Operation::new(ptr::null_mut(), RECEIVED, 0).into(),
            room: 0.into(),
            id: OperationId(0).into(),
            next_free: None.into(),
        });
        NonNull::from(&**self.all.borrow_mut().push_mut(receive))
    }
}

#[inline(always)]
fn arrival(Receipt { peer, bits, word, len, .. }: Receipt) -> Arrival {
    Arrival { source: Some(peer), len, word: Word(word), tag: bits, ..Arrival::NOTHING }
}

#[inline(always)]
fn wanted(source: Option<Peer>, tag: u64, ignore: u64) -> Match {
    source.map_or(Match::any_peer(tag), |peer| Match::new(peer, tag)).ignoring(ignore)
}

// The unsafe methods below take buffers that are valid for as long as the manual says.
impl Endpoint {
    #[inline(always)]
    unsafe fn send_tagged(&self, send: Send, tag: u64, payload: View) -> Result<()> {
        let Send { to, flags, word, context } = send;
        if flags & (CONFIRMED | FI_MATCH_COMPLETE) == 0
            && let (Some(peer), Some(bytes)) = (self.peers.known(to), payload.as_contiguous())
            // SAFETY: the caller's promise.
            && self.context.match_push((peer, tag, word.0), unsafe { bytes.as_ref() })
        {
            self.succeed(Operation::new(context, SENT, flags), Arrival::NOTHING);
            return Ok(());
        }
        // SAFETY: as above.
        unsafe {
            match payload.as_contiguous() {
                Some(bytes) => self.send_run(to, flags, word, context, tag, bytes),
                None => self.send_view(send, tag, payload),
            }
        }
    }

    /// It takes the send in parts, so that the fast path keeps them in registers.
    #[inline(never)]
    unsafe fn send_run(
        &self,
        to: fi_addr_t,
        flags: u64,
        word: Word,
        context: *mut c_void,
        tag: u64,
        bytes: NonNull<[u8]>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.send_view(Send { to, flags, word, context }, tag, bytes.into()) }
    }

    /// The general path.
    #[inline(never)]
    unsafe fn send_view(
        &self,
        Send { to, flags, word, context }: Send,
        tag: u64,
        payload: View,
    ) -> Result<()> {
        let (operation, is_injected) = (Operation::new(context, SENT, flags), flags & FI_INJECT != 0);
        Errno::MESSAGE_SIZE.unless(!is_injected || payload.size() <= INJECT_SIZE)?;
        // SAFETY: the caller's promise, and an injected payload is copied.
        self.with_peer(to, operation, |peer| unsafe {
            let (envelope, mut options) = ((peer, tag, word.0), wire::packing(flags));
            // A large send ends only when its receive has it, which is every level of completion.
            if payload.size() <= limits::SMALL && flags & (CONFIRMED | FI_MATCH_COMPLETE) != 0 {
                if flags & FI_MATCH_COMPLETE == 0
                    && self.send_confirmed((peer, tag, word), &payload, operation)?
                {
                    return Ok(());
                }
                Errno::AGAIN.unless(
                    !is_injected
                        || self.holding.is_light()
                        || self.holding.admits(payload.size(), Instant::now()),
                )?;
                options |= Flags::SYNCHRONOUS;
            } else if is_injected && self.send_at_once(envelope, &payload, options, operation)? {
                return Ok(());
            }
            let sent = match is_injected {
                true => self.send_copy(envelope, &payload, options, operation),
                false => self.note_lent(
                    peer,
                    self.context.match_send_raw(envelope, payload, options, self.on_return(peer, operation)),
                ),
            };
            self.settle(operation, sent)
        })
    }

    /// Sends a small message that its receiver is to answer. Returns false if its payload would have to wait here.
    unsafe fn send_confirmed(
        &self,
        (peer, tag, word): (Peer, u64, Word),
        payload: &View,
        operation: Operation,
    ) -> Result<bool> {
        let id = self.next_id()?;
        let (envelope, flags) = ((peer, tag, word.asking(id).0), Flags::NO_QUEUE | Flags::MORE);
        // A close waits for the probe, which is behind it.
        let unwatched = None::<fn(&Context, corewire::Result<()>)>;
        // SAFETY: the caller's promise.
        match unsafe { self.context.match_send_raw(envelope, payload.clone(), flags, unwatched) } {
            Ok(Status::Retry) => Ok(false),
            Err(error) if error.kind() == ErrorKind::Limit => Ok(false),
            sent => {
                self.probe(peer, word.asking(id));
                self.await_answer((peer, id), (operation, nothing()), sent).map(|()| true)
            }
        }
    }

    /// Injects a message. Returns false if the endpoint is to hold a copy instead.
    unsafe fn send_at_once(
        &self,
        envelope: (Peer, u64, u64),
        payload: &View,
        flags: Flags,
        operation: Operation,
    ) -> Result<bool> {
        let attempt = || {
            let done = self.on_departure(operation);
            // SAFETY: the caller's promise.
            self.note_copied(unsafe {
                self.context.match_send_raw(envelope, payload.clone(), flags | Flags::NO_QUEUE, done)
            })
        };
        let sent = match attempt() {
            // Credit may have come back unseen.
            Ok(Status::Retry) => self.context.progress().and_then(|_| attempt()),
            sent => sent,
        };
        // A network's eager limit may be set below the size that can be injected.
        let is_too_long = sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::Limit);
        if is_too_long || matches!(sent, Ok(Status::Retry)) {
            let may_hold = (is_too_long && self.holding.is_light())
                || self.holding.admits(payload.size(), Instant::now());
            return Errno::AGAIN.unless(may_hold).map(|()| false);
        }
        self.holding.note_progress();
        self.settle(operation, sent).map(|()| true)
    }

    unsafe fn send_copy(
        &self,
        envelope: (Peer, u64, u64),
        payload: &View,
        flags: Flags,
        operation: Operation,
    ) -> corewire::Result<Status> {
        let (len, mut copy) = (payload.size(), Vec::with_capacity(payload.size()));
        // SAFETY: the caller's promise, and the callback keeps the copy.
        let sent = unsafe {
            buffer::append(payload, &mut copy);
            let view = NonNull::from(copy.as_slice()).into();
            let done = self.callback(move |this, result| {
                this.holding.remove(copy.len());
                this.finish(operation, result);
            });
            self.context.match_send_raw(envelope, view, flags, done)
        };
        if matches!(sent, Ok(Status::Queued)) {
            self.holding.add(len);
        }
        sent
    }

    #[inline(always)]
    unsafe fn receive_tagged(
        &self,
        from: (fi_addr_t, u64, u64),
        view: View,
        context: *mut c_void,
        flags: u64,
    ) -> Result<()> {
        let ((address, tag, ignore), operation) = (from, Operation::new(context, RECEIVED, flags));
        self.with_source(
            address,
            operation,
            #[inline(always)]
            |source| {
                // SAFETY: the caller's promise.
                unsafe { self.post_tagged(wanted(source, tag, ignore), view, operation) };
                Ok(())
            },
        )
    }

    #[inline(always)]
    unsafe fn post_tagged(&self, wanted: Match, view: View, operation: Operation) {
        let receive = self.receives.take();
        receive.operation.set(operation);
        receive.room.set(view.size());
        let (target, kept) = (
            ReceiveTarget { view, receipt: Some(NonNull::from(&receive.receipt).cast()) },
            NonNull::from(receive),
        );
        // SAFETY: the caller's promise, and a receive outlives the context.
        let posted = unsafe {
            self.context.match_receive_raw(
                wanted,
                target,
                #[inline(always)]
                || self.callback(move |this, result| this.end_receive(kept.as_ref(), result)),
                |id| receive.id.set(id),
            )
        };
        match posted {
            Ok(Status::Queued) => {}
            ended => self.end_receive(receive, ended.map(drop)),
        }
    }

    #[inline(always)]
    fn end_receive(&self, receive: &Receive, result: corewire::Result<()>) {
        let operation = self.receives.give_back(receive);
        if let Err(error) = result {
            return self.fail_receive(receive, operation, error);
        }
        // SAFETY: a receive that succeeds has had a message.
        let arrival = self.acknowledge(unsafe { receive.receipt.get().assume_init() });
        self.succeed(Operation::new(operation.context, RECEIVED, operation.flags), arrival);
    }

    #[cold]
    fn fail_receive(&self, receive: &Receive, operation: Operation, error: corewire::Error) {
        if error.kind() != ErrorKind::Truncated {
            return self.fail(operation, error.into());
        }
        // SAFETY: such a receive has had a message.
        self.truncate(
            operation,
            self.acknowledge(unsafe { receive.receipt.get().assume_init() }),
            receive.room.get(),
        );
    }

    /// Answers a message that the user is about to hear of, if it asks for that.
    #[inline(always)]
    fn acknowledge(&self, receipt: Receipt) -> Arrival {
        if let Some(id) = Word(receipt.word).id() {
            self.answer_received(receipt.peer, id);
        }
        arrival(receipt)
    }

    /// A receive with any of the [`PROBING`] flags.
    #[inline(never)]
    unsafe fn probe_tagged(&self, message: &fi_msg_tagged, flags: u64) -> Result<()> {
        let &fi_msg_tagged { msg_iov, iov_count, addr, tag, ignore, context, .. } = message;
        // Its entry is all that a peek is for.
        let peek = Operation::new(context, RECEIVED, FI_COMPLETION);
        let claims = &self.receives.claims;
        let discard = |id| self.context.cancel(id).map(drop);
        Errno::INVALID.unless(flags & FI_CLAIM == 0 || !context.is_null())?;
        match flags & PROBING {
            FI_CLAIM => {
                // SAFETY: the caller's promise.
                let view = unsafe { vector(msg_iov, iov_count) }?;
                let (_, id) = claims.borrow_mut().remove(&context).ok_or(Errno::INVALID)?;
                // SAFETY: as above.
                unsafe {
                    self.post_tagged(Match::claimed(id), view, Operation::new(context, RECEIVED, flags))
                };
                Ok(())
            }
            FI_DISCARD | PROBING => Err(Errno::BAD_FLAGS),
            _ if flags & FI_PEEK == 0 => {
                let (receipt, id) = claims.borrow_mut().remove(&context).ok_or(Errno::INVALID)?;
                discard(id)?;
                self.announce(
                    Operation::new(context, RECEIVED, flags),
                    Arrival { len: 0, ..arrival(receipt) },
                );
                Ok(())
            }
            _ => self.with_source(addr, peek, |source| {
                Errno::INVALID.unless(flags & FI_CLAIM == 0 || !claims.borrow().contains_key(&context))?;
                let wanted = wanted(source, tag, ignore);
                let found = match flags & PROBING {
                    FI_PEEK => self.context.match_probe(wanted),
                    _ => self.context.match_claim(wanted).and_then(|claimed| {
                        let Some((receipt, id)) = claimed else { return Ok(None) };
                        match flags & FI_CLAIM {
                            0 => discard(id)?,
                            _ => _ = claims.borrow_mut().insert(context, (receipt, id)),
                        }
                        Ok(Some(receipt))
                    }),
                };
                match found {
                    Ok(Some(receipt)) => self.announce(peek, self.acknowledge(receipt)),
                    Ok(None) => self.fail(peek, Errno::NO_MESSAGE.into()),
                    Err(error) => self.fail(peek, error.into()),
                }
                Ok(())
            }),
        }
    }

    /// Returns whether a receive with this `context` had yet to get a message.
    pub(super) fn cancel_tagged(&self, context: *mut c_void) -> Result<bool> {
        for receive in
            self.receives.all.borrow().iter().filter(|receive| receive.operation.get().context == context)
        {
            if self.context.cancel(receive.id.get())? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

calls! {
    impl Endpoint as fid_ep => isize, holding serializer;

    fn recv(this, start: *mut c_void, len: usize, _: *mut c_void, from: fi_addr_t, tag: u64, ignore: u64, context: *mut c_void) {
        this.receive_tagged((from, tag, ignore), single(start, len)?, context, this.reports.rx.defaults())
    }

    fn recvv(
        this, iov: *const iovec, _: *mut *mut c_void, count: usize, from: fi_addr_t, tag: u64, ignore: u64,
        context: *mut c_void,
    ) {
        this.receive_tagged((from, tag, ignore), vector(iov, count)?, context, this.reports.rx.defaults())
    }

    fn recvmsg(this, message: *const fi_msg_tagged, flags: u64) {
        let message @ &fi_msg_tagged { msg_iov, iov_count, addr, tag, ignore, context, .. } = given(message)?;
        match this.reports.rx.flags(flags, RX_FLAGS & !FI_MULTI_RECV | PROBING | FI_MORE | FI_REMOTE_CQ_DATA | RECEIVED)? {
            flags if flags & PROBING != 0 => this.probe_tagged(message, flags),
            flags => this.receive_tagged((addr, tag, ignore), vector(msg_iov, iov_count)?, context, flags),
        }
    }

    fn send(this, start: *const c_void, len: usize, _: *mut c_void, to: fi_addr_t, tag: u64, context: *mut c_void) {
        this.send_tagged(this.by_default(to, None, context), tag, single(start, len)?)
    }

    fn senddata(this, start: *const c_void, len: usize, _: *mut c_void, data: u64, to: fi_addr_t, tag: u64, context: *mut c_void) {
        this.send_tagged(this.by_default(to, Some(data), context), tag, single(start, len)?)
    }

    fn sendv(this, iov: *const iovec, _: *mut *mut c_void, count: usize, to: fi_addr_t, tag: u64, context: *mut c_void) {
        this.send_tagged(this.by_default(to, None, context), tag, vector(iov, count)?)
    }

    fn sendmsg(this, message: *const fi_msg_tagged, flags: u64) {
        let &fi_msg_tagged { msg_iov, iov_count, addr, tag, context, data, .. } = given(message)?;
        let flags = this.reports.tx.flags(flags, SEND_FLAGS | FI_MATCH_COMPLETE | SENT)?;
        this.send_tagged(Send { to: addr, flags, word: Word::new(flags, data), context }, tag, vector(msg_iov, iov_count)?)
    }

    fn inject(this, start: *const c_void, len: usize, to: fi_addr_t, tag: u64) {
        this.send_tagged(Send::injected(to, None), tag, single(start, len)?)
    }

    fn injectdata(this, start: *const c_void, len: usize, data: u64, to: fi_addr_t, tag: u64) {
        this.send_tagged(Send::injected(to, Some(data)), tag, single(start, len)?)
    }
}
