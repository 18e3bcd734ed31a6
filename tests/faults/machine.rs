//! More ranks than CPUs, and hosts whose addresses mislead. The speeds are figures of `corewire-bench sharing`.

use super::programs::{beside_shm, build, name, path};
use crate::{
    harness::{Run, Transport, is_full_matrix, job, on_every_transport},
    launch::on_head,
};

fn a_token_ring_of_eight_ranks_on_two_cpus_loses_no_wake_up(transport: Transport) {
    let (program, laps) = (build("ring"), if is_full_matrix() { "3000" } else { "300" });
    // The tick would make up for a lost wake-up.
    for spin in
        ["0", ""].into_iter().take(if is_full_matrix() || transport == Transport::Shm { 2 } else { 1 })
    {
        let settings = [("COREWIRE_SHM_TICK", "1 h"), ("COREWIRE_SPIN", spin)];
        job(8).arg(program.path()).arg(laps).envs(transport.variables()).envs(settings).succeed();
    }
}
on_every_transport!(a_token_ring_of_eight_ranks_on_two_cpus_loses_no_wake_up);

/// Each host's name resolves to loopback, and its docker0 has a carrier, as a running container would give it. The
/// kernel may take a second to say so.
const MISLEADING: &str = "printf '127.0.0.1 localhost host0 host1\\n' >/etc/hosts
    for host in host0 host1; do hosts on $host ip -batch - <<END
        link add docker0 type bridge
        link add inner master docker0 up type veth peer name container
        link set container up
        address add 172.17.0.1/16 dev docker0
        link set docker0 up
END
    done
    for host in host0 host1; do
        until hosts on $host ip link show docker0 | grep -q 'state UP'; do sleep 0.05; done
    done";

fn a_bridge_with_one_address_everywhere_is_passed_over_or_named(network: Transport) {
    let program = build("all_pairs");
    let on = |interfaces| {
        let mut job = on_head(&format!("{MISLEADING}\nhosts ranks 1 \"$0\""));
        job.arg(program.path()).envs(beside_shm(network)).env("COREWIRE_INTERFACES", interfaces);
        job
    };
    // Only tcp has more than one address to try.
    for interfaces in ["", "docker0,eth0"].into_iter().take(if network == Transport::Tcp { 2 } else { 1 }) {
        let report = on(interfaces).succeed().stdout;
        assert!(path(&report, 0, 1).starts_with(&name(network)), "{report}");
    }
    let report = on("^docker0").succeed().stdout;
    assert!(path(&report, 0, 1).starts_with(&name(network)), "{report}");
    let complaints = on("docker0").fail(1, "172.17.0.1").stderr;
    assert!(complaints.contains("CW_ERROR_UNREACHABLE"), "{complaints}");
}
on_every_transport!(a_bridge_with_one_address_everywhere_is_passed_over_or_named: tcp Tcp, ofi Ofi, datagram Datagram);
