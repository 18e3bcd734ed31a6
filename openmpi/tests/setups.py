"""The ways to start a job that the outside suites are run in, and the control that each is held against."""

import os
import shlex
import subprocess
import sys
import unittest
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from jobs import COREWIRE, NETWORKS, NO_SINGLE_COPY, SERIES, TWO_HOSTS

SCRIPTS = Path(__file__).parents[2] / "scripts"
# Open MPI never sleeps, and the machine may be busy with other work.
ANY_MACHINE = [
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "none",
    "--mca",
    "mpi_yield_when_idle",
    "1",
]


@dataclass(frozen=True)
class Setup:
    transport: str = "shm"  # or one of NETWORKS, between two test hosts
    btl: bool = False
    single_copy: bool = True

    def __str__(self) -> str:
        manner = f"over {self.transport}" if self.single_copy else "without single copy"
        return f"{manner} with the {'BTL' if self.btl else 'PML'}"

    def variables(self) -> dict[str, str]:
        return NETWORKS.get(self.transport, {}) | ({} if self.single_copy else NO_SINGLE_COPY)

    def launcher(self) -> list[str]:
        return self.placed([*COREWIRE, "--btl"] if self.btl else COREWIRE)

    def control(self, *options: str) -> list[str]:
        """Open MPI's shared memory, with TCP for other hosts and for spawned jobs."""
        btls = {4: "self,vader,tcp", 5: "self,sm,tcp"}[SERIES]
        interface = "lo" if self.transport == "shm" else "eth0"
        settings = ["--mca", "pml", "ob1", "--mca", "btl", btls, "--mca", "btl_tcp_if_include", interface]
        return self.placed(["mpirun", *settings, *options])

    def placed(self, mpirun: Sequence[str]) -> list[str]:
        """Ranks take the hosts in turn, so that a job of any size uses the network."""
        if self.transport == "shm":
            return list(mpirun)
        return [*TWO_HOSTS, *mpirun, "--host", "host0:64,host1:64", "--map-by", "node"]

    def run_suite(self, script: str, arguments: Sequence[str], *, one_sided: bool) -> None:
        """Runs scripts/mpi4py-suite or scripts/mpich-suite, which has a watchdog for each job."""
        controls = [self.control()]
        # 4.1's usual one-sided component crashes on some programs.
        if one_sided and SERIES == 4:
            controls.append(self.control("--mca", "osc", "pt2pt,sm"))
        command = [sys.executable, str(SCRIPTS / script), *arguments, f"--transport={self.transport}"]
        command.append(f"--launcher={shlex.join([*self.launcher(), *ANY_MACHINE])}")
        command += [f"--control={shlex.join([*control, *ANY_MACHINE])}" for control in controls]
        done = subprocess.run(
            command, env=os.environ | self.variables(), capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout.strip(), end=" ", file=sys.stderr)


ONE_HOST = [Setup(btl=btl, single_copy=single_copy) for btl in (False, True) for single_copy in (True, False)]
TWO_TEST_HOSTS = [Setup(network, btl) for btl in (False, True) for network in NETWORKS]


def wanted(loader: unittest.TestLoader, tests: Iterable[unittest.TestCase]) -> unittest.TestSuite:
    """Applies -k to tests that are made from a table."""
    patterns = loader.testNamePatterns or ["*"]
    return unittest.TestSuite(
        test for test in tests if any(fnmatchcase(str(test), each) for each in patterns)
    )
