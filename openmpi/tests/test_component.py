"""The components under the programs in programs/, which check their own data."""

import os
import shutil
import tempfile
import unittest
from collections.abc import Mapping, Sequence
from pathlib import Path

from jobs import (
    BTL_ALONE,
    BUILD,
    COREWIRE,
    EVERYTHING,
    NETWORKS,
    NO_SINGLE_COPY,
    SERIES,
    Outcome,
    program,
    run,
)


class Traffic:
    """What holds with the PML and with the BTL alone."""

    launcher: Sequence[str]
    variants: Sequence[Mapping[str, str]] = ({}, NO_SINGLE_COPY)

    def job(
        self,
        ranks: int,
        command: Sequence[str | Path],
        variables: Mapping[str, str] | None = None,
    ) -> Outcome:
        with tempfile.TemporaryDirectory() as directory:
            return run(
                ranks,
                command,
                launcher=self.launcher,
                variables=variables,
                directory=Path(directory),
            )

    def passes(self, name: str, ranks: int, variables: Mapping[str, str] | None = None) -> None:
        for variant in self.variants:
            outcome = self.job(ranks, [program(name)], {**variant, **(variables or {})})
            outcome.check_carried(range(ranks))
            outcome.check_tidy()

    def passes_alone(self, name: str) -> None:
        self.job(1, [program(name)]).check_carried([0], transport="self")

    def test_32_ranks_finish_an_all_to_all_of_mixed_sizes(self) -> None:
        self.passes("all_to_all", 32)

    def test_a_flood_of_sends_arrives_whole_and_in_order(self) -> None:
        self.passes("flood", 2)

    def test_a_flood_gets_through_a_small_backlog(self) -> None:
        self.passes("flood", 2, {"COREWIRE_BACKLOG": "64k"})

    def test_a_long_stream_into_posted_receives_arrives_whole(self) -> None:
        self.passes("stream", 2)

    def test_every_datatype_moves_the_bytes_that_it_packs(self) -> None:
        self.passes("datatypes", 2)
        self.passes_alone("datatypes")

    def test_a_truncated_receive_changes_nothing_but_its_buffer(self) -> None:
        self.passes("truncated", 2)
        self.passes_alone("truncated")

    if SERIES == 5:

        def test_messages_puts_and_gets_reach_device_memory(self) -> None:
            self.job(2, [program("device", "-lopen-pal")]).check_carried(range(2))

        def test_communicators_from_groups_keep_their_messages_apart(self) -> None:
            self.passes("sessions", 2)

    def test_puts_gets_and_atomics_give_the_right_results(self) -> None:
        self.passes("one_sided", 3)

    def test_threads_communicate_at_once(self) -> None:
        self.passes("threads", 2)

    def test_a_single_rank_talks_to_itself(self) -> None:
        self.passes_alone("alone")

    def test_spawned_jobs_talk_to_their_parent_and_connect_to_each_other(self) -> None:
        outcome = self.job(1, [program("spawn")])
        outcome.check_carried([0, 0, 0])
        outcome.check_tidy()

    def test_a_job_prints_nothing_of_its_own(self) -> None:
        outcome = self.job(3, [program("all_to_all")], {"COREWIRE_STATS": "0"})
        assert (outcome.status, outcome.output, outcome.leftovers) == (0, "", []), outcome.describe()


def plain_form(pml: str) -> list[str]:
    options = {
        "opal_mca_base_component_path": f"{BUILD}/openmpi:SYSTEM_DEFAULT",
        "pml": pml,
        "btl": "corewire",
        "osc": "rdma,sm",
        "osc_rdma_btls": "corewire",
    }
    return [
        "mpirun",
        *(word for option in options.items() for word in ("--mca", *option)),
    ]


class Pml(Traffic, unittest.TestCase):
    launcher = COREWIRE

    def test_every_kind_of_send_receive_and_probe_keeps_to_the_standard(self) -> None:
        self.passes("modes", 2)

    def test_ranks_that_never_yield_their_cpus_keep_all_of_open_mpi_going(self) -> None:
        for name in ("modes", "one_sided"):
            self.job(2, [program(name)], {"OMPI_MCA_mpi_yield_when_idle": "0"}).check_carried(range(2))

    def test_unreceived_messages_take_bounded_memory_and_end_with_their_communicator(
        self,
    ) -> None:
        self.passes("unreceived", 2)

    def test_no_rank_waits_for_one_that_computes(self) -> None:
        self.passes("computing", 2)

    def test_the_context_closes_although_a_tool_holds_mpi_t(self) -> None:
        self.passes("tool", 2)

    def test_a_job_that_finishes_first_leaves_its_message_and_fails_no_receive(self) -> None:
        outcome = self.job(1, [program("finished")])
        self.assertEqual(outcome.status, 0, outcome.describe())
        self.assertIn("shm sent=0 received=1 ", outcome.output)

    def test_a_dead_peer_ends_the_job(self) -> None:
        self.job(2, [program("death")]).check_refused("corewire: rank 0: cannot .* rank 1: .* has died")

    def test_the_death_of_a_job_that_has_disconnected_ends_no_other(self) -> None:
        self.job(1, [program("disconnected")]).check_refused("the parent has gone on")

    def test_the_plain_mca_form_selects_every_component_with_one_context(self) -> None:
        outcome = run(2, [program("one_sided")], launcher=plain_form("corewire"))
        outcome.check_carried(range(2))
        self.assertEqual(outcome.output.count("corewire: rank 0 shm "), 1, outcome.output)


class BtlAlone(Traffic, unittest.TestCase):
    launcher = BTL_ALONE
    variants = Traffic.variants if EVERYTHING else ({},)

    def test_no_rank_waits_for_one_that_computes_while_its_sends_fit_the_backlog(
        self,
    ) -> None:
        self.passes("computing", 2, {"COREWIRE_BACKLOG": "1 GiB"})

    def test_no_parameter_lets_a_truncated_receive_overrun(self) -> None:
        for name, value in {
            "get_limit": "70000",
            "flags": "send,put",
            "min_rdma_pipeline_size": "0",
        }.items():
            with self.subTest(name):
                self.job(2, ["--mca", f"btl_corewire_{name}", value, program("truncated")]).check_carried(
                    range(2)
                )

    def test_a_dead_peer_ends_the_job_through_the_error_callback(self) -> None:
        outcome = self.job(2, [program("death")])
        outcome.check_refused("corewire: rank 0: cannot go on without rank 1: .+")
        outcome.check_refused("corewire has failed, for the reason above")

    def test_the_plain_mca_form_selects_it_and_so_does_naming_ob1(self) -> None:
        for launcher in (plain_form("ob1"), [*COREWIRE, "--mca", "pml", "ob1"]):
            outcome = run(
                2,
                ["--mca", "pml_base_verbose", "10", program("one_sided")],
                launcher=launcher,
            )
            outcome.check_carried(range(2))
            self.assertIn("component ob1 selected", outcome.output)


class Footprint(unittest.TestCase):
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


class Failures(unittest.TestCase):
    def test_a_bad_variable_fails_the_job_with_its_name(self) -> None:
        outcome = run(2, [program("all_to_all")], variables={"COREWIRE_SHM_SINGLE_COPY": "maybe"})
        outcome.check_refused("cannot start: .*COREWIRE_SHM_SINGLE_COPY")

    def test_an_external_monitor_is_refused_without_the_hooks_that_would_feed_it(
        self,
    ) -> None:
        variables = {"COREWIRE_MEMORY_MONITOR": "external", "COREWIRE_NETWORK": "on"}
        outcome = run(
            2,
            ["--mca", "mpi_leave_pinned", "0", program("all_to_all")],
            variables=variables,
        )
        outcome.check_refused("memory hooks are off or missing")

    def test_an_eager_limit_that_is_too_large_fails_the_job(self) -> None:
        outcome = run(2, ["--mca", "btl_corewire_eager_limit", "1000000", program("all_to_all")])
        outcome.check_refused("btl_corewire_eager_limit is 1000000: it accepts 256 to")

    def test_an_unreachable_peer_fails_the_job_although_other_btls_could_reach_it(
        self,
    ) -> None:
        variables = {
            "COREWIRE_TRANSPORTS": "self",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_opal_mca_base_component_path": f"{BUILD}/openmpi:SYSTEM_DEFAULT",
            "OMPI_MCA_btl": "^openib,ofi,uct,usnic",
        }
        outcome = run(2, [program("all_to_all")], launcher=["mpirun"], variables=variables)
        outcome.check_refused(r"cannot reach rank \d: .+")

    def test_corewire_mpirun_refuses_an_option_that_selects_another_transport(
        self,
    ) -> None:
        for name, value in (("btl", "self,tcp"), ("pml", "ucx")):
            outcome = run(2, ["--mca", name, value, program("all_to_all")])
            outcome.check_refused(f"`--mca {name} {value}` would replace corewire")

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
            outcome = run(
                2,
                [program("all_to_all")],
                launcher=[f"{other_series}/corewire", "mpirun"],
            )
            outcome.check_refused(r"built for Open MPI v\d\.\d\.x and cannot run in Open MPI v\d")
