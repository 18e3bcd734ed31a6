// Refuses an Open MPI of another series, whose structs and callbacks differ. Open MPI itself does not check.

#include "series.h"

#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "layouts.h"
#include "osc_rdma.h"

static int release;

bool series_has_faulty_osc_rdma(void) { return OPAL_MAJOR_VERSION == 4 && release >= 1 && release <= 4; }

static bool version_matches(void) {
    // Only the public interface is the same in every series.
    char found[MPI_MAX_LIBRARY_VERSION_STRING], wanted[32];
    int length;
    PMPI_Get_library_version(found, &length);
    length = snprintf(wanted, sizeof wanted, "Open MPI v%d.%d.", OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION);
    if (!strncmp(found, wanted, (size_t)length) && sscanf(found + length, "%d", &release) == 1) return true;

    fprintf(stderr,
            "corewire: these components were built for %sx and cannot run in %.*s: "
            "run `make openmpi` with that one's mpicc on the path\n",
            wanted, (int)strcspn(found, ","), found);
    return false;
}

// Each component asks, on the thread that starts Open MPI, and a refusal is to be printed once.
bool series_matches(void) {
    static enum { UNKNOWN, MATCHES, DIFFERS } verdict;
    if (verdict == UNKNOWN) verdict = version_matches() && layouts_sizes_match() ? MATCHES : DIFFERS;
    return verdict == MATCHES;
}

void series_adapt(void) {
    static bool is_done;
    if (is_done) return;
    is_done = true;
    layouts_check_fields();
    osc_rdma_adjust();
}
