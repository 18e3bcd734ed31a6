"""The MPIs' own suites and benchmarks. Nothing may fail on corewire that passes on that MPI's defaults."""

import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from libraries import INTEL_MPI, MPICH, OPEN_MPI_5, Mpi, built
from processes import EVERYTHING, EXEC, PLACEMENTS, ROOT, TWO_HOSTS, Placement, run
from variants import Variants

HOURS = 3600
ALL_PLACEMENTS = PLACEMENTS if EVERYTHING else ()
MPI4PY_PARTS = [
    "point_to_point",
    "one_sided",
    "threads",
    "collectives",
    "nonblocking_collectives",
    "spawn",
    "connect",
    "others",
]


def run_suite(script: str, mpi: Mpi, placement: Placement, *options: str | Path) -> None:
    launcher = mpi.launcher(placement)
    command = [sys.executable, ROOT / "scripts" / script, *options, "--transport", placement.transport]
    command += ["--launcher", shlex.join([*EXEC, *launcher]), "--control", shlex.join(launcher)]
    outcome = run(command, mpi.variables, seconds=3 * HOURS)
    outcome.check_passed()
    print(outcome.output.strip(), end=" ", file=sys.stderr)


class Suites(Variants):
    pass


@Suites.each([MPICH, INTEL_MPI, OPEN_MPI_5], ALL_PLACEMENTS, MPI4PY_PARTS)
def test_mpi4py(mpi: Mpi, placement: Placement, part: str) -> None:
    if (mpi, part) == (INTEL_MPI, "one_sided"):
        # Whenever it uses a provider's RMA, even libfabric's own shm's, it gives a dynamic window the size -1.
        run_suite("mpi4py-suite", mpi, placement, part, "--without", "*TestWinCreateDynamic*")
        mpi = replace(mpi, variables={**mpi.variables, "MPIR_CVAR_CH4_OFI_ENABLE_RMA": "0"})
    # Of Open MPI's PMLs only ob1 can revoke a communicator.
    left_out = ["--without", "*testRevoke"] if mpi.is_open_mpi else []
    run_suite("mpi4py-suite", mpi, placement, part, *left_out)


@Suites.each([MPICH], ALL_PLACEMENTS)
def test_mpich_s_suite(mpi: Mpi, placement: Placement) -> None:
    least_ranks = "2" if placement == TWO_HOSTS else "1"
    options = ["--cases-each", "1", "--least-ranks", least_ranks]
    run_suite("mpich-suite", mpi, placement, "--build", built("mpich-suite"), "--mpicc", mpi.mpicc, *options)


# They are published only as programs for MPICH's binary interface.
@Suites.each([MPICH, INTEL_MPI], ALL_PLACEMENTS, ["IMB-MPI1", "IMB-NBC", "IMB-RMA", "IMB-P2P"])
def test_intel_s_benchmarks_finish(mpi: Mpi, placement: Placement, name: str) -> None:
    program = [f"{INTEL_MPI.prefix}/bin/{name}", "-msglog", "0:20", "-iter", "10"]
    program += ["-pause", "0"] if name == "IMB-P2P" else []
    outcome = mpi.run(placement, program, 600, LD_LIBRARY_PATH=f"{mpi.prefix}/lib")
    outcome.check_carried(placement.transport, 2)
    assert "All processes entering MPI_Finalize" in outcome.output, outcome
    assert not re.search("time-out|out-of-mem|int-overflow", outcome.output), outcome
