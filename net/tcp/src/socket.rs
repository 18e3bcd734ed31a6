//! A TCP socket that never blocks, raises no signal, and stays out of child processes.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    ptr::NonNull,
    time::Duration,
};

use corewire_btl::fork::Uninherited;
use libc::c_int;
use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt},
};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// For so many seconds the kernel keeps a caller that has said nothing to itself, at no cost in descriptors.
const DEFER_ACCEPT: c_int = 3;

#[derive(Debug)]
pub struct Socket(Uninherited);

impl Socket {
    fn new(ip: IpAddr) -> io::Result<Self> {
        let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        Uninherited::new(|| Ok(net::socket_with(family, SocketType::STREAM, FLAGS, None)?)).map(Self)
    }

    fn bound(ip: IpAddr) -> io::Result<(Self, SocketAddr)> {
        let socket = Self::new(ip)?;
        net::bind(&socket, &SocketAddr::new(ip, 0))?;
        let endpoint = net::getsockname(&socket)?.try_into()?;
        Ok((socket, endpoint))
    }

    /// Listens at a port that the kernel picks.
    pub fn listen(ip: IpAddr) -> io::Result<(Self, SocketAddr)> {
        let (socket, endpoint) = Self::bound(ip)?;
        socket.hint(libc::TCP_DEFER_ACCEPT, DEFER_ACCEPT);
        net::listen(&socket, c_int::MAX)?;
        Ok((socket, endpoint))
    }

    /// Starts to connect.
    pub fn dial(endpoint: SocketAddr) -> io::Result<Self> {
        Self::new(endpoint.ip())?.connect(endpoint)
    }

    /// A socket that reads what it writes. Nobody else can be at its other end, so it needs no handshake.
    pub fn mirror(ip: IpAddr) -> io::Result<Self> {
        Self::bound(ip).and_then(|(socket, endpoint)| socket.connect(endpoint))
    }

    fn connect(self, endpoint: SocketAddr) -> io::Result<Self> {
        sockopt::set_tcp_nodelay(&self, true)?;
        match net::connect(&self, &endpoint) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(self),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn accept(&self) -> io::Result<Self> {
        let socket = Self(Uninherited::new(|| Ok(net::accept_with(self, FLAGS)?))?);
        sockopt::set_tcp_nodelay(&socket, true)?;
        Ok(socket)
    }

    /// Takes over an `accepted` one, if at least `LEN` bytes have come.
    pub fn adopt<const LEN: usize>(accepted: &mut Option<Uninherited>) -> Option<Self> {
        let is_ready = |socket: &mut Uninherited| {
            net::recv(&*socket, &mut [0; LEN], RecvFlags::PEEK).is_ok_and(|(len, _)| len == LEN)
                && sockopt::set_tcp_nodelay(&*socket, true).is_ok()
        };
        accepted.take_if(is_ready).map(Self)
    }

    /// Whether a dial has got through.
    pub fn is_connected(&self) -> io::Result<bool> {
        sockopt::socket_error(self)??;
        Ok(self.far_end().is_some())
    }

    pub fn far_end(&self) -> Option<SocketAddr> {
        net::getpeername(self).ok()??.try_into().ok()
    }

    /// Returns how many bytes the kernel has taken, which may be none.
    #[inline]
    pub fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        match net::send(self, bytes, SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            sent => Ok(sent?),
        }
    }

    /// As [`write`](Self::write). A part may lie in a region, to which no reference may be made.
    ///
    /// # Safety
    ///
    /// The parts are readable.
    pub unsafe fn write_parts<const N: usize>(&self, parts: [NonNull<[u8]>; N]) -> io::Result<usize> {
        let mut parts = parts.map(|part| libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len() });
        // SAFETY: zeroes are a valid `msghdr`, and the caller's promise.
        or_nothing(unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), N as _);
            libc::sendmsg(self.as_fd().as_raw_fd(), &message, libc::MSG_NOSIGNAL)
        })
    }

    /// Returns how many bytes have come, which may be none. The end of the stream is an error.
    ///
    /// # Safety
    ///
    /// `room` is writable and not empty. It may lie in a region.
    #[inline]
    pub unsafe fn read(&self, room: NonNull<[u8]>) -> io::Result<usize> {
        // SAFETY: the caller's promise.
        match unsafe { libc::recv(self.as_fd().as_raw_fd(), room.as_ptr().cast(), room.len(), 0) } {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            result => or_nothing(result),
        }
    }

    /// Makes reads give what has come, and then the end of the stream.
    pub fn shut(&self) {
        let _ = net::shutdown(self, Shutdown::Both);
    }

    /// Makes the drop a reset, which leaves no port waiting out `TIME_WAIT` at either end.
    pub fn reset_on_drop(&self) {
        let _ = sockopt::set_socket_linger(self, Some(Duration::ZERO));
    }

    /// How many of the bytes that were written the peer's kernel has not acknowledged.
    pub fn unacknowledged(&self) -> u64 {
        let mut owed: c_int = 0;
        // SAFETY: this request writes one integer.
        unsafe { libc::ioctl(self.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut owed) };
        owed as u64
    }

    /// Sets a TCP option that the transport can do without, and that a kernel may lack.
    pub fn hint(&self, option: c_int, value: c_int) {
        let (descriptor, len) = (self.as_fd().as_raw_fd(), size_of_val(&value) as libc::socklen_t);
        // SAFETY: the value is as long as stated.
        unsafe { libc::setsockopt(descriptor, libc::IPPROTO_TCP, option, (&raw const value).cast(), len) };
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What a call has returned, where one that would have had to wait counts as moving no bytes.
#[inline]
fn or_nothing(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).or_else(|_| match io::Error::last_os_error() {
        cause if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => Ok(0),
        cause => Err(cause),
    })
}

/// An error in words for people.
pub fn explain(cause: &io::Error) -> String {
    match cause.raw_os_error() {
        Some(libc::EMFILE) => "this process has no descriptor left (raise ulimit -n)".to_owned(),
        Some(libc::ETIMEDOUT) => "there was no answer within COREWIRE_SILENCE".to_owned(),
        None if cause.kind() == io::ErrorKind::UnexpectedEof => "the other end hung up".to_owned(),
        _ => cause.to_string(),
    }
}
