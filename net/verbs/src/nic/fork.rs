//! Keeps a forked child from holding its parent's queue pairs open, where the NIC would answer for a dead rank.
//!
//! The kernel keeps them while any process has the device's file open or mapped. The [`Device`](super::Device)
//! sees to the descriptor. Providers map the file where they like, so the mappings are looked for at each fork.

use std::fs;

use corewire_btl::fork;
use rustix::mm::{Advice, madvise};

/// From now on, no child gets a mapping of a verbs device. It could not have used one.
pub fn withhold_mappings() {
    fork::prepare_with(before_fork);
}

fn before_fork() {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    for line in String::from_utf8_lossy(&maps).lines().filter(|line| line.contains(" /dev/infiniband/uverbs"))
    {
        let mut bounds = line.split(['-', ' ']).map(|number| usize::from_str_radix(number, 16));
        if let (Some(Ok(start)), Some(Ok(end))) = (bounds.next(), bounds.next()) {
            // SAFETY: it changes nothing in this process.
            let _ = unsafe { madvise(start as _, end - start, Advice::LinuxDontFork) };
        }
    }
}
