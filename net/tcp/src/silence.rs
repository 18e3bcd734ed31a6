//! Death by silence: the peer's kernel was asked, and has not answered for `COREWIRE_SILENCE`.
//!
//! An idle connection is left to keepalive. That stops while anything written is unacknowledged, and the kernel
//! then tries for a quarter of an hour. `TCP_USER_TIMEOUT` would shorten that, but it also kills a live peer that
//! is not reading, so it serves only the handshake, which cannot fill a window. After that a [`Vigil`] decides.

use std::{
    io,
    time::{Duration, Instant},
};

use rustix::net::sockopt;

use crate::socket::Socket;

/// Since Linux 6.15. Without it the kernel may wait two minutes between tries.
const TCP_RTO_MAX_MS: libc::c_int = 44;
/// The most seconds that the keepalive options take.
const LONGEST: u64 = 32_767;

#[derive(Clone, Copy, Debug)]
pub struct Silence(pub Duration);

impl Silence {
    /// How often to look at what is overdue.
    pub fn tick(self) -> Duration {
        self.0 / 8
    }

    /// Sets up a new socket.
    pub fn begin_handshake(self, socket: &Socket) -> io::Result<()> {
        let seconds = self.0.as_secs_f64().ceil() as u64;
        let (idle, interval) = (seconds.div_ceil(2).min(LONGEST), seconds.div_ceil(8));
        sockopt::set_tcp_keepidle(socket, Duration::from_secs(idle))?;
        sockopt::set_tcp_keepintvl(socket, Duration::from_secs(interval))?;
        sockopt::set_tcp_keepcnt(socket, (seconds - idle).div_ceil(interval).max(1) as u32)?;
        sockopt::set_socket_keepalive(socket, true)?;
        socket.hint(TCP_RTO_MAX_MS, (self.0 / 4).as_millis().clamp(1000, 120_000) as libc::c_int);
        socket.hint(libc::TCP_USER_TIMEOUT, self.0.as_millis() as libc::c_int);
        Ok(())
    }

    pub fn end_handshake(self, socket: &Socket) {
        socket.hint(libc::TCP_USER_TIMEOUT, 0);
    }
}

/// What the kernel says of a connection with bytes that are unacknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// How long ago the peer last acknowledged anything, even a probe of its closed window.
    heard: Duration,
    /// The retransmissions and probes that have brought no advance.
    tries: u32,
}

impl Reading {
    pub fn of(socket: &Socket) -> Self {
        let info = socket.info();
        Self {
            heard: Duration::from_millis(info.tcpi_last_ack_recv.into()),
            tries: u32::from(info.tcpi_retransmits) + u32::from(info.tcpi_probes),
        }
    }
}

/// The watch over such a connection. It holds when it last knew the peer to be alive, and the tries by then.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vigil(Option<(Instant, u32)>);

impl Vigil {
    /// Whether the peer is dead. The time alone does not show it, since probes of a closed window grow rare. Nor
    /// does one try, which may be lost or still on its way.
    pub fn is_over(&mut self, now: Instant, Reading { heard, tries }: Reading, silence: Silence) -> bool {
        match self.0 {
            Some((since, before)) if heard >= now - since && tries >= before => {
                now - since >= silence.0 && tries >= before + 2
            }
            _ => {
                self.0 = Some((now, tries));
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the peer is found dead. `kernel` gives the seconds since an answer, and the tries.
    fn verdict(kernel: impl Fn(u64) -> (u64, u32)) -> Option<u64> {
        let (start, mut vigil) = (Instant::now(), Vigil::default());
        (0..1000).find(|&second| {
            let (heard, tries) = kernel(second);
            let reading = Reading { heard: Duration::from_secs(heard), tries };
            vigil.is_over(start + Duration::from_secs(second), reading, Silence(Duration::from_secs(60)))
        })
    }

    #[test]
    fn a_cut_link_is_found_after_the_silence_however_long_it_was_idle_before() {
        assert_eq!(verdict(|second| (500 + second, (second + 1).ilog2())), Some(60));
    }

    #[test]
    fn a_peer_that_reads_nothing_and_answers_rare_probes_lives_even_if_every_other_one_is_lost() {
        assert_eq!(verdict(|second| (second % 120, 0)), None);
        assert_eq!(verdict(|second| (second % 240, (second % 240 / 120) as u32)), None);
    }

    #[test]
    fn a_peer_that_answers_without_taking_what_is_sent_again_lives() {
        assert_eq!(verdict(|second| (second % 120, (second / 120) as u32)), None);
    }

    #[test]
    fn a_link_that_is_cut_while_the_window_is_closed_is_found_at_the_second_probe() {
        assert_eq!(verdict(|second| (second, (second / 120) as u32)), Some(240));
    }
}
