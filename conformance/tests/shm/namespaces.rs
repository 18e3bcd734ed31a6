//! Ranks in different user namespaces, as in rootless containers.

use std::{fs, io, os::unix::process::CommandExt, process::Command};

use corewire::Peer;
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape},
};
use rustix::{
    process::getuid,
    thread::{UnshareFlags, unshare_unsafe},
};

const OUTSIDER: Peer = Peer(2);
const SHAPE: Shape = (8, 3 << 20);

/// Moves a process with one thread into a new user namespace.
fn unshare() -> io::Result<()> {
    // SAFETY: this flag leaves the table of descriptors as it is.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWUSER) }?)
}

pub fn are_allowed() -> bool {
    // SAFETY: the hook makes one system call.
    unsafe { Command::new("true").pre_exec(unshare).status().is_ok() }
}

pub fn cma_is_skipped_only_for_the_peer_in_another_user_namespace(seat: &Seat<'_>) -> Outcome {
    if seat.index == OUTSIDER.0 {
        let user = getuid().as_raw();
        unshare()?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    }
    let context = seat.join()?;
    let (inbox, mut apart) = (Inbox::open(&context, |_| SHAPE)?, 0);
    for peer in (0..seat.size).map(Peer).filter(|&peer| peer != context.rank()) {
        let (path, is_apart) = (context.describe(peer)?, [peer, context.rank()].contains(&OUTSIDER));
        assert!(path.contains(if is_apart { "another user namespace" } else { "CMA works" }), "{path}");
        apart += u64::from(is_apart);
        let sent = Receipts::default();
        Letter::new(context.rank(), 0, SHAPE).post(&context, peer, &sent)?;
        sent.expect_success(&context, 1)?;
    }
    inbox.wait(&context, 2)?;
    assert_eq!(
        context.counter("large.pipeline")?
            + context.counter("large.tight")?
            + context.counter("large.stream")?,
        apart
    );
    assert_eq!(context.counter("large.split")? + context.counter("large.read")?, 2 - apart);
    seat.finish(context)
}
