"""One-sided programs that osc/rdma or osc/sm gets wrong unless the components step in."""

import unittest

from jobs import BTL_ALONE, COREWIRE, across_hosts, program, run

MPI_ERR_RMA_ATTACH = 69


class OscRdma(unittest.TestCase):
    def test_a_dynamic_window_holds_many_regions_and_is_reached_while_others_come_and_go(self) -> None:
        for launcher in (COREWIRE, BTL_ALONE):
            with self.subTest(launcher):
                run(2, [program("attached")], launcher=launcher).check_carried(range(2))

    def test_a_dynamic_window_is_reached_from_another_host(self) -> None:
        outcome = run(2, [program("attached"), "20"], launcher=across_hosts(1))
        outcome.check_carried(range(2), transport="tcp")

    def test_the_user_s_limit_on_regions_stands(self) -> None:
        # mpirun may lose the message, but its status is the error's class.
        outcome = run(2, ["--mca", "osc_rdma_max_attach", "64", program("attached")])
        self.assertEqual(outcome.status, MPI_ERR_RMA_ATTACH, outcome.describe())

    def test_a_get_accumulate_of_any_shape_fetches_what_was_there_and_no_accumulate_leaks(self) -> None:
        run(2, [program("fetched")]).check_carried(range(2))

    def test_pairs_are_accumulated_and_their_padding_is_spared(self) -> None:
        run(2, [program("pairs")]).check_carried(range(2))

    def test_pairs_are_accumulated_across_hosts(self) -> None:
        run(3, [program("pairs")], launcher=across_hosts(2)).check_carried(range(3), transport="tcp")
