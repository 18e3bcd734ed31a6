"""mpi4py's own suite, through scripts/mpi4py-suite."""

import unittest

from jobs import EVERYTHING
from setups import ONE_HOST, TWO_TEST_HOSTS, Setup, wanted

ACROSS_HOSTS = ("point_to_point", "one_sided", "threads", "collectives", "nonblocking_collectives")
PARTS = (*ACROSS_HOSTS, "spawn", "connect", "others")


class Part(unittest.TestCase):
    def __init__(self, part: str, ranks: int, setup: Setup) -> None:
        super().__init__("fails_nothing_that_the_control_passes")
        self.part, self.ranks, self.setup = part, ranks, setup

    def __str__(self) -> str:
        return f"mpi4py {self.part} on {self.ranks} ranks {self.setup}"

    def fails_nothing_that_the_control_passes(self) -> None:
        arguments = [self.part, f"--ranks={self.ranks}"]
        # These assert how long a task takes, and so fail now and then on a busy machine, on any transport.
        if not EVERYTHING:
            arguments.append("--without=test_util_pool.*")
        self.setup.run_suite("mpi4py-suite", arguments, one_sided=self.part == "one_sided")


def load_tests(loader: unittest.TestLoader, _found: unittest.TestSuite, _pattern: str) -> unittest.TestSuite:
    if EVERYTHING:
        parts = [Part(part, ranks, setup) for setup in ONE_HOST for ranks in (2, 3) for part in PARTS]
        parts += [Part(part, 4, setup) for setup in TWO_TEST_HOSTS for part in ACROSS_HOSTS]
    else:
        parts = [
            Part("collectives", 2, Setup()),
            Part("one_sided", 2, Setup(single_copy=False)),
            Part("threads", 2, Setup()),
        ]
    return wanted(loader, parts)
