//! Memory that is lent to the library, and memory that it lends.

use std::{hint::black_box, ptr::NonNull, slice};

use corewire::btl::{Envelope, MAX_HEADER};
use zerocopy::IntoBytes;

/// What lies around memory that may be touched.
pub const GUARD: u8 = 0xa5;
const MARGIN: usize = 64;

/// Zeroed bytes between guards, which are checked when it is dropped. AddressSanitizer watches what is beyond those.
pub struct Guarded(NonNull<[u8]>);

impl Guarded {
    pub fn new(len: usize) -> Self {
        let all = [&[GUARD; MARGIN], &vec![0; len][..], &[GUARD; MARGIN]].concat();
        Self(Box::leak(all.into_boxed_slice()).into())
    }

    pub fn inside(&self) -> NonNull<[u8]> {
        // SAFETY: the margin is part of the allocation.
        NonNull::slice_from_raw_parts(unsafe { self.0.cast().add(MARGIN) }, self.0.len() - 2 * MARGIN)
    }
}

impl AsRef<[u8]> for Guarded {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: a target has one thread, and holds this across no call that writes here.
        unsafe { self.inside().as_ref() }
    }
}

impl AsMut<[u8]> for Guarded {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { self.inside().as_mut() }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: it was leaked from a box.
        let all = unsafe { Box::from_raw(self.0.as_ptr()) };
        let guards = [all.first_chunk(), all.last_chunk()];
        assert!(guards == [Some(&[GUARD; MARGIN]); 2], "a byte outside a buffer was written");
    }
}

/// A copy of `bytes` that is aligned as a transport's buffers are.
pub fn aligned(bytes: &[u8]) -> Box<[u64]> {
    let mut words: Box<[u64]> = vec![0; bytes.len().div_ceil(8)].into();
    words.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
    words
}

/// Checks what a transport promises of a message, and reads all of it.
///
/// # Safety
///
/// The transport is still lending it.
pub unsafe fn bytes_of(envelope: Envelope, data: NonNull<u8>) -> Vec<u8> {
    assert!(data.cast::<u64>().is_aligned());
    assert!(usize::from(envelope.header_len) <= MAX_HEADER.min(envelope.len as usize));
    // SAFETY: the caller's promise, if the transport has kept its own: that is what is being tested.
    black_box(unsafe { slice::from_raw_parts(data.as_ptr(), envelope.len as usize) }.to_vec())
}
