//! What the cache asks of a transport.

use std::{io, ptr::NonNull};

use corewire_btl::{Device, Error, Exposure};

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

/// Why memory was not pinned.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// Something has run out that other registrations hold, so evicting them may help.
    Shortage(Error),
    /// Evicting would not help.
    Final(Error),
}

impl Refusal {
    /// Sorts a failure to do `action` by its error number.
    pub fn system(action: &str, cause: io::Error) -> Self {
        match cause.raw_os_error() {
            Some(libc::ENOMEM | libc::EAGAIN | libc::ENOSPC) => Self::Shortage(Error::system(action, cause)),
            _ => Self::Final(Error::system(action, cause)),
        }
    }
}

/// Registers memory with a NIC.
pub trait Pinner {
    /// One registration.
    type Pin;

    /// Registers `bytes`, which are never empty, and which may be more than the cache was asked for.
    fn pin(
        &mut self,
        bytes: NonNull<[u8]>,
        rights: Rights,
        device: Option<Device>,
    ) -> Result<Self::Pin, Refusal>;

    /// Ends a registration. Its memory may have been unmapped or freed.
    fn unpin(&mut self, pin: Self::Pin);
}
