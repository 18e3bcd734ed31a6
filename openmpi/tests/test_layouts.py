"""Components that are built with headers which do not fit the Open MPI that loads them."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from jobs import BUILD, EVERYTHING, program, run

HEADER = "ompi/request/request.h"
REFUSAL = r"built with the headers of Open MPI [\d.]+, which do not fit this one: "


class DoctoredHeader(unittest.TestCase):
    def refused(self, changes: dict[str, str], reason: str) -> None:
        directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        places = subprocess.check_output(["mpicc", "--showme:incdirs"], text=True).split()
        original = next(path for place in places if (path := Path(place, HEADER)).exists())
        shutil.copytree(original.parent, (directory / HEADER).parent)
        text = original.read_text()
        for old, new in changes.items():
            self.assertEqual(text.count(old), 1)
            text = text.replace(old, new)
        (directory / HEADER).write_text(text)

        variables = [
            f"OPENMPI_HEADERS={directory}",
            f"LIBRARY={BUILD}/libcorewire.a",
            f"OUTPUT={directory}/openmpi",
        ]
        quickly = ["CFLAGS=-O0", "LDFLAGS=-s"]
        subprocess.run(["make", "-s", "-C", Path(__file__).parents[1], *variables, *quickly], check=True)
        command = str(shutil.copy(BUILD / "corewire", directory))
        for launcher in ([command, "mpirun"], [command, "mpirun", "--btl"]):
            with self.subTest(launcher):
                run(2, [program("all_to_all")], launcher=launcher).check_refused(REFUSAL + reason)

    def test_a_field_in_another_place_is_refused(self) -> None:
        moved = "ompi_mpi_object_t req_mpi_object;"
        changes = {moved: "", "void *req_complete_cb_data;": f"{moved} void *req_complete_cb_data;"}
        self.refused(changes, "`empty->req_mpi_object.comm == MPI_COMM_WORLD` is false")

    if EVERYTHING:

        def test_a_struct_of_another_size_is_refused(self) -> None:
            changes = {"void *req_complete_cb_data;": "void *req_complete_cb_data, *added[4];"}
            self.refused(changes, r"ompi_request_t has \d+ bytes there, and \d+ here")
