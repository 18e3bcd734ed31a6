//! Stream sockets of any family that never block, raise no signal, and stay out of child processes.

use std::{
    fs::{self, Permissions},
    io,
    net::SocketAddr,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use corewire_btl::fork::{Origin, Uninherited};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrAny, SocketFlags, SocketType, sockopt},
    process,
};

use super::{
    frame::{self, Decoder, Refusal},
    name::Name,
};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

fn socket_for(address: &SocketAddrAny) -> io::Result<Uninherited> {
    Uninherited::new(|| Ok(net::socket_with(address.address_family(), SocketType::STREAM, FLAGS, None)?))
}

/// A connection that carries frames.
#[derive(Debug)]
pub struct Stream {
    socket: Uninherited,
    decoder: Decoder,
}

impl Stream {
    /// Starts to connect.
    pub fn dial(address: &SocketAddrAny) -> io::Result<Self> {
        let socket = socket_for(address)?;
        match net::connect(&socket, address) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(socket.into()),
            Err(Errno::AGAIN) => Err(io::Error::other("too many clients are waiting there")),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Whether a dial has got through.
    pub fn is_connected(&self) -> io::Result<bool> {
        sockopt::socket_error(self)??;
        Ok(net::getpeername(self).is_ok())
    }

    /// The other end, if this is TCP.
    pub fn far_end(&self) -> Option<SocketAddr> {
        net::getpeername(self).ok()??.try_into().ok()
    }

    /// Whether this is a Unix socket, and the other end belongs to this process's user.
    pub fn is_same_user(&self) -> bool {
        let mut far = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
        let (socket, mut len) = (self.as_fd().as_raw_fd(), size_of_val(&far) as libc::socklen_t);
        // SAFETY: the value is as long as stated. rustix cannot represent the PID 0 of a process in another namespace.
        unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut far).cast(), &raw mut len)
        };
        far.uid == process::geteuid().as_raw()
    }

    /// Has the kernel end a TCP connection whose other host has gone.
    pub fn keep_alive(&self) {
        const IDLE: Duration = Duration::from_secs(120);
        let _ =
            sockopt::set_tcp_keepidle(self, IDLE).and_then(|()| sockopt::set_socket_keepalive(self, true));
    }

    /// Whether the first byte has come, and starts no frame.
    pub fn is_foreign(&self) -> bool {
        let mut first = [frame::MAGIC];
        net::recv(self, &mut first, RecvFlags::PEEK).is_ok() && first != [frame::MAGIC]
    }

    /// The sides take turns, so a frame always fits.
    pub fn send(&self, frame: Result<&[u8], Refusal>) -> io::Result<()> {
        let bytes = frame::encode(frame);
        match net::send(self, &bytes, SendFlags::NOSIGNAL)? {
            len if len == bytes.len() => Ok(()),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }

    /// See [`Decoder::next`].
    pub fn receive(&mut self, longest: usize) -> io::Result<Option<Vec<u8>>> {
        self.decoder.next(longest, |room| Ok(rustix::io::read(&self.socket, room)?))
    }

    /// Whether part of a frame has been read.
    pub fn has_begun(&self) -> bool {
        self.decoder.has_begun()
    }

    pub fn into_socket(self) -> Uninherited {
        self.socket
    }
}

impl From<Uninherited> for Stream {
    fn from(socket: Uninherited) -> Self {
        Self { socket, decoder: Decoder::default() }
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A socket that listens.
#[derive(Debug)]
pub struct Listener {
    /// First, so that it goes while no other server would take it for stale, and make its own.
    _file: Option<SocketFile>,
    socket: Uninherited,
    /// As it is bound.
    pub name: Name,
}

impl Listener {
    /// Listens at the first of the `addresses` of `name` that it can. A path `is_for_all` users, or only for this one.
    pub fn bind(name: &Name, addresses: super::name::Addresses, is_for_all: bool) -> io::Result<Self> {
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in addresses? {
            outcome = Self::bind_at(name, &address, is_for_all);
            if !outcome.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::AddrNotAvailable) {
                break;
            }
        }
        outcome
    }

    fn bind_at(name: &Name, address: &SocketAddrAny, is_for_all: bool) -> io::Result<Self> {
        let socket = socket_for(address)?;
        let (file, name) = if let Name::Path(path) = name {
            if is_stale(path, address) {
                fs::remove_file(path)?;
            }
            net::bind(&socket, address)?;
            let file = SocketFile::at(path)?;
            fs::set_permissions(path, Permissions::from_mode(if is_for_all { 0o666 } else { 0o600 }))?;
            (Some(file), name.clone())
        } else {
            // A server that restarts finds its last connections still on the port.
            sockopt::set_socket_reuseaddr(&socket, true)?;
            if address.address_family() == AddressFamily::INET6 {
                sockopt::set_ipv6_v6only(&socket, false)?;
            }
            net::bind(&socket, address)?;
            (None, Name::Ip(net::getsockname(&socket)?.try_into()?))
        };
        net::listen(&socket, i32::MAX)?;
        Ok(Self { _file: file, socket, name })
    }

    pub fn accept(&self) -> io::Result<Stream> {
        Uninherited::new(|| Ok(net::accept_with(self, FLAGS)?)).map(Stream::from)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Whether `path` is a socket that a server has left as it was killed.
fn is_stale(path: &Path, address: &SocketAddrAny) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && Stream::dial(address).is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}

/// Removes a listener's file, unless another has taken its place.
#[derive(Debug)]
struct SocketFile {
    path: PathBuf,
    inode: (u64, u64),
    origin: Origin,
}

impl SocketFile {
    fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { path: std::path::absolute(path)?, inode: inode_of(path)?, origin: Origin::here() })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.origin.is_here() && inode_of(&self.path).is_ok_and(|inode| inode == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn inode_of(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}
