//! Atomics, at their origin. Each is one small request, so they run in order.

use std::{
    ffi::{c_int, c_void},
    ptr::NonNull,
};

use corewire_libfabric_sys::*;

use super::{
    Endpoint,
    buffer::{self, gather, run},
    messages::{SEND_FLAGS, Send},
    rma::Ranges,
    wire::{self, Request, Word},
};
use crate::{
    arithmetic::{Atomic, Form},
    errno::{Errno, Result},
    object::{array, calls, given, output},
    offer::{ATOMIC_SIZE, IOV_LIMIT, RMA_IOV_LIMIT},
};

pub static TABLE: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    readwrite: Some(readwrite),
    readwritev: Some(readwritev),
    readwritemsg: Some(readwritemsg),
    compwrite: Some(compwrite),
    compwritev: Some(compwritev),
    compwritemsg: Some(compwritemsg),
    writevalid: Some(writevalid),
    readwritevalid: Some(readwritevalid),
    compwritevalid: Some(compwritevalid),
};

/// The local side of an atomic. A form that lacks a buffer has an empty list.
#[derive(Clone, Copy)]
struct Local<'a> {
    form: Form,
    operands: &'a [fi_ioc],
    compares: &'a [fi_ioc],
    results: &'a [fi_ioc],
}

/// Its remote side.
enum Remote<'a> {
    /// An address and a key.
    At(u64, u64),
    Listed(&'a [fi_rma_ioc]),
}

fn plain(operands: &[fi_ioc]) -> Local<'_> {
    Local { form: Form::Plain, operands, compares: &[], results: &[] }
}

fn fetch<'a>(operands: &'a [fi_ioc], results: &'a [fi_ioc]) -> Local<'a> {
    Local { form: Form::Fetch, operands, compares: &[], results }
}

fn compare<'a>(operands: &'a [fi_ioc], compares: &'a [fi_ioc], results: &'a [fi_ioc]) -> Local<'a> {
    Local { form: Form::Compare, operands, compares, results }
}

fn one(start: *const c_void, count: usize) -> [fi_ioc; 1] {
    [fi_ioc { addr: start.cast_mut(), count }]
}

/// # Safety
///
/// As [`array`].
unsafe fn list<'a>(entries: *const fi_ioc, count: usize) -> Result<&'a [fi_ioc]> {
    // SAFETY: the caller's promise.
    unsafe { array(entries, count, IOV_LIMIT) }
}

// The unsafe methods below take buffers that are valid for as long as the manual says.
impl Endpoint {
    unsafe fn atomic(
        &self,
        send: Send,
        local: Local<'_>,
        remote: Remote<'_>,
        (datatype, op): (fi_datatype, fi_op),
    ) -> Result<()> {
        let Local { form, operands, compares, results } = local;
        let size = Atomic::new(form, datatype, op)?.size;
        let view =
            |entries| gather(entries, |entry: &fi_ioc| run(entry.addr, entry.count.saturating_mul(size)));
        // A read has no operands, and its pointers to them may be null.
        let is_read = op == FI_ATOMIC_READ;
        let (operands, compares, results) =
            (view(if is_read { &[] } else { operands })?, view(compares)?, view(results)?);
        let len = if is_read { results.size() } else { operands.size() };
        Errno::MESSAGE_SIZE.unless(len <= ATOMIC_SIZE)?;
        Errno::INVALID.unless(
            (form == Form::Plain || results.size() == len)
                && (form != Form::Compare || compares.size() == len),
        )?;
        let ranges = match remote {
            Remote::At(address, key) => Ranges::single(address, key, len),
            Remote::Listed(all) => Ranges::new(
                all.iter().map(|range| (range.addr, range.key, range.count.saturating_mul(size))),
                len,
            )?,
        };
        let request = Request {
            form: form as u16,
            datatype: datatype as u16,
            op: op as u16,
            ..ranges.request(send.word)
        };
        let (kind, mut scratch) =
            (FI_ATOMIC | if form == Form::Plain { FI_WRITE } else { FI_READ }, self.scratch.borrow_mut());
        // SAFETY: the caller's promise, and the payload is copied.
        unsafe {
            let payload = if form == Form::Compare {
                scratch.clear();
                [operands, compares].iter().for_each(|view| buffer::append(view, &mut scratch));
                NonNull::from(scratch.as_slice()).into()
            } else {
                operands
            };
            self.request((send, kind), (wire::ATOMIC, request, &ranges), &payload, results)
        }
    }

    /// For a call that takes a `message`, which has the operands.
    unsafe fn atomic_message(
        &self,
        message: *const fi_msg_atomic,
        local: Local<'_>,
        flags: u64,
    ) -> Result<()> {
        let flags = self.reports.tx.flags(flags, SEND_FLAGS | FI_ATOMIC | FI_READ | FI_WRITE)?;
        // SAFETY: the caller's promise.
        unsafe {
            let &fi_msg_atomic {
                msg_iov,
                iov_count,
                addr,
                rma_iov,
                rma_iov_count,
                datatype,
                op,
                context,
                data,
                ..
            } = given(message)?;
            let operands = if op == FI_ATOMIC_READ { &[] } else { list(msg_iov, iov_count)? };
            let remote = Remote::Listed(array(rma_iov, rma_iov_count, RMA_IOV_LIMIT)?);
            self.atomic(
                Send { to: addr, flags, word: Word::new(flags, data), context },
                Local { operands, ..local },
                remote,
                (datatype, op),
            )
        }
    }
}

calls! {
    impl Endpoint as fid_ep => isize, holding serializer;

    fn write(
        this, operands: *const c_void, count: usize, _: *mut c_void,
        to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: *mut c_void,
    ) {
        this.atomic(this.by_default(to, None, context), plain(&one(operands, count)), Remote::At(address, key), (datatype, op))
    }

    fn writev(
        this, operands: *const fi_ioc, _: *mut *mut c_void, count: usize,
        to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: *mut c_void,
    ) {
        this.atomic(this.by_default(to, None, context), plain(list(operands, count)?), Remote::At(address, key), (datatype, op))
    }

    fn writemsg(this, message: *const fi_msg_atomic, flags: u64) {
        this.atomic_message(message, plain(&[]), flags)
    }

    fn inject(this, operands: *const c_void, count: usize, to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op) {
        this.atomic(Send::injected(to, None), plain(&one(operands, count)), Remote::At(address, key), (datatype, op))
    }

    fn readwrite(
        this, operands: *const c_void, count: usize, _: *mut c_void, results: *mut c_void, _: *mut c_void,
        to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: *mut c_void,
    ) {
        let (operands, results) = (one(operands, count), one(results, count));
        this.atomic(this.by_default(to, None, context), fetch(&operands, &results), Remote::At(address, key), (datatype, op))
    }

    fn readwritev(
        this, operands: *const fi_ioc, _: *mut *mut c_void, count: usize,
        results: *mut fi_ioc, _: *mut *mut c_void, result_count: usize,
        to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: *mut c_void,
    ) {
        let local = fetch(if op == FI_ATOMIC_READ { &[] } else { list(operands, count)? }, list(results, result_count)?);
        this.atomic(this.by_default(to, None, context), local, Remote::At(address, key), (datatype, op))
    }

    fn readwritemsg(this, message: *const fi_msg_atomic, results: *mut fi_ioc, _: *mut *mut c_void, result_count: usize, flags: u64) {
        this.atomic_message(message, fetch(&[], list(results, result_count)?), flags)
    }

    fn compwrite(
        this, operands: *const c_void, count: usize, _: *mut c_void, compares: *const c_void, _: *mut c_void,
        results: *mut c_void, _: *mut c_void,
        to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: *mut c_void,
    ) {
        let [operands, compares, results] = [operands, compares, results].map(|start| one(start, count));
        let local = compare(&operands, &compares, &results);
        this.atomic(this.by_default(to, None, context), local, Remote::At(address, key), (datatype, op))
    }

    fn compwritev(
        this, operands: *const fi_ioc, _: *mut *mut c_void, count: usize,
        compares: *const fi_ioc, _: *mut *mut c_void, compare_count: usize,
        results: *mut fi_ioc, _: *mut *mut c_void, result_count: usize,
        to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: *mut c_void,
    ) {
        let local = compare(list(operands, count)?, list(compares, compare_count)?, list(results, result_count)?);
        this.atomic(this.by_default(to, None, context), local, Remote::At(address, key), (datatype, op))
    }

    fn compwritemsg(
        this, message: *const fi_msg_atomic, compares: *const fi_ioc, _: *mut *mut c_void, compare_count: usize,
        results: *mut fi_ioc, _: *mut *mut c_void, result_count: usize, flags: u64,
    ) {
        this.atomic_message(message, compare(&[], list(compares, compare_count)?, list(results, result_count)?), flags)
    }
}

calls! {
    impl Endpoint as fid_ep => c_int;

    fn writevalid(_this, datatype: fi_datatype, op: fi_op, count: *mut usize) {
        validate(Form::Plain, datatype, op, output(count)?)
    }

    fn readwritevalid(_this, datatype: fi_datatype, op: fi_op, count: *mut usize) {
        validate(Form::Fetch, datatype, op, output(count)?)
    }

    fn compwritevalid(_this, datatype: fi_datatype, op: fi_op, count: *mut usize) {
        validate(Form::Compare, datatype, op, output(count)?)
    }
}

fn validate(form: Form, datatype: fi_datatype, op: fi_op, count: &mut usize) -> Result<()> {
    Atomic::new(form, datatype, op).map(|atomic| *count = ATOMIC_SIZE / atomic.size)
}
