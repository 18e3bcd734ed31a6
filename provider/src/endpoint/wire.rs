//! What endpoints send each other. Both ends are little-endian, as all of corewire's are.

use std::slice;

use corewire::{
    Flags, Peer, Status, Tag,
    raw::{Arrived, Outgoing, View},
};
use corewire_libfabric_sys::{FI_MORE, FI_REMOTE_CQ_DATA};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Context, Endpoint};
use crate::mr::Range;

/// An untagged message. Its header is a [`Word`], or nothing if that is empty.
pub const MESSAGE: Tag = Tag(0);
/// Asks for an answer to the [`Word`] in its header, as after a tagged message. With an empty word it only makes a
/// connection.
pub const PROBE: Tag = Tag(1);
/// Its header is an [`Answer`], and its payload what was read.
pub const ANSWER: Tag = Tag(2);
/// Its payload is every [`Range`] of the next request, which has several.
pub const RANGES: Tag = Tag(3);
/// The header of each of these is a [`Request`].
pub const WRITE: Tag = Tag(4);
pub const READ: Tag = Tag(5);
/// Its payload is the operands, and then what they are compared with.
pub const ATOMIC: Tag = Tag(6);
/// A [`MESSAGE`] that ends a quantum of [credit](super::credit).
pub const MARKED_MESSAGE: Tag = Tag(7);
/// Says that a receive has taken one of those. Its header is an empty [`Word`].
pub const GRANT: Tag = Tag(8);

/// Those that ask something of their receiver.
pub const REQUESTS: [Tag; 7] = [MESSAGE, MARKED_MESSAGE, PROBE, RANGES, WRITE, READ, ATOMIC];

/// Travels with a message: 32 bits of completion data, whether it has any, and 31 bits that ask for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Word(pub u64);

impl Word {
    pub const EMPTY: Self = Self(0);
    /// Ids start at 1.
    pub const LAST_ID: u32 = u32::MAX >> 1;
    const HAS_DATA: u64 = 1 << 32;
    const ID_SHIFT: u32 = 33;

    /// For a call with these `flags`.
    #[inline(always)]
    pub fn new(flags: u64, data: u64) -> Self {
        Self(if flags & FI_REMOTE_CQ_DATA != 0 { Self::HAS_DATA | u64::from(data as u32) } else { 0 })
    }

    #[inline(always)]
    pub fn asking(self, id: u32) -> Self {
        Self(self.0 | u64::from(id) << Self::ID_SHIFT)
    }

    /// What to answer it by, if it asks for that.
    #[inline(always)]
    pub fn id(self) -> Option<u32> {
        Some((self.0 >> Self::ID_SHIFT) as u32).filter(|&id| id != 0)
    }

    /// Those that it adds to its completion.
    #[inline(always)]
    pub fn flags(self) -> u64 {
        if self.0 & Self::HAS_DATA != 0 { FI_REMOTE_CQ_DATA } else { 0 }
    }

    #[inline(always)]
    pub fn data(self) -> u64 {
        u64::from(self.0 as u32)
    }
}

/// A one-sided operation.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Request {
    pub word: Word,
    /// Unless its ranges have gone ahead.
    pub range: Range,
    pub has_ranges_ahead: u16,
    /// These three are an atomic's.
    pub form: u16,
    pub datatype: u16,
    pub op: u16,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Answer {
    pub id: u32,
    /// 0 for success.
    pub errno: i32,
}

/// The header of a `message` that a handler has, if it is a `T`.
#[inline(always)]
pub fn header<T: FromBytes>(message: &Arrived) -> Option<T> {
    // SAFETY: the bytes are lent until the handler returns.
    T::read_from_bytes(unsafe { slice::from_raw_parts(message.data.as_ptr(), message.header_len.into()) })
        .ok()
}

/// Its payload, unless it is an offer.
#[inline(always)]
pub fn payload(message: &Arrived) -> Option<&[u8]> {
    // SAFETY: as above.
    (message.offer == 0).then(|| unsafe {
        slice::from_raw_parts(message.data.as_ptr().add(message.header_len.into()), message.len)
    })
}

/// corewire's flags for a call with libfabric's.
#[inline(always)]
pub fn packing(flags: u64) -> Flags {
    if flags & FI_MORE != 0 { Flags::MORE } else { Flags::empty() }
}

impl Endpoint {
    /// Sends an active message. `done` runs only if it is queued.
    ///
    /// # Safety
    ///
    /// The payload is valid for the call, and if it is large until the send completes.
    #[inline(always)]
    pub(super) unsafe fn post(
        &self,
        (peer, Tag(tag)): (Peer, Tag),
        (header, payload): (&[u8], &View),
        flags: Flags,
        done: Option<impl FnOnce(&Context, corewire::Result<()>) + 'static>,
    ) -> corewire::Result<Status> {
        // SAFETY: the caller's promise.
        unsafe {
            match payload.as_contiguous() {
                Some(bytes) => {
                    self.context.send_raw(peer, Outgoing::new(tag, header, bytes.as_ref()), flags, done)
                }
                None => self.context.send_view_raw(
                    peer,
                    (Outgoing::new(tag, header, &[]), payload.clone()),
                    flags,
                    done,
                ),
            }
        }
    }

    /// The same for a small message that ends no operation.
    ///
    /// # Safety
    ///
    /// The payload is valid for the call.
    #[inline(always)]
    pub(super) unsafe fn post_copy(
        &self,
        to: (Peer, Tag),
        message: (&[u8], &View),
        flags: Flags,
    ) -> corewire::Result<Status> {
        let done = self.callback(|this, _| this.copied.update(|count| count - 1));
        // SAFETY: the caller's promise.
        self.note_copied(unsafe { self.post(to, message, flags, done) })
    }

    /// Leaves a `message` alone. If it is an offer, its send fails.
    pub(super) fn refuse(&self, message: &Arrived) {
        if message.offer != 0 {
            let _gone = self.context.decline_raw(message.offer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_keeps_its_data_and_its_id_apart() {
        let parts = |word: Word| (word.flags(), word.data(), word.id());
        assert_eq!(parts(Word::new(0, 7)), (0, 0, None));
        assert_eq!(parts(Word::new(FI_REMOTE_CQ_DATA, 0)), (FI_REMOTE_CQ_DATA, 0, None));
        assert_eq!(parts(Word::new(FI_REMOTE_CQ_DATA, u64::MAX)), (FI_REMOTE_CQ_DATA, u32::MAX.into(), None));
        assert_eq!(parts(Word::EMPTY.asking(Word::LAST_ID)), (0, 0, Some(Word::LAST_ID)));
    }
}
