//! Starts operations on an endpoint.
//!
//! Each answers [`Code::AGAIN`] if nothing has happened for want of room. Otherwise all but `inject` end in one
//! completion or failure, and until then the provider has their [`Context`] and their local bytes.

use std::ptr::NonNull;

use crate::{Code, Descriptor, Endpoint, sys::*};

/// The room that `FI_CONTEXT2` lends the provider. Its address names the operation in the completion.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Context([usize; 8]);

/// Local bytes, with the descriptor of their region where the provider needs one.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// The bytes.
    pub bytes: NonNull<[u8]>,
    /// Their region's.
    pub descriptor: Descriptor,
}

/// A place in a peer's region.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// The peer.
    pub peer: fi_addr_t,
    /// A virtual address under `FI_MR_VIRT_ADDR`, and otherwise an offset in the region.
    pub address: u64,
    /// The region's key.
    pub key: u64,
}

impl Local {
    #[inline(always)]
    fn vector(&self) -> iovec {
        iovec { iov_base: self.bytes.as_ptr().cast(), iov_len: self.bytes.len() }
    }
}

impl Endpoint {
    /// Posts a buffer for a message from anyone.
    ///
    /// # Safety
    ///
    /// The bytes and the context are the provider's until the operation ends, or the endpoint is dropped.
    #[inline]
    pub unsafe fn receive(&self, local: Local, context: *mut Context) -> Result<(), Code> {
        let (ep, iovec { iov_base, iov_len }) = (self.endpoint.get(), local.vector());
        // SAFETY: the caller's promise.
        Code::status(unsafe {
            call!((*ep).msg, recv(ep, iov_base, iov_len, local.descriptor.0, FI_ADDR_UNSPEC, context.cast()))
        })
    }

    /// Sends a message. `flags` give the level of completion, and with none it is the provider's own.
    ///
    /// # Safety
    ///
    /// As [`receive`](Self::receive), and `peer` has been inserted.
    #[inline]
    pub unsafe fn send(
        &self,
        peer: fi_addr_t,
        mut local: Local,
        flags: u64,
        context: *mut Context,
    ) -> Result<(), Code> {
        let (ep, vector, context) = (self.endpoint.get(), local.vector(), context.cast());
        let (iovec { iov_base, iov_len }, desc) = (vector, &mut local.descriptor.0);
        // SAFETY: the caller's promise.
        Code::status(unsafe {
            if flags == 0 {
                call!((*ep).msg, send(ep, iov_base, iov_len, *desc, peer, context))
            } else {
                let message = fi_msg { msg_iov: &vector, desc, iov_count: 1, addr: peer, context, data: 0 };
                call!((*ep).msg, sendmsg(ep, &message, flags | FI_COMPLETION))
            }
        })
    }

    /// Sends a copy of `bytes`, with no completion.
    ///
    /// # Safety
    ///
    /// They are within the provider's `inject_size`, and `peer` has been inserted.
    #[inline]
    pub unsafe fn inject(&self, peer: fi_addr_t, bytes: &[u8]) -> Result<(), Code> {
        let ep = self.endpoint.get();
        // SAFETY: the caller's promise.
        Code::status(unsafe { call!((*ep).msg, inject(ep, bytes.as_ptr().cast(), bytes.len(), peer)) })
    }

    /// Writes to a peer, and completes when the data is visible there. The peer gets `data` in a completion.
    ///
    /// # Safety
    ///
    /// As [`send`](Self::send).
    #[inline]
    pub unsafe fn write(
        &self,
        local: Local,
        remote: Remote,
        data: Option<u64>,
        context: *mut Context,
    ) -> Result<(), Code> {
        let ep = self.endpoint.get();
        let flags = FI_COMPLETION | FI_DELIVERY_COMPLETE | data.map_or(0, |_| FI_REMOTE_CQ_DATA);
        // SAFETY: the caller's promise.
        with_rma(local, remote, data.unwrap_or(0), context, |message| unsafe {
            call!((*ep).rma, writemsg(ep, message, flags))
        })
    }

    /// Reads from a peer.
    ///
    /// # Safety
    ///
    /// As [`send`](Self::send).
    #[inline]
    pub unsafe fn read(&self, local: Local, remote: Remote, context: *mut Context) -> Result<(), Code> {
        let ep = self.endpoint.get();
        // SAFETY: the caller's promise.
        with_rma(local, remote, 0, context, |message| unsafe {
            call!((*ep).rma, readmsg(ep, message, FI_COMPLETION))
        })
    }

    /// Whether the provider says that it has this atomic.
    pub fn has_atomic(&self, op: fi_op, datatype: fi_datatype) -> bool {
        let (ep, mut count) = (self.endpoint.get(), 0);
        // SAFETY: an endpoint with the capability has the table.
        let ask = || unsafe {
            match op {
                FI_CSWAP => call!((*ep).atomic, compwritevalid(ep, datatype, op, &mut count)),
                _ => call!((*ep).atomic, readwritevalid(ep, datatype, op, &mut count)),
            }
        };
        self.info().can(FI_ATOMIC).then(ask) == Some(0) && count > 0
    }

    /// Runs an atomic on one word at a peer. The `cells` are 8 bytes each for the operand, for what `FI_CSWAP` expects,
    /// and for the old value.
    ///
    /// # Safety
    ///
    /// As [`send`](Self::send), for the cells, and the provider [has](Self::has_atomic) it.
    pub unsafe fn atomic(
        &self,
        (op, datatype): (fi_op, fi_datatype),
        mut cells: Local,
        remote: Remote,
        context: *mut Context,
    ) -> Result<(), Code> {
        let [operand, expected, mut old] = [0, 1, 2].map(|cell| fi_ioc {
            addr: cells.bytes.as_ptr().cast::<u64>().wrapping_add(cell).cast(),
            count: 1,
        });
        let target = fi_rma_ioc { addr: remote.address, count: 1, key: remote.key };
        let (ep, desc) = (self.endpoint.get(), &raw mut cells.descriptor.0);
        let message = fi_msg_atomic {
            msg_iov: &operand,
            desc,
            iov_count: 1,
            addr: remote.peer,
            rma_iov: &target,
            rma_iov_count: 1,
            datatype,
            op,
            context: context.cast(),
            data: 0,
        };
        let flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
        // SAFETY: the caller's promise.
        Code::status(unsafe {
            if op == FI_CSWAP {
                call!((*ep).atomic, compwritemsg(ep, &message, &expected, desc, 1, &mut old, desc, 1, flags))
            } else {
                call!((*ep).atomic, readwritemsg(ep, &message, &mut old, desc, 1, flags))
            }
        })
    }
}

#[inline(always)]
fn with_rma(
    mut local: Local,
    remote: Remote,
    data: u64,
    context: *mut Context,
    start: impl FnOnce(&fi_msg_rma) -> isize,
) -> Result<(), Code> {
    let vector = local.vector();
    let target = fi_rma_iov { addr: remote.address, len: vector.iov_len, key: remote.key };
    Code::status(start(&fi_msg_rma {
        msg_iov: &vector,
        desc: &mut local.descriptor.0,
        iov_count: 1,
        addr: remote.peer,
        rma_iov: &target,
        rma_iov_count: 1,
        context: context.cast(),
        data,
    }))
}
