//! The private types that the microbenchmarks time. Any release may change them.

use corewire_btl::{Identity, Result};

pub use crate::{
    fastbox::{Reader, Writer},
    mpool::Mpool,
    record::{Header, Kind},
};
use crate::{
    names::Name,
    segment::{Backing, Segment},
};

/// An mpool over a segment of `size` bytes that belongs to no context.
///
/// # Safety
///
/// Its spans, and what is made of them, are used on one thread, and only while it lasts.
pub unsafe fn mpool(size: usize) -> Result<Mpool> {
    Mpool::new(Segment::create(Name::of(Identity([0; 16])), size, Backing::Memfd)?)
}
