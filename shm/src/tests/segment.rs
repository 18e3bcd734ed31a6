//! Segments: what may be attached, the seal, and the files of named ones.

use std::{
    fs::File,
    os::fd::{AsFd, OwnedFd},
    sync::atomic::Ordering::Relaxed,
};

use corewire_btl::ErrorKind;
use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create},
    io::Errno,
};

use super::{new_identity, new_segment};
use crate::{
    names::{Name, remove_stale_files},
    segment::{Backing, Mapping, Segment},
    socket::Socket,
};

const SIZE: usize = 64 << 10;

fn memfd(size: u64, seals: SealFlags) -> OwnedFd {
    let file = memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
    ftruncate(&file, size).unwrap();
    fcntl_add_seals(&file, seals).unwrap();
    file
}

fn assert_refused(file: &OwnedFd, size: u64, reason: &str) {
    let error = Mapping::attach(file, Backing::Memfd, size).unwrap_err();
    assert!(error.kind() == ErrorKind::Protocol && error.to_string().contains(reason), "{error:?}");
}

#[test]
fn a_memfd_that_could_shrink_is_refused() {
    assert_refused(&memfd(SIZE as u64, SealFlags::empty()), SIZE as u64, "not sealed");
    assert_refused(&memfd(SIZE as u64, SealFlags::GROW), SIZE as u64, "not sealed");
}

#[test]
fn a_segment_of_an_impossible_size_is_refused() {
    for (file, size) in [(0, 0), (4095, 4095), (1 << 32, 1 << 32), (4096, 8192)] {
        assert_refused(&memfd(file, SealFlags::SHRINK), size, "impossible size");
    }
}

#[test]
fn a_peer_can_neither_shrink_a_segment_nor_seal_it_further() {
    let segment = new_segment(SIZE);
    assert_eq!(ftruncate(&segment, 4096), Err(Errno::PERM));
    assert_eq!(fcntl_add_seals(&segment, SealFlags::FUTURE_WRITE), Err(Errno::PERM));
}

#[test]
fn a_mapping_shares_the_owners_bytes_and_outlives_it() {
    let segment = new_segment(SIZE);
    let mapping = Mapping::attach(
        &segment.as_fd().try_clone_to_owned().unwrap(),
        Backing::Memfd,
        segment.span().size() as u64,
    )
    .unwrap();
    segment.span().word(SIZE - 8).store(7, Relaxed);
    drop(segment);
    assert_eq!(mapping.span().word(SIZE - 8).load(Relaxed), 7);
}

#[test]
fn named_files_stay_while_they_are_claimed_and_go_with_their_owner() {
    let name = Name::of(new_identity());
    let exist = || [name.segment_file().exists(), name.socket_file().exists()];
    let _claim = name.claim().unwrap();
    let segment = Segment::create(name, SIZE, Backing::Named).unwrap();
    let mut socket = Socket::bind(name).unwrap();
    socket.bind_file().unwrap();
    remove_stale_files();
    assert_eq!(exist(), [true, true]);
    drop((segment, socket));
    assert_eq!(exist(), [false, false]);
}

#[test]
fn files_that_nobody_claims_are_removed() {
    let name = Name::of(new_identity());
    let files = [name.segment_file(), name.socket_file()];
    files.iter().for_each(|file| drop(File::create_new(file).unwrap()));
    remove_stale_files();
    assert!(!files.iter().any(|file| file.exists()));
}
