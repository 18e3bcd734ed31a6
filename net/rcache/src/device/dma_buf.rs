//! A dma-buf is known by its inode. A registration holds the buffer, so the number is not reused meanwhile.

use std::{mem::MaybeUninit, os::fd::RawFd};

use super::Allocation;
use crate::span::Span;

/// Before Linux 5.3 every dma-buf shares one inode. Its size is 0, so nothing is found to lie in it.
pub fn allocation(descriptor: RawFd, base: u64) -> Option<Allocation> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: any number may be asked about, and success fills `status`.
    let status =
        unsafe { (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    Some(Allocation {
        id: status.st_ino,
        span: Span::at(base.try_into().ok()?, status.st_size.try_into().ok()?),
    })
}
