"""The programs in cases/, which hold the provider to libfabric's manual."""

import functools
import socket
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from libraries import C_FLAGS, INTEL_LIBFABRIC, LIBFABRIC_2, SYSTEM_LIBFABRIC, Libfabric, built
from processes import (
    EVERYTHING,
    EXEC,
    ONE_HOST,
    PLACEMENTS,
    TWO_HOSTS,
    Outcome,
    Placement,
    Process,
    finish_all,
    on,
)
from variants import Variants

# Most of a case's time is spent asleep, while libfabric loads.
AT_ONCE = 6
TRAFFIC = "a_message_of_any_size_arrives_whole"


@functools.cache
def program() -> Path:
    sources = sorted(Path(__file__).with_name("cases").glob("*.c"))
    subprocess.run(["cc", *C_FLAGS, *sources, "-lfabric", "-o", built("cases")], check=True)
    return built("cases")


def run_case(name: str, hosts: tuple[str, ...], variables: Mapping[str, str]) -> Outcome:
    first, second = socket.socketpair()
    with first, second:
        processes = [
            Process(on(host, *EXEC, program(), name, str(rank)), variables, channel=(first, second)[rank])
            for rank, host in enumerate(hosts)
        ]
    return finish_all(processes)


class Manual(Variants):
    pass


@Manual.each([SYSTEM_LIBFABRIC, LIBFABRIC_2, *[INTEL_LIBFABRIC] * EVERYTHING], PLACEMENTS)
def test_every_case_passes(libfabric: Libfabric, placement: Placement) -> None:
    listed = map(str.split, subprocess.check_output([program()], text=True).splitlines())
    cases = {
        name: placement.hosts[: int(count)] for name, count in listed if count == "2" or placement == ONE_HOST
    }
    variables = libfabric.variables()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        outcomes = dict(
            zip(cases, pool.map(lambda name: run_case(name, cases[name], variables), cases), strict=True)
        )
    failures = [f"{name}: {outcome}" for name, outcome in outcomes.items() if outcome.status]
    assert not failures, "\n".join(failures)
    outcomes[TRAFFIC].check_carried(placement.transport, 2)


@Manual.each([SYSTEM_LIBFABRIC, LIBFABRIC_2])
def test_the_ofi_transport_never_chooses_the_provider_that_it_is_part_of(libfabric: Libfabric) -> None:
    variables = libfabric.variables() | {"COREWIRE_OFI_PROVIDER": "corewire"}
    run_case(TRAFFIC, TWO_HOSTS.hosts, variables).check_carried("tcp", 2)
