"""The component under the programs in programs/, which check their own data."""

import os
import shutil
import tempfile
import unittest
from pathlib import Path

from jobs import BUILD, COREWIRE, NETWORKS, NO_SINGLE_COPY, SERIES, program, run


class Traffic(unittest.TestCase):
    def passes(self, name: str, ranks: int) -> None:
        for variables in ({}, NO_SINGLE_COPY):
            with self.subTest(variables):
                outcome = run(ranks, [program(name)], variables=variables)
                outcome.check_carried(range(ranks))
                outcome.check_tidy()

    def test_32_ranks_finish_an_all_to_all_of_mixed_sizes(self) -> None:
        self.passes("all_to_all", 32)

    def test_a_flood_of_sends_arrives_whole_and_in_order(self) -> None:
        self.passes("flood", 2)

    def test_a_long_stream_into_posted_receives_arrives_whole(self) -> None:
        self.passes("stream", 2)

    if SERIES == 4:  # 5.0's ob1 hangs once a BTL has refused it an acknowledgement.

        def test_a_flood_gets_through_a_small_backlog(self) -> None:
            run(2, [program("flood")], variables={"COREWIRE_BACKLOG": "64k"}).check_carried(range(2))

    def test_a_truncated_receive_changes_nothing_but_its_buffer(self) -> None:
        self.passes("truncated", 2)
        outcome = run(1, [program("truncated")])
        self.assertEqual(outcome.status, 0, outcome.describe())

    def test_no_parameter_lets_a_truncated_receive_overrun(self) -> None:
        settings = {
            "get_limit": "70000",
            "flags": "send,put",
            "min_rdma_pipeline_size": "0",
        }
        for name, value in settings.items():
            with self.subTest(name):
                options = ["--mca", f"btl_corewire_{name}", value]
                run(2, [*options, program("truncated")]).check_carried(range(2))

    if SERIES == 5:  # 4.1 keeps device memory from a BTL that does not ask for it.

        def test_messages_puts_and_gets_reach_device_memory(self) -> None:
            run(2, [program("device", "-lopen-pal")]).check_carried(range(2))

    def test_puts_gets_and_atomics_give_the_right_results(self) -> None:
        self.passes("one_sided", 3)

    def test_a_job_on_one_host_opens_no_port_and_no_network_library(self) -> None:
        outcome = run(2, [program("footprint")], variables=NETWORKS["ofi"])
        outcome.check_carried(range(2))
        # Debian links Open MPI 5.0 itself with libfabric.
        expected = "ports=0 hooks=0 libfabric=0" if SERIES == 4 else "ports=0 hooks=0"
        self.assertEqual(outcome.output.count(expected), 2, outcome.output)

    def test_each_rank_names_mpirun_as_its_ptracer(self) -> None:
        outcome = run(2, [program("ptracer", "-rdynamic")])
        launcher = "orterun" if SERIES == 4 else "prte"
        self.assertEqual(outcome.output.count(f"ptracer {launcher}\n"), 2, outcome.describe())

    def test_threads_communicate_at_once(self) -> None:
        self.passes("threads", 2)

    def test_a_single_rank_talks_to_itself(self) -> None:
        outcome = run(1, [program("alone")])
        self.assertEqual(outcome.status, 0, outcome.describe())
        self.assertIn("corewire: rank 0 self sent=", outcome.output)

    def test_spawned_jobs_talk_to_their_parent_and_connect_to_each_other(self) -> None:
        outcome = run(1, [program("spawn")])
        outcome.check_carried([0, 0, 0])
        outcome.check_tidy()

    def test_no_rank_waits_for_one_that_computes(self) -> None:
        for variables in ({}, NO_SINGLE_COPY):
            with self.subTest(variables), tempfile.TemporaryDirectory() as directory:
                outcome = run(2, [program("computing")], variables=variables, directory=Path(directory))
                outcome.check_carried(range(2))

    def test_a_job_prints_nothing_of_its_own(self) -> None:
        outcome = run(3, [program("all_to_all")], variables={"COREWIRE_STATS": "0"})
        self.assertEqual((outcome.status, outcome.output, outcome.leftovers), (0, "", []))

    def test_the_plain_mca_form_selects_the_component(self) -> None:
        options = {
            "opal_mca_base_component_path": f"{BUILD}/openmpi:SYSTEM_DEFAULT",
            "pml": "ob1",
            "btl": "corewire",
            "osc": "rdma,sm",
            "osc_rdma_btls": "corewire",
        }
        launcher = ["mpirun", *(word for option in options.items() for word in ("--mca", *option))]
        run(2, [program("one_sided")], launcher=launcher).check_carried(range(2))


class Failures(unittest.TestCase):
    def test_a_dead_peer_ends_the_job_through_the_error_callback(self) -> None:
        outcome = run(2, [program("death")])
        outcome.check_refused("corewire: rank 0: cannot go on without rank 1: .+")
        outcome.check_refused("corewire has failed, for the reason above")

    def test_a_bad_variable_fails_the_job_with_its_name(self) -> None:
        outcome = run(2, [program("all_to_all")], variables={"COREWIRE_SHM_SINGLE_COPY": "maybe"})
        outcome.check_refused("cannot start: .*COREWIRE_SHM_SINGLE_COPY")

    def test_an_external_monitor_is_refused_without_the_hooks_that_would_feed_it(self) -> None:
        variables = {"COREWIRE_MEMORY_MONITOR": "external", "COREWIRE_NETWORK": "on"}
        outcome = run(2, ["--mca", "mpi_leave_pinned", "0", program("all_to_all")], variables=variables)
        outcome.check_refused("memory hooks are off or missing")

    def test_an_eager_limit_that_is_too_large_fails_the_job(self) -> None:
        outcome = run(2, ["--mca", "btl_corewire_eager_limit", "1000000", program("all_to_all")])
        outcome.check_refused("btl_corewire_eager_limit is 1000000: it accepts 256 to")

    def test_an_unreachable_peer_fails_the_job_although_other_btls_could_reach_it(self) -> None:
        variables = {
            "COREWIRE_TRANSPORTS": "self",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_opal_mca_base_component_path": f"{BUILD}/openmpi:SYSTEM_DEFAULT",
            "OMPI_MCA_btl": "^openib,ofi,uct,usnic",
        }
        outcome = run(2, [program("all_to_all")], launcher=["mpirun"], variables=variables)
        outcome.check_refused(r"cannot reach rank \d: .+")

    def test_corewire_mpirun_refuses_an_option_that_selects_another_transport(self) -> None:
        outcome = run(2, ["--mca", "btl", "self,tcp", program("all_to_all")])
        outcome.check_refused("`--mca btl self,tcp` would replace corewire")

    def test_corewire_mpirun_says_how_to_build_a_missing_component(self) -> None:
        with tempfile.TemporaryDirectory() as directory:
            launcher = [shutil.copy(COREWIRE[0], directory), "mpirun"]
            run(2, [program("all_to_all")], launcher=launcher).check_refused("make openmpi")

    def test_corewire_mpirun_says_when_there_is_no_mpirun(self) -> None:
        run(2, ["true"], variables={"PATH": "/nonexistent"}).check_refused("cannot run mpirun")


# scripts/test-openmpi-5 has builds for both series, and runs this in each direction.
if other_series := os.environ.get("TEST_OTHER_SERIES"):

    class OtherSeries(unittest.TestCase):
        def test_a_component_for_the_other_series_refuses_to_load(self) -> None:
            outcome = run(2, [program("all_to_all")], launcher=[f"{other_series}/corewire", "mpirun"])
            outcome.check_refused(r"built for Open MPI v\d\.\d\.x and cannot run in Open MPI v\d")
