"""HPC Challenge and NetPIPE, as Debian builds them. Only their checks of the data count."""

import re
import tempfile
import unittest
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jobs import EVERYTHING, SEPARATE_LOGS, Outcome, run, take_logs
from setups import ONE_HOST, TWO_TEST_HOSTS, Setup, wanted

HPCC_EXAMPLE = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")


class Benchmark(unittest.TestCase):
    def __init__(self, method: str, setup: Setup) -> None:
        super().__init__(method)
        self.method, self.setup = method, setup

    def __str__(self) -> str:
        return f"{self.method} {self.setup}"

    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_job(self, ranks: int, command: Sequence[str]) -> Outcome:
        launcher, variables = self.setup.launcher(), self.setup.variables()
        return run(ranks, command, launcher=launcher, variables=variables, directory=self.directory)

    def hpc_challenge_passes_its_checks(self) -> None:
        rows = 2 if EVERYTHING else 1
        ranks = 2 * rows
        settings = re.sub(r"\d+(?= +Ps\n)", str(rows), HPCC_EXAMPLE.read_text())
        (self.directory / "hpccinf.txt").write_text(settings)
        outcome = self.run_job(ranks, ["hpcc"])
        outcome.check_carried(range(ranks), least_bytes=1 << 20, transport=self.setup.transport)
        outcome.check_tidy()
        report = (self.directory / "hpccoutf.txt").read_text()
        results = dict(re.findall(r"^(\w+)=(.*)$", report, re.MULTILINE))
        self.assertEqual(results["Success"], "1")
        self.assertEqual(results["MPIRandomAccess_Errors"], "0")
        self.assertEqual(results["MPIRandomAccess_LCG_Errors"], "0")
        self.assertLess(float(results["MPIFFT_maxErr"]), 1e-12)
        self.assertEqual(set(re.findall(r"(\d+) tests completed and failed", report)), {"0"})
        self.assertNotIn("FAILED", report)

    def netpipe_finds_every_size_intact(self) -> None:
        largest = 8 << 20 if EVERYTHING else 1 << 20
        command = [*SEPARATE_LOGS, "NPopenmpi", "-i", "-n", "20", "-u", str(largest)]
        outcome = self.run_job(2, command)
        outcome = replace(outcome, output=outcome.output + "".join(take_logs(self.directory)))
        outcome.check_carried(range(2), least_bytes=1 << 20, transport=self.setup.transport)
        verdicts = re.findall(r"(\d+) bytes +\d+ times --> +(.*)", outcome.output)
        self.assertEqual({verdict for _, verdict in verdicts}, {"Integrity check passed"}, outcome.output)
        self.assertGreater(int(verdicts[-1][0]), largest // 2)


def load_tests(loader: unittest.TestLoader, _found: unittest.TestSuite, _pattern: str) -> unittest.TestSuite:
    if EVERYTHING:
        for_hpc_challenge = for_netpipe = [*ONE_HOST, *TWO_TEST_HOSTS]
    else:
        for_hpc_challenge = [Setup(), Setup(btl=True, single_copy=False)]
        for_netpipe = [Setup(btl=True), Setup(single_copy=False), Setup("tcp"), Setup("ofi")]
    tests = [Benchmark("hpc_challenge_passes_its_checks", setup) for setup in for_hpc_challenge]
    tests += [Benchmark("netpipe_finds_every_size_intact", setup) for setup in for_netpipe]
    return wanted(loader, tests)
