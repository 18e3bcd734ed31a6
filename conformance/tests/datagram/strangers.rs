//! Packets from a program that is no part of the job.

use std::{
    fs,
    net::{SocketAddr, UdpSocket},
    os::fd::{BorrowedFd, RawFd},
};

use corewire_conformance::{
    Outcome, Seat,
    letters::{noise, scatter},
};
use rustix::net::{SocketType, getsockname, sockopt};

use crate::peers::exchange;

/// Where this process's UDP sockets are bound.
fn own_ports() -> Outcome<Vec<SocketAddr>> {
    let port = |entry: fs::DirEntry| {
        // SAFETY: it is open, and no other thread closes descriptors.
        let socket = unsafe { BorrowedFd::borrow_raw(entry.file_name().to_str()?.parse::<RawFd>().ok()?) };
        let name =
            getsockname(socket).ok().filter(|_| sockopt::socket_type(socket) == Ok(SocketType::DGRAM))?;
        SocketAddr::try_from(name).ok()
    };
    Ok(fs::read_dir("/proc/self/fd")?.flatten().filter_map(port).collect())
}

/// Each rank plays the stranger to its own two endpoints, in the midst of real traffic.
pub fn their_packets_are_counted_and_harm_nothing(seat: &Seat<'_>) -> Outcome {
    let (context, ports) = (seat.join()?, own_ports()?);
    assert!(ports.len() == 2 && ports.iter().all(|port| port.ip().is_loopback()), "{ports:?}");
    let stranger = UdpSocket::bind((ports[0].ip(), 0))?;
    exchange(&context, seat.partner(), || {
        for number in 0..400 {
            let mut packet =
                noise(number, [0, 7, 24, 56, 224, 512, 1472, 9000][scatter(number) as usize % 8]);
            // Most start as a real packet does.
            packet.iter_mut().take(1).for_each(|kind| *kind %= 14);
            // A full socket drops it.
            while seat.counter(&context, "strays")? <= number {
                stranger.send_to(&packet, ports[number as usize % 2])?;
                context.flush_received()?;
            }
        }
        Ok(())
    })?;
    seat.finish(context)
}
