//! Puts each of two ranks on a host of its own: a network namespace, with two cables to the other's.

use std::{env, io, os::unix::process::CommandExt, process::Command};

use corewire_conformance::{Outcome, Seat};
use rustix::thread::{UnshareFlags, unshare_unsafe};

fn unshare() -> io::Result<()> {
    // SAFETY: this flag leaves the table of descriptors as it is.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?)
}

pub fn are_allowed() -> bool {
    // SAFETY: the hook makes one system call.
    unsafe { Command::new("true").pre_exec(unshare).status().is_ok() }
}

/// Runs `ip` on this rank's host.
pub fn ip(arguments: &str) -> Outcome<String> {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH")?);
    let output = Command::new("ip").env("PATH", path).args(arguments.split(' ')).output()?;
    assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Rank r gets `eth1` with 10.1.0.(r+1) and fd00:1::(r+1), and likewise `eth2`.
pub fn enter(seat: &Seat<'_>) -> Outcome {
    unshare()?;
    seat.publish(&format!("host-{}", seat.index), std::process::id().to_string())?;
    let other = String::from_utf8(seat.fetch(&format!("host-{}", seat.partner().0))?)?;
    let cable = seat.index + 1;
    ip(&format!("link add eth{cable} type veth peer name eth{cable} netns {other}"))?;
    seat.meet("cabled")?;
    ip("link set lo up")?;
    for cable in [1, 2] {
        ip(&format!("address add 10.{cable}.0.{}/24 dev eth{cable}", seat.index + 1))?;
        ip(&format!("address add fd00:{cable}::{}/64 dev eth{cable} nodad", seat.index + 1))?;
        ip(&format!("link set eth{cable} up"))?;
    }
    // A link drops its packets until the kernel has got round to starting it.
    while ip("-brief link show")?.matches(" UP ").count() < 2 {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    seat.meet("up")
}

/// Adds `bridge0`, which has this address and leads nowhere.
pub fn add_bridge(address: &str) -> Outcome {
    ip("link add bridge0 up type bridge")?;
    ip(&format!("address add {address} dev bridge0")).map(drop)
}
