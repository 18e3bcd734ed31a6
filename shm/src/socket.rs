//! A context's Unix datagram socket. It passes segments, wakes a sleeper and shows that its owner
//! lives, for any number of peers, and so no peer costs a descriptor.
//!
//! It always has an abstract name, and may have a twin in /dev/shm. A peer is addressed only at a kind of place
//! where this side listens too, so whoever can be reached can also answer.

use std::{
    fs,
    io::IoSlice,
    mem::{self, MaybeUninit},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

use corewire_btl::{
    Error, Result, StdioGuard,
    fork::{Origin, Uninherited},
};
use rustix::{
    io::{Errno, retry_on_intr},
    net::{
        self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
        SocketFlags, SocketType, sockopt,
    },
};

use crate::names::Name;

/// Where a socket can be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// By an abstract name, within one network namespace.
    Abstract,
    /// As a file, by all who share /dev/shm.
    File,
}

impl Place {
    /// Both, in the order of preference.
    pub const ALL: [Self; 2] = [Self::Abstract, Self::File];
}

/// Where a context's socket is.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    /// The context's name.
    pub name: Name,
    /// Which of its sockets.
    pub place: Place,
}

impl Endpoint {
    /// Where the same context's helper thread listens.
    pub fn helper(self) -> Self {
        Self { name: self.name.helper(), ..self }
    }

    fn address(self) -> Result<SocketAddrUnix, Errno> {
        match self.place {
            Place::Abstract => SocketAddrUnix::new_abstract_name(self.name.to_string().as_bytes()),
            Place::File => SocketAddrUnix::new(self.name.socket_file()),
        }
    }

    /// Listens there.
    pub fn bind(self) -> Result<Uninherited> {
        let bind = || {
            let bound = Uninherited::new(|| Ok(unbound()?))?;
            sockopt::set_socket_passcred(&bound, true)?;
            net::bind(&bound, &self.address()?)?;
            std::io::Result::Ok(bound)
        };
        bind().map_err(|cause| Error::system(format_args!("open the Unix socket {}", self.name), cause))
    }
}

/// Whether `error` proves that nobody holds the socket that was addressed.
pub fn is_absence(error: Errno) -> bool {
    matches!(error, Errno::CONNREFUSED | Errno::NOENT)
}

/// A datagram, and what the kernel attached to it.
#[derive(Debug)]
pub struct Datagram<'a> {
    /// Where it arrived, and so where its sender listens.
    pub place: Place,
    /// What was sent.
    pub bytes: &'a [u8],
    /// The descriptor sent, if there was one and this process had room for it.
    pub file: Option<OwnedFd>,
    /// The sender's user, as this namespace knows it.
    pub user: Option<libc::uid_t>,
    /// The sender's process, if this namespace can see it.
    pub process: Option<libc::pid_t>,
}

/// The socket.
#[derive(Debug)]
pub struct Socket {
    bound: Uninherited,
    file: Option<Uninherited>,
    /// Kept open, so that a process that is out of descriptors still learns of deaths.
    prober: OwnedFd,
    name: Name,
    origin: Origin,
}

impl Socket {
    /// Listens at the abstract `name`.
    pub fn bind(name: Name) -> Result<Self> {
        let bound = Endpoint { name, place: Place::Abstract }.bind()?;
        let prober = unbound().map_err(|cause| Error::system("open a Unix socket", cause))?;
        Ok(Self { bound, file: None, prober, name, origin: Origin::here() })
    }

    /// Listens in /dev/shm as well. The name must have been claimed.
    pub fn bind_file(&mut self) -> Result<()> {
        self.file = Some(Endpoint { name: self.name, place: Place::File }.bind()?);
        Ok(())
    }

    /// Where it always listens.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { name: self.name, place: Place::Abstract }
    }

    /// Its descriptor, if it listens at `place`.
    pub fn at(&self, place: Place) -> Option<BorrowedFd<'_>> {
        match place {
            Place::Abstract => Some(self.bound.as_fd()),
            Place::File => self.file.as_ref().map(AsFd::as_fd),
        }
    }

    /// The only place where the context `name` can be within reach, or else the better one.
    pub fn locate(&self, name: Name) -> Endpoint {
        let near = Endpoint { name, place: Place::Abstract };
        if self.file.is_none() || self.probe(near).is_ok() {
            near
        } else {
            Endpoint { name, place: Place::File }
        }
    }

    /// Succeeds if someone holds the socket at `endpoint`. It sends nothing.
    pub fn probe(&self, endpoint: Endpoint) -> Result<(), Errno> {
        let address = endpoint.address()?;
        retry_on_intr(|| net::connect(&self.prober, &address))
    }

    /// Sends `bytes`, and perhaps a descriptor.
    ///
    /// A socket's unread datagrams all count against one buffer, so a few stalled peers would block sends
    /// to healthy ones. Each of these therefore leaves from a socket of its own, if one can be had.
    pub fn send(&self, endpoint: Endpoint, bytes: &[u8], file: Option<BorrowedFd<'_>>) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let (own, to) = (unbound(), endpoint.address()?);
        let socket = own.as_ref().map_or(self.bound.as_fd(), AsFd::as_fd);
        retry_on_intr(|| {
            net::sendmsg_addr(socket, &to, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)
        })
        .map(drop)
    }

    /// Makes the socket at `endpoint` readable. If its queue is full, it is so already.
    #[cold]
    pub fn wake(&self, endpoint: Endpoint) {
        let send = |to| retry_on_intr(|| net::sendto(&self.bound, &[0], SendFlags::NOSIGNAL, &to));
        if endpoint.address().and_then(send) == Err(Errno::AGAIN) {
            let _ = self.send(endpoint, &[0], None);
        }
    }

    /// The next datagram at `place`, cut to fit `buffer`.
    ///
    /// This calls libc because rustix cannot represent the PID 0 of a sender in another namespace.
    pub fn receive<'a>(&self, place: Place, buffer: &'a mut [u8]) -> Option<Datagram<'a>> {
        let socket = self.at(place)?;
        // A descriptor takes its number as it is received. A wake-up, which is one byte, is given no room for one, and so
        // is spared the guard.
        let (len, _) = net::recv(socket, &mut [0; 2], RecvFlags::PEEK).ok()?;
        let stdio = (len > 1).then(StdioGuard::new);
        let mut control = [0u64; 8];
        let mut vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: all zeroes is a valid `msghdr`.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut vector, 1);
        if stdio.is_some() {
            (message.msg_control, message.msg_controllen) =
                (control.as_mut_ptr().cast(), size_of_val(&control) as _);
        }
        // SAFETY: the message describes two live buffers. The socket does not block, so no signal interrupts it.
        let len = unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut message, libc::MSG_CMSG_CLOEXEC) };
        let mut datagram = Datagram {
            place,
            bytes: &buffer[..usize::try_from(len).ok()?],
            file: None,
            user: None,
            process: None,
        };
        // SAFETY: the kernel has written well-formed control messages, and each descriptor in them is new.
        unsafe {
            let mut next = libc::CMSG_FIRSTHDR(&raw const message);
            while let Some(&libc::cmsghdr { cmsg_level, cmsg_type, cmsg_len, .. }) = next.as_ref() {
                let data = libc::CMSG_DATA(next);
                if (cmsg_level, cmsg_type) == (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) {
                    let libc::ucred { pid, uid, .. } = data.cast::<libc::ucred>().read_unaligned();
                    (datagram.user, datagram.process) = (Some(uid), (pid > 0).then_some(pid));
                } else if (cmsg_level, cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                    for index in 0..(cmsg_len - libc::CMSG_LEN(0) as usize) / size_of::<RawFd>() {
                        datagram.file =
                            Some(OwnedFd::from_raw_fd(data.cast::<RawFd>().add(index).read_unaligned()));
                    }
                }
                next = libc::CMSG_NXTHDR(&raw const message, next);
            }
        }
        Some(datagram)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.file.is_some() && self.origin.is_here() {
            let _ = fs::remove_file(self.name.socket_file());
        }
    }
}

fn unbound() -> Result<OwnedFd, Errno> {
    let _stdio = StdioGuard::new();
    net::socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )
}
