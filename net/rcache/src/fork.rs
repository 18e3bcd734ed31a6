//! Keeps a `fork` from moving this process off the pages that a NIC has pinned.
//!
//! From Linux 5.12 the child gets a copy of each pinned page. Before that the page becomes copy-on-write, and the
//! parent's next store moves it to a copy that the NIC does not see. `ibv_fork_init` prevents that by leaving pinned
//! pages out of the child. That suits a transport's buffers, but not the user's memory: the child would fault on it,
//! and on whatever shares its first and last page. So there the user's memory is pinned only if the host has chosen
//! that mode itself.

use std::{env, sync::LazyLock};

use corewire_btl::{Result, StdioGuard, error};
use corewire_ibverbs_sys::Library;

/// The first Linux that copies every kind of pinned page.
const COPIES_ON_FORK: (u32, u32) = (5, 12);
/// Answers of `ibv_is_fork_initialized`.
const ENABLED: u32 = 1;
const UNNEEDED: u32 = 2;

/// What can be pinned safely.
#[derive(Clone, Copy)]
enum Pinnable {
    Anything,
    OwnBuffers,
    Nothing,
}

static PINNABLE: LazyLock<Pinnable> = LazyLock::new(|| {
    if version(&rustix::system::uname().release().to_string_lossy()).is_some_and(|own| own >= COPIES_ON_FORK)
    {
        return Pinnable::Anything;
    }
    let _stdio = StdioGuard::new();
    let Ok(library) = Library::get() else { return Pinnable::OwnBuffers };
    // SAFETY: neither call has a precondition.
    let (status, is_protected) =
        unsafe { (library.ibv_is_fork_initialized.map(|ask| ask()), (library.ibv_fork_init)() == 0) };
    // libibverbs reads these only when it first lists its devices.
    let is_asked = ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].iter().any(|name| env::var_os(name).is_some());
    match status {
        // Distributions have brought the copying to older kernels.
        Some(UNNEEDED | ENABLED) => Pinnable::Anything,
        _ if !is_protected => Pinnable::Nothing,
        _ if is_asked => Pinnable::Anything,
        _ => Pinnable::OwnBuffers,
    }
});

/// Protects the queues and buffers that libibverbs makes from now on, if the kernel does not. It has to come before
/// the first of them, and libfabric makes some just to list its providers.
pub fn protect() {
    LazyLock::force(&PINNABLE);
}

/// Whether a transport that pins pages may pin the user's. It fails if not even the transport's own would be safe.
pub fn may_pin_user_memory() -> Result<bool> {
    const CAUSE: &str = "before Linux 5.12 a fork can corrupt registered memory";
    match *PINNABLE {
        Pinnable::Anything => Ok(true),
        Pinnable::OwnBuffers => {
            log::warn!("{CAUSE}, so data is copied (set RDMAV_FORK_SAFE=1 if no child touches that memory)");
            Ok(false)
        }
        Pinnable::Nothing => Err(error!(
            Unsupported,
            "{CAUSE}, and this process has used libibverbs without protection (set RDMAV_FORK_SAFE=1)"
        )),
    }
}

fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_compared_by_its_numbers() {
        let copies = |release| version(release).is_some_and(|own| own >= COPIES_ON_FORK);
        assert!(["5.12.0", "5.12-rc1", "6.1.0-40-amd64", "10.0"].into_iter().all(copies));
        assert!(!["5.4.0-216-generic", "5.11.22", "4.18.0-553.el8_10.x86_64", ""].into_iter().any(copies));
    }
}
