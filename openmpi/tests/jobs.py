"""Runs an MPI job under a time limit, on corewire or on Open MPI's own transports, and judges its output.

scripts/test-openmpi sets the variables read here, and gives the tests a /dev/shm of their own.
"""

import functools
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ["TEST_BUILD"])
EVERYTHING = os.environ["TEST_EVERYTHING"] == "true"
SERIES = 5 if " 5." in subprocess.check_output(["mpirun", "--version"], text=True) else 4

# A job is taken to hang after this long. Its ranks yield as they wait, which on a busy machine slows it many times over.
SECONDS = 300

COREWIRE = [str(BUILD / "corewire"), "mpirun"]
BTL_ALONE = [*COREWIRE, "--btl"]
TWO_HOSTS = [str(Path(__file__).parents[2] / "scripts/hosts"), "2"]
NO_SINGLE_COPY = {"COREWIRE_SHM_SINGLE_COPY": "off"}
# What makes a job across hosts take each network.
NETWORKS = {"tcp": {}, "ofi": {"COREWIRE_OFI_PROVIDER": "tcp;ofi_rxm"}}
# mpirun may put other output in the middle of a line that is written in pieces. Ahead of a program that writes
# so, this sends each rank's standard error to a file in the job's directory, for `take_logs`.
SEPARATE_LOGS = ["sh", "-c", 'exec "$@" 2>"log.$OMPI_COMM_WORLD_RANK"', "sh"]

STATS = re.compile(r"corewire: rank (\d+) (\w+) sent=(\d+) received=(\d+) bytes=(\d+).*\n")
# mpirun races with its remote shell to make a process group, and now and then says so.
HARMLESS = re.compile(r".* plm:[rs]sh: Warning: setpgid.*\n")


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if it ran out of time
    output: str
    leftovers: list[Path]

    def describe(self) -> str:
        ending = "ran out of time" if self.status is None else f"ended with status {self.status}"
        return f"the job {ending}, after this output:\n{self.output[-6000:]}"

    def check_carried(self, ranks: Sequence[int], least_bytes: int = 1, transport: str = "shm") -> None:
        """It succeeded, and each of `ranks` both sent and received through corewire's `transport`."""
        assert self.status == 0, self.describe()
        lines = [line for line in STATS.findall(self.output) if line[1] == transport]
        busy = [int(rank) for rank, _, sent, received, _ in lines if int(sent) and int(received)]
        for rank in ranks:
            assert busy.count(rank) >= ranks.count(rank), (
                f"rank {rank} left {transport} idle: {self.describe()}"
            )
        carried = sum(int(line[4]) for line in lines)
        assert carried >= least_bytes, f"corewire carried only {carried} of {least_bytes} bytes"

    def counter(self, rank: int, transport: str, name: str) -> int:
        found = re.search(rf"corewire: rank {rank} {transport}\b.* {name}=(\d+)", self.output)
        assert found, self.describe()
        return int(found[1])

    def check_tidy(self) -> None:
        assert not STATS.sub("", self.output), self.describe()
        assert not self.leftovers, f"it left {self.leftovers}"

    def check_refused(self, reason: str) -> None:
        assert self.status not in (0, None), self.describe()
        assert re.search(reason, self.output), f"no reason matches {reason!r}: {self.describe()}"


@functools.cache
def program(name: str, *link_flags: str) -> Path:
    """Builds one of programs/."""
    source, built = (
        Path(__file__).parent / "programs" / f"{name}.c",
        BUILD / "openmpi-tests" / name,
    )
    built.parent.mkdir(exist_ok=True)
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-pthread"]
    subprocess.run(["mpicc", *flags, source, "-o", built, *link_flags], check=True)
    return built


def across_hosts(slots: int, launcher: Sequence[str] = COREWIRE) -> list[str]:
    """A launcher that fills host0 and then host1, which have `slots` each."""
    return [*TWO_HOSTS, *launcher, "--host", f"host0:{slots},host1:{slots}"]


def run(
    ranks: int,
    command: Sequence[str | Path],
    *,
    launcher: Sequence[str] = COREWIRE,
    variables: Mapping[str, str] | None = None,
    directory: Path | None = None,
    seconds: int = SECONDS,
) -> Outcome:
    shared_before = set(Path("/dev/shm").iterdir())
    with (
        tempfile.TemporaryDirectory() as temporary,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        environment = os.environ | {
            "COREWIRE_STATS": "1",
            "TMPDIR": temporary,
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            # Open MPI never sleeps, and the machine may be busy with other work.
            "OMPI_MCA_mpi_yield_when_idle": "1",
            **(variables or {}),
        }
        job = subprocess.Popen(
            [
                *launcher,
                "--oversubscribe",
                "--bind-to",
                "none",
                "-n",
                str(ranks),
                *command,
            ],
            env=environment,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        status = wait(job, seconds)
        log.seek(0)
        leftovers = [
            *Path(temporary).iterdir(),
            *set(Path("/dev/shm").iterdir()) - shared_before,
        ]
        return Outcome(status, HARMLESS.sub("", log.read()), leftovers)


def take_logs(directory: Path) -> list[str]:
    """Reads and removes what `SEPARATE_LOGS` wrote."""
    logs = []
    for path in sorted(directory.glob("log.*")):
        logs.append(path.read_text(errors="replace"))
        path.unlink()
    return logs


def wait(job: subprocess.Popen[bytes], seconds: int) -> int | None:
    try:
        return job.wait(seconds)
    except subprocess.TimeoutExpired:
        # This gives mpirun the chance to end its ranks.
        job.send_signal(signal.SIGTERM)
        try:
            job.wait(10)
        except subprocess.TimeoutExpired:
            job.kill()
            job.wait()
        return None
