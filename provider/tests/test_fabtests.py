"""libfabric's own tests, for all that the provider advertises. scripts/install-fabtests builds them."""

import re
import socket
from pathlib import Path

from libraries import LIBFABRIC_2, SYSTEM_LIBFABRIC, Libfabric
from processes import EVERYTHING, EXEC, ONE_HOST, PLACEMENTS, ROOT, Placement, on, run, serve
from variants import Variants

PROGRAMS = ROOT / "target/fabtests"
LIBFABRICS = [SYSTEM_LIBFABRIC, LIBFABRIC_2] if EVERYTHING else []
PORT = socket.ntohs(8228)  # fi_multinode has no option for it, and leaves out its own htons

UNITS = ["fi_cntr_test", "fi_cq_test", "fi_dom_test -n 2", "fi_eq_test", "fi_mr_test"]
# -U asks for FI_DELIVERY_COMPLETE, -v or -V checks the data, and -W saves a gigabyte of buffers.
PAIRS = [
    "fi_av_xfer -e rdm",
    "fi_bw -e rdm -v -T 1",
    "fi_bw -e rdm -v -T 1 -U",
    "fi_cq_data -e rdm",
    "fi_inj_complete -e rdm",
    "fi_inj_complete -e rdm -SR",
    "fi_multi_mr -e rdm -V",
    "fi_multi_recv -e rdm -I 5 -v",
    "fi_rdm",
    "fi_rdm -U",
    "fi_rdm_atomic -I 5 -o all",
    "fi_rdm_atomic -I 5 -o all -U",
    "fi_rdm_cntr_pingpong -I 5 -W 4",
    "fi_rdm_pingpong -I 5 -W 4 -v",
    "fi_rdm_pingpong -I 5 -W 4 -v -U",
    "fi_rdm_pingpong -I 5 -W 4 -c sread",
    "fi_rdm_pingpong -I 5 -W 4 -c fd",
    "fi_rdm_rma_event",
    "fi_rdm_tagged_bw -I 5 -W 4 -v",
    "fi_rdm_tagged_bw -I 5 -W 4 -v -U",
    "fi_rdm_tagged_peek",
    "fi_rdm_tagged_pingpong -I 5 -W 4 -v",
    "fi_rdm_tagged_pingpong -I 5 -W 4 -v -U",
    "fi_recv_cancel -e rdm -V",
    "fi_resmgmt_test -e rdm",
    "fi_resmgmt_test -e rdm -t",
    "fi_rma_bw -e rdm -I 5 -W 4 -o read",
    "fi_rma_bw -e rdm -I 5 -W 4 -o write",
    "fi_rma_bw -e rdm -I 5 -W 4 -o write -U",
    "fi_rma_bw -e rdm -I 5 -W 4 -o writedata",
    "fi_unexpected_msg -e rdm -I 10",
    "fi_unmap_mem -e rdm",
]


def command(line: str) -> list[str]:
    return [*EXEC, *f"{PROGRAMS}/{line} -p corewire".split()]


class Fabtests(Variants):
    pass


@Fabtests.each(LIBFABRICS, UNITS)
def test_unit(libfabric: Libfabric, line: str) -> None:
    run(command(line), libfabric.variables()).check_passed()


@Fabtests.each(LIBFABRICS)
def test_getinfo_fails_only_to_resolve_a_node_to_a_name(libfabric: Libfabric) -> None:
    outcome = run(command("fi_getinfo_test"), libfabric.variables())
    failed = re.findall(r"Running (\w+) .*FAIL: (.*)", outcome.output)
    reason = "destination addrlen not set"
    assert failed == [("getinfo_no_hints5", reason), ("getinfo_src_dest1", reason)], outcome
    assert "Summary: 2 tests failed" in outcome.output, outcome


@Fabtests.each(LIBFABRICS, PLACEMENTS, PAIRS)
def test_pair(libfabric: Libfabric, placement: Placement, line: str) -> None:
    # With -E the two exchange their names through a socket.
    server = [*command(line), f"-E={PORT}"]
    client = on(placement.hosts[1], *server, "host0")
    serve(server, PORT, [client], libfabric.variables()).check_carried(placement.transport, 2)


@Fabtests.each(LIBFABRICS, PLACEMENTS, ["msg", "rma"])
def test_multinode(libfabric: Libfabric, placement: Placement, kind: str) -> None:
    rank = [*command(f"fi_multinode -C {kind} -n 3 -I 5"), "-s", "host0"]
    others = [on(host, *rank) for host in placement.hosts]
    serve(rank, PORT, others, libfabric.variables()).check_carried(placement.transport, 3)


@Fabtests.each(LIBFABRICS, [ONE_HOST])
def test_ubertest(libfabric: Libfabric, placement: Placement) -> None:
    server = [*EXEC, str(PROGRAMS / "fi_ubertest"), "-x", "-q", str(PORT)]
    client = on(placement.hosts[1], *server, "-u", Path(__file__).with_name("ubertest.config"), "host0")
    outcome = serve(server, PORT, [client], libfabric.variables())
    outcome.check_carried(placement.transport, 2)
    # Its status leaves out some kinds of failure.
    assert set(re.findall(r"Ending test .*, result: (.*)", outcome.output)) == {"Success"}, outcome
