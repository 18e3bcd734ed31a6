//! Untagged messages: active messages, which the [`inbox`](super::inbox) gives to receives. So tags keep all 64 bits.

use std::{ffi::c_void, ptr};

use corewire::{
    Peer, Status, Tag, limits,
    raw::{Outgoing, Pushed, View},
};
use corewire_libfabric_sys::*;
use zerocopy::IntoBytes;

use super::{
    Context, Endpoint,
    answers::nothing,
    buffer::{single, vector},
    report::{Arrival, Operation},
    wire::{self, Word},
};
use crate::{
    errno::{Errno, Result},
    object::{calls, given},
    offer::{INJECT_SIZE, RX_FLAGS, TX_FLAGS},
};

/// The levels of completion that need word from the target.
pub const CONFIRMED: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// The flags that any send may be given.
pub const SEND_FLAGS: u64 = TX_FLAGS | FI_MORE | FI_REMOTE_CQ_DATA;
const SENT: u64 = FI_MSG | FI_SEND;

pub static TABLE: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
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

/// What every call that transmits is given.
#[derive(Clone, Copy)]
pub struct Send {
    pub to: fi_addr_t,
    pub flags: u64,
    pub word: Word,
    pub context: *mut c_void,
}

impl Send {
    /// For an inject call, which has no entry unless it fails, and ignores the endpoint's flags.
    #[inline(always)]
    pub fn injected(to: fi_addr_t, data: Option<u64>) -> Self {
        let word = data.map_or(Word::EMPTY, |data| Word::new(FI_REMOTE_CQ_DATA, data));
        Self { to, flags: FI_INJECT, word, context: ptr::null_mut() }
    }
}

impl Endpoint {
    /// For a call that takes no flags.
    #[inline(always)]
    pub(super) fn by_default(&self, to: fi_addr_t, data: Option<u64>, context: *mut c_void) -> Send {
        Send { flags: self.reports.tx.defaults(), context, ..Send::injected(to, data) }
    }

    /// The callback of a send from the user's own buffer. If that is queued, it must be [noted](Self::note_lent).
    #[inline(always)]
    pub(super) fn on_return(
        &self,
        peer: Peer,
        operation: Operation,
    ) -> Option<impl FnOnce(&Context, corewire::Result<()>) + use<>> {
        self.callback(move |this, result| {
            this.note_returned(peer);
            this.finish(operation, result);
        })
    }

    #[inline(always)]
    pub(super) fn note_lent(&self, peer: Peer, sent: corewire::Result<Status>) -> corewire::Result<Status> {
        if matches!(sent, Ok(Status::Queued)) {
            let lent = &mut *self.lent.borrow_mut();
            match lent.get_mut(peer) {
                Some(count) => *count += 1,
                None => lent.insert(peer, 1),
            }
        }
        sent
    }

    #[inline(always)]
    pub(super) fn note_returned(&self, peer: Peer) {
        self.lent.borrow_mut().get_mut(peer).into_iter().for_each(|count| *count -= 1);
    }

    /// The same for a send that the context copies.
    #[inline(always)]
    pub(super) fn on_departure(
        &self,
        operation: Operation,
    ) -> Option<impl FnOnce(&Context, corewire::Result<()>) + use<>> {
        self.callback(move |this, result| {
            this.copied.update(|count| count - 1);
            this.finish(operation, result);
        })
    }

    #[inline(always)]
    pub(super) fn note_copied(&self, sent: corewire::Result<Status>) -> corewire::Result<Status> {
        self.copied.update(|count| count + usize::from(matches!(sent, Ok(Status::Queued))));
        sent
    }

    /// # Safety
    ///
    /// The payload is valid for as long as the manual says.
    #[inline(always)]
    unsafe fn send_untagged(&self, send: Send, payload: View) -> Result<()> {
        let Send { to, flags, word, context } = send;
        if flags & CONFIRMED == 0
            && let (Some(peer), Some(bytes)) = (self.peers.known(to), payload.as_contiguous())
            && let Some(Tag(tag)) = self.credit.tag(peer, bytes.len())
        {
            // SAFETY: the caller's promise.
            let message = Outgoing::new(tag, header(&word), unsafe { bytes.as_ref() });
            let pushed = self.context.push::<false>(peer, message);
            if pushed == Pushed::Unheard {
                self.context.alert(peer).map(drop)?;
            }
            if pushed != Pushed::No {
                self.credit.spend(peer, bytes.len());
                self.succeed(Operation::new(context, SENT, flags), Arrival::NOTHING);
                return Ok(());
            }
        }
        // SAFETY: as above.
        unsafe { self.post_untagged(send, payload) }
    }

    /// The general path. The context copies a small payload, and ends a large send only when its receive has it.
    #[inline(never)]
    unsafe fn post_untagged(&self, Send { to, flags, word, context }: Send, payload: View) -> Result<()> {
        let (operation, options) = (Operation::new(context, SENT, flags), wire::packing(flags));
        Errno::MESSAGE_SIZE.unless(flags & FI_INJECT == 0 || payload.size() <= INJECT_SIZE)?;
        // SAFETY: the caller's promise.
        self.with_peer(to, operation, |peer| unsafe {
            let (len, message) = (payload.size(), (header(&word), &payload));
            let to = (peer, self.credit.tag(peer, len).ok_or(Errno::AGAIN)?);
            let spend = |sent: corewire::Result<Status>| {
                if matches!(sent, Ok(Status::Done | Status::Queued)) {
                    self.credit.spend(peer, len);
                }
                sent
            };
            if len > limits::SMALL {
                let sent =
                    self.note_lent(peer, self.post(to, message, options, self.on_return(peer, operation)));
                self.settle(operation, spend(sent))
            } else if flags & CONFIRMED != 0 {
                let id = self.next_id()?;
                let sent = self.post_copy(to, (word.asking(id).as_bytes(), &payload), options);
                self.await_answer((peer, id), (operation, nothing()), spend(sent))
            } else {
                let sent = self.note_copied(self.post(to, message, options, self.on_departure(operation)));
                self.settle(operation, spend(sent))
            }
        })
    }
}

#[inline(always)]
fn header(word: &Word) -> &[u8] {
    if *word == Word::EMPTY { &[] } else { word.as_bytes() }
}

calls! {
    impl Endpoint as fid_ep => isize, holding serializer;

    fn recv(this, start: *mut c_void, len: usize, _: *mut c_void, from: fi_addr_t, context: *mut c_void) {
        this.receive_untagged(from, single(start, len)?, context, this.reports.rx.defaults())
    }

    fn recvv(this, iov: *const iovec, _: *mut *mut c_void, count: usize, from: fi_addr_t, context: *mut c_void) {
        this.receive_untagged(from, vector(iov, count)?, context, this.reports.rx.defaults())
    }

    fn recvmsg(this, message: *const fi_msg, flags: u64) {
        let &fi_msg { msg_iov, iov_count, addr, context, .. } = given(message)?;
        let flags = this.reports.rx.flags(flags, RX_FLAGS | FI_MORE | FI_REMOTE_CQ_DATA | FI_MSG | FI_RECV)?;
        this.receive_untagged(addr, vector(msg_iov, iov_count)?, context, flags)
    }

    fn send(this, start: *const c_void, len: usize, _: *mut c_void, to: fi_addr_t, context: *mut c_void) {
        this.send_untagged(this.by_default(to, None, context), single(start, len)?)
    }

    fn senddata(this, start: *const c_void, len: usize, _: *mut c_void, data: u64, to: fi_addr_t, context: *mut c_void) {
        this.send_untagged(this.by_default(to, Some(data), context), single(start, len)?)
    }

    fn sendv(this, iov: *const iovec, _: *mut *mut c_void, count: usize, to: fi_addr_t, context: *mut c_void) {
        this.send_untagged(this.by_default(to, None, context), vector(iov, count)?)
    }

    fn sendmsg(this, message: *const fi_msg, flags: u64) {
        let &fi_msg { msg_iov, iov_count, addr, context, data, .. } = given(message)?;
        let flags = this.reports.tx.flags(flags, SEND_FLAGS | SENT)?;
        this.send_untagged(Send { to: addr, flags, word: Word::new(flags, data), context }, vector(msg_iov, iov_count)?)
    }

    fn inject(this, start: *const c_void, len: usize, to: fi_addr_t) {
        this.send_untagged(Send::injected(to, None), single(start, len)?)
    }

    fn injectdata(this, start: *const c_void, len: usize, data: u64, to: fi_addr_t) {
        this.send_untagged(Send::injected(to, Some(data)), single(start, len)?)
    }
}
