//! Death by silence: the peer's kernel was asked, and has not answered for `COREWIRE_SILENCE`.
//!
//! An idle connection is left to keepalive. That stops while anything written is unacknowledged, and the kernel
//! then tries for a quarter of an hour. `TCP_USER_TIMEOUT` would shorten that, but it also kills a live peer that
//! is not reading, so it serves only the handshake, which cannot fill a window. After that a
//! [`Watchdog`](corewire_wire::Watchdog) decides.

use std::{io, time::Duration};

use rustix::net::sockopt;

use crate::socket::Socket;

/// Since Linux 6.15. Without it the kernel may wait two minutes between tries.
const TCP_RTO_MAX_MS: libc::c_int = 44;
/// The most seconds that the keepalive options take.
const LONGEST: u64 = 32_767;
/// How often to look at what is overdue, within the silence limit.
pub const TICKS: u32 = 8;

/// Sets up a new socket.
pub fn begin_handshake(socket: &Socket, silence: Duration) -> io::Result<()> {
    let seconds = silence.as_secs() + u64::from(silence.subsec_nanos() > 0);
    let (idle, interval) = (seconds.div_ceil(2).min(LONGEST), seconds.div_ceil(8));
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(idle))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(interval))?;
    sockopt::set_tcp_keepcnt(socket, (seconds - idle).div_ceil(interval).max(1) as u32)?;
    sockopt::set_socket_keepalive(socket, true)?;
    socket.hint(TCP_RTO_MAX_MS, (silence / 4).as_millis().clamp(1000, 120_000) as libc::c_int);
    socket.hint(libc::TCP_USER_TIMEOUT, silence.as_millis() as libc::c_int);
    Ok(())
}

pub fn end_handshake(socket: &Socket) {
    socket.hint(libc::TCP_USER_TIMEOUT, 0);
}
