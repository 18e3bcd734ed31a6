//! Tests of the transport's parts. Under `--cfg loom` only the models are built, because no segment can
//! then be touched outside one.

#[cfg(not(loom))]
mod cells;
#[cfg(not(loom))]
mod fragment;
#[cfg(not(loom))]
mod heap;
#[cfg(loom)]
mod loom;
#[cfg(not(loom))]
mod mpool;
#[cfg(not(loom))]
mod note;
mod pair;
#[cfg(not(loom))]
mod segment;
#[cfg(not(loom))]
mod stream;

use corewire_btl::Identity;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{
    mpool::Mpool,
    names::Name,
    segment::{Backing, Segment},
};

/// An identity that no other test has, in any process.
fn new_identity() -> Identity {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).unwrap();
    Identity(bytes)
}

fn new_segment(size: usize) -> Segment {
    Segment::create(Name::of(new_identity()), size, Backing::Memfd).unwrap()
}

fn new_pool(size: usize) -> Mpool {
    Mpool::new(new_segment(size)).unwrap()
}
