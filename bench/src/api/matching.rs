//! Matched messages, as an MPI library would send and receive them.

use std::{cell::Cell, ptr};

use anyhow::Result;
use corewire_capi::*;

use super::{Context, check, counting};
use crate::buffer::Buffer;

/// So many bytes of a buffer: its first, or with a layout those that it names.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub buffer: Buffer,
    pub length: usize,
    pub layout: Option<&'a cw_layout>,
}

impl From<Buffer> for Data<'_> {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        Self { buffer, length: buffer.size(), layout: None }
    }
}

impl Data<'_> {
    #[inline(always)]
    fn layout(self) -> *const cw_layout {
        self.layout.map_or(ptr::null(), ptr::from_ref)
    }
}

/// One word in each `stride` bytes.
pub fn words_at(stride: usize) -> cw_layout {
    cw_layout {
        size: size_of::<cw_layout>(),
        kind: CW_LAYOUT_STRIDED,
        block: 8,
        stride: stride as isize,
        spans: ptr::null(),
        count: 0,
        pack: None,
        unpack: None,
    }
}

/// Counts an operation that has started with this `status`, if no completion is going to.
#[inline(always)]
fn count_if_done(status: cw_status, done: &Cell<u64>) -> Result<()> {
    check(status).map(|status| done.update(|done| done + u64::from(status == CW_OK)))
}

impl Context {
    /// Starts a send, and counts it in `done` when it is complete.
    #[inline(always)]
    pub fn match_send(
        &self,
        peer: cw_peer,
        bits: u64,
        data: Data<'_>,
        done: &'static Cell<u64>,
    ) -> Result<()> {
        let (start, completion) = (data.buffer.start().cast_const().cast(), counting(done));
        // SAFETY: the context is open, and a buffer is never freed.
        let status = unsafe {
            call!(cw_match_send(self.0, peer, bits, 0, start, data.length, data.layout(), 0, &completion))
        };
        count_if_done(status, done)
    }

    #[inline(always)]
    pub fn match_send_and_wait(&self, peer: cw_peer, bits: u64, data: Data<'_>) -> Result<()> {
        let start = data.buffer.start().cast_const().cast();
        // SAFETY: as above.
        check(unsafe {
            call!(cw_match_send_and_wait(self.0, peer, bits, 0, start, data.length, data.layout(), 0))
        })
        .map(drop)
    }

    /// Starts a receive, and counts it in `done` when it is complete. It asks for no receipt, as with `MPI_STATUS_IGNORE`.
    #[inline(always)]
    pub fn match_receive(
        &self,
        peer: cw_peer,
        bits: u64,
        data: Data<'_>,
        done: &'static Cell<u64>,
    ) -> Result<()> {
        let wanted = cw_match { size: size_of::<cw_match>(), peer, bits, ignore: 0, claim: 0 };
        let (start, completion) = (data.buffer.start().cast(), counting(done));
        // SAFETY: as above.
        let status = unsafe {
            call!(cw_match_receive(
                self.0,
                &wanted,
                start,
                data.length,
                data.layout(),
                &completion,
                ptr::null_mut(),
                ptr::null_mut()
            ))
        };
        count_if_done(status, done)
    }
}
