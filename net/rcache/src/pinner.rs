//! What the cache asks of a transport.

use std::ptr::NonNull;

use corewire_btl::{Device, Error, ErrorKind, Exposure, Posted, Request, Result};

bitflags::bitflags! {
    /// What a registration allows. The local NIC may always read.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: u8 {
        /// The local NIC may write it: it is the destination of a get or a receive.
        const LOCAL_WRITE = 1;
        /// Peers may get from it.
        const REMOTE_READ = 2;
        /// Peers may put to it.
        const REMOTE_WRITE = 4;
        /// Peers may run atomics on it.
        const REMOTE_ATOMIC = 8;
        /// The transport may open a memory window on it, which has a key and rights of its own.
        const WINDOWS = 16;
    }
}

impl Rights {
    /// The local NIC may read it and no more, so the memory may be read-only.
    pub const LOCAL_READ: Self = Self::empty();

    /// All that peers can be given.
    pub const REMOTE: Self = Self::REMOTE_READ.union(Self::REMOTE_WRITE).union(Self::REMOTE_ATOMIC);

    /// What `exposure` needs. A NIC that writes for a peer needs the right to write locally.
    pub fn of(exposure: &Exposure) -> Self {
        let mut rights = Self::empty();
        rights.set(Self::LOCAL_WRITE, exposure.writable || exposure.atomics);
        rights.set(Self::REMOTE_READ, exposure.readable);
        rights.set(Self::REMOTE_WRITE, exposure.writable);
        rights.set(Self::REMOTE_ATOMIC, exposure.atomics);
        rights
    }
}

/// Registers memory with a NIC.
pub trait Pinner {
    /// One registration.
    type Pin;

    /// Registers `bytes`, which are never empty, and which may be more than the cache was asked for.
    ///
    /// An error of kind `Limit` says that something has run out which other registrations hold, so evicting may help.
    fn pin(&mut self, bytes: NonNull<[u8]>, rights: Rights, device: Option<Device>) -> Result<Self::Pin>;

    /// Ends a registration. Its memory may have been unmapped or freed.
    fn unpin(&mut self, _: Self::Pin) {}
}

/// The answer to a request whose local bytes could not be registered, because of `error`. It waits if the same peer's
/// requests `will_unpin` something. It waits for no other peer's, since that peer may have stopped.
#[cold]
pub fn without_registration(request: &Request, error: Error, will_unpin: bool) -> Result<Posted> {
    if error.kind() == ErrorKind::Limit && will_unpin {
        Ok(Posted::Full)
    } else if request.device.is_none() {
        log::debug!("a transfer goes by messages: {error}");
        Ok(Posted::Declined)
    } else {
        Err(error)
    }
}
