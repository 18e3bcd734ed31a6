"""mpi4py's own suite, which is to fail nothing on corewire that passes on Open MPI's shared memory.

A failure ends its job, since the ranks are then out of step. The test that failed is tried on the control.
If it fails there too, the job starts again without it.
"""

import os
import re
import sys
import tempfile
import unittest
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from jobs import (
    COREWIRE,
    EVERYTHING,
    NETWORKS,
    NO_SINGLE_COPY,
    SEPARATE_LOGS,
    SERIES,
    Outcome,
    across_hosts,
    run,
    take_logs,
)

INSTALLED = Path(os.environ["TEST_MPI4PY"])

# Each part is one job: the modules whose names match.
PARTS = {
    "point_to_point": "p2p_|msg|request|pack|status",
    "one_sided": "rma|win",
    "threads": "threads|util_pool|util_sync",
    "collectives": "cco_(buf|obj|vec)",
    "nonblocking_collectives": "cco_(nb|ngh|pr)",
    "spawn": "spawn",
    "connect": "dynproc",
}
PARTS["others"] = f"(?!{'|'.join(PARTS.values())})"

# Only for a spawned job does Open MPI's shared memory need TCP beside it.
CONTROL = ["mpirun", "--mca", "pml", "ob1", "--mca", "btl_tcp_if_include", "lo", "--mca", "btl"]
CONTROL.append({4: "self,vader,tcp", 5: "self,sm,tcp"}[SERIES])

STARTED = re.compile(r"^\w+ \(([\w.]+)\) \.\.\. ", re.MULTILINE)


def run_suite(
    ranks: int, selection: Sequence[str], launcher: Sequence[str], variables: Mapping[str, str], seconds: int
) -> tuple[Outcome, list[str]]:
    """Also returns the tests that were started, up to the first that failed or that a rank did not leave."""
    with tempfile.TemporaryDirectory() as directory:
        suite = [sys.executable, "-m", "mpi4py", str(INSTALLED / "test/main.py"), "--no-builddir", "-v", "-f"]
        outcome = run(
            ranks,
            ["-x", "PYTHONPATH", *SEPARATE_LOGS, *suite, *selection],
            launcher=launcher,
            variables={"PYTHONPATH": str(INSTALLED / "packages"), **variables},
            directory=Path(directory),
            seconds=seconds,
        )
        logs = take_logs(Path(directory))
    failed = [log for log in logs if re.search(r"^(FAIL|ERROR): ", log, re.MULTILINE)]
    started = min(filter(None, map(STARTED.findall, failed or logs)), key=len, default=[])
    return replace(outcome, output=outcome.output + "".join(log[-2000:] for log in logs)), started


def names_in(module: str) -> list[str]:
    script = f"import unittest, {module}\n"
    script += f"print(*(t.id() for c in unittest.TestLoader().loadTestsFromModule({module}) for t in c))"
    variables = {"PYTHONPATH": f"{INSTALLED}/packages:{INSTALLED}/test", "COREWIRE_STATS": "0"}
    outcome = run(1, [sys.executable, "-c", script], variables=variables)
    assert outcome.status == 0, outcome.describe()
    return outcome.output.split()


class Part(unittest.TestCase):
    def __init__(self, part: str, ranks: int, variables: Mapping[str, str], transport: str = "shm") -> None:
        super().__init__("fails_nothing_that_the_control_passes")
        self.part, self.ranks, self.variables, self.transport = part, ranks, variables, transport

    def __str__(self) -> str:
        manner = " without single copy" if self.variables == NO_SINGLE_COPY else f" over {self.transport}"
        return f"mpi4py {self.part} on {self.ranks} ranks{manner}"

    def fails_nothing_that_the_control_passes(self) -> None:
        # Debian 12's PMIx now and then hangs a child in PMIx_Init, before any BTL is loaded, once earlier
        # children of the same mpirun have exited. So each spawn test is a job of its own.
        if self.part == "spawn":
            jobs = [self.pass_all([name], seconds=30) for name in names_in("test_spawn")]
        else:
            jobs = [self.pass_all(["-i", f"^test_({PARTS[self.part]})"], seconds=300)]
        output = "".join(output for output, _ in jobs)
        Outcome(0, output, []).check_carried(range(self.ranks), transport=self.transport)
        print(f"{sum(count for _, count in jobs)} tests", end=" ", file=sys.stderr)

    def pass_all(self, selection: list[str], seconds: int) -> tuple[str, int]:
        """Returns the output of the job that passed, and its number of tests."""
        launcher = COREWIRE if self.transport == "shm" else across_hosts((self.ranks + 1) // 2)
        outcome, started = run_suite(self.ranks, selection, launcher, self.variables, seconds)
        self.assertTrue(started, outcome.describe())
        if outcome.status == 0:
            return outcome.output, len(started)
        culprit = started[-1]
        verdict, tried = run_suite(self.ranks, [culprit], CONTROL, {}, seconds=30)
        self.assertEqual(tried, [culprit], verdict.describe())
        self.assertNotEqual(verdict.status, 0, f"{culprit} passes on the control, but {outcome.describe()}")
        print(f"\n  {culprit} fails on the control too", end=" ", file=sys.stderr)
        return (
            ("", 0) if selection == [culprit] else self.pass_all([*selection, "-x", f"*{culprit}"], seconds)
        )


def load_tests(loader: unittest.TestLoader, _found: unittest.TestSuite, _pattern: str) -> unittest.TestSuite:
    if EVERYTHING:
        parts = [
            Part(part, n, variables) for variables in ({}, NO_SINGLE_COPY) for n in (2, 3) for part in PARTS
        ]
        parts += [
            Part(part, 4, variables, network)
            for network, variables in NETWORKS.items()
            for part in ("point_to_point", "one_sided", "threads", "collectives")
        ]
    else:
        parts = [Part("collectives", 2, {}), Part("one_sided", 2, NO_SINGLE_COPY), Part("threads", 2, {})]
    wanted = loader.testNamePatterns or ["*"]
    return unittest.TestSuite(part for part in parts if any(fnmatchcase(str(part), name) for name in wanted))
