"""The coll component, under programs that check their own results and which component gave them."""

import unittest
from pathlib import Path

from jobs import EVERYTHING, SERIES, across_hosts, program, run


def buffers() -> Path:
    # Under 5.0 it stands in for a GPU.
    return program("coll_buffers", *(["-lopen-pal"] if SERIES == 5 else []))


class Collectives(unittest.TestCase):
    def passes(self, ranks: int, *command: str | Path) -> None:
        outcome = run(ranks, command)
        outcome.check_carried(range(ranks))
        outcome.check_tidy()

    def test_each_rank_lays_out_its_buffers_in_its_own_way(self) -> None:
        for ranks in (2, 3, 5, 9) if EVERYTHING else (2, 5):
            with self.subTest(ranks):
                self.passes(ranks, buffers())

    def test_they_cross_hosts(self) -> None:
        run(4, [buffers()], launcher=across_hosts(2)).check_carried([0, 2], transport="tcp")

    def test_predefined_reductions_run_on_corewire_and_the_others_elsewhere(self) -> None:
        self.passes(3, program("coll_reductions"))

    def test_groups_come_and_go_with_their_communicators(self) -> None:
        self.passes(3, program("coll_communicators"), "25000" if EVERYTHING else "750")

    def test_lengths_that_differ_are_an_error_and_no_rank_hangs(self) -> None:
        outcome = run(3, [program("coll_failures")])
        outcome.check_carried(range(3))
        self.assertRegex(outcome.output, r"rank 1: a collective's arguments do not match.*coll \^corewire")

    def test_han_can_give_up_on_a_reduction(self) -> None:
        # It does so on hosts that have different numbers of ranks.
        command: list[str | Path] = ["--mca", "coll_han_priority", "50", program("coll_elsewhere")]
        outcome = run(3, command, launcher=across_hosts(2))
        self.assertEqual(outcome.status, 0, outcome.describe())

    def test_a_death_ends_the_job_with_its_reason(self) -> None:
        outcome = run(3, [program("coll_failures"), "die"])
        outcome.check_refused(r"corewire: rank [02]: cannot (end a collective|go on without rank 1): .+")
