//! Keeps a provider's descriptors from the programs that the host starts.
//!
//! Providers open sockets without `CLOEXEC`, and do not say which they are. So those that appear during a call
//! are marked. One that another thread opens just then is marked too.

use std::{collections::BTreeSet, fs, os::fd::RawFd};

use corewire_btl::StdioGuard;

/// The open sockets, `epoll` instances and their like. Files and pipes, which hosts do pass on, are left out.
pub fn sockets() -> BTreeSet<RawFd> {
    let _guard = StdioGuard::new();
    let socket = |entry: fs::DirEntry| {
        let target = fs::read_link(entry.path()).ok()?;
        ["socket:", "anon_inode:"].iter().find(|kind| target.to_string_lossy().starts_with(*kind))?;
        entry.file_name().to_str()?.parse().ok()
    };
    fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().filter_map(socket).collect()
}

/// Runs `open`, and sets `CLOEXEC` on the sockets that it has made.
pub(crate) fn closing_on_exec<T>(open: impl FnOnce() -> T) -> T {
    let (before, opened) = (sockets(), open());
    for &descriptor in sockets().difference(&before) {
        // SAFETY: it touches no memory, and fails if the descriptor has been closed since.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    opened
}
