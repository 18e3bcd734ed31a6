"""The components on two test hosts: shared memory within each, and a network between them."""

import tempfile
import unittest
from collections.abc import Mapping, Sequence
from pathlib import Path

from jobs import (
    BTL_ALONE,
    COREWIRE,
    EVERYTHING,
    NETWORKS,
    SERIES,
    Outcome,
    across_hosts,
    program,
    run,
)


class OverTcp(unittest.TestCase):
    network = "tcp"
    launcher = COREWIRE

    def run_job(
        self,
        name: str,
        slots: int,
        options: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> Outcome:
        """Fills both hosts, and checks that every rank used the network."""
        with tempfile.TemporaryDirectory() as directory:
            outcome = run(
                2 * slots,
                [*options, program(name)],
                launcher=across_hosts(slots, self.launcher),
                variables={**NETWORKS[self.network], **(variables or {})},
                directory=Path(directory),
            )
        outcome.check_carried(range(2 * slots), transport=self.network)
        return outcome

    def test_an_all_to_all_takes_shared_memory_within_a_host_and_the_network_between(
        self,
    ) -> None:
        outcome = self.run_job("all_to_all", slots=2)
        outcome.check_carried(range(4), transport="shm")
        outcome.check_tidy()

    def test_puts_gets_and_atomics_from_four_ranks_give_the_right_results(self) -> None:
        outcome = self.run_job("one_sided", slots=2)
        outcome.check_carried(range(4), transport="shm")
        outcome.check_tidy()

    def test_a_flood_of_sends_arrives_whole_and_in_order(self) -> None:
        self.run_job("flood", slots=1).check_tidy()

    def test_a_truncated_receive_changes_nothing_but_its_buffer(self) -> None:
        self.run_job("truncated", slots=1).check_tidy()

    def test_threads_communicate_at_once(self) -> None:
        self.run_job("threads", slots=1).check_tidy()

    def test_a_lock_is_released_from_a_callback_while_the_library_has_no_room(
        self,
    ) -> None:
        self.run_job("crowded", slots=1).check_tidy()

    def test_no_rank_waits_for_one_that_computes(self) -> None:
        backlog = {"COREWIRE_BACKLOG": "1 GiB"} if self.launcher == BTL_ALONE else {}
        self.run_job("computing", slots=1, variables=backlog).check_tidy()

    def test_every_datatype_moves_the_bytes_that_it_packs(self) -> None:
        self.run_job("datatypes", slots=1).check_tidy()

    def test_every_kind_of_send_receive_and_probe_keeps_to_the_standard(self) -> None:
        self.run_job("modes", slots=1).check_tidy()

    def test_a_completed_send_needs_no_helper_thread_to_arrive(self) -> None:
        for limit in ("33k", "0", "-1"):
            with self.subTest(eager_max=limit):
                variables = {
                    "COREWIRE_EAGER_MAX": limit,
                    "COREWIRE_HELPER_THREAD": "off",
                }
                self.run_job("departure", slots=1, variables=variables)

    def test_a_dead_peer_ends_the_job(self) -> None:
        variables = {**NETWORKS[self.network], "COREWIRE_SILENCE": "3s"}
        outcome = run(
            2,
            [program("death")],
            launcher=across_hosts(1, self.launcher),
            variables=variables,
        )
        outcome.check_refused("corewire: rank 0: cannot .* rank 1: .+")

    if SERIES == 4:  # 5.0 puts these children beside their parent, and passes them no variables.

        def test_a_job_on_one_host_spawns_onto_another_only_with_its_network_on(
            self,
        ) -> None:
            variables = {**NETWORKS[self.network], "COREWIRE_NETWORK": "on"}
            outcome = run(
                1,
                [program("spawn")],
                launcher=across_hosts(2, self.launcher),
                variables=variables,
            )
            outcome.check_carried([0, 0, 0], transport=self.network)
            run(1, [program("spawn")], launcher=across_hosts(2, self.launcher)).check_refused(
                "only with COREWIRE_NETWORK=on"
            )


class OverOfi(OverTcp):
    network = "ofi"

    def test_open_mpi_s_hooks_are_the_monitor_unless_it_may_not_use_them(self) -> None:
        for options, hooks in (([], 1), (["--mca", "mpi_leave_pinned", "0"], 0)):
            with self.subTest(options):
                self.assertIn(
                    f"ports=1 hooks={hooks} libfabric=1",
                    self.run_job("footprint", 1, options).output,
                )
                outcome = self.run_job("remapped", 1, options)
                # This provider pins nothing, so no registration outlasts its message.
                self.assertEqual(outcome.counter(0, "ofi", "monitor_exported"), 1)
                self.assertEqual(outcome.counter(0, "ofi", "cache_entries"), 0)


if EVERYTHING:

    class BtlOverTcp(OverTcp):
        launcher = BTL_ALONE

    class BtlOverOfi(OverOfi):
        launcher = BTL_ALONE
