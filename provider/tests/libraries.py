"""The versions of libfabric and the MPIs that the provider is tested under."""

import functools
import os
import subprocess
import unittest
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from processes import BUILD, EVERYTHING, EXEC, ROOT, Command, Outcome, Placement, run

PEERS = Path(os.environ.get("PEERS_PREFIX", ROOT / "target/peers")).resolve()
C_FLAGS = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]


@dataclass(frozen=True)
class Libfabric:
    name: str
    directory: Path | None

    def variables(self) -> dict[str, str]:
        """What makes a program that was built for the system's libfabric load this one."""
        if not self.directory:
            return {}
        if not (self.directory / "libfabric.so.1").exists():
            complaint = f"{self.directory} has no libfabric: see scripts/install-tools"
            raise FileNotFoundError(complaint) if "CI" in os.environ else unittest.SkipTest(complaint)
        return {"LD_LIBRARY_PATH": str(self.directory)}


SYSTEM_LIBFABRIC = Libfabric("system_libfabric", None)
LIBFABRIC_2 = Libfabric("libfabric_2", ROOT / "target/libfabric-2/lib")
INTEL_LIBFABRIC = Libfabric("intel_libfabric", PEERS / "intel/lib")


@dataclass(frozen=True, eq=False)
class Mpi:
    name: str
    prefix: Path
    is_open_mpi: bool
    # What it needs to run at all, with corewire or without.
    variables: Mapping[str, str]

    def launcher(self, placement: Placement) -> list[str]:
        """A command that takes `-n RANKS PROGRAM`, and deals the ranks out to the hosts in turn."""
        hosts = ",".join(dict.fromkeys(placement.hosts))
        if self.is_open_mpi:
            options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host", hosts]
            options += [word for name in self.variables if name.startswith("MPI4PY") for word in ("-x", name)]
        else:
            options = ["-hosts", hosts, "-ppn", "1"]
        return [str(self.prefix / "bin/mpiexec"), *options]

    def run(self, placement: Placement, program: Command, seconds: int = 90, /, **variables: str) -> Outcome:
        """Runs two ranks under `corewire exec`."""
        return run(
            [*EXEC, *self.launcher(placement), "-n", "2", *program], {**self.variables, **variables}, seconds
        )

    @property
    def mpicc(self) -> Path:
        return self.prefix / "bin/mpicc"


# Open MPI never sleeps, and the machine may be busy with other work.
YIELD = {"OMPI_MCA_mpi_yield_when_idle": "1"}

SYSTEM_OPEN_MPI = Mpi("system_open_mpi", Path("/usr"), True, YIELD)
OPEN_MPI_5 = Mpi(
    "open_mpi_5",
    PEERS / "openmpi",
    True,
    {**YIELD, "OMPI_CC": "cc", "MPI4PY_LIBMPI": f"{PEERS}/openmpi/lib/libmpi.so.40"},
)
MPICH = Mpi(
    "mpich", PEERS / "mpich", False, {"MPICH_CC": "cc", "MPI4PY_LIBMPI": f"{PEERS}/mpich/lib/libmpi.so.12"}
)
INTEL_MPI = Mpi(
    "intel_mpi",
    PEERS / "intel",
    False,
    {
        "I_MPI_ROOT": f"{PEERS}/intel",
        "I_MPI_PIN": "off",
        "PATH": f"{PEERS}/intel/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{PEERS}/intel/lib",
        "FI_PROVIDER_PATH": f"{PEERS}/intel/lib",
    },
)
MPIS = [SYSTEM_OPEN_MPI, OPEN_MPI_5, MPICH, INTEL_MPI] if EVERYTHING else [SYSTEM_OPEN_MPI]


def built(name: str) -> Path:
    (BUILD / "provider-tests").mkdir(exist_ok=True)
    return BUILD / "provider-tests" / name


@functools.cache
def mpi_program(mpi: Mpi, name: str) -> Path:
    """Builds one of the Open MPI components' test programs. Those that are used here are plain MPI."""
    source, program = ROOT / "openmpi/tests/programs" / f"{name}.c", built(f"{name}.{mpi.name}")
    subprocess.run(
        [mpi.mpicc, *C_FLAGS, source, "-o", program], env={**os.environ, **mpi.variables}, check=True
    )
    return program
