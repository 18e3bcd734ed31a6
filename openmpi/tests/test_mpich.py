"""MPICH's test suite, through scripts/mpich-suite."""

import unittest

from jobs import BUILD, EVERYTHING, SERIES
from setups import Setup, wanted

PARTS = ("pt2pt", "coll", "datatype", "comm", "rma", "threads")

# Quick programs, each of which takes another path through the components.
SAMPLE = {
    "pt2pt": "anyall bottom bsendfrag cancelanysrc huge_underflow icsend mprobe rqfreeb sendrecv1",
    "coll": "allred2 alltoallw_zeros coll6 iallred red_scat_block2 scatterv",
    "datatype": "getpartelm tfree",
    "comm": "cmfree probe_intercomm",
    "rma": "compare_and_swap reqops test2 win_dynamic_acc",
    "threads/pt2pt": "mt_mprobe_sendrecv",
}

# Open MPI's own races fail these now and then on any transport, so one run of a control says nothing. Several
# MPI_Comm_idup calls on one communicator may start their collectives in different orders, and hang.
RACY = ["comm/comm_idup_(isend|nb) ", "threads/comm/idup_(comm_gen|deadlock|nb) "]
# 5.0 searches a dynamic window's regions while their owner is attaching another.
if SERIES == 5:
    RACY.append("rma/linked_list")


class Cases(unittest.TestCase):
    def __init__(self, name: str, setup: Setup, *arguments: str) -> None:
        super().__init__("fails_nothing_that_the_control_passes")
        self.name, self.setup, self.arguments = name, setup, arguments

    def __str__(self) -> str:
        return f"mpich {self.name} {self.setup}"

    def fails_nothing_that_the_control_passes(self) -> None:
        arguments = [f"--build={BUILD}/mpich-suite", f"--without={'|'.join(RACY)}", *self.arguments]
        if self.setup.transport != "shm":
            arguments.append("--least-ranks=2")
        self.setup.run_suite("mpich-suite", arguments, one_sided=self.name in ("rma", "threads", "sample"))


def sample(*directories: str) -> str:
    return "--only=" + "|".join(f"^{each}/{name} " for each in directories for name in SAMPLE[each].split())


def load_tests(loader: unittest.TestLoader, _found: unittest.TestSuite, _pattern: str) -> unittest.TestSuite:
    quickly = ("--cases-each=1", "--jobs=2")
    tests = [
        Cases("sample", Setup(), sample(*SAMPLE), *quickly),
        Cases("sample", Setup("tcp"), sample("datatype", "comm", "rma"), *quickly),
    ]
    if EVERYTHING:
        tests.append(Cases("sample", Setup(btl=True), sample(*SAMPLE), *quickly))
        tests += [Cases(part, Setup(), f"--only=^{part}/") for part in PARTS]
        others = (Setup("tcp"), Setup("ofi"), Setup(btl=True))
        tests += [
            Cases(part, setup, f"--only=^{part}/", "--cases-each=1") for setup in others for part in PARTS
        ]
    return wanted(loader, tests)
