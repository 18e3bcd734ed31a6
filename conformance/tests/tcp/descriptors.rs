//! What this process holds, as the kernel tells it.

use std::{fs, net::SocketAddr, os::fd::BorrowedFd};

use corewire_conformance::Outcome;
use rustix::net::{getpeername, getsockname, sockopt};

pub fn count() -> Outcome<usize> {
    Ok(fs::read_dir("/proc/self/fd")?.count())
}

/// Each internet socket, and its own end. They are good until the next call into a context.
pub fn sockets() -> Outcome<Vec<(BorrowedFd<'static>, SocketAddr)>> {
    let mut sockets = Vec::new();
    for entry in fs::read_dir("/proc/self/fd")? {
        // SAFETY: it is open, and the rank's one thread closes nothing while it uses it.
        let descriptor = unsafe { BorrowedFd::borrow_raw(entry?.file_name().to_string_lossy().parse()?) };
        let end = getsockname(descriptor).ok().and_then(|end| end.try_into().ok());
        sockets.extend(end.map(|end| (descriptor, end)));
    }
    Ok(sockets)
}

/// Where the process's only listener is.
pub fn listener() -> Outcome<SocketAddr> {
    let listens = |(socket, _): &(BorrowedFd<'_>, _)| sockopt::socket_acceptconn(socket) == Ok(true);
    let [(_, end)] = sockets()?.into_iter().filter(listens).collect::<Vec<_>>()[..] else {
        return Err("there is not just one listener".into());
    };
    Ok(end)
}

/// The sockets that have dialled `listener`.
pub fn callers_of(listener: SocketAddr) -> Outcome<Vec<BorrowedFd<'static>>> {
    let calls = |socket: &BorrowedFd<'_>| getpeername(socket).ok().flatten() == Some(listener.into());
    Ok(sockets()?.into_iter().map(|(socket, _)| socket).filter(calls).collect())
}
