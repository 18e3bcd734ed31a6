//! Tells from the kernel's own record whether the host at the other end of a TCP connection has stopped answering.

use std::{
    mem,
    os::fd::RawFd,
    time::{Duration, Instant},
};

use nix::libc;

/// What the kernel says of a connection with bytes that are unacknowledged.
#[derive(Clone, Copy, Debug)]
pub struct TcpInfo {
    /// How long ago the peer last acknowledged anything, even a probe of its closed window.
    heard: Duration,
    /// The retransmissions and probes that have brought no advance.
    tries: u32,
}

impl TcpInfo {
    /// Asks the kernel. What it does not tell is 0.
    pub fn of(socket: RawFd) -> Self {
        let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: the struct is all integers, and the kernel writes at most `len` bytes of it.
        let info = unsafe {
            let mut info: libc::tcp_info = mem::zeroed();
            libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len);
            info
        };
        Self {
            heard: Duration::from_millis(info.tcpi_last_ack_recv.into()),
            tries: u32::from(info.tcpi_retransmits) + u32::from(info.tcpi_probes),
        }
    }

    /// Whether the kernel has had to try again, and has no answer yet.
    pub fn is_overdue(self) -> bool {
        self.tries > 0
    }
}

/// Watches such a connection. It holds when it last knew the peer to be alive, and the tries by then.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watchdog(Option<(Instant, u32)>);

impl Watchdog {
    /// Whether the peer is dead. The time alone does not show it, since probes of a closed window grow rare. Nor
    /// does one try, which may be lost or still on its way.
    pub fn has_expired(
        &mut self,
        now: Instant,
        TcpInfo { heard, tries }: TcpInfo,
        silence: Duration,
    ) -> bool {
        match self.0 {
            Some((since, before)) if heard >= now - since && tries >= before => {
                now - since >= silence && tries >= before + 2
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
        let (start, mut watchdog) = (Instant::now(), Watchdog::default());
        (0..1000).find(|&second| {
            let (heard, tries) = kernel(second);
            let info = TcpInfo { heard: Duration::from_secs(heard), tries };
            watchdog.has_expired(start + Duration::from_secs(second), info, Duration::from_secs(60))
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
