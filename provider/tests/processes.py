"""Runs commands on the test hosts under a time limit, and judges their output.

scripts/test-provider sets the variables read here, and runs the tests on a head node beside two hosts.
"""

import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["TEST_BUILD"])
EVERYTHING = os.environ["TEST_EVERYTHING"] == "true"
EXEC = [str(BUILD / "corewire"), "exec"]
TIMED_OUT = (124, 137)  # the statuses of timeout(1)

STATS = re.compile(r"corewire: (?:rank \d+ )?(\w+) sent=(\d+) received=(\d+)")

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Placement:
    """Where the two halves of a job run, and the transport that must carry what is between them."""

    name: str
    hosts: tuple[str, str]
    transport: str


ONE_HOST = Placement("one_host", ("host0", "host0"), "shm")
TWO_HOSTS = Placement("two_hosts", ("host0", "host1"), "tcp")
PLACEMENTS = (ONE_HOST, TWO_HOSTS)


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str

    def __str__(self) -> str:
        ending = "ran out of time" if self.status in TIMED_OUT else f"ended with status {self.status}"
        return f"it {ending}, after this output:\n{self.output[-4000:]}"

    def check_passed(self) -> None:
        assert self.status == 0, self

    def check_carried(self, transport: str, processes: int) -> None:
        """It succeeded, and so many processes sent or received through corewire's `transport`."""
        self.check_passed()
        lines = STATS.findall(self.output)
        busy = sum(name == transport and int(sent) + int(received) > 0 for name, sent, received in lines)
        assert busy >= processes, f"only {busy} of {processes} processes used {transport}: {self}"

    def check_refused(self, reason: str) -> None:
        assert self.status not in (0, *TIMED_OUT), self
        assert re.search(reason, self.output), f"no reason matches {reason!r}: {self}"


class Process:
    def __init__(
        self,
        command: Command,
        variables: Mapping[str, str] | None = None,
        seconds: int = 90,
        channel: socket.socket | None = None,
    ) -> None:
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 `finish` closes it.
        self.child = subprocess.Popen(
            ["timeout", "--foreground", "--kill-after=10", str(seconds), *command],
            env=os.environ | {"COREWIRE_STATS": "1", **(variables or {})},
            stdin=channel.fileno() if channel else subprocess.DEVNULL,
            stdout=self.log,
            stderr=self.log,
        )

    def finish(self) -> Outcome:
        with self.log:
            status = self.child.wait()
            self.log.seek(0)
            return Outcome(status, self.log.read())


def on(host: str, *command: str | Path) -> Command:
    return [ROOT / "scripts/hosts", "on", host, *command]


def run(command: Command, variables: Mapping[str, str] | None = None, seconds: int = 90) -> Outcome:
    return Process(command, variables, seconds).finish()


def finish_all(processes: Sequence[Process]) -> Outcome:
    outcomes = [process.finish() for process in processes]
    status = next((outcome.status for outcome in outcomes if outcome.status), 0)
    return Outcome(status, "".join(outcome.output for outcome in outcomes))


def serve(server: Command, port: int, clients: Sequence[Command], variables: Mapping[str, str]) -> Outcome:
    """Starts the server on host0, and its clients once it listens at the port."""
    processes = [Process(on("host0", *server), variables)]
    listeners = on("host0", "ss", "--no-header", "--listening", "--tcp", f"sport = {port}")
    while processes[0].child.poll() is None and not subprocess.check_output(listeners):
        time.sleep(0.05)
    return finish_all(processes + [Process(client, variables) for client in clients])
