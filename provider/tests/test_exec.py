"""`corewire exec`: each MPI runs on the provider, or fails with the reason."""

import shutil
import tempfile
from pathlib import Path

from libraries import MPIS, Mpi, mpi_program
from processes import BUILD, EVERYTHING, EXEC, ONE_HOST, PLACEMENTS, TWO_HOSTS, Placement, run
from variants import Variants

PROVIDER = "libfabric/libcorewire-fi.so"
OPEN_MPIS = [mpi for mpi in MPIS if mpi.is_open_mpi]


class Exec(Variants):
    def test_the_command_gets_its_words_unchanged_and_gives_its_status(self) -> None:
        outcome = run([*EXEC, "sh", "-c", 'printf "[%s]" "$@"; exit 7', "sh", "--help", "a b", "$HOME", ""])
        self.assertEqual((outcome.status, outcome.output), (7, "[--help][a b][$HOME][]"))

    def test_the_user_s_providers_stay_on_the_search_path(self) -> None:
        ours = (BUILD / PROVIDER).parent
        for before, after in (("", ours), (f"/a:{ours}:/b", f"{ours}:/a:/b"), ("@/a", f"@{ours}:/a")):
            outcome = run([*EXEC, "printenv", "FI_PROVIDER_PATH"], {"FI_PROVIDER_PATH": before})
            self.assertEqual(outcome.output, f"{after}\n")

    def test_a_command_that_cannot_be_run_is_named(self) -> None:
        run([*EXEC, "no-such-mpiexec"]).check_refused("cannot run no-such-mpiexec: No such file")

    def test_an_option_that_would_leave_corewire_out_is_refused(self) -> None:
        for options in ("--mca pml ucx", "-x FI_PROVIDER=tcp", "-genv I_MPI_FABRICS shm", "-genvnone"):
            run([*EXEC, "true", "-n", "2", *options.split(), "./program"]).check_refused(
                f"{options.removeprefix('-x ')}` would"
            )
        for options in (
            "--mca btl ofi,self",
            "--mca coll_base_verbose 1",
            "-genv FI_PROVIDER corewire",
            "pml ucx",
        ):
            run([*EXEC, "true", *options.split()]).check_passed()

    def test_a_provider_that_libfabric_could_not_load_is_refused(self) -> None:
        directory = Path(self.enterContext(tempfile.TemporaryDirectory())) / "a"
        (directory / PROVIDER).parent.mkdir(parents=True)
        command = [shutil.copy(EXEC[0], directory), "exec", "true"]
        run(command).check_refused("cannot find libcorewire-fi.so in .*: build it with `make`")
        (directory / PROVIDER).write_text("not a library")
        run(command).check_refused("cannot load the libfabric provider: .*too short")
        (directory / PROVIDER).unlink()
        (directory / PROVIDER).symlink_to(BUILD / PROVIDER)
        run(command).check_passed()
        run([directory.rename(f"{directory}:b") / "corewire", "exec", "true"]).check_refused("has a colon")


@Exec.each(MPIS, PLACEMENTS, ["all_to_all", "one_sided"] if EVERYTHING else ["all_to_all"])
def test_a_program_runs_on_corewire_whatever_the_site_has_chosen(
    mpi: Mpi, placement: Placement, name: str
) -> None:
    outcome = mpi.run(
        placement, [mpi_program(mpi, name)], FI_PROVIDER="tcp", I_MPI_OFI_PROVIDER="tcp", OMPI_MCA_pml="ob1"
    )
    outcome.check_carried(placement.transport, 2)


@Exec.each(MPIS)
def test_it_may_stand_before_the_program_instead(mpi: Mpi) -> None:
    ranks = ["-n", "2", "env", "COREWIRE_STATS=1", *EXEC]
    run([*mpi.launcher(TWO_HOSTS), *ranks, mpi_program(mpi, "all_to_all")], mpi.variables).check_carried(
        "tcp", 2
    )


@Exec.each(MPIS)
def test_a_job_fails_with_the_reason_if_corewire_cannot_start(mpi: Mpi) -> None:
    outcome = mpi.run(ONE_HOST, [mpi_program(mpi, "all_to_all")], COREWIRE_TRANSPORTS="pigeon")
    outcome.check_refused("COREWIRE_TRANSPORTS.*pigeon")


@Exec.each(MPIS)
def test_a_job_fails_with_the_reason_if_corewire_cannot_reach_a_host(mpi: Mpi) -> None:
    outcome = mpi.run(TWO_HOSTS, [mpi_program(mpi, "all_to_all")], COREWIRE_TRANSPORTS="self,shm")
    outcome.check_refused("corewire.*reach")


@Exec.each(MPIS)
def test_a_job_fails_if_its_hosts_lack_the_provider(mpi: Mpi) -> None:
    hiding_it = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs tmpfs "${FI_PROVIDER_PATH%%:*}" && exec "$0"',
    ]
    outcome = mpi.run(ONE_HOST, [*hiding_it, mpi_program(mpi, "all_to_all")])
    outcome.check_refused(
        "PML cm cannot be selected|pml framework" if mpi.is_open_mpi else "OFI.*(getinfo|addrinfo)"
    )


@Exec.each(OPEN_MPIS, ["option", "variable"])
def test_open_mpi_passes_on_the_user_s_variables_too(mpi: Mpi, manner: str) -> None:
    options, variables = (
        (["-x", "OWN"], {}) if manner == "option" else ([], {"OMPI_MCA_mca_base_env_list": "OWN"})
    )
    show = ["sh", "-c", 'echo "$OWN $FI_PROVIDER $FI_PROVIDER_PATH $COREWIRE_STATS"']
    launcher = [f"{mpi.prefix}/bin/mpiexec", "--allow-run-as-root", "--host", "host1", *options]
    outcome = run([*EXEC, *launcher, "-n", "1", *show], {**variables, "OWN": "mine"})
    outcome.check_passed()
    assert f"mine corewire {(BUILD / PROVIDER).parent} 1\n" in outcome.output, outcome
