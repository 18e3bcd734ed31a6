//! Asks the kernel whether a peer on this host still lives.
//!
//! A provider may never say: `shm` completes sends to a dead process. So each context binds a socket that carries
//! nothing. It stays while its process is stopped, and goes with it.

use std::os::fd::OwnedFd;

use corewire_btl::{Error, Result, fork::Uninherited};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType},
};

/// Names a context's socket.
pub type Name = [u8; 16];

#[derive(Debug)]
pub struct LivenessSocket {
    pub name: Name,
    _own: Uninherited,
    /// A socket that is connected refuses others, so the asking is done from this one.
    asker: Uninherited,
}

impl LivenessSocket {
    pub fn new() -> Result<Self> {
        let name = corewire_wire::random()?;
        let open = || {
            let own = Uninherited::new(socket)?;
            net::bind(&own, &address(&name)?)?;
            net::shutdown(&own, Shutdown::Read)?;
            Ok::<_, std::io::Error>(Self { name, _own: own, asker: Uninherited::new(socket)? })
        };
        open().map_err(|cause| Error::system("open a Unix socket", cause))
    }

    /// Whether that context is open, and in this network namespace.
    pub fn finds(&self, name: &Name) -> bool {
        address(name).and_then(|address| net::connect(&self.asker, &address)) != Err(Errno::CONNREFUSED)
    }
}

fn socket() -> std::io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?)
}

fn address(name: &Name) -> Result<SocketAddrUnix, Errno> {
    SocketAddrUnix::new_abstract_name(format!("corewire-ofi-{:032x}", u128::from_le_bytes(*name)).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_found_until_it_is_dropped() {
        let (watcher, watched) = (LivenessSocket::new().unwrap(), LivenessSocket::new().unwrap());
        let name = watched.name;
        assert!(watcher.finds(&name) && watcher.finds(&watcher.name) && watched.finds(&watcher.name));
        drop(watched);
        assert!(!watcher.finds(&name));
    }
}
