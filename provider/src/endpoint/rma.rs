//! Reads and writes, at their origin. Each ends only once its [`target`](super::target) has run it, so a bad key is
//! always reported, and every level of completion is met.

use std::ffi::c_void;

use corewire::{ErrorKind, Flags, Peer, Status, Tag, limits, raw::View};
use corewire_libfabric_sys::*;
use zerocopy::{FromZeros, IntoBytes};

use super::{
    Endpoint,
    answers::nothing,
    buffer::{single, vector},
    messages::{SEND_FLAGS, Send},
    report::Operation,
    wire::{self, Request, Word},
};
use crate::{
    errno::{Errno, Result},
    mr::Range,
    object::{array, calls, given},
    offer::{INJECT_SIZE, RMA_IOV_LIMIT},
};

pub static TABLE: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read: Some(read),
    readv: Some(readv),
    readmsg: Some(readmsg),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    writedata: Some(writedata),
    injectdata: Some(injectdata),
};

/// The remote side of an operation.
pub struct Ranges {
    all: [Range; RMA_IOV_LIMIT],
    count: usize,
}

impl Ranges {
    /// They must have `len` bytes in all. An empty one is left out.
    #[inline(always)]
    pub fn new(ranges: impl IntoIterator<Item = (u64, u64, usize)>, len: usize) -> Result<Self> {
        let (mut this, mut left) = (Self { all: Default::default(), count: 0 }, len);
        for (address, key, len) in ranges.into_iter().filter(|&(.., len)| len > 0) {
            left = left.checked_sub(len).ok_or(Errno::INVALID)?;
            this.all[this.count] = Range { key, address, len: len as u64 };
            this.count += 1;
        }
        Errno::INVALID.unless(left == 0).map(|()| this)
    }

    /// For a call that names one.
    #[inline(always)]
    pub fn single(address: u64, key: u64, len: usize) -> Self {
        Self { all: [Range { key, address, len: len as u64 }; _], count: 1 }
    }

    pub fn request(&self, word: Word) -> Request {
        Request {
            word,
            range: self.all[0],
            has_ranges_ahead: (self.count > 1).into(),
            ..Request::new_zeroed()
        }
    }
}

// The unsafe methods below take buffers that are valid for as long as the manual says.
impl Endpoint {
    /// Sends a `request` with a small payload, and has the `operation` await its answer and the `result`.
    #[inline]
    pub(super) unsafe fn request(
        &self,
        (send, kind): (Send, u64),
        (tag, mut request, ranges): (Tag, Request, &Ranges),
        payload: &View,
        result: View,
    ) -> Result<()> {
        let operation = Operation::new(send.context, kind, send.flags);
        self.with_peer(send.to, operation, |peer| {
            let id = self.next_id()?;
            request.word = request.word.asking(id);
            // SAFETY: the caller's promise.
            let sent = self.after_ranges(peer, ranges, || unsafe {
                self.post_copy((peer, tag), (request.as_bytes(), payload), wire::packing(send.flags))
            });
            self.await_answer((peer, id), (operation, result), sent)
        })
    }

    /// Sends several `ranges` ahead of the request that `send` sends. If that has to be retried, they are sent again.
    #[inline(always)]
    fn after_ranges(
        &self,
        peer: Peer,
        ranges: &Ranges,
        send: impl FnOnce() -> corewire::Result<Status>,
    ) -> corewire::Result<Status> {
        let ahead = || {
            self.context.send_with(
                peer,
                wire::RANGES,
                &[],
                ranges.all[..ranges.count].as_bytes(),
                Flags::MORE,
            )
        };
        if ranges.count > 1 && ahead()? == Status::Retry { Ok(Status::Retry) } else { send() }
    }

    unsafe fn read(&self, send: Send, ranges: &Ranges, result: View) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.request(
                (send, FI_RMA | FI_READ),
                (wire::READ, ranges.request(Word::EMPTY), ranges),
                &nothing(),
                result,
            )
        }
    }

    unsafe fn write(&self, send: Send, ranges: &Ranges, payload: View) -> Result<()> {
        let (kind, request) = (FI_RMA | FI_WRITE, ranges.request(send.word));
        Errno::MESSAGE_SIZE.unless(send.flags & FI_INJECT == 0 || payload.size() <= INJECT_SIZE)?;
        if payload.size() <= limits::SMALL {
            // SAFETY: the caller's promise.
            return unsafe {
                self.request((send, kind), (wire::WRITE, request, ranges), &payload, nothing())
            };
        }
        // A large send ends when its target has it all, or has declined it. So it needs no answer.
        let operation = Operation::new(send.context, kind, send.flags);
        self.with_peer(send.to, operation, |peer| {
            let done = self.callback(move |this, result| {
                this.note_returned(peer);
                match result {
                    Err(error) if error.kind() == ErrorKind::Declined => this.fail_declined(peer, operation),
                    result => this.finish(operation, result),
                }
            });
            // SAFETY: the caller's promise.
            let post = || unsafe {
                self.post((peer, wire::WRITE), (request.as_bytes(), &payload), Flags::empty(), done)
            };
            self.settle(operation, self.note_lent(peer, self.after_ranges(peer, ranges, post)))
        })
    }

    /// The parts of a call that takes a `message`.
    unsafe fn unpack_rma(&self, message: *const fi_msg_rma, flags: u64) -> Result<(Send, Ranges, View)> {
        let flags = self.reports.tx.flags(flags, SEND_FLAGS | FI_RMA | FI_READ | FI_WRITE)?;
        // SAFETY: the manual's terms.
        unsafe {
            let &fi_msg_rma { msg_iov, iov_count, addr, rma_iov, rma_iov_count, context, data, .. } =
                given(message)?;
            let (view, ranges) = (vector(msg_iov, iov_count)?, array(rma_iov, rma_iov_count, RMA_IOV_LIMIT)?);
            let ranges =
                Ranges::new(ranges.iter().map(|range| (range.addr, range.key, range.len)), view.size())?;
            Ok((Send { to: addr, flags, word: Word::new(flags, data), context }, ranges, view))
        }
    }
}

calls! {
    impl Endpoint as fid_ep => isize, holding serializer;

    fn read(this, start: *mut c_void, len: usize, _: *mut c_void, from: fi_addr_t, address: u64, key: u64, context: *mut c_void) {
        this.read(this.by_default(from, None, context), &Ranges::single(address, key, len), single(start, len)?)
    }

    fn readv(
        this, iov: *const iovec, _: *mut *mut c_void, count: usize, from: fi_addr_t, address: u64, key: u64,
        context: *mut c_void,
    ) {
        let view = vector(iov, count)?;
        this.read(this.by_default(from, None, context), &Ranges::single(address, key, view.size()), view)
    }

    fn readmsg(this, message: *const fi_msg_rma, flags: u64) {
        let (send, ranges, view) = this.unpack_rma(message, flags)?;
        this.read(send, &ranges, view)
    }

    fn write(this, start: *const c_void, len: usize, _: *mut c_void, to: fi_addr_t, address: u64, key: u64, context: *mut c_void) {
        this.write(this.by_default(to, None, context), &Ranges::single(address, key, len), single(start, len)?)
    }

    fn writedata(
        this, start: *const c_void, len: usize, _: *mut c_void, data: u64, to: fi_addr_t, address: u64, key: u64,
        context: *mut c_void,
    ) {
        this.write(this.by_default(to, Some(data), context), &Ranges::single(address, key, len), single(start, len)?)
    }

    fn writev(
        this, iov: *const iovec, _: *mut *mut c_void, count: usize, to: fi_addr_t, address: u64, key: u64,
        context: *mut c_void,
    ) {
        let view = vector(iov, count)?;
        this.write(this.by_default(to, None, context), &Ranges::single(address, key, view.size()), view)
    }

    fn writemsg(this, message: *const fi_msg_rma, flags: u64) {
        let (send, ranges, view) = this.unpack_rma(message, flags)?;
        this.write(send, &ranges, view)
    }

    fn inject(this, start: *const c_void, len: usize, to: fi_addr_t, address: u64, key: u64) {
        this.write(Send::injected(to, None), &Ranges::single(address, key, len), single(start, len)?)
    }

    fn injectdata(this, start: *const c_void, len: usize, data: u64, to: fi_addr_t, address: u64, key: u64) {
        this.write(Send::injected(to, Some(data)), &Ranges::single(address, key, len), single(start, len)?)
    }
}
