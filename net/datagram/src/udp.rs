//! What the `udp` provider does not say about the sockets that it runs on.

use std::{fs, path::Path};

use corewire_btl::StdioGuard;
use corewire_fabric::Info;

/// Linux's default for the receive buffer of a socket.
const DEFAULT_BUFFER: usize = 212_992;
/// The kernel keeps a packet in a block whose size is a power of two, and takes at most this much of it.
const IN_BLOCK: usize = 512;
/// What it charges for a packet beside its block.
const BESIDE_BLOCK: usize = 256;

fn read_number(file: impl AsRef<Path>) -> Option<usize> {
    let _stdio = StdioGuard::new();
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The longest packet that IP does not cut up, and of which a socket holds `window`.
pub fn longest_packet(info: &Info, window: usize) -> usize {
    let headers = if info.ip().is_some_and(|ip| ip.is_ipv6()) { 48 } else { 28 };
    let mtu = read_number(Path::new("/sys/class/net").join(info.device()).join("mtu"));
    let buffer = read_number("/proc/sys/net/core/rmem_default").unwrap_or(DEFAULT_BUFFER);
    longest_fitting(buffer, window).min(mtu.map_or(usize::MAX, |mtu| mtu.saturating_sub(headers)))
}

fn longest_fitting(buffer: usize, window: usize) -> usize {
    // Up to a quarter of the buffer may still be charged for packets that have been read.
    let block = (buffer / 4 * 3 / window).saturating_sub(BESIDE_BLOCK);
    block.checked_ilog2().map_or(0, |log| (1_usize << log).saturating_sub(IN_BLOCK))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_buffer_takes_a_window_of_ethernet_frames_and_a_larger_one_jumbo_frames() {
        assert!((1472..2048).contains(&longest_fitting(DEFAULT_BUFFER, 64)));
        assert!(longest_fitting(2 << 20, 64) >= 8972);
        assert_eq!(longest_fitting(4096, 255), 0);
    }
}
