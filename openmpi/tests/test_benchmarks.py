"""HPC Challenge and NetPIPE, as Debian builds them. Only their checks of the data count."""

import re
import tempfile
import unittest
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from jobs import COREWIRE, EVERYTHING, NETWORKS, NO_SINGLE_COPY, SEPARATE_LOGS, across_hosts, run, take_logs

HPCC_EXAMPLE = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")


class Benchmarks(unittest.TestCase):
    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def hpc_challenge(self, variables: Mapping[str, str], transport: str = "shm") -> None:
        rows = 2 if EVERYTHING else 1
        ranks = 2 * rows
        settings = re.sub(r"\d+(?= +Ps\n)", str(rows), HPCC_EXAMPLE.read_text())
        (self.directory / "hpccoutf.txt").unlink(missing_ok=True)
        (self.directory / "hpccinf.txt").write_text(settings)
        launcher = COREWIRE if transport == "shm" else across_hosts(rows)
        outcome = run(
            ranks, ["hpcc"], launcher=launcher, variables=variables, directory=self.directory, seconds=300
        )
        outcome.check_carried(range(ranks), least_bytes=1 << 20, transport=transport)
        outcome.check_tidy()
        report = (self.directory / "hpccoutf.txt").read_text()
        results = dict(re.findall(r"^(\w+)=(.*)$", report, re.MULTILINE))
        self.assertEqual(results["Success"], "1")
        self.assertEqual(results["MPIRandomAccess_Errors"], "0")
        self.assertEqual(results["MPIRandomAccess_LCG_Errors"], "0")
        self.assertLess(float(results["MPIFFT_maxErr"]), 1e-12)
        self.assertEqual(set(re.findall(r"(\d+) tests completed and failed", report)), {"0"})
        self.assertNotIn("FAILED", report)

    def netpipe(self, variables: Mapping[str, str], transport: str = "shm") -> None:
        largest = 8 << 20 if EVERYTHING else 1 << 20
        command = [*SEPARATE_LOGS, "NPopenmpi", "-i", "-n", "20", "-u", str(largest)]
        launcher = COREWIRE if transport == "shm" else across_hosts(1)
        outcome = run(2, command, launcher=launcher, variables=variables, directory=self.directory)
        outcome = replace(outcome, output=outcome.output + "".join(take_logs(self.directory)))
        outcome.check_carried(range(2), least_bytes=1 << 20, transport=transport)
        verdicts = re.findall(r"(\d+) bytes +\d+ times --> +(.*)", outcome.output)
        self.assertEqual({verdict for _, verdict in verdicts}, {"Integrity check passed"}, outcome.output)
        self.assertGreater(int(verdicts[-1][0]), largest // 2)

    def test_hpc_challenge_passes_its_checks(self) -> None:
        self.hpc_challenge({})

    def test_hpc_challenge_passes_its_checks_without_single_copy(self) -> None:
        self.hpc_challenge(NO_SINGLE_COPY)

    if EVERYTHING:

        def test_hpc_challenge_passes_its_checks_across_hosts(self) -> None:
            for network, variables in NETWORKS.items():
                with self.subTest(network):
                    self.hpc_challenge(variables, network)

    def test_netpipe_finds_every_size_intact_across_hosts(self) -> None:
        for network, variables in NETWORKS.items():
            with self.subTest(network):
                self.netpipe(variables, network)

    def test_netpipe_finds_every_size_intact(self) -> None:
        self.netpipe({})

    def test_netpipe_finds_every_size_intact_without_single_copy(self) -> None:
        self.netpipe(NO_SINGLE_COPY)
